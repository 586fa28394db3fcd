"""From points to heat maps."""

from dataclasses import dataclass

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import declare, require
from patchmill.transforms.base import Transform
from patchmill.transforms.targets.instances import relative_spacings
from patchmill.utils.heat_maps import paint_points, sigmas_on_grid
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Count, Positive
from patchmill.utils.types import Array, Batch


@dataclass(repr=False)
class HeatMapTransform(Transform):
    """Add `heat_maps`, float32 `(b, classes, *spatial)`, with a Gaussian of height 1 at each point.

    Where Gaussians overlap, the higher counts. The maps are −1 where `seg` is. Declare the points
    in the batch's `kinds`, so that they follow the geometry, and put this step after it.

    Parameters
    ----------
    sigma
        In voxels along the finest axis of the batch's `spacing`. It is at least one thick slice.
    points_key
        The key that holds the positions `(n, dim)` for each sample, in voxels.
    classes_key
        The key that holds each point's class, counted from 1. Without one, all have class 1.
    n_classes
        The number of channels.

    Examples
    --------
    >>> batch = {"data": np.ones((1, 1, 1, 5)), "points": [np.array([[0, 1]])]}
    >>> (100 * HeatMapTransform(sigma=1)(**batch)["heat_maps"]).round().tolist()
    [[[[61.0, 100.0, 61.0, 14.0, 1.0]]]]
    """

    sigma: Positive = 2
    points_key: str = "points"
    classes_key: str | None = None
    n_classes: Count = 1

    def process(self, draft: Draft, seed: Seed) -> None:
        count, _, *shape = draft.read("data").shape
        batch = draft.batch
        heat_maps = draft.allocate((count, self.n_classes, *shape), np.dtype(np.float32))
        heat_maps[...] = 0
        for sample, spacing in enumerate(relative_spacings(draft, "data")):
            points = self._points(batch, sample, len(shape))
            channels = self._classes(batch, sample, len(points)) - 1
            paint_points(heat_maps[sample], points, channels, sigmas_on_grid(self.sigma, spacing))
        if batch.get("seg") is not None:
            np.copyto(heat_maps, IGNORE, where=draft.read("seg") < 0)
        draft.put("heat_maps", heat_maps)
        declare(batch, heat_maps="continuous")

    def _points(self, batch: Batch, sample: int, dim: int) -> Array:
        points = np.asarray(require(batch, self.points_key)[sample], float)
        if points.size and (points.shape[1:] != (dim,) or not np.isfinite(points).all()):
            raise ValueError(
                f"{self.points_key!r} needs finite positions (n, {dim}) for each sample, but "
                f"sample {sample} has {points.tolist()[:3]}"
            )
        return points.reshape(-1, dim)

    def _classes(self, batch: Batch, sample: int, count: int) -> Array:
        if self.classes_key is None:
            return np.ones(count, int)
        classes = np.asarray(require(batch, self.classes_key)[sample])
        if classes.shape != (count,) or not np.isin(classes, range(1, self.n_classes + 1)).all():
            raise ValueError(
                f"{self.classes_key!r} needs a class from 1 to n_classes={self.n_classes} for each "
                f"of the {count} points of sample {sample}, not {classes.tolist()}"
            )
        return classes.astype(int)
