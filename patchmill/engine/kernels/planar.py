"""Filters in the plane of the last two axes, with mirrored borders.

Planes are padded and laid end to end, so that a neighbour is always the same distance away and
each filter is one loop. What it computes in the padding is thrown away.
"""

import functools

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import aligned_floats, load, store
from patchmill.engine.kernels.networks import sort
from patchmill.engine.kernels.simd import LANES, floats, where
from patchmill.utils.types import Array

# Sorting this many vectors side by side hides the latency of each exchange.
_ABREAST = 4


class Canvas:
    """The layout of planes of one shape with a margin around each."""

    def __init__(self, shape: tuple[int, ...], margin: int) -> None:
        self._margin = margin
        self._padded = (*shape[:-2], *(side + 2 * margin for side in shape[-2:]))
        self._size = int(np.prod(self._padded))

    def spread(self, planes: Array) -> Array:
        """Planes as one float32 vector. Mirroring about the edge pixel keeps a mosaic's phase."""
        flat, margin = self.blank(), self._margin
        padded, (height, width) = flat[: self._size].reshape(self._padded), planes.shape[-2:]
        padded[..., margin : margin + height, margin : margin + width] = planes
        for view, side in ((padded, width), (padded.swapaxes(-1, -2), height)):
            outside, mirrored = _mirror_images(side, margin)
            view[..., outside] = view[..., mirrored]
        return flat

    def blank(self) -> Array:
        """A vector of zeros in this layout, with room for the last lanes to overrun."""
        return np.zeros(self._size + _ABREAST * LANES, np.float32)

    def crop(self, flat: Array) -> Array:
        """A view of the planes in a vector."""
        inner = slice(self._margin, -self._margin or None)
        return flat[: self._size].reshape(self._padded)[..., inner, inner]

    def row_starts(self) -> Array:
        """Where each row of the planes starts."""
        rows = np.arange(0, self._size, self._padded[-1]).reshape(self._padded[:-1])
        return rows[..., self._margin : -self._margin or None].ravel() + self._margin

    def offsets(self, footprint: Array) -> Array:
        """How far away each non-zero entry of a centred footprint is."""
        rows, columns = footprint.nonzero()
        down, across = rows - footprint.shape[0] // 2, columns - footprint.shape[1] // 2
        distances: Array = down * self._padded[-1] + across
        return distances

    def correlate(self, flat: Array, weights: Array) -> Array:
        """The weighted sum of each element's neighbours."""
        out = self.blank()
        _correlate(flat, out, self.offsets(weights), weights[weights != 0].astype("f4"))
        return out

    def median(self, flat: Array, footprint: Array) -> Array:
        """The median of each element's neighbours. For an even number, the middle two's mean."""
        offsets, out = self.offsets(footprint), self.blank()
        _median(flat, out, offsets, *_median_network(len(offsets)))
        return out


def correlate(planes: Array, weights: Array) -> Array:
    """Filter with centred weights of odd sides. Zeros among them cost nothing."""
    canvas = Canvas(planes.shape, max(weights.shape) // 2)
    return canvas.crop(canvas.correlate(canvas.spread(planes), weights))


def median(planes: Array, footprint: Array) -> Array:
    """The median over the non-zero entries of a centred footprint of odd sides."""
    canvas = Canvas(planes.shape, max(footprint.shape) // 2)
    return canvas.crop(canvas.median(canvas.spread(planes), footprint))


@functools.lru_cache(256)
def _mirror_images(side: int, margin: int) -> tuple[Array, Array]:
    outside = np.r_[:margin, margin + side : side + 2 * margin]
    return outside, np.pad(np.arange(side), margin, "reflect")[outside] + margin


@functools.cache
def _median_network(count: int) -> tuple[Array, tuple[int, int]]:
    """The exchanges between slots that the two middle values depend on, and where those end up."""
    exchanges = []

    def exchange(low: int, high: int) -> tuple[int, int]:
        exchanges.append((low, high))
        return low, high

    slots = sort(list(range(count)), exchange)
    middle = slots[(count - 1) // 2], slots[count // 2]
    needed, kept = set(middle), []
    for pair in reversed(exchanges):
        if not needed.isdisjoint(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.int64).reshape(-1, 2), middle


@kernel
def _correlate(flat: Array, out: Array, offsets: Array, weights: Array) -> None:
    reach = np.abs(offsets).max()
    for at in range(reach, len(flat) - reach - 2 * LANES, 2 * LANES):
        first = second = floats(0)
        for tap in range(len(offsets)):
            first += load(flat, at + offsets[tap]) * weights[tap]
            second += load(flat, at + offsets[tap] + LANES) * weights[tap]
        store(out, at, first, LANES)
        store(out, at + LANES, second, LANES)


@kernel
def _median(
    flat: Array, out: Array, offsets: Array, network: Array, middle: tuple[int, int]
) -> None:
    count, reach, width = len(offsets), np.abs(offsets).max(), _ABREAST * LANES
    slots = aligned_floats(count * width)
    for at in range(reach, len(flat) - reach - width, width):
        for tap in range(count):
            for lanes in range(0, width, LANES):
                store(slots, tap * width + lanes, load(flat, at + offsets[tap] + lanes), LANES)
        for exchange in range(len(network)):
            low, high = network[exchange, 0] * width, network[exchange, 1] * width
            for lanes in range(0, width, LANES):
                a, b = load(slots, low + lanes), load(slots, high + lanes)
                store(slots, low + lanes, where(a < b, a, b), LANES)
                store(slots, high + lanes, where(b < a, a, b), LANES)
        for lanes in range(0, width, LANES):
            both = load(slots, middle[0] * width + lanes) + load(slots, middle[1] * width + lanes)
            store(out, at + lanes, both * 0.5, LANES)
