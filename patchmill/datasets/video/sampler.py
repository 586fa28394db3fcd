"""Choose how each block is cut from the clip, and where."""

import math
from dataclasses import dataclass

import numpy as np

from patchmill.datasets.video.activity import Activity, Corners, measure
from patchmill.datasets.video.config import Config
from patchmill.datasets.video.cuts import Cut, feasible_cuts
from patchmill.datasets.video.dataset import Dataset
from patchmill.engine.plan import Plan
from patchmill.loaders import Pick, Sampler, Ticket
from patchmill.utils.machine import Shard
from patchmill.utils.regions import Region
from patchmill.utils.seeds import below, by_weight, uniform


@dataclass(slots=True, kw_only=True)
class Block(Pick):
    """A part of the clip, and what is to be made of it."""

    cut: Cut
    region: Region
    velocity: list[float]
    """For a pan, in pixels a frame along y and x."""


class BlockSampler(Sampler):
    """Epochs of `num_iter_per_epoch` fresh blocks, rounded up to whole batches, for each rank."""

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        (self._case,) = dataset.values()
        self._batch_size = cf.batch_size
        self.length = math.ceil(cf.num_iter_per_epoch / cf.batch_size)
        weights = feasible_cuts(cf, self._case.shape)
        self.cuts, self._totals = list(weights), np.cumsum(list(weights.values()))
        self._extents = {cut: cut.extent for cut in self.cuts}
        activities: dict[tuple[int, float], Activity] = {}
        for jump in {cut.jump for cut in self.cuts}:
            scales = sorted({cut.scale for cut in self.cuts if cut.jump == jump})
            for scale, found in zip(scales, measure(cf, dataset.frames, jump, scales), strict=True):
                activities[jump, scale] = found
        self.corners = {
            cut: Corners(activities[cut.jump, cut.scale], cut.block) for cut in self.cuts
        }

    def pass_length(self, shard: Shard) -> int | None:
        return self.length

    def picks(self, ticket: Ticket) -> list[Block]:
        rng, blocks = ticket.rng(), []
        cuts = [self.cuts[by_weight(rng, self._totals)] for _ in range(self._batch_size)]
        regions = [self._place(rng, cut) for cut in cuts]
        for cut, region in zip(cuts, regions, strict=True):
            plan = Plan.crop([part.start for part in region], self._extents[cut])
            velocity = [uniform(rng, ends) for ends in cut.velocity]
            blocks.append(Block(self._case, plan, cut=cut, region=region, velocity=velocity))
        return blocks

    def _place(self, rng: np.random.Generator, cut: Cut) -> Region:
        time, y, x = self.corners[cut].draw(rng)
        corner = time * cut.jump + below(rng, cut.jump), int(y / cut.scale), int(x / cut.scale)
        region = []
        for at, side, size in zip(corner, self._extents[cut], self._case.shape, strict=True):
            start = min(at, size - side)
            region.append(slice(start, start + side))
        return tuple(region)
