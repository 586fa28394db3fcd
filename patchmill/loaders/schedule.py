"""What to ask an executor for, so that batches are ready when their turn comes."""

import os
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from patchmill.loaders.cursor import Cursor, Place
from patchmill.loaders.executor import Executor
from patchmill.loaders.jobs import END, Job, Outcome, Task, ThirdPartyJob
from patchmill.utils.generators import seeded

Start = Callable[[Job], Executor]


@dataclass(eq=False)
class Pass:
    """One pass over a plain iterable."""

    epoch: int = 0
    position: int = 0
    items: Iterator[Any] | None = None
    prefetched: deque[Task] = field(default_factory=deque)
    """The items that have not been delivered. They outlast the executor."""
    last: Outcome | None = None
    """The iterable's end or error, which follows those items."""


class Bookmark(NamedTuple):
    """All that a loop needs to go on after another one has run."""

    place: Place
    iterable_pass: Pass | None = None


class Schedule(ABC):
    """Starts an executor when it is needed, and keeps it busy with a job's next tasks."""

    def __init__(self, job: Job, start: Start) -> None:
        self.job, self._start = job, start
        self.cursor = Cursor()
        self._earlier_restarts = 0
        self._executor: Executor | None = None
        self._pending: deque[Task] = deque()
        """The tasks that the executor has got and not yet answered."""
        self._owner = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_executor": None, "_finalizer": None, "_pending": deque()}

    @property
    def restarts(self) -> int:
        """How many workers have been replaced."""
        return self._earlier_restarts + (self._executor.restarts if self._executor else 0)

    @property
    def is_open(self) -> bool:
        """Whether the executor has started."""
        return self._executor is not None

    def open(self) -> Executor:
        """The executor, which is started unless it runs."""
        if self._owner != os.getpid():
            # A forked copy of the trainer needs workers of its own.
            self.close()
            self._owner = os.getpid()
        if self._executor is None:
            self._executor = self._start(self.job)
            self._finalizer = weakref.finalize(self, self._executor.close)
        return self._executor

    def start_pass(self) -> None:
        """Called when a loop begins."""
        self.cursor.start_pass()

    def bookmark(self) -> Bookmark:
        """Where the running loop stands."""
        return Bookmark(self.cursor.place)

    def go_back(self, bookmark: Bookmark) -> None:
        """Take up a loop that another one has interrupted."""
        self.cursor.place = bookmark.place

    def next(self) -> Outcome:
        """The next batch or error, or the end of a pass."""
        if self.cursor.take_end():
            return Outcome(is_end=True)
        try:
            outcome = self._advance(self.open())
            if outcome.is_end and self.cursor.is_between_passes():
                # The loader's end has fallen on that of `batches_per_epoch`, which was reported.
                outcome = self._advance(self.open())
        except BaseException:
            # After Ctrl-C or a lost worker nobody knows what is in the pipes.
            self.close()
            raise
        if outcome.is_end:
            self.cursor.resume(0)
        else:
            self.cursor.advance()
        return outcome

    def close(self) -> None:
        """Stop the workers. They start again if another batch is asked for."""
        if self._executor is not None:
            self._earlier_restarts = self.restarts
            self._executor = None
            self._pending.clear()
            self._finalizer()

    @abstractmethod
    def _advance(self, executor: Executor) -> Outcome: ...

    def _submit(self, executor: Executor, task: Task) -> None:
        self._pending.append(task)
        executor.submit(task)

    def _take(self, executor: Executor) -> Outcome:
        self._pending.popleft()
        return executor.take()

    def _submit_from(self, executor: Executor, position: int, count: int, epoch: int = 0) -> None:
        """Have the `count` tasks from a position on pending, after dropping any before it."""
        while self._pending and self._pending[0][:2] != (position, epoch):
            self._take(executor)
        for ahead in range(len(self._pending), count):
            self._submit(executor, Task(position + ahead, epoch))

    def _outcome_at(self, executor: Executor, position: int, epoch: int = 0) -> Outcome:
        self._submit_from(executor, position, max(executor.depth, 1), epoch)
        outcome = self._take(executor)
        self._submit_from(executor, position + 1, executor.depth, epoch)
        return outcome


class IndexedSchedule(Schedule):
    """The tasks follow the cursor, wherever that is moved."""

    def _advance(self, executor: Executor) -> Outcome:
        return self._outcome_at(executor, self.cursor.position)


class PerWorkerSchedule(Schedule):
    """The workers' own loaders take turns, and a pass ends when all of them have."""

    _epoch = _position = 0

    def close(self) -> None:
        if self.is_open:
            self._start_epoch()
        super().close()

    def _advance(self, executor: Executor) -> Outcome:
        for _ in range(executor.workers):
            outcome = self._outcome_at(executor, self._position, self._epoch)
            self._position += 1
            if not outcome.is_end:
                return outcome
        self._start_epoch()
        return outcome

    def _start_epoch(self) -> None:
        self._epoch, self._position = self._epoch + 1, 0


class IterableSchedule(Schedule):
    """Advances a plain iterable in the trainer, and hands its items to the executor.

    With `is_seeded`, the global generators are seeded for it. Else it runs as in a `for` loop.
    """

    job: ThirdPartyJob

    def __init__(self, job: Job, start: Start, iterable: Any, is_seeded: bool) -> None:
        super().__init__(job, start)
        self._iterable, self._is_seeded = iterable, is_seeded
        self._is_iterator = hasattr(iterable, "__next__")
        self._pass = Pass()
        self._epochs = 1

    def start_pass(self) -> None:
        has_begun = self._pass.items is not None
        spans_epochs = self.cursor.length is not None
        # An iterator cannot go back to the items that were fetched ahead.
        would_lose_items = self._is_iterator and self._pass.prefetched
        if has_begun and not spans_epochs and not would_lose_items:
            self._start_epoch()
        super().start_pass()

    def bookmark(self) -> Bookmark:
        # All loops over an iterator share its items.
        return Bookmark(self.cursor.place, None if self._is_iterator else self._pass)

    def go_back(self, bookmark: Bookmark) -> None:
        super().go_back(bookmark)
        self._pass = bookmark.iterable_pass or self._pass

    def _advance(self, executor: Executor) -> Outcome:
        current = self._pass
        while self._pending and self._pending[0].epoch != current.epoch:
            self._take(executor)
        # A look at the first item must not use up others.
        depth = 0 if current.items is None else executor.depth
        self._fill_queue(executor, max(depth, 1))
        if current.prefetched:
            outcome = self._take(executor)
            current.prefetched.popleft()
            self._fill_queue(executor, depth)
            return outcome
        assert current.last is not None
        outcome, current.last = current.last, None
        if outcome.is_end:
            self._start_epoch()
        return outcome

    def _fill_queue(self, executor: Executor, depth: int) -> None:
        current = self._pass
        while len(self._pending) < depth:
            if len(self._pending) == len(current.prefetched):
                current.last = current.last or self._fetch(executor)
                if current.last is not None:
                    return
            self._submit(executor, current.prefetched[len(self._pending)])

    def _fetch(self, executor: Executor) -> Outcome | None:
        """Add an item to those prefetched, or return why there is none."""
        current = self._pass
        task = Task(current.position, current.epoch)
        # Ranks that divide one shuffled order among them must all keep their own generators.
        is_seeded = self._is_seeded and self.job.shard.world_size == 1
        try:
            with seeded(self.job.item_seed(task).child(0)) if is_seeded else nullcontext():
                if current.items is None:
                    has_iter = hasattr(self._iterable, "__iter__")
                    current.items = iter(self._iterable) if has_iter else self._iterable
                item = next(current.items, END)
            if item is END:
                return Outcome(is_end=True)
            current.position += 1
            current.prefetched.append(task._replace(item=executor.pack(item)))
        except Exception as error:
            return Outcome(error=error)
        return None

    def _start_epoch(self) -> None:
        self._pass = Pass(self._epochs)
        self._epochs += 1
