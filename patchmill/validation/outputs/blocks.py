"""Work on a volume block by block, each with a margin that shows what lies around it."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from patchmill.utils.regions import Region, tiling, within
from patchmill.utils.types import Array, Shape
from patchmill.validation.outputs.components import joined_by
from patchmill.validation.outputs.spool import Spool

# Together with their margins, blocks have some 16 million voxels.
BLOCK_SIDES = {2: 3840, 3: 192}
_VOXELS_IN_A_BLOCK = 2**23
# Blocks are up to this many times as long along their last axis, whose voxels lie together.
_ROW_PREFERENCE = 4


def used_blocks(spool: Spool) -> list[Region]:
    """Regions that do not overlap, and cover all of a spool that is not zero."""
    sides = [BLOCK_SIDES[len(spool.shape)]] * len(spool.shape)
    return [block for block in tiling(spool.shape, sides) if spool.support(block)]


def blocks_of(shape: Shape) -> Iterator[Region]:
    """Regions that cover a shape once, each small enough for memory and thick along all axes."""
    sides = list(shape)
    while math.prod(sides) > _VOXELS_IN_A_BLOCK:
        lengths = np.subtract(sides, 1) / ([1] * (len(sides) - 1) + [_ROW_PREFERENCE])
        longest = int(lengths.argmax())
        sides[longest] = math.ceil(sides[longest] / 2)
    return tiling(shape, sides)


def ends_of(region: Region) -> tuple[Array, Array]:
    """The start and the stop along each axis."""
    return np.array([part.start for part in region]), np.array([part.stop for part in region])


def widened(region: Region, margin: int, shape: Shape) -> Region:
    """A region with a margin, as far as that lies within a shape."""
    return tuple(
        slice(max(part.start - margin, 0), min(part.stop + margin, size))
        for part, size in zip(region, shape, strict=True)
    )


def label_blocks(
    mask_in: Callable[[Region], Array], blocks: list[Region], connectivity: int, out: Spool
) -> Array:
    """Number a mask's components within each block, and return the whole one that each is part of.

    Neighbours may differ along up to `connectivity` axes. The background is 0 in both numberings.
    """
    from skimage.measure import label  # a third of a second to import

    count, links = 0, [np.empty((2, 0), int)]
    for block in blocks:
        seen = widened(block, 1, out.shape)
        ids, found = label(mask_in(seen), connectivity=connectivity, return_num=True)
        if not found:
            continue
        ids[ids > 0] += count
        count += found
        earlier = out.read(seen)[0]
        links.append(np.unique([earlier[earlier > 0], ids[earlier > 0]], axis=1))
        out.write(block, ids[within(block, seen)][None])
    return joined_by(np.hstack(links), count + 1)
