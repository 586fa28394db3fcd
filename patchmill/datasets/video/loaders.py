"""Pairs of blocks from a clip."""

from typing import Any

import numpy as np

from patchmill.datasets.video.config import Config
from patchmill.datasets.video.cuts import SHIFT, WITHIN, Cut, block_size
from patchmill.datasets.video.dataset import Dataset
from patchmill.datasets.video.sampler import BlockSampler
from patchmill.engine import stencils
from patchmill.engine.cpu.render import render
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.copy import copy
from patchmill.engine.kernels.frames import mean_frames, resize_blocks, stencil_table
from patchmill.engine.kernels.pointwise import rescale
from patchmill.engine.kernels.separable import Stencil, apply_stencils
from patchmill.engine.plan import Plan, Sampling
from patchmill.loaders import PatchLoader, Ticket
from patchmill.loaders.patches import describe_patches
from patchmill.utils.normalisation import full_scale
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Volume

Box = list[list[int]]
"""The start and the stop along each axis of the clip."""


class BatchGenerator(PatchLoader):
    """Epochs of `num_iter_per_epoch` fresh samples, rounded up to whole batches, for each rank.

    Besides `target` and `data`, a batch has each sample's `kind`, `scale` and `step`, and in
    `source_box` the start and stop along each axis of what it read from the clip.

    Parameters
    ----------
    cf
        The settings: the blocks' size and number, and the ways in which they are cut.
    dataset
        The clip.

    Attributes
    ----------
    coverage
        With `cf.debug`, how many delivered blocks have touched each voxel (F, H, W).

    Examples
    --------
    >>> import tempfile
    >>> from PIL import Image
    >>> frames = np.random.default_rng(0).integers(0, 256, (4, 12, 12, 3), np.uint8)
    >>> only_within = {"across": {"probability": 0}, "shift": {"probability": 0}}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     for number, frame in enumerate(frames):
    ...         Image.fromarray(frame).save(f"{folder}/{number}.png")
    ...     cf = Config(data_dir=folder, patch_size=(4, 8, 8), batch_size=2, **only_within)
    ...     batch = next(BatchGenerator(cf, Dataset(cf)))
    >>> batch["data"].shape, batch["target"].shape
    ((2, 3, 2, 8, 8), (2, 3, 4, 8, 8))
    """

    cf: Config
    dataset: Dataset
    sampler: BlockSampler

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(dataset.under(cf), BlockSampler(cf, dataset))
        self._resizing = {cut: _resizing(cut) for cut in self.sampler.cuts}
        within = [sides[0] if cut.kind == WITHIN else None for cut, sides in self._resizing.items()]
        self._table = stencil_table(within, cf.crop_size_spatial)
        cuts = self.sampler.cuts
        self._by_cut = {
            "kind": np.array([SHIFT + cut.axis if cut.kind == SHIFT else cut.kind for cut in cuts]),
            "scale": np.array([cut.scale for cut in cuts], float),
            "step": np.array([cut.step for cut in cuts]),
        }
        self._reduction = cf.reduction()
        self._white = full_scale(dataset.frames.dtype)
        self.coverage = np.zeros(dataset.frames.shape[1:], np.uint32) if cf.debug else None

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        cf, shape = self.cf, self.cf.patch_size
        blocks = self.sampler.picks(ticket)
        describe_patches(draft, self.dataset, blocks)
        target = draft.allocate((cf.batch_size, 3, *shape), np.dtype(np.float32))
        cuts, frames = blocks.cuts, self.dataset.frames
        averages = cf.hr_lr_relation == 0
        within = np.array([sample for sample, cut in enumerate(cuts) if cut.kind == WITHIN], int)
        resize_blocks(frames, within, blocks.boxes, averages, blocks.numbers, self._table, target)
        for sample, cut in enumerate(cuts):
            if cut.kind == WITHIN:
                continue
            box = blocks.boxes[sample].tolist()
            if cut.kind == SHIFT:
                block = self._pan(cut, box, blocks.velocities[sample])
            else:
                block = self._across(cut, box)
            copy(block.swapaxes(1, cut.axis + 1), target[sample])
        rescale(target.ravel(), target.ravel(), 1 / self._white, 0.0, 0.0, 1.0)
        draft.put("target", target)
        self._reduction.process(draft, ticket.pass_seed)
        draft.batch |= {key: values[blocks.numbers] for key, values in self._by_cut.items()}
        draft.batch["source_box"] = blocks.boxes
        if cf.with_weight:
            margins = cf.loss_mask_temporal, cf.loss_mask_spatial, cf.loss_mask_spatial
            weight = draft.batch["weight"] = np.zeros((cf.batch_size, 1, *shape), np.float32)
            weight[:, :, *map(slice, margins, np.subtract(shape, margins))] = 1

    def observe(self, batch: Batch) -> None:
        if self.coverage is not None:
            for box in np.asarray(batch["source_box"]):
                self.coverage[tuple(slice(start, stop) for start, stop in box)] += 1

    def _read(self, cut: Cut, box: Box) -> Array:
        """A block at the clip's resolution, and at its cut's frame rate."""
        (first, _), (top, bottom), (left, right) = box
        values = np.empty((3, cut.block[0], bottom - top, right - left), np.float32)
        taken = 1 if self.cf.hr_lr_relation else cut.jump
        mean_frames(self.dataset.frames, (first, top, left), cut.jump, taken, values)
        return values

    def _across(self, cut: Cut, box: Box) -> Array:
        """The axis that plays time is reduced after the resizing."""
        resized = apply_stencils(self._read(cut, box), self._resizing[cut]).clip(0, self._white)
        reducing = stencils.grouping(cut.block[cut.axis], cut.step, not self.cf.hr_lr_relation)
        return apply_stencils(resized, [reducing, None] if cut.axis == 1 else [reducing])

    def _pan(self, cut: Cut, box: Box, velocities: Array) -> Array:
        region = [slice(start, stop) for start, stop in box]
        size = block_size(self.cf, cut.axis)
        matrix = np.diag([0.0, 1, 1, 1])
        for axis, velocity in enumerate(velocities, start=1):
            matrix[axis, 0] = -velocity
            if velocity > 0:
                # Content that moves forwards comes from the margin behind.
                matrix[axis, 3] = cut.block[axis] - size[axis]
        order: Any = 0 if (matrix == np.rint(matrix)).all() else 3
        out = np.empty((3, *size), np.float32)
        render(Volume(self.dataset.frames[:, *region]), Plan(matrix, size), Sampling(order), out)
        return out


def _resizing(cut: Cut) -> list[Stencil | None]:
    sides = zip(cut.extent[1:], cut.block[1:], strict=True)
    return [stencils.resizing(old, new, "cubic", True, cut.scale) for old, new in sides]
