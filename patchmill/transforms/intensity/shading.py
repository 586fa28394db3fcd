"""Smooth changes of brightness across an image."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from patchmill.transforms.intensity.base import ChannelTransform
from patchmill.transforms.kernels.pointwise import multiply_by_power_of_two
from patchmill.transforms.kernels.separable import Stencil, apply_stencils
from patchmill.utils.settings import Probability, Range
from patchmill.utils.types import Array, Shape


@dataclass(repr=False)
class BiasFieldTransform(ChannelTransform[tuple[float, ...]]):
    """The uneven sensitivity of MR coils: multiply by the exponential of a random polynomial.

    The polynomial has all terms up to `order`, in coordinates from −1 to 1 across the sample.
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
        exponents = np.arange(self.order + 1)[:, None]
        powers = [
            Stencil.of(exponents.repeat(size, 1), np.linspace(-1, 1, size) ** exponents)
            for size in source.shape
        ]
        multiply_by_power_of_two(
            source.ravel(), apply_stencils(coefficients, powers).ravel(), out.ravel()
        )
