"""Tell the frames of a burst from a collection of photos."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from patchmill.readers.folders import load_all
from patchmill.readers.stacks import read_picture
from patchmill.utils.types import Array

# In a thumbnail this small, a camera's noise and a hand's shake hardly show.
_THUMBNAIL_SIDE = 16
# Unrelated photos reach about 0.15, and frames that are 2% of their side apart 0.7.
_LEAST_CORRELATION = 0.4
_FRAMES_COMPARED = 8


def show_one_scene(paths: Sequence[Path]) -> bool:
    """Whether pictures are of one size, and most share their coarse edges with the first.

    Edges are compared, since the brightness of any two landscapes falls from sky to ground alike.
    """
    if len(paths) < 2:
        return False
    (first,) = load_all(read_picture, paths[:1], [])
    reference, agreements = _coarse_edges(first), []
    for path in paths[1:_FRAMES_COMPARED]:
        (frame,) = load_all(read_picture, [path], [])
        if frame.shape != first.shape:
            return False
        agreements.append(_coarse_edges(frame) @ reference)
    return bool(np.median(agreements) >= _LEAST_CORRELATION)


def _coarse_edges(picture: Array) -> Array:
    """The differences between a thumbnail's pixels, as a vector of length 1 unless all are 0."""
    thumbnail = picture.mean(axis=0, dtype=np.float32)
    for axis, size in enumerate(thumbnail.shape):
        # Cells of an even side hold all colours of a mosaic.
        side = max(size // (2 * _THUMBNAIL_SIDE), 1) * 2
        cells = np.split(thumbnail, range(side, size + 1, side), axis)[:-1] or [thumbnail]
        thumbnail = np.stack([cell.mean(axis=axis) for cell in cells], axis)
    edges = np.concatenate([np.diff(thumbnail, axis=axis).ravel() for axis in (0, 1)])
    return np.asarray(edges / (np.linalg.norm(edges) or 1))
