"""Build a store: in parallel, resumably, and safely beside other jobs."""

import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from filelock import FileLock
from tqdm import tqdm

from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest, ensure_folder, read_json, visible_files
from patchmill.utils.machine import usable_cpus
from patchmill.utils.store import layout
from patchmill.utils.store.integrity import is_sound, read_record, write_sealed
from patchmill.utils.store.leases import leased_folders, retire_table
from patchmill.utils.store.reader import Store, parse_manifest
from patchmill.utils.store.scan import write_scan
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
    """How to load one scan. It is loaded again when its files or its `inputs` change.

    Parameters
    ----------
    pid
        The scan's id.
    load
        Makes the `Scan`. It is called in a thread, and only if the store lacks the scan.
    files
        The files that the scan is made from.
    inputs
        Anything else that it depends on, and that JSON or `str` describes fully.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.utils.store import Scan, Truth
    >>> scan = Scan(np.zeros((1, 4, 6, 2)), {"default": Truth(np.ones((4, 6, 2), int))})
    >>> Source("a", lambda: scan).load().image.shape
    (1, 4, 6, 2)
    """

    pid: str
    load: Callable[[], Any]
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

    Scans are written if they are new, changed or damaged. If any fails, or `problems` were found
    beforehand, one error lists them all; finished scans are kept for the next run, and an earlier
    store stays as it was.

    Parameters
    ----------
    out
        A new or empty folder, or a store.
    sources
        One for each scan.
    kind
        The name of the data set that reads the store.
    class_names
        The name of each class, counted from 1.
    settings
        Saved in the manifest. All scans are written anew when they change.
    problems
        Faults that were found beforehand, each starting with its scan's id.
    n_workers
        How many scans are written at once. By default one for each CPU, up to 8.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.utils.store import Scan, Truth
    >>> scan = Scan(np.zeros((1, 4, 6, 2)), {"default": Truth(np.ones((4, 6, 2), int))})
    >>> build_store("store", [Source("a", lambda: scan)], kind="volumes").objects["voxels"].tolist()
    [48]
    """
    root, settings = Path(out), dict(settings or {})
    if not sources:
        raise InputError.listing("there are no scans to prepare", list(problems))
    if len({source.pid for source in sources}) < len(sources):
        raise InputError("two scans have the same pid")
    with locked(root):
        if (earlier := existing_manifest(root).get("kind", kind)) != kind:
            raise InputError(
                f"{root} is a store of the data set {earlier!r}, which {kind!r} would replace: "
                "choose another folder, or delete this one"
            )
        folders = {
            source.pid: root / layout.SCAN_FOLDERS / source_digest(source, kind, settings)
            for source in sorted(sources, key=lambda source: source.pid)
        }
        write = functools.partial(_ensure_scan, folders)
        if failures := [*problems, *for_each(write, sources, "preparing", n_workers)]:
            raise not_ready(root, failures)
        manifest = {"kind": kind, "settings": settings}
        _publish(root, list(folders.values()), manifest, class_names or {})
        in_use = {folder.name for folder in folders.values()} | leased_folders(root)
        for folder in _scan_folders(root):
            if folder.name not in in_use:
                _delete_scan(folder)
        return Store(root)


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Have a store's folder to oneself, and make it if there is none."""
    _refuse_other_folders(ensure_folder(root))
    with FileLock(root / layout.LOCK):
        if not (root / layout.MANIFEST).exists():
            write_sealed(root / layout.MANIFEST, {"format": layout.FORMAT_VERSION})
        yield


def existing_manifest(root: Path) -> dict[str, Any]:
    """The manifest in a folder that is about to be prepared. Empty if it is missing or damaged."""
    path = root / layout.MANIFEST
    return (parse_manifest(path.read_bytes(), root) if path.is_file() else None) or {}


def not_ready(root: Path, failures: Sequence[str]) -> InputError:
    """The error that names all scans that failed."""
    return InputError.listing(
        f"{root} is not ready. Correct these, and run again", sorted(failures)
    )


def check_channel_counts(counts: Mapping[str, int]) -> None:
    """Refuse scans, given by their ids, that differ in their numbers of channels."""
    examples = {counts[pid]: pid for pid in sorted(counts, reverse=True)}
    if len(examples) > 1:
        listed = ", ".join(f"{pid} has {count}" for count, pid in sorted(examples.items()))
        raise InputError(f"all scans need the same number of channels, but {listed}")


def _refuse_other_folders(root: Path) -> None:
    """Write only to an empty folder or to a store, which its scans prove if its manifest cannot."""
    if not visible_files(root) or existing_manifest(root):
        return
    if not any(map(is_sound, _scan_folders(root))):
        raise InputError(f"{root} holds files that are not a store: choose a new or empty folder")


def _scan_folders(root: Path) -> list[Path]:
    entries = root.glob(f"{layout.SCAN_FOLDERS}/*")
    return [path for path in entries if layout.is_scan_folder(path.name) and path.is_dir()]


def _delete_scan(folder: Path) -> None:
    """Delete a scan's own files, and its folder unless someone put others there."""
    with suppress(OSError):
        for path in list(folder.iterdir()):
            if layout.is_scan_file(path.name):
                path.unlink()
        folder.rmdir()


def source_digest(source: Source, *settings: Any) -> str:
    """A name that changes with a source's files, its inputs and the settings."""
    stats = [(path.name, path.stat()) for path in source.files if path.exists()]
    stamps = [(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats]
    return digest([layout.FORMAT_VERSION, *settings, source.pid, source.inputs, stamps])


def for_each(
    work: Callable[[Source], None], sources: Sequence[Source], title: str, n_workers: int | None
) -> list[str]:
    """Work on the sources in parallel, and return why any of them failed."""
    # Threads suffice: zlib, NumPy and the kernels release the GIL.
    pool = ThreadPoolExecutor(n_workers or min(usable_cpus(), _DEFAULT_WORKERS_AT_MOST))
    failures = []
    try:
        pids = {pool.submit(work, source): source.pid for source in sources}
        for done in tqdm(as_completed(pids), title, len(pids), unit="scan", disable=None):
            if error := done.exception():
                kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
                failures.append(f"{pids[done]}: {kind}{error}")
                # The traceback would keep the scan's arrays alive.
                error.__traceback__ = error.__context__ = None
    finally:
        pool.shutdown(cancel_futures=True)
    return failures


def _ensure_scan(folders: Mapping[str, Path], source: Source) -> None:
    folder = folders[source.pid]
    if not is_sound(folder, source.pid):
        scan = source.load()
        for partial in folder.glob(".*"):
            if layout.is_scan_file(partial.name):
                partial.unlink()
        # Each file is replaced at once, since running jobs may be reading the sound ones.
        write_scan(source.pid, scan, folder)


def _publish(
    root: Path, folders: list[Path], manifest: dict[str, Any], class_names: Mapping[int, str]
) -> None:
    records = [read_record(folder) | read_json(folder / layout.ROWS) for folder in folders]
    rows = [row for record in records for row in record["objects"]]
    scans = pd.DataFrame([record["scan"] for record in records])
    columns = dict.fromkeys(itertools.chain(_OBJECT_COLUMNS, *rows))
    objects = pd.DataFrame(rows, columns=list(columns))
    check_channel_counts(dict(zip(scans["pid"], scans["channels"], strict=True)))
    for record in records:
        for note in record["notes"]:
            logging.getLogger("patchmill").warning("%s: %s", record["scan"]["pid"], note)

    classes = sorted({*class_names, *objects["class"].tolist()})
    manifest |= {
        "format": layout.FORMAT_VERSION,
        "class_names": {str(label): class_names.get(label, f"class {label}") for label in classes},
        "truths": list(dict.fromkeys(name for record in records for name in record["truths"])),
        "semantic_truths": _truths_with("classes", records),
        "truths_of_boxes": _truths_with("given_boxes", records),
        "unlabelled": [record["scan"]["pid"] for record in records if record.get("unlabelled")],
        "median_shape": scans[layout.SHAPE_COLUMNS].median().astype(int).tolist(),
        "median_spacing": scans[layout.SPACING_COLUMNS].median().tolist(),
        "text_columns": [_text_columns(scans), _text_columns(objects)],
        "content": digest([[record["scan"], record["objects"]] for record in records]),
    }
    _replace_tables(root, scans.assign(folder=[folder.name for folder in folders]), objects)
    write_sealed(root / layout.MANIFEST, manifest | {"tables": layout.table_checksum(root)})


def _text_columns(table: pd.DataFrame) -> list[str]:
    if table.empty:
        return []
    return [name for name in table if not pd.api.types.is_numeric_dtype(table[name])]


def _truths_with(key: str, records: Sequence[Mapping[str, Any]]) -> list[str]:
    truths = (item for record in records for item in record["truths"].items())
    return sorted({name for name, truth in truths if key in truth})


def _replace_tables(root: Path, scans: pd.DataFrame, objects: pd.DataFrame) -> None:
    write_csv(objects, root / layout.OBJECT_TABLE)
    table, new = root / layout.SCAN_TABLE, root / f".new-{layout.SCAN_TABLE}"
    write_csv(scans, new)
    if table.exists() and table.read_bytes() == new.read_bytes():
        new.unlink()
    else:
        retire_table(root)
        new.rename(table)
