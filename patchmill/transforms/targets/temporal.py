"""Transforms along time."""

from dataclasses import dataclass

import numpy as np

from patchmill.engine import stencils
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.transforms.base import Transform
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Axis, Count


@dataclass(repr=False)
class ReduceFrameRateTransform(Transform):
    """Put `input_key` with `factor` times fewer frames under `output_key`.

    Under `full_exposure` each group of frames is averaged, and otherwise its first is kept. An
    incomplete last group is dropped.
    """

    factor: Count = 2
    full_exposure: bool = True
    axis: Axis = 0
    input_key: str = "target"
    output_key: str = "data"

    def process(self, draft: Draft, seed: Seed) -> None:
        frames = np.ascontiguousarray(draft.read(self.input_key), np.float32)
        shape = list(frames.shape)
        if self.axis + 2 >= len(shape) or shape[self.axis + 2] < self.factor:
            raise ValueError(
                f"shape {frames.shape} has no {self.factor} frames along spatial axis {self.axis}"
            )
        reduction = stencils.grouping(shape[self.axis + 2], self.factor, self.full_exposure)
        shape[self.axis + 2] //= self.factor
        out = draft.allocate(tuple(shape), frames.dtype)
        draft.put(
            self.output_key,
            apply_stencils(frames, [reduction, *[None] * (len(shape) - 3 - self.axis)], out),
        )
