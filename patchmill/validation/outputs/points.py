"""Heat maps, as the points at their peaks."""

import numpy as np
import pandas as pd
from scipy import ndimage

from patchmill.utils.boxes import BOX_COLUMNS, from_corners
from patchmill.utils.errors import InputError
from patchmill.utils.regions import Region
from patchmill.utils.types import Array
from patchmill.validation.blending import Slab
from patchmill.validation.outputs.base import Findings, Job, Reducer
from patchmill.validation.outputs.blocks import ends_of, used_blocks, widened
from patchmill.validation.tables import best_first, box_table, in_table_order, no_boxes

# A flat peak may be this wide, and still be seen whole from both sides of a block's edge.
_MARGIN = 16
# Less is of no use for placing a peak, and zeros take no room.
_FLOOR = 1e-3


class PointReducer(Reducer):
    """Keeps the heat maps, and finds their peaks once all has come."""

    def __init__(self, job: Job, first: Slab) -> None:
        self._job, classes = job, max(job.patients.dataset.class_names, default=1)
        if len(first.values) != classes:
            raise InputError(
                f"predictions have {len(first.values)} channels, but the points have {classes} "
                "classes: return a heat map for each, and none for the background. For a "
                "network that segments, pass outputs='classes'"
            )
        # Half precision also levels the rounding errors that blending leaves on a flat peak.
        self._maps = job.spool(first, np.float16, classes)

    def add(self, slab: Slab) -> None:
        self._job.check_finite(slab.values)
        kept = (slab.values * (slab.values > _FLOOR)).astype(np.float16)
        self._maps.write(slab.region, slab.in_case_order(kept))

    def finish(self) -> Findings:
        table = pd.concat([no_boxes(), *map(self._points_in, used_blocks(self._maps))])
        return Findings(self._job.pid, "points", None, best_first(table.sort_values(BOX_COLUMNS)))

    def _points_in(self, block: Region) -> pd.DataFrame:
        """A box of one voxel around each."""
        settings, tables = self._job.settings, []
        seen = widened(block, _MARGIN + settings.peak_distance, self._maps.shape)
        starts, stops = ends_of(block)
        for label, heat_map in enumerate(self._maps.read(seen).astype(np.float32), start=1):
            points, scores = find_peaks(heat_map, settings.peak_threshold, settings.peak_distance)
            points += ends_of(seen)[0]
            voxels = np.floor(points + 0.5).clip(0, np.subtract(self._maps.shape, 1))
            is_own = ((starts <= voxels) & (voxels < stops)).all(axis=1)
            boxes = in_table_order(from_corners(points, points + 1), self._job.axes)
            tables.append(box_table(boxes, label, scores)[is_own])
        return pd.concat(tables)


def find_peaks(heat_map: Array, threshold: float, distance: int) -> tuple[Array, Array]:
    """The positions and heights of the maxima over a threshold, with none higher within a distance.

    Each lies where a Gaussian through its neighbours peaks, between the voxels.

    >>> points, heights = find_peaks(np.exp(-((np.arange(6) - 2.25) ** 2) / 8), 0.5, 1)
    >>> points.round(3).tolist()
    [[2.25]]
    """
    is_peak = heat_map > threshold
    if not is_peak.any():
        return np.empty((0, heat_map.ndim)), np.empty(0)
    is_peak &= heat_map == ndimage.maximum_filter(heat_map, 2 * distance + 1, mode="nearest")
    plateaus = ndimage.label(is_peak, np.ones((3,) * heat_map.ndim))[0]
    by_plateau = pd.DataFrame(np.argwhere(is_peak)).groupby(plateaus[is_peak])
    points = np.array(by_plateau.mean(), float)
    voxels = np.rint(points).astype(int)
    for axis, size in enumerate(heat_map.shape):
        if size >= 3:
            points[:, axis] = _refined(heat_map, voxels, axis, points[:, axis])
    return points, heat_map[*by_plateau.first().to_numpy().T]


def _refined(heat_map: Array, voxels: Array, axis: int, centres: Array) -> Array:
    """The vertex of the parabola through three logarithms along an axis, where that is a peak."""
    middle = voxels[:, axis].clip(1, heat_map.shape[axis] - 2)
    logs = []
    for shift in (-1, 0, 1):
        neighbours = voxels.copy()
        neighbours[:, axis] = middle + shift
        logs.append(np.log(np.maximum(heat_map[*neighbours.T], _FLOOR), dtype=float))
    before, at, after = logs
    curvature = before - 2 * at + after
    vertex = middle + (before - after) / (2 * np.minimum(curvature, -1e-9))
    return np.where(curvature < 0, vertex.clip(centres - 0.5, centres + 0.5), centres)
