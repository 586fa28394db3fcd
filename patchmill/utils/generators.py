"""The random generators that third-party code uses, and how to seed them for one call."""

import functools
import inspect
import itertools
import logging
import os
import random
import sys
import threading
import types
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from typing import Any

import numpy as np

from patchmill.utils.seeds import Seed, new_seed

# A step may hold a whole data set, so the search stays near the top.
_MOST_OBJECTS, _MOST_ITEMS = 5000, 128
_HOLD_NONE = (str, bytes, int, float, np.ndarray, types.ModuleType, logging.Logger)

_lock: AbstractContextManager[Any] = threading.RLock()


@contextmanager
def seeded(seed: Seed, step: Any = None) -> Iterator[None]:
    """Seed the global generators and those that a step holds, and restore them afterwards.

    The global ones are NumPy's, `random`'s and, if it is loaded, torch's. Threads take turns.
    """
    words = np.random.SeedSequence(seed.entropy, spawn_key=seed.path).generate_state(6)
    with _lock, ExitStack() as stack:
        for path, generator in generators_of(step).items():
            own = seed.child(zlib.crc32(path.encode())).rng().integers(2**32, size=2, dtype="u4")
            _reseed(generator, own, stack)
        _reseed(np.random, words[:2], stack)
        _reseed(random, words[2:4], stack)
        if torch := getattr(sys.modules.get("torch"), "default_generator", None):
            _reseed(torch, words[4:], stack)
        yield


def call_seeded(function: Callable[[], float], rng: np.random.Generator) -> float:
    """A number from a user's function, which samples from generators that are seeded for it."""
    with seeded(Seed(new_seed(rng)), function):
        return float(function())


def exclusively() -> AbstractContextManager[Any]:
    """Keep other threads out of `seeded`."""
    return _lock


def stop_taking_turns() -> None:
    """For a process that runs one pipeline, whose steps may then have threads of their own."""
    global _lock
    _lock = nullcontext()


def generators_of(step: Any) -> dict[str, Any]:
    """The generators in a step's attributes, closures and globals, by the way that leads there."""
    found: dict[str, Any] = {}
    seen: set[int] = set()
    queue = deque([("", step)])
    while queue and len(seen) < _MOST_OBJECTS:
        path, value = queue.popleft()
        if value is None or isinstance(value, _HOLD_NONE) or id(value) in seen:
            continue
        seen.add(id(value))
        if _is_generator(value):
            found[path] = value
        else:
            queue.extend((f"{path}.{name}", part) for name, part in _parts(value))
    return found


def _is_generator(value: Any) -> bool:
    if isinstance(value, np.random.Generator | np.random.RandomState | random.Random):
        return not isinstance(value, random.SystemRandom)
    return type(value) is getattr(sys.modules.get("torch"), "Generator", None)


def _reseed(generator: Any, words: Any, stack: ExitStack) -> None:
    """Seed a generator in place, until the stack closes."""
    if isinstance(generator, np.random.Generator):
        bits = generator.bit_generator
        stack.callback(setattr, bits, "state", bits.state)
        bits.state = type(bits)(words).state
    elif generator is np.random or isinstance(generator, np.random.RandomState):
        stack.callback(generator.set_state, generator.get_state())
        generator.seed(words)
    elif generator is random or isinstance(generator, random.Random):
        stack.callback(generator.setstate, generator.getstate())
        generator.seed(words.tobytes())
    else:
        stack.callback(generator.set_state, generator.get_state())
        generator.manual_seed(int(words.view(np.uint64)[0]))


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, list | tuple):
        return enumerate(value[:_MOST_ITEMS])
    if isinstance(value, dict):
        return enumerate(itertools.islice(value.values(), _MOST_ITEMS))
    if isinstance(value, type):
        return [(name, namespace.get(name)) for name, namespace in _shared_by_class(value)]
    if isinstance(value, types.FunctionType):
        return _used_by_function(value)
    if isinstance(value, functools.partial):
        return enumerate([value.func, value.args, value.keywords])
    if inspect.isroutine(value):
        return [(name, getattr(value, name, None)) for name in ("__self__", "__func__")]
    return [*_attributes(value).items(), ("__class__", type(value))]


def _attributes(value: Any) -> dict[str, Any]:
    """Those in the instance's dict and in its slots, as pickle's default finds them."""
    with suppress(TypeError):
        state: Any = object.__getstate__(value)
        if isinstance(state, tuple):
            return {**(state[0] or {}), **state[1]}
        return state or {}
    return {}


def _used_by_function(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    yield from [("defaults", function.__defaults__), ("keywords", function.__kwdefaults__)]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            yield name, cell.cell_contents
    for name in _globals_named_by(function):
        yield name, function.__globals__[name]


def _globals_named_by(function: types.FunctionType) -> Iterator[str]:
    """Imported code is left out, since it would lead through whole libraries."""
    codes, namespace = [function.__code__], function.__globals__
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        for name in filter(namespace.__contains__, code.co_names):
            is_code = isinstance(namespace[name], type | types.FunctionType)
            if not is_code or namespace[name].__module__ == function.__module__:
                yield name


@functools.lru_cache(1024)
def _shared_by_class(kind: type) -> list[tuple[str, Mapping[str, Any]]]:
    """The names, each with its namespace, of a class's attributes and its methods' globals."""
    shared: dict[str, Mapping[str, Any]] = {}
    functions: list[types.FunctionType] = []
    for base in kind.__mro__:
        for name, member in vars(base).items():
            function = member.__func__ if isinstance(member, staticmethod | classmethod) else member
            if isinstance(function, types.FunctionType):
                functions.append(function)
            elif not name.startswith("__") and not hasattr(type(member), "__get__"):
                shared.setdefault(name, vars(base))
    for function in functions:
        for name in _globals_named_by(function):
            value = function.__globals__[name]
            if not isinstance(value, types.FunctionType):
                shared.setdefault(name, function.__globals__)
            elif value not in functions:
                functions.append(value)
    worthwhile = [name for name in shared if not isinstance(shared[name][name], _HOLD_NONE)]
    return [(name, shared[name]) for name in sorted(worthwhile)]


def _renew_lock() -> None:
    global _lock
    _lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_lock)
