"""Changes that are strongest at one place, and fade from there as a Gaussian does."""

import functools
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
import scipy

from patchmill.engine.kernels.local import add_separable, blend_separable
from patchmill.engine.kernels.pointwise import apply_gamma, statistics
from patchmill.transforms.intensity.base import ChannelTransform
from patchmill.utils.generators import call_seeded
from patchmill.utils.seeds import uniform
from patchmill.utils.settings import PositiveRange, Probability, Range
from patchmill.utils.types import Array, Shape


class Spot(NamedTuple):
    """A Gaussian's centre as a share of each side, its sigmas in voxels, and the change there."""

    centre: tuple[float, ...]
    sigmas: tuple[float, ...]
    amount: float


class _Weight(NamedTuple):
    """A weight from 0 to 1 in the separable form of the kernels."""

    rows: Array
    columns: Array
    offset: float


@dataclass(repr=False)
class _SpotTransform(ChannelTransform[Spot]):
    """A change that is weighted by a Gaussian.

    Other Parameters
    ----------------
    sigma
        The range of the standard deviation in voxels, or a function of the spatial shape and an
        axis that samples it. Each axis has its own.
    centre
        The range of the centre's place as a share of the side, or such a function.
    """

    _: KW_ONLY
    sigma: PositiveRange | Callable[[Shape, int], float] = (15, 60)
    centre: Range | Callable[[Shape, int], float] = (-0.5, 1.5)
    per_channel: bool = True
    p_per_channel: Probability = 1
    p_per_sample: Probability = 1
    data_key: str = "data"

    def _random_spot(self, rng: np.random.Generator, shape: Shape, amount: float) -> Spot:
        axes = range(len(shape))
        centre = tuple([_sample(rng, self.centre, shape, axis) for axis in axes])
        sigmas = tuple([_sample(rng, self.sigma, shape, axis) for axis in axes])
        return Spot(centre, sigmas, amount)


@dataclass(repr=False)
class BrightnessSpotTransform(_SpotTransform):
    """Add a Gaussian spot, of which a sample may show only a slope.

    Parameters
    ----------
    strength
        The range of what is added where the spot is highest within the sample, in the images'
        units, or a function that samples it. Nothing is added where it is lowest.
    keeps_mean
        Whether to shift the spot to a mean of 0 first.

    Examples
    --------
    >>> lit = BrightnessSpotTransform((2, 2))(data=np.zeros((1, 1, 32, 32)))["data"]
    >>> round(float(lit.max() - lit.min()), 3)
    2.0
    """

    strength: Range | Callable[[], float] = (-0.5, 0.5)
    keeps_mean: bool = False

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Spot:
        return self._random_spot(rng, shape, _sample(rng, self.strength))

    def change_channel(self, source: Array, out: Array, value: Spot, channel: int) -> None:
        rows, columns, offset = _weight(value, source.shape)
        level = float(rows.mean() * columns.mean()) + offset if self.keeps_mean else 0.0
        gain = value.amount / max(level, 1 - level)
        add_separable(source.ravel(), out.ravel(), gain * rows, columns, gain * (offset - level))


@dataclass(repr=False)
class GammaSpotTransform(_SpotTransform):
    """Raise values to a power within a Gaussian spot, on the scale between their extremes.

    Parameters
    ----------
    gamma
        The range of the exponent, or a function that samples it.

    Examples
    --------
    >>> ramp = np.linspace(0, 1, 25).reshape(1, 1, 5, 5)
    >>> darker = GammaSpotTransform((2, 2), centre=(0.4, 0.4))(data=ramp)["data"]
    >>> round(float(darker[0, 0, 2, 2]), 3)
    0.25
    """

    gamma: PositiveRange | Callable[[], float] = (0.3, 3)

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Spot:
        return self._random_spot(rng, shape, _sample(rng, self.gamma))

    def change_channel(self, source: Array, out: Array, value: Spot, channel: int) -> None:
        values = source.ravel()
        raised = np.empty_like(values)
        apply_gamma(values, raised, *statistics(values)[:2], value.amount)
        blend_separable(values, raised, out.ravel(), *_weight(value, source.shape))


def _sample(
    rng: np.random.Generator, setting: tuple[float, float] | Callable[..., float], *place: object
) -> float:
    if callable(setting):
        return call_seeded(functools.partial(setting, *place), rng)
    return uniform(rng, setting)


def _weight(spot: Spot, shape: Shape) -> _Weight:
    """The Gaussian's mass in each voxel, scaled to run from 0 to 1. It is 0 if it is flat."""
    profiles = []
    for centre, sigma, size in zip(spot.centre, spot.sigmas, shape, strict=True):
        edges = np.arange(size + 1) - 0.5
        mass = np.diff(scipy.special.ndtr((edges - centre * size) / sigma))
        profiles.append(mass / (mass.max() or 1))
    rows, columns = functools.reduce(np.outer, profiles[:-1]).ravel(), profiles[-1]
    lowest = rows.min() * columns.min()
    span = rows.max() * columns.max() - lowest
    gain = 1 / span if span else 0.0
    return _Weight((gain * rows).astype("f4"), columns.astype("f4"), float(-gain * lowest))
