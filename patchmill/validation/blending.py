"""Blend overlapping tiles, and give out the planes that no further tile reaches."""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from patchmill.engine.kernels.blend import accumulate
from patchmill.engine.kernels.copy import copy
from patchmill.utils.regions import Region, whole
from patchmill.utils.types import Array, Shape

Blend = Literal["gaussian", "uniform"]

_SIGMAS_PER_TILE = 8
# Few enough to stay in the cache through the passes that reduce them.
_VALUES_IN_A_SLAB = 2**22


class Slab(NamedTuple):
    """Some finished planes of a case's output."""

    values: Array
    """`(channels, planes, *the other axes)`. They are overwritten once the next slab is taken."""
    axis: int
    """The axis of the case that counts the planes."""
    start: int
    shape: Shape
    """That of the whole output."""

    @property
    def region(self) -> Region:
        """Where the planes lie in the output."""
        region = list(whole(self.shape))
        region[self.axis] = slice(self.start, self.start + self.values.shape[1])
        return tuple(region)

    def sums_to_one(self) -> bool:
        """Whether the channels are those of a softmax, as far as these planes show."""
        return bool(np.allclose(self.values.sum(axis=0), 1, atol=0.02))

    def in_case_order(self, values: Array) -> Array:
        """A view of `(channels, planes, ...)` with the axes of the case."""
        return np.moveaxis(values, 1, self.axis + 1)


class Blender:
    """Adds tiles up in a ring of planes, which moves along one axis.

    The tiles form a grid, so their weights can be made to sum to 1 along each axis beforehand. That
    saves a second array for the sum of weights, and a pass to divide by it.

    Parameters
    ----------
    tiles, tile_size
        The start and stop of all tiles along each axis, and their size with padding.
    views
        How often each tile is added.
    axis, depth
        The axis along which tiles come, and how many planes can be unfinished. By default all.
    """

    def __init__(
        self,
        tiles: Array,
        tile_size: Shape,
        blend: Blend,
        views: int,
        axis: int = 0,
        depth: int | None = None,
    ) -> None:
        self._shape: Shape = tuple(tiles[:, 1::2].max(axis=0).tolist())
        self._axis, self._depth = axis, depth or self._shape[axis]
        self._order = sorted(range(len(tile_size)), key=lambda other: other != axis)
        self._weights = [
            _axis_weights(tiles[:, 2 * n], tile_size[n], self._shape[n], blend) for n in self._order
        ]
        for weights in self._weights[0].values():
            weights /= views
        self._ring: Array | None = None
        self._finished = 0

    def add(self, values: Array, coordinates: Array) -> None:
        """Add one tile `(channels, *tile_size)`, padding included."""
        if self._ring is None:
            plane = [self._shape[axis] for axis in self._order[1:]]
            self._ring = np.zeros((len(values), self._depth, *plane), np.float32)
        starts, stops = coordinates.reshape(-1, 2)[self._order].T.tolist()
        values = np.moveaxis(values, self._axis + 1, 1)[:, *map(slice, np.subtract(stops, starts))]
        if values.dtype != np.float32 or values.strides[-1] != values.itemsize:
            copy(values, values := np.empty(values.shape, np.float32))
        along, *across = (axis[start] for axis, start in zip(self._weights, starts, strict=True))
        for start, planes in self._spans(starts[0], stops[0], self._depth):
            out = self._ring[:, planes, *map(slice, starts[1:], stops[1:])]
            part = slice(start - starts[0], start - starts[0] + out.shape[1])
            _accumulate(out, values[:, part], [along[part], *across])

    def take(self, stop: int) -> Iterator[Slab]:
        """Give out the planes up to `stop`, and free them for further tiles."""
        assert self._ring is not None
        most = max(_VALUES_IN_A_SLAB // self._ring[:, 0].size, 1)
        for start, planes in self._spans(self._finished, stop, most):
            yield Slab(self._ring[:, planes], self._axis, start, self._shape)
            if start + self._depth < self._shape[self._axis]:
                self._ring[:, planes] = 0
        self._finished = stop

    def everything(self) -> Array:
        """`(channels, *spatial)`, if the ring holds all planes."""
        assert self._ring is not None
        assert self._ring[0].size == math.prod(self._shape)
        return np.moveaxis(self._ring, 1, self._axis + 1)

    def _spans(self, start: int, stop: int, most: int) -> Iterator[tuple[int, slice]]:
        """Stretches of at most so many planes that do not wrap, and their places in the ring."""
        while start < stop:
            first = start % self._depth
            count = min(stop - start, self._depth - first, most)
            yield start, slice(first, first + count)
            start += count


def _accumulate(out: Array, values: Array, weights: list[Array]) -> None:
    if out.ndim == 3:
        accumulate(out[:, None], values[:, None], np.ones(1, np.float32), *weights)
    else:
        accumulate(out, values, *weights)


def _axis_weights(starts: Array, side: int, size: int, blend: Blend) -> dict[int, Array]:
    """The weights along one axis, by where a tile starts."""
    offsets = (np.arange(side) - (side - 1) / 2) * _SIGMAS_PER_TILE / side
    profile = (np.exp(-(offsets**2) / 2) if blend == "gaussian" else np.ones(side))[:size]
    total, distinct = np.zeros(size), np.unique(starts).tolist()
    for start in distinct:
        total[start : start + side] += profile
    return {at: (profile / total[at : at + side]).astype(np.float32) for at in distinct}
