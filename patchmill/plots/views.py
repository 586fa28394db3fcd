"""Choose the planes of a batch that are worth showing."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from patchmill.utils.axes import plane_axes, slice_axis
from patchmill.utils.boxes import corners
from patchmill.utils.types import Array, to_numpy

_PLANES_PER_PATCH = 2


class Outlined(NamedTuple):
    """A box (y1, x1, y2, x2) in a plane, its class, and what else to print."""

    box: tuple[float, ...]
    label: int
    numbers: tuple[float, ...]


class View(NamedTuple):
    """A sample, and for a volume a slice along one of its spatial axes."""

    sample: int
    axis: int | None = None
    depth: int = 0
    plane_axes: tuple[int, int] = (0, 1)
    """The spatial axes that run down and across."""

    def plane(self, arrays: Any, reference: int | None = None) -> Array:
        """The view's `(c, y, x)` of a batch's array, whose depth may differ from `reference`."""
        array = to_numpy(arrays[self.sample])
        if self.axis is not None and array.ndim == 4:
            own = array.shape[self.axis + 1]
            index = self.depth * own // (reference or own)
            array = np.moveaxis(array, self.axis + 1, 0)[index]
        down, across = self.plane_axes
        return array if down < across else array.swapaxes(1, 2)

    def objects(self, boxes: Any, classes: Any, *numbers: Any) -> list[Outlined]:
        """The boxes that the view cuts. `classes` and each of `numbers` may be None."""
        if boxes is None or not len(boxes[self.sample]):
            return []
        lower, upper = corners(to_numpy(boxes[self.sample]))
        labels = np.ones(len(lower), int) if classes is None else to_numpy(classes[self.sample])
        values = [
            to_numpy(n[self.sample]).reshape(len(lower), -1) for n in numbers if n is not None
        ]
        shown = np.ones(len(lower), bool)
        if self.axis is not None:
            middle = self.depth + 0.5
            shown = (lower[:, self.axis] <= middle) & (middle <= upper[:, self.axis])
        lower, upper = lower[:, self.plane_axes], upper[:, self.plane_axes]
        return [
            Outlined((*lower[n], *upper[n]), int(labels[n]), tuple(x for v in values for x in v[n]))
            for n in shown.nonzero()[0]
        ]


def choose_views(batch: Mapping[str, Any], most: int) -> list[View]:
    """Each sample of a 2D batch. For volumes, slices through their objects, the largest first."""
    count = min(len(batch["data"]), most)
    dim = batch["data"].ndim - 2
    # Without names, the axes are taken in the order of a box's columns.
    axes = batch.get("axes") or "yxz"[:dim]
    plane = plane_axes(axes, dim)
    if dim == 2:
        return [View(sample, plane_axes=plane) for sample in range(count)]
    axis = slice_axis(axes)
    each = most if count == 1 else min(most // count, _PLANES_PER_PATCH)
    return [
        View(sample, axis, index, plane)
        for sample in range(count)
        for index in _slices(batch, sample, axis)[:each]
    ]


def _slices(batch: Mapping[str, Any], sample: int, axis: int) -> list[int]:
    depth = batch["data"].shape[axis + 2]
    if batch.get("bb_target") is None or not len(batch["bb_target"][sample]):
        others = tuple(other for other in range(4) if other != axis + 1)
        if batch.get("seg") is not None and (mask := to_numpy(batch["seg"][sample]) > 0).any():
            return [int(np.count_nonzero(mask, axis=others).argmax())]
        # The middle of the slices that are not just padding.
        data = to_numpy(batch["data"][sample])
        varied = np.flatnonzero(data.min(axis=others) != data.max(axis=others))
        return [int(varied[len(varied) // 2]) if len(varied) else depth // 2]
    lower, upper = corners(to_numpy(batch["bb_target"][sample]))
    chosen: list[int] = []
    for row in np.argsort(-(upper - lower).prod(axis=1), kind="stable"):
        start, stop = lower[row, axis], upper[row, axis]
        # An object counts as shown by a slice through its middle half.
        if not any(
            abs(index + 0.5 - (start + stop) / 2) <= (stop - start) / 4 + 0.5 for index in chosen
        ):
            chosen.append(int(np.clip((start + stop) / 2, 0, depth - 1)))
    return chosen
