"""Masks kept as dense blocks around their objects, so that background costs nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.utils.regions import EVERYWHERE, Outline, Region, overlap
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

# Beyond this many, looking through the blocks costs more than reading one large one.
_MAX_BLOCKS = 32

_Ends = tuple[int, int, int, int, int, int]
"""A box as (y1, y2, x1, x2, z1, z2), which is quicker to compare than slices."""


def choose_blocks(lower: Array, upper: Array, shape: Shape) -> list[Region]:
    """A block per box if they are few and far apart, else one around them all.

    Blocks are a voxel larger than their boxes, so that interpolation finds zeros around objects.
    """
    if not len(lower):
        return []
    lower, upper = np.maximum(lower - 1, 0), np.minimum(upper + 1, shape)
    first, stop = lower.min(axis=0), upper.max(axis=0)
    if len(lower) > _MAX_BLOCKS or 4 * (upper - lower).prod(axis=1).sum() >= (stop - first).prod():
        lower, upper = first[None], stop[None]
    return [tuple(map(slice, *ends)) for ends in zip(lower.tolist(), upper.tolist(), strict=True)]


class Block(NamedTuple):
    """A part of a mask, and where it lies."""

    region: Region
    volume: Volume


class BlockVolume(Volume):
    """A mask `(1, y, x, z)` that is zero outside its blocks.

    `rim` is how many voxels the blocks lack to have zeros around their objects.
    """

    def __init__(
        self, blocks: Sequence[Block], shape: Shape, dtype: np.dtype, rim: int = 0
    ) -> None:
        self.shape, self.channel_count, self.rescaling, self.dtype = shape, 1, None, dtype
        self._rim = rim
        self._blocks = [(_ends(block.region), block) for block in blocks]

    def read(self, region: Region) -> Array:
        return self.read_outlined(region, EVERYWHERE)

    def read_outlined(self, region: Region, outline: Outline) -> Array:
        dense, ends = None, _ends(region)
        for shared, (box, volume) in self._overlaps(ends):
            values = volume.read_outlined(_region(shared, box), _seen_from(box, outline))
            if shared == ends:
                return values
            if dense is None:
                # In the same memory order, since transposing is slow.
                dense = np.zeros_like(values, shape=_shape_of(region))
            dense[:, *_region(shared, region)] = values
        return np.zeros(_shape_of(region), self.dtype) if dense is None else dense

    def support(self, region: Region) -> Region | None:
        found = self._overlaps(_ends(region))
        if not found:
            return None
        y1, y2, x1, x2, z1, z2 = zip(*[shared for shared, _ in found], strict=True)
        around = slice(min(y1), max(y2)), slice(min(x1), max(x2)), slice(min(z1), max(z2))
        if rim := self._rim:
            return overlap(region, tuple([slice(p.start - rim, p.stop + rim) for p in around]))
        return around

    def prefetch(self, region: Region, outline: Outline = EVERYWHERE) -> None:
        for shared, (box, volume) in self._overlaps(_ends(region)):
            volume.prefetch(_region(shared, box), _seen_from(box, outline))

    def _overlaps(self, ends: _Ends) -> list[tuple[_Ends, Block]]:
        """The blocks that a region meets, each after what it shares with that."""
        top, bottom, left, right, front, back = ends
        found = []
        for (y1, y2, x1, x2, z1, z2), block in self._blocks:
            # Most blocks lie in other slices.
            if z1 < back and front < z2:
                y1, y2 = max(top, y1), min(bottom, y2)
                x1, x2 = max(left, x1), min(right, x2)
                z1, z2 = max(front, z1), min(back, z2)
                if y1 < y2 and x1 < x2 and z1 < z2:
                    found.append(((y1, y2, x1, x2, z1, z2), block))
        return found


def _ends(region: Region) -> _Ends:
    y, x, z = region
    return y.start, y.stop, x.start, x.stop, z.start, z.stop


def _region(ends: _Ends, outer: Region) -> Region:
    """A box as an index into an array that holds `outer`."""
    y1, y2, x1, x2, z1, z2 = ends
    y, x, z = outer[0].start, outer[1].start, outer[2].start
    return slice(y1 - y, y2 - y), slice(x1 - x, x2 - x), slice(z1 - z, z2 - z)


def _seen_from(box: Region, outline: Outline) -> Outline:
    """An outline in the positions of a block."""
    moved = outline.copy()
    moved[0, 3] -= box[0].start
    moved[1, 3] -= box[1].start
    return moved


def _shape_of(region: Region) -> Shape:
    return (1, *[part.stop - part.start for part in region])
