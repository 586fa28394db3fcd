"""The base classes of transforms that only move voxels."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar, NamedTuple

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of, moves_all
from patchmill.engine.plan import Plan, Traits
from patchmill.engine.plans import Plans
from patchmill.transforms.base import (
    Parameters,
    RandomTransform,
    check_within,
    goes_by_sample,
    spacings_of,
)
from patchmill.transforms.targets.sizes import scale_sizes
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.settings import Plane
from patchmill.utils.types import Array, Shape


class Effect(NamedTuple):
    """The most that a step does to a sample, whatever its parameters.

    The shape in `traits` is empty if the step keeps its input's, and one side may stand for all.
    """

    traits: Traits
    bends: bool = False
    rotates: bool = False


class GeometricTransform(RandomTransform[Parameters]):
    """A transform that only says where each output voxel comes from.

    Neighbouring ones are fused, and every spatial key of the batch follows. A subclass is a
    dataclass with the fields `data_key` and `label_key`, and implements `draw` and `plan`.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(repr=False)
    ... class ShiftLeft(GeometricTransform[int]):
    ...     data_key: str = "data"
    ...     label_key: str | None = "seg"
    ...
    ...     def draw(self, rng, shape):
    ...         return 1
    ...
    ...     def plan(self, pixels, shape, spacing):
    ...         return Plan.crop((0, pixels), shape)
    >>> ShiftLeft()(data=np.array([[[[1, 2, 3]]]]))["data"]
    array([[[[2, 3, 0]]]])
    """

    label_key: str | None
    changes_spacing: ClassVar[bool] = False
    """Whether the step changes the grid, as opposed to what is shown on it."""

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Parameters | None]:
        return [self.draw(rng, shape) for shape in self.shapes(draft)]

    def apply(self, draft: Draft, drawn: Sequence[Parameters | None]) -> None:
        shapes = self.shapes(draft)
        spacings = spacings_of(draft.batch, len(shapes), len(shapes[0]))
        if len(drawn) != len(shapes):
            raise ValueError(f"there are parameters for {len(drawn)} samples, not {len(shapes)}")
        steps = self._steps(drawn, shapes, spacings)
        if steps is not None:
            draft.move(kinds_of(draft.batch, self.data_key, self.label_key), steps)
            if "units" in draft.batch and moves_all(draft.batch, self.data_key):
                scale_sizes(draft.batch, steps, self.changes_spacing)
        if self.changes_spacing and spacings is not None:
            draft.batch["spacing"] = _spacings_after(steps, spacings)

    @abstractmethod
    def draw(self, rng: np.random.Generator, shape: Shape) -> Parameters | None:
        """Sample the parameters for a sample of this shape."""

    @abstractmethod
    def plan(self, parameters: Parameters, shape: Shape, spacing: Array | None) -> Plan:
        """The map that these parameters stand for."""

    def plan_batch(
        self, parameters: Sequence[Parameters], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        """The `plan` of each of several samples."""
        each_spacing = itertools.repeat(None) if spacings is None else spacings
        return Plans.of(list(map(self.plan, parameters, shapes, each_spacing)))

    def effect(self) -> Effect | None:
        """What a printed pipeline needs to know to show this step as fused. None if unknown."""
        return None

    def _steps(
        self, drawn: Sequence[Parameters | None], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans | None:
        """A plan for every sample in the array's order of axes, or None if none of them moves."""
        samples = [sample for sample, own in enumerate(drawn) if own is not None]
        if not samples:
            return None
        if spacings is not None:
            spacings = self.transposition.columns(spacings.take(samples, axis=0))
        parameters = [own for own in drawn if own is not None]
        if len(samples) == len(shapes):
            steps = self.plan_batch(parameters, shapes, spacings)
        else:
            own_shapes = [shapes[sample] for sample in samples]
            steps = self.plan_batch(parameters, own_shapes, spacings).scattered(samples, shapes)
        if self.transposition.order:
            return steps.transposed(self.transposition.inverse().order)
        return steps


class VectorisedTransform(GeometricTransform[Parameters]):
    """A geometric transform that finds the parameters and plans of all samples together.

    A subclass implements `draws` and `plans`. If one of its own subclasses overrides `draw` or
    `plan`, that is called for each sample instead.
    """

    @abstractmethod
    def draws(
        self, rng: np.random.Generator, shapes: Sequence[Shape]
    ) -> Sequence[Parameters | None]:
        """Sample the parameters for samples of these shapes."""

    @abstractmethod
    def plans(
        self, parameters: Sequence[Parameters], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        """The maps that these parameters stand for. `spacings` has a row for each sample."""

    def draw(self, rng: np.random.Generator, shape: Shape) -> Parameters | None:
        return self.draws(rng, [shape])[0]

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Parameters | None]:
        if goes_by_sample(type(self), "draw", "draws"):
            return super().draw_batch(draft, rng)
        return self.draws(rng, self.shapes(draft))

    def plan(self, parameters: Parameters, shape: Shape, spacing: Array | None) -> Plan:
        spacings = None if spacing is None else np.array([spacing], float)
        return self.plans([parameters], [shape], spacings)[0]

    def plan_batch(
        self, parameters: Sequence[Parameters], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        if goes_by_sample(type(self), "plan", "plans"):
            return super().plan_batch(parameters, shapes, spacings)
        return self.plans(parameters, shapes, spacings)


def _spacings_after(steps: Plans | None, spacings: Array) -> Array:
    if steps is None:
        return spacings.copy()
    voxel_edges = steps.matrices[:, :-1, :-1] * spacings[:, :, None]
    lengths: Array = np.linalg.norm(voxel_edges, axis=1)
    return lengths


class InPlane(GeometricTransform[Parameters]):
    """A step that works in its `plane`, or else in y and x."""

    plane: Plane | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.axis_order = None if self.plane else SLICES_FIRST

    def plane_in(self, shape: Shape) -> Shape:
        """The two axes of the plane."""
        check_within("plane", self.plane, shape)
        return self.plane or (len(shape) - 2, len(shape) - 1)
