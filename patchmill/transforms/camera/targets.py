"""What a denoiser learns a burst from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import require
from patchmill.transforms.base import RandomTransform
from patchmill.transforms.transposition import SLICES_FIRST, Transposition
from patchmill.utils.seeds import below
from patchmill.utils.types import Array


@dataclass(repr=False)
class BurstTargetsTransform(RandomTransform[int]):
    """Finish a simulated burst: expose the clean `target`, add a `noise_map`, clip, and crop.

    It needs the `exposure` and `noise_levels` of earlier stages, and crops two rows and two columns
    off. `vis_exposure` holds the stops that undo the exposure that is left.

    Parameters
    ----------
    correct_exposure
        Undo the exposure in `data`, instead of applying it to `target`.
    blind
        Leave out `noise_map`, the standard deviation of the noise in each pixel of frame 0.
    append_noise_map
        Append the noise map to `data` as one more frame.
    phase
        Where in the Bayer pattern the crop starts: at row `phase // 2` and column `phase % 2`. With
        None it is random.

    Examples
    --------
    >>> from patchmill.transforms import Compose, ExposureTransform, SensorNoiseTransform
    >>> camera = Compose([ExposureTransform(-1), SensorNoiseTransform(), BurstTargetsTransform()])
    >>> batch = camera(data=np.ones((1, 3, 4, 10, 10)), target=np.ones((1, 3, 10, 10)))
    >>> batch["data"].shape, batch["noise_map"].shape, float(batch["target"].max())
    ((1, 3, 4, 8, 8), (1, 3, 8, 8), 0.5)
    """

    correct_exposure: bool = False
    blind: bool = False
    append_noise_map: bool = False
    phase: Literal[0, 1, 2, 3] | None = None

    data_key = "data"
    axis_order = SLICES_FIRST

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[int | None]:
        return [below(rng, 4) if self.phase is None else self.phase for _ in draft.shapes("data")]

    def apply(self, draft: Draft, drawn: Sequence[int | None]) -> None:
        batch = draft.resolve()
        in_plane = Transposition.between(batch.get("axes") or SLICES_FIRST, SLICES_FIRST, 2)
        data = self.transposition.view(draft.read("data"))
        target = in_plane.view(draft.read("target"))
        if data.ndim != 5 or target.shape != data[:, :, 0].shape:
            raise ValueError(
                f"'data' {data.shape} must be bursts of the images in 'target' {target.shape}"
            )
        stops = require(batch, "exposure")
        gain = np.exp2(stops).reshape(-1, 1, 1, 1)
        read, shot = require(batch, "noise_levels").T.reshape(2, -1, 1, 1, 1)
        noise_map = np.sqrt(read**2 + shot**2 * data[:, :, 0].clip(0))
        if self.correct_exposure:
            data, noise_map = data / gain[..., None], noise_map / gain
        else:
            target = (target * gain).clip(0, 1)
        data = data.clip(0, 1)
        if self.append_noise_map:
            data = np.concatenate([data, noise_map[:, :, None]], axis=2)

        draft.put("data", _crop(draft, data, drawn, self.transposition))
        draft.put("target", _crop(draft, target, drawn, in_plane))
        if not self.blind:
            draft.put("noise_map", _crop(draft, noise_map, drawn, in_plane))
        to_undo = np.zeros_like(stops) if self.correct_exposure else -stops
        batch["vis_exposure"] = to_undo[:, None]


def _crop(
    draft: Draft, array: Array, phases: Sequence[int | None], transposition: Transposition
) -> Array:
    """Take two rows and two columns off, and return to the batch's order of axes."""
    height, width = array.shape[-2] - 2, array.shape[-1] - 2
    shape = transposition.inverse().permute((*array.shape[2:-2], height, width))
    cropped = draft.allocate((*array.shape[:2], *shape), np.dtype(np.float32))
    for out, sample, phase in zip(transposition.view(cropped), array, phases, strict=True):
        row, column = divmod(phase or 0, 2)
        out[...] = sample[..., row : row + height, column : column + width]
    return cropped
