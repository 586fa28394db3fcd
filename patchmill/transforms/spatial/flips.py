"""Transforms that only reorder voxels."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of, require
from patchmill.engine.plan import Plan
from patchmill.transforms.spatial.base import GeometricTransform, InPlane
from patchmill.transforms.targets.classes import replace_labels
from patchmill.utils.seeds import below
from patchmill.utils.settings import Axes, Axis, Count, Plain, Plane, Probability
from patchmill.utils.types import Array, Batch, Shape


class Reorientation(NamedTuple):
    """The axes that are flipped, and then the order that the axes are put in."""

    flips: Shape
    axes: Shape


# There are few ways to reorient a sample.
_reorient = functools.lru_cache(256)(Plan.reorient)


class _Reorienting(GeometricTransform[Reorientation]):
    changes_spacing = True

    def plan(self, parameters: Reorientation, shape: Shape, spacing: Array | None) -> Plan:
        return _reorient(shape, parameters.axes, parameters.flips)


@dataclass(repr=False)
class MirrorTransform(GeometricTransform[Shape]):
    """Flip a sample along each of the spatial `axes` with probability 0.5. Planes ignore axis 2.

    Parameters
    ----------
    p_per_axis
        The probability of each flip.
    swap_labels
        Pairs of positive labels that change places when `swap_axis` flips, such as left and right
        kidney. In a store, axis 1 runs from right to left.
    swap_keys
        Where to swap: label maps or ROI items. By default wherever a generator's batch has classes.
        In other batches it is `class_targets` if they are there, and else `label_key`.
    """

    axes: Axes = (0, 1, 2)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 1
    _: KW_ONLY
    p_per_axis: Probability = 0.5
    swap_labels: tuple[tuple[Count, Count], ...] = ()
    swap_axis: Axis | None = None
    swap_keys: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.swap_labels and self.swap_axis not in self.axes:
            raise ValueError(f"MirrorTransform: swap_labels needs a swap_axis from {self.axes}")
        if len({label for pair in self.swap_labels for label in pair}) < 2 * len(self.swap_labels):
            raise ValueError(f"MirrorTransform: swap_labels={self.swap_labels} repeats a label")

    def draw(self, rng: np.random.Generator, shape: Shape) -> Shape | None:
        if rng.random() >= self.p_per_sample:
            return None
        flips: Shape = ()
        for axis in self.axes:
            if axis < len(shape) and rng.random() < self.p_per_axis:
                flips += (axis,)
        return flips or None

    def plan(self, parameters: Shape, shape: Shape, spacing: Array | None) -> Plan:
        return _reorient(shape, range(len(shape)), parameters)

    def apply(self, draft: Draft, drawn: Sequence[Shape | None]) -> None:
        super().apply(draft, drawn)
        if self.swap_labels:
            for key in self.swap_keys or self._keys_with_classes(draft.batch):
                self._swap(draft, key, [self.swap_axis in (flips or ()) for flips in drawn])

    def _keys_with_classes(self, batch: Batch) -> list[str]:
        if batch.get("seg_holds") != "classes":
            return ["class_targets" if "class_targets" in batch else str(self.label_key)]
        # Without boxes or ids, the items are looked up by the classes in `seg`.
        has_objects = "bb_target" in batch or "seg_ids" in batch
        return ["seg", "class_targets"] if has_objects else ["seg"]

    def _swap(self, draft: Draft, key: str, is_flipped: list[bool]) -> None:
        backwards = [(right, left) for left, right in self.swap_labels]
        partners = dict(sorted([*self.swap_labels, *backwards]))
        if kinds_of(draft.batch, self.data_key, self.label_key).get(key) == "label":
            old, new = np.array([*partners]), np.array([*partners.values()])
            replacements = np.concatenate([new if flipped else old for flipped in is_flipped])
            replace_labels(draft, key, [old] * len(is_flipped), replacements)
            return
        swapped = []
        for values, flipped in zip(require(draft.batch, key), is_flipped, strict=True):
            labels = np.asarray(values).tolist()
            if flipped:
                labels = [partners.get(label, label) for label in labels]
            swapped.append(np.array(labels, int))
        draft.batch[key] = swapped


@dataclass(repr=False)
class Rot90Transform(_Reorienting):
    """Rotate a sample by 90° times one of `num_rot`, in the plane of two of the `axes`.

    Where those two differ in length, only the even numbers among `num_rot` are drawn.
    """

    num_rot: Annotated[tuple[int, ...], Field(min_length=1), Plain] = (1, 2, 3)
    axes: Annotated[Axes, Field(min_length=2)] = (0, 1, 2)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 0.3

    def draw(self, rng: np.random.Generator, shape: Shape) -> Reorientation | None:
        if rng.random() >= self.p_per_sample:
            return None
        first, second = sorted(rng.permutation(_present(self.axes, shape))[:2].tolist())
        allowed = [n % 4 for n in self.num_rot if n % 2 == 0 or shape[first] == shape[second]]
        if not allowed:
            raise ValueError(f"num_rot={self.num_rot} would change the shape {shape}")
        quarters = allowed[below(rng, len(allowed))]
        return _rotation(quarters, first, second, len(shape))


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
    """

    p_flip: Probability = 0.5
    p_rotation: Probability = 0.5
    p_reversal: Probability = 0
    plane: Plane | None = None
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> Reorientation | None:
        dim = len(shape)
        y, x = self.plane_in(shape)
        quarters = 0
        if rng.random() < self.p_rotation:
            quarters = 1 + below(rng, 3) if shape[y] == shape[x] else 2
        rotation = _rotation(quarters, y, x, dim)
        flips = {*rotation.flips}
        if rng.random() < self.p_flip:
            flips ^= ({y}, {x}, {y, x})[below(rng, 3)]
        if rng.random() < self.p_reversal:
            flips |= {*range(dim)} - {y, x}
        return Reorientation(tuple(sorted(flips)), rotation.axes) if flips or quarters % 2 else None


def _rotation(quarters: int, first: int, second: int, dim: int) -> Reorientation:
    axes = list(range(dim))
    if quarters % 2:
        axes[first], axes[second] = second, first
    flips_by_quarters = [(), (second,), (first, second), (first,)]
    return Reorientation(flips_by_quarters[quarters], tuple(axes))


@dataclass(repr=False)
class TransposeAxesTransform(_Reorienting):
    """Shuffle some of a sample's spatial axes, which must be of equal length."""

    transpose_any_of_these: Annotated[Axes, Field(min_length=2)] = (0, 1, 2)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 1

    def draw(self, rng: np.random.Generator, shape: Shape) -> Reorientation | None:
        movable, axes = _present(self.transpose_any_of_these, shape), np.arange(len(shape))
        if len({shape[axis] for axis in movable}) > 1:
            raise ValueError(f"transpose_any_of_these={movable} differ in length in shape {shape}")
        axes[movable] = rng.permutation(movable)
        return Reorientation((), tuple(axes.tolist())) if rng.random() < self.p_per_sample else None


def _present(axes: Shape, shape: Shape) -> list[int]:
    if len(present := [axis for axis in axes if axis < len(shape)]) < 2:
        raise ValueError(f"axes {axes} do not name two axes of shape {shape}")
    return present
