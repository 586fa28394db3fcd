"""Gaussians around points."""

import functools

import numpy as np

from patchmill.utils.types import Array

# Beyond this many sigmas, a Gaussian is under 0.0004 of its peak.
_SIGMAS = 4


def sigmas_on_grid(sigma: float, spacing: Array) -> Array:
    """For each axis, the voxels that are as long as `sigma` of the finest.

    Across thick slices it is one at least, or a point between two of them would hardly show.

    >>> sigmas_on_grid(3, np.array([5.0, 1, 0.5])).tolist()
    [1.0, 1.5, 3.0]
    """
    return np.asarray(np.maximum(sigma * spacing.min() / spacing, min(sigma, 1)))


def paint_points(heat_maps: Array, points: Array, channels: Array, sigmas: Array) -> None:
    """Raise `(c, *spatial)` to a Gaussian of height 1 around each point, in its own channel."""
    starts = np.ceil(points - _SIGMAS * sigmas).clip(0).astype(int)
    stops = np.minimum(np.floor(points + _SIGMAS * sigmas) + 1, heat_maps.shape[1:]).astype(int)
    for row in np.flatnonzero((starts < stops).all(axis=1)):
        axes = zip(starts[row], stops[row], points[row], sigmas, strict=True)
        bells = [np.exp(-0.5 * ((np.arange(a, b) - at) / sigma) ** 2) for a, b, at, sigma in axes]
        window = heat_maps[channels[row], *map(slice, starts[row], stops[row])]
        np.maximum(window, functools.reduce(np.multiply.outer, bells), out=window)
