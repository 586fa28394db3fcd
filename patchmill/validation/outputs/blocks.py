"""Work on a volume block by block, each with a margin that shows what lies around it."""

import itertools
from collections.abc import Callable, Iterator

import numpy as np

from patchmill.utils.regions import Region, within
from patchmill.utils.types import Array, Shape
from patchmill.validation.outputs.components import joined_by
from patchmill.validation.outputs.spool import Spool

# Together with their margins, blocks have some 16 million voxels.
BLOCK_SIDES = {2: 3840, 3: 192}


def used_blocks(spool: Spool) -> list[Region]:
    """Regions that do not overlap, and cover all of a spool that is not zero."""
    return [block for block in _blocks(spool.shape) if spool.support(block)]


def _blocks(shape: Shape) -> Iterator[Region]:
    side = BLOCK_SIDES[len(shape)]
    spans = ([slice(at, min(at + side, size)) for at in range(0, size, side)] for size in shape)
    return itertools.product(*spans)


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
