"""Pack voxels into bricks, and unpack them at about the speed of a copy.

A brick holds 4 × 32 × 32 voxels (z, y, x), as 16 tiles of 16 × 16. A tile keeps each value's
distance from its smallest one, in as few bits as that takes. Each lane of a vector packs one
column, so that unpacking needs shifts only. `docs/store.md` has the layout.

Words are int16 or int32. No kernel reads beyond `words`, however damaged they are.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel, subroutine
from patchmill.engine.kernels.memory import (
    item_size,
    load,
    load_transposed,
    prefetch,
    store,
    stride,
)
from patchmill.engine.kernels.simd import LANES, Lanes, call_llvm, instruction, like, ramp, where
from patchmill.utils.types import Array

TILE = LANES
BRICK_DEPTH, BRICK_SIDE = 4, 2 * TILE
TILES_PER_BRICK = 16

# Where the three rows of a brick's header start, and then its tiles.
_MINIMA, _ENDS, _CHECKSUMS, HEADER = (row * TILES_PER_BRICK for row in range(4))
OVERREACH = 2 * LANES
"""How many words unpacking may load beyond a tile."""
_CACHE_LINE = 64
# How many tiles ahead to fetch, and how many lines of each. Columns have a tile of every slice
# under way at once, and would stall on as many lines as planes take.
_AHEAD_IN_PLANES, _AHEAD_IN_COLUMNS = (8, 7), (1, 5)
_HASH_FACTOR = 0x5BD1

Strip = tuple[float, float, float, float]
"""The positions along an edge: its normal (y, x), and their middle and radius along that."""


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
def unpack_planes(
    words: Array, starts: Array, first: tuple[int, ...], outline: Array, out: Array
) -> bool:
    """Fill `out` (z, y, x) from voxel `first` (c, z, y, x) on. False if a tile is damaged.

    `starts` (c, z, y, x) has each brick's place in `words`. In y and x, `out` holds whole tiles.
    Those beyond the outline are skipped.
    """
    channel, z1, y1, x1 = first
    depth, height, width = out.shape
    corners = _corners_within(outline, y1, x1, height, width)
    is_whole = True
    for n in range(len(corners)):
        y, x = corners[n, 0], corners[n, 1]
        for k in range(depth):
            _prefetch_tile(words, starts, (channel, z1 + k), corners, n, _AHEAD_IN_PLANES)
            at = (k * height + y - y1) * width + x - x1
            is_whole &= _unpack_tile(words, starts, (channel, z1 + k, y, x), out, at, width)
    return is_whole


@kernel
def unpack_columns(
    words: Array, starts: Array, first: tuple[int, ...], outline: Array, out: Array
) -> bool:
    """As `unpack_planes`, for an `out` of (y, x, z) that is `LANES` deep at least."""
    channel, z1, y1, x1 = first
    height, width, depth = out.shape
    # Tiles a power of two apart would compete for the same few cache sets.
    pitch = TILE * TILE + 2 * LANES
    tiles = np.empty(depth * pitch, out.dtype)
    corners = _corners_within(outline, y1, x1, height, width)
    is_whole = True
    for n in range(len(corners)):
        y, x = corners[n, 0], corners[n, 1]
        for k in range(depth):
            _prefetch_tile(words, starts, (channel, z1 + k), corners, n, _AHEAD_IN_COLUMNS)
            is_whole &= _unpack_tile(words, starts, (channel, z1 + k, y, x), tiles, k * pitch, TILE)
        for row in range(TILE):
            at = ((y - y1 + row) * width + x - x1) * depth
            for chunk in range(0, depth, LANES):
                k = min(chunk, depth - LANES)
                columns = load_transposed(tiles, k * pitch + row * TILE, pitch)
                for column in range(TILE):
                    store(out, at + column * depth + k, columns[column], LANES)
                next_row = at + width * depth + k * TILE
                for ahead in range(0, TILE * LANES, _CACHE_LINE // item_size(out)):
                    prefetch(out, next_row + ahead)
    return is_whole


@kernel
def find_spans(starts: Array, stops: Array, box: tuple[int, ...], outline: Array) -> Array:
    """The first word and the stop of each band's bricks that a box and an outline need.

    `starts` and `stops` (z, y, x) are those of one channel, and `box` is (y1, y2, x1, x2, z1, z2).
    """
    y1, y2, x1, x2, z1, z2 = box
    slabs = range(z1 // BRICK_DEPTH, (z2 - 1) // BRICK_DEPTH + 1)
    bands = range(y1 // BRICK_SIDE, (y2 - 1) // BRICK_SIDE + 1)
    spans = np.zeros((len(slabs), len(bands), 2), np.int64)
    strips = _strips(outline, BRICK_SIDE)
    for band in bands:
        first, last, y = x1 // BRICK_SIDE, (x2 - 1) // BRICK_SIDE, band * BRICK_SIDE
        while first <= last and not _touches(strips, y, first * BRICK_SIDE):
            first += 1
        while first <= last and not _touches(strips, y, last * BRICK_SIDE):
            last -= 1
        if first > last:
            continue
        for slab in slabs:
            span = spans[slab - slabs.start, band - bands.start]
            span[0], span[1] = starts[slab, band, first], stops[slab, band, last] + OVERREACH
    return spans


@subroutine
def _corners_within(outline: Array, top: int, left: int, height: int, width: int) -> Array:
    """The first voxel (y, x) of each tile in a rectangle that an outline touches."""
    corners, count = np.empty((height // TILE * (width // TILE), 2), np.int64), 0
    strips = _strips(outline, TILE)
    for y in range(top, top + height, TILE):
        for x in range(left, left + width, TILE):
            if _touches(strips, y, x):
                corners[count, 0], corners[count, 1] = y, x
                count += 1
    return corners[:count]


@inline
def _strips(outline: Array, side: int) -> tuple[Strip, Strip, Strip]:
    """A square of voxels touches an outline only if its first voxel lies in all of these."""
    return _strip(outline, 0, side), _strip(outline, 1, side), _strip(outline, 2, side)


@inline
def _strip(outline: Array, edge: int, side: int) -> Strip:
    half = (side - 1) / 2
    normal_y, normal_x = -outline[1, edge], outline[0, edge]
    middle = normal_y * (outline[0, 3] - half) + normal_x * (outline[1, 3] - half)
    room = abs(normal_y) * (half + outline[0, 4]) + abs(normal_x) * (half + outline[1, 4])
    for other in range(3):
        room += abs(normal_y * outline[0, other] + normal_x * outline[1, other])
    return normal_y, normal_x, middle, room


@inline
def _touches(strips: tuple[Strip, Strip, Strip], y: int, x: int) -> bool:
    is_apart = False
    for normal_y, normal_x, middle, room in strips:
        is_apart |= abs(normal_y * y + normal_x * x - middle) > room
    return not is_apart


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
    bits, step = 0, 8 * item_size(slab) // TILE
    while span >> bits:
        bits += step
    return _lane_min(lowest), bits, digest


@inline
def _pack_tile(slab: Array, corner: int, lowest: int, bits: int, words: Array, target: int) -> int:
    """Write a tile from `target` on, and return how many vectors it takes."""
    word_bits = 8 * item_size(words)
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
def _place(starts: Array, voxel: tuple[int, ...]) -> tuple[int, int, int]:
    """The number and the start of a voxel's brick, and the number of its tile there."""
    channel, z, y, x = voxel
    slab, band, column = z // BRICK_DEPTH, y // BRICK_SIDE, x // BRICK_SIDE
    brick = ((channel * starts.shape[1] + slab) * starts.shape[2] + band) * starts.shape[3] + column
    tile = z % BRICK_DEPTH * 4 + y // TILE % 2 * 2 + x // TILE % 2
    return brick, starts[channel, slab, band, column], tile


@inline
def _vectors_before(words: Array, start: int, tile: int) -> int:
    """How many vectors a brick's earlier tiles take. Negative if its start cannot be right."""
    if start < 0 or start > len(words) - HEADER:
        return -1
    return int(words[start + _ENDS + tile - 1]) if tile else 0


@inline
def _prefetch_tile(
    words: Array,
    starts: Array,
    plane: tuple[int, int],
    corners: Array,
    n: int,
    ahead: tuple[int, int],
) -> None:
    """Fetch a later tile, and the header of a still later one. The hardware foresees neither."""
    channel, z = plane
    lead, lines = ahead
    near, far = min(n + lead, len(corners) - 1), min(n + 3 * lead, len(corners) - 1)
    _, start, _ = _place(starts, (channel, z, corners[far, 0], corners[far, 1]))
    prefetch(words, start)
    prefetch(words, start + HEADER - 1)
    _, start, tile = _place(starts, (channel, z, corners[near, 0], corners[near, 1]))
    source = start + HEADER + _vectors_before(words, start, tile) * LANES
    for line in range(lines):
        prefetch(words, source + line * _CACHE_LINE // item_size(words))


@inline
def _unpack_tile(
    words: Array, starts: Array, voxel: tuple[int, ...], out: Array, at: int, row_stride: int
) -> bool:
    """Write the tile that starts at a voxel to `out`, and say whether it is as it was packed."""
    brick, start, tile = _place(starts, voxel)
    before = _vectors_before(words, start, tile)
    if before < 0:
        return False
    vectors = words[start + _ENDS + tile] - before
    source, word_bits = start + HEADER + before * LANES, 8 * item_size(words)
    if not 0 <= vectors <= TILE or source + vectors * LANES + OVERREACH > len(words):
        return False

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


def _reduction(operation: str) -> Callable[..., Any]:
    """A function for kernels that reduces integer lanes to one number of their type."""

    def reduce(vector: Any) -> Any:
        name = f"llvm.vector.reduce.{operation}.v{LANES}i{vector.dtype.bitwidth}"
        return vector.dtype, lambda _, builder, value: call_llvm(
            builder, name, value.type.element, value
        )

    return instruction(reduce)


_lane_sum, _lane_min, _lane_max = _reduction("add"), _reduction("smin"), _reduction("smax")
