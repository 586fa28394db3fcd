"""Epochs of patches, and whole images in tiles."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from skimage.segmentation import clear_border

from patchmill.datasets.microscopy.config import SINGLE_IMAGES, Config
from patchmill.datasets.microscopy.dataset import Dataset
from patchmill.datasets.pictures.tiles import MIRRORED, VolumeIterator, describe
from patchmill.engine.draft import Draft
from patchmill.engine.plan import Plan, Resampling, Sampling
from patchmill.loaders.base import TRAINING, VALIDATION, IndexedLoader, Ticket
from patchmill.loaders.order import positions_of, shuffled
from patchmill.loaders.tiling import tile_coordinates
from patchmill.transforms.spatial.crops import central_corner
from patchmill.utils.errors import InputError
from patchmill.utils.machine import Shard
from patchmill.utils.probability import ProbabilityMap
from patchmill.utils.seeds import below
from patchmill.utils.types import Array, Batch, Shape
from patchmill.utils.volume import Volume

_ENLARGING = Resampling(Sampling(1, "nearest"), as_float=True)


class Sample(NamedTuple):
    """The images that training draws one of, and the patch's corner unless that is drawn too."""

    pids: Sequence[str]
    corner: Shape | None


class _Patches(IndexedLoader):
    def __init__(self, cf: Config, dataset: Dataset, role: int) -> None:
        super().__init__(
            cf.batch_size, cf.seed, (role, cf.fold or 0), repeatable=role == VALIDATION
        )
        self.cf, self.dataset = cf, dataset
        alternatives = defaultdict(list)
        for pid in dataset.pids:
            image = dataset.images[pid]
            key = image.entry.group, tuple(image.raw.fixed.values())
            alternatives[key if role == TRAINING else pid].append(pid)
        self.samples = [
            Sample(pids, corner)
            for pids in alternatives.values()
            for corner in self._corners(pids[0])
        ]

    def identity(self) -> dict[str, Any]:
        return {"data": self.dataset.identity(), "settings": [self.cf.identity(), self.stream]}

    def _corners(self, pid: str) -> list[Shape | None]:
        """Without random patches, each tile of an image is a sample."""
        if self.cf.random_patch or self.cf.workflow in SINGLE_IMAGES:
            return [None]
        tiles = tile_coordinates(self.dataset.images[pid].raw.shape, self.cf.patch_size, 0)
        return list(map(tuple, tiles[:, ::2].tolist()))


class BatchGenerator(_Patches):
    """Training epochs, each in a new order. All ranks get the same number of batches."""

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(cf, dataset, TRAINING)
        if not self.samples:
            raise InputError("there are no images to train on")
        self.length = len(self.samples) * cf.extra_data_factor // cf.batch_size
        self.maps = {
            pid: probability_map(cf, dataset.volumes(pid)["seg"])
            for pid in dataset.pids
            if cf.probability_map
        }
        by_class = defaultdict(list)
        for sample in self.samples:
            label = dataset.images[sample.pids[0]].entry.label
            by_class[label if cf.balance_classes else None].append(sample)
        self._strata = list(by_class.values())

    def pass_length(self, shard: Shard) -> int:
        """Whole steps of `accumulation` batches, and one at least however few samples there are."""
        steps = (self.length or 0) // (shard.world_size * self.cf.accumulation)
        return max(steps, 1) * self.cf.accumulation

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        rng, places, count = ticket.rng(), [], len(self._strata)
        # Classes take turns, and each goes through its own samples in shuffled order.
        for position in positions_of(ticket, self.batch_size):
            (stratum,) = shuffled(ticket.pass_seed, count, [position]) if count > 1 else (0,)
            samples = self._strata[stratum]
            (turn,) = shuffled(ticket.pass_seed, len(samples), [position // count], stratum + 1)
            pids, corner = samples[turn]
            pid = pids[below(rng, len(pids))]
            places.append((pid, corner or self._draw_corner(rng, pid)))
        add_patches(draft, self.dataset, places)

    def _draw_corner(self, rng: np.random.Generator, pid: str) -> Shape:
        sides = list(zip(self.dataset.images[pid].raw.shape, self.cf.patch_size, strict=True))
        if pid not in self.maps:
            return tuple([below(rng, max(side - size, 0) + 1) for side, size in sides])
        centre = self.maps[pid].draw(rng)
        return tuple(
            [
                max(min(at - size // 2, side - size), 0)
                for at, (side, size) in zip(centre, sides, strict=True)
            ]
        )


class ValidationBatchGenerator(_Patches):
    """Each sample once over all ranks, in order. Random patches are taken at the origin."""

    def __init__(self, cf: Config, dataset: Dataset) -> None:
        super().__init__(cf, dataset, VALIDATION)
        self.length = -(-len(self.samples) // cf.batch_size)

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        samples = (
            self.samples[n] for n in positions_of(ticket, self.batch_size, len(self.samples))
        )
        add_patches(
            draft,
            self.dataset,
            [(pid, corner or _fixed_corner(self.dataset, pid)) for (pid,), corner in samples],
        )


class PatientBatchIterator(VolumeIterator):
    """Whole images in order, in tiles. For classification the one tile is the resized centre."""

    def __init__(self, cf: Config, dataset: Dataset, testing: bool = False) -> None:
        super().__init__(dataset.pids, cf.patch_size, cf.min_overlap, cf.seed)
        self.cf, self.dataset, self._is_testing = cf, dataset, testing
        self.plane_axes, self.tiles_per_chunk = (cf.dim - 2, cf.dim - 1), cf.batch_size

    def volumes(self, pid: str) -> dict[str, Volume]:
        return self.dataset.volumes(pid, self._is_testing)

    def tiles(self, pid: str) -> Array:
        if self.cf.workflow in SINGLE_IMAGES:
            return tile_coordinates(self.tile_size, self.tile_size, 0)
        return super().tiles(pid)

    def add_tiles(self, draft: Draft, pid: str, tiles: Array) -> None:
        if self.cf.workflow in SINGLE_IMAGES:
            add_patches(draft, self.dataset, [(pid, _fixed_corner(self.dataset, pid))])
        else:
            super().add_tiles(draft, pid, tiles)
            draft.batch |= _about(self.dataset, [pid] * len(tiles))
        if self._is_testing and self.cf.test_float16:
            draft.put("data", draft.read("data").astype(np.float16))

    def patient_data(self, pid: str) -> Array:
        is_half = self._is_testing and self.cf.test_float16
        return super().patient_data(pid).astype(np.float16 if is_half else np.float32, copy=False)


def add_patches(draft: Draft, dataset: Dataset, places: Sequence[tuple[str, Shape]]) -> None:
    """Add the patches that start at these corners of these images."""
    cf, pids = dataset.cf, [pid for pid, _ in places]
    samples, plans = [dataset.volumes(pid) for pid in pids], []
    for sample, (_, corner) in zip(samples, places, strict=True):
        size = tuple(map(min, sample["data"].shape, cf.patch_size))
        if cf.workflow in SINGLE_IMAGES and size != cf.patch_size:
            plans.append(Plan.resize(size, cf.patch_size, _ENLARGING))
            plans[-1].matrix[:-1, -1] += corner
        else:
            plans.append(Plan.crop(corner, cf.patch_size, MIRRORED))
    draft.batch |= {"pid": pids, **describe(samples[0]), **_about(dataset, pids)}
    draft.defer({key: [sample[key] for sample in samples] for key in samples[0]}, plans)


def probability_map(cf: Config, mask: Volume) -> ProbabilityMap:
    """Foreground shares `w_foreground`, and background `w_background`. It takes a byte a voxel."""
    labels = mask.to_array()[0].clip(0)
    if cf.discard_border_objects:
        inner = np.zeros(labels.shape, bool)
        inner[..., 1:-1, 1:-1] = True
        labels = clear_border(labels, mask=inner)
    by_class = cf.balance_classes and cf.workflow != "instance" and cf.n_classes <= 256
    levels = (labels if by_class else labels > 0).astype(np.uint8)
    counts = np.bincount(levels.ravel())
    shares = np.full(len(counts), cf.w_foreground / max(int(np.count_nonzero(counts[1:])), 1))
    shares[0] = cf.w_background
    return ProbabilityMap(levels, shares / np.maximum(counts, 1))


def _fixed_corner(dataset: Dataset, pid: str) -> Shape:
    cf, shape = dataset.cf, dataset.images[pid].raw.shape
    if cf.workflow in SINGLE_IMAGES:
        return central_corner(shape, tuple(map(min, shape, cf.patch_size)))
    return (0,) * cf.dim


def _about(dataset: Dataset, pids: list[str]) -> Batch:
    """Each sample's `normalisation` (offset and spread) of `data` and `target`, and its class."""
    scalings = [dataset.scaling(pid) for pid in pids]
    about: Batch = {"normalisation": np.array([scaling["data"] for scaling in scalings])}
    if "target" in scalings[0]:
        about["target_normalisation"] = np.array([scaling["target"] for scaling in scalings])
    if dataset.images[pids[0]].entry.label is not None:
        numbers = {name: number for number, name in dataset.class_names.items()}
        about["label"] = np.array([numbers[dataset.images[pid].entry.label or ""] for pid in pids])
        about["class_names"] = dataset.class_names
    return about
