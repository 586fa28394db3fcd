"""Samplers that go through a list of samples: in order, or anew in each epoch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.loaders.base import Ticket
from patchmill.loaders.collection import Collection
from patchmill.loaders.samplers.base import Sampler
from patchmill.loaders.samplers.order import positions_of, shuffled
from patchmill.loaders.samplers.picks import Picks
from patchmill.loaders.samplers.placement import Crops
from patchmill.loaders.tiling import tile_coordinates
from patchmill.readers.case import Case
from patchmill.utils.errors import InputError
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import below
from patchmill.utils.types import Array, Shape


class Sample(NamedTuple):
    """The cases of which one is taken, and the patch's corner.

    Either all samples of a sampler have a corner, or none has and their patches lie at random.
    """

    pids: Sequence[str]
    corner: Shape | None = None


def each_case(dataset: Collection) -> list[Sample]:
    """A sample for each case."""
    return [Sample([pid]) for pid in dataset]


def each_tile(dataset: Collection, samples: list[Sample], size: Shape) -> list[Sample]:
    """A sample for each tile of some samples."""
    return [
        Sample(pids, tuple(corner))
        for pids, _ in samples
        for corner in tile_coordinates(dataset.shape_of(pids[0]), size, 0)[:, ::2].tolist()
    ]


class OrderedSampler(Sampler):
    """Each sample once, in order. The last batch may be short."""

    repeatable = True

    def __init__(self, dataset: Collection, samples: list[Sample], crops: Crops) -> None:
        self.dataset, self.samples, self.crops = dataset, samples, crops
        self.batch_size = dataset.cf.batch_size
        self.length: int | None = math.ceil(len(samples) / self.batch_size)

    def order(self, ticket: Ticket) -> list[Sample]:
        """The samples of one batch."""
        return [self.samples[n] for n in positions_of(ticket, self.batch_size, len(self.samples))]

    def picks(self, ticket: Ticket) -> Picks:
        cases, corners = self.places(ticket)
        return Picks(cases, self.crops.plans(cases, corners))

    def places(self, ticket: Ticket) -> tuple[list[Case], Array]:
        """The cases of one batch, and where the patch starts in each."""
        rng, samples = ticket.rng(), self.order(ticket)
        cases = [self.dataset[pids[below(rng, len(pids))]] for pids, _ in samples]
        if samples[0].corner is None:
            return cases, self.crops.random_corners(rng, cases)
        return cases, np.array([sample.corner for sample in samples])


class ShuffledSampler(OrderedSampler):
    """Each sample once in an epoch, in a new order, topped up to whole batches on every rank."""

    repeatable = False

    def __init__(self, dataset: Collection, samples: list[Sample], crops: Crops) -> None:
        if not samples:
            raise InputError("there are no images to train on")
        super().__init__(dataset, samples, crops)

    def order(self, ticket: Ticket) -> list[Sample]:
        positions = positions_of(ticket, self.batch_size)
        return [self.samples[n] for n in shuffled(ticket.pass_seed, len(self.samples), positions)]

    def pass_length(self, shard: Shard) -> int | None:
        return self.length and math.ceil(self.length / shard.world_size)


class EndlessSampler(ShuffledSampler):
    """One shuffled pass after another. With `paired`, each item of a batch is two samples."""

    def __init__(
        self, dataset: Collection, samples: list[Sample], crops: Crops, paired: bool = False
    ) -> None:
        super().__init__(dataset, samples, crops)
        self.length, self._per_item = None, 2 if paired else 1
        self.items_per_pass = math.ceil(len(samples) / self._per_item)

    def order(self, ticket: Ticket) -> list[Sample]:
        count, positions = len(self.samples), []
        for item in positions_of(ticket, self.batch_size):
            passes, at = divmod(item, self.items_per_pass)
            for member in range(self._per_item):
                # An odd leftover is paired with itself, which leaves it unmixed.
                positions.append(passes * count + min(at * self._per_item + member, count - 1))
        return [self.samples[n] for n in shuffled(ticket.pass_seed, count, positions)]


class StratifiedSampler(ShuffledSampler):
    """Epochs in which strata alternate, and each goes through its own samples in shuffled order.

    An epoch holds `repeats` times the samples, cut to whole steps of `accumulation` batches on
    every rank, and one step at least.
    """

    def __init__(
        self,
        dataset: Collection,
        strata: list[list[Sample]],
        crops: Crops,
        repeats: int = 1,
        accumulation: int = 1,
    ) -> None:
        super().__init__(dataset, [sample for stratum in strata for sample in stratum], crops)
        self._strata, self._accumulation = strata, accumulation
        self.length = len(self.samples) * repeats // self.batch_size

    def order(self, ticket: Ticket) -> list[Sample]:
        count, positions = len(self._strata), positions_of(ticket, self.batch_size)
        if count == 1:
            indices = shuffled(ticket.pass_seed, len(self.samples), positions, stream=1)
            return [self.samples[index] for index in indices]
        strata = shuffled(ticket.pass_seed, count, positions)
        chosen = []
        for position, stratum in zip(positions, strata, strict=True):
            samples = self._strata[stratum]
            (index,) = shuffled(ticket.pass_seed, len(samples), [position // count], stratum + 1)
            chosen.append(samples[index])
        return chosen

    def pass_length(self, shard: Shard) -> int:
        steps = (self.length or 0) // (shard.world_size * self._accumulation)
        return max(steps, 1) * self._accumulation
