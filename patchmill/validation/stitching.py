"""Complete the boxes of objects that tile edges have cut."""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from patchmill.utils.boxes import box_iou, corners, from_corners, intersections, volumes_of
from patchmill.utils.types import Array
from patchmill.validation.tables import boxes_in

# A box that ends this close to a tile's edge may go on beyond it.
_EDGE_VOXELS = 1.5
# Within what both tiles see, this share of the smaller piece must lie in the other.
_LEAST_AGREEMENT = 0.25


def complete_cut_boxes(detections: pd.DataFrame, tiles: Array) -> Array:
    """The boxes, with each cut one replaced by its whole object's as other tiles saw it.

    `detections` are sorted best first and have the columns `tile` and `view`. `tiles` are boxes.
    """
    boxes, homes = boxes_in(detections), detections["tile"].to_numpy()
    lower, upper = corners(boxes)
    tile_lower, tile_upper = corners(tiles)
    # Slices are no cuts, and neither are the scan's own edges.
    is_tiled = (tile_upper - tile_lower).min(axis=0) > 1
    cut_below = is_tiled & (tile_lower > 0)[homes] & (lower < tile_lower[homes] + _EDGE_VOXELS)
    cut_above = is_tiled & (tile_upper < tile_upper.max(axis=0))[homes]
    cut_above &= upper > tile_upper[homes] - _EDGE_VOXELS
    is_cut = (cut_below | cut_above).any(axis=1)
    if not is_cut.any():
        return boxes

    # Along axes where tiles only abut, one voxel more lets the pieces meet.
    ends = zip(tile_lower.T, tile_upper.T, strict=True)
    abut = is_tiled & [(np.unique(a)[1:] == np.unique(b)[:-1]).any() for a, b in ends]
    reaching = from_corners(lower - (cut_below & abut), upper + (cut_above & abut))
    wider_tiles = from_corners(tile_lower - abut, tile_upper + abut)
    links = _find_links(detections, reaching, is_cut, wider_tiles)
    graph = coo_array((np.ones(len(links)), links.T), shape=(len(boxes),) * 2)
    objects = connected_components(graph, directed=False)[1]

    lowest = pd.DataFrame(lower).groupby(objects).min().to_numpy()
    highest = pd.DataFrame(upper).groupby(objects).max().to_numpy()
    whole = from_corners(lowest, highest)
    seen_whole, best = np.unique(objects[~is_cut], return_index=True)
    whole[seen_whole] = boxes[~is_cut][best]
    return np.where(is_cut[:, None], whole[objects], boxes)


def _find_links(detections: pd.DataFrame, boxes: Array, is_cut: Array, tiles: Array) -> Array:
    """Pairs of boxes that are one object in two tiles."""
    groups = detections.groupby(["view", "tile"]).indices
    classes, links = detections["class"].to_numpy(), [np.empty((0, 2), int)]
    for (view, tile), rows in groups.items():
        if not len(pieces := rows[is_cut[rows]]):
            continue
        for other in np.flatnonzero(intersections(tiles[[tile]], tiles)[0]):
            if other == tile or (view, other) not in groups:
                continue
            lower, upper = corners(tiles[[tile, other]])
            shared = lower.max(axis=0), upper.min(axis=0)
            ours, our_boxes = _within(pieces, boxes, *shared)
            theirs, their_boxes = _within(groups[view, other], boxes, *shared)
            if len(ours) and len(theirs):
                fit = _agreement(our_boxes, their_boxes)
                fit *= np.equal.outer(classes[ours], classes[theirs])
                first, second = linear_sum_assignment(fit, maximize=True)
                pairs = np.column_stack([ours[first], theirs[second]])
                links.append(pairs[fit[first, second] > 0])
    return np.concatenate(links)


def _agreement(first: Array, second: Array) -> Array:
    """The IoU of each pair of boxes, or 0 where they share too little to be one object."""
    smaller = np.minimum.outer(volumes_of(*corners(first)), volumes_of(*corners(second)))
    agrees = intersections(first, second) > _LEAST_AGREEMENT * smaller
    return np.where(agrees, box_iou(first, second), 0.0)


def _within(rows: Array, boxes: Array, start: Array, stop: Array) -> tuple[Array, Array]:
    """The rows that reach into a region, and their boxes cut to it."""
    lower, upper = corners(boxes[rows])
    lower, upper = np.maximum(lower, start), np.minimum(upper, stop)
    inside = (lower < upper).all(axis=1)
    return rows[inside], from_corners(lower[inside], upper[inside])
