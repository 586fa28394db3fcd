"""Masks kept as dense blocks around their objects, so that background costs nothing."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.utils.regions import EVERYWHERE, Outline, Region, hull, overlap, within
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

# Beyond this many, looking through the blocks costs more than reading one large one.
_MAX_BLOCKS = 32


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
        self._depths = [(block.region[2].start, block.region[2].stop, block) for block in blocks]

    def read(self, region: Region) -> Array:
        return self.read_outlined(region, EVERYWHERE)

    def read_outlined(self, region: Region, outline: Outline) -> Array:
        dense = None
        for shared, (box, volume) in self._overlaps(region):
            values = volume.read_outlined(within(shared, box), _seen_from(box, outline))
            if shared == region:
                return values
            if dense is None:
                # In the same memory order, since transposing is slow.
                dense = np.zeros_like(values, shape=_shape_of(region))
            dense[:, *within(shared, region)] = values
        return np.zeros(_shape_of(region), self.dtype) if dense is None else dense

    def support(self, region: Region) -> Region | None:
        found = [shared for shared, _ in self._overlaps(region)]
        if not found:
            return None
        around, rim = found[0] if len(found) == 1 else hull(found), self._rim
        if rim:
            return overlap(region, tuple([slice(p.start - rim, p.stop + rim) for p in around]))
        return around

    def prefetch(self, region: Region, outline: Outline = EVERYWHERE) -> None:
        for shared, (box, volume) in self._overlaps(region):
            volume.prefetch(within(shared, box), _seen_from(box, outline))

    def _overlaps(self, region: Region) -> list[tuple[Region, Block]]:
        # Most blocks lie in other slices, which is quicker to see.
        z1, z2 = region[2].start, region[2].stop
        near = [block for first, stop, block in self._depths if first < z2 and z1 < stop]
        return [(shared, block) for block in near if (shared := overlap(region, block.region))]


def _seen_from(box: Region, outline: Outline) -> Outline:
    """An outline in the positions of a block."""
    moved = outline.copy()
    moved[0, 3] -= box[0].start
    moved[1, 3] -= box[1].start
    return moved


def _shape_of(region: Region) -> Shape:
    return (1, *[part.stop - part.start for part in region])
