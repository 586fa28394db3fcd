"""Normalisation, measured slab by slab so that no image has to fit into memory."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from patchmill.datasets.microscopy.config import Config
from patchmill.datasets.pictures.files import full_scale
from patchmill.utils.errors import InputError
from patchmill.utils.regions import Region, whole
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_SLAB_VOXELS = 2**24
# Percentiles come from this many evenly ranked values of each slab.
_SKETCH = 2**13


class Normalisation(NamedTuple):
    """`(x − offset) / spread`, or zeros without spread. `y · spread + offset` undoes it."""

    offset: float = 0.0
    spread: float = 1.0


class View(Volume):
    """Some channels of a volume, normalised as they are read."""

    def __init__(
        self,
        source: Volume,
        channels: list[int],
        scaling: Normalisation | None = None,
        clips: bool = False,
    ) -> None:
        self._source, self._picks, self._scaling, self._clips = source, channels, scaling, clips
        self.shape = source.shape
        self.channel_count = len(channels)
        self.coding = None
        self.dtype = source.dtype
        if scaling is not None:
            gain = 1 / scaling.spread if scaling.spread else 0
            self.coding = np.array([[gain, -scaling.offset * gain]] * len(channels), np.float32)
            self.dtype = np.dtype(np.float32)

    def read(self, region: Region) -> Array:
        values = self._source.read(region)
        values = values if self._picks == list(range(len(values))) else values[self._picks]
        if self._scaling is not None and self._clips:
            low, spread = self._scaling
            return values.astype(np.float32).clip(low, low + spread)
        return values


class Labels(Volume):
    """One channel of a mask as integers. With `binary`, all that is not 0 becomes 1."""

    def __init__(self, source: Volume, channel: int, binary: bool) -> None:
        self._source, self._channel, self._is_binary = source, slice(channel, channel + 1), binary
        self.shape, self.channel_count, self.coding = source.shape, 1, None
        # torch has little use for unsigned types wider than a byte.
        is_small = binary or source.dtype in (np.uint8, np.bool_)
        self.dtype = np.dtype(
            np.uint8 if is_small else np.int32 if source.dtype.itemsize < 4 else np.int64
        )

    def read(self, region: Region) -> Array:
        values = self._source.read(region)[self._channel]
        return (
            (values != 0).view(np.uint8)
            if self._is_binary
            else values.astype(self.dtype, copy=False)
        )


def slabs(volume: Volume) -> Iterator[Array]:
    """All stored values, a few slices or rows at a time."""
    step = max(_SLAB_VOXELS // (volume.channel_count * math.prod(volume.shape[1:])), 1)
    for start in range(0, volume.shape[0], step):
        yield volume.read(
            (slice(start, min(start + step, volume.shape[0])), *whole(volume.shape[1:]))
        )


def needs_measuring(cf: Config) -> bool:
    """Whether the parameters depend on the values."""
    return cf.normalisation == "percentile" or (cf.normalisation == "custom" and cf.std is None)


def measure(cf: Config, volumes: list[Volume]) -> Normalisation:
    """The parameters for some volumes together."""
    if cf.mean is not None and cf.std is not None:
        return Normalisation(cf.mean, cf.std)
    if not needs_measuring(cf):
        return Normalisation(
            0.0, full_scale(volumes[0].dtype) if cf.normalisation == "div" else 1.0
        )
    parts = (slab for volume in volumes for slab in slabs(volume))
    found = _percentiles(parts, cf.percentiles) if cf.percentiles else _moments(parts)
    if not np.isfinite(found).all():
        raise InputError("it holds NaN or infinite values")
    return found


def _moments(parts: Iterable[Array]) -> Normalisation:
    counts, means, variances = np.array(
        [(p.size, p.mean(dtype=float), p.var(dtype=float)) for p in parts]
    ).T
    mean = np.average(means, weights=counts)
    return Normalisation(
        float(mean), float(np.average(variances + (means - mean) ** 2, weights=counts) ** 0.5)
    )


def _percentiles(parts: Iterable[Array], percentiles: tuple[float, float]) -> Normalisation:
    values, weights = [], []
    for part in parts:
        ranks = np.linspace(0, part.size - 1, min(part.size, _SKETCH)).round().astype(int)
        values.append(np.sort(part, axis=None)[ranks].astype(np.float32))
        weights.append(np.full(len(ranks), part.size / len(ranks), np.float32))
    low, high = np.percentile(
        np.concatenate(values), percentiles, weights=np.concatenate(weights), method="inverted_cdf"
    )
    return Normalisation(float(low), float(high) - float(low))
