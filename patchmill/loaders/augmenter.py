"""Run a loader and a transform, in workers or in the caller."""

import copy
import functools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from patchmill.loaders.cursor import Cursor
from patchmill.loaders.jobs import IndexedJob
from patchmill.loaders.options import Options, StartMethod
from patchmill.loaders.schedule import Schedule
from patchmill.loaders.state import Identity
from patchmill.loaders.stats import Stats
from patchmill.utils.types import Batch


class MultiThreadedAugmenter:
    """Deliver transformed batches in order from worker processes.

    With one of patchmill's loaders, batch i depends only on the seed and i. The stream is then the
    same for any number of workers, survives their death, and can be saved and resumed. Use the
    augmenter as a context manager, or just drop it: workers never outlive it.

    Parameters
    ----------
    data_loader
        An `IndexedLoader`, one of batchgenerators' loaders, or any iterable of batches.
    transform
        A transform, a function `f(**batch) -> batch`, or None.
    num_processes
        The number of workers. With 0, batches are made in the caller.
    num_cached_per_queue
        How many batches each worker makes in advance.
    seeds
        batchgenerators' seed per worker. Together they stand in for `seed`.
    pin_memory
        Put tensors into page-locked memory, if there is a GPU.
    timeout, wait_time
        batchgenerators' polling intervals. They have no effect, since nothing polls.
    seed
        Decides all randomness. By default the loader's own, or else a random one.
    batches_per_epoch
        Cut an endless stream into passes of this length.
    tensors
        Deliver numeric arrays as torch tensors that share their memory.
    device
        Deliver tensors on this torch device, copied there one batch ahead.
    cluster
        The address of a Ray cluster, or "auto", on which `num_processes` workers run.
    shard
        `(rank, world_size)`. By default as `torchrun` or `torch.distributed` say.
    start_method
        By default the one that `multiprocessing` is set to.
    stall_timeout
        Seconds to wait for one batch before a worker counts as stuck. None waits for ever.
    """

    def __init__(
        self,
        data_loader: Any,
        transform: Any,
        num_processes: int,
        num_cached_per_queue: int = 2,
        seeds: Sequence[int | None] | None = None,
        pin_memory: bool = False,
        timeout: float = 10,
        wait_time: float = 0.02,
        *,
        seed: int | None = None,
        batches_per_epoch: int | None = None,
        tensors: bool = False,
        device: Any = None,
        cluster: str | None = None,
        shard: tuple[int, int] | None = None,
        start_method: StartMethod | None = None,
        stall_timeout: float | None = 600,
    ) -> None:
        options = Options(**{k: v for k, v in locals().items() if k in Options.model_fields})
        if transform is not None and not callable(transform):
            raise TypeError(f"transform is a {type(transform).__name__}: wrap steps in Compose")
        self.generator, self.transform, self.num_processes = data_loader, transform, num_processes
        self.job = options.job_for(data_loader, transform)
        self._identity = Identity(self.job) if isinstance(self.job, IndexedJob) else None
        start = functools.partial(options.executor_for, self.job)
        self.pass_length = options.pass_length(self.job)
        self._cursor = Cursor(self.pass_length)
        self._schedule = Schedule(start, self._cursor, self.job.is_pure)
        self._stats = Stats()
        self._last_delivery: float | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Batch]:
        """Iterate a whole pass, or the rest of the one that `load_state_dict` resumed."""
        if self.job.is_pure:
            self._cursor.start_pass()
        else:
            # Skipping ahead would lose items that only the foreign loader knows of.
            self._cursor.take_end()
        return iter(self._next_in_pass, None)

    def __next__(self) -> Batch:
        """The next batch. A finite stream raises StopIteration after each pass."""
        if isinstance(self.job, IndexedJob) and self.job.loader.wraps_around:
            self._cursor.take_end()
        return self._next_in_pass()

    def _next_in_pass(self) -> Batch:
        asked = time.perf_counter()
        outcome = None if self._cursor.take_end() else self._schedule.next()
        if outcome is None:
            raise StopIteration
        if outcome.batch is None:
            assert outcome.error is not None
            raise outcome.error
        if isinstance(self.job, IndexedJob):
            self.job.loader.observe(outcome.batch)
        now = time.perf_counter()
        if self._last_delivery is not None:
            self._stats.add(outcome.seconds, now - asked, now - self._last_delivery)
        self._last_delivery = now
        return outcome.batch

    def __len__(self) -> int:
        """The number of batches that this rank gets in a pass."""
        if self.pass_length is None:
            raise TypeError("this stream has no known length: set batches_per_epoch")
        return self.pass_length

    def __bool__(self) -> bool:
        return True

    @property
    def position(self) -> int:
        """The number of the next batch, counted across passes."""
        return self._cursor.position

    def batch(self, position: int) -> Batch:
        """Make any batch of the stream again, as arrays and in this process, for debugging."""
        job = self._indexed_job("rebuild a batch")
        if position < 0:
            raise IndexError(f"batches are counted from 0, so there is no batch {position}")
        return job.loader.make(position, job.shard, job.seed, job.transform).batch

    def state_dict(self) -> dict[str, Any]:
        """A few JSON-safe values from which the stream goes on after the last delivered batch."""
        self._indexed_job("save the state")
        assert self._identity is not None
        return self._identity.state_at(self.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state. One from other data, settings or transforms is refused."""
        self._indexed_job("load a state")
        assert self._identity is not None
        self._cursor.resume(self._identity.position_in(state))

    def stats(self) -> Stats:
        """Time per stage, the share of time that the trainer waited, and worker restarts."""
        self._stats.restarts = self._schedule.restarts
        return copy.deepcopy(self._stats)

    def close(self) -> None:
        """Stop the workers. Delivered batches stay valid, and asking for more starts new ones."""
        self._schedule.close()
        self._last_delivery = None

    # The names that programs written for batchgenerators call.
    next = __next__
    restart = _finish = close

    def _indexed_job(self, purpose: str) -> IndexedJob:
        if not isinstance(self.job, IndexedJob):
            raise TypeError(
                f"cannot {purpose}, since {type(self.generator).__name__} may keep state of its "
                "own: derive it from patchmill.loaders.IndexedLoader"
            )
        return self.job


class SingleThreadedAugmenter(MultiThreadedAugmenter):
    """The same batches as `MultiThreadedAugmenter` gives, made in the caller."""

    def __init__(self, data_loader: Any, transform: Any, **options: Any) -> None:
        super().__init__(data_loader, transform, 0, **options)
