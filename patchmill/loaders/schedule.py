"""What to ask an executor for, so that batches are ready when their turn comes."""

import weakref
from collections.abc import Callable

from patchmill.loaders.cursor import Cursor
from patchmill.loaders.executor import Executor
from patchmill.loaders.jobs import Outcome, Task


class Schedule:
    """Keeps an executor busy with the tasks that follow the cursor, wherever that is moved.

    If the cursor has no length, a pass ends when every worker's loader has.
    """

    def __init__(self, start: Callable[[], Executor], cursor: Cursor, is_pure: bool) -> None:
        self._start, self._cursor, self._is_pure = start, cursor, is_pure
        self._epoch = self._earlier_restarts = 0
        self._pending = range(0)
        """The positions that have been submitted and not yet taken."""
        self._executor: Executor | None = None

    @property
    def restarts(self) -> int:
        """How many workers have been replaced."""
        return self._earlier_restarts + (self._executor.restarts if self._executor else 0)

    def next(self) -> Outcome | None:
        """The next batch or error, or None if the workers' loaders have ended their pass."""
        try:
            return self._advance(self._executor or self._open())
        except BaseException:
            # After Ctrl-C or a lost worker nobody knows what is in the pipes.
            self.close()
            raise

    def close(self) -> None:
        """Stop the workers. They start again if another batch is asked for."""
        if self._executor is not None:
            self._earlier_restarts, self._executor = self.restarts, None
            self._pending = range(0)
            self._finalizer()
            if not self._is_pure:
                self._start_epoch()

    def _advance(self, executor: Executor) -> Outcome | None:
        self._skip_to_cursor(executor)
        for _ in range(executor.workers):
            self._top_up(executor)
            outcome = self._take(executor)
            self._cursor.advance()
            if outcome.batch is not None or outcome.error is not None:
                self._top_up(executor)
                return outcome
        while self._pending:
            self._take(executor)
        self._start_epoch()
        return None

    def _open(self) -> Executor:
        executor = self._executor = self._start()
        self._finalizer = weakref.finalize(self, executor.close)
        return executor

    def _start_epoch(self) -> None:
        self._epoch += 1
        self._cursor.resume(0)

    def _skip_to_cursor(self, executor: Executor) -> None:
        position = self._cursor.position
        while self._pending and self._pending.start != position:
            self._take(executor)
        if not self._pending:
            self._pending = range(position, position)

    def _take(self, executor: Executor) -> Outcome:
        self._pending = self._pending[1:]
        return executor.take()

    def _top_up(self, executor: Executor) -> None:
        start = self._pending.start
        for position in range(self._pending.stop, start + executor.depth):
            executor.submit(Task(position, self._epoch))
        self._pending = range(start, start + executor.depth)
