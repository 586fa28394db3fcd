"""Transforms along time."""

from dataclasses import dataclass

import numpy as np

from patchmill.engine import stencils
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.separable import Stencil, apply_stencils
from patchmill.transforms.base import Transform
from patchmill.transforms.transposition import SLICES_FIRST, Transposition
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Axis, Count


@dataclass(repr=False)
class ReduceFrameRateTransform(Transform):
    """Put `input_key` with `factor` times fewer frames under `output_key`.

    Parameters
    ----------
    factor
        The number of frames in a group. An incomplete last group is dropped.
    full_exposure
        Average each group of frames. Otherwise its first is kept.
    axis
        The spatial axis of time: by default where the batch's `axes` say, or else the first.
    input_key, output_key
        The keys of the clip and of the slower one.

    Examples
    --------
    >>> frames = np.arange(4).reshape(1, 1, 4, 1, 1)
    >>> ReduceFrameRateTransform()(target=frames)["data"].ravel().tolist()
    [0.5, 2.5]
    """

    factor: Count = 2
    full_exposure: bool = True
    axis: Axis | None = None
    input_key: str = "target"
    output_key: str = "data"

    def process(self, draft: Draft, seed: Seed) -> None:
        frames = np.ascontiguousarray(draft.read(self.input_key), np.float32)
        shape = list(frames.shape[2:])
        axis = self._frame_axis(draft.batch.get("axes"), len(shape))
        if axis >= len(shape) or shape[axis] < self.factor:
            raise ValueError(
                f"shape {frames.shape} has no {self.factor} frames along spatial axis {axis}"
            )
        per_axis: list[Stencil | None] = [None] * len(shape)
        per_axis[axis] = stencils.grouping(shape[axis], self.factor, self.full_exposure)
        shape[axis] //= self.factor
        out = draft.allocate((*frames.shape[:2], *shape), frames.dtype)
        draft.put(self.output_key, apply_stencils(frames, per_axis, out))

    def _frame_axis(self, axes: str | None, dim: int) -> int:
        if self.axis is not None:
            return self.axis
        if axes is None:
            return 0
        return Transposition.between(axes, SLICES_FIRST, dim).permute(range(dim))[0]
