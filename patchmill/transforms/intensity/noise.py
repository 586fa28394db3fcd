"""Additive noise."""

from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np

from patchmill.transforms.intensity.base import ChannelTransform
from patchmill.transforms.kernels.noise import add_noise, add_rician_noise
from patchmill.utils.seeds import new_seed, uniform
from patchmill.utils.settings import NonNegativeRange, Probability
from patchmill.utils.types import Array, Shape


class Noise(NamedTuple):
    """A standard deviation, and the seed of the noise itself. Each channel adds its number."""

    sigma: float
    seed: int


@dataclass(repr=False)
class GaussianNoiseTransform(ChannelTransform[Noise]):
    """Add white noise. As in batchgenerators, `noise_variance` bounds its standard deviation."""

    noise_variance: NonNegativeRange = (0, 0.1)
    p_per_sample: Probability = 1
    p_per_channel: Probability = 1
    per_channel: bool = False
    data_key: str = "data"

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Noise:
        return Noise(uniform(rng, self.noise_variance), new_seed(rng))

    def change_channel(self, source: Array, out: Array, value: Noise, channel: int) -> None:
        add_noise(source.ravel(), out.ravel(), 0.0, value.sigma**2, 0.0, value.seed + channel)


@dataclass(repr=False)
class RicianNoiseTransform(ChannelTransform[Noise]):
    """The noise of MR magnitude images. Negative values stay negative.

    As in batchgenerators, `noise_variance` bounds the standard deviation. `label_key` is unused.
    """

    noise_variance: NonNegativeRange = (0, 0.1)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 1
    _: KW_ONLY
    p_per_channel: Probability = 1
    per_channel: bool = False

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Noise:
        return Noise(uniform(rng, self.noise_variance), new_seed(rng))

    def change_channel(self, source: Array, out: Array, value: Noise, channel: int) -> None:
        add_rician_noise(source.ravel(), out.ravel(), value.sigma, value.seed + channel)
