"""Checksums, and the checks of a scan's files."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic, file_checksum
from patchmill.utils.store import layout

REMEDY = "run `patchmill prepare` again"

_SEAL = b'{"crc32": "%08x",'
_SEAL_LENGTH = len(_SEAL % 0)


def write_sealed(path: Path, record: Mapping[str, Any]) -> None:
    """Save a record as JSON whose first entry is the checksum of all that follows it."""
    rest = json.dumps(record, indent=1).encode().removeprefix(b"{") + b"\n"
    with atomic(path) as partial:
        partial.write_bytes(_SEAL % zlib.crc32(rest) + rest)


def is_intact(text: bytes, record: Mapping[str, Any]) -> bool:
    """Whether a record's text is as it was written. Format 1 has no seal to tell by."""
    if "crc32" not in record and record.get("format", 1) == 1:
        return True
    return text[:_SEAL_LENGTH] == _SEAL % zlib.crc32(text[_SEAL_LENGTH:])


def read_record(folder: Path) -> dict[str, Any]:
    """Return a scan's record if that is intact."""
    path = folder / layout.RECORD
    if not path.is_file():
        raise InputError(f"{path} is missing: {REMEDY}")
    text = path.read_bytes()
    try:
        record = json.loads(text)
    except ValueError:
        record = None
    if not (isinstance(record, dict) and "bytes" in record and is_intact(text, record)):
        raise InputError(f"{path} is damaged: {REMEDY}")
    return {"format": 1} | record


def check_folder(folder: Path, pid: str | None = None) -> dict[str, Any]:
    """Return a scan's record if all its files have their sizes. This reads none of the others."""
    record = read_record(folder)
    if pid not in (None, record["scan"]["pid"]):
        raise InputError(f"{folder} holds scan {record['scan']['pid']}, not {pid}: {REMEDY}")
    for name, size in record["bytes"].items():
        path = folder / name
        if not path.is_file() or path.stat().st_size != size:
            raise InputError(
                f"{path} of scan {record['scan']['pid']} is missing or cut short: {REMEDY}"
            )
    return record


def verify_folder(folder: Path, pid: str | None = None) -> None:
    """Read all of a scan's files, and refuse them unless they match their checksums."""
    record = check_folder(folder, pid)
    if record["format"] == 1 and _format_1_checksum(folder) != record["scan"]["checksum"]:
        raise damage_error(folder, record)
    for name, checksum in record.get("checksums", {}).items():
        if file_checksum(folder / name) != checksum:
            raise damage_error(folder / name, record)


def is_sound(folder: Path, pid: str | None = None) -> bool:
    """Whether `verify_folder` finds nothing wrong."""
    try:
        verify_folder(folder, pid)
    except InputError:
        return False
    return True


def damage_error(path: Path, record: Mapping[str, Any], remedy: str = REMEDY) -> InputError:
    """The error for a file that has its size, but not its contents."""
    pid = record["scan"]["pid"]
    return InputError(f"{path} of scan {pid} is damaged, as its checksum shows: {remedy}")


def _format_1_checksum(folder: Path) -> int | None:
    checksum = 0
    for name in layout.FORMAT_1_ARRAYS:
        try:
            array = np.load(folder / name, mmap_mode="r")
        except ValueError:
            return None
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)
    return checksum
