"""Noise."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import FiniteFloat

from patchmill.engine.kernels.noise import add_noise, add_rician_noise, count_photons, scatter
from patchmill.engine.kernels.pointwise import rescale, statistics
from patchmill.transforms.intensity.base import (
    ChannelTransform,
    InPlaceTransform,
    UnitRangeTransform,
    VectorisedChannels,
)
from patchmill.utils.seeds import new_seed, new_seeds, uniform, uniforms
from patchmill.utils.settings import NonNegative, NonNegativeRange, Ordered, Probability
from patchmill.utils.types import Array, Shape


class Noise(NamedTuple):
    """A standard deviation, and the seed of the noise itself. Each channel adds its number."""

    sigma: float
    seed: int


class _NoisePerChannel(VectorisedChannels[Noise], ChannelTransform[Noise]):
    noise_variance: tuple[float, float]

    def draw_values(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[Noise]:
        sigmas = uniforms(rng, self.noise_variance, len(shapes)).tolist()
        return list(map(Noise, sigmas, new_seeds(rng, len(shapes))))


@dataclass(repr=False)
class GaussianNoiseTransform(_NoisePerChannel):
    """Add white Gaussian noise.

    Parameters
    ----------
    noise_variance
        The range of the noise's standard deviation, in the image's units. As in batchgenerators, it
        is not a variance.
    per_channel
        Whether each channel gets its own standard deviation. The noise itself always differs.

    Examples
    --------
    >>> noise = GaussianNoiseTransform((2, 2)).run({"data": np.zeros((1, 1, 99, 99))}, seed=0)
    >>> round(float(noise["data"].std()), 1)
    2.0
    """

    noise_variance: NonNegativeRange = (0, 0.1)
    p_per_sample: Probability = 1
    p_per_channel: Probability = 1
    per_channel: bool = False
    data_key: str = "data"

    def change_channel(self, source: Array, out: Array, value: Noise, channel: int) -> None:
        add_noise(source.ravel(), out.ravel(), 0.0, value.sigma**2, 0.0, value.seed + channel)


@dataclass(repr=False)
class RicianNoiseTransform(_NoisePerChannel):
    """Add Rician noise, the noise of MR magnitude images. Negative values stay negative.

    Parameters
    ----------
    noise_variance
        The range of the standard deviation of the real and the imaginary part, in the image's
        units. As in batchgenerators, it is not a variance.
    label_key
        Has no effect. batchgenerators' class takes it.
    per_channel
        Whether each channel gets its own standard deviation. The noise itself always differs.

    Examples
    --------
    Air gets a mean of σ · √(π / 2):

    >>> air = RicianNoiseTransform((4, 4)).run({"data": np.zeros((1, 1, 200, 200))}, seed=0)
    >>> round(float(air["data"].mean()), 1)
    5.0
    """

    noise_variance: NonNegativeRange = (0, 0.1)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 1
    _: KW_ONLY
    p_per_channel: Probability = 1
    per_channel: bool = False

    def change_channel(self, source: Array, out: Array, value: Noise, channel: int) -> None:
        add_rician_noise(source.ravel(), out.ravel(), value.sigma, value.seed + channel)


@dataclass(repr=False)
class ClippedNoiseTransform(UnitRangeTransform[Noise]):
    """Add Gaussian noise of a fixed mean and variance, and clip to [0, 1].

    Parameters
    ----------
    mean, variance
        Those of the noise, on the scale from 0 to 1.
    like_image
        Use each channel's own mean instead, and its variance times 0.9 to 1.1.

    Examples
    --------
    >>> grey = np.full((1, 1, 32, 32), 0.5)
    >>> noisy = ClippedNoiseTransform(variance=1).run({"data": grey}, seed=0)["data"]
    >>> float(noisy.min()), float(noisy.max())
    (0.0, 1.0)
    """

    mean: FiniteFloat = 0
    variance: NonNegative = 0.05
    like_image: bool = False
    by_extremes: bool = False
    p_per_sample: Probability = 1
    data_key: str = "data"
    _: KW_ONLY
    keep_excess: bool = False

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> Noise:
        variance = uniform(rng, (0.9, 1.1)) if self.like_image else self.variance
        return Noise(variance**0.5, new_seed(rng))

    def change_unit_range(self, values: Array, parameters: Noise, first_channel: int) -> None:
        for number, channel in enumerate(values.reshape(len(values), -1), first_channel):
            mean, unit = statistics(channel)[2:] if self.like_image else (self.mean, 1.0)
            variance = (unit * parameters.sigma) ** 2
            add_noise(channel, channel, float(mean), variance, 0.0, parameters.seed + number)
            rescale(channel, channel, 1.0, 0.0, 0.0, 1.0)


@dataclass(repr=False)
class PoissonNoiseTransform(UnitRangeTransform[int]):
    """Add shot noise: `Poisson(x · L) / L`, clipped to [0, 1].

    L is the number of distinct values in the sample, rounded up to a power of two.

    Examples
    --------
    >>> four_levels = np.tile([0.1, 0.3, 0.6, 0.9], (1, 1, 50, 1))
    >>> counted = PoissonNoiseTransform().run({"data": four_levels}, seed=0)["data"]
    >>> np.unique(counted).tolist()
    [0.0, 0.25, 0.5, 0.75, 1.0]
    """

    by_extremes: bool = False
    p_per_sample: Probability = 1
    data_key: str = "data"
    _: KW_ONLY
    keep_excess: bool = False

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> int:
        return new_seed(rng)

    def change_unit_range(self, values: Array, parameters: int, first_channel: int) -> None:
        levels = 2 ** (len(np.unique(values)) - 1).bit_length()
        flat = values.ravel()
        count_photons(flat, flat, float(levels), parameters + first_channel)
        rescale(flat, flat, 1.0, 0.0, 0.0, 1.0)


@dataclass(repr=False)
class SaltAndPepperTransform(UnitRangeTransform[int]):
    """Set random values to 1 (salt) or 0 (pepper), in each channel apart.

    Parameters
    ----------
    amount
        The probability that a value is replaced.
    proportion
        The share of salt among those.

    Examples
    --------
    >>> grey = np.full((1, 1, 200, 200), 0.5)
    >>> noisy = SaltAndPepperTransform(0.4, 0.25).run({"data": grey}, seed=0)["data"]
    >>> [round(float(np.mean(noisy == value)), 1) for value in (1, 0)]
    [0.1, 0.3]
    """

    amount: Probability = 0.05
    proportion: Probability = 0.5
    by_extremes: bool = False
    p_per_sample: Probability = 1
    data_key: str = "data"
    _: KW_ONLY
    keep_excess: bool = False

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> int:
        return new_seed(rng)

    def change_unit_range(self, values: Array, parameters: int, first_channel: int) -> None:
        chances = float(self.amount), float(self.proportion)
        scatter(values.reshape(1, -1), *chances, parameters + first_channel)


@dataclass(repr=False)
class PixelDropoutTransform(InPlaceTransform[tuple[float, int]]):
    """Set random pixels to zero, in all channels together.

    Parameters
    ----------
    rate
        The range of the probability that a pixel is dropped.

    Examples
    --------
    >>> dropped = PixelDropoutTransform((0.3, 0.3)).run({"data": np.ones((1, 2, 99, 99))}, seed=0)
    >>> round(float(dropped["data"].mean()), 1)
    0.7
    """

    rate: Annotated[tuple[Probability, Probability], Ordered] = (0, 0.2)
    p_per_sample: Probability = 1
    data_key: str = "data"

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> tuple[float, int]:
        return uniform(rng, self.rate), new_seed(rng)

    def change_in_place(self, values: Array, parameters: tuple[float, int]) -> None:
        rate, seed = parameters
        scatter(values.reshape(len(values), -1), float(rate), 0.0, seed)
