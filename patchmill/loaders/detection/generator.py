"""Class-balanced batches of patches."""

import math
import warnings
from typing import ClassVar

import numpy as np
import pandas as pd

from patchmill.engine.draft import Draft
from patchmill.loaders.base import Ticket
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.loaders.detection.sampler import NOT_FORCED, ObjectSampler, OnePatchPerCase
from patchmill.loaders.patches import PatchLoader, add_patches
from patchmill.transforms.targets.boxes import count_objects
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Batch

_SIMULATED_SLOTS = 8000


class BatchGenerator(PatchLoader):
    """An endless stream of patches, a share of which is forced to show an object.

    A forced patch keeps its object through all of patchmill's geometric transforms in an
    augmenter. `docs/sampling.md` has the rules and the keys of a batch.

    Parameters
    ----------
    cf
        The settings: the patches' size and number, and the rules of the balance.
    dataset
        The cases to sample from.

    Attributes
    ----------
    balance_values
        The values of `cf.balance_target`, in the order of `roi_counts`.

    Examples
    --------
    >>> from patchmill.datasets import arrays
    >>> masks = np.zeros((3, 32, 32), np.uint8)
    >>> masks[:, 20:24, 5:9] = 1
    >>> cf = arrays.Config(patch_size=(8, 8), batch_size=2, p_fg=1)
    >>> batch = next(BatchGenerator(cf, arrays.Dataset(cf, masks, masks, "yx")))
    >>> batch["data"].shape, batch["seg"].max(axis=(1, 2, 3)).tolist()
    ((2, 1, 8, 8), [1, 1])
    """

    cf: DetectionConfig
    dataset: ObjectCollection
    sampler: ObjectSampler
    sampler_type: ClassVar[type[ObjectSampler]] = ObjectSampler

    def __init__(self, cf: DetectionConfig, dataset: ObjectCollection) -> None:
        if not len(dataset) and not self.sampler_type.repeatable:
            raise InputError("the data set has no scans to sample from")
        dataset.require_labels()
        dataset = dataset.under(cf)
        annotated = [dataset.annotated(name) for name in cf.training_truths]
        super().__init__(dataset, self.sampler_type(cf, annotated))
        self.balance_values = self.sampler.values
        self._size_keys = cf.size_keys()
        self._forced, self._delivered = np.zeros((2, len(self.balance_values)), int)
        absent = np.setdiff1d(self.balance_values, self.sampler.present).tolist()
        # A small validation set often lacks a class, and nothing is learnt from it.
        if absent and cf.balance_target == "class_targets" and not self.repeatable:
            names = shortlist([dataset.class_names[value] for value in absent])
            warnings.warn(f"these scans hold no {names}: balancing the rest", stacklevel=2)

    def fill(self, draft: Draft, ticket: Ticket) -> None:
        picks = self.sampler.picks(ticket)
        add_patches(draft, self.dataset, picks)
        balancer = self.sampler.balancers[picks.annotation]
        bins, forced_ids = [], []
        slots = zip(picks.cases, picks.positions.tolist(), picks.rows.tolist(), strict=True)
        for case, position, row in slots:
            objects, own = case.indexed_objects(), balancer.index.rows(position)
            bins.append(objects.by_id(balancer.bins[own]))
            forced_ids.append(0 if row == NOT_FORCED else objects.ids[row - own.start])
        draft.batch |= {
            "seg_holds": "ids" if picks.cases[0].mask_kind == "instance" else "classes",
            "balance_target": self.cf.balance_target,
            "balance_values": tuple(self.balance_values.tolist()),
            "roi_bins": bins,
            "forced_roi": np.array(forced_ids),
            "forced_bin": self.sampler.forced_bins(picks),
            "roi_counts": np.zeros(len(self.balance_values), int),
            "empty_samples_count": 0,
        }
        draft.batch |= self._size_keys
        if len(self.cf.training_truths) > 1:
            draft.batch["rater_id"] = picks.annotation

    def finish(self, batch: Batch) -> None:
        count_objects(batch)

    def observe(self, batch: Batch) -> None:
        if "forced_bin" in batch and "roi_counts" in batch:
            bins = np.asarray(batch["forced_bin"])
            np.add.at(self._forced, bins[bins != NOT_FORCED], 1)
            self._delivered += np.asarray(batch["roi_counts"])

    def shares(self) -> pd.DataFrame:
        """For each balanced value, its share of the data's objects, and of what was sampled.

        `expected` and `achieved` are shares of the forced patches: as the rules give them in the
        long run, and in the batches so far. `delivered` counts every object in those batches.
        """
        size = len(self.balance_values)
        objects = np.concatenate([balancer.bins for balancer in self.sampler.balancers])
        expected = np.zeros(size, int)
        for number in range(self.length or math.ceil(_SIMULATED_SLOTS / self.batch_size)):
            bins = self.sampler.forced_bins(self.sampler.picks(Ticket(number, Seed(self.seed))))
            np.add.at(expected, bins[bins != NOT_FORCED], 1)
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
        forced = [balancer.case_probabilities() for balancer in self.sampler.balancers]
        chances = {"forced": np.mean(forced, axis=0), "free": 1 / len(self.dataset)}
        return pd.DataFrame(chances, pd.Index(self.dataset.pids, name="pid"))


class ValidationBatchGenerator(BatchGenerator):
    """One patch of every scan in a pass, and the same patches in every pass.

    Parameters
    ----------
    cf
        The settings: the patches' size and number, and the rules of the balance.
    dataset
        The cases to sample from.

    Examples
    --------
    >>> from patchmill.datasets import arrays
    >>> masks = np.zeros((3, 32, 32), np.uint8)
    >>> masks[:, 20:24, 5:9] = 1
    >>> cf = arrays.Config(patch_size=(8, 8), batch_size=2, p_fg=1)
    >>> batches = ValidationBatchGenerator(cf, arrays.Dataset(cf, masks, masks, "yx"))
    >>> [len(batch["data"]) for batch in batches]
    [2, 1]
    """

    sampler_type = OnePatchPerCase
