"""Loaders whose batch i is a pure function of a seed and i."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from batchgenerators.dataloading.data_loader import SlimDataLoaderBase

from patchmill.engine.draft import Allocator, Draft
from patchmill.loaders.cursor import Cursor
from patchmill.loaders.error_notes import describing_errors
from patchmill.transforms.base import run_step
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Batch

TRAINING, VALIDATION, PATIENTS = range(3)


class Ticket(NamedTuple):
    """Which batch a loader is to make, with all the randomness that it may use.

    Parameters
    ----------
    number
        The batch's number within its pass, counted from 0 over all ranks.
    pass_seed
        A seed that is the same for all batches of a pass, for shuffling.

    Examples
    --------
    >>> first, second = Ticket(0, Seed(7)), Ticket(1, Seed(7))
    >>> first.rng().random() == first.rng().random() != second.rng().random()
    True
    """

    number: int
    pass_seed: Seed

    def rng(self) -> np.random.Generator:
        """The batch's own random generator, at its start."""
        return self.pass_seed.child(self.number, 0).rng()


class IndexedLoader(SlimDataLoaderBase, ABC):  # type: ignore[misc]
    """The base of all loaders. A subclass implements `fill` and keeps no state.

    With several ranks, iterating a loader yields this rank's share of the batches.

    Parameters
    ----------
    batch_size
        The number of samples that `fill` is to put into a batch.
    seed
        Decides all randomness, unless an augmenter gives its own.
    stream
        Numbers that keep this loader's randomness apart from others' with the same seed.
    length
        The number of batches in a pass over all ranks, or None if there is no end.
    repeatable
        Whether all passes are alike and complete, as for validation. Otherwise each is sampled
        anew, and cut so that all ranks get the same number of batches.

    Examples
    --------
    >>> class Noise(IndexedLoader):
    ...     def fill(self, draft, ticket):
    ...         draft.batch["data"] = ticket.rng().random((self.batch_size, 1, 8, 8))
    >>> [batch["data"].shape for batch in Noise(batch_size=4, length=2)]
    [(4, 1, 8, 8), (4, 1, 8, 8)]
    """

    wraps_around = False
    """Whether an augmenter's `next` goes on into the next pass. A `for` loop still ends."""

    def __init__(
        self,
        batch_size: int,
        seed: int = 0,
        stream: tuple[int, ...] = (),
        length: int | None = None,
        repeatable: bool = False,
    ) -> None:
        super().__init__(None, batch_size)
        self.seed, self.stream = seed, stream
        self.length, self.repeatable = length, repeatable
        self._cursor = Cursor()

    @abstractmethod
    def fill(self, draft: Draft, ticket: Ticket) -> None:
        """Put a batch into an empty draft, as arrays or deferred."""

    def finish(self, batch: Batch) -> None:
        """Amend a batch after its transforms."""

    def observe(self, batch: Batch) -> None:
        """Take note of a batch that was delivered. Runs in the trainer's process."""

    def identity(self) -> dict[str, Any]:
        """What decides the batches besides the seed, under "data" and "settings"."""
        return {"data": self.length, "settings": [type(self).__name__, self.batch_size]}

    def pass_length(self, shard: Shard) -> int | None:
        """The number of batches that one rank gets in a pass."""
        return None if self.length is None else shard.share(self.length, self.repeatable)

    def batch_number(self, step: int, shard: Shard) -> int:
        """The number among all ranks' batches of the one that a rank gets at a step of a pass."""
        return step * shard.world_size + shard.rank

    def make(
        self,
        position: int,
        shard: Shard,
        seed: Seed,
        transform: Any = None,
        allocate: Allocator = np.empty,
    ) -> Draft:
        """Make the batch at a position in a rank's stream, counted across passes."""
        length = self.pass_length(shard)
        epoch, step = (0, position) if length is None else divmod(position, length)
        pass_seed = seed.child(*self.stream, 0 if self.repeatable else epoch)
        ticket = Ticket(self.batch_number(step, shard), pass_seed)
        draft = Draft({}, allocate)
        with describing_errors(draft, position):
            with draft.stopwatch.timing("sampling"):
                self.fill(draft, ticket)
            if transform is not None:
                run_step(transform, draft, pass_seed.child(ticket.number, 1))
            self.finish(draft.resolve())
        return draft

    def generate_train_batch(self) -> Batch:
        """The next batch. A finite loader raises StopIteration after each pass."""
        shard = self._shard()
        self._cursor.resize(self.pass_length(shard))
        if self._cursor.take_end():
            raise StopIteration
        batch = self.make(self._cursor.position, shard, Seed.of(self.seed)).batch
        self._cursor.advance()
        self.observe(batch)
        return batch

    def set_thread_id(self, thread_id: int) -> None:
        """Become one stream among the workers of batchgenerators' own augmenter."""
        self.thread_id = thread_id
        if self.length is None:
            # It seeds NumPy for each worker, anew after every restart.
            self.stream += (thread_id, int(np.random.randint(2**31)))
        elif thread_id and self.number_of_threads_in_multithreaded is None:
            raise ValueError(
                "batchgenerators' workers would each repeat the whole pass: set this loader's "
                "number_of_threads_in_multithreaded, or use patchmill's MultiThreadedAugmenter"
            )

    def __iter__(self) -> Iterator[Batch]:
        self._cursor.resize(self.pass_length(self._shard()))
        self._cursor.start_pass()
        return iter(self.generate_train_batch, None)

    def __len__(self) -> int:
        length = self.pass_length(self._shard())
        if length is None:
            raise TypeError(f"{type(self).__name__} is endless and has no length")
        return length

    def __bool__(self) -> bool:
        return True

    def _shard(self) -> Shard:
        rank, world_size = Shard.detect()
        threads = self.number_of_threads_in_multithreaded or 1
        return Shard(rank * threads + self.thread_id % threads, world_size * threads)
