"""Whole patients, cut into tiles."""

import bisect
import itertools
from typing import Any

import numpy as np

from patchmill.loaders.base import PATIENTS, IndexedLoader, Ticket
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.dataset import DetectionDataset
from patchmill.loaders.detection.patches import Patch, add_patches
from patchmill.loaders.tiling import tile_coordinates
from patchmill.transforms import ConvertSegToBoundingBoxCoordinates
from patchmill.transforms.draft import Draft
from patchmill.transforms.geometry.plan import Plan
from patchmill.transforms.kernels.labels import find_objects
from patchmill.utils.boxes import from_corners
from patchmill.utils.errors import InputError, some
from patchmill.utils.regions import whole
from patchmill.utils.seeds import Seed
from patchmill.utils.store.layout import SHAPE_COLUMNS
from patchmill.utils.types import Array, Batch


class PatientBatchIterator(IndexedLoader):
    """One batch for each patient, which holds all its tiles and its whole truth.

    `docs/sampling.md` lists the keys. For large scans, `in_chunks` yields a few tiles at a time.

    Parameters
    ----------
    truth
        The store's truth to deliver. By default the one that `cf` validates against.
    """

    def __init__(
        self, cf: DetectionConfig, dataset: DetectionDataset, truth: str | None = None
    ) -> None:
        super().__init__(1, cf.seed, (PATIENTS, cf.fold), len(dataset), repeatable=True)
        self.cf, self.dataset, self.truth = cf, dataset.under(cf), truth or cf.validation_truth
        self._raters = cf.training_truths if len(cf.training_truths) > 1 else ()
        self._indexes = {name: self.dataset.index(name) for name in (self.truth, *self._raters)}
        self._positions = {pid: position for position, pid in enumerate(dataset.pids)}
        self._shapes = dataset.store.scans.loc[dataset.pids, SHAPE_COLUMNS].to_numpy().tolist()
        self._to_boxes = ConvertSegToBoundingBoxCoordinates(
            cf.dim, cf.roi_items, class_specific_seg=cf.class_specific_seg
        )

    def generate_train_batch(self, pid: str | None = None) -> Batch:
        """The batch of the given patient, or else of the next one."""
        if pid is None:
            return super().generate_train_batch()
        draft = Draft({})
        self.fill(draft, Ticket(self._position_of(pid), Seed(self.seed)))
        return draft.resolve()

    def in_chunks(self, tiles_per_chunk: int | None = None) -> "TileChunks":
        """A loader over all patients' tiles, `cf.batch_size` at a time unless told otherwise."""
        return TileChunks(self, tiles_per_chunk or self.cf.batch_size)

    def tiles(self, pid: str) -> Array:
        """The (y1, y2, x1, x2, z1, z2) of each of a patient's tiles."""
        shape = tuple(self._shapes[self._position_of(pid)])
        return tile_coordinates(shape, (*self.cf.patch_size, 1)[:3], self.cf.min_overlap)

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        pid = self.dataset.pids[ticket.number]
        self.add_tiles(draft, pid, self.tiles(pid))
        data = self.dataset.store.open(pid).image(self.cf.channels).to_array()[None]
        draft.batch |= {"patient_data": data} | self.patient_truth(pid)

    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        """Put some tiles of a patient into a draft. Small scans are padded at the far end."""
        cf, scan = self.cf, self._position_of(pid)
        patches = [
            Patch(scan, z if cf.dim == 2 else None, Plan.crop((y, x, z)[: cf.dim], cf.patch_size))
            for y, x, z in tiles[:, ::2].tolist()
        ]
        add_patches(draft, self.dataset, self.truth, self._indexes[self.truth], patches)
        shape = (1, draft.channel_count("data"), *self._shapes[scan])
        self._to_boxes.process(draft, Seed(self.seed))
        draft.batch |= {"patch_crop_coords": tiles, "original_img_shape": shape}

    def patient_truth(self, pid: str) -> Batch:
        """The `patient_` keys that describe a whole scan's objects."""
        truth = self._whole_truth(pid, self.truth)
        if self._raters:
            raters = [self._whole_truth(pid, name) for name in self._raters]
            for key in ("bb_target", *self.cf.roi_items):
                truth[f"{key}_by_rater"] = [rater[key][0] for rater in raters]
            truth["seg_by_rater"] = np.concatenate([rater["seg"] for rater in raters], axis=1)
        return {f"patient_{key}": value for key, value in truth.items()}

    def identity(self) -> dict[str, Any]:
        return {"data": self.dataset.identity(), "settings": [self.cf.identity(), self.truth]}

    def _whole_truth(self, pid: str, name: str) -> Batch:
        index = self._indexes[name]
        rows, labels = index.rows(self._position_of(pid)), self.dataset.store.open(pid).labels[name]
        items = {key: values[rows].copy() for key, values in index.items.items()}
        instances = labels.to_array()[0]
        classes = items["class_targets"]
        values = np.r_[0, classes if self.cf.class_specific_seg else np.ones_like(classes)]
        values = values.astype(np.promote_types(labels.dtype, np.min_scalar_type(values.max())))
        seg = np.zeros(np.roll(labels.shape, 1), values.dtype).transpose(1, 2, 0)
        if support := labels.support(whole(labels.shape)):
            seg[support] = values[instances[support]]
        truth = {"seg": seg[None, None], "bb_target": [index.boxes[rows].copy()]}
        truth |= {key: [values] for key, values in items.items()}
        if self.cf.dim == 2:
            found = [find_objects(plane) for plane in instances.transpose(2, 0, 1)]
            truth["bb_target_2d"] = [from_corners(lower, upper) for _, lower, upper in found]
            for key, values in items.items():
                truth[f"{key}_2d"] = [values[ids - 1] for ids, _, _ in found]
        return truth

    def _position_of(self, pid: str) -> int:
        if pid not in self._positions:
            raise InputError(
                f"this iterator has no patient {pid!r}; it has {some(self._positions)}"
            )
        return self._positions[pid]


class TileChunks(IndexedLoader):
    """The tiles of all patients in order, in batches that never mix patients.

    A chunk has the per-tile keys of a patient's batch, and `is_last_chunk` of its patient.
    """

    def __init__(self, patients: PatientBatchIterator, tiles_per_chunk: int) -> None:
        if tiles_per_chunk < 1:
            raise InputError(f"tiles_per_chunk={tiles_per_chunk} must be 1 or more")
        counts = (-(-len(patients.tiles(pid)) // tiles_per_chunk) for pid in patients.dataset)
        self._patients, self._starts = patients, [0, *itertools.accumulate(counts)]
        super().__init__(tiles_per_chunk, patients.seed, patients.stream, self._starts[-1], True)

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        scan = bisect.bisect_right(self._starts, ticket.number) - 1
        pid = self._patients.dataset.pids[scan]
        first = (ticket.number - self._starts[scan]) * self.batch_size
        self._patients.add_tiles(draft, pid, self._patients.tiles(pid)[first:][: self.batch_size])
        draft.batch["is_last_chunk"] = ticket.number + 1 == self._starts[scan + 1]

    def identity(self) -> dict[str, Any]:
        identity = self._patients.identity()
        return identity | {"settings": [identity["settings"], self.batch_size]}
