"""Normalisation, measured block by block so that no image has to fit into memory."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from patchmill.utils.errors import InputError
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted, Volume

Method = Literal["none", "div", "zscore", "window", "percentile"]
Moments = tuple[int, float, float]
"""The number of some values, their mean and their variance."""

# Percentiles come from this many evenly ranked values of each block.
_SKETCH = 2**13


class Scaling(NamedTuple):
    """`(x − offset) / spread`, or zeros without spread. `y · spread + offset` undoes it."""

    offset: float = 0.0
    spread: float = 1.0


class Normalisation(NamedTuple):
    """A rule for bringing values into a network's range."""

    method: Method
    bounds: tuple[float, float] | None = None
    """The window, or the two percentiles, that become 0 and 1. Values beyond are clipped."""
    given: Scaling | None = None
    """A mean and a standard deviation that stand in for measured ones."""

    @property
    def is_measured(self) -> bool:
        """Whether the scaling depends on the values."""
        return self.method in ("zscore", "percentile") and self.given is None

    def fit(self, volumes: Sequence[Volume]) -> Scaling:
        """The scaling for some volumes together."""
        if not self.is_measured:
            return self.fixed(volumes[0].dtype)
        parts = (volume.to_array(region) for volume in volumes for region in volume.blocks())
        found = _percentiles(parts, self.bounds) if self.bounds else pooled(map(moments_of, parts))
        if not np.isfinite(found).all():
            raise InputError("it holds NaN or infinite values")
        return found

    def apply(self, volume: Volume, scaling: Scaling) -> Volume:
        """The volume, normalised as it is read."""
        offset, spread = scaling
        if self.bounds is not None:
            volume = Converted(volume, partial(_clipped, offset, offset + spread), np.float32)
        gain = 1 / spread if spread else 0
        return volume.rescaled(gain, -offset * gain)

    def fixed(self, dtype: np.dtype) -> Scaling:
        """The scaling of a rule that measures nothing."""
        if self.method == "div":
            return Scaling(0.0, full_scale(dtype))
        if self.bounds is not None:
            low, high = self.bounds
            return Scaling(low, high - low)
        return self.given or Scaling()


def full_scale(dtype: np.dtype) -> float:
    """The value that stands for white."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def _clipped(low: float, high: float, values: Array) -> Array:
    return values.astype(np.float32).clip(low, high)


def moments_of(values: Array) -> Moments:
    """What `pooled` needs to know about one part of an image."""
    return values.size, float(values.mean(dtype=float)), float(values.var(dtype=float))


def pooled(moments: Iterable[Moments]) -> Scaling:
    """The mean and the standard deviation of some parts together."""
    counts, means, variances = np.transpose(list(moments))
    mean = np.average(means, weights=counts)
    variance = np.average(variances + (means - mean) ** 2, weights=counts)
    return Scaling(float(mean), float(variance**0.5))


def _percentiles(parts: Iterable[Array], percentiles: tuple[float, float]) -> Scaling:
    values, weights = [], []
    for part in parts:
        ranks = np.linspace(0, part.size - 1, min(part.size, _SKETCH)).round().astype(int)
        values.append(np.sort(part, axis=None)[ranks].astype(np.float32))
        weights.append(np.full(len(ranks), part.size / len(ranks), np.float32))
    low, high = np.percentile(
        np.concatenate(values), percentiles, weights=np.concatenate(weights), method="inverted_cdf"
    )
    return Scaling(float(low), float(high) - float(low))
