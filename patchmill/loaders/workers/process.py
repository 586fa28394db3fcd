"""The life of a worker process."""

import faulthandler
import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from threadpoolctl import threadpool_limits

from patchmill.engine.draft import Allocator
from patchmill.loaders.jobs import Job, Outcome, Task
from patchmill.loaders.workers.items import next_request
from patchmill.loaders.workers.transport import Sender
from patchmill.utils.generators import stop_taking_turns

READY = "ready"
SHOW_STACK = getattr(signal, "SIGURG", None)
"""A signal on which a worker prints where it is."""

_PARENT_CHECK_SECONDS = 0.25
_DESCRIPTORS_WANTED = 2**15
# Libraries read these when they are loaded.
_THREAD_VARIABLES = (
    "BLIS_NUM_THREADS",
    "BLOSC_NTHREADS",
    "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "OPENCV_FOR_THREADS_NUM",
    "VECLIB_MAXIMUM_THREADS",
)


def serve(connection: Connection, job: Job | None, number: int) -> None:
    """Run tasks until the trainer goes away. A job that was not inherited arrives first."""
    _reset_signals()
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()
    # Inherited garbage may hold the trainer's files or GPU memory, so it is never collected here.
    gc.freeze()
    stop_taking_turns()
    with suppress(EOFError, ConnectionError):
        job = job or connection.recv()
        assert job is not None
        _claim_resources()
        job.begin(number)
        sender = Sender(connection)
        connection.send(READY)
        while True:
            task, slot = next_request(connection)
            sender.send(slot, functools.partial(_run, job, task))
    os._exit(0)


def _run(job: Job, task: Task, allocate: Allocator) -> Outcome:
    outcome = job.run(task, allocate)
    # Workers are ended by force, which would lose what a transform printed.
    with suppress(Exception):
        sys.stdout.flush()
    return outcome


def _reset_signals() -> None:
    signal.set_wakeup_fd(-1)
    for number in signal.valid_signals():
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)
    # Ctrl-C reaches the whole process group, and is the trainer's to deal with.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if SHOW_STACK is not None:
        faulthandler.register(SHOW_STACK, file=2, all_threads=False)
        signal.pthread_sigmask(signal.SIG_SETMASK, [])


def _claim_resources() -> None:
    """One thread for each library, and enough file descriptors to keep many scans open."""
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    threadpool_limits(1)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    if opencv := sys.modules.get("cv2"):
        opencv.setNumThreads(0)
    if itk := sys.modules.get("SimpleITK"):
        itk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            wanted = _DESCRIPTORS_WANTED if hard < 0 else min(hard, _DESCRIPTORS_WANTED)
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _exit_with_parent(parent_id: int) -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    # The parent's other children can keep its sentinel open, and a fork server hides its id.
    while parent.is_alive() and os.getppid() == parent_id:
        parent.join(_PARENT_CHECK_SECONDS)
    os._exit(0)
