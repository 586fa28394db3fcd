"""Copy between any two memory layouts at close to the speed of a plain copy."""

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import (
    gather,
    load,
    load_spaced,
    load_transposed,
    prefetch,
    store,
    stride,
)
from patchmill.engine.kernels.simd import LANES, ramp, reverse
from patchmill.engine.kernels.taps import decode
from patchmill.utils.types import Array

_KERNEL_DTYPES = frozenset(
    map(np.dtype, ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8"))
)
_NOT_WORTH_A_KERNEL = 2**13
_ROWS_AHEAD = 4
# A table of every float16 is several times quicker than NumPy's conversion.
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def suits_kernels(array: Array) -> bool:
    """Whether kernels can read the array: float16, bool and swapped byte orders are out."""
    return array.dtype in _KERNEL_DTYPES and array.flags.aligned


def copy(source: Array, out: Array, rescaling: Array | None = None) -> None:
    """Set `out` to `source * scale + offset`, with a row of `rescaling` for each channel.

    Both arrays are (c, ...) with two or three further axes.
    """
    if rescaling is None and out.size <= _NOT_WORTH_A_KERNEL:
        out[...] = source
        return
    if rescaling is None and source.dtype == out.dtype:
        if source.strides[-1] == out.strides[-1] == out.itemsize:
            out[...] = source
            return
        if out.itemsize <= 8:
            # Values are only moved, so all dtypes of one size share a kernel.
            source, out = source.view(f"u{out.itemsize}"), out.view(f"u{out.itemsize}")
    if not out.flags.c_contiguous:
        axes = sorted(range(1, out.ndim), key=lambda a: (out.shape[a] > 1, -abs(out.strides[a])))
        source, out = source.transpose(0, *axes), out.transpose(0, *axes)
    if out.ndim == 3:
        source, out = source[:, None], out[:, None]
    if out.strides[3] < 0:
        source, out = source[..., ::-1], out[..., ::-1]

    fits = suits_kernels(source) and suits_kernels(out) and out.strides[3] == out.itemsize
    if fits and out.shape[3] >= LANES and _copy_by_kernel(source, out, rescaling):
        return
    if source.dtype == np.float16 and out.dtype == np.float32:
        _look_up(source.view(np.uint16), _HALVES, out)
    else:
        np.copyto(out, source, casting="unsafe")
    if rescaling is not None:
        out *= rescaling[:, 0, None, None, None]
        out += rescaling[:, 1, None, None, None]


def _copy_by_kernel(source: Array, out: Array, rescaling: Array | None) -> bool:
    """Copy along the axis on which the source's elements lie close together, if there is one."""
    if abs(source.strides[3]) != source.itemsize:
        for axis in (2, 1):
            if abs(source.strides[axis]) == source.itemsize and source.shape[axis] >= LANES:
                if axis == 1:
                    source, out = source.swapaxes(1, 2), out.swapaxes(1, 2)
                if source.strides[2] < 0:
                    source, out = source[:, :, ::-1], out[:, :, ::-1]
                _copy_tiles(source, out, rescaling)
                return True
    if abs(source.strides[3]) * LANES >= 2**31:
        return False
    _copy_rows(source, out, rescaling)
    return True


@kernel
def _look_up(source: Array, table: Array, out: Array) -> None:
    for channel, i, j in np.ndindex(out.shape[:3]):
        for k in range(out.shape[3]):
            out[channel, i, j, k] = table[source[channel, i, j, k]]


@kernel
def _copy_rows(source: Array, out: Array, rescaling: Array | None) -> None:
    """The source has any step along the last axis, but −1, 1, 2 and 3 are the quickest."""
    channels, size0, size1, size2 = out.shape
    step = stride(source, 3)
    lowest = min(step * (LANES - 1), 0)
    offsets = ramp() * step - lowest
    for channel in range(channels):
        for i in range(size0):
            for j in range(size1):
                start = channel * stride(source, 0) + i * stride(source, 1) + j * stride(source, 2)
                row = channel * stride(out, 0) + i * stride(out, 1) + j * stride(out, 2)
                for chunk in range(0, size2, LANES):
                    k = min(chunk, size2 - LANES)
                    prefetch(source, start + k * step + _ROWS_AHEAD * stride(source, 2))
                    if step == 1:
                        value = load(source, start + k)
                    elif step == -1:
                        value = reverse(load(source, start - k + lowest))
                    elif step == 2:
                        value = load_spaced(source, start + 2 * k, (0, 0))
                    elif step == 3:
                        value = load_spaced(source, start + 3 * k, (0, 0, 0))
                    else:
                        value = gather(source, start + k * step + lowest, offsets, (0,))[0]
                    store(out, row + k, decode(value, rescaling, channel, out), LANES)


@kernel
def _copy_tiles(source: Array, out: Array, rescaling: Array | None) -> None:
    """The source runs forwards along the last axis but one."""
    channels, size0, size1, size2 = out.shape
    for channel in range(channels):
        for i in range(size0):
            start = channel * stride(source, 0) + i * stride(source, 1)
            plane = channel * stride(out, 0) + i * stride(out, 1)
            ahead = start + 2 * stride(source, 1)
            for band in range(0, size2, LANES):
                k = min(band, size2 - LANES)
                for chunk in range(0, size1, LANES):
                    j = min(chunk, size1 - LANES)
                    tile = load_transposed(
                        source, start + j + k * stride(source, 3), stride(source, 3)
                    )
                    for lane in range(LANES):
                        # Sixteen short runs at a time are more than the hardware foresees.
                        prefetch(source, ahead + j + (k + lane) * stride(source, 3))
                        value = decode(tile[lane], rescaling, channel, out)
                        store(out, plane + (j + lane) * stride(out, 2) + k, value, LANES)
