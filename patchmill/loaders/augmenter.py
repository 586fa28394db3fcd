"""Run a loader and a transform, in workers or in the caller."""

import copy
import math
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence, Sized
from typing import Any, Self

from patchmill.loaders.base import IndexedLoader
from patchmill.loaders.cursor import Cursor
from patchmill.loaders.jobs import IndexedJob, IterableJob, Job
from patchmill.loaders.options import Options, StartMethod
from patchmill.loaders.schedule import Bookmark
from patchmill.loaders.state import Identity
from patchmill.loaders.stats import Stats
from patchmill.utils.machine import Shard
from patchmill.utils.types import Batch


class MultiThreadedAugmenter:
    """Deliver transformed batches in order from worker processes.

    With one of patchmill's loaders, batch i depends only on the seed and i. The stream is then the
    same for any number of workers, survives their death, and can be saved and resumed. Use the
    augmenter as a context manager, or just drop it: workers never outlive it. Threads may share it.

    Parameters
    ----------
    data_loader
        An `IndexedLoader`, one of batchgenerators' loaders, or any iterable of batches. A plain
        iterable runs in the caller, and is never divided among ranks.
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
        batchgenerators' polling intervals, in seconds. They have no effect, since nothing polls.
    seed
        Decides all randomness. None stands for the loader's own, or else a random one.
    batches_per_epoch
        Cut an endless stream into passes of this many batches. Each goes on where the last one
        ended.
    tensors
        Deliver numeric arrays as torch tensors that share their memory.
    device
        Deliver tensors on this torch device, copied there one batch ahead.
    cluster
        The address of a running Ray cluster, or "auto", on which `num_processes` workers run.
    shard
        `(rank, world_size)`. With None, `torch.distributed` or the launcher says.
    start_method
        "fork", "spawn" or "forkserver". None stands for the one that `multiprocessing` is set to.
    stall_timeout
        Seconds to wait for one batch before a worker counts as stuck. Compiling kernels counts
        toward them, and time in suspension does not. None waits for ever.

    Examples
    --------
    >>> from patchmill.loaders import IndexedLoader
    >>> class Numbers(IndexedLoader):
    ...     def fill(self, draft, ticket):
    ...         draft.batch["number"] = ticket.number
    >>> with MultiThreadedAugmenter(Numbers(1), None, 2, batches_per_epoch=3) as batches:
    ...     for epoch in range(2):
    ...         print([batch["number"] for batch in batches])
    [0, 1, 2]
    [3, 4, 5]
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
        self._options = Options.among(locals())
        self._lock = threading.RLock()
        self.num_processes = num_processes
        self.num_cached_per_queue = num_cached_per_queue
        self.seeds = [None] * num_processes if seeds is None else seeds
        self.pin_memory = pin_memory
        self.timeout, self.wait_time = timeout, wait_time
        self._stats = Stats()
        self._last_delivery: float | None = None
        self._set_up(data_loader, transform)

    def _set_up(self, loader: Any, transform: Any) -> None:
        self._schedule = self._options.schedule_for(loader)
        self._schedule.cursor.resize(self._options.pass_length(self._schedule.job))
        self._loop: weakref.ref[_Loop] | None = None
        self._loader = loader
        # Frameworks look here for a DataLoader's samplers, to call their `set_epoch`.
        self.sampler = getattr(loader, "sampler", None)
        self.batch_sampler = getattr(loader, "batch_sampler", None)
        self.transform = transform

    def __getstate__(self) -> dict[str, Any]:
        """A copy goes on from the same place, with workers of its own."""
        return vars(self) | {"_lock": None, "_loop": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.RLock())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Batch]:
        """Iterate a whole pass, or the rest of the one that `load_state_dict` resumed."""
        with self._lock:
            self._follow_launcher()
            running = self._running_loop()
            left_at = self._schedule.bookmark()
            if running is not None and running.runs_in_another_thread():
                return running
            self._schedule.start_pass()
            if running is not None and self._schedule.bookmark() == left_at:
                return running
            return self._switch_to(_Loop(self), left_at)

    def __next__(self) -> Batch:
        """The next batch. A finite stream raises StopIteration after each pass."""
        with self._lock:
            if isinstance(self._loader, IndexedLoader) and self._loader.wraps_around:
                self._schedule.cursor.take_end()
            return self._next_in(self._running_loop())

    def _running_loop(self) -> "_Loop | None":
        return None if self._loop is None else self._loop()

    def _switch_to(self, loop: "_Loop", left_at: Bookmark) -> "_Loop":
        if (interrupted := self._running_loop()) is not None:
            interrupted.bookmark = left_at
        self._loop = weakref.ref(loop)
        loop.bookmark = None
        return loop

    def _next_in(self, loop: "_Loop | None") -> Batch:
        asked = time.perf_counter()
        with self._lock:
            if loop is not None and loop is not self._running_loop():
                if (bookmark := loop.bookmark) is None:
                    raise StopIteration
                self._switch_to(loop, self._schedule.bookmark())
                self._schedule.go_back(bookmark)
            # The environment is too slow to read for each batch.
            self._follow_launcher(asks_group_only=self._schedule.is_open)
            outcome = self._schedule.next()
            if outcome.is_end:
                self._loop = None
                raise StopIteration
            if outcome.error is not None:
                raise outcome.error
            batch: Batch = outcome.batch
            if isinstance(self._loader, IndexedLoader):
                self._loader.observe(batch)
            now = time.perf_counter()
            if self._last_delivery is not None:
                self._stats.add(outcome.seconds, now - asked, now - self._last_delivery)
            self._last_delivery = now
            return batch

    def __len__(self) -> int:
        """The number of batches that this rank gets in a pass."""
        if self.pass_length is not None:
            return self.pass_length
        if isinstance(self.job, IterableJob) and isinstance(self.generator, Sized):
            return len(self.generator)
        raise TypeError("this stream has no known length: set batches_per_epoch")

    def __bool__(self) -> bool:
        return True

    @property
    def cursor(self) -> Cursor:
        """Where the stream stands, and where its passes end."""
        self._follow_launcher()
        return self._schedule.cursor

    @property
    def position(self) -> int:
        """The number of the next batch, counted across passes."""
        return self.cursor.position

    @property
    def pass_length(self) -> int | None:
        """The number of batches after which the augmenter ends a pass, if it does."""
        return self.cursor.length

    @property
    def job(self) -> Job:
        """The loader and the transform, with their seed and this process's rank."""
        self._follow_launcher()
        return self._schedule.job

    @property
    def generator(self) -> Any:
        """The loader. A new one starts at its first batch."""
        return self._loader

    @generator.setter
    def generator(self, loader: Any) -> None:
        with self._lock:
            self.close()
            self._set_up(loader, self.transform)

    data_loader = generator

    @property
    def transform(self) -> Any:
        """The transform. A new one applies from the next batch on."""
        return self._schedule.job.transform

    @transform.setter
    def transform(self, transform: Any) -> None:
        if transform is not None and not callable(transform):
            raise TypeError(f"transform is a {type(transform).__name__}: wrap steps in Compose")
        with self._lock:
            self._schedule.close()
            job = self._schedule.job
            job.transform = transform
            self._identity = Identity(job) if isinstance(job, IndexedJob) else None

    def replace(self, **changes: Any) -> "MultiThreadedAugmenter":
        """A new augmenter for the same loader and transform, which starts at the first batch.

        Parameters
        ----------
        changes
            The arguments that differ from this augmenter's, by name.

        Examples
        --------
        >>> batches = MultiThreadedAugmenter(range(9), None, 0, seed=1)
        >>> list(batches.replace(batches_per_epoch=2))
        [0, 1]
        """
        arguments = dict(self._options, data_loader=self.generator, transform=self.transform)
        return MultiThreadedAugmenter(**arguments | changes)

    def batch(self, position: int) -> Batch:
        """Make any batch of the stream again, as arrays and in this process, for debugging.

        Parameters
        ----------
        position
            The number of the batch, counted from 0 across passes.
        """
        job = self._indexed_job("rebuild a batch")
        if position < 0:
            raise IndexError(f"batches are counted from 0, so there is no batch {position}")
        return job.loader.make(position, job.shard, job.seed, job.transform).batch

    def state_dict(self) -> dict[str, Any]:
        """A few JSON-safe values from which the stream goes on after the last delivered batch."""
        return self._checked_identity("save the state").state_at(self.position)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Go on from a saved state.

        Parameters
        ----------
        state
            What `state_dict` returned, with any number of workers. One from other data, settings or
            transforms is refused.
        """
        if self._identity is None and not state:
            # Frameworks hand back the empty state of a loader that has none.
            return
        position = self._checked_identity("load a state").position_in(state)
        with self._lock:
            self._schedule.cursor.resume(position)

    def stats(self) -> Stats:
        """Time per stage, the share of time that the trainer waited, and worker restarts."""
        self._stats.restarts = self._schedule.restarts
        return copy.deepcopy(self._stats)

    def close(self) -> None:
        """Stop the workers. Delivered batches stay valid, and asking for more starts new ones."""
        with self._lock:
            self._schedule.close()
            self._last_delivery = None

    # The names that programs written for batchgenerators use.

    def next(self) -> Batch:
        """The next batch."""
        return self.__next__()

    def restart(self) -> None:
        """Replace the workers. The copies of batchgenerators' loaders then start anew."""
        self.close()
        self._start()

    @property
    def was_initialized(self) -> bool:
        """Whether the workers have started."""
        return self._schedule.is_open

    def _start(self) -> None:
        with self._lock:
            self._follow_launcher()
            self._schedule.open()

    def _finish(self, timeout: float = 10, force: bool = False) -> None:
        self.close()

    def _follow_launcher(self, asks_group_only: bool = False) -> None:
        """Take up a rank that has become known since the augmenter was built."""
        job = self._schedule.job
        shard = Shard.of_process_group() if asks_group_only else Shard.detect(job.shard)
        if self._options.shard is None and shard is not None and shard != job.shard:
            with self._lock:
                self.close()
                job.shard = shard
                self._schedule.cursor.resize(self._options.pass_length(job))

    def _checked_identity(self, purpose: str) -> Identity:
        self._indexed_job(purpose)
        assert self._identity is not None
        return self._identity

    def _indexed_job(self, purpose: str) -> IndexedJob:
        if not isinstance(job := self.job, IndexedJob):
            raise TypeError(
                f"cannot {purpose}, since {type(self.generator).__name__} may keep state of its "
                "own: derive it from patchmill.loaders.IndexedLoader"
            )
        return job


class SingleThreadedAugmenter(MultiThreadedAugmenter):
    """Make the same batches as `MultiThreadedAugmenter` in the calling process.

    Parameters
    ----------
    data_loader
        An `IndexedLoader`, one of batchgenerators' loaders, or any iterable of batches.
    transform
        A transform, a function `f(**batch) -> batch`, or None.
    **options
        Keyword arguments of `MultiThreadedAugmenter`, such as `seed` or `tensors`.

    Examples
    --------
    >>> def double(**batch):
    ...     return batch | {"value": 2 * batch["value"]}
    >>> list(SingleThreadedAugmenter([{"value": 1}, {"value": 2}], double))
    [{'value': 2}, {'value': 4}]
    """

    def __init__(self, data_loader: Any, transform: Any, **options: Any) -> None:
        super().__init__(data_loader, transform, 0, **options)


class NonDetMultiThreadedAugmenter(MultiThreadedAugmenter):
    """`MultiThreadedAugmenter` with the arguments of batchgenerators' unordered class.

    Despite its name, it delivers in order and reproducibly.

    Parameters
    ----------
    data_loader, transform, num_processes, seeds, pin_memory, wait_time
        As for `MultiThreadedAugmenter`.
    num_cached
        How many batches are made in advance, besides one for each worker. It is rounded up to a
        multiple of the number of workers.
    **options
        Further keyword arguments of `MultiThreadedAugmenter`.

    Examples
    --------
    >>> loader = [{"number": number} for number in range(4)]
    >>> with NonDetMultiThreadedAugmenter(loader, dict, num_processes=2) as batches:
    ...     [batch["number"] for batch in batches]
    [0, 1, 2, 3]
    """

    initialized = MultiThreadedAugmenter.was_initialized

    def __init__(
        self,
        data_loader: Any,
        transform: Any,
        num_processes: int,
        num_cached: int = 2,
        seeds: Sequence[int | None] | None = None,
        pin_memory: bool = False,
        wait_time: float = 0.02,
        **options: Any,
    ) -> None:
        per_worker = 1 + math.ceil(num_cached / max(num_processes, 1))
        options |= {"seeds": seeds, "pin_memory": pin_memory, "wait_time": wait_time}
        super().__init__(data_loader, transform, num_processes, per_worker, **options)
        self.num_cached = num_cached


class _Loop(Iterator[Batch]):
    """The batches up to the end of a pass, whichever thread comes upon it."""

    def __init__(self, augmenter: MultiThreadedAugmenter) -> None:
        self._augmenter = augmenter
        self._thread = threading.current_thread()
        self.bookmark: Bookmark | None = None
        """Where to go on, while another loop runs."""

    def __next__(self) -> Batch:
        return self._augmenter._next_in(self)

    def runs_in_another_thread(self) -> bool:
        return self._thread is not threading.current_thread() and self._thread.is_alive()
