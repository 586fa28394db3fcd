"""Masks kept as dense blocks around their objects, so that background costs nothing."""

import math
from collections.abc import Sequence

import numpy as np

from patchmill.utils.regions import Region, hull, overlap, within
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

# Beyond this many, looking through the blocks costs more than reading one large one.
_MAX_BLOCKS = 32


def choose_blocks(boxes: Sequence[Region]) -> list[Region]:
    """A block per object if they are few and far apart, else one around them all."""
    if not boxes:
        return []
    around = hull(boxes)
    is_sparse = len(boxes) <= _MAX_BLOCKS and 4 * sum(map(_volume, boxes)) < _volume(around)
    return list(boxes) if is_sparse else [around]


def _volume(region: Region) -> int:
    return math.prod(part.stop - part.start for part in region)


class BlockVolume(Volume):
    """A mask `(1, y, x, z)` that is zero outside its blocks.

    Each block is `(offset, y1, y2, x1, x2, z1, z2)`, and lies in `values` in (z, y, x) order.
    """

    def __init__(self, values: Array, blocks: Sequence[Sequence[int]], shape: Shape) -> None:
        self.shape, self.channel_count, self.coding, self.dtype = shape, 1, None, values.dtype
        self._blocks = []
        for offset, y1, y2, x1, x2, z1, z2 in blocks:
            box = slice(y1, y2), slice(x1, x2), slice(z1, z2)
            block = values[offset : offset + _volume(box)].reshape(1, z2 - z1, y2 - y1, x2 - x1)
            self._blocks.append((box, block.transpose(0, 2, 3, 1)))

    def read(self, region: Region) -> Array:
        y, x, z = (part.stop - part.start for part in region)
        dense = np.zeros((1, z, y, x), self.dtype).transpose(0, 2, 3, 1)
        for box, block in self._blocks:
            if shared := overlap(region, box):
                if shared == region:
                    return block[:, *within(shared, box)]
                dense[:, *within(shared, region)] = block[:, *within(shared, box)]
        return dense

    def support(self, region: Region) -> Region | None:
        found = [shared for box, _ in self._blocks if (shared := overlap(region, box))]
        if not found:
            return None
        return overlap(region, tuple([slice(p.start - 1, p.stop + 1) for p in hull(found)]))
