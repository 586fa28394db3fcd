"""Keep compiled kernels on disk for as long as the sources that went into them stay the same."""

import ast
import functools
import hashlib
import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile

_log = logging.getLogger("patchmill")


class KernelCache(FunctionCache):  # type: ignore[misc]
    """numba's cache, which by itself would notice edits only in the kernel's own file.

    Raises RuntimeError if there is no folder that numba may write to.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        # In the files' names, the digest also keeps apart processes that run different sources.
        name = f"{self._impl.filename_base}.{source_digest(function.__module__)}"
        stamp = self._impl.locator.get_source_stamp()
        self._cache_file = IndexDataCacheFile(self.cache_path, name, stamp)


def source_digest(module: str) -> str:
    """A hash of a module and of all that it imports from its own package, directly or not."""
    found = [module]
    for name in found:
        found += sorted(_own_imports(name).difference(found))
    return hashlib.sha256(b"\0".join(map(_source, found))).hexdigest()[:16]


@functools.cache
def announce_compilation() -> None:
    """Say that kernels are compiled, unless a process that shares the cache has said so."""
    try:
        folder = FunctionCache(source_digest).cache_path
        version = f"{sys.implementation.cache_tag}.numba-{numba.__version__}"
        Path(folder, f"announced.{version}").touch(exist_ok=False)
    except FileExistsError:
        return
    except (RuntimeError, OSError):
        _log.warning(
            "patchmill is compiling kernels and has no folder to keep them in. "
            "Set NUMBA_CACHE_DIR to a writable one, or every run compiles anew."
        )
    else:
        _log.warning(
            "patchmill is compiling kernels for this machine: about a second each, and only once."
        )


@functools.cache
def _source(module: str) -> bytes:
    """Read once, on import: a later edit is not in the code that this process compiles."""
    path = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    return path.read_bytes() if path.suffix == ".py" and path.is_file() else b""


@functools.cache
def _own_imports(module: str) -> frozenset[str]:
    names = set()
    for statement in ast.parse(_source(module)).body:
        if isinstance(statement, ast.Import):
            names |= {alias.name for alias in statement.names}
        elif isinstance(statement, ast.ImportFrom) and statement.module:
            names.add(statement.module)
            names |= {f"{statement.module}.{alias.name}" for alias in statement.names}
    packages = {"patchmill", module.partition(".")[0]}
    return frozenset(
        name for name in names if name in sys.modules and name.partition(".")[0] in packages
    )
