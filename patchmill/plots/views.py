"""Choose the planes of a batch that are worth showing."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from patchmill.engine.directions import DIRECTIONS
from patchmill.utils.axes import plane_axes, slice_axis
from patchmill.utils.boxes import corners
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array, Batch, to_numpy

_SLICES_PER_PATCH, _SLICES_PER_SCAN = 2, 8
_MOST_VIEWS = 256
_KEYS_OF_A_CASE = ("pid", "label", "kinds", "plot_bg_chan", "mask_kind", "class_names", "regions")


class ShownBox(NamedTuple):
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

    def objects(self, boxes: Any, classes: Any, *numbers: Any) -> list[ShownBox]:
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
        found = []
        for row in np.flatnonzero(shown):
            own = tuple(number for table in values for number in table[row])
            found.append(ShownBox((*lower[row], *upper[row]), int(labels[row]), own))
        return found


def whole_case(tiles: Mapping[str, Any]) -> Batch:
    """The `patient_` keys of a batch of tiles, as a batch of one sample that says what it means."""
    case = {key: tiles[key] for key in _KEYS_OF_A_CASE if key in tiles}
    for key, value in tiles.items():
        if key.startswith("patient_"):
            case[key.removeprefix("patient_")] = value
    if "axes" not in tiles or "axes" not in case:
        return case
    # Flat tiles say nothing about the axis across them, whose place is then −1.
    places = [tiles["axes"].find(name) for name in case["axes"]]
    if "orientation" in tiles:
        case["orientation"] = "".join((tiles["orientation"] + "?")[place] for place in places)
        case[DIRECTIONS] = np.eye(len(places))[None]
    if tiles.get("spacing") is not None:
        case["spacing"] = np.atleast_2d(to_numpy(tiles["spacing"]))[:1, places]
        if -1 in places:
            case["unknown_axis"] = places.index(-1)
    return case


def axes_of(batch: Mapping[str, Any]) -> str:
    """A batch's spatial axes. Without names, they are taken in the order of a box's columns."""
    return str(batch.get("axes") or "yxz"[: batch["data"].ndim - 2])


def choose_samples(batch: Mapping[str, Any], samples: Sequence[int] | None, most: int) -> list[int]:
    """The samples that were asked for, or else the first ones."""
    count = len(batch["data"])
    return list(range(min(count, most))) if samples is None else _checked(samples, count, "samples")


def choose_views(
    batch: Mapping[str, Any],
    samples: list[int],
    slices: Sequence[int] | None,
    axis_name: str | None,
    by_boxes: bool,
    most: int,
) -> list[View]:
    """Each of the samples, and of volumes the given slices or else those that show the most."""
    axes = axes_of(batch)
    if len(axes) == 2:
        if slices is not None or axis_name is not None:
            raise InputError("these samples are 2D: leave out the slices and the axis")
        return _within_limit([View(sample, plane_axes=plane_axes(axes, 2)) for sample in samples])
    if axis_name is not None and axis_name not in list(axes):
        raise InputError(f"axis={axis_name!r} must be one of {', '.join(axes)}")
    axis = slice_axis(axes) if axis_name is None else axes.index(axis_name)
    plane = _plane_across(axis, axes)
    if slices is not None:
        chosen = _checked(slices, batch["data"].shape[axis + 2], "slices")
        return _within_limit([View(n, axis, depth, plane) for n in samples for depth in chosen])
    views = []
    for sample in samples:
        if by_boxes and batch.get("bb_target") is not None and len(batch["bb_target"][sample]):
            each = most if len(samples) == 1 else min(most // len(samples), _SLICES_PER_PATCH)
            depths = sorted(_through_boxes(batch, sample, axis)[: max(each, 1)])
        else:
            each = min(most, _SLICES_PER_SCAN) if len(samples) == 1 else 1
            depths = _through_contents(batch, sample, axis, each)
        views += [View(sample, axis, depth, plane) for depth in depths]
    return _within_limit(views)


def _plane_across(axis: int, axes: str) -> tuple[int, int]:
    """y and x, or else the slices' axis, which then runs down, and the one that is left."""
    if axis == slice_axis(axes):
        return plane_axes(axes, 3)
    (across,) = {*plane_axes(axes, 3)} - {axis}
    return slice_axis(axes), across


def _checked(numbers: Sequence[int], count: int, name: str) -> list[int]:
    chosen = np.atleast_1d(numbers)
    if chosen.dtype.kind not in "iu" or not all(-count <= number < count for number in chosen):
        raise InputError(f"{name}={chosen.tolist()} must be whole numbers from 0 to {count - 1}")
    return [int(number) % count for number in chosen]


def _within_limit(views: list[View]) -> list[View]:
    if len(views) > _MOST_VIEWS:
        raise InputError(f"a figure holds {_MOST_VIEWS} views, not {len(views)}: choose fewer")
    return views


def _through_contents(batch: Mapping[str, Any], sample: int, axis: int, count: int) -> list[int]:
    """The most labelled slice, or several spread over the labels, or else over the image."""
    others = tuple(other for other in range(4) if other != axis + 1)
    occupied = np.empty(0, int)
    if batch.get("seg") is not None:
        seg = to_numpy(batch["seg"][sample])
        areas = np.count_nonzero(seg > 0, axis=others)
        if count == 1 and areas.any():
            return [int(areas.argmax())]
        occupied = np.flatnonzero(areas)
    if not len(occupied):
        # Slices of one value are padding.
        data = to_numpy(batch["data"][sample])
        is_varied = data.min(axis=others) != data.max(axis=others)
        occupied = np.flatnonzero(is_varied) if is_varied.any() else np.arange(len(is_varied))
    parts = np.array_split(occupied, min(count, len(occupied)))
    return [int(part[len(part) // 2]) for part in parts]


def _through_boxes(batch: Mapping[str, Any], sample: int, axis: int) -> list[int]:
    """Slices that show all objects, those of the largest first."""
    depth = batch["data"].shape[axis + 2]
    lower, upper = corners(to_numpy(batch["bb_target"][sample]))
    chosen: list[int] = []
    for row in np.argsort(-(upper - lower).prod(axis=1), kind="stable"):
        middle = (lower[row, axis] + upper[row, axis]) / 2
        # An object counts as shown by a slice through its middle half.
        reach = (upper[row, axis] - lower[row, axis]) / 4 + 0.5
        if not any(abs(index + 0.5 - middle) <= reach for index in chosen):
            chosen.append(int(np.clip(middle, 0, depth - 1)))
    return chosen
