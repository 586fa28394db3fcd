"""Batches of whole tiles, adjusted to the network's size."""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from patchmill.datasets.pictures.tiles import VolumeIterator, describe
from patchmill.datasets.salt.config import Config
from patchmill.datasets.salt.dataset import Dataset
from patchmill.engine.draft import Draft
from patchmill.engine.plan import BORDER_MODES, Plan, Resampling, Sampling
from patchmill.loaders.base import TRAINING, VALIDATION, IndexedLoader, Ticket
from patchmill.loaders.order import positions_of, shuffled
from patchmill.transforms import ResizeTransform
from patchmill.transforms.spatial.crops import central_corner
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_BILINEAR = Resampling(Sampling(1, "nearest"), Sampling(0, "nearest"), True, Sampling(0, "nearest"))


class _Tiles(IndexedLoader):
    def __init__(self, cf: Config, dataset: Dataset, role: int, length: int | None) -> None:
        super().__init__(cf.batch_size, cf.seed, (role, cf.idx_kfold), length, repeatable=True)
        self.cf, self.dataset = cf, dataset
        shapes = {pid: dataset.tiles[pid].shape for pid in dataset.pids}
        if cf.adjust == "never":
            is_alone = cf.batch_size == 1 and not cf.mixup
            first = next(iter(shapes.values()))
            misfits = [] if is_alone else [pid for pid in shapes if shapes[pid] != first]
            heading = f"adjust='never' needs batch_size=1, or all tiles of size {first}"
        else:
            misfits = [
                pid
                for pid in shapes
                if cf.adjust != "resize" and any(np.greater(shapes[pid], cf.patch_size))
            ]
            heading = f"adjust={cf.adjust!r} only pads, but these exceed patch_size={cf.patch_size}"
        if misfits:
            raise InputError.listing(heading, [f"{pid}: {shapes[pid]}" for pid in misfits])

    def identity(self) -> dict[str, Any]:
        return {"data": self.dataset.identity(), "settings": [self.cf.identity(), self.stream]}

    def _add(self, draft: Draft, pids: Sequence[str], with_weight: bool) -> None:
        samples = [self.dataset.volumes(pid) for pid in pids]
        shapes = [sample["data"].shape for sample in samples]
        for sample, shape in zip(samples, shapes, strict=True) if with_weight else ():
            sample["weight"] = _ones(shape)
        draft.batch |= {"pid": list(pids), **describe(samples[0])}
        draft.defer(
            {key: [sample[key] for sample in samples] for key in samples[0]},
            [_adjustment(self.cf, shape) for shape in shapes],
        )


class BatchGenerator(_Tiles):
    """An endless stream, reshuffled after each pass. `weight` is 1 on the tile and 0 on padding.

    With `cf.mixup` a training batch is twice as large, until `cf.pipeline` mixes it.
    """

    def __init__(self, cf: Config, dataset: Dataset, validating: bool = False) -> None:
        kept = [
            pid
            for pid in dataset.pids
            if not (cf.filter_vert_hori and dataset.tiles[pid].is_striped)
        ]
        if not kept:
            raise InputError("filter_vert_hori leaves no tile: switch it off")
        super().__init__(cf, dataset.subset(kept), VALIDATION if validating else TRAINING, None)
        self._per_item = 2 if cf.mixup and not validating else 1
        self.samples_per_pass = -(-len(kept) // self._per_item)
        self.batches_per_pass = -(-self.samples_per_pass // cf.batch_size)

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        count, positions = len(self.dataset), []
        for item in positions_of(ticket, self.batch_size):
            turn, at = divmod(item, self.samples_per_pass)
            # An odd leftover is paired with itself, which leaves it unmixed.
            positions += [
                turn * count + min(at * self._per_item + n, count - 1)
                for n in range(self._per_item)
            ]
        order = shuffled(ticket.pass_seed, count, positions)
        self._add(draft, [self.dataset.pids[index] for index in order], with_weight=True)


class OrderedBatches(_Tiles):
    """One pass over all tiles in order, with `original_shape` and perhaps `path` for each."""

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(cf, dataset, VALIDATION, -(-len(dataset) // cf.batch_size))

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        pids = [
            self.dataset.pids[n] for n in positions_of(ticket, self.batch_size, len(self.dataset))
        ]
        self._add(draft, pids, with_weight=False)
        draft.batch["original_shape"] = [self.dataset.tiles[pid].shape for pid in pids]
        if self.cf.with_path:
            draft.batch["path"] = [str(self.dataset.tiles[pid].path) for pid in pids]


class PatientBatchIterator(VolumeIterator):
    """Each image at its original size, in tiles of `cf.patch_size`."""

    def __init__(self, cf: Config, dataset: Dataset, min_overlap: int = 30) -> None:
        super().__init__(dataset.pids, cf.patch_size, min_overlap, cf.seed)
        self.cf, self.dataset, self.tiles_per_chunk = cf, dataset, cf.batch_size

    def volumes(self, pid: str) -> dict[str, Volume]:
        return self.dataset.volumes(pid)


def restore(cf: Config, prediction: Array, original_shape: Shape) -> Array:
    """Undo `cf.adjust` for one prediction `(c, H, W)`: crop it, or resize it back bilinearly."""
    if cf.adjust == "resize":
        return np.asarray(
            ResizeTransform(original_shape, order=1).run({"data": prediction[None]}, 0)["data"][0]
        )
    top, left = central_corner(prediction.shape[1:], original_shape)
    return prediction[:, top : top + original_shape[0], left : left + original_shape[1]]


@functools.lru_cache(64)
def _ones(shape: Shape) -> Volume:
    return Volume(np.ones((1, *shape), np.float32))


def _adjustment(cf: Config, shape: Shape) -> Plan:
    if cf.adjust == "never" or shape == cf.patch_size:
        return Plan.identity(shape)
    if cf.adjust == "resize":
        return Plan.resize(shape, cf.patch_size, _BILINEAR)
    padding = Sampling(0, BORDER_MODES[cf.adjust])
    corner = [-before for before in central_corner(cf.patch_size, shape)]
    return replace(Plan.crop(corner, cf.patch_size, Resampling(padding, padding)), pads=True)
