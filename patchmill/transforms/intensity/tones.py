"""Brightness, contrast and gamma."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
from pydantic import FiniteFloat

from patchmill.engine.kernels.batches import gamma_rows, rescale_rows, stretch_rows
from patchmill.engine.kernels.pointwise import UNBOUNDED, apply_gamma, rescale
from patchmill.transforms.intensity.base import (
    NumberPerChannel,
    RowTransform,
    UnitRangeTransform,
)
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.generators import call_seeded
from patchmill.utils.seeds import factors_around_one, log_uniform, uniform, uniforms
from patchmill.utils.settings import (
    Natural,
    NonNegative,
    NonNegativeRange,
    PositiveRange,
    Probability,
    Range,
)
from patchmill.utils.types import Array, Shape


@dataclass(repr=False)
class BrightnessTransform(NumberPerChannel, RowTransform[float]):
    """Shift the brightness by adding a normally distributed number.

    Parameters
    ----------
    mu, sigma
        Its mean and its standard deviation, in the image's units.

    Examples
    --------
    >>> BrightnessTransform(2, 0)(data=np.array([[[[0.0, 1.0]]]]))["data"].ravel().tolist()
    [2.0, 3.0]
    """

    mu: FiniteFloat
    sigma: NonNegative
    per_channel: bool = True
    data_key: str = "data"
    p_per_sample: Probability = 1
    p_per_channel: Probability = 1

    def draw_numbers(self, rng: np.random.Generator, count: int) -> Array:
        return rng.normal(self.mu, self.sigma, count)

    def change_rows(self, sources: Array, outs: Array, rows: Array, values: list[float]) -> None:
        rescale_rows(sources, outs, rows, np.ones(len(rows)), np.array(values, float))


@dataclass(repr=False)
class BrightnessMultiplicativeTransform(NumberPerChannel, RowTransform[float]):
    """Scale the brightness by a random factor.

    Parameters
    ----------
    multiplier_range
        The range of the factor, which is sampled uniformly.

    Examples
    --------
    >>> image = np.array([[[[1.0, 2.0]]]])
    >>> BrightnessMultiplicativeTransform((3, 3))(data=image)["data"].ravel().tolist()
    [3.0, 6.0]
    """

    multiplier_range: Range = (0.5, 2)
    per_channel: bool = True
    data_key: str = "data"
    p_per_sample: Probability = 1
    _: KW_ONLY
    p_per_channel: Probability = 1

    def draw_numbers(self, rng: np.random.Generator, count: int) -> Array:
        return uniforms(rng, self.multiplier_range, count)

    def change_rows(self, sources: Array, outs: Array, rows: Array, values: list[float]) -> None:
        rescale_rows(sources, outs, rows, np.array(values, float), np.zeros(len(rows)))


@dataclass(repr=False)
class ContrastAugmentationTransform(NumberPerChannel, RowTransform[float]):
    """Change the contrast by stretching each channel about its mean.

    Parameters
    ----------
    contrast_range
        The range of the factor, or a function that returns one. If the range spans 1, each side of
        1 is equally likely.
    preserve_range
        Clip each channel to its old minimum and maximum.

    Examples
    --------
    >>> image = np.array([[[[0.0, 2.0, 4.0, 6.0]]]])
    >>> ContrastAugmentationTransform((2, 2))(data=image)["data"].ravel().tolist()
    [0.0, 1.0, 5.0, 6.0]
    """

    contrast_range: NonNegativeRange | Callable[[], float] = (0.75, 1.25)
    preserve_range: bool = True
    per_channel: bool = True
    data_key: str = "data"
    p_per_sample: Probability = 1
    p_per_channel: Probability = 1

    def draw_numbers(self, rng: np.random.Generator, count: int) -> Array:
        if callable(self.contrast_range):
            return np.array([call_seeded(self.contrast_range, rng) for _ in range(count)])
        return factors_around_one(rng, self.contrast_range, count)

    def change_rows(self, sources: Array, outs: Array, rows: Array, values: list[float]) -> None:
        stretch_rows(sources, outs, rows, np.array(values, float), self.preserve_range)


class Gamma(NamedTuple):
    """An exponent, and whether mean and deviation are restored afterwards."""

    gamma: float
    retains_stats: bool


@dataclass(repr=False)
class GammaTransform(RowTransform[Gamma]):
    """Apply a gamma curve: raise values to a power, between their minimum and their maximum.

    Parameters
    ----------
    gamma_range
        The range of the exponent. If it spans 1, each side of 1 is equally likely.
    invert_image
        Apply the curve to the negated image, so that it runs from the maximum down.
    per_channel
        Whether each channel has its own exponent, extremes and statistics.
    retain_stats
        Restore the mean and the standard deviation afterwards. A function decides anew each time.

    Examples
    --------
    >>> image = np.array([[[[0.0, 50.0, 100.0]]]])
    >>> GammaTransform((2, 2))(data=image)["data"].round().ravel().tolist()
    [0.0, 25.0, 100.0]
    """

    gamma_range: PositiveRange = (0.5, 2)
    invert_image: bool = False
    per_channel: bool = False
    data_key: str = "data"
    retain_stats: bool | Callable[[], bool] = False
    p_per_sample: Probability = 1

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> tuple[Gamma, ...]:
        return self.draws(rng, channels, [shape])[0]

    def draws(
        self, rng: np.random.Generator, channels: int, shapes: Sequence[Shape]
    ) -> list[tuple[Gamma, ...]]:
        size = len(shapes), channels if self.per_channel else 1
        gammas = factors_around_one(rng, self.gamma_range, size).tolist()
        return [tuple([Gamma(gamma, self._retains(rng)) for gamma in own]) for own in gammas]

    def change_rows(self, sources: Array, outs: Array, rows: Array, values: list[Gamma]) -> None:
        gammas, retains_stats = zip(*values, strict=True)
        gamma_rows(
            sources, outs, rows, np.array(gammas, float), np.array(retains_stats), self.invert_image
        )

    def _retains(self, rng: np.random.Generator) -> bool:
        if callable(self.retain_stats):
            return bool(call_seeded(self.retain_stats, rng))
        return self.retain_stats


class Tone(NamedTuple):
    """`(x · gain + offset) ** gamma`."""

    gain: float
    offset: float
    gamma: float


@dataclass(repr=False)
class ToneTransform(UnitRangeTransform[tuple[Tone, ...]]):
    """Change brightness, contrast and gamma of values from 0 to 1 in one step.

    The result is `(x · (1 + d · contrast) + d · brightness) ** gamma`.

    Parameters
    ----------
    brightness
        The range of the offset, on the scale from 0 to 1.
    contrast
        The range of the gain's difference from 1.
    gamma
        The range of the exponent.
    damping
        The range of d.
    log_gamma
        Sample gamma log-uniformly.
    clip
        Clip to [0, 1] before the power.
    per_slice
        Sample anew for each slice of a volume.
    channels
        The channels to change. None stands for all.

    Examples
    --------
    >>> tone = ToneTransform(brightness=(0.25, 0.25), contrast=(1, 1), clip=True)
    >>> tone(data=np.array([[[[0, 0.25, 0.5]]]]))["data"].ravel().tolist()
    [0.25, 0.75, 1.0]
    """

    brightness: Range = (0, 0)
    contrast: Range = (0, 0)
    gamma: PositiveRange = (1, 1)
    damping: Range = (1, 1)
    log_gamma: bool = False
    clip: bool = False
    per_slice: bool = False
    channels: tuple[Natural, ...] | None = None
    by_extremes: bool = False
    p_per_sample: Probability = 1
    data_key: str = "data"
    _: KW_ONLY
    keep_excess: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.axis_order = SLICES_FIRST if self.per_slice else None

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> tuple[Tone, ...]:
        count = shape[0] if self.per_slice and len(shape) == 3 else 1
        return tuple([self._random_tone(rng) for _ in range(count)])

    def change_unit_range(
        self, values: Array, parameters: tuple[Tone, ...], first_channel: int
    ) -> None:
        bounds = (0.0, 1.0) if self.clip else UNBOUNDED
        for number, channel in enumerate(values, first_channel):
            if self.channels is not None and number not in self.channels:
                continue
            for part, tone in zip(channel.reshape(len(parameters), -1), parameters, strict=True):
                if self.clip or tone.gain != 1 or tone.offset:
                    rescale(part, part, tone.gain, tone.offset, *bounds)
                if tone.gamma != 1:
                    apply_gamma(part, part, 0.0, 1.0, tone.gamma)

    def _random_tone(self, rng: np.random.Generator) -> Tone:
        damping = uniform(rng, self.damping)
        gamma = log_uniform(rng, self.gamma) if self.log_gamma else uniform(rng, self.gamma)
        gain = 1 + damping * uniform(rng, self.contrast)
        return Tone(gain, damping * uniform(rng, self.brightness), gamma)
