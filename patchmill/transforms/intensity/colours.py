"""Transforms across the channels of an image."""

from dataclasses import dataclass

import numpy as np

from patchmill.transforms.intensity.base import InPlaceTransform, IntensityTransform
from patchmill.utils.settings import Probability
from patchmill.utils.types import Array, Shape


@dataclass(repr=False)
class GrayscaleTransform(InPlaceTransform[bool]):
    """Give each of three colour channels their mean. Other images stay as they are.

    Examples
    --------
    >>> orange = np.array([1, 0.5, 0], np.float32).reshape(1, 3, 1, 1)
    >>> GrayscaleTransform()(data=orange)["data"].ravel().tolist()
    [0.5, 0.5, 0.5]
    """

    p_per_sample: Probability = 1
    data_key: str = "data"

    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> bool | None:
        return True if channels >= 3 else None

    def change_in_place(self, values: Array, parameters: bool) -> None:
        if len(values) == 3:
            values[...] = (values[0] + values[1] + values[2]) / 3


@dataclass(repr=False)
class ChannelShuffleTransform(IntensityTransform[tuple[float, ...]]):
    """Put the channels of each sample in a random order.

    Examples
    --------
    >>> channels = np.arange(4, dtype=np.float32).reshape(1, 4, 1, 1)
    >>> order = ChannelShuffleTransform().run({"data": channels}, seed=0)["data"].ravel().tolist()
    >>> order == [0, 1, 2, 3], sorted(order)
    (False, [0.0, 1.0, 2.0, 3.0])
    """

    p_per_sample: Probability = 1
    data_key: str = "data"

    def draw(
        self, rng: np.random.Generator, channels: int, shape: Shape
    ) -> tuple[float, ...] | None:
        return tuple(rng.random(channels).tolist()) if channels > 1 else None

    def change(
        self, source: Array, out: Array, parameters: tuple[float, ...], first_channel: int
    ) -> None:
        order = sorted(range(len(source)), key=parameters[first_channel:].__getitem__)
        # Unlike the default mode, "clip" writes to `out` without a buffer unless the two overlap.
        source.take(order, 0, out, "clip")
