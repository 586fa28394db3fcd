"""The base classes of transforms that only move voxels."""

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of, moves_all
from patchmill.engine.plan import Plan
from patchmill.engine.plans import Plans
from patchmill.transforms.base import Parameters, RandomTransform, spacings_of
from patchmill.transforms.targets.sizes import scale_sizes
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.settings import Plane
from patchmill.utils.types import Array, Shape


class GeometricTransform(RandomTransform[Parameters]):
    """A transform that only says where each output voxel comes from.

    Neighbouring ones are fused, and every spatial key of the batch follows. A subclass is a
    dataclass with the fields `data_key` and `label_key`, and implements `draw` and `plan`.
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
        """Draw the parameters for a sample of this shape."""

    @abstractmethod
    def plan(self, parameters: Parameters, shape: Shape, spacing: Array | None) -> Plan:
        """The map that these parameters stand for."""

    def plan_batch(
        self, parameters: Sequence[Parameters], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        """The `plan` of each of several samples."""
        each_spacing = itertools.repeat(None) if spacings is None else spacings
        return Plans.of(list(map(self.plan, parameters, shapes, each_spacing)))

    def _steps(
        self, drawn: Sequence[Parameters | None], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans | None:
        """A plan for every sample in the array's order of axes, or None if none of them moves."""
        moving = {sample: own for sample, own in enumerate(drawn) if own is not None}
        if not moving:
            return None
        samples = list(moving)
        if spacings is not None:
            spacings = self.transposition.columns(spacings[samples])
        own_shapes = [shapes[sample] for sample in samples]
        steps = self.plan_batch([*moving.values()], own_shapes, spacings).scattered(samples, shapes)
        if self.transposition.order:
            return steps.transposed(self.transposition.inverse().order)
        return steps


class VectorisedTransform(GeometricTransform[Parameters]):
    """A geometric transform that works out the matrices of all samples together."""

    @abstractmethod
    def plans(
        self, parameters: Sequence[Parameters], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        """The maps that these parameters stand for. `spacings` has a row for each sample."""

    def plan(self, parameters: Parameters, shape: Shape, spacing: Array | None) -> Plan:
        spacings = None if spacing is None else np.array([spacing], float)
        return self.plans([parameters], [shape], spacings)[0]

    def plan_batch(
        self, parameters: Sequence[Parameters], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        has_own_plan = type(self).plan is not VectorisedTransform.plan
        if has_own_plan:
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
        if self.plane and max(self.plane) >= len(shape):
            raise ValueError(f"plane={self.plane} names an axis that shape {shape} lacks")
        return self.plane or (len(shape) - 2, len(shape) - 1)
