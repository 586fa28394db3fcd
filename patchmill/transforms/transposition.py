"""Show a step its samples in the order of axes that it was written for."""

import functools
from collections.abc import Sequence
from typing import Annotated, NamedTuple, TypeVar

from pydantic import AfterValidator

from patchmill.utils.axes import check_axes
from patchmill.utils.types import Array

Item = TypeVar("Item")

SLICES_FIRST = "zyx"
"""The `axis_order` of a step that works in a plane or across slices."""

AxisOrder = Annotated[str, AfterValidator(lambda names: check_axes(names, 3))]


class Transposition(NamedTuple):
    """A step's spatial axis n is the array's `order[n]`. An empty order changes nothing."""

    order: tuple[int, ...] = ()

    @classmethod
    def between(cls, axes: object, axis_order: str, dim: int) -> "Transposition":
        """From a batch's `axes` to a step's `axis_order`. Frames count as slices.

        >>> Transposition.between("yxz", "zyx", 3)
        Transposition(order=(2, 0, 1))
        """
        if not isinstance(axes, str):
            check_axes(axes, dim)
        return _between(axes, axis_order, dim)

    def permute(self, per_axis: Sequence[Item]) -> tuple[Item, ...]:
        """A value for each of the array's axes, in the step's order."""
        if not self.order:
            return tuple(per_axis)
        return tuple([per_axis[axis] for axis in self.order])

    def columns(self, table: Array) -> Array:
        """A table with a column for each of the array's axes, in the step's order."""
        return table[:, self.order] if self.order else table

    def view(self, array: Array) -> Array:
        """An array with its last axes in the step's order."""
        if not self.order:
            return array
        leading = array.ndim - len(self.order)
        return array.transpose(*range(leading), *[leading + axis for axis in self.order])

    def inverse(self) -> "Transposition":
        """From the step's order back to the array's."""
        return Transposition(tuple(map(self.order.index, range(len(self.order)))))


@functools.cache
def _between(axes: str, axis_order: str, dim: int) -> Transposition:
    # A plane in a batch of volumes, as a burst's target is, has their y and x.
    check_axes(axes, 3 if len(axes) == 3 else dim)
    slice_name = "z" if dim == 3 else ""
    found = axes.replace("t", "z").replace("z", slice_name)
    wanted = axis_order.replace("t", "z").replace("z", slice_name)
    return Transposition(() if found == wanted else tuple(map(found.index, wanted)))
