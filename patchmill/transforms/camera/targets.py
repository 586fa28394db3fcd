"""What a denoiser learns a burst from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import require
from patchmill.transforms.base import RandomTransform
from patchmill.utils.seeds import below


@dataclass(repr=False)
class BurstTargetsTransform(RandomTransform[int]):
    """The last step of a camera: expose the clean `target`, add `noise_map`, clip, and crop.

    It needs the `exposure` and `noise_levels` of earlier stages. Two rows and two columns go, in a
    way that gives each of the four phases of the mosaic a turn unless `phase` is set.

    Parameters
    ----------
    correct_exposure
        Undo the exposure in `data`, instead of giving it to `target`.
    blind, append_noise_map
        Leave out the noise map, or make it one more frame of `data`.
    """

    correct_exposure: bool = False
    blind: bool = False
    append_noise_map: bool = False
    phase: Literal[0, 1, 2, 3] | None = None

    def draw_all(self, draft: Draft, rng: np.random.Generator) -> Sequence[int | None]:
        return [below(rng, 4) if self.phase is None else self.phase for _ in draft.shapes("data")]

    def apply(self, draft: Draft, drawn: Sequence[int | None]) -> None:
        data, target, batch = draft.read("data"), draft.read("target"), draft.batch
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

        height, width = (side - 2 for side in target.shape[2:])
        for key, array in (
            {"data": data, "target": target} | ({} if self.blind else {"noise_map": noise_map})
        ).items():
            cropped = draft.allocate((*array.shape[:-2], height, width), np.dtype(np.float32))
            for out, sample, phase in zip(cropped, array, drawn, strict=True):
                row, column = divmod(phase or 0, 2)
                out[...] = sample[..., row : row + height, column : column + width]
            draft.put(key, cropped)
        batch["vis_exposure"] = (0 * stops if self.correct_exposure else -stops)[:, None]
