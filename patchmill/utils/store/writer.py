"""Build a store: in parallel, resumably, and safely beside other jobs."""

import logging
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock
from tqdm import tqdm

from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest, read_json, visible_files, write_json
from patchmill.utils.machine import usable_cpus
from patchmill.utils.store import layout
from patchmill.utils.store.reader import Store, check_folder, read_manifest
from patchmill.utils.store.scan import Scan, write_scan
from patchmill.utils.tables import write_csv

# A large CT takes over a gigabyte while it is being prepared.
_DEFAULT_WORKERS_AT_MOST = 8
_OBJECT_COLUMNS = [
    "pid",
    "truth",
    "roi_id",
    "class",
    *BOX_COLUMNS,
    "voxels",
    "first_anchor",
    "anchors",
]


class Source(NamedTuple):
    """How to load one scan. It is loaded again when its files or its `inputs` change."""

    pid: str
    load: Callable[[], Scan]
    files: Sequence[Path] = ()
    inputs: Any = None


def build_store(
    out: str | Path,
    sources: Sequence[Source],
    *,
    kind: str,
    class_names: Mapping[int, str] | None = None,
    settings: Mapping[str, Any] | None = None,
    problems: Sequence[str] = (),
    n_workers: int | None = None,
) -> Store:
    """Bring the store at `out` up to date with its sources.

    Every scan is tried. If any fails, or `problems` were found beforehand, one error lists them
    all; finished scans are kept for the next run, and an earlier store stays as it was.
    """
    root, settings = Path(out), dict(settings or {})
    if not sources:
        raise InputError.listing("there are no scans to prepare", list(problems))
    if len({source.pid for source in sources}) < len(sources):
        raise InputError("two scans have the same pid")
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / layout.LOCK):
        _claim(root)
        folders = {
            source.pid: root / layout.SCAN_FOLDERS / _folder_name(source, kind, settings)
            for source in sorted(sources, key=lambda source: source.pid)
        }
        workers = n_workers or min(usable_cpus(), _DEFAULT_WORKERS_AT_MOST)
        if failures := sorted([*problems, *_write_scans(sources, folders, workers)]):
            raise InputError.listing(f"{root} is not ready. Correct these, and run again", failures)
        _publish(
            root, list(folders.values()), {"kind": kind, "settings": settings}, class_names or {}
        )
        for folder in set((root / layout.SCAN_FOLDERS).iterdir()) - set(folders.values()):
            shutil.rmtree(folder, ignore_errors=True)
        return Store(root)


def _claim(root: Path) -> None:
    """Refuse a folder that holds anything but a store, since stale scans get deleted."""
    has_files = visible_files(root)
    if has_files and not (root / layout.MANIFEST).exists():
        raise InputError(f"{root} holds files that are not a store: choose a new or empty folder")
    if has_files:
        read_manifest(root, finished=False)
    else:
        write_json(root / layout.MANIFEST, {"format": layout.FORMAT_VERSION})
    (root / layout.SCAN_FOLDERS).mkdir(exist_ok=True)


def _folder_name(source: Source, kind: str, settings: Mapping[str, Any]) -> str:
    stamps = [
        (path.name, (s := path.stat()).st_size, s.st_mtime_ns)
        for path in source.files
        if path.exists()
    ]
    return digest([layout.FORMAT_VERSION, kind, settings, source.pid, source.inputs, stamps])


def _write_scans(sources: Sequence[Source], folders: dict[str, Path], workers: int) -> list[str]:
    # Threads suffice: ITK and NumPy release the GIL.
    pool, failures = ThreadPoolExecutor(workers), []
    try:
        pids = {pool.submit(_ensure_scan, s, folders[s.pid]): s.pid for s in sources}
        for done in tqdm(as_completed(pids), "preparing", len(pids), unit="scan", disable=None):
            if error := done.exception():
                reason = (
                    error if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                )
                failures.append(f"{pids[done]}: {reason}")
                # The traceback would keep the scan's arrays alive.
                error.__traceback__ = error.__context__ = None
    finally:
        pool.shutdown(cancel_futures=True)
    return failures


def _ensure_scan(source: Source, folder: Path) -> None:
    try:
        check_folder(folder)
    except InputError:
        # The record is written last, so a folder without it is never taken for finished.
        shutil.rmtree(folder, ignore_errors=True)
        scan = source.load()
        folder.mkdir()
        write_scan(source.pid, scan, folder)


def _publish(
    root: Path, folders: list[Path], manifest: dict[str, Any], class_names: Mapping[int, str]
) -> None:
    records = [read_json(folder / layout.RECORD) for folder in folders]
    rows = [row for record in records for row in record["objects"]]
    scans = pd.DataFrame([record["scan"] for record in records])
    objects = pd.DataFrame(
        rows, columns=list(dict.fromkeys([*_OBJECT_COLUMNS, *(k for r in rows for k in r)]))
    )
    if scans["channels"].nunique() > 1:
        examples = scans.groupby("channels")["pid"].first()
        counts = ", ".join(f"{pid} has {count}" for count, pid in examples.items())
        raise InputError(f"all scans need the same number of channels, but {counts}")
    for record in records:
        for note in record["notes"]:
            logging.getLogger("patchmill").warning("%s: %s", record["scan"]["pid"], note)

    classes = sorted({*class_names, *objects["class"].tolist()})
    manifest |= {
        "format": layout.FORMAT_VERSION,
        "class_names": {str(label): class_names.get(label, f"class {label}") for label in classes},
        "truths": list(dict.fromkeys(name for record in records for name in record["truths"])),
        "median_shape": scans[layout.SHAPE_COLUMNS].median().astype(int).tolist(),
        "median_spacing": scans[layout.SPACING_COLUMNS].median().tolist(),
        "text_columns": [
            [
                name
                for name in table
                if not pd.api.types.is_numeric_dtype(table[name]) and len(table)
            ]
            for table in (scans, objects)
        ],
        "content": digest(
            [[record["scan"], record["objects"], record["coding"]] for record in records]
        ),
    }
    write_csv(scans.assign(folder=[folder.name for folder in folders]), root / layout.SCAN_TABLE)
    write_csv(objects, root / layout.OBJECT_TABLE)
    write_json(root / layout.MANIFEST, manifest | {"tables": layout.table_checksum(root)})
