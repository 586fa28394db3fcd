"""Flatten boxes, channel by channel."""

from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np

from patchmill.transforms.intensity.base import ChannelTransform
from patchmill.transforms.occlusion.regions import random_box
from patchmill.utils.regions import Region
from patchmill.utils.seeds import between, uniform
from patchmill.utils.settings import CountRange, Plain, Probability, Range, per_axis
from patchmill.utils.types import Array, Shape


class Blank(NamedTuple):
    """A box, and the value to fill it with. None stands for its mean."""

    box: Region
    fill: float | None


@dataclass(repr=False)
class BlankBoxesTransform(ChannelTransform[tuple[Blank, ...]]):
    """Replace boxes by their own mean, so that their detail is lost. Each channel has its own.

    Parameters
    ----------
    sides
        The least and the greatest side in voxels, or such a pair for each axis of the array. Each
        axis has its own.
    count
        The least and the greatest number of boxes.
    fill
        "mean", or the range of a value to sample for each box.

    Examples
    --------
    >>> BlankBoxesTransform((2, 2))(data=np.array([[[[0, 1], [2, 5]]]]))["data"].tolist()
    [[[[2.0, 2.0], [2.0, 2.0]]]]
    """

    sides: Annotated[CountRange | tuple[CountRange, ...], Plain] = (8, 32)
    count: CountRange = (1, 4)
    fill: Literal["mean"] | Range = "mean"
    p_per_channel: Probability = 1
    p_per_sample: Probability = 1
    data_key: str = "data"

    per_channel = True

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> tuple[Blank, ...]:
        is_per_axis = isinstance(self.sides[0], tuple)
        given = self.sides if is_per_axis else [self.sides] * len(shape)
        ranges = per_axis(given, len(shape), "sides")
        blanks = []
        for _ in range(between(rng, self.count)):
            box = random_box(rng, shape, [between(rng, bounds) for bounds in ranges])
            blanks.append(Blank(box, None if self.fill == "mean" else uniform(rng, self.fill)))
        return tuple(blanks)

    def change_channel(
        self, source: Array, out: Array, value: tuple[Blank, ...], channel: int
    ) -> None:
        if out is not source:
            out[...] = source
        for box, fill in value:
            out[box] = out[box].mean() if fill is None else fill
