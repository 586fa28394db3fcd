"""Where a clip has texture and motion, at each scale and frame rate.

Large clips are measured coarsely: time is cut into cells whose middle frame stands for all of
them, and pixels are pooled into cells. Small clips have cells of one voxel, and are exact.
"""

import math
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy import ndimage

from patchmill.datasets.video.config import Config
from patchmill.engine import stencils
from patchmill.engine.kernels.separable import Stencil, apply_stencils
from patchmill.utils.colours import LUMINANCE
from patchmill.utils.normalisation import full_scale
from patchmill.utils.probability import ProbabilityMap
from patchmill.utils.types import Array, Shape

_VOXELS_MEASURED = 2**23
_LEAST_FRAMES_MEASURED = 8
_EXACT_VOXELS, _CELLS_ACROSS = 2**21, 64
_THRESHOLD_SAMPLES = 2**17
_NOISE_FLOOR = 1e-6


class Activity(NamedTuple):
    """The mean activity in each cell of a resized and reduced clip of `shape`."""

    cells: Array
    cell: Shape
    shape: Shape


class Corners:
    """Where a block may start, in a resized and reduced clip.

    Attributes
    ----------
    map
        Samples a cell, in proportion to the mean activity within the blocks that start there.
    cell, last
        The size of a cell, and the last corner from which a block fits.
    """

    def __init__(self, activity: Activity, block: Shape) -> None:
        sums, self.cell = activity.cells.astype(float), activity.cell
        self.last = [max(size - side, 0) for size, side in zip(activity.shape, block, strict=True)]
        for axis, (side, cell, last) in enumerate(zip(block, self.cell, self.last, strict=True)):
            starts = np.arange(last // cell + 1)
            stops = np.minimum(starts + max(round(side / cell), 1), sums.shape[axis])
            totals = np.insert(sums.cumsum(axis), 0, 0, axis)
            # The last cell may hold fewer valid corners than the others.
            corners = np.minimum(cell, last + 1 - starts * cell).reshape(-1, *[1] * (2 - axis))
            sums = (totals.take(stops, axis) - totals.take(starts, axis)) * corners
        self.map = ProbabilityMap(np.where(sums > 1e-9, sums, 0).astype(np.float32))


def measure(cf: Config, frames: Array, jump: int, scales: Iterable[float]) -> Iterator[Activity]:
    """The activity of the clip (3, F, H, W), reduced in time by `jump`, at each scale."""
    length = frames.shape[1] // jump
    height, width = frames.shape[2:]
    span = math.ceil(length / max(_VOXELS_MEASURED // (height * width), _LEAST_FRAMES_MEASURED))
    middles = np.minimum(np.arange(0, length, span) + span // 2, length - 1)
    times = np.clip([middles - 1, middles, middles + 1], 0, length - 1)
    needed, slots = np.unique(times, return_inverse=True)
    taken = 1 if cf.hr_lr_relation else jump
    greys = np.stack([_grey(frames[:, time * jump : time * jump + taken]) for time in needed])
    gaps = np.maximum(times[2] - times[0], 1).astype(np.float32)

    for scale in scales:
        plane = math.ceil(scale * height), math.ceil(scale * width)
        sides = zip((height, width), plane, strict=True)
        resizings = [stencils.resizing(old, new, "cubic", True, scale) for old, new in sides]
        resized = apply_stencils(greys, resizings)
        values = np.empty((len(middles), *plane), np.float32)
        for out, slot, gap in zip(values, slots.reshape(times.shape).T, gaps, strict=True):
            out[...] = _activity(cf, resized[slot].clip(0, 1), gap)
        values *= values >= _NOISE_FLOOR
        is_exact = length * math.prod(plane) <= _EXACT_VOXELS
        if cf.gradient_percentile is not False:
            np.greater(values, _percentile(values, cf.gradient_percentile, is_exact), out=values)
        side = 1 if is_exact else math.ceil(max(plane) / _CELLS_ACROSS)
        cells = apply_stencils(values, [_pooling(size, side) for size in plane])
        yield Activity(cells, (span, side, side), (length, *plane))


def _percentile(values: Array, percent: float, is_exact: bool) -> Any:
    if is_exact:
        return np.percentile(values, percent)
    picks = np.random.default_rng(0).integers(values.size, size=_THRESHOLD_SAMPLES)
    return np.percentile(values.reshape(-1)[picks], percent)


def _grey(frames: Array) -> Array:
    weights = LUMINANCE / (full_scale(frames.dtype) * frames.shape[1])
    grey: Array = np.einsum("c,cyx->yx", weights, frames.sum(axis=1, dtype=np.float32))
    return grey


def _activity(cf: Config, neighbours: Array, gap: float) -> Array:
    before, frame, after = neighbours
    if cf.activity == "grad":
        slopes = [np.gradient(frame, axis=axis) for axis in (0, 1) if frame.shape[axis] > 1]
        return np.asarray(sum(map(np.abs, slopes), np.abs(after - before) / gap))

    def energy(response: Array) -> Array:
        return np.asarray(response.clip(-cf.cutoff_max_grad, cf.cutoff_max_grad) ** 2)

    total = energy(ndimage.sobel(frame, 0)) + energy(ndimage.sobel(frame, 1))
    if cf.activity == "3d":
        total += cf.temporal_weight * energy(ndimage.correlate1d(after - before, [1, 2, 1], axis=0))
    return np.asarray(np.sqrt(total))


def _pooling(size: int, side: int) -> Stencil | None:
    indices = np.arange(0, size, side) + np.arange(side)[:, None]
    return Stencil.of(indices.clip(max=size - 1), np.full(1, 1 / side)) if side > 1 else None
