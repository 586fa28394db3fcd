"""Compile kernels on first use, once per combination of dtypes, and cache them on disk."""

import functools
from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numba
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
    """Make a function that Python and other kernels call with positional arguments.

    numba alone would compile again for every memory layout and for read-only arrays. Here all
    arrays of one dtype and rank share one compilation.
    """

    def __init__(self, function: Callable[P, R]) -> None:
        self._dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
        # Containers often have no folder that numba may write to. Then each process compiles.
        with suppress(RuntimeError):
            self._dispatcher._cache = KernelCache(function)
        # A second dispatcher looks up the exact types, in C, and asks us for those that are new.
        self._lookup = numba.njit(function)
        self._lookup._compile_for_args = self._add_to_lookup
        self._known_types: set[tuple[int, ...]] = set()
        functools.update_wrapper(self, function)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        result: R = self._lookup(*args)
        return result

    @property
    def _numba_type_(self) -> Any:
        return numba.typeof(self._dispatcher)

    def _add_to_lookup(self, *args: Any) -> Callable[..., R]:
        exact_types = [self._lookup.typeof_pyval(argument) for argument in args]
        compiled = self._compile(tuple(map(_generalised, exact_types)))
        codes = tuple(exact._code for exact in exact_types)
        if codes not in self._known_types:
            self._known_types.add(codes)
            self._lookup._insert(codes, compiled, False)
        return compiled

    def _compile(self, signature: tuple[Any, ...]) -> Callable[..., R]:
        # numba's cache index is not safe against concurrent writers, and workers start together.
        folder = self._dispatcher.stats.cache_path
        lock = FileLock(Path(folder, "kernels.lock")) if folder else nullcontext()
        with lock, event.install_listener("numba:compile", _CompilationNotice()):
            compiled = self._dispatcher.compile(signature)
        return cast("Callable[..., R]", compiled)


def _generalised(exact: Any) -> Any:
    if isinstance(exact, numba.types.Array):
        return numba.types.Array(exact.dtype, exact.ndim, "A")
    if isinstance(exact, numba.types.BaseTuple):
        return numba.types.Tuple(list(map(_generalised, exact)))
    return exact


class _CompilationNotice(event.Listener):  # type: ignore[misc]
    def on_start(self, _: object) -> None:
        announce_compilation()

    def on_end(self, _: object) -> None:
        pass
