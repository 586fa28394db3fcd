"""Carry a plain iterable's items from the trainer to the workers."""

import os
import pickle
import queue
import threading
import weakref
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import IO, Any, NamedTuple

from patchmill.loaders.jobs import Pickled, Task
from patchmill.loaders.pickling import dump
from patchmill.loaders.workers.arena import nameless_file
from patchmill.loaders.workers.transport import (
    Slot,
    next_message,
    receive_descriptor,
    send_descriptor,
    send_message,
)


class Request(NamedTuple):
    """A task, and the slot for its outcome."""

    task: Task
    slot: Slot | None


class SharedItem(Pickled):
    """An item in a file in memory, whose descriptor crosses the pipe in its place."""

    def __init__(self, file: IO[bytes], spares: "SpareFiles | None" = None) -> None:
        self.file, self._spares = file, spares

    @classmethod
    def of(cls, item: Any, spares: "SpareFiles") -> "SharedItem":
        """Write an item. Files are used again, since new pages cost more than the copy."""
        shared = cls(spares.take(), spares)
        # A worker has moved the offset, which this makes the buffer aware of.
        shared.file.seek(0, os.SEEK_END)
        dump(item, shared.file)
        shared.file.flush()
        return shared

    def load(self) -> Any:
        self.file.seek(0)
        return pickle.load(self.file)

    def __reduce__(self) -> tuple[Any, ...]:
        descriptor = self.file.fileno()
        return Pickled, (os.pread(descriptor, os.fstat(descriptor).st_size, 0),)

    def __del__(self) -> None:
        if self._spares is None:
            self.file.close()
        else:
            self._spares.append(self.file)


class SpareFiles(list[IO[bytes]]):
    """Those that hold no item now. They are closed once the last item is gone."""

    def take(self) -> IO[bytes]:
        """A spare file, or else a new one."""
        if self:
            return self.pop()
        file = os.fdopen(nameless_file(), "r+b")
        weakref.finalize(self, file.close)
        return file


class RequestSender:
    """Sends tasks from a thread, since a large message blocks until a busy worker gets to it."""

    def __init__(self, connection: Connection) -> None:
        self._requests: queue.SimpleQueue[Request | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, args=(connection,), daemon=True)
        self._thread.start()

    def send(self, request: Request) -> None:
        """Queue a request."""
        self._requests.put(request)

    def stop(self) -> None:
        """Wait for the thread. The worker must be dead, so that no sending blocks."""
        self._requests.put(None)
        self._thread.join()

    def _run(self, connection: Connection) -> None:
        with suppress(ConnectionError):
            for request in iter(self._requests.get, None):
                send_request(connection, request)


def send_request(connection: Connection, request: Request) -> None:
    """Send a request as plain tuples, which are several times as quick to pickle."""
    (position, epoch, item), slot = request
    is_shared = isinstance(item, SharedItem)
    send_message(
        connection, (position, epoch, SharedItem if is_shared else item, slot and (*slot,))
    )
    if is_shared:
        send_descriptor(connection, item.file.fileno())


def next_request(connection: Connection) -> Request:
    """In a worker: wait for the next request."""
    position, epoch, item, slot = next_message(connection)
    if item is SharedItem:
        item = SharedItem(os.fdopen(receive_descriptor(connection), "rb"))
    return Request(Task(position, epoch, item), slot and Slot(*slot))
