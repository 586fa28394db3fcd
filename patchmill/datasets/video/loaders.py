"""Pairs of blocks from a clip, and the whole clip in tiles."""

import math
from typing import Any

import numpy as np

from patchmill.datasets.pictures.tiles import VolumeIterator
from patchmill.datasets.video.activity import Activity, Corners, measure
from patchmill.datasets.video.clip import Dataset
from patchmill.datasets.video.config import Config
from patchmill.datasets.video.cuts import SHIFT, Cut, feasible_cuts
from patchmill.engine import stencils
from patchmill.engine.cpu.render import render
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.copy import copy
from patchmill.engine.kernels.pointwise import rescale
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.engine.plan import Plan, Sampling
from patchmill.loaders.base import TRAINING, IndexedLoader, Ticket
from patchmill.utils.machine import Shard
from patchmill.utils.regions import Region
from patchmill.utils.seeds import below, by_weight, uniform
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Volume


class BatchGenerator(IndexedLoader):
    """Epochs of `num_iter_per_epoch` fresh samples, rounded up to whole batches, for each rank.

    Besides `target` and `data`, a batch has each sample's `kind`, `scale` and `step`, and in
    `source_box` the start and stop along each axis of what it read from the clip.

    Attributes
    ----------
    coverage
        With `cf.debug`, how many delivered blocks have touched each voxel (F, H, W).
    """

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(
            cf.batch_size, cf.seed, (TRAINING,), math.ceil(cf.num_iter_per_epoch / cf.batch_size)
        )
        self.cf, self.dataset = cf, dataset
        weights = feasible_cuts(cf, dataset.frames.shape[1:])
        self.cuts, self._totals = list(weights), np.cumsum(list(weights.values()))
        activities: dict[tuple[int, float], Activity] = {}
        for jump in {cut.jump for cut in self.cuts}:
            scales = sorted({cut.scale for cut in self.cuts if cut.jump == jump})
            activities |= zip(
                ((jump, s) for s in scales), measure(cf, dataset.frames, jump, scales), strict=True
            )
        self.corners = {
            cut: Corners(activities[cut.jump, cut.scale], cut.block) for cut in self.cuts
        }
        self.coverage = np.zeros(dataset.frames.shape[1:], np.uint32) if cf.debug else None

    def pass_length(self, shard: Shard) -> int | None:
        return self.length

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        cf, rng = self.cf, ticket.rng()
        shape = cf.crop_size_temporal, cf.crop_size_spatial, cf.crop_size_spatial
        target = draft.allocate((cf.batch_size, 3, *shape), np.dtype(np.float32))
        cuts = [self.cuts[by_weight(rng, self._totals)] for _ in target]
        regions = [self._place(rng, cut) for cut in cuts]
        for cut, region, out in zip(cuts, regions, target, strict=True):
            block = self._pan(rng, cut, region) if cut.kind == SHIFT else self._resized(cut, region)
            copy(block.swapaxes(1, cut.axis + 1), out)
        rescale(target.ravel(), target.ravel(), 1 / 255, 0.0, 0.0, 1.0)
        draft.put("target", target)
        cf.reduction().process(draft, ticket.pass_seed)
        draft.batch |= {
            "kind": np.array([cut.kind + cut.axis * (cut.kind == SHIFT) for cut in cuts]),
            "scale": np.array([cut.scale for cut in cuts], float),
            "step": np.array([cut.step for cut in cuts]),
            "source_box": np.array(
                [[(part.start, part.stop) for part in region] for region in regions]
            ),
        }
        if cf.with_weight:
            margins = cf.loss_mask_temporal, cf.loss_mask_spatial, cf.loss_mask_spatial
            weight = draft.batch["weight"] = np.zeros((cf.batch_size, 1, *shape), np.float32)
            weight[:, :, *(slice(m, size - m) for m, size in zip(margins, shape, strict=True))] = 1

    def observe(self, batch: Batch) -> None:
        if self.coverage is not None:
            for box in np.asarray(batch["source_box"]):
                self.coverage[tuple(slice(start, stop) for start, stop in box)] += 1

    def identity(self) -> dict[str, Any]:
        return {"data": self.dataset.identity(), "settings": self.cf.identity()}

    def _place(self, rng: np.random.Generator, cut: Cut) -> Region:
        time, y, x = self.corners[cut].draw(rng)
        corner = time * cut.jump + below(rng, cut.jump), int(y / cut.scale), int(x / cut.scale)
        places = zip(corner, cut.extent, self.dataset.frames.shape[1:], strict=True)
        return tuple(
            slice(min(at, size - side), min(at, size - side) + side) for at, side, size in places
        )

    def _resized(self, cut: Cut, region: Region) -> Array:
        block = np.empty((3, *cut.extent), np.float32)
        copy(self.dataset.frames[:, *region], block)
        sides = zip(cut.extent[1:], cut.block[1:], strict=True)
        resizing = [stencils.resizing(old, new, "cubic", True, cut.scale) for old, new in sides]
        reducing = stencils.grouping(
            self.cf.crop_size_temporal * cut.step, cut.step, not self.cf.hr_lr_relation
        )
        if cut.axis == 0:
            return apply_stencils(block, [reducing, *resizing])
        return apply_stencils(
            apply_stencils(block, resizing).clip(0, 255), [reducing, None][: 3 - cut.axis]
        )

    def _pan(self, rng: np.random.Generator, cut: Cut, region: Region) -> Array:
        size = [
            self.cf.crop_size_temporal if a == cut.axis else self.cf.crop_size_spatial
            for a in range(3)
        ]
        matrix = np.diag([0.0, 1, 1, 1])
        for axis, ends in enumerate(cut.velocity, start=1):
            matrix[axis, 0] = -uniform(rng, ends)
            # Content that moves forwards comes from the margin behind.
            matrix[axis, 3] = (cut.block[axis] - size[axis]) * (matrix[axis, 0] < 0)
        order: Any = 0 if (matrix == np.rint(matrix)).all() else 3
        out = np.empty((3, *size), np.float32)
        render(
            Volume(self.dataset.frames[:, *region]), Plan(matrix, tuple(size)), Sampling(order), out
        )
        return out


class PatientBatchIterator(VolumeIterator):
    """The clip at its own frame rate, in tiles of `cf.tile_size`. Stream it with `in_chunks`."""

    plane_axes = (1, 2)

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(dataset.pids, cf.tile_size, cf.min_overlap, cf.seed)
        self.cf, self.dataset = cf, dataset

    def volumes(self, pid: str) -> dict[str, Volume]:
        self.position_of(pid)
        return {"data": self.dataset.volume()}
