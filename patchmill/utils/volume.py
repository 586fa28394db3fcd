"""Arrays that are read by region."""

import copy
import math
import operator
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from patchmill.utils.regions import EVERYWHERE, Outline, Region, tiling, whole
from patchmill.utils.types import Array, Shape

_BLOCK_VALUES = 2**24
_BLOCKS_IN_A_CHECKSUM = 64


class Volume:
    """The channels of one sample, `(c, *spatial)`, in memory or memory-mapped.

    A subclass that fetches regions from elsewhere sets `shape`, `channel_count` and `dtype`, and
    overrides `read`.

    Parameters
    ----------
    array
        The stored values.
    rescaling
        A float32 row of (scale, offset) per channel that turns stored values into real ones.
    channels
        The channels of `array` to offer. All by default.

    Examples
    --------
    >>> volume = Volume(np.arange(12).reshape(1, 3, 4))
    >>> volume.shape, volume.read(np.s_[1:3, 0:2]).tolist()
    ((3, 4), [[[4, 5], [8, 9]]])
    """

    shape: Shape
    """The spatial shape."""
    channel_count: int
    dtype: np.dtype
    """That of the real values."""
    rescaling: Array | None = None
    in_memory: Array | None = None
    """All stored values, where having them costs nothing."""
    chunks: Shape | None = None
    """The spatial shape of the pieces that are decoded whole, if there are such."""

    def __init__(
        self, array: Array, rescaling: Array | None = None, channels: Sequence[int] | None = None
    ) -> None:
        self._array = array
        self._channels: slice | list[int] = slice(None)
        self.channel_count = len(array)
        if channels is not None:
            self.channel_count = len(channels)
            span = range(channels[0], channels[-1] + 1)
            # A slice reads without copying.
            is_span = list(span) == list(channels)
            self._channels = slice(span.start, span.stop) if is_span else list(channels)
        if isinstance(self._channels, slice):
            self.in_memory = array if channels is None else array[self._channels]
        self.shape = array.shape[1:]
        self.rescaling = None if rescaling is None else rescaling[self._channels]
        self.dtype = array.dtype if rescaling is None else np.dtype(np.float32)

    def read(self, region: Region) -> Array:
        """The stored values in a region that lies inside the volume. Callers never change them."""
        return self._array[self._channels, *region]

    def read_outlined(self, region: Region, outline: Outline) -> Array:
        """As `read`, but the values beyond the outline may be anything."""
        return self.read(region)

    def support(self, region: Region) -> Region | None:
        """A part of the region beyond which all is zero, with a rim of zeros; None if empty."""
        return region

    def is_on_disk(self) -> bool:
        """Whether reads may have to wait for a disk, so that `prefetch` is worth its time."""
        return False

    def prefetch(self, region: Region, outline: Outline = EVERYWHERE) -> None:
        """Start to fetch what `read` or `read_outlined` will need, and do not wait for it."""

    def to_array(self, region: Region | None = None) -> Array:
        """The real values in a region, or all of them: a view where that is possible."""
        stored = self.read(region or whole(self.shape))
        if self.rescaling is None:
            return stored
        scale, offset = self.rescaling.T.reshape(2, -1, *[1] * len(self.shape))
        values: Array = np.multiply(stored, scale, dtype=np.float32)
        values += offset
        return values

    def blocks(self) -> Iterator[Region]:
        """Regions that cover the volume once, each small enough for memory and of whole chunks."""
        sides = list(self.chunks or (1,) * len(self.shape))
        for axis in reversed(range(len(sides))):
            room = _BLOCK_VALUES // (self.channel_count * math.prod(sides))
            sides[axis] = min(sides[axis] * max(room, 1), self.shape[axis])
        return tiling(self.shape, sides)

    def checksum(self) -> int:
        """A CRC of the values: of all up to 2³⁰, and of that many, evenly spread, beyond."""
        regions = list(self.blocks())
        checksum = zlib.crc32(repr((self.channel_count, self.shape)).encode())
        if self.rescaling is not None:
            checksum = zlib.crc32(self.rescaling.tobytes(), checksum)
        for region in regions[:: math.ceil(len(regions) / _BLOCKS_IN_A_CHECKSUM)]:
            checksum = zlib.crc32(np.ascontiguousarray(self.read(region)).data, checksum)
        return checksum

    def rescaled(self, scale: float | Array, offset: float | Array = 0) -> "Volume":
        """The volume with real values `scale` times as large, plus `offset`. No voxel is read.

        Each is one value, or one per channel.
        """
        rescaling = self.rescaling
        if rescaling is None:
            rescaling = np.array([[1, 0]] * self.channel_count)
        changed = copy.copy(self)
        old_scale, old_offset = rescaling.T
        columns = [old_scale * scale, old_offset * scale + offset]
        changed.rescaling = np.stack(columns, axis=1).astype(np.float32)
        changed.dtype = np.dtype(np.float32)
        return changed

    def select(self, channels: Sequence[int]) -> "Volume":
        """Some channels, in any order and number."""
        picks = list(channels)
        if picks == list(range(self.channel_count)):
            return self
        if self.in_memory is not None and self.channel_count == 1:
            repeated = np.broadcast_to(self.in_memory, (len(picks), *self.shape))
            return Volume(repeated, None if self.rescaling is None else self.rescaling[picks])
        return Converted(self, operator.itemgetter(picks), self.dtype, len(picks))


class Converted(Volume):
    """The real values of another volume, passed through a function as they are read."""

    def __init__(
        self,
        source: Volume,
        convert: Callable[[Array], Array],
        dtype: Any,
        channel_count: int | None = None,
    ) -> None:
        self.source, self._convert = source, convert
        self.shape, self.chunks = source.shape, source.chunks
        self.channel_count = channel_count or source.channel_count
        self.dtype = np.dtype(dtype)
        self._converted_dtype = self.dtype

    def read(self, region: Region) -> Array:
        values = self._convert(self.source.to_array(region))
        return values.astype(self._converted_dtype, copy=False)

    def is_on_disk(self) -> bool:
        return self.source.is_on_disk()

    def prefetch(self, region: Region, outline: Outline = EVERYWHERE) -> None:
        self.source.prefetch(region, outline)


class Cropped(Volume):
    """A region of a volume."""

    def __init__(self, volume: Volume, region: Region) -> None:
        self.source, self.starts = volume, [part.start for part in region]
        self.shape = tuple([part.stop - part.start for part in region])
        self.channel_count = volume.channel_count
        self.rescaling, self.dtype = volume.rescaling, volume.dtype
        if volume.in_memory is not None:
            self.in_memory = volume.in_memory[:, *region]

    def read(self, region: Region) -> Array:
        parts = zip(region, self.starts, strict=True)
        return self.source.read(tuple([slice(p.start + by, p.stop + by) for p, by in parts]))


class Slice(Volume):
    """One index along a spatial axis of a volume."""

    def __init__(self, volume: Volume, axis: int, index: int) -> None:
        self._volume, self._axis, self._depth = volume, axis, slice(index, index + 1)
        self.shape = volume.shape[:axis] + volume.shape[axis + 1 :]
        self.channel_count = volume.channel_count
        self.rescaling, self.dtype = volume.rescaling, volume.dtype
        if volume.in_memory is not None:
            self.in_memory = volume.in_memory[(slice(None),) * (axis + 1) + (index,)]

    def read(self, region: Region) -> Array:
        return self._volume.read(self._thick(region)).squeeze(self._axis + 1)

    def read_outlined(self, region: Region, outline: Outline) -> Array:
        if self._axis < 2:
            return self.read(region)
        return self._volume.read_outlined((*region, self._depth), outline)[..., 0]

    def support(self, region: Region) -> Region | None:
        support = self._volume.support(self._thick(region))
        return support and support[: self._axis] + support[self._axis + 1 :]

    def is_on_disk(self) -> bool:
        return self._volume.is_on_disk()

    def prefetch(self, region: Region, outline: Outline = EVERYWHERE) -> None:
        self._volume.prefetch(self._thick(region), outline if self._axis == 2 else EVERYWHERE)

    def _thick(self, region: Region) -> Region:
        return (*region[: self._axis], self._depth, *region[self._axis :])
