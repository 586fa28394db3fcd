"""Arrays that are read by region."""

from collections.abc import Sequence

import numpy as np

from patchmill.utils.regions import Region, whole
from patchmill.utils.types import Array, Shape


class Volume:
    """The channels of one sample, `(c, *spatial)`, in memory or memory-mapped.

    Subclasses fetch regions from elsewhere.

    Parameters
    ----------
    array
        The stored values.
    coding
        A float32 row of (scale, offset) per channel that turns stored values into real ones.
    channels
        The channels of `array` to offer. All by default.
    """

    in_memory: Array | None = None
    """All stored values, where having them costs nothing."""

    def __init__(
        self, array: Array, coding: Array | None = None, channels: Sequence[int] | None = None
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
        self.shape: Shape = array.shape[1:]
        self.coding = None if coding is None else coding[self._channels]
        self.dtype = array.dtype if coding is None else np.dtype(np.float32)

    def read(self, region: Region) -> Array:
        """The stored values in a region that lies inside the volume. Callers never change them."""
        return self._array[self._channels, *region]

    def support(self, region: Region) -> Region | None:
        """A part of the region beyond which all is zero, with a rim of zeros; None if empty."""
        return region

    def to_array(self) -> Array:
        """All real values: a view where that is possible."""
        stored = self.read(whole(self.shape))
        if self.coding is None:
            return stored
        scale, offset = self.coding.T.reshape(2, -1, *[1] * len(self.shape))
        values: Array = np.multiply(stored, scale, dtype=np.float32)
        values += offset
        return values


class Slice(Volume):
    """One index along the last axis of a volume."""

    def __init__(self, volume: Volume, index: int) -> None:
        self._volume, self._depth = volume, slice(index, index + 1)
        self.shape, self.channel_count = volume.shape[:-1], volume.channel_count
        self.coding, self.dtype = volume.coding, volume.dtype
        self.in_memory = None if volume.in_memory is None else volume.in_memory[..., index]

    def read(self, region: Region) -> Array:
        return self._volume.read((*region, self._depth))[..., 0]

    def support(self, region: Region) -> Region | None:
        support = self._volume.support((*region, self._depth))
        return support and support[:-1]
