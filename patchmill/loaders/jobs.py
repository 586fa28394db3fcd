"""What a worker does: a loader and a transform, addressed by a position in the stream."""

import pickle
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from patchmill.engine.draft import Allocator, Draft
from patchmill.loaders.base import IndexedLoader
from patchmill.loaders.error_notes import describing_errors
from patchmill.transforms.base import run_step, step_name
from patchmill.transforms.compose import leaves
from patchmill.utils.generators import seeded
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed

END = object()
"""What `next` gives for a loader that has ended its pass."""


class Pickled:
    """An item on its way to a worker."""

    def __init__(self, content: bytes) -> None:
        self._content = content

    def load(self) -> Any:
        """The item."""
        return pickle.loads(self._content)


class Task(NamedTuple):
    """A batch to make. Worker `position % workers` makes it."""

    position: int
    epoch: int = 0
    """Counts the passes of a third-party loader, whose length nobody knows."""
    item: Any = None
    """What a plain iterable has yielded, perhaps `Pickled`."""


class Outcome(NamedTuple):
    """A batch, an error, or the end of a third-party loader's pass."""

    batch: Any = None
    error: BaseException | None = None
    seconds: Mapping[str, float] = {}
    is_end: bool = False


class Job(ABC):
    """A pipeline that can be sent to workers."""

    is_pure = True
    """Whether any worker can carry out any task, any number of times."""

    def __init__(self, loader: Any, seed: Seed, shard: Shard) -> None:
        self.loader = loader
        self.loader_name = type(loader).__name__
        self.transform: Any = None
        self.seed, self.shard = seed, shard

    def begin(self, worker: int) -> None:  # noqa: B027
        """Called once in each worker."""

    def run(self, task: Task, allocate: Allocator = np.empty) -> Outcome:
        """Make a batch. Errors are returned, so that they reach the trainer in their turn."""
        try:
            return self._make(task, allocate)
        except Exception as error:
            return Outcome(error=error)

    def pickled(self) -> bytes:
        """The job for a process that does not inherit it. Lambdas and notebook classes work."""
        try:
            return bytes(cloudpickle.dumps(self))
        except Exception as error:
            culprit = next(filter(_is_unpicklable, [self.loader, *leaves(self.transform)]), self)
            raise TypeError(
                f"{step_name(culprit)} cannot be sent to workers ({error}): open files and locks "
                "where they are used, or set start_method='fork'"
            ) from None

    def debugging_advice(self, position: int) -> str:
        """How to make a batch where a debugger can reach it."""
        return f"Debug it with num_processes=0, since {self.loader_name} may keep state"

    @abstractmethod
    def _make(self, task: Task, allocate: Allocator) -> Outcome: ...


class IndexedJob(Job):
    """The job of one of our loaders."""

    loader: IndexedLoader

    def debugging_advice(self, position: int) -> str:
        return f"augmenter.batch({position}) makes it in this process"

    def _make(self, task: Task, allocate: Allocator) -> Outcome:
        draft = self.loader.make(task.position, self.shard, self.seed, self.transform, allocate)
        return Outcome(draft.batch, seconds=dict(draft.stopwatch.seconds))


class ThirdPartyJob(Job):
    """Transforms the items of a loader that is not ours."""

    def item_seed(self, task: Task) -> Seed:
        """The randomness of one item, which differs between ranks."""
        index = task.position * self.shard.world_size + self.shard.rank
        return self.seed.child(task.epoch, index)

    def _make(self, task: Task, allocate: Allocator) -> Outcome:
        draft = Draft({}, allocate)
        with describing_errors(draft, task.position):
            with draft.stopwatch.timing("loading"):
                batch = self._load(task)
            if batch is END:
                return Outcome(is_end=True)
            if self.transform is not None:
                if not isinstance(batch, Mapping):
                    raise TypeError(
                        f"a transform needs dicts, but {self.loader_name} has yielded a "
                        f"{type(batch).__name__}: make it yield {{'data': ..., 'seg': ...}}"
                    )
                draft.batch.update(batch)
                run_step(self.transform, draft, self.item_seed(task).child(1))
                batch = draft.resolve()
        return Outcome(batch, seconds=dict(draft.stopwatch.seconds))

    @abstractmethod
    def _load(self, task: Task) -> Any:
        """The task's item, or `END`."""


class IterableJob(ThirdPartyJob):
    """The job of a plain iterable. That stays with the trainer, and each task brings its item."""

    def __init__(self, loader: Any, seed: Seed, shard: Shard) -> None:
        super().__init__(loader, seed, shard)
        self.loader = None

    def _load(self, task: Task) -> Any:
        return task.item.load() if isinstance(task.item, Pickled) else task.item


class PerWorkerJob(ThirdPartyJob):
    """The job of one of batchgenerators' loaders: each worker's copy is a stream of its own."""

    is_pure = False
    _ended_epoch = -1

    def begin(self, worker: int) -> None:
        self.loader.set_thread_id(worker)
        # Else all copies of a loader that has been used would go on from the same place.
        if getattr(self.loader, "was_initialized", False):
            self.loader.was_initialized = False

    def _load(self, task: Task) -> Any:
        # These loaders start again after their end, which must wait for the next epoch.
        if task.epoch == self._ended_epoch:
            return END
        with seeded(self.item_seed(task).child(0)):
            item = next(self.loader, END)
        if item is END:
            self._ended_epoch = task.epoch
        return item


def _is_unpicklable(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return True
    return False
