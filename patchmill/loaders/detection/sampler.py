"""Patches of which a share is forced to show an object, with classes in balance."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from patchmill.engine.anchor import Anchors
from patchmill.engine.plan import Traits
from patchmill.engine.plans import Plans
from patchmill.loaders.base import Ticket
from patchmill.loaders.detection.balance import Balancer
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.loaders.samplers.base import Sampler
from patchmill.loaders.samplers.order import positions_of
from patchmill.loaders.samplers.picks import Picks
from patchmill.readers.case import Case, Objects
from patchmill.utils.axes import slice_axis
from patchmill.utils.boxes import corners
from patchmill.utils.seeds import below, below_each, between
from patchmill.utils.settings import per_axis
from patchmill.utils.types import Array

NOT_FORCED = -1
# So many cases are tried for a free patch, if they turn out to be ignored as a whole.
_ATTEMPTS = 200


@dataclass(slots=True, kw_only=True)
class ObjectPicks(Picks):
    """Picks, with what the balance needs to know about them."""

    annotation: int
    """Which of the sampler's collections the cases are of."""
    positions: Array
    """Each case's place in that collection."""
    rows: Array
    """The row in its index of the object that each patch must show, or `NOT_FORCED`."""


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
        # In 2D, a patch of a volume is one slice thick.
        axes = datasets[0].axes_of(datasets[0].pids[0]) if len(datasets[0]) else "yxz"[: cf.dim]
        self._depth_axis = slice_axis(axes) if len(axes) == 3 else 0
        self._takes_slices = cf.dim < len(axes)
        self._shown_axes = list(range(len(axes)))
        if self._takes_slices:
            self._shown_axes.remove(self._depth_axis)
        self._size = np.ones(len(axes), int)
        self._size[self._shown_axes] = cf.patch_size
        self._margin = np.array(per_axis(cf.crop_margin, cf.dim, "crop_margin"))
        self._rim = np.subtract(cf.pre_crop_size, cf.patch_size) // 2

    def picks(self, ticket: Ticket) -> ObjectPicks:
        cf, rng = self.cf, ticket.rng()
        annotation = below(rng, len(self.datasets))
        dataset, balancer = self.datasets[annotation], self.balancers[annotation]
        given = self._cases_for(ticket)
        if given is None:
            positions = np.zeros(cf.batch_size, int)
            has_objects = np.full(cf.batch_size, len(balancer.bins) > 0)
        else:
            positions = np.array(given)
            has_objects = balancer.object_counts[positions] > 0
        is_forced = has_objects & (rng.random(len(positions)) < cf.p_fg)

        # Free patches come first, since too many empty ones force the slots behind them.
        free = np.flatnonzero(~is_forced)
        case_at = _OpenCases(dataset)
        if given is None:
            positions[free] = _annotated_cases(rng, case_at, balancer, len(free), self._depth_axis)
        cases = [case_at[position] for position in positions[free].tolist()]
        places = np.zeros((len(positions), len(self._size)), int)
        places[free] = self._free_corners(rng, cases)
        capped = free[self._count_before_cap(cases, places[free]) :]
        is_forced[capped] = has_objects[capped]

        forced = np.flatnonzero(is_forced)
        rows = np.full(len(positions), NOT_FORCED)
        if given is None:
            rows[forced] = balancer.forced(rng, len(forced), set(positions[~is_forced].tolist()))
        else:
            rows[forced] = balancer.forced_within(rng, positions[forced].tolist())
        positions[forced] = balancer.owners[rows[forced]]
        cases = [case_at[position] for position in positions.tolist()]

        anchors = None
        if len(forced):
            own = [cases[slot] for slot in forced.tolist()]
            places[forced] = _anchor_voxels(rng, own, balancer, rows[forced])
            anchors = self._anchors(rng, forced, own, places[forced])
        traits = [Traits(cf.pre_crop_size, exact=True)] * len(cases)
        plans = Plans.crop(places[:, self._shown_axes] - self._rim, traits)
        slices = places[:, self._depth_axis].tolist() if self._takes_slices else None
        return ObjectPicks(
            cases, plans, slices, anchors, annotation=annotation, positions=positions, rows=rows
        )

    def forced_bins(self, picks: ObjectPicks) -> Array:
        """The number of the balanced value of each patch's object, or `NOT_FORCED`."""
        bins, is_forced = np.full(len(picks), NOT_FORCED), picks.rows != NOT_FORCED
        bins[is_forced] = self.balancers[picks.annotation].bins[picks.rows[is_forced]]
        return bins

    def _cases_for(self, ticket: Ticket) -> Sequence[int] | None:
        """The case of each slot, or None if sampling chooses them."""
        return None

    def _free_corners(self, rng: np.random.Generator, cases: list[Case]) -> Array:
        """Where a uniform patch starts in each case. It shows a slice that is annotated."""
        shapes = np.array([case.shape for case in cases], int).reshape(-1, len(self._size))
        room = shapes - self._size
        starts: Array = np.minimum(room, 0) + below_each(rng, np.abs(room) + 1)
        axis, thickness = self._depth_axis, self._size[self._depth_axis]
        for slot, case in enumerate(cases):
            ignored = case.indexed_objects().ignored_slices
            if 0 < len(ignored) < case.shape[axis] and room[slot, axis] > 0:
                annotated = np.delete(np.arange(case.shape[axis]), ignored)
                shown = annotated[below(rng, len(annotated))]
                first, last = max(shown - thickness + 1, 0), min(shown, room[slot, axis])
                starts[slot, axis] = between(rng, (first, last))
        return starts

    def _count_before_cap(self, cases: list[Case], starts: Array) -> int:
        """How many of these free patches it takes until the batch has all the empty ones it may."""
        allowed = math.ceil(self.cf.empty_samples_max_ratio * self.cf.batch_size)
        if len(cases) <= allowed:
            return len(cases)
        empty = 0
        for count, (case, start) in enumerate(zip(cases, starts, strict=True)):
            if empty == allowed:
                return count
            empty += _is_empty(case.indexed_objects(), start, start + self._size)
        return len(cases)

    def _anchors(
        self, rng: np.random.Generator, slots: Array, cases: list[Case], voxels: Array
    ) -> Anchors:
        """Give each voxel a uniform spot in its patch."""
        shown = self._shown_axes
        shapes = np.array([case.shape for case in cases])[:, shown]
        return Anchors.at_random(
            rng, slots.tolist(), voxels[:, shown], self._margin, self.cf.patch_size, shapes
        )


class OnePatchPerCase(ObjectSampler):
    """One patch of every case in a pass, and the same patches in every pass."""

    repeatable = True

    def __init__(self, cf: DetectionConfig, datasets: Sequence[ObjectCollection]) -> None:
        super().__init__(cf, datasets)
        self.length = math.ceil(len(datasets[0]) / cf.batch_size)

    def _cases_for(self, ticket: Ticket) -> Sequence[int] | None:
        return positions_of(ticket, self.cf.batch_size, len(self.datasets[0]))


class _OpenCases(dict[int, Case]):
    """The cases of a data set by their positions. Each is looked up once."""

    def __init__(self, dataset: ObjectCollection) -> None:
        self._dataset = dataset

    def __missing__(self, position: int) -> Case:
        case = self[position] = self._dataset[self._dataset.pids[position]]
        return case


def _annotated_cases(
    rng: np.random.Generator, case_at: _OpenCases, balancer: Balancer, count: int, axis: int
) -> list[int]:
    """Uniform cases that repeat only if they must, and of which not all is ignored."""
    positions, used = [], set[int]()
    for _ in range(count):
        for _ in range(_ATTEMPTS):
            position = balancer.any_case(rng, used)
            case = case_at[position]
            if len(case.indexed_objects().ignored_slices) < case.shape[axis]:
                break
        positions.append(position)
    return positions


def _anchor_voxels(
    rng: np.random.Generator, cases: list[Case], balancer: Balancer, rows: Array
) -> list[Array]:
    """A voxel of each case's object, whose row in the index is given."""
    index = balancer.index
    numbers = index.first_anchors[rows] + below_each(rng, index.anchor_counts[rows])
    pairs = zip(cases, numbers.tolist(), strict=True)
    return [case.indexed_objects().anchors[number] for case, number in pairs]


def _is_empty(objects: Objects, corner: Array, stop: Array) -> bool:
    """Whether a box is without objects, as far as their anchors tell."""
    lower, upper = corners(objects.boxes)
    for row in np.flatnonzero(((lower < stop) & (upper > corner)).all(axis=1)).tolist():
        anchors = objects.anchors_of(row)
        if ((anchors >= corner) & (anchors < stop)).all(axis=1).any():
            return False
    return True
