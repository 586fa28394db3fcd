"""Run a job as tasks on a Ray cluster whose nodes all see the data under the same path."""

import copy
import pickle
from collections import deque
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError

from patchmill.loaders.executor import (
    KILLS_PER_BATCH,
    Executor,
    StallError,
    WorkerError,
    wait_while_running,
)
from patchmill.loaders.jobs import Job, Outcome, Task
from patchmill.loaders.workers.errors import PortableError

# In a Ray worker: the job that it ran last, by the id of its pickle.
_loaded: dict[str, Job] = {}


def _make(pickled: list[Any], task: Task) -> Outcome | PortableError:
    """The pickle comes in a list, so that Ray hands over its reference instead of fetching it."""
    key = pickled[0].hex()
    if key not in _loaded:
        _loaded.clear()
        _loaded[key] = pickle.loads(ray.get(pickled[0]))
    outcome = _loaded[key].run(task)
    return outcome if outcome.error is None else PortableError.of(outcome.error)


# Retries are ours, so that they can be counted.
_remote_make = ray.remote(num_cpus=1, max_retries=0)(_make)


class _Running(NamedTuple):
    task: Task
    reference: Any
    future: Future[Any]


class RayExecutor(Executor):
    """Keeps a bounded number of tasks on the cluster, and repeats those that are lost."""

    def __init__(
        self, job: Job, workers: int, per_worker: int, address: str, timeout: float | None
    ) -> None:
        self.depth, self._timeout = workers * per_worker, timeout
        if not ray.is_initialized():
            ray.init(address)
        self._job = ray.put(job.pickled())
        self._running: deque[_Running] = deque()

    def submit(self, task: Task) -> None:
        self._running.append(self._start(task))

    def take(self) -> Outcome:
        for _ in range(KILLS_PER_BATCH):
            task = self._running[0].task
            try:
                wait_while_running(self._is_done_within, self._timeout)
                result = self._running[0].future.result()
            except RayTaskError as error:
                raise WorkerError(f"the cluster cannot run the pipeline: {error}") from None
            except RayError as error:
                loss = error
                self._running[0] = self._start(task)
                self.restarts += 1
                continue
            except StallError:
                raise WorkerError.stuck(task.position, self._timeout) from None
            self._running.popleft()
            if isinstance(result, PortableError):
                return Outcome(error=result.rebuild())
            # Ray's arrays are read-only, and would keep its object store full.
            outcome: Outcome = copy.deepcopy(result)
            return outcome
        raise WorkerError(f"batch {task.position} was lost {KILLS_PER_BATCH} times: {loss}")

    def is_ready(self) -> bool:
        future = self._running[0].future
        return future.done() and future.exception() is None

    def close(self) -> None:
        while self._running and ray.is_initialized():
            # It belongs to another session if the user has restarted Ray.
            with suppress(Exception):
                ray.cancel(self._running.pop().reference)

    def _is_done_within(self, seconds: float) -> bool:
        return bool(wait([self._running[0].future], seconds).done)

    def _start(self, task: Task) -> _Running:
        reference = _remote_make.remote([self._job], task)
        return _Running(task, reference, reference.future())
