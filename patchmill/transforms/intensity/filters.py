"""Filters over a voxel's neighbours along all axes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from patchmill.engine.kernels.box_median import box_median
from patchmill.engine.kernels.local import sharpen
from patchmill.engine.kernels.pointwise import rescale, statistics
from patchmill.transforms.intensity.base import ChannelTransform
from patchmill.utils.seeds import between, uniform
from patchmill.utils.settings import NonNegativeRange, Ordered, Plain, Probability
from patchmill.utils.types import Array, Shape

_Side = Annotated[int, Field(ge=1, le=15)]


@dataclass(repr=False)
class BoxMedianTransform(ChannelTransform[int]):
    """The median over a square, or in a volume over a cube, as `scipy.ndimage` takes it.

    Parameters
    ----------
    side
        The least and the greatest side, in voxels, up to 15. An even one has no centre, and moves
        the image by half a voxel towards higher indices.

    Examples
    --------
    >>> speck = np.zeros((1, 1, 5, 5, 5))
    >>> speck[..., 2, 2, 2] = 1
    >>> float(BoxMedianTransform((3, 3))(data=speck)["data"].max())
    0.0
    """

    side: Annotated[tuple[_Side, _Side], Ordered, Plain] = (2, 7)
    per_channel: bool = True
    p_per_channel: Probability = 1
    p_per_sample: Probability = 1
    data_key: str = "data"

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> int:
        return between(rng, self.side)

    def change_channel(self, source: Array, out: Array, value: int, channel: int) -> None:
        box_median(source, value, out)


@dataclass(repr=False)
class LaplacianSharpenTransform(ChannelTransform[float]):
    """Sharpen by adding to each voxel how far it exceeds each of its direct neighbours.

    Parameters
    ----------
    strength
        The range of the factor on that sum.
    preserve_range
        Whether to clip a channel to the range that it had.

    Examples
    --------
    >>> edge = np.array([[[[0, 0, 1, 1]] * 2]])
    >>> LaplacianSharpenTransform((0.5, 0.5))(data=edge)["data"][0, 0, 0].tolist()
    [0.0, -0.5, 1.5, 1.0]
    """

    strength: NonNegativeRange = (0.1, 1)
    preserve_range: bool = False
    per_channel: bool = True
    p_per_channel: Probability = 1
    p_per_sample: Probability = 1
    data_key: str = "data"

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> float:
        return uniform(rng, self.strength)

    def change_channel(self, source: Array, out: Array, value: float, channel: int) -> None:
        extremes = statistics(source.ravel())[:2] if self.preserve_range else None
        sharpen(source, value, out)
        if extremes:
            rescale(out.ravel(), out.ravel(), 1.0, 0.0, *extremes)
