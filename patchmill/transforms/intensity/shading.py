"""Smooth changes of brightness across an image."""

import functools
import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from patchmill.engine.kernels.pointwise import multiply_by_power_of_two
from patchmill.engine.kernels.separable import Stencil, apply_stencils
from patchmill.transforms.intensity.base import ChannelTransform, InPlaceTransform
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.seeds import uniform
from patchmill.utils.settings import Natural, NonNegative, Probability, Range
from patchmill.utils.types import Array, Shape


@dataclass(repr=False)
class BiasFieldTransform(ChannelTransform[tuple[float, ...]]):
    """Apply an MRI bias field: multiply by the exponential of a random polynomial.

    Parameters
    ----------
    coefficient_range
        The range of each coefficient. Coordinates run from −1 to 1 across the sample.
    order
        The polynomial's degree. It has all terms up to that.

    Examples
    --------
    >>> field = BiasFieldTransform((1, 1), order=1)(data=np.ones((1, 1, 3, 3)))["data"]
    >>> np.log(field[0, 0]).round().astype(int).tolist()  # 1 + y + x
    [[-1, 0, 1], [0, 1, 2], [1, 2, 3]]
    """

    coefficient_range: Range = (-0.3, 0.3)
    order: Annotated[int, Field(ge=0, le=8)] = 3
    per_channel: bool = True
    p_per_channel: Probability = 1
    p_per_sample: Probability = 1
    data_key: str = "data"

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> tuple[float, ...]:
        terms = math.comb(self.order + len(shape), len(shape))
        return tuple(rng.uniform(*self.coefficient_range, terms).tolist())

    def change_channel(
        self, source: Array, out: Array, value: tuple[float, ...], channel: int
    ) -> None:
        degrees = np.indices([self.order + 1] * source.ndim).sum(axis=0)
        coefficients = np.zeros(degrees.shape, np.float32)
        coefficients[degrees <= self.order] = np.divide(value, math.log(2))
        # A polynomial is separable: along each axis, a weighted sum of its coefficients.
        powers = [_powers(size, self.order) for size in source.shape]
        exponents = apply_stencils(coefficients, powers)
        multiply_by_power_of_two(source.ravel(), exponents.ravel(), out.ravel())


@functools.lru_cache(64)
def _powers(size: int, order: int) -> Stencil:
    exponents = np.arange(order + 1)[:, None]
    return Stencil.of(exponents.repeat(size, 1), np.linspace(-1, 1, size) ** exponents)


@dataclass(repr=False)
class GradationTransform(InPlaceTransform[tuple[float, ...]]):
    """Multiply by a linear ramp from left to right, and by one from top to bottom.

    Parameters
    ----------
    strength
        The gains at the four ends lie within 1 ± this.
    channels
        The channels to change, counted within each image key. None stands for all.

    Examples
    --------
    >>> shaded = GradationTransform(0.5).run({"data": np.ones((1, 1, 4, 4))}, seed=0)["data"]
    >>> steps = np.diff(shaded[0, 0, 0])
    >>> bool(steps[0] != 0), np.allclose(steps, steps[0], atol=1e-6)
    (True, True)
    """

    strength: NonNegative = 0.1
    channels: tuple[Natural, ...] | None = None
    p_per_sample: Probability = 1
    data_key: str = "data"

    axis_order = SLICES_FIRST

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> tuple[float, ...]:
        return tuple([uniform(rng, (1 - self.strength, 1 + self.strength)) for _ in range(4)])

    def change_in_place(self, values: Array, parameters: tuple[float, ...]) -> None:
        left, right, top, bottom = parameters
        height, width = values.shape[-2:]
        gains = np.outer(
            np.linspace(top, bottom, height, dtype="f4"),
            np.linspace(left, right, width, dtype="f4"),
        )
        for channel in range(len(values)) if self.channels is None else self.channels:
            values[channel] *= gains
