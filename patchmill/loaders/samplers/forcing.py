"""Force some of another sampler's patches to show an object."""

from typing import Any

import numpy as np

from patchmill.engine.anchor import Anchors
from patchmill.loaders.base import Ticket
from patchmill.loaders.samplers.base import Sampler
from patchmill.loaders.samplers.epochs import OrderedSampler
from patchmill.loaders.samplers.picks import Picks
from patchmill.readers.objects import index_objects
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import below, by_weight
from patchmill.utils.types import Array

# Pictures hold thousands of small objects, in which a few anchors are as good as many.
_ANCHORS_PER_INSTANCE = 8
# Below a batch's seed, the numbers up to 2 are taken.
_FORCING = 3


class ForcingSampler(Sampler):
    """Replaces each patch of `free`, with probability `p_fg`, by one that shows an object.

    Each instance of all cases is equally likely, whatever its size. In semantic masks a class's
    voxels in one case are one object, and with `balance_classes` each class is equally likely.
    """

    def __init__(self, free: OrderedSampler, p_fg: float, balance_classes: bool) -> None:
        self.free, self.p_fg, self.length = free, p_fg, free.length
        self.samples = free.samples
        self._objects: list[tuple[str, Array]] = []
        classes = []
        for case in free.dataset.values():
            if "seg" not in case.volumes:
                continue
            are_classes = case.mask_kind == "semantic"
            found = index_objects(
                case.volumes["seg"], case.axes, are_classes, _ANCHORS_PER_INSTANCE
            )
            for row, label in enumerate(found.ids.tolist()):
                self._objects.append((case.id, found.anchors_of(row)))
                classes.append(label if are_classes and balance_classes else 1)
        _, own_class, counts = np.unique(classes, return_inverse=True, return_counts=True)
        self._totals = np.cumsum(1 / counts[own_class])

    def picks(self, ticket: Ticket) -> Picks:
        cases, corners = self.free.places(ticket)
        rng = ticket.pass_seed.child(ticket.number, _FORCING).step_rng()
        forced = np.flatnonzero(rng.random(len(cases)) < self.p_fg).tolist()
        crops = self.free.crops
        if not forced or not self._objects:
            return Picks(cases, crops.plans(cases, corners))
        voxels = []
        for slot in forced:
            pid, own = self._objects[by_weight(rng, self._totals)]
            cases[slot] = self.free.dataset[pid]
            voxels.append(own[below(rng, len(own))])
        margin, shapes = [side // 8 for side in crops.size], [cases[slot].shape for slot in forced]
        anchors = Anchors.at_random(rng, forced, voxels, margin, crops.size, shapes)
        return Picks(cases, crops.plans(cases, corners), anchors=anchors)

    def pass_length(self, shard: Shard) -> int | None:
        return self.free.pass_length(shard)

    def identity(self) -> Any:
        return [self.free.identity(), self.p_fg]
