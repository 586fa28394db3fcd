"""Turn many boxes for each object into one."""

import numpy as np
import pandas as pd

from patchmill.utils.boxes import BOX_COLUMNS, corners, from_corners, volumes_of
from patchmill.utils.types import Array
from patchmill.validation.grouping import greedy_groups, slice_runs
from patchmill.validation.stitching import complete_cut_boxes
from patchmill.validation.tables import best_first, boxes_in, regression_columns

# The width of the Gaussian that favours a tile's centre, in half tiles.
_CENTRE_SIGMA = 0.8
_WEAK_SCORE = 0.25


def weighted_box_clustering(
    detections: pd.DataFrame, tiles: Array | None = None, views: int = 1, iou: float = 0.1
) -> pd.DataFrame:
    """Average each cluster of one patient's boxes (Jaeger et al., arXiv:1811.08661).

    Per class, the best box takes all above `iou` with it. Each weighs overlap × size × closeness to
    its tile's centre. A view that covered the place and found nothing counts as a score of 0.

    Parameters
    ----------
    detections
        A table of boxes. `tile` and `view` number where each came from; both default to 0.
    tiles
        `patch_crop_coords`. With them, boxes that tile edges have cut are completed first.
    views
        How often each tile was predicted: mirrors times networks.
    iou
        The overlap above which boxes are of one object.

    Examples
    --------
    >>> from patchmill.validation.tables import box_table
    >>> boxes = box_table(np.array([[0, 0, 4, 4], [0, 0, 4, 6]]), classes=1, scores=[0.9, 0.6])
    >>> weighted_box_clustering(boxes)[["score", "x2"]].round(2).to_numpy().tolist()
    [[0.75, 4.8]]
    """
    table, tile_boxes, boxes = _prepare(detections, tiles)
    leaders, weights = greedy_groups(boxes, table["class"].to_numpy(), iou)
    heads, cluster = np.unique(leaders, return_inverse=True)
    lower, upper = corners(boxes_in(table))
    weights *= volumes_of(lower, upper)
    homes, scores = table["tile"].to_numpy(), table["score"].to_numpy()
    if tile_boxes is not None:
        weights *= _closeness((lower + upper) / 2, *corners(tile_boxes[homes]))

    def total(values: Array) -> Array:
        return np.bincount(cluster, values, len(heads)).astype(float)

    # Boxes whose scores are all 0 still need a mean.
    shares = weights * scores + np.finfo(float).tiny ** 0.5
    values = np.column_stack([boxes, table[regression_columns(table)].to_numpy(float)])
    merged = table.loc[heads, ["class"]].reset_index(drop=True)
    means = [total(shares * column) / total(shares) for column in values.T]

    centres = np.mean(corners(np.column_stack(means[:6])), axis=0)
    is_witness = ~table.assign(cluster=cluster).duplicated(["cluster", "tile", "view"]).to_numpy()
    covering = np.ones(len(heads))
    if tile_boxes is not None:
        is_witness &= _contains(tile_boxes[homes], centres[cluster])
        covering = _count_covering(tile_boxes, centres)
    missing = np.maximum(covering * views - total(is_witness), 0)
    divisor = total(weights) * (1 + missing / np.bincount(cluster))
    merged["score"] = total(weights * scores) / np.maximum(divisor, np.finfo(float).tiny)
    names = [*BOX_COLUMNS, *regression_columns(table)]
    return best_first(merged.assign(**dict(zip(names, means, strict=True))))


def non_max_suppression(
    detections: pd.DataFrame, tiles: Array | None = None, iou: float = 0.1
) -> pd.DataFrame:
    """Keep only the best box of each cluster of one patient's boxes.

    Parameters
    ----------
    detections
        A table of boxes. `tile` and `view` number where each came from; both default to 0.
    tiles
        `patch_crop_coords`. With them, boxes that tile edges have cut are completed first.
    iou
        The overlap above which boxes are of one object.

    Examples
    --------
    >>> from patchmill.validation.tables import box_table
    >>> boxes = box_table(np.array([[0, 0, 4, 4], [0, 0, 4, 6]]), classes=1, scores=[0.9, 0.6])
    >>> non_max_suppression(boxes)["score"].tolist()
    [0.9]
    """
    table, _, boxes = _prepare(detections, tiles)
    table[BOX_COLUMNS] = boxes
    heads = np.unique(greedy_groups(boxes, table["class"].to_numpy(), iou)[0])
    return table.loc[heads].drop(columns=["tile", "view"]).reset_index(drop=True)


def merge_slices(detections: pd.DataFrame, iou: float = 0.1) -> pd.DataFrame:
    """Join boxes that are one slice thick and overlap in-plane on an unbroken run of slices.

    Boxes are compared with the best one, whose score and regression values the 3D box has. It
    encloses them, but those with under a quarter of that score do not widen it in-plane.

    Parameters
    ----------
    detections
        A table of one patient's boxes.
    iou
        The overlap in the plane above which boxes join.

    Examples
    --------
    >>> from patchmill.validation.tables import box_table
    >>> boxes = box_table(np.array([[0, 0, 4, 4], [0, 0, 4, 6]]), classes=1, scores=[0.9, 0.6])
    >>> merge_slices(boxes.assign(z1=[3, 4], z2=[4, 5]))[["z1", "z2"]].to_numpy().tolist()
    [[3.0, 5.0]]
    """
    lower, upper = corners(boxes_in(detections))
    order = np.lexsort((-volumes_of(lower, upper), -detections["score"].to_numpy()))
    table = detections.iloc[order].reset_index(drop=True)
    boxes = boxes_in(table)
    # Averaging leaves slices a rounding error away from whole numbers.
    boxes[:, 4:] = np.rint(boxes[:, 4:])
    table[BOX_COLUMNS] = boxes
    slices = boxes[:, 4].astype(int)
    by_slice = np.argsort(slices, kind="stable")
    starts = np.searchsorted(slices[by_slice], np.arange(slices.max(initial=0) + 2))
    scores, classes = table["score"].to_numpy(float), table["class"].to_numpy(np.int64)
    leaders = slice_runs(boxes, scores, classes, by_slice, starts, float(iou))
    is_weak = scores[leaders] - scores > (1 - _WEAK_SCORE) * np.abs(scores[leaders])
    table.loc[is_weak, BOX_COLUMNS[:4]] = boxes[leaders[is_weak], :4]
    ends = {name: "min" if name.endswith("1") else "max" for name in BOX_COLUMNS}
    merged = table.groupby(leaders).agg(dict.fromkeys(table, "first") | ends)
    return merged.reset_index(drop=True)


def _prepare(
    detections: pd.DataFrame, tiles: Array | None
) -> tuple[pd.DataFrame, Array | None, Array]:
    """The sorted table, the tiles as boxes, and the completed boxes."""
    missing = [name for name in ("tile", "view") if name not in detections]
    table = best_first(detections.assign(**dict.fromkeys(missing, 0)))
    if tiles is None:
        return table, None, boxes_in(table)
    if tiles.shape[1] == 4:
        tiles = np.column_stack([tiles, np.tile([0, 1], (len(tiles), 1))])
    tile_boxes = from_corners(tiles[:, ::2], tiles[:, 1::2]).astype(float)
    return table, tile_boxes, complete_cut_boxes(table, tile_boxes)


def _closeness(centres: Array, start: Array, stop: Array) -> Array:
    offsets = (2 * centres - start - stop) / (stop - start) / _CENTRE_SIGMA
    closeness: Array = np.exp(-(offsets**2) / 2).mean(axis=1)
    return closeness


def _contains(boxes: Array, points: Array) -> Array:
    lower, upper = corners(boxes)
    return np.asarray(((lower <= points) & (points < upper)).all(axis=1))


def _count_covering(tiles: Array, points: Array) -> Array:
    """Tiles form a grid, so the counts along each axis multiply."""
    counts = np.ones(len(points))
    lower, upper = corners(tiles)
    for starts, stops, along in zip(lower.T, upper.T, points.T, strict=True):
        begun = np.searchsorted(np.unique(starts), along, "right")
        ended = np.searchsorted(np.unique(stops), along, "right")
        counts *= begun - ended
    return counts
