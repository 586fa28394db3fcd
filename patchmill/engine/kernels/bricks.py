"""Pack voxels into bricks, and unpack them at about the speed of a copy.

A brick holds 4 × 32 × 32 voxels (z, y, x), as 16 tiles of 16 × 16. A tile keeps each value's
distance from its smallest one, in as few bits as that takes. Each lane of a vector packs one
column, so that unpacking needs shifts only. `docs/store.md` has the layout.

Words are int16 or int32. No kernel reads beyond `words`, however damaged they are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import load, load_transposed, prefetch, store, stride
from patchmill.engine.kernels.simd import LANES, Lanes, call_llvm, instruction, like, ramp, where
from patchmill.utils.types import Array

TILE = LANES
BRICK_DEPTH, BRICK_SIDE = 4, 2 * TILE
TILES_PER_BRICK = 16

# Where the three rows of a brick's header start, and then its tiles.
_MINIMA, _ENDS, _CHECKSUMS, HEADER = (row * TILES_PER_BRICK for row in range(4))
_TILE_SIZE = TILE * TILE
_LINE_BITS, _LINES_AHEAD = 512, 4
_HASH_FACTOR = 0x5BD1


@kernel
def pack_slab(slab: Array, first_brick: int, words: Array, ends: Array) -> None:
    """Pack a contiguous slab of whole bricks, and note where in `words` each ends."""
    width, bricks_across = slab.shape[2], slab.shape[2] // BRICK_SIDE
    start = 0
    for brick in range(len(ends)):
        top, left = brick // bricks_across * BRICK_SIDE, brick % bricks_across * BRICK_SIDE
        vectors = 0
        for tile in range(TILES_PER_BRICK):
            z, y, x = tile // 4, top + tile // 2 % 2 * TILE, left + tile % 2 * TILE
            corner = z * stride(slab, 0) + y * width + x
            lowest, bits, digest = _survey(slab, corner, width)
            target = start + HEADER + vectors * LANES
            vectors += _pack_tile(slab, corner, lowest, bits, words, target)
            words[start + _MINIMA + tile] = lowest
            words[start + _ENDS + tile] = vectors
            words[start + _CHECKSUMS + tile] = _checksum(digest, first_brick + brick, tile)
        start += HEADER + vectors * LANES
        ends[brick] = start


@kernel
def unpack_planes(words: Array, starts: Array, first: tuple[int, ...], out: Array) -> bool:
    """Fill `out` (z, y, x) from voxel `first` (c, z, y, x) on. False if a tile is damaged.

    `starts` (c, z, y, x) has each brick's place in `words`. In y and x, `out` holds whole tiles.
    """
    channel, z1, y1, x1 = first
    depth, height, width = out.shape
    is_whole = True
    for k in range(depth):
        for i in range(0, height, TILE):
            for j in range(0, width, TILE):
                voxel = channel, z1 + k, y1 + i, x1 + j
                at = (k * height + i) * width + j
                is_whole &= _unpack_tile(words, starts, voxel, out, at, width)
    return is_whole


@kernel
def unpack_columns(words: Array, starts: Array, first: tuple[int, ...], out: Array) -> bool:
    """As `unpack_planes`, for an `out` of (y, x, z) that is `LANES` deep at least."""
    channel, z1, y1, x1 = first
    height, width, depth = out.shape
    tiles = np.empty(LANES * _TILE_SIZE, out.dtype)
    is_whole = True
    for i in range(0, height, TILE):
        for j in range(0, width, TILE):
            for chunk in range(0, depth, LANES):
                k = min(chunk, depth - LANES)
                for lane in range(LANES):
                    voxel = channel, z1 + k + lane, y1 + i, x1 + j
                    is_whole &= _unpack_tile(words, starts, voxel, tiles, lane * _TILE_SIZE, TILE)
                for row in range(TILE):
                    columns = load_transposed(tiles, row * TILE, _TILE_SIZE)
                    at = ((i + row) * width + j) * depth + k
                    for column in range(TILE):
                        store(out, at + column * depth, columns[column], LANES)
    return is_whole


@inline
def _survey(slab: Array, corner: int, width: int) -> tuple[int, int, Lanes]:
    """A tile's smallest value, the bits that the others need above it, and its digest."""
    lowest = highest = load(slab, corner)
    digest = like(0, slab)
    for row in range(TILE):
        values = load(slab, corner + row * width)
        lowest = where(values < lowest, values, lowest)
        highest = where(values > highest, values, highest)
        digest = digest * _HASH_FACTOR + values
    span = np.int64(_lane_max(highest)) - np.int64(_lane_min(lowest))
    # A column of a tile must fill whole words.
    bits, step = 0, _bits_of(slab) // TILE
    while span >> bits:
        bits += step
    return _lane_min(lowest), bits, digest


@inline
def _pack_tile(slab: Array, corner: int, lowest: int, bits: int, words: Array, target: int) -> int:
    """Write a tile from `target` on, and return how many vectors it takes."""
    word_bits = _bits_of(words)
    pending, used, vectors = like(0, words), 0, 0
    for row in range(TILE):
        values = load(slab, corner + row * slab.shape[2]) - lowest
        pending |= values << used
        used += bits
        if used >= word_bits:
            store(words, target + vectors * LANES, pending, LANES)
            vectors += 1
            used -= word_bits
            pending = values >> 1 >> (bits - used - 1)
    return vectors


@inline
def _unpack_tile(
    words: Array, starts: Array, voxel: tuple[int, ...], out: Array, at: int, row_stride: int
) -> bool:
    """Write the tile that starts at a voxel to `out`, and say whether it is as it was packed."""
    channel, z, y, x = voxel
    slab, band, column = z // BRICK_DEPTH, y // BRICK_SIDE, x // BRICK_SIDE
    brick = ((channel * starts.shape[1] + slab) * starts.shape[2] + band) * starts.shape[3] + column
    tile = z % BRICK_DEPTH * 4 + y // TILE % 2 * 2 + x // TILE % 2
    start = starts[channel, slab, band, column]
    if start < 0 or start > len(words) - HEADER:
        return False
    begin = np.int64(words[start + _ENDS + tile - 1]) if tile else 0
    vectors = words[start + _ENDS + tile] - begin
    source, word_bits = start + HEADER + begin * LANES, _bits_of(words)
    if begin < 0 or not 0 <= vectors <= TILE or source + (vectors + 2) * LANES > len(words):
        return False

    # The next brick along x follows this one, and its tiles lie about where these do.
    ahead = HEADER + words[start + _ENDS + TILES_PER_BRICK - 1] * LANES
    prefetch(words, start + ahead + _ENDS)
    for line in range(_LINES_AHEAD):
        prefetch(words, source + ahead + line * _LINE_BITS // word_bits)

    lowest = like(words[start + _MINIMA + tile], words)
    bits = vectors * word_bits // TILE
    mask, digest = like((1 << bits) - 1, words), like(0, words)
    for row in range(TILE):
        vector, shift = source + row * bits // word_bits * LANES, row * bits % word_bits
        low, high = load(words, vector), load(words, vector + LANES)
        # In two steps, since a shift by a whole word is undefined.
        values = ((low >> shift | high << 1 << (word_bits - 1 - shift)) & mask) + lowest
        digest = digest * _HASH_FACTOR + values
        store(out, at + row * row_stride, values, LANES)
    return bool(words[start + _CHECKSUMS + tile] == _checksum(digest, brick, tile))


@inline
def _checksum(digest: Lanes, brick: int, tile: int) -> Any:
    """One word for a tile's values and place. It is odd for zeros, which damage often leaves."""
    lanes = ramp()
    # With odd weights, a change of any one value changes the sum.
    weighted = digest * ((lanes * 2 + 1) * (lanes * 6 + _HASH_FACTOR))
    place = (brick * TILES_PER_BRICK + tile) * 2 + 1
    return _lane_sum(weighted + where(lanes == 0, like(place, digest), 0))


@instruction
def _bits_of(array: Any) -> Any:
    """The width of an array's elements. Unlike `itemsize`, it is known when compiling."""
    return types.int64, lambda context, *_: context.get_constant(types.int64, array.dtype.bitwidth)


def _reduction(operation: str) -> Callable[..., Any]:
    """A function for kernels that reduces integer lanes to one number of their type."""

    def reduce(vector: Any) -> Any:
        name = f"llvm.vector.reduce.{operation}.v{LANES}i{vector.dtype.bitwidth}"
        return vector.dtype, lambda _, builder, value: call_llvm(
            builder, name, value.type.element, value
        )

    return instruction(reduce)


_lane_sum, _lane_min, _lane_max = _reduction("add"), _reduction("smin"), _reduction("smax")
