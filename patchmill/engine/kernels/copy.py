"""Copy between any two memory layouts at close to the speed of a plain copy."""

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import load, load_transposed, prefetch, store, stride
from patchmill.engine.kernels.simd import LANES, reverse
from patchmill.engine.kernels.taps import decode
from patchmill.utils.types import Array

_KERNEL_DTYPES = frozenset(
    map(np.dtype, ("u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f4", "f8"))
)
_NOT_WORTH_A_KERNEL = 2**13
# A table of every float16 is several times quicker than NumPy's conversion.
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


def suits_kernels(array: Array) -> bool:
    """Whether kernels can read the array: float16, bool and foreign byte orders are out."""
    return array.dtype in _KERNEL_DTYPES and array.flags.aligned


def copy(source: Array, out: Array, coding: Array | None = None) -> None:
    """Set `out` to `source * scale + offset`, with a row of `coding` for each channel.

    Both arrays are (c, ...) with two or three further axes.
    """
    if coding is None and out.size <= _NOT_WORTH_A_KERNEL:
        out[...] = source
        return
    axes = sorted(range(1, out.ndim), key=lambda a: (out.shape[a] > 1, -abs(out.strides[a])))
    source, out = source.transpose(0, *axes), out.transpose(0, *axes)
    if out.ndim == 3:
        source, out = source[:, None], out[:, None]
    if out.strides[3] < 0:
        source, out = source[..., ::-1], out[..., ::-1]

    is_plain = coding is None and source.strides[3] == source.itemsize
    fits = suits_kernels(source) and suits_kernels(out) and out.strides[3] == out.itemsize
    if fits and not is_plain and out.shape[3] >= LANES:
        for axis in (3, 2, 1):
            if abs(source.strides[axis]) == source.itemsize and source.shape[axis] >= LANES:
                if axis == 1:
                    source, out = source.swapaxes(1, 2), out.swapaxes(1, 2)
                if axis < 3 and source.strides[2] < 0:
                    source, out = source[:, :, ::-1], out[:, :, ::-1]
                (_copy_rows if axis == 3 else _copy_tiles)(source, out, coding)
                return
    if source.dtype == np.float16 and out.dtype == np.float32:
        _look_up(source.view(np.uint16), _HALVES, out)
    else:
        np.copyto(out, source, casting="unsafe")
    if coding is not None:
        out *= coding[:, 0, None, None, None]
        out += coding[:, 1, None, None, None]


@kernel
def _look_up(source: Array, table: Array, out: Array) -> None:
    for channel, i, j in np.ndindex(out.shape[:3]):
        for k in range(out.shape[3]):
            out[channel, i, j, k] = table[source[channel, i, j, k]]


@kernel
def _copy_rows(source: Array, out: Array, coding: Array | None) -> None:
    """The source runs along the last axis, forwards or backwards."""
    channels, size0, size1, size2 = out.shape
    for channel in range(channels):
        for i in range(size0):
            for j in range(size1):
                start = channel * stride(source, 0) + i * stride(source, 1) + j * stride(source, 2)
                row = channel * stride(out, 0) + i * stride(out, 1) + j * stride(out, 2)
                for chunk in range(0, size2, LANES):
                    k = min(chunk, size2 - LANES)
                    if source.strides[3] > 0:
                        value = load(source, start + k)
                    else:
                        value = reverse(load(source, start - k - LANES + 1))
                    store(out, row + k, decode(value, coding, channel, out), LANES)


@kernel
def _copy_tiles(source: Array, out: Array, coding: Array | None) -> None:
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
                        value = decode(tile[lane], coding, channel, out)
                        store(out, plane + (j + lane) * stride(out, 2) + k, value, LANES)
