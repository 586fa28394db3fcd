"""Read regions that may reach beyond a volume's edges."""

import functools
import itertools

import numpy as np

from patchmill.engine.kernels.copy import copy
from patchmill.engine.plan import BORDER_MODES
from patchmill.utils.regions import Region, overlap, whole, within
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

# Up to here, indexing each voxel is quicker than copying run by run.
_FEW_VOXELS = 2**15

PAD_MODES = {border: pad for pad, border in BORDER_MODES.items()}
PAD_MODES |= {"constant": "constant", "grid-mirror": "symmetric", "wrap": "wrap"}
"""The mode of `numpy.pad` for each border mode of `scipy.ndimage`."""


def copy_region(volume: Volume, region: Region, pad_mode: str, fill: float, out: Array) -> None:
    """Write the real values of a region to `out`, padded as `numpy.pad` would."""
    is_inside, values = _is_inside(region, volume), volume.in_memory
    if is_inside and values is not None:
        copy(values[:, *region], out, volume.rescaling)
    elif is_inside or pad_mode == "constant":
        _copy_overlap(volume, region, fill, out)
    elif values is not None and values.size <= _FEW_VOXELS:
        for axis, part in enumerate(region, start=1):
            indices = _indices((part.start, part.stop), values.shape[axis], pad_mode)
            values = values.take(indices, axis)
        copy(values, out, volume.rescaling)
    else:
        _copy_runs(volume, region, pad_mode, out)


def clear(out: Array) -> None:
    """Set an array to zero. NumPy does that quicker for bytes than for wider values."""
    if out.flags.c_contiguous:
        out = out.view(np.uint8)
    out.fill(0)


def _is_inside(region: Region, volume: Volume) -> bool:
    for part, size in zip(region, volume.shape, strict=True):
        if part.start < 0 or part.stop > size:
            return False
    return True


def _copy_runs(volume: Volume, region: Region, pad_mode: str, out: Array) -> None:
    sides = zip(region, volume.shape, strict=True)
    runs = [_runs((part.start, part.stop), size, pad_mode) for part, size in sides]
    for piece in itertools.product(*runs):
        targets, sources, directions = zip(*piece, strict=True)
        target = out[:, *targets]
        stored = volume.read(sources)[:, *directions]
        copy(np.broadcast_to(stored, target.shape), target, volume.rescaling)


def _copy_overlap(volume: Volume, region: Region, fill: float, out: Array) -> None:
    shared = overlap(region, whole(volume.shape))
    if shared is None:
        out[...] = fill
        return
    out = _fill_around(out, region, shared, fill)
    support = volume.support(shared)
    if support != shared:
        clear(out)
    if support is not None:
        copy(volume.read(support), out[:, *within(support, shared)], volume.rescaling)


def _fill_around(out: Array, region: Region, inner: Region, fill: float) -> Array:
    """Fill what `out` shows of `region` but not of `inner`, and return the rest."""
    for axis, part in enumerate(within(inner, region), start=1):
        if part.stop - part.start < out.shape[axis]:
            before = (slice(None),) * axis
            out[*before, : part.start] = out[*before, part.stop :] = fill
            out = out[*before, part]
    return out


@functools.lru_cache(256)
def _indices(span: tuple[int, int], size: int, pad_mode: str) -> Array:
    """The voxel that each position from a span's start to its stop shows."""
    before, after = max(0, -span[0]), max(0, span[1] - size)
    padded: Array = np.pad(np.arange(size), (before, after), pad_mode)  # type: ignore[call-overload]
    return padded[span[0] + before : span[1] + before]


@functools.lru_cache(256)
def _runs(span: tuple[int, int], size: int, pad_mode: str) -> list[tuple[slice, slice, slice]]:
    """Split a padded axis into runs: where each goes, what it reads, and in which direction."""
    indices = _indices(span, size, pad_mode).tolist()
    runs, start = [], 0
    while start < len(indices):
        stop = start + 1
        step = indices[stop] - indices[start] if stop < len(indices) else 1
        while abs(step) <= 1 and stop < len(indices) and indices[stop] - indices[stop - 1] == step:
            stop += 1
        low, high = sorted((indices[start], indices[stop - 1]))
        direction = slice(None, None, -1 if step < 0 else 1)
        runs.append((slice(start, stop), slice(low, high + 1), direction))
        start = stop
    return runs
