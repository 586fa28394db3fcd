"""Carry outcomes from a worker to the trainer.

An outcome is pickled with its large arrays out of band. All of it lies in one of the worker's
arenas, called a slot, and only the spans cross the pipe. Where file descriptors cannot be passed
(Windows), the pickle itself does.
"""

import pickle
import socket
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import numpy as np

from patchmill.engine.draft import Allocator
from patchmill.loaders.jobs import Outcome
from patchmill.loaders.pickling import dumps
from patchmill.loaders.workers.arena import Arena, ReceivedMapping
from patchmill.loaders.workers.errors import PortableError
from patchmill.loaders.workers.ragged import with_joined_lists
from patchmill.utils.types import Array

CAN_SHARE = hasattr(socket, "send_fds")

# If the trainer keeps more of one worker's batches than this, further ones are copied.
_MOST_HELD_SLOTS = 3


class Slot(NamedTuple):
    """Which of its arenas a worker may write to."""

    number: int
    needs_new_arena: bool


class Sender:
    """The worker's end."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._arenas: dict[int, Arena] = {}
        self._needed = 0

    def send(self, slot: Slot | None, make: Callable[[Allocator], Outcome]) -> None:
        """Make an outcome in a slot, and announce it."""
        if slot is None:
            send_message(self._connection, (_serialise(make(np.empty), None), False))
            return
        if slot.needs_new_arena:
            self._arenas.pop(slot.number, None)
        arena = self._start(slot.number)
        buffers: list[Array] = []
        header = _serialise(make(arena.allocate), buffers)
        buffers.append(np.frombuffer(header, np.uint8))
        while None in (spans := [arena.place(buffer) for buffer in buffers]):
            self._needed = arena.needed
            arena.end_batch()
            arena = self._start(slot.number)
        arena.end_batch()
        send_message(self._connection, (spans, arena.unsent is not None))
        if arena.unsent is not None:
            send_descriptor(self._connection, arena.unsent)
            arena.close_descriptor()

    def _start(self, slot: int) -> Arena:
        arena = self._arenas.get(slot)
        # A transform may have kept an array of the slot's previous batch.
        if arena is None or arena.size < self._needed or arena.mapping.is_in_use():
            arena = self._arenas[slot] = Arena(self._needed)
        arena.start_batch()
        return arena


class Receiver:
    """The trainer's end. It decides which slot each task may write to."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._mappings: dict[int, ReceivedMapping] = {}
        self._promised: set[int] = set()

    def free_slot(self) -> Slot | None:
        """A slot that neither an earlier task nor any array of the trainer's refers to."""
        if not CAN_SHARE:
            return None
        taken = self._promised | self._held()
        number = min(set(range(len(taken) + 1)) - taken)
        self._promised.add(number)
        if number in self._mappings and self._mappings[number].is_retired:
            del self._mappings[number]
        return Slot(number, number not in self._mappings)

    def receive(self, slot: Slot | None, message: tuple[Any, bool]) -> Outcome:
        """Complete the outcome that a message announces."""
        content, is_new_arena = message
        if slot is None:
            return _deserialise(content, [])
        if is_new_arena:
            self._mappings[slot.number] = ReceivedMapping(receive_descriptor(self._connection), 0)
        self._promised.remove(slot.number)
        must_copy = len(self._held()) >= _MOST_HELD_SLOTS
        memory = self._mappings[slot.number].lease()
        *buffers, header = (memory[start:stop] for start, stop in content)
        return _deserialise(header, [b.copy() for b in buffers] if must_copy else buffers)

    def _held(self) -> set[int]:
        return {slot for slot, mapping in self._mappings.items() if mapping.is_in_use()}


def send_descriptor(connection: Connection, descriptor: int) -> None:
    """Let the other side open a file too."""
    with _as_socket(connection) as channel:
        socket.send_fds(channel, [b"."], [descriptor])


def receive_descriptor(connection: Connection) -> int:
    """What `send_descriptor` has sent. The caller closes it."""
    with _as_socket(connection) as channel:
        marker, descriptors, _, _ = socket.recv_fds(channel, 1, 1)
    if not marker:
        raise EOFError
    if not descriptors:
        raise OSError("this process has too many open files to receive a batch: raise ulimit -n")
    return descriptors[0]


def send_message(connection: Connection, message: Any) -> None:
    """As `Connection.send`, which would set up a pickler of its own for each message."""
    connection.send_bytes(pickle.dumps(message))


def next_message(connection: Connection) -> Any:
    """Raises EOFError if the other side has died, also in the middle of a message."""
    try:
        return connection.recv()
    except OSError as error:
        raise EOFError from error


def _as_socket(connection: Connection) -> socket.socket:
    channel = socket.fromfd(connection.fileno(), socket.AF_UNIX, socket.SOCK_STREAM)
    channel.setblocking(True)
    return channel


def _serialise(outcome: Outcome, buffers: list[Array] | None) -> bytes:
    """Pickle an outcome, or the reason why that fails. Large arrays go to `buffers`, if given."""
    if outcome.error is not None:
        return pickle.dumps(PortableError.of(outcome.error))
    try:
        return dumps(outcome._replace(batch=with_joined_lists(outcome.batch)), buffers)
    except Exception as error:
        return pickle.dumps(PortableError.of(error))


def _deserialise(header: Any, buffers: list[Array]) -> Outcome:
    content = pickle.loads(header, buffers=buffers)
    return Outcome(error=content.rebuild()) if isinstance(content, PortableError) else content
