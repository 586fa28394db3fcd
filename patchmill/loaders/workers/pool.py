"""Run a job in worker processes, and replace those that die."""

import multiprocessing
import os
import signal
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from multiprocessing.util import register_after_fork
from typing import Any

from numba.core.compiler_lock import global_compiler_lock

from patchmill.loaders.executor import (
    CRASHES_PER_BATCH,
    KILLS_PER_BATCH,
    Executor,
    StallError,
    WorkerError,
    wait_while_running,
)
from patchmill.loaders.jobs import Job, Outcome, Task
from patchmill.loaders.workers import transport
from patchmill.loaders.workers.items import (
    Request,
    RequestSender,
    SharedItem,
    SpareFiles,
    send_request,
)
from patchmill.loaders.workers.process import READY, SHOW_STACK, serve
from patchmill.loaders.workers.transport import Receiver, next_message
from patchmill.utils.generators import exclusively

_OUTSIDE_KILLS = ("SIGKILL", "SIGTERM")


if hasattr(os, "register_at_fork"):
    # A worker that is forked while another thread compiles would wait for that thread for ever.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class Worker:
    """The trainer's handle on one process, and the requests that it has yet to answer."""

    def __init__(self, context: Any, job: Job | None, number: int) -> None:
        self.connection, far_end = context.Pipe()
        self.receiver = Receiver(self.connection)
        self.pending: deque[Request] = deque()
        self.is_started = False
        self._sender: RequestSender | None = None
        register_after_fork(self, Worker._close_connection)
        self.process = context.Process(
            target=serve, args=(far_end, job, number), name=f"patchmill-{number}", daemon=True
        )
        with far_end, _signals_deferred(context):
            self.process.start()

    def send_job(self, pickled: bytes) -> None:
        """Give the job to a worker that did not inherit it."""
        with suppress(ConnectionError):
            self.connection.send_bytes(pickled)

    def submit(self, task: Task) -> None:
        """Queue a task. If the worker is dead, `take` will notice."""
        request = Request(task, self.receiver.free_slot())
        self.pending.append(request)
        if task.item is not None and self._sender is None:
            self._sender = RequestSender(self.connection)
        with suppress(ConnectionError):
            if self._sender is None:
                send_request(self.connection, request)
            else:
                self._sender.send(request)

    def take(self, timeout: float | None) -> Outcome | None:
        """The oldest task's outcome, or None if the worker died first."""
        ready: list[Any] = []

        def wait_for_worker(seconds: float) -> bool:
            ready[:] = wait([self.connection, self.process.sentinel], seconds)
            return bool(ready)

        with suppress(EOFError, ConnectionError):
            while True:
                wait_while_running(wait_for_worker, timeout)
                if self.connection not in ready and not self.connection.poll():
                    break
                message = next_message(self.connection)
                if message != READY:
                    outcome = self.receiver.receive(self.pending[0].slot, message)
                    self.pending.popleft()
                    return outcome
                self.is_started = True
        return None

    def stop(self, grace: float = 0) -> int:
        """End the process, and return its exit code. Batches in the trainer's hands stay valid."""
        self.process.join(grace)
        self.process.kill()
        self.process.join()
        code: int = self.process.exitcode
        self.process.close()
        if self._sender is not None:
            self._sender.stop()
        self._close_connection()
        return code

    def _close_connection(self) -> None:
        self.connection.close()
        self.receiver = Receiver(self.connection)


class ProcessPool(Executor):
    """Each worker makes every n-th batch, so results need no sorting."""

    def __init__(
        self,
        job: Job,
        workers: int,
        per_worker: int,
        start_method: str | None,
        timeout: float | None,
    ) -> None:
        self.workers, self.depth = workers, workers * per_worker
        self._job, self._timeout = job, timeout
        self._owner = os.getpid()
        self._context = multiprocessing.get_context(start_method)
        self._pickled = None if self._context.get_start_method() == "fork" else job.pickled()
        self._queue: deque[int] = deque()
        """The worker of each pending task, in order."""
        self._spare_files = SpareFiles()
        self._pool: dict[int, Worker] = {}
        try:
            self._start(range(workers))
        except BaseException:
            self.close()
            raise

    def submit(self, task: Task) -> None:
        number = task.position % self.workers
        self._queue.append(number)
        self._pool[number].submit(task)

    def take(self) -> Outcome:
        number = self._queue.popleft()
        deaths: list[str] = []
        while True:
            worker = self._pool[number]
            try:
                outcome = worker.take(self._timeout)
            except StallError:
                raise self._stuck(worker) from None
            if outcome is not None:
                return outcome
            deaths.append(_cause_of_death(self._pool.pop(number).stop(grace=1)))
            self._check_recoverable(worker, deaths)
            self.restarts += 1
            self._start([number])
            for task, _ in worker.pending:
                self._pool[number].submit(task)

    def pack(self, item: Any) -> Any:
        if not transport.CAN_SHARE:
            return super().pack(item)
        return SharedItem.of(item, self._spare_files)

    def is_ready(self) -> bool:
        worker = self._pool[self._queue[0]]
        return worker.is_started and worker.process.is_alive() and worker.connection.poll()

    def close(self) -> None:
        # A forked copy of the trainer must leave the workers alone.
        if os.getpid() == self._owner:
            for worker in self._pool.values():
                worker.process.kill()
            while self._pool:
                self._pool.popitem()[1].stop()

    def _start(self, numbers: Sequence[int]) -> None:
        inherited = None if self._pickled else self._job
        # A worker must inherit neither another thread's seeding nor the far end of its new pipe.
        with exclusively():
            for number in numbers:
                self._pool[number] = Worker(self._context, inherited, number)
        if self._pickled:
            for number in numbers:
                self._pool[number].send_job(self._pickled)

    def _check_recoverable(self, worker: Worker, deaths: list[str]) -> None:
        position, cause = worker.pending[0].task.position, deaths[-1]
        if not worker.is_started and not cause.startswith("SIG"):
            raise WorkerError(
                f"a worker ended with {cause} as it started; its own error is printed above. With "
                "spawn or forkserver, a script needs an `if __name__ == '__main__':` guard"
            )
        if not self._job.is_pure:
            raise WorkerError(
                f"a worker died of {cause} before batch {position}. It cannot be replaced, since "
                f"{self._job.loader_name} may keep state: an IndexedLoader could be"
            )
        crashes = sum(death not in _OUTSIDE_KILLS for death in deaths)
        if crashes >= CRASHES_PER_BATCH or len(deaths) >= KILLS_PER_BATCH:
            hint = " That signal often means that memory ran out." if cause == "SIGKILL" else ""
            raise WorkerError(
                f"batch {position} killed {len(deaths)} workers in a row, the last with {cause}."
                f"{hint} {self._job.debugging_advice(position)}"
            )

    def _stuck(self, worker: Worker) -> WorkerError:
        if not worker.is_started and self._pickled is None:
            return WorkerError(
                f"a forked worker did not start within stall_timeout={self._timeout} s. Another "
                "library's threads can cause that: set start_method='spawn'"
            )
        if SHOW_STACK is not None and worker.is_started:
            os.kill(worker.process.pid, SHOW_STACK)
            time.sleep(0.2)
        return WorkerError.stuck(worker.pending[0].task.position, self._timeout)


def _cause_of_death(code: int) -> str:
    with suppress(ValueError):
        return signal.Signals(-code).name
    return f"exit code {code}"


@contextmanager
def _signals_deferred(context: Any) -> Iterator[None]:
    """Keep the trainer's handlers from running in a new worker before it has reset them."""
    # A fork server would keep the mask, and pass it on to other people's processes.
    if not hasattr(signal, "pthread_sigmask") or context.get_start_method() == "forkserver":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
