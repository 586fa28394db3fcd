"""Patches of which a share is forced to show an object, with classes in balance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from patchmill.engine.anchor import Anchor
from patchmill.engine.plan import Plan
from patchmill.loaders.base import Ticket
from patchmill.loaders.detection.balance import Balancer, Choice
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.loaders.samplers.base import Pick, Sampler
from patchmill.loaders.samplers.order import positions_of
from patchmill.readers.case import Case, Objects
from patchmill.utils.axes import slice_axis
from patchmill.utils.boxes import corners
from patchmill.utils.seeds import below
from patchmill.utils.settings import per_axis
from patchmill.utils.types import Array


@dataclass(slots=True, kw_only=True)
class ObjectPick(Pick):
    """A pick, with what the balance needs to know about it."""

    annotation: int
    """Which of the sampler's collections the case is of."""
    bins: Array
    """The number of the balanced value of each of the case's objects."""
    row: int | None
    """The object that the patch is forced to show."""


class ObjectSampler(Sampler):
    """An endless stream. `docs/sampling.md` has the rules.

    `datasets` are the same cases under each annotation, of which every batch takes one.

    Attributes
    ----------
    values
        The values of `cf.balance_target`, which bins number.
    """

    def __init__(self, cf: DetectionConfig, datasets: Sequence[ObjectCollection]) -> None:
        self.cf, self.datasets = cf, datasets
        targets = [dataset.index.items[cf.balance_target] for dataset in datasets]
        self.present = np.unique(np.concatenate(targets))
        declared = {
            "class_targets": np.array(sorted(datasets[0].class_names)),
            "rg_bin_targets": np.arange(1, len(cf.bin_edges) + 2),
        }
        self.values = declared.get(cf.balance_target, self.present)
        self.balancers = [
            Balancer(dataset.index, np.searchsorted(self.values, target), cf.batch_random_ratio)
            for dataset, target in zip(datasets, targets, strict=True)
        ]
        self._margin = per_axis(cf.crop_margin, cf.dim, "crop_margin")

    def picks(self, ticket: Ticket) -> list[ObjectPick]:
        cf, rng = self.cf, ticket.rng()
        annotation = below(rng, len(self.datasets))
        dataset, balancer = self.datasets[annotation], self.balancers[annotation]
        picks, used = [], set[int]()
        seen, empty = [0] * len(self.values), 0
        for position in self._cases_for(ticket):
            is_capped = empty >= cf.empty_samples_max_ratio * cf.batch_size
            is_forced = rng.random() < cf.p_fg or is_capped
            choice = self._choose(rng, balancer, position, is_forced, used, seen)
            used.add(choice.case)
            case = dataset[dataset.pids[choice.case]]
            objects = case.indexed_objects()
            rows = balancer.index.rows(choice.case)
            bins = balancer.bins[rows]
            if choice.row is None:
                row = anchor = None
                plan, index, is_empty = self._anywhere(rng, case, objects)
                empty += is_empty
            else:
                row = choice.row - rows.start
                plan = Plan.crop([0] * cf.dim, cf.pre_crop_size)
                anchor, index = self._anchor(rng, case, objects.anchors_of(row))
                seen[bins[row]] += 1
            pick = ObjectPick(case, plan, index, anchor, annotation=annotation, bins=bins, row=row)
            picks.append(pick)
        return picks

    def _cases_for(self, ticket: Ticket) -> Sequence[int | None]:
        """The case of each slot, or None where sampling chooses it."""
        return [None] * self.cf.batch_size

    @staticmethod
    def _choose(
        rng: np.random.Generator,
        balancer: Balancer,
        case: int | None,
        is_forced: bool,
        used: set[int],
        seen: list[int],
    ) -> Choice:
        if case is not None:
            return balancer.forced_within(rng, case, seen) if is_forced else Choice(case)
        return balancer.forced(rng, used, seen) if is_forced else balancer.any_case(rng, used)

    def _anchor(
        self, rng: np.random.Generator, case: Case, anchors: Array
    ) -> tuple[Anchor, int | None]:
        """One of an object's voxels with its spot in the patch, and in 2D its slice."""
        cf, shape = self.cf, list(case.shape)
        voxel, index = anchors[below(rng, len(anchors))].tolist(), None
        if cf.dim < len(shape):
            axis = slice_axis(case.axes)
            index = voxel.pop(axis)
            del shape[axis]
        spot = rng.random(cf.dim).tolist()
        return Anchor(voxel, spot, self._margin, cf.patch_size, tuple(shape)), index

    def _anywhere(
        self, rng: np.random.Generator, case: Case, objects: Objects
    ) -> tuple[Plan, int | None, bool]:
        """A uniform patch, in 2D its slice, and whether it is empty as far as the anchors tell."""
        cf, shape, size = self.cf, list(case.shape), list(self.cf.patch_size)
        axis = slice_axis(case.axes) if cf.dim < len(shape) else None
        slices = 0 if axis is None else shape.pop(axis)
        room = [whole - side for whole, side in zip(shape, size, strict=True)]
        corner = [min(0, spare) + below(rng, abs(spare) + 1) for spare in room]
        sides = zip(corner, cf.pre_crop_size, size, strict=True)
        outer_corner = [at - (outer - inner) // 2 for at, outer, inner in sides]
        plan = Plan.crop(outer_corner, cf.pre_crop_size)
        if axis is None:
            return plan, None, _is_empty(objects, corner, size)
        if objects.empty_slices:
            return plan, objects.empty_slices[below(rng, len(objects.empty_slices))], True
        index = below(rng, slices)
        corner.insert(axis, index)
        size.insert(axis, 1)
        return plan, index, _is_empty(objects, corner, size)


class OnePatchPerCase(ObjectSampler):
    """One patch of every case in a pass, and the same patches in every pass."""

    repeatable = True

    def __init__(self, cf: DetectionConfig, datasets: Sequence[ObjectCollection]) -> None:
        super().__init__(cf, datasets)
        self.length = math.ceil(len(datasets[0]) / cf.batch_size)

    def _cases_for(self, ticket: Ticket) -> Sequence[int | None]:
        return positions_of(ticket, self.cf.batch_size, len(self.datasets[0]))


def _is_empty(objects: Objects, corner: list[int], size: list[int]) -> bool:
    stop = np.add(corner, size)
    lower, upper = corners(objects.boxes)
    for row in np.flatnonzero(((lower < stop) & (upper > corner)).all(axis=1)).tolist():
        anchors = objects.anchors_of(row)
        if ((anchors >= corner) & (anchors < stop)).all(axis=1).any():
            return False
    return True
