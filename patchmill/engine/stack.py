"""The samples of a batch in one array, over which a kernel can loop."""

import math
import operator
from collections.abc import Sequence
from typing import overload

import numpy as np

from patchmill.engine.kernels.copy import copy
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

SMALL_SAMPLE = 2**15
"""Up to this many values, copying a sample costs less than calling a kernel for it."""


class Stack(Sequence[Volume]):
    """An array `(samples, c, *spatial)` as a sequence of volumes."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __len__(self) -> int:
        return len(self.array)

    @overload
    def __getitem__(self, index: int) -> Volume: ...

    @overload
    def __getitem__(self, index: slice) -> "Stack": ...

    def __getitem__(self, index: int | slice) -> "Volume | Stack":
        return Stack(self.array[index]) if isinstance(index, slice) else Volume(self.array[index])


def shapes_of(volumes: Sequence[Volume]) -> list[Shape]:
    """The spatial shape of each."""
    if isinstance(volumes, Stack):
        return [volumes.array.shape[2:]] * len(volumes)
    return [volume.shape for volume in volumes]


def have_same_shapes(first: Sequence[Volume], second: Sequence[Volume]) -> bool:
    """Whether both have as many samples, and each the same spatial shape in both."""
    if type(first) is Stack and type(second) is Stack:
        ours, theirs = first.array.shape, second.array.shape
        return ours[0] == theirs[0] and ours[2:] == theirs[2:]
    return shapes_of(first) == shapes_of(second)


def stacked(volumes: Sequence[Volume]) -> Array | None:
    """The real values of all samples as one array, if they are one, or are small and alike."""
    if isinstance(volumes, Stack):
        return volumes.array
    first = volumes[0]
    if first.in_memory is None or first.in_memory.size > SMALL_SAMPLE:
        return None
    if any(
        volume.in_memory is None
        or volume.shape != first.shape
        or (volume.rescaling is None) != (first.rescaling is None)
        for volume in volumes
    ):
        return None
    stored = np.array([volume.in_memory for volume in volumes])
    if first.rescaling is None:
        return stored
    values = np.empty(stored.shape, np.float32)
    rescalings = np.array([volume.rescaling for volume in volumes]).reshape(-1, 2)
    copy(stored.reshape(-1, *first.shape), values.reshape(-1, *first.shape), rescalings)
    return values


def copy_batch(source: Array, out: Array) -> None:
    """Copy a batch of any dtype and layout to a C-contiguous one."""
    if source.flags.c_contiguous:
        copy(source.reshape(-1, *out.shape[2:]), out.reshape(-1, *out.shape[2:]))
    elif _is_evenly_spaced(source):
        # One long row is quicker than many short ones.
        copy(source.reshape(1, 1, -1), out.reshape(1, 1, -1))
    elif math.prod(source.shape[1:]) <= SMALL_SAMPLE:
        out[...] = source
    else:
        for sample, target in zip(source, out, strict=True):
            copy(sample, target)


def _is_evenly_spaced(array: Array) -> bool:
    """Whether all elements lie one step apart, as those of `pixels[..., 0]` do."""
    spans = map(operator.mul, array.shape[1:], array.strides[1:])
    return array.strides[:-1] == tuple(spans)
