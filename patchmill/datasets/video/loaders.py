"""Pairs of blocks from a clip."""

from typing import Any

import numpy as np

from patchmill.datasets.video.config import Config
from patchmill.datasets.video.cuts import SHIFT, WITHIN, Cut
from patchmill.datasets.video.dataset import Dataset
from patchmill.datasets.video.sampler import Block, BlockSampler
from patchmill.engine import stencils
from patchmill.engine.cpu.render import render
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.copy import copy
from patchmill.engine.kernels.frames import mean_frames
from patchmill.engine.kernels.pointwise import rescale
from patchmill.engine.kernels.separable import Stencil, apply_stencils
from patchmill.engine.plan import Plan, Sampling
from patchmill.loaders import PatchLoader, Ticket
from patchmill.loaders.patches import describe_patches
from patchmill.utils.normalisation import full_scale
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Volume


class BatchGenerator(PatchLoader):
    """Epochs of `num_iter_per_epoch` fresh samples, rounded up to whole batches, for each rank.

    Besides `target` and `data`, a batch has each sample's `kind`, `scale` and `step`, and in
    `source_box` the start and stop along each axis of what it read from the clip.

    Attributes
    ----------
    coverage
        With `cf.debug`, how many delivered blocks have touched each voxel (F, H, W).
    """

    cf: Config
    dataset: Dataset
    sampler: BlockSampler

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(dataset.under(cf), BlockSampler(cf, dataset))
        self._resizing = {cut: _resizing(cut) for cut in self.sampler.cuts}
        self._white = full_scale(dataset.frames.dtype)
        self.coverage = np.zeros(dataset.frames.shape[1:], np.uint32) if cf.debug else None

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        cf, shape, blocks = self.cf, self.cf.patch_size, self.sampler.picks(ticket)
        describe_patches(draft, self.dataset, blocks)
        target = draft.allocate((cf.batch_size, 3, *shape), np.dtype(np.float32))
        cuts = [block.cut for block in blocks]
        for block, cut, out in zip(blocks, cuts, target, strict=True):
            if cut.kind == WITHIN:
                apply_stencils(self._read(block), self._resizing[cut], out)
            else:
                frames = self._pan(block) if cut.kind == SHIFT else self._across(block)
                copy(frames.swapaxes(1, cut.axis + 1), out)
        rescale(target.ravel(), target.ravel(), 1 / self._white, 0.0, 0.0, 1.0)
        draft.put("target", target)
        cf.reduction().process(draft, ticket.pass_seed)
        draft.batch |= {
            "kind": np.array([SHIFT + cut.axis if cut.kind == SHIFT else cut.kind for cut in cuts]),
            "scale": np.array([cut.scale for cut in cuts], float),
            "step": np.array([cut.step for cut in cuts]),
            "source_box": np.array(
                [[(part.start, part.stop) for part in block.region] for block in blocks]
            ),
        }
        if cf.with_weight:
            margins = cf.loss_mask_temporal, cf.loss_mask_spatial, cf.loss_mask_spatial
            weight = draft.batch["weight"] = np.zeros((cf.batch_size, 1, *shape), np.float32)
            weight[:, :, *map(slice, margins, np.subtract(shape, margins))] = 1

    def observe(self, batch: Batch) -> None:
        if self.coverage is not None:
            for box in np.asarray(batch["source_box"]):
                self.coverage[tuple(slice(start, stop) for start, stop in box)] += 1

    def _read(self, block: Block) -> Array:
        """A block at the clip's resolution, and at its cut's frame rate."""
        cut, (frames, rows, columns) = block.cut, block.region
        shape = 3, cut.block[0], rows.stop - rows.start, columns.stop - columns.start
        values = np.empty(shape, np.float32)
        taken = 1 if self.cf.hr_lr_relation else cut.jump
        corner = frames.start, rows.start, columns.start
        mean_frames(self.dataset.frames, corner, cut.jump, taken, values)
        return values

    def _across(self, block: Block) -> Array:
        """The axis that plays time is reduced after the resizing."""
        cut = block.cut
        resized = apply_stencils(self._read(block), self._resizing[cut]).clip(0, self._white)
        reducing = stencils.grouping(cut.block[cut.axis], cut.step, not self.cf.hr_lr_relation)
        return apply_stencils(resized, [reducing, None] if cut.axis == 1 else [reducing])

    def _pan(self, block: Block) -> Array:
        cut, region = block.cut, block.region
        size = [
            self.cf.crop_size_temporal if a == cut.axis else self.cf.crop_size_spatial
            for a in range(3)
        ]
        matrix = np.diag([0.0, 1, 1, 1])
        for axis, velocity in enumerate(block.velocity, start=1):
            matrix[axis, 0] = -velocity
            # Content that moves forwards comes from the margin behind.
            matrix[axis, 3] = (cut.block[axis] - size[axis]) * (matrix[axis, 0] < 0)
        order: Any = 0 if (matrix == np.rint(matrix)).all() else 3
        out = np.empty((3, *size), np.float32)
        render(
            Volume(self.dataset.frames[:, *region]), Plan(matrix, tuple(size)), Sampling(order), out
        )
        return out


def _resizing(cut: Cut) -> list[Stencil | None]:
    sides = zip(cut.extent[1:], cut.block[1:], strict=True)
    return [stencils.resizing(old, new, "cubic", True, cut.scale) for old, new in sides]
