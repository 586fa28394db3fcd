"""Bring an exception into another process with its type, notes and traceback."""

import pickle
import traceback
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple


class WorkerTraceback(Exception):
    """Shows, as the cause of an error, where in the worker it was raised."""


class PortableError(NamedTuple):
    """An exception in a form that can always be pickled."""

    pickled: bytes
    lineage: list[tuple[str, str]]
    message: str
    notes: list[str]
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "PortableError":
        """Pack an exception."""
        pickled = b""
        with suppress(Exception):
            pickled = pickle.dumps(error)
        lineage = [(base.__module__, base.__qualname__) for base in type(error).__mro__]
        text = "".join(traceback.format_exception(error))
        return cls(pickled, lineage, str(error), getattr(error, "__notes__", []), text)

    def rebuild(self) -> BaseException:
        """The exception again. If it does not survive pickling, one of its type and message."""
        error = None
        with suppress(Exception):
            error = pickle.loads(self.pickled)
        if not isinstance(error, BaseException) or str(error) != self.message:
            error = self._stand_in()
        error.__notes__ = self.notes
        error.__cause__ = WorkerTraceback("\n" + self.traceback.rstrip())
        return error

    def _stand_in(self) -> BaseException:
        known = {(kind.__module__, kind.__qualname__): kind for kind in _family(BaseException)}
        for name in self.lineage:
            with suppress(Exception):
                error = known[name].__new__(known[name], self.message)
                str(error)
                return error
        return RuntimeError(self.message)


def _family(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for subclass in kind.__subclasses__():
        yield from _family(subclass)
