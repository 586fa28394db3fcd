"""Compile kernels on first use, once per combination of dtypes, and cache them on disk."""

import functools
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from numba.core import event
from numba.extending import overload

from patchmill.engine.kernels.cache import KernelCache, announce_compilation

P = ParamSpec("P")
R = TypeVar("R")

# No flag that assumes finite values: users' NaNs must stay NaNs.
_OPTIONS = {"fastmath": {"contract"}, "error_model": "numpy"}


def inline(function: Callable[P, R]) -> Callable[P, R]:
    """Make a helper that only kernels call. It may not allocate or return arrays."""
    compiler = numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, **_OPTIONS)
    return cast("Callable[P, R]", compiler(function))


def subroutine(function: Callable[P, R]) -> Callable[P, R]:
    """Make a helper that only kernels call, and that may allocate."""
    return cast("Callable[P, R]", numba.njit(no_cpython_wrapper=True, **_OPTIONS)(function))


def by_types(stub: Callable[..., Any]) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Give a stub its body in kernels: the decorated function picks one from the argument types."""
    options = {"forceinline": True, "_nrt": False, **_OPTIONS}
    return cast("Callable[[Callable[P, R]], Callable[P, R]]", overload(stub, jit_options=options))


class kernel(Generic[P, R]):
    """Make a function that Python calls with positional arguments.

    numba alone would compile again for every memory layout and for read-only arrays. Here all
    arrays of one dtype and rank share one compilation. Tuples of one length and first type
    must agree in the types of their other members.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
        # Containers often have no folder that numba may write to. Then each process compiles.
        with suppress(RuntimeError):
            self._dispatcher._cache = KernelCache(function)
        self._compiled: dict[tuple[Any, ...], Callable[..., R]] = {}
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        key = tuple([_fingerprint(argument) for argument in args])
        compiled = self._compiled.get(key)
        if compiled is None:
            compiled = self._compiled[key] = self._compile(args)
        return compiled(*args)

    def _compile(self, args: tuple[Any, ...]) -> Callable[..., R]:
        # numba's cache index is not safe against concurrent writers, and workers start together.
        folder = self._dispatcher.stats.cache_path
        lock = FileLock(Path(folder, "kernels.lock")) if folder else nullcontext()
        with lock, event.install_listener("numba:compile", _CompilationNotice()):
            compiled = self._dispatcher.compile(tuple(map(_numba_type, args)))
        return cast("Callable[..., R]", compiled)


def _fingerprint(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return argument.dtype, argument.ndim
    if type(argument) is tuple:
        return tuple, len(argument), type(argument[0]) if argument else None
    return type(argument)


def _numba_type(argument: Any) -> Any:
    if isinstance(argument, np.ndarray):
        return numba.types.Array(numba.from_dtype(argument.dtype), argument.ndim, "A")
    if type(argument) is tuple and argument:
        return numba.types.Tuple(list(map(_numba_type, argument)))
    return numba.typeof(argument)


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        announce_compilation()

    def on_end(self, _: object) -> None:
        pass
