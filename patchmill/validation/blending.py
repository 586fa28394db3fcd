"""Blend overlapping tiles into a whole scan."""

from typing import Literal

import numpy as np

from patchmill.engine.kernels.blend import accumulate
from patchmill.engine.kernels.copy import copy
from patchmill.utils.types import Array, Shape

Blend = Literal["gaussian", "uniform"]

_SIGMAS_PER_TILE = 8


class Blender:
    """Adds tiles up as they come.

    The tiles form a grid, so their weights can be made to sum to 1 along each axis beforehand. That
    saves a second volume for the sum of weights, and a pass to divide by it.
    """

    def __init__(self, tiles: Array, tile_size: Shape, blend: Blend, views: int) -> None:
        self._shape = tuple(tiles[:, 1::2].max(axis=0).tolist())
        self._is_sliced = len(tile_size) < len(self._shape)
        self._weights = [
            _axis_weights(np.unique(tiles[:, 2 * axis]), side, size, blend, 1 if axis else views)
            for axis, (side, size) in enumerate(zip(tile_size, self._shape, strict=False))
        ]
        self.result: Array | None = None
        """`(classes, *spatial)`, once a tile has come."""

    def add(self, values: Array, coordinates: Array) -> None:
        """Add one tile `(classes, *tile_size)`, padding included."""
        if self.result is None:
            self.result = self._zeros(len(values))
        if len(values) != len(self.result):
            raise ValueError(f"predictions have {len(self.result)} and also {len(values)} channels")
        region = list(map(slice, coordinates[::2], coordinates[1::2]))
        weights = [axis[part.start] for axis, part in zip(self._weights, region, strict=False)]
        out = self.result[:, *region][..., 0] if self._is_sliced else self.result[:, *region]
        values = values[:, *map(slice, out.shape[1:])]
        if values.dtype != np.float32 or values.strides[-1] != values.itemsize:
            copy(values, values := np.empty(values.shape, np.float32))
        if out.ndim == 3:
            out, values, weights = out[:, None], values[:, None], [np.ones(1, np.float32), *weights]
        accumulate(out, values, *weights)

    def _zeros(self, channels: int) -> Array:
        if not self._is_sliced:
            return np.zeros((channels, *self._shape), np.float32)
        *plane, depth = self._shape
        return np.moveaxis(np.zeros((channels, depth, *plane), np.float32), 1, -1)


def _axis_weights(
    starts: Array, side: int, size: int, blend: Blend, views: int
) -> dict[int, Array]:
    offsets = (np.arange(side) - (side - 1) / 2) * _SIGMAS_PER_TILE / side
    profile = (np.exp(-(offsets**2) / 2) if blend == "gaussian" else np.ones(side))[:size]
    total = np.zeros(size)
    for start in starts:
        total[start : start + side] += profile * views
    return {int(at): (profile / total[at : at + side]).astype(np.float32) for at in starts}
