"""What a worker does: a loader and a transform, addressed by a position in the stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import cloudpickle
import numpy as np

from patchmill.engine.draft import Allocator, Draft
from patchmill.loaders.base import IndexedLoader
from patchmill.loaders.error_notes import describing_errors
from patchmill.transforms.base import run_step, step_name
from patchmill.transforms.compose import leaves
from patchmill.utils.machine import Shard
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Batch

_EXHAUSTED = object()


class Task(NamedTuple):
    """A batch to make. Worker `position % workers` makes it."""

    position: int
    epoch: int = 0
    """Counts the passes of a foreign loader, whose length nobody knows."""


class Outcome(NamedTuple):
    """A batch, or an error, or neither if this worker's foreign loader has ended its pass."""

    batch: Batch | None = None
    error: BaseException | None = None
    seconds: Mapping[str, float] = {}


class Job(ABC):
    """A pipeline that can be sent to workers."""

    is_pure = False
    """Whether any worker can make any batch, any number of times."""

    def __init__(self, loader: Any, transform: Any, seed: Seed, shard: Shard) -> None:
        self.loader, self.transform, self.seed, self.shard = loader, transform, seed, shard

    def begin(self, worker: int) -> None:  # noqa: B027
        """Called once in each worker."""

    def run(self, task: Task, allocate: Allocator = np.empty) -> Outcome:
        """Make a batch. Errors are returned, so that they reach the trainer in their turn."""
        try:
            draft = self._make(task, allocate)
        except Exception as error:
            return Outcome(error=error)
        return (
            Outcome()
            if draft is None
            else Outcome(draft.batch, None, dict(draft.stopwatch.seconds))
        )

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

    @abstractmethod
    def _make(self, task: Task, allocate: Allocator) -> Draft | None: ...


class IndexedJob(Job):
    """The job of one of our loaders."""

    is_pure = True
    loader: IndexedLoader

    def _make(self, task: Task, allocate: Allocator) -> Draft:
        return self.loader.make(task.position, self.shard, self.seed, self.transform, allocate)


class ForeignJob(Job):
    """The job of a loader that may keep state. Each worker has its own copy of it.

    One of batchgenerators' loaders learns its `thread_id` and is a stream per worker. Any other
    iterable cannot know about workers, so each runs through all of it and keeps its own share.
    """

    _epoch = -1
    _items: Iterator[Any] = iter(())
    _consumed = 0

    def begin(self, worker: int) -> None:
        if self._has_streams():
            self.loader.set_thread_id(worker)

    def _has_streams(self) -> bool:
        return hasattr(self.loader, "set_thread_id")

    def _make(self, task: Task, allocate: Allocator) -> Draft | None:
        draft, seed = Draft({}, allocate), self.seed.child(task.epoch)
        index = task.position * self.shard.world_size + self.shard.rank
        with describing_errors(draft, task.position):
            if task.epoch != self._epoch:
                with seed.as_global_state():
                    self._epoch, self._items, self._consumed = task.epoch, self._new_pass(), 0
            with draft.stopwatch.timing("loading"):
                batch = self._advance_to(index, seed)
            if batch is _EXHAUSTED:
                return None
            if not isinstance(batch, Mapping):
                raise TypeError(f"a loader must yield dicts, not {type(batch).__name__}")
            draft.batch.update(batch)
            if self.transform is not None:
                run_step(self.transform, draft, seed.child(index, 1))
            draft.resolve()
        return draft

    def _new_pass(self) -> Iterator[Any]:
        return self.loader if self._has_streams() else iter(self.loader)  # type: ignore[no-any-return]

    def _advance_to(self, index: int, seed: Seed) -> Any:
        for item in range(index if self._has_streams() else self._consumed, index + 1):
            self._consumed = item + 1
            with seed.child(item, 0).as_global_state():
                batch = next(self._items, _EXHAUSTED)
            if batch is _EXHAUSTED:
                # Some loaders start again after their end, which must wait for the next epoch.
                self._items = iter(())
                break
        return batch


def _is_unpicklable(value: Any) -> bool:
    try:
        cloudpickle.dumps(value)
    except Exception:
        return True
    return False
