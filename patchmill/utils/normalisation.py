"""Normalisation by channel, measured block by block so that no image has to fit into memory."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from patchmill.utils.distributions import Moments, Sketch, thinned
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted, Volume

Method = Literal["none", "div", "zscore", "window", "percentile", "robust", "auto"]

ROBUST_PERCENTILES = (1.0, 99.8)
FAR_FROM_ZERO = 2**12
"""In spreads: an offset that must be taken off before float32 would round the values together."""

_RANKS, _LEAST_RANKS, _RANKS_IN_ALL = 2**13, 2**10, 2**23
_BLOCKS_FOR_PERCENTILES = 16
# The percentiles of noise alone lie about five of its steps between neighbours apart.
_STEPS_OF_NOISE = 12
# Cameras of 12 bits fill no more of a 16-bit file's range.
_LEAST_FILLING = 1 / 16


class Scaling(NamedTuple):
    """`(x − offset) / spread`, or zeros without spread. Each is one value, or one per channel."""

    offset: float | Sequence[float] = 0.0
    spread: float | Sequence[float] = 1.0

    def columns(self, dim: int) -> Array:
        """Offset and spread, shaped to broadcast over a sample `(c, *spatial)` with `dim` axes."""
        both = np.array(self, float)
        return both if both.ndim == 1 else both.reshape(2, -1, *[1] * dim)

    def restore(self, values: Array) -> Array:
        """Normalised values `(c, *spatial)` in their file's units, as float32."""
        offset, spread = self.columns(values.ndim - 1).astype(np.float32)
        restored: Array = values * spread + offset
        return restored

    def for_channels(self, count: int) -> "Scaling":
        """One for other channels serves by its mean. Without spread, values are only shifted."""
        offset, spread = np.array(self, float)
        spread = np.where(spread == 0, 1, spread)
        if offset.size == count:
            return Scaling(offset.tolist(), spread.tolist())
        return Scaling(float(offset.mean()), float(spread.mean()))

    def for_type(self, given: np.dtype, wanted: np.dtype) -> "Scaling":
        """The same shares of the range of another integer type."""
        if given.kind not in "iu" or wanted.kind not in "iu":
            return self
        return Scaling(*np.multiply(self, full_scale(wanted) / full_scale(given)).tolist())


class Rule(NamedTuple):
    """How one channel is brought into a network's range."""

    method: Method
    bounds: tuple[float, float] | None = None
    """The window, or the two percentiles, that become 0 and 1. Values beyond are clipped."""
    given: Scaling | None = None
    """A mean and a standard deviation that stand in for measured ones."""

    @property
    def is_measured(self) -> bool:
        """Whether the scaling may depend on the values."""
        return self.method in ("zscore", "percentile", "robust", "auto") and self.given is None

    def fit(self, volumes: Sequence[Volume]) -> Scaling:
        """One scaling for all channels of some volumes."""
        dtype = volumes[0].dtype
        if self.method == "div" or (self.method == "auto" and dtype == np.uint8):
            return Scaling(0.0, full_scale(dtype))
        if self.method == "window" and self.bounds:
            return _from_ends(*self.bounds)
        if not self.is_measured:
            return self.given or Scaling()
        if self.method == "zscore":
            moments = Moments.pooled(map(Moments.of, _blocks(volumes)))
            return Scaling(moments.mean, moments.deviation)
        low, high = _percentiles(volumes, self.bounds or ROBUST_PERCENTILES)
        if self.method == "auto" and _LEAST_FILLING < high / full_scale(dtype) <= 1:
            return Scaling(0.0, full_scale(dtype))
        if self.bounds is None and high - low <= _STEPS_OF_NOISE * _noise_step(volumes):
            darkest, brightest = _extremes_of_spots(volumes)
            low, high = min(low, darkest), max(high, brightest)
        if low == high:
            ends = np.array([(block.min(), block.max()) for block in _some_blocks(volumes)], float)
            low, high = ends.min(), ends.max()
        return _from_ends(low, high)


class Normalisation(NamedTuple):
    """One rule for all channels, or a rule for each."""

    rules: tuple[Rule, ...]

    @property
    def is_measured(self) -> bool:
        """Whether the scaling may depend on the values."""
        return any(rule.is_measured for rule in self.rules)

    def fit(self, volumes: Sequence[Volume]) -> Scaling:
        """The scaling of some volumes together: one for each channel, where they can differ."""
        count, first = volumes[0].channel_count, self.rules[0]
        rules = self._for_channels(count)
        if count == 1 or (len(self.rules) == 1 and not first.is_measured):
            return first.fit(volumes)
        # Stretching each channel of a colour picture would change its hues.
        is_colour = count == 3 and volumes[0].dtype == np.uint8
        if is_colour and all(rule.method == "robust" for rule in rules):
            scalings = [first.fit(volumes)] * count
        else:
            scalings = [
                rule.fit([volume.select([channel]) for volume in volumes])
                for channel, rule in enumerate(rules)
            ]
        offsets, spreads = np.transpose(scalings).tolist()
        return Scaling(offsets, spreads)

    def apply(self, volume: Volume, scaling: Scaling) -> Volume:
        """The volume, normalised as it is read."""
        count = volume.channel_count
        if np.size(scaling.offset) not in (1, count):
            raise InputError(
                f"it has {count} channels, but the training data had {np.size(scaling.offset)}"
            )
        offsets, spreads = (np.broadcast_to(values, count) for values in scaling)
        if ((spreads > 0) & (np.abs(offsets) > FAR_FROM_ZERO * spreads)).any():
            origins = offsets.reshape(count, *[1] * len(volume.shape))
            volume = Converted(volume, partial(counted_from, origins), np.float32)
            offsets = np.zeros(count)
        is_clipped = np.array([rule.bounds is not None for rule in self._for_channels(count)])
        if is_clipped.any():
            ends = np.where(is_clipped, [offsets, offsets + spreads], [[-np.inf], [np.inf]])
            ends = ends.astype(np.float32).reshape(2, count, *[1] * len(volume.shape))
            volume = Converted(volume, partial(_clipped, *ends), np.float32)
        gains = np.divide(1, spreads, out=np.zeros(count), where=spreads != 0)
        return volume.rescaled(gains, -offsets * gains)

    def _for_channels(self, count: int) -> tuple[Rule, ...]:
        if len(self.rules) not in (1, count):
            raise InputError(
                f"it has {count} channels, but the normalisation is given for {len(self.rules)}: "
                "give one entry for all, or one for each"
            )
        return self.rules * (count // len(self.rules))


def full_scale(dtype: np.dtype) -> float:
    """The value that stands for white."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def counted_from(origin: float | Array, values: Array) -> Array:
    """Values less an origin as float32, rounded only after the subtraction."""
    differences = np.empty(values.shape, np.float32)
    np.subtract(values, origin, out=differences, dtype=np.float64)
    return differences


def _from_ends(low: float, high: float) -> Scaling:
    return Scaling(float(low), float(high - low))


def _clipped(low: Array, high: Array, values: Array) -> Array:
    return values.astype(np.float32).clip(low, high)


def _blocks(volumes: Sequence[Volume], most: int | None = None) -> Iterator[Array]:
    """The values of each volume in parts, or at most so many, evenly spread."""
    for volume in volumes:
        regions = list(volume.blocks())
        for region in regions[:: math.ceil(len(regions) / (most or len(regions)))]:
            block = volume.to_array(region)
            if block.dtype.kind == "f" and not np.isfinite(block).all():
                raise InputError("it holds NaN or infinite values")
            yield block.view(np.uint8) if block.dtype == bool else block


def _some_blocks(volumes: Sequence[Volume]) -> Iterator[Array]:
    return _blocks(volumes, _BLOCKS_FOR_PERCENTILES)


def _percentiles(volumes: Sequence[Volume], percents: tuple[float, float]) -> list[float]:
    ranks = min(max(_RANKS_IN_ALL // len(volumes), _LEAST_RANKS), _RANKS)
    sketches = (Sketch.of(block, ranks) for block in _some_blocks(volumes))
    return Sketch.pooled(sketches).percentiles(percents)


def _noise_step(volumes: Sequence[Volume]) -> float:
    """The mean difference between neighbours in a row."""
    steps = []
    for block in _blocks(volumes, 1):
        if block.shape[-1] > 1:
            rows = block.reshape(-1, block.shape[-1])
            some_rows = rows[thinned(np.arange(len(rows)), 64)].astype(float)
            steps.append(np.abs(np.diff(some_rows)).mean())
    return float(np.mean(steps or 0))


def _extremes_of_spots(volumes: Sequence[Volume]) -> tuple[float, float]:
    """The darkest and the brightest that 2 × 2 pixels are, so dead and hot pixels do not count."""
    darkest, brightest = np.inf, -np.inf
    for block in _some_blocks(volumes):
        if min(block.shape[-2:]) > 1:
            darkest = min(darkest, float(_in_squares(np.maximum, block).min()))
            brightest = max(brightest, float(_in_squares(np.minimum, block).max()))
    return darkest, brightest


def _in_squares(choose: np.ufunc, values: Array) -> Array:
    in_rows = choose(values[..., 1:], values[..., :-1])
    chosen: Array = choose(in_rows[..., 1:, :], in_rows[..., :-1, :])
    return chosen
