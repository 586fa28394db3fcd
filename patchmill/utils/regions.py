"""Boxes of voxels as tuples of slices, which may reach beyond an array."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from patchmill.utils.types import Array, Shape

Region = tuple[slice, ...]

Outline = Array
"""The shadow of a slanted box on a volume's first two axes, with a row for each of those.

A row holds half of each of the box's three edges, its centre, and a margin around it.
"""

EVERYWHERE: Outline = np.array([[0, 0, 0, 0, 2.0**40]] * 2)


def whole(shape: Shape) -> Region:
    """All of an array."""
    return tuple([slice(0, size) for size in shape])


def tiling(shape: Shape, sides: Sequence[int]) -> Iterator[Region]:
    """Regions of at most these sides that cover a shape once."""
    spans = (
        [slice(start, min(start + side, size)) for start in range(0, size, max(side, 1))]
        for size, side in zip(shape, sides, strict=True)
    )
    return itertools.product(*spans)


def overlap(first: Region, second: Region) -> Region | None:
    """What two regions share, if anything."""
    shared = []
    for one, other in zip(first, second, strict=True):
        start, stop = max(one.start, other.start), min(one.stop, other.stop)
        if start >= stop:
            return None
        shared.append(slice(start, stop))
    return tuple(shared)


def within(inner: Region, outer: Region) -> Region:
    """`inner` as an index into an array that holds `outer`."""
    pairs = zip(inner, outer, strict=True)
    return tuple([slice(part.start - all_.start, part.stop - all_.start) for part, all_ in pairs])
