"""A result that grows piece by piece, compressed and on disk."""

import itertools
import math
import os
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import imagecodecs
import numpy as np
from numpy.typing import DTypeLike

from patchmill.engine.kernels.copy import copy
from patchmill.utils.regions import Region, overlap, whole, within
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_MOST_BYTES_IN_MEMORY = 2**22
_CELL_SIDE, _CELL_DEPTH = 256, 8
_VALUES_IN_A_BAND = 2**24


class _Brick(NamedTuple):
    region: Region
    offset: int
    size: int


class Spool(Volume):
    """A volume of zeros whose regions can each be written once, and then be read in any order.

    Parameters
    ----------
    folder
        The place of the nameless file that holds a large volume. By default the temporary folder.
    """

    def __init__(self, channels: int, shape: Shape, dtype: Any, folder: Path | None) -> None:
        self.channel_count, self.shape, self.dtype = channels, shape, np.dtype(dtype)
        # Files are written plane by plane, so cells are thin along the first axis.
        self.chunks: Shape = (1, _CELL_DEPTH, _CELL_SIDE, _CELL_SIDE)[-len(shape) :]
        self._bricks: dict[Shape, list[_Brick]] = defaultdict(list)
        self._folder = str(folder or tempfile.gettempdir())
        self._file = tempfile.SpooledTemporaryFile(_MOST_BYTES_IN_MEMORY, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def write(self, region: Region, values: Array) -> None:
        """Set a region to `(channels, *its shape)`."""
        values = with_dense_rows(values, self.dtype)
        for cell, part in self._cells(region):
            brick = np.ascontiguousarray(values[:, *within(part, region)])
            if brick.any():
                packed = imagecodecs.lz4_encode(brick, header=True)
                self._bricks[cell].append(_Brick(part, self._append(packed), len(packed)))

    def read(self, region: Region) -> Array:
        values = np.zeros(self._shape_of(region), self.dtype)
        for cell, _ in self._cells(region):
            for place, offset, size in self._bricks.get(cell, ()):
                if shared := overlap(place, region):
                    self._file.seek(offset)
                    unpacked = imagecodecs.lz4_decode(self._file.read(size), header=True)
                    brick = np.frombuffer(unpacked, self.dtype).reshape(self._shape_of(place))
                    values[:, *within(shared, region)] = brick[:, *within(shared, place)]
        return values

    def support(self, region: Region) -> Region | None:
        return region if any(cell in self._bricks for cell, _ in self._cells(region)) else None

    def _append(self, packed: bytes) -> int:
        try:
            offset = self._file.seek(0, os.SEEK_END)
            self._file.write(packed)
            self._file.flush()
        except OSError as error:
            raise OSError(error.errno, error.strerror, self._folder) from None
        return offset

    def _cells(self, region: Region) -> Iterator[tuple[Shape, Region]]:
        """The corner of each cell that a region touches, and the part of the region within it."""
        corners = (
            range(part.start - part.start % side, part.stop, side)
            for part, side in zip(region, self.chunks, strict=True)
        )
        for corner in itertools.product(*corners):
            cell = tuple(slice(at, at + side) for at, side in zip(corner, self.chunks, strict=True))
            if part := overlap(cell, region):
                yield corner, part

    def _shape_of(self, region: Region) -> Shape:
        return (self.channel_count, *(part.stop - part.start for part in region))


def with_dense_rows(values: Array, dtype: DTypeLike) -> Array:
    """The values, or a copy unless they have the type and are contiguous along their last axis."""
    if values.dtype == dtype and values.strides[-1] == values.itemsize:
        return values
    converted = np.empty(values.shape, dtype)
    copy(values, converted)
    return converted


def bands(volume: Volume, axis: int = 0, most_values: int = _VALUES_IN_A_BAND) -> Iterator[Region]:
    """Regions of whole planes that cover a volume in order, each small enough for memory."""
    region, size = list(whole(volume.shape)), volume.shape[axis]
    plane = volume.channel_count * math.prod(volume.shape) // size
    count = max(most_values // plane, 1)
    for start in range(0, size, count):
        region[axis] = slice(start, min(start + count, size))
        yield tuple(region)
