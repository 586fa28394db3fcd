"""From frames to a volume. Positions decide order and spacing, never names or numbers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from patchmill.readers.medical.dicom.headers import Frame, open_dicom
from patchmill.readers.medical.dicom.pixels import padding_of, shown_values, stored_values
from patchmill.readers.medical.images import (
    Image,
    Placement,
    check_size,
    grid_of,
    is_sheared,
    naming_errors,
    real_values,
    spans_space,
    squared,
)
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.grid import Grid
from patchmill.utils.types import Array

# Millimetres. Slices this close are interpolated between, even if one is missing there.
MAX_GAP = 1.5
SAME_POSITION = 0.01

# Scanners round positions, often to a tenth of a millimetre.
_POSITION_ROUNDING = 0.11
# In usual steps: from where a step is a gap, and from where a lone outer slice is an outlier.
_GAP, _OUTLIER = 1.5, 4


class Stack(NamedTuple):
    """The frames of one volume, in order of depth."""

    frames: list[Frame]
    placement: Placement
    used: Array
    """The indices of the frames that are neither duplicates nor outliers."""
    notes: list[str]


def plane_axes(frame: Frame) -> Array:
    """A frame's steps along x and y, and its unit normal, as columns."""
    directions = np.reshape(frame.orientation, (2, 3))
    axes = np.column_stack([*directions, np.cross(*directions)])
    if not spans_space(axes) or min(frame.spacing[:2]) <= 0:
        raise InputError(f"{frame.path} has no usable orientation or spacing: export it again")
    scaled: Array = axes / np.linalg.norm(axes, axis=0) * [*frame.spacing[:2], 1]
    return scaled


def stack_frames(frames: list[Frame], max_gap: float = MAX_GAP) -> Stack:
    """Order the frames, and choose an even grid for them. No pixels are read."""
    _check_alike(frames)
    axes = plane_axes(frames[0])
    notes: list[str] = []
    normal = axes[:, 2].copy()
    if len(frames) == 1:
        axes[:, 2] *= frames[0].spacing[2] or frames[0].thickness
        grid = grid_of(axes, frames[0].position or (0, 0, 0), (*frames[0].size, 1))
        return Stack(frames, Placement.of(grid), np.arange(1), notes)

    frames = sorted(frames, key=lambda frame: np.dot(frame.position or 0, normal))
    positions = np.array([frame.position for frame in frames])
    depths = positions @ normal
    used = _without_duplicates(frames, depths, notes)
    used = _without_outliers(used, frames, depths, notes)
    if len(used) == 1:
        return stack_frames([frames[used[0]]])._replace(notes=notes)
    _check_gaps([frames[index] for index in used], depths[used], max_gap)

    first, last = used[0], used[-1]
    extent = depths[last] - depths[first]
    step = extent / (len(used) - 1)
    unevenness = np.abs(depths[used] - np.linspace(depths[first], depths[last], len(used))).max()
    is_even = unevenness <= min(_POSITION_ROUNDING, 0.2 * step)
    if not is_even:
        steps = np.diff(depths[used])
        step = float(np.quantile(steps, 0.25, method="lower"))
        notes.append(
            f"its slices are {steps.min():g} to {steps.max():g} mm apart; resampled to {step:g} mm"
        )
    size = (*frames[0].size, round(extent / step) + 1)
    check_size(size, str(frames[0].path.parent))

    axes[:, 2] = (positions[last] - positions[first]) / extent * step
    in_grid = np.linalg.solve(axes, (positions - positions[first]).T).T
    if (astray := np.abs(in_grid[used, :2]).max(axis=1)).max() > 0.5:
        raise InputError(
            f"{_name(frames[used[astray.argmax()]])} is shifted within its plane against the other "
            "slices: register the slices, or export the series again"
        )
    is_plain = is_even and len(used) == len(frames)
    placement = Placement.of(
        grid_of(axes, positions[first], size),
        *_converted_grids(axes * [1, 1, 1 / step], positions, size),
        depths=None if is_plain else _on_slices(in_grid[:, 2], is_even),
    )
    if is_sheared(placement.grid):
        notes.append("its slices are sheared by gantry tilt; resampled to right angles")
    return Stack(frames, placement, used, notes)


def read_stack(stack: Stack) -> list[Image]:
    """The volume's real values: one image, or one for each colour."""
    values: Array = np.empty(0, np.float32)
    is_padded = False
    for z, plane, padded in _planes([stack.frames[index] for index in stack.used]):
        if not values.size:
            values = np.empty((plane.shape[2], len(stack.used), *plane.shape[:2]), plane.dtype)
        if padded is not None and padded.any():
            np.copyto(plane, np.inf, where=padded)
            is_padded = True
        values[:, z] = np.moveaxis(plane, 2, 0)

    padding = None
    if is_padded:
        padding = float(np.floor(np.nan_to_num(values.min(), posinf=1))) - 1
        for plane in values.reshape(-1, *values.shape[2:]):
            np.copyto(plane, padding, where=plane == np.inf)
    placement = stack.placement
    if placement.depths is not None:
        values = _interpolate(values, placement.depths[stack.used], placement.grid.size[2])
    return [Image(channel, placement, padding=padding) for channel in values]


def _planes(frames: list[Frame]) -> Iterator[tuple[int, Array, Array | None]]:
    """Each frame's index, real values (y, x, sample) and padding. A file is decoded once."""
    indices_of = defaultdict(list)
    for index, frame in enumerate(frames):
        indices_of[frame.path].append(index)
    for path, indices in indices_of.items():
        dataset = open_dicom(path)
        with naming_errors(path):
            stored = stored_values(dataset)
            for index in indices:
                plane = stored[frames[index].index_in_file]
                real = real_values(shown_values(dataset, plane), *frames[index].rescale)
                yield index, real, padding_of(dataset, plane, real)


def _name(frame: Frame) -> str:
    if frame.index_in_file:
        return f"{frame.path} (frame {frame.index_in_file + 1})"
    return str(frame.path)


def _check_alike(frames: list[Frame]) -> None:
    if len(frames) > 1 and (unplaced := {f.path for f in frames if f.position is None}):
        raise InputError(
            f"{shortlist(unplaced, 3)} gives no position for its slices, so it is no volume"
        )
    properties = {
        "size": np.array([frame.size for frame in frames]),
        "pixel spacing": np.array([frame.spacing[:2] for frame in frames]),
        "orientation": np.array([frame.orientation for frame in frames]),
    }
    for what, values in properties.items():
        usual = np.quantile(values, 0.5, axis=0, method="lower")
        is_odd = ~np.isclose(values, usual, rtol=0, atol=1e-3).all(axis=1)
        if is_odd.any():
            odd = [_name(frames[index]) for index in np.flatnonzero(is_odd)]
            raise InputError(
                f"{shortlist(odd, 3)} differs from the rest of its series in {what}: keep the "
                "slices of one reconstruction only"
            )


def _without_duplicates(frames: list[Frame], depths: Array, notes: list[str]) -> Array:
    """Of the frames at one position, the one that was numbered first."""
    starts = np.flatnonzero(np.diff(depths) > SAME_POSITION) + 1
    groups = np.split(np.arange(len(frames)), starts)
    duplicated = [group for group in groups if len(group) > 1]
    if len(duplicated) > max(1, len(groups) / 2) or len(groups) == 1:
        pair = " and ".join(_name(frames[index]) for index in duplicated[0][:2])
        raise InputError(
            f"most positions have several slices, such as {pair}, and no echo, time or b-value "
            "tells them apart: remove the copies, or convert the series with dcm2niix"
        )
    used = [min(group, key=lambda index: frames[index].instance_number) for group in groups]
    if duplicated:
        spare = [_name(frames[index]) for index in {*range(len(frames))} - {*used}]
        notes.append(f"{shortlist(spare, 3)} doubles another slice, and is left out")
    return np.array(used)


def _without_outliers(used: Array, frames: list[Frame], depths: Array, notes: list[str]) -> Array:
    """Leave out a lone slice that lies far beyond either end."""
    steps = np.diff(depths[used])
    is_kept = np.ones(len(used), bool)
    for end in (0, -1):
        if len(steps) > 2 and steps[end] > _OUTLIER * np.median(steps):
            neighbour = steps[1] if end == 0 else steps[-2]
            if steps[end] > _OUTLIER * neighbour:
                is_kept[end] = False
                name = _name(frames[used[end]])
                notes.append(f"{name} lies {steps[end]:g} mm from all others, and is left out")
    kept: Array = used[is_kept]
    return kept


def _check_gaps(frames: list[Frame], depths: Array, max_gap: float) -> None:
    """A step is meant if it is the usual one, or if three in a row have it."""
    steps = np.diff(depths)
    is_like_next = np.abs(np.diff(steps)) <= 0.2 * steps[1:]
    in_runs = steps[1:-1][is_like_next[:-1] & is_like_next[1:]]
    usual = max([np.quantile(steps, 0.5, method="lower"), *in_runs])
    if (widest := steps.max()) > max(_GAP * usual, max_gap + SAME_POSITION):
        below, above = frames[steps.argmax()], frames[steps.argmax() + 1]
        raise InputError(
            f"there is a gap: {_name(below)} and {_name(above)} are {widest:g} mm apart, but most "
            f"slices {usual:g} mm. Add the missing files, or interpolate with --max-gap {widest:g}"
        )


def _converted_grids(axes: Array, positions: Array, size: tuple[int, ...]) -> list[Grid]:
    """Where ITK and converters put the slices: all of them, evenly, and mostly without tilt.

    The third of the `axes` leads one millimetre deeper.
    """
    square = squared(axes)
    steps = np.diff(positions @ square[:, 2])
    distance = np.linalg.norm(positions[-1] - positions[0]) / len(steps)
    return [
        grid_of(directions * [1, 1, step], positions[0], (*size[:2], len(positions)))
        for step in (steps.mean(), steps[0], np.median(steps), distance)
        for directions in (square, axes)
        if step > SAME_POSITION
    ]


def _on_slices(depths: Array, is_even: bool) -> Array:
    """Depths in voxels, without the rounding that would blur slices that lie on the grid."""
    nearest = np.rint(depths)
    return np.where(is_even | (np.abs(depths - nearest) < 0.01), nearest, depths)


def _interpolate(values: Array, depths: Array, count: int) -> Array:
    """Resample (c, z, y, x) linearly from slices at `depths` to the whole numbers below `count`."""
    if np.array_equal(depths, np.arange(count)):
        return values
    out = np.empty((len(values), count, *values.shape[2:]), values.dtype)
    for z, place in enumerate(np.interp(np.arange(count), depths, np.arange(len(depths)))):
        below, above = values[:, int(place)], values[:, int(np.ceil(place))]
        out[:, z] = below + np.float32(place % 1) * (above - below)
    return out
