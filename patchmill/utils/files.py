"""Write files so that readers see all of them or nothing."""

import hashlib
import json
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from patchmill.utils.errors import InputError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and move it to `path` if no error occurs."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    """Save a value atomically."""
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=1) + "\n", encoding="utf-8")


def read_json(path: Path | zipfile.Path) -> Any:
    """Load a value, naming the file if that fails."""
    try:
        return json.loads(path.read_bytes())
    except (OSError, RecursionError, ValueError) as error:
        raise InputError(f"{path} cannot be read as JSON: {error}") from None


def refuse_later_version(saved: Any, newest: int, what: object) -> None:
    """Refuse saved content whose `version` this release does not know yet."""
    version = saved.get("version") if isinstance(saved, Mapping) else None
    if isinstance(version, int) and version > newest:
        raise InputError(f"{what} has version {version}: upgrade patchmill to read it")


def read_versioned(path: Path, newest: int) -> Any:
    """Load a JSON file of ours, unless a later release has written it."""
    saved = read_json(path)
    refuse_later_version(saved, newest, path)
    return saved


def digest(value: Any) -> str:
    """A short hash of anything that JSON or `str` describes fully."""
    text = json.dumps(value, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def file_checksum(path: Path) -> int:
    """The CRC-32 of a file."""
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def visible_files(folder: Path, pattern: str = "*") -> list[Path]:
    """The sorted entries of a folder, without hidden ones such as `.DS_Store`."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder")
    return sorted(path for path in folder.glob(pattern) if not path.name.startswith("."))


def matches_any(name: str, patterns: Iterable[str]) -> bool:
    """Whether a name is among some names or shell patterns, or is the one that was given."""
    listed = [patterns] if isinstance(patterns, str) else patterns
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in listed)


def new_folder(folder: Path) -> Path:
    """Make a folder whose contents must not mix with earlier ones."""
    if any(ensure_folder(folder).iterdir()):
        raise InputError(f"{folder} is not empty: choose a new folder")
    return folder


def ensure_folder(folder: Path) -> Path:
    """Make a folder unless it is there."""
    if folder.is_file():
        raise InputError(f"{folder} is a file: give a folder")
    folder.mkdir(parents=True, exist_ok=True)
    return folder
