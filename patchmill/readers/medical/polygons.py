"""Fill contours row by row, in time that does not multiply pixels by corners."""

from collections.abc import Sequence

import numpy as np

from patchmill.utils.types import Array, Shape

# Files round coordinates, so a path through a pixel's centre may miss it by this much.
_ON_PATH = 0.01


def fill_polygons(polygons: Sequence[Array], shape: Shape) -> Array:
    """The pixels whose centres lie within an odd number of polygons (n, 2), or on one of them.

    So a polygon within another cuts a hole.

    >>> fill_polygons([np.array([[-0.5, 0.5], [-0.5, 2.0], [1.5, 2.0], [1.5, 0.5]])], (3, 4))
    array([[0, 1, 1, 0],
           [0, 1, 1, 0],
           [0, 0, 0, 0]], dtype=uint8)
    """
    starts = np.concatenate(polygons)
    ends = np.concatenate([np.roll(polygon, -1, axis=0) for polygon in polygons])
    rows, columns = _crossings(starts, ends, shape[0], margin=0)
    toggles = np.zeros((shape[0], shape[1] + 1), np.uint8)
    np.bitwise_xor.at(toggles, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), 1)
    mask: Array = np.bitwise_xor.accumulate(toggles, axis=1)[:, :-1]

    for view, order in ((mask, [0, 1]), (mask.T, [1, 0])):
        rows, columns = _crossings(starts[:, order], ends[:, order], len(view), _ON_PATH)
        nearest = np.rint(columns)
        is_inside = (nearest >= 0) & (nearest < view.shape[1])
        is_hit = is_inside & (np.abs(columns - nearest) <= _ON_PATH)
        view[rows[is_hit], nearest[is_hit].astype(int)] = 1
    return mask


def _crossings(starts: Array, ends: Array, height: int, margin: float) -> tuple[Array, Array]:
    """Where edges cross the rows. Without a margin, an edge owns its lower end only."""
    lowest = np.ceil(np.minimum(starts[:, 0], ends[:, 0]) - margin).clip(0, height).astype(int)
    highest = np.ceil(np.maximum(starts[:, 0], ends[:, 0]) + margin).clip(0, height).astype(int)
    counts = highest - lowest
    edges = np.repeat(np.arange(len(starts)), counts)
    rows = np.arange(len(edges)) - (np.cumsum(counts) - counts - lowest)[edges]
    rise, run = (ends - starts)[edges].T
    share = np.divide(rows - starts[edges, 0], rise, out=np.zeros(len(edges)), where=rise != 0)
    return rows, starts[edges, 1] + share.clip(0, 1) * run
