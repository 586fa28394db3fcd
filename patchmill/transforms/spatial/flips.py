"""Transforms that only reorder voxels."""

import functools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import moves_all
from patchmill.engine.plan import Plan, Traits
from patchmill.engine.plans import Plans
from patchmill.transforms.base import Parameters
from patchmill.transforms.spatial import orientations
from patchmill.transforms.spatial.base import Effect, InPlane, VectorisedTransform
from patchmill.transforms.spatial.orientations import Outcomes, Reorientation
from patchmill.transforms.targets.sides import NO_SIDE, exchange_partners, side_axes
from patchmill.utils.axes import plane_axes
from patchmill.utils.label_scheme import Pairs
from patchmill.utils.settings import Axes, Axis, Count, Plain, Plane, Probability
from patchmill.utils.types import Array, Batch, Shape

# There are few ways to reorient a sample.
_reorient = functools.lru_cache(256)(Plan.reorient)


@dataclass(repr=False)
class _Reordering(VectorisedTransform[Parameters]):
    """A step that exchanges partners where it reverses the axis between left and right.

    Left so stays at its end of that axis, wherever the axis goes, and equal pictures get equal
    labels whichever of these steps made them.
    """

    _: KW_ONLY
    swap_labels: tuple[tuple[Count, Count], ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        labels = [label for pair in self.swap_labels or () for label in pair]
        if len(set(labels)) < len(labels):
            name = type(self).__name__
            raise ValueError(f"{name}: swap_labels={self.swap_labels} repeats a label")

    @abstractmethod
    def outcomes(self, shape: Shape) -> Outcomes[Parameters]:
        """What may happen to a sample of this shape."""

    def draws(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[Parameters | None]:
        outcomes = {shape: self.outcomes(shape) for shape in set(shapes)}
        shares = rng.random(len(shapes)).tolist()
        return [outcomes[shape].at(share) for shape, share in zip(shapes, shares, strict=True)]

    def effect(self) -> Effect:
        return Effect(Traits((), exact=True))

    def partners_in(self, batch: Batch) -> Pairs:
        """The pairs of classes that this step exchanges in a batch."""
        if self.swap_labels is not None:
            return self.swap_labels
        if "partners" not in batch or not moves_all(batch, self.data_key):
            return ()
        return tuple((left, right) for left, right in batch["partners"])


class _Reorienting(_Reordering[Reorientation]):
    changes_spacing = True

    def plans(
        self, parameters: Sequence[Reorientation], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        samples = zip(parameters, shapes, strict=True)
        return Plans.of([_reorient(shape, axes, flips) for (flips, axes), shape in samples])

    def apply(self, draft: Draft, drawn: Sequence[Reorientation | None]) -> None:
        super().apply(draft, drawn)
        if not (pairs := self.partners_in(draft.batch)):
            return
        order = self.transposition.order or (0, 1, 2)
        axes, is_reversed = side_axes(draft.batch, len(drawn)), [False] * len(drawn)
        for sample, reorientation in enumerate(drawn):
            if reorientation is not None and axes[sample] != NO_SIDE:
                own = order.index(axes[sample])
                is_reversed[sample] = own in reorientation.flips
                axes[sample] = order[reorientation.axes.index(own)]
        draft.batch["side_axes"] = np.array(axes)
        exchange_partners(draft, pairs, is_reversed, self.label_key)


@dataclass(repr=False)
class MirrorTransform(_Reordering[Shape]):
    """Flip a sample along each of the spatial `axes` with probability 0.5. Planes ignore axis 2.

    When the axis between left and right flips, the batch's `partners` change places.

    Parameters
    ----------
    axes
        The spatial axes that may flip.
    p_per_sample
        The probability that a sample may flip at all.
    p_per_axis
        The probability of each flip.
    swap_labels
        Pairs of positive labels that change places, such as left and right kidney. By default the
        batch's `partners`, and with `()` none.
    swap_axis
        The axis between left and right. By default where the batch's `orientation` has L or R.
    swap_keys
        Where to swap: label maps or ROI items. By default wherever the batch has classes. If it
        does not say what `seg` holds, that is `class_targets` if they are there, else `label_key`.
    before_any_rotation
        A rotation by any angle within the slices follows. With partners, a slice then flips only
        between left and right: its other flip and half a rotation would falsify the sides.

    Examples
    --------
    >>> seg = np.array([[[[1, 0, 2, 2]]]])
    >>> batch = {"data": seg, "seg": seg, "orientation": "PL", "partners": [(1, 2)]}
    >>> MirrorTransform(axes=(1,), p_per_axis=1)(**batch)["seg"].tolist()
    [[[[1, 1, 0, 2]]]]
    """

    axes: Axes = (0, 1, 2)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 1
    _: KW_ONLY
    p_per_axis: Probability = 0.5
    swap_axis: Axis | None = None
    swap_keys: tuple[str, ...] = ()
    before_any_rotation: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.swap_labels and self.swap_axis not in (*self.axes, None):
            raise ValueError(f"MirrorTransform: swap_labels needs a swap_axis from {self.axes}")

    def outcomes(self, shape: Shape) -> Outcomes[Shape]:
        return orientations.mirrorings(self.axes, len(shape), self.p_per_sample, self.p_per_axis)

    def plans(
        self, parameters: Sequence[Shape], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        axes, samples = range(len(shapes[0])), zip(parameters, shapes, strict=True)
        return Plans.of([_reorient(shape, axes, flips) for flips, shape in samples])

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Shape | None]:
        drawn = super().draw_batch(draft, rng)
        if not (self.before_any_rotation and self.partners_in(draft.batch)):
            return drawn
        plane = plane_axes(draft.batch.get("axes"), draft.dim(self.data_key))
        allowed = []
        for flips, side_axis in zip(drawn, self._side_axes(draft, len(drawn)), strict=True):
            barred = self.barred_axis(plane, side_axis)
            allowed.append(tuple(axis for axis in flips or () if axis != barred) or None)
        return allowed

    def barred_axis(self, plane: tuple[int, int], side_axis: int) -> int | None:
        """The axis of a plane that must not flip, where there are partners."""
        if not self.before_any_rotation or side_axis not in plane:
            return None
        return plane[1 - plane.index(side_axis)]

    def apply(self, draft: Draft, drawn: Sequence[Shape | None]) -> None:
        super().apply(draft, drawn)
        if not (pairs := self.partners_in(draft.batch)):
            return
        axes = self._side_axes(draft, len(drawn))
        is_reversed = [axis in (flips or ()) for axis, flips in zip(axes, drawn, strict=True)]
        exchange_partners(draft, pairs, is_reversed, self.label_key, self.swap_keys)

    def _side_axes(self, draft: Draft, count: int) -> list[int]:
        return side_axes(draft.batch, count) if self.swap_axis is None else [self.swap_axis] * count


@dataclass(repr=False)
class Rot90Transform(_Reorienting):
    """Rotate a sample by 90° times one of `num_rot`, in the plane of two of the `axes`.

    Where those two differ in length, only the even numbers among `num_rot` are sampled.

    Parameters
    ----------
    num_rot
        The numbers of quarter rotations to choose from.
    axes
        The spatial axes to choose the plane from.
    p_per_sample
        The probability that a sample rotates.
    swap_labels
        As in `MirrorTransform`: they change places if the axis between left and right reverses.

    Examples
    --------
    >>> step = Rot90Transform(num_rot=(1,), p_per_sample=1)
    >>> step(data=np.array([[[[1, 2], [3, 4]]]]))["data"].tolist()
    [[[[2, 4], [1, 3]]]]
    """

    num_rot: Annotated[tuple[int, ...], Field(min_length=1), Plain] = (1, 2, 3)
    axes: Annotated[Axes, Field(min_length=2)] = (0, 1, 2)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 0.3

    def outcomes(self, shape: Shape) -> Outcomes[Reorientation]:
        return orientations.right_angles(self.num_rot, self.axes, shape, self.p_per_sample)


@dataclass(repr=False)
class ReorientTransform(InPlane[Reorientation], _Reorienting):
    """Flip a sample within a plane, rotate it there by right angles, and reverse its other axis.

    A flip is along one of the plane's axes or both, and a rotation by 90°, 180° or 270°, each
    equally often. A plane with unequal sides rotates only by 180°.

    Parameters
    ----------
    p_flip, p_rotation, p_reversal
        The probability of each of the three.
    plane
        Two axes. By default y and x, where the batch's `axes` put them.
    swap_labels
        As in `MirrorTransform`: they change places if the axis between left and right reverses.

    Examples
    --------
    >>> step = ReorientTransform(p_flip=0, p_rotation=1)
    >>> step(data=np.array([[[[1, 2, 3]]]]))["data"].tolist()
    [[[[3, 2, 1]]]]
    """

    p_flip: Probability = 0.5
    p_rotation: Probability = 0.5
    p_reversal: Probability = 0
    plane: Plane | None = None
    data_key: str = "data"
    label_key: str | None = "seg"

    def outcomes(self, shape: Shape) -> Outcomes[Reorientation]:
        chances = self.p_flip, self.p_rotation, self.p_reversal
        return orientations.in_plane_reorientations(self.plane_in(shape), shape, *chances)


@dataclass(repr=False)
class TransposeAxesTransform(_Reorienting):
    """Shuffle some of a sample's spatial axes, which must be of equal length.

    Parameters
    ----------
    transpose_any_of_these
        The spatial axes that may change places.
    p_per_sample
        The probability that a sample's axes are shuffled.
    swap_labels
        As in `MirrorTransform`. No axis reverses here, but later steps learn where left has gone.

    Examples
    --------
    >>> data = np.arange(4).reshape(1, 1, 2, 2).repeat(20, axis=0)
    >>> np.unique(TransposeAxesTransform().run({"data": data}, seed=0)["data"], axis=0).tolist()
    [[[[0, 1], [2, 3]]], [[[0, 2], [1, 3]]]]
    """

    transpose_any_of_these: Annotated[Axes, Field(min_length=2)] = (0, 1, 2)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 1

    def outcomes(self, shape: Shape) -> Outcomes[Reorientation]:
        return orientations.transpositions(self.transpose_any_of_these, shape, self.p_per_sample)
