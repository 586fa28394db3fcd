"""Cover an array with overlapping tiles."""

import itertools
import math

import numpy as np

from patchmill.utils.types import Array, Shape


def tile_coordinates(shape: Shape, tile: Shape, min_overlap: int) -> Array:
    """The start and stop along each axis of evenly spread tiles, `(n, 2·dim)`.

    Tiles are flush with both ends, and overlap by `min_overlap` or half a tile, whichever is less.
    Along an axis shorter than the tile, the one tile stops where the array does. The last axis
    changes most slowly.

    >>> tile_coordinates((10, 3), (4, 4), min_overlap=1).tolist()
    [[0, 4, 0, 3], [3, 7, 0, 3], [6, 10, 0, 3]]
    """
    spans = []
    for size, side in zip(shape, tile, strict=True):
        room = max(size - side, 0)
        count = 1 + math.ceil(room / (side - min(min_overlap, side // 2)))
        starts = [room * n // max(count - 1, 1) for n in range(count)]
        spans.append([(start, min(start + side, size)) for start in starts])
    tiles = np.array(list(itertools.product(*reversed(spans))))
    return tiles[:, ::-1].reshape(len(tiles), -1)
