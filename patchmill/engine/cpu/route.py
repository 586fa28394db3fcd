"""Notice the structure in a plan that lets a cheaper kernel carry it out."""

from dataclasses import dataclass, field

import numpy as np

from patchmill.engine.kernels.fields import NO_FIELD, DenseField
from patchmill.engine.plan import Plan
from patchmill.engine.plans import Plans
from patchmill.utils.regions import Outline
from patchmill.utils.types import Array, Shape

Rows = list[list[float]]

# A tap lies up to a voxel from its position, which the kernels find in float32.
OUTLINE_MARGIN = 1.5


@dataclass(slots=True)
class Route:
    """A plan in three dimensions, with the order in which a kernel takes the output's axes."""

    plan: Plan
    rows: Rows
    out_axes: Shape = (0, 1, 2)
    plane_axis: int | None = None
    """The input axis along which whole planes are stacked. A 2D input is one plane along axis 2."""
    is_stack_reversed: bool = False
    column_axis: int | None = None
    """The input axis that the output's last axis runs along, independently of the others."""
    _footprint: list[tuple[float, float]] | None = None
    _outline: Outline | None = None
    _dense_fields: dict[Shape, DenseField] = field(default_factory=dict)

    def footprint(self) -> list[tuple[float, float]]:
        """That of the plan, worked out once."""
        if self._footprint is None:
            self._footprint = self.plan.footprint()
        return self._footprint

    def outline(self) -> Outline:
        """That of the plan, with the neighbours that linear interpolation reads."""
        if self._outline is None:
            self._outline = Plans.of([self.plan]).outlines(OUTLINE_MARGIN)[0]
        return self._outline

    def arrange(self, out: Array) -> Array:
        """The output as the kernel takes it."""
        if out.ndim == 3:
            return out[:, :, None]
        out = out.transpose(0, *[axis + 1 for axis in self.out_axes])
        return out[:, :, ::-1] if self.is_stack_reversed else out

    def for_kernel(self, axes: Shape, corner: Shape) -> tuple[Array, DenseField]:
        """The matrix and the field for a window with these axes, that starts at this corner."""
        first, second, third = self.out_axes
        matrix = []
        for axis, start in zip(axes, corner, strict=True):
            row = self.rows[axis]
            matrix.append([row[first], row[second], row[third], row[3] - start])
        if self.plan.field is None:
            return np.array(matrix), NO_FIELD
        if axes not in self._dense_fields:
            layout = self.out_axes if self.column_axis is None else (0, 2, 1)
            shape = (*self.plan.shape, 1)[:3]
            self._dense_fields[axes] = self.plan.field.dense(axes, layout, shape)
        return np.array(matrix), self._dense_fields[axes]


def find_route(plan: Plan, source_shape: Shape, by_columns: bool) -> Route:
    """Prefer columns, where they are allowed, then a stack of planes, and else any map will do."""
    rows = plan.matrix.tolist()[:-1]
    if len(rows) == 2:
        rows = [[a, b, 0.0, offset] for a, b, offset in rows] + [[0.0, 0.0, 1.0, 0.0]]
        return Route(plan, rows, (0, 2, 1), plane_axis=2)
    if by_columns and (source := _sole_source(plan, rows, 2)) is not None:
        return Route(plan, rows, column_axis=source)
    for axis in (0, 1):
        source = _sole_source(plan, rows, axis)
        if source is None:
            continue
        slope = rows[source][axis]
        low, high = plan.footprint()[source]
        takes_whole_planes = abs(slope) == 1 and low.is_integer()
        if takes_whole_planes and low >= 0 and high < source_shape[source]:
            return Route(plan, rows, (1 - axis, axis, 2), source, slope < 0)
    return Route(plan, rows)


def _sole_source(plan: Plan, rows: Rows, axis: int) -> int | None:
    """The input axis that an output axis runs along, if neither has to do with any other."""
    sources = [source for source in range(3) if rows[source][axis]]
    if len(sources) != 1 or sum(map(bool, rows[sources[0]][:3])) != 1:
        return None
    field = plan.field
    if field is not None and (field.controls.shape[axis + 1] > 1 or field.basis[sources[0]].any()):
        return None
    return sources[0]
