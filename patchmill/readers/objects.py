"""Index the objects of a mask, block by block, so that it never has to fit into memory."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from patchmill.engine.kernels.labels import find_objects
from patchmill.readers.case import Objects
from patchmill.utils.axes import slice_axis
from patchmill.utils.boxes import from_corners
from patchmill.utils.labels import as_labels
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_ANCHORS_PER_CLASS = 4096


class _Piece(NamedTuple):
    """The part of an object that lies in one block."""

    lower: Array
    upper: Array
    voxels: int
    anchors: Array


def index_objects(mask: Volume, axes: str, are_classes: bool, anchors_each: int = 256) -> Objects:
    """The objects of a mask, without items. An instance gets up to `anchors_each` anchors."""
    rng, dim = np.random.default_rng(0), len(axes)
    most = _ANCHORS_PER_CLASS if are_classes else anchors_each
    pieces: dict[int, list[_Piece]] = defaultdict(list)
    depth = slice_axis(axes) if dim == 3 else 0
    is_annotated = np.zeros(mask.shape[depth], bool)
    for region in mask.blocks():
        labels = np.ascontiguousarray(as_labels(mask.to_array(region)[0], "the mask"))
        corner = np.array([part.start for part in region])
        for label, lower, upper in zip(*find_objects(labels), strict=True):
            inside = labels[tuple(map(slice, lower, upper))] == label
            voxels = np.flatnonzero(inside)
            chosen = voxels[_spread_ranks(rng, len(voxels), most)]
            anchors = np.transpose(np.unravel_index(chosen, inside.shape)) + lower + corner
            pieces[int(label)].append(_Piece(lower + corner, upper + corner, len(voxels), anchors))
        is_annotated[region[depth]] |= labels.max(axis=tuple({*range(dim)} - {depth})) >= 0

    ids = sorted(pieces)
    whole = [_joined(rng, pieces[label], most) for label in ids]
    counts = np.array([len(piece.anchors) for piece in whole], int)
    boxes = [from_corners(piece.lower, piece.upper) for piece in whole]
    return Objects(
        ids=np.array(ids, int),
        boxes=np.array(boxes, int).reshape(-1, 2 * dim),
        items={},
        anchors=np.concatenate([np.empty((0, dim), int), *(piece.anchors for piece in whole)]),
        first_anchors=counts.cumsum() - counts,
        anchor_counts=counts,
        ignored_slices=np.flatnonzero(~is_annotated).tolist(),
    )


def _joined(rng: np.random.Generator, pieces: list[_Piece], most: int) -> _Piece:
    if len(pieces) == 1:
        return pieces[0]
    voxels = np.array([piece.voxels for piece in pieces])
    starts = voxels.cumsum() - voxels
    ranks = _spread_ranks(rng, int(voxels.sum()), most)
    anchors = []
    for piece, start in zip(pieces, starts, strict=True):
        own = ranks[(start <= ranks) & (ranks < start + piece.voxels)] - start
        anchors.append(piece.anchors[own * len(piece.anchors) // piece.voxels])
    return _Piece(
        np.min([piece.lower for piece in pieces], axis=0),
        np.max([piece.upper for piece in pieces], axis=0),
        int(voxels.sum()),
        np.concatenate(anchors),
    )


def _spread_ranks(rng: np.random.Generator, total: int, most: int) -> Array:
    """The rank of one random voxel from each of up to `most` equal shares of `total`."""
    count = min(total, most)
    ranks: Array = ((np.arange(count) + rng.random(count)) * total / count).astype(int)
    return ranks
