"""Where jobs run."""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from typing import Any

from patchmill.loaders.jobs import Job, Outcome, Pickled, Task
from patchmill.loaders.pickling import dumps

# A crash is most likely the batch's doing. A kill from outside may well be chance.
CRASHES_PER_BATCH, KILLS_PER_BATCH = 3, 10
_LONGEST_WAIT = 1.0


class WorkerError(RuntimeError):
    """A worker died or got stuck, and its batch could not be made again.

    An exception in a step is not one of these: it reaches you with its own type.

    Examples
    --------
    >>> import os
    >>> from patchmill.loaders import MultiThreadedAugmenter
    >>> def crash(**batch):
    ...     os._exit(1)
    >>> with MultiThreadedAugmenter([{}], crash, 1) as batches:  # doctest: +ELLIPSIS
    ...     next(batches)
    Traceback (most recent call last):
    patchmill.loaders.executor.WorkerError: ...
    """

    @classmethod
    def stuck(cls, position: int, timeout: float | None) -> "WorkerError":
        """The error for a batch that takes too long."""
        return cls(
            f"a worker is stuck: batch {position} did not come within stall_timeout={timeout} s. "
            "Raise that if batches may take so long"
        )


class StallError(Exception):
    """A wait has run out. A `TimeoutError` may as well come from the trainer's own alarm."""


class Executor(ABC):
    """Runs tasks, and hands back their outcomes in the order of submission."""

    depth = 0
    """How many tasks to submit before their turn."""
    workers = 1
    restarts = 0

    @abstractmethod
    def submit(self, task: Task) -> None:
        """Queue a task without waiting."""

    @abstractmethod
    def take(self) -> Outcome:
        """Wait for the oldest task's outcome."""

    def pack(self, item: Any) -> Any:
        """An iterable's item for a task. It is copied now, since its arrays may be refilled."""
        return Pickled(dumps(item))

    def is_ready(self) -> bool:
        """Whether `take` would return at once."""
        return False

    def close(self) -> None:  # noqa: B027
        """Drop all tasks and free all resources."""


class InCaller(Executor):
    """Makes each batch when it is asked for."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._tasks: deque[Task] = deque()

    def submit(self, task: Task) -> None:
        self._tasks.append(task)

    def take(self) -> Outcome:
        return self._job.run(self._tasks.popleft())

    def pack(self, item: Any) -> Any:
        return item


def wait_while_running(wait: Callable[[float], object], timeout: float | None) -> None:
    """Call `wait(seconds)` until it succeeds, or raise `StallError`.

    Short waits are counted in place of the clock, which goes on while a job is suspended.
    """
    left = math.inf if timeout is None else timeout
    seconds = min(left / 8, _LONGEST_WAIT)
    while not wait(seconds):
        left -= seconds
        if left <= 0:
            raise StallError
