"""Measure the sources of a store once, and keep the results beside it."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from patchmill.utils.errors import InputError
from patchmill.utils.store import layout
from patchmill.utils.store.integrity import is_intact, write_sealed
from patchmill.utils.store.writer import Source, for_each, locked, not_ready, source_digest


def measure_sources(
    out: str | Path, sources: Sequence[Source], problems: Sequence[str], n_workers: int | None
) -> tuple[dict[str, Any], list[str]]:
    """What each source loads, by its id, and the problems with those that fail added.

    A source is loaded only if it is new or has changed. If all fail, that is an error.
    """
    if not sources:
        raise InputError.listing("there are no scans to prepare", list(problems))
    root, found = Path(out), {}
    folder = root / layout.MEASUREMENTS
    paths = {source.pid: folder / f"{source_digest(source)}.json" for source in sources}

    def measure(source: Source) -> None:
        record = _read(paths[source.pid])
        if record is None:
            record = {"format": layout.FORMAT_VERSION, "measurement": source.load()}
            write_sealed(paths[source.pid], record)
        found[source.pid] = record["measurement"]

    with locked(root):
        problems = [*problems, *for_each(measure, sources, "measuring", n_workers)]
        for path in {*folder.glob("*.json")} - {*paths.values()}:
            if layout.is_scan_folder(path.stem):
                path.unlink()
    if not found:
        raise not_ready(root, problems)
    return dict(sorted(found.items())), problems


def _read(path: Path) -> dict[str, Any] | None:
    with suppress(OSError, ValueError):
        text = path.read_bytes()
        record = json.loads(text)
        if isinstance(record, dict) and "crc32" in record and is_intact(text, record):
            return record
    return None
