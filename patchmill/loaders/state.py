"""The few values from which a stream resumes."""

import functools
import hashlib
import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from patchmill.loaders.jobs import IndexedJob
from patchmill.transforms import Transform
from patchmill.transforms.libraries import library_of
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest, refuse_later_version

STATE_VERSION = 2

_DEPTH = 16
# By these, one knows loggers, writers, progress bars, files, locks and queues.
_SINK_METHODS = ("log", "log_metrics", "info", "write", "flush", "close", "acquire", "put")
_WHAT_DIFFERS = {
    "data": "other data",
    "settings": "other loader settings",
    "transform": "other transforms",
    "seed": "another seed",
    "world_size": "another number of ranks",
}


class Identity:
    """All that decides a stream's batches, in short."""

    def __init__(self, job: IndexedJob) -> None:
        self._job = job
        # Third-party steps may change their own attributes as they run.
        self._transform = digest(_describe(job.transform, _DEPTH, {}))

    def state_at(self, position: int) -> dict[str, Any]:
        """The state from which the stream goes on at a position."""
        return {"version": STATE_VERSION, **self._fingerprints, **self._run(), "position": position}

    def position_in(self, state: Mapping[str, Any]) -> int:
        """Check that a saved state belongs to this stream, and return its position."""
        refuse_later_version(state, STATE_VERSION, "the state")
        if not isinstance(state, Mapping) or state.get("version") not in (1, STATE_VERSION):
            raise InputError("this is not what an augmenter's state_dict() returns")
        # The fingerprints of version 1 are of other things, and cannot be compared.
        expected = self._run() if state["version"] == 1 else self.state_at(0)
        differences = [
            text
            for key, text in _WHAT_DIFFERS.items()
            if key in expected and state.get(key) != expected[key]
        ]
        if differences:
            raise InputError(
                f"the state was saved with {' and '.join(differences)}: go back to that setup, or "
                "start the stream anew without the state"
            )
        position = state.get("position")
        if not isinstance(position, int) or position < 0:
            raise InputError(f"the state's position is {position!r}, not a number of batches")
        return position

    @functools.cached_property
    def _fingerprints(self) -> dict[str, str]:
        """They may take a pass over the pixels, so they wait until a state is saved or loaded."""
        hashes = {name: digest(value) for name, value in self._job.loader.identity().items()}
        return hashes | {"transform": self._transform}

    def _run(self) -> dict[str, Any]:
        return {"seed": str(self._job.seed.entropy), "world_size": self._job.shard.world_size}


def _describe(value: Any, depth: int, known: dict[int, Any]) -> Any:
    """Describe a step by its type and settings, alike in every process.

    `known` holds the objects met so far, each of which is described once.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "biufc":
        return [value.shape, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()]
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if value is None or isinstance(value, str | int | float):
        return value
    if depth == 0 or inspect.isroutine(value) or inspect.isclass(value) or inspect.ismodule(value):
        return getattr(value, "__name__", None)
    describe = functools.partial(_describe, depth=depth - 1, known=known)
    if isinstance(value, functools.partial):
        return describe([value.func, value.args, value.keywords])
    if isinstance(value, list | tuple):
        return list(map(describe, value))
    if isinstance(value, set | frozenset):
        return sorted(map(digest, map(describe, value)))
    if isinstance(value, Mapping):
        return {str(key): describe(item) for key, item in value.items()}
    if not callable(value) and any(hasattr(type(value), name) for name in _SINK_METHODS):
        return None
    if id(value) not in known:
        # The object is kept, so that its id stays its own. Its name ends any circle.
        known[id(value)] = value, type(value).__name__
        known[id(value)] = value, digest([type(value).__name__, describe(_settings(value))])
    return known[id(value)][1]


def _settings(value: Any) -> Any:
    if isinstance(value, Transform):
        # Arguments that a later release adds must not invalidate saved states.
        return value.settings()
    attributes = getattr(value, "__dict__", None)
    if attributes and library_of(value):
        # Their transforms keep what they sampled last beside their arguments.
        arguments = inspect.signature(type(value).__init__).parameters
        return {name: attributes[name] for name in attributes if name in arguments}
    return attributes
