"""The order of batches: what to ask an executor for, and where a pass ends."""

import weakref
from collections.abc import Callable

from patchmill.loaders.executor import Executor
from patchmill.loaders.jobs import Outcome, Task


class Schedule:
    """Keeps an executor busy with the tasks that follow `position`.

    Passes have `length` batches. Without one, a pass ends when every worker's loader has.
    """

    def __init__(self, start: Callable[[], Executor], length: int | None, is_pure: bool) -> None:
        self.length, self.position = length, 0
        self._start, self._is_pure = start, is_pure
        self._epoch = self._submitted = self._earlier_restarts = 0
        self._is_at_end = False
        self._executor: Executor | None = None

    @property
    def restarts(self) -> int:
        """How many workers have been replaced."""
        return self._earlier_restarts + (self._executor.restarts if self._executor else 0)

    def next(self) -> Outcome | None:
        """The next batch or error, or None once after each pass."""
        if self._is_at_end or self.length == 0:
            self._is_at_end = False
            return None
        try:
            return self._advance(self._executor or self._open())
        except BaseException:
            # After Ctrl-C or a lost worker nobody knows what is in the pipes.
            self.close()
            raise

    def start_pass(self) -> None:
        """Skip what is left of a pass that was broken off."""
        self._is_at_end = False
        if self._is_pure and self.length and self.position % self.length:
            self.seek(self.position + -self.position % self.length)

    def seek(self, position: int) -> None:
        """Go on from another position, with the same workers."""
        try:
            while self._executor and self._submitted > self.position != position:
                self._executor.take()
                self.position += 1
        except BaseException:
            self.close()
            raise
        if self.position != position:
            self.position = self._submitted = position
        self._is_at_end = False

    def close(self) -> None:
        """Stop the workers. They start again if another batch is asked for."""
        if self._executor is not None:
            self._earlier_restarts, self._executor = self.restarts, None
            self._finalizer()
            if not self._is_pure:
                self._epoch, self.position = self._epoch + 1, 0

    def _open(self) -> Executor:
        executor = self._executor = self._start()
        self._finalizer = weakref.finalize(self, executor.close)
        self._submitted = self.position
        return executor

    def _advance(self, executor: Executor) -> Outcome | None:
        for _ in range(executor.workers):
            self._top_up(executor)
            outcome = executor.take()
            self.position += 1
            if outcome.batch is not None or outcome.error is not None:
                self._top_up(executor)
                self._is_at_end = self.length is not None and self.position % self.length == 0
                return outcome
        self.seek(0)
        self._epoch += 1
        return None

    def _top_up(self, executor: Executor) -> None:
        while self._submitted < self.position + executor.depth:
            executor.submit(Task(self._submitted, self._epoch))
            self._submitted += 1
