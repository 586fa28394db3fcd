"""What planning needs to know about one scan."""

import math
import re

import numpy as np
from pydantic import BaseModel, ConfigDict

from patchmill.readers.medical.grids import upright
from patchmill.readers.medical.images import Image
from patchmill.readers.medical.raw import RawScan, box_around
from patchmill.utils.distributions import Moments, Sketch, thinned
from patchmill.utils.store.quantisation import require_finite
from patchmill.utils.types import Array

_RANKS, _SAMPLES = 2**14, 2**20
_AIR = (-1100, -850)
_LEAST_AIR = 0.005
_MODALITIES = {
    "CT": "ct|ctres|cta|cect|ncct|cbct",
    "PET": "pe?t|suv",
    "MR": "mri?|mra|t[12][a-z]{0,3}|flair|pd|dwi|adc|hbv|swi",
}


class _Measured(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Distribution(_Measured):
    """A sample of a scan's values. Its weights add up to 1, so that all scans count alike."""

    values: list[float]
    weights: list[float]
    mean: float
    variance: float

    @classmethod
    def of(cls, values: Array) -> "Distribution":
        """Summarise a vector that is not empty."""
        sample = thinned(values, _SAMPLES)
        sketch, moments = Sketch.of(sample, _RANKS), Moments.of(sample)
        return cls(
            values=sketch.values.tolist(),
            weights=(sketch.weights / sample.size).tolist(),
            mean=moments.mean,
            variance=moments.variance,
        )

    @property
    def sketch(self) -> Sketch:
        """For percentiles."""
        return Sketch(np.array(self.values), np.array(self.weights))

    @property
    def moments(self) -> Moments:
        """For the mean and the deviation."""
        return Moments(1, self.mean, self.variance)


class ChannelMeasurement(_Measured):
    """One channel of a scan. Only one that may be a CT has distributions."""

    modality: str
    """What its file, its name or else its values say: "CT", "MR", "PET", "picture" or nothing."""
    filled_share: float
    """The share of the scan that lies in the box around the non-zero region."""
    whole: Distribution | None = None
    foreground: Distribution | None = None


class Measurement(_Measured):
    """One scan, with axes toward posterior, left and superior."""

    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    channels: list[ChannelMeasurement]
    covered: list[tuple[int, int, int]]
    """The items of `RawScan.covered`."""


def measure(scan: RawScan, names: list[str], all_as_ct: bool) -> Measurement:
    """Measure a scan. `names` are those that the data set gives to its channels, if any."""
    grid = upright(scan.channels[0].grid)
    channels = []
    for number, image in enumerate(scan.channels):
        require_finite([image.values.min(), image.values.max()])
        sample = _measured_values(image, thinned(image.values, _SAMPLES))
        name = names[number] if len(names) == len(scan.channels) else image.name
        modality = modality_of(image.modality) or modality_of(name) or _by_values(sample)
        found = ChannelMeasurement(modality=modality, filled_share=_filled_share(scan, number))
        if all_as_ct or modality == "CT" or (not modality and sample.min() < 0):
            found.whole = Distribution.of(sample)
            foreground = scan.foreground_values(number)
            found.foreground = Distribution.of(foreground) if foreground.size else None
        channels.append(found)
    return Measurement(
        shape=grid.shape,
        spacing=grid.steps,
        channels=channels,
        covered=[(*pair, count) for pair, count in scan.covered.items()],
    )


def modality_of(name: str) -> str:
    """The modality that a channel's name or DICOM's code stands for, or an empty string.

    >>> [modality_of(name) for name in ("CT venous", "PT", "t1ce", "0000", "picture")]
    ['CT', 'PET', 'MR', '', 'picture']
    """
    words = re.findall("[a-z0-9]+", name.casefold())
    for modality, pattern in (_MODALITIES | {"picture": "picture"}).items():
        if any(re.fullmatch(pattern, word) for word in words):
            return modality
    return ""


def _filled_share(scan: RawScan, channel: int) -> float:
    box = box_around(scan.nonzero(channel))
    if box is None:
        return 1
    return math.prod(part.stop - part.start for part in box) / scan.channels[channel].values.size


def _measured_values(image: Image, values: Array) -> Array:
    if image.padding is None:
        return values
    measured: Array = values[values > image.padding]
    return measured if measured.size else values


def _by_values(sample: Array) -> str:
    """Only CT has much at the value of air. Phase images have as much at its negative."""
    air = np.mean((sample >= _AIR[0]) & (sample <= _AIR[1]))
    opposite = np.mean((sample <= -_AIR[0]) & (sample >= -_AIR[1]))
    return "CT" if air >= max(_LEAST_AIR, 2 * opposite) else ""
