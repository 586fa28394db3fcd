"""Volumes kept as small packed bricks, so that a patch reads little more than its own voxels."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, BinaryIO, NoReturn

import numpy as np

from patchmill.engine.kernels import bricks
from patchmill.engine.kernels.bricks import BRICK_DEPTH, BRICK_SIDE, TILE
from patchmill.engine.kernels.simd import LANES
from patchmill.utils.regions import EVERYWHERE, Outline, Region
from patchmill.utils.store.mapping import DISK, MappedFile
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_INDEX_DTYPE = np.dtype(np.int64)


def write_bricks(file: BinaryIO, values: Array) -> dict[str, Any]:
    """Append values `(c, z, y, x)` of at most 32 bits to a file, and describe where they lie."""
    channels, depth, height, width = values.shape
    word = _word_dtype(values.dtype)
    _, bands, columns = _brick_counts((height, width, depth))
    slab = np.empty((BRICK_DEPTH, bands * BRICK_SIDE, columns * BRICK_SIDE), word)
    ends = np.empty(bands * columns, _INDEX_DTYPE)
    words = np.empty(slab.size + len(ends) * bricks.HEADER, word)
    offset, index = file.tell(), [np.zeros(1, _INDEX_DTYPE)]
    for channel in values.view(word) if values.dtype.kind == "f" else values:
        for z in range(0, depth, BRICK_DEPTH):
            _fill_slab(slab, channel[z : z + BRICK_DEPTH])
            bricks.pack_slab(slab, (len(index) - 1) * len(ends), words, ends)
            file.write(words[: ends[-1]].data)
            index.append(ends + index[-1][-1])
    file.write(np.zeros(bricks.OVERREACH, word).data)
    index_offset = file.tell()
    file.write(np.concatenate(index).data)
    return {
        "shape": [channels, height, width, depth],
        "dtype": values.dtype.name,
        "offset": offset,
        "index": index_offset,
    }


def _fill_slab(slab: Array, planes: Array) -> None:
    """Beyond the planes, fill in values that take no further bits."""
    depth, height, width = planes.shape
    slab[:depth, :height, :width] = planes
    slab[:depth, :height, width:] = slab[:depth, :height, width - 1 : width]
    slab[:depth, height:] = slab[:depth, height - 1 : height]
    slab[depth:] = 0


class BrickVolume(Volume):
    """What `write_bricks` wrote, with axes (c, y, x, z). Each read checks what it unpacks.

    Parameters
    ----------
    place
        What `write_bricks` returned.
    report_damage
        Raises the error for a damaged file.
    """

    def __init__(
        self,
        file: MappedFile,
        place: Mapping[str, Any],
        report_damage: Callable[[], NoReturn],
        rescaling: Array | None = None,
        channels: Sequence[int] | None = None,
    ) -> None:
        self._file, self._report_damage = file, report_damage
        self._stored_dtype = np.dtype(place["dtype"])
        self._offset, self._index_offset = place["offset"], place["index"]
        stored_channels, *shape = place["shape"]
        # Indexing checks the channels, which the kernels do not.
        wanted = slice(None) if channels is None else list(channels)
        self._channels: list[int] = np.arange(stored_channels)[wanted].tolist()
        self.shape, self.channel_count = tuple(shape), len(self._channels)
        self.rescaling = None if rescaling is None else rescaling[self._channels]
        self.dtype = self._stored_dtype if rescaling is None else np.dtype(np.float32)

        word = _word_dtype(self._stored_dtype)
        counts = stored_channels, *_brick_counts(self.shape)
        word_count = (self._index_offset - self._offset) // word.itemsize
        self._words = file.array(self._offset, word_count, word)
        index = file.array(self._index_offset, math.prod(counts) + 1, _INDEX_DTYPE)
        self._starts, self._stops = index[:-1].reshape(counts), index[1:].reshape(counts)

    def read(self, region: Region) -> Array:
        return self.read_outlined(region, EVERYWHERE)

    def read_outlined(self, region: Region, outline: Outline) -> Array:
        y1, y2, x1, x2, z1, z2 = self._box(region)
        top, left = y1 - y1 % TILE, x1 - x1 % TILE
        height, width, depth = _round_up(y2, TILE) - top, _round_up(x2, TILE) - left, z2 - z1
        # Patches have z last, and transposing the tiles is cheapest while they are in the cache.
        if depth >= LANES:
            unpack = bricks.unpack_columns
            values = out = np.empty((self.channel_count, height, width, depth), self._stored_dtype)
        else:
            unpack = bricks.unpack_planes
            out = np.empty((self.channel_count, depth, height, width), self._stored_dtype)
            values = out.transpose(0, 2, 3, 1)
        if out.dtype.kind == "f":
            out = out.view(self._words.dtype)
        for position, channel in enumerate(self._channels):
            first = channel, z1, top, left
            if not unpack(self._words, self._starts, first, outline, out[position]):
                self._report_damage()
        return values[:, y1 - top : y2 - top, x1 - left : x2 - left]

    def is_on_disk(self) -> bool:
        return DISK.is_reading()

    def prefetch(self, region: Region, outline: Outline = EVERYWHERE) -> None:
        *_, z1, z2 = box = self._box(region)
        channel_bytes, slab_bytes = self._starts.strides[:2]
        for channel in self._channels:
            index = self._index_offset + channel * channel_bytes
            first, last = z1 // BRICK_DEPTH, (z2 - 1) // BRICK_DEPTH
            self._file.request([(index + first * slab_bytes, index + (last + 1) * slab_bytes + 1)])
            spans = bricks.find_spans(self._starts[channel], self._stops[channel], box, outline)
            spans = spans.reshape(-1, 2) * self._words.itemsize + self._offset
            self._file.request(spans.tolist())

    def _box(self, region: Region) -> tuple[int, ...]:
        """(y1, y2, x1, x2, z1, z2), cut to the volume since the kernels rely on that."""
        y, x, z = region
        height, width, depth = self.shape
        return y.indices(height)[:2] + x.indices(width)[:2] + z.indices(depth)[:2]


def _word_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.int32 if dtype.itemsize == 4 else np.int16)


def _brick_counts(shape: Shape) -> Shape:
    """How many bricks a shape (y, x, z) takes along (z, y, x)."""
    height, width, depth = shape
    return -(-depth // BRICK_DEPTH), -(-height // BRICK_SIDE), -(-width // BRICK_SIDE)


def _round_up(value: int, multiple: int) -> int:
    return value + -value % multiple
