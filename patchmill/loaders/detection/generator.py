"""Class-balanced batches of patches."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from patchmill.engine.anchor import Anchor
from patchmill.engine.draft import Draft
from patchmill.engine.plan import Plan
from patchmill.loaders.base import TRAINING, VALIDATION, IndexedLoader, Ticket
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.dataset import DetectionDataset
from patchmill.loaders.detection.patches import Patch, add_patches
from patchmill.loaders.detection.sampling import Balancer, Choice
from patchmill.loaders.order import positions_of
from patchmill.transforms.targets.boxes import count_objects
from patchmill.utils.boxes import corners
from patchmill.utils.errors import InputError, some
from patchmill.utils.seeds import Seed, below
from patchmill.utils.settings import per_axis
from patchmill.utils.store.reader import StoredScan
from patchmill.utils.types import Batch

_SIMULATED_SLOTS = 8000


class BatchGenerator(IndexedLoader):
    """An endless stream of patches, a share of which is forced to show an object.

    A forced patch keeps its object through the geometric transforms that follow directly in an
    augmenter. `docs/sampling.md` has the rules and the keys of a batch.

    Attributes
    ----------
    balance_values
        The values of `cf.balance_target`, in the order of `roi_counts`.
    """

    def __init__(self, cf: DetectionConfig, dataset: DetectionDataset) -> None:
        super().__init__(cf.batch_size, cf.seed, (TRAINING, cf.fold))
        if not len(dataset):
            raise InputError("the data set has no scans to sample from")
        self.cf, self.dataset = cf, dataset.under(cf)
        indexes = {truth: self.dataset.index(truth) for truth in cf.training_truths}
        present = np.unique(np.concatenate([i.items[cf.balance_target] for i in indexes.values()]))
        declared = {
            "class_targets": np.array(sorted(self.dataset.class_names)),
            "rg_bin_targets": np.arange(1, len(cf.bin_edges) + 2),
        }
        self.balance_values = declared.get(cf.balance_target, present)
        self._balancers = {
            truth: Balancer(
                index,
                np.searchsorted(self.balance_values, index.items[cf.balance_target]),
                cf.batch_random_ratio,
            )
            for truth, index in indexes.items()
        }
        self._margin = per_axis(cf.crop_margin, cf.dim, "crop_margin")
        self._forced, self._delivered = np.zeros((2, len(self.balance_values)), int)
        if cf.balance_target == "class_targets":
            self._note_absent(np.setdiff1d(self.balance_values, present).tolist())

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        truth, slots = self._draw(ticket)
        balancer, patches = self._balancers[truth], [patch for _, patch in slots]
        add_patches(draft, self.dataset, truth, balancer.index, patches)
        starts = balancer.index.starts
        draft.batch |= {
            "roi_bins": [balancer.bins[balancer.index.rows(p.scan)].copy() for p in patches],
            "forced_roi": np.array(
                [0 if c.row is None else c.row - starts[c.scan] + 1 for c, _ in slots]
            ),
            "forced_bin": np.array(
                [-1 if c.row is None else balancer.bins[c.row] for c, _ in slots]
            ),
            "roi_counts": np.zeros(len(self.balance_values), int),
            "empty_samples_count": 0,
        }
        if len(self._balancers) > 1:
            draft.batch["rater_id"] = self.cf.training_truths.index(truth)

    def finish(self, batch: Batch) -> None:
        count_objects(batch)

    def observe(self, batch: Batch) -> None:
        if "forced_bin" in batch and "roi_counts" in batch:
            bins = np.asarray(batch["forced_bin"])
            np.add.at(self._forced, bins[bins >= 0], 1)
            self._delivered += np.asarray(batch["roi_counts"])

    def identity(self) -> dict[str, Any]:
        return {"data": self.dataset.identity(), "settings": self.cf.identity()}

    def shares(self) -> pd.DataFrame:
        """For each balanced value, its share of the data's objects, and of what was sampled.

        `expected` and `achieved` are shares of the forced patches: as the rules give them in the
        long run, and in the batches so far. `delivered` counts every object in those batches.
        """
        size = len(self.balance_values)
        objects = np.concatenate([balancer.bins for balancer in self._balancers.values()])
        expected = np.zeros(size, int)
        for index in range(self.length or -(-_SIMULATED_SLOTS // self.batch_size)):
            truth, slots = self._draw(Ticket(index, Seed(self.seed)))
            rows = [choice.row for choice, _ in slots if choice.row is not None]
            expected += np.bincount(self._balancers[truth].bins[rows], minlength=size)
        counts = {
            "objects": np.bincount(objects, minlength=size),
            "expected": expected,
            "achieved": self._forced,
            "delivered": self._delivered,
        }
        table = pd.DataFrame(counts, pd.Index(self.balance_values, name=self.cf.balance_target))
        if self.cf.balance_target == "class_targets":
            table = table.rename(index=self.dataset.class_names).rename_axis("class")
        return table / table.sum().clip(lower=1)

    def scan_probabilities(self) -> pd.DataFrame:
        """Each scan's chance in a `forced` and in a `free` slot, before repeats are avoided."""
        forced = np.mean([b.scan_probabilities() for b in self._balancers.values()], axis=0)
        chances = {"forced": forced, "free": 1 / len(self.dataset)}
        return pd.DataFrame(chances, pd.Index(self.dataset.pids, name="pid"))

    def _note_absent(self, classes: list[int]) -> None:
        if classes:
            names = some([self.dataset.class_names[value] for value in classes])
            warnings.warn(f"these scans hold no {names}: balancing the rest", stacklevel=3)

    def _draw(self, ticket: Ticket) -> tuple[str, list[tuple[Choice, Patch]]]:
        cf, rng = self.cf, ticket.rng()
        truth = cf.training_truths[below(rng, len(cf.training_truths))]
        balancer = self._balancers[truth]
        slots: list[tuple[Choice, Patch]] = []
        used: set[int] = set()
        seen, empty = [0] * len(self.balance_values), 0
        for scan in self._scans_for(ticket):
            is_forced = (
                rng.random() < cf.p_fg or empty >= cf.empty_samples_max_ratio * cf.batch_size
            )
            if scan is not None:
                choice = balancer.forced_within(rng, scan, seen) if is_forced else Choice(scan)
            else:
                choice = (
                    balancer.forced(rng, used, seen) if is_forced else balancer.any_scan(rng, used)
                )
            used.add(choice.scan)
            stored = self.dataset.store.open(self.dataset.pids[choice.scan])
            if choice.row is None:
                patch, is_empty = self._anywhere(rng, choice.scan, stored, truth)
                empty += is_empty
            else:
                patch = self._on_object(rng, choice.scan, choice.row, stored, truth)
                seen[balancer.bins[choice.row]] += 1
            slots.append((choice, patch))
        return truth, slots

    def _scans_for(self, ticket: Ticket) -> list[int | None]:
        """The scan of each slot, or None where sampling chooses it."""
        return [None] * self.cf.batch_size

    def _on_object(
        self, rng: np.random.Generator, scan: int, row: int, stored: StoredScan, truth: str
    ) -> Patch:
        cf, index = self.cf, self._balancers[truth].index
        voxel = stored.anchors[index.first_anchor[row] + below(rng, index.anchors[row])].tolist()
        plan = Plan.crop([0] * cf.dim, cf.pre_crop_size)
        spot = rng.random(cf.dim).tolist()
        anchor = Anchor(voxel[: cf.dim], spot, self._margin, cf.patch_size, stored.shape[: cf.dim])
        return Patch(scan, voxel[2] if cf.dim == 2 else None, plan, anchor)

    def _anywhere(
        self, rng: np.random.Generator, scan: int, stored: StoredScan, truth: str
    ) -> tuple[Patch, bool]:
        """A uniform patch, and whether it is empty as far as the anchors tell."""
        cf, index = self.cf, self._balancers[truth].index
        room = [whole - size for whole, size in zip(stored.shape, cf.patch_size, strict=False)]
        corner = [min(0, spare) + below(rng, abs(spare) + 1) for spare in room]
        sizes = zip(corner, cf.pre_crop_size, cf.patch_size, strict=True)
        plan = Plan.crop(
            [at - (outer - inner) // 2 for at, outer, inner in sizes], cf.pre_crop_size
        )
        depth, size = None, cf.patch_size
        if cf.dim == 2:
            if empty_slices := stored.empty_slices[truth]:
                return Patch(scan, empty_slices[below(rng, len(empty_slices))], plan), True
            depth = below(rng, stored.shape[2])
            corner, size = [*corner, depth], (*size, 1)

        rows, stop = index.rows(scan), np.add(corner, size)
        lower, upper = corners(index.boxes[rows])
        for row in rows.start + np.flatnonzero(((lower < stop) & (upper > corner)).all(axis=1)):
            anchors = stored.anchors[index.first_anchor[row] :][: index.anchors[row]]
            if ((anchors >= corner) & (anchors < stop)).all(axis=1).any():
                return Patch(scan, depth, plan), False
        return Patch(scan, depth, plan), True


class ValidationBatchGenerator(BatchGenerator):
    """One patch of every scan in a pass, and the same patches in every pass."""

    def __init__(self, cf: DetectionConfig, dataset: DetectionDataset) -> None:
        super().__init__(cf, dataset)
        self.stream, self.repeatable = (VALIDATION, cf.fold), True
        self.length = -(-len(dataset) // cf.batch_size)
        if cf.num_val_batches != "all":
            self.length = min(self.length, cf.num_val_batches)

    def _note_absent(self, classes: list[int]) -> None:
        """A small validation set often lacks a class, and nothing is learnt from it."""

    def _scans_for(self, ticket: Ticket) -> list[int | None]:
        return list(positions_of(ticket, self.batch_size, len(self.dataset)))
