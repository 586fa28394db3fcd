"""Choose how each block is cut from the clip, and where."""

import math
from dataclasses import dataclass

import numpy as np

from patchmill.datasets.video.activity import Activity, Corners, measure
from patchmill.datasets.video.config import Config
from patchmill.datasets.video.cuts import Cut, feasible_cuts
from patchmill.datasets.video.dataset import Dataset
from patchmill.engine.plan import Traits
from patchmill.engine.plans import Plans
from patchmill.loaders import Sampler, Ticket
from patchmill.loaders.samplers.picks import Picks
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import below_each
from patchmill.utils.types import Array


@dataclass(slots=True, kw_only=True)
class Blocks(Picks):
    """Parts of the clip, and what is to be made of each."""

    cuts: list[Cut]
    numbers: Array
    """The place of each cut among the sampler's."""
    boxes: Array
    """`(blocks, 3, 2)`: the start and the stop along each axis."""
    velocities: Array
    """For pans, in pixels a frame along y and x."""


class BlockSampler(Sampler):
    """Epochs of `num_iter_per_epoch` fresh blocks, rounded up to whole batches, for each rank."""

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        (self._case,) = dataset.values()
        self._batch_size = cf.batch_size
        self.length = math.ceil(cf.num_iter_per_epoch / cf.batch_size)
        weights = feasible_cuts(cf, self._case.shape)
        self.cuts, self._totals = list(weights), np.cumsum(list(weights.values()))
        activities: dict[tuple[int, float], Activity] = {}
        for jump in {cut.jump for cut in self.cuts}:
            scales = sorted({cut.scale for cut in self.cuts if cut.jump == jump})
            for scale, found in zip(scales, measure(cf, dataset.frames, jump, scales), strict=True):
                activities[jump, scale] = found
        self.corners = {
            cut: Corners(activities[cut.jump, cut.scale], cut.block) for cut in self.cuts
        }

        # What placing a block takes, with a row for each cut.
        self._maps = [corners.map for corners in self.corners.values()]
        self._cells = np.array([corners.cell for corners in self.corners.values()])
        self._lasts = np.array([corners.last for corners in self.corners.values()])
        self._scales = np.array([[cut.scale] for cut in self.cuts])
        self._jumps = np.array([cut.jump for cut in self.cuts])
        self._extents = np.array([cut.extent for cut in self.cuts])
        self._velocities = np.array([cut.velocity or [(0, 0)] * 2 for cut in self.cuts], float)
        self._traits = [Traits(cut.extent, exact=True) for cut in self.cuts]

    def pass_length(self, shard: Shard) -> int | None:
        return self.length

    def picks(self, ticket: Ticket) -> Blocks:
        rng, count = ticket.rng(), self._batch_size
        chosen = self._totals.searchsorted(rng.random(count) * self._totals[-1], "right")
        numbers, extents = chosen.tolist(), self._extents[chosen]
        starts = np.minimum(self._sample_corners(rng, chosen), self._case.shape - extents)
        lows, highs = self._velocities[chosen].transpose(2, 0, 1)
        return Blocks(
            [self._case] * count,
            Plans.crop(starts, [self._traits[number] for number in numbers]),
            cuts=[self.cuts[number] for number in numbers],
            numbers=chosen,
            boxes=np.array([starts, starts + extents]).transpose(1, 2, 0).copy(),
            velocities=lows + (highs - lows) * rng.random(lows.shape),
        )

    def _sample_corners(self, rng: np.random.Generator, chosen: Array) -> Array:
        """Where blocks of the `chosen` cuts start, in the clip's own voxels."""
        cells, jumps = self._cells[chosen], self._jumps[chosen]
        corners: Array = cells * [self._maps[number].draw(rng) for number in chosen.tolist()]
        corners += below_each(rng, np.minimum(cells, self._lasts[chosen] + 1 - corners))
        corners[:, 0] = corners[:, 0] * jumps + below_each(rng, jumps)
        corners[:, 1:] = corners[:, 1:] / self._scales[chosen]
        return corners
