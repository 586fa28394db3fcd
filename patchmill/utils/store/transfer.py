"""Move stores: pack one into a zip file, and copy one to a node's own disk."""

import getpass
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any

from filelock import FileLock
from tqdm import tqdm

from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic, digest, ensure_folder
from patchmill.utils.store import layout
from patchmill.utils.store.integrity import REMEDY, is_sound, verify_folder

_Root = Path | zipfile.Path


def has_tables(root: Path, manifest: Mapping[str, Any]) -> bool:
    """Whether a folder holds the tables that were written with a manifest."""
    try:
        return bool(layout.table_checksum(root) == manifest["tables"])
    except FileNotFoundError:
        return False


def changed_tables(root: Path) -> InputError:
    """The error for tables that are not those of their manifest."""
    tables = f"{layout.SCAN_TABLE} and {layout.OBJECT_TABLE}"
    return InputError(f"the tables {tables} in {root} were changed or are incomplete: {REMEDY}")


def pack_store(root: Path, folders: Sequence[str], version: int, out: Path) -> None:
    """Check a store's scans, and write it to a zip file."""
    if out.exists() and not _is_pack(out):
        raise InputError(f"{out} exists and is no whole pack: delete it, or choose another name")
    with atomic(out) as partial, zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:

        def add(names: Iterable[str]) -> None:
            for name in names:
                archive.write(root / name, name, zipfile.ZIP_DEFLATED, compresslevel=1)

        add(layout.TABLE_FILES)
        for folder in tqdm(folders, "packing", unit="scan", disable=None):
            verify_folder(root / layout.SCAN_FOLDERS / folder)
            add(_scan_files(folder, version))


def staging_folder(stage_dir: Path, table_checksum: str) -> Path:
    """This user's folder for one version of a store. Others on the node cannot read it."""
    folder = ensure_folder(stage_dir) / f"patchmill-{digest([getpass.getuser(), table_checksum])}"
    folder.mkdir(mode=0o700, exist_ok=True)
    return folder


def stage_tables(source: Path, target: Path, manifest: Mapping[str, Any]) -> None:
    """Copy the tables of a store or pack, unless they are there. Concurrent jobs take turns."""
    with FileLock(target / layout.LOCK), opened(source) as root:
        # The manifest can change while the tables stay.
        names = [layout.MANIFEST] if has_tables(target, manifest) else layout.TABLE_FILES
        for name in names:
            _copy(source, root, name, target)
    if not has_tables(target, manifest):
        raise changed_tables(source)


def stage_scans(source: Path, target: Path, folders: Mapping[str, str], version: int) -> bool:
    """Copy the scans, by id, that are missing or damaged, and say whether there were any."""
    has_copied = False
    with FileLock(target / layout.LOCK), opened(source) as root:
        for pid, folder in tqdm(folders.items(), "copying", unit="scan", disable=None, delay=1):
            staged = target / layout.SCAN_FOLDERS / folder
            names = _scan_files(folder, version)
            if _is_unchanged(staged, version):
                continue
            if not is_sound(staged, pid):
                has_copied = True
                for name in names:
                    _copy(source, root, name, target)
                if not is_sound(staged, pid):
                    raise InputError(
                        f"{layout.SCAN_FOLDERS}/{folder} of scan {pid} in {source} is damaged, as "
                        "its checksums show: prepare or pack it again"
                    )
            (staged / layout.VERIFIED).write_bytes(_stamp(staged, version))
    return has_copied


@contextmanager
def opened(source: Path) -> Iterator[_Root]:
    """The root of a store or of a pack."""
    if not source.is_file():
        yield source
        return
    try:
        with zipfile.ZipFile(source) as archive:
            yield zipfile.Path(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"{source} is neither a store nor a whole pack ({error}): pack it again"
        ) from None


def _scan_files(folder: str, version: int) -> list[str]:
    """The paths, within a store, of the files in a scan's folder."""
    if not layout.is_scan_folder(folder):
        raise InputError(f"{layout.SCAN_TABLE} names {folder!r}, which is not a scan's folder")
    return [f"{layout.SCAN_FOLDERS}/{folder}/{name}" for name in layout.SCAN_FILES[version]]


def _is_pack(path: Path) -> bool:
    """Whether a file is a zip of a store, and of nothing else."""
    try:
        with zipfile.ZipFile(path) as archive:
            names = set(archive.namelist())
    except (zipfile.BadZipFile, OSError):
        return False
    others = map(PurePosixPath, names - {*layout.TABLE_FILES})
    return names >= {*layout.TABLE_FILES} and all(
        layout.is_scan_folder(other.parent.name) and layout.is_scan_file(other.name)
        for other in others
    )


def _copy(source: Path, root: _Root, name: str, target: Path) -> None:
    if not (root / name).exists():
        raise InputError(f"{source} lacks {name}: prepare or pack it again")
    for leftover in (target / name).parent.glob(f".*.{Path(name).name}"):
        leftover.unlink()
    with (
        atomic(target / name) as partial,
        (root / name).open("rb") as file,
        partial.open("wb") as out,
    ):
        shutil.copyfileobj(file, out, 2**22)


def _stamp(folder: Path, version: int) -> bytes:
    """Changes whenever one of a scan's files is written to."""
    stats = [(folder / name).stat() for name in layout.SCAN_FILES[version]]
    return digest([(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for stat in stats]).encode()


def _is_unchanged(folder: Path, version: int) -> bool:
    """Whether a staged scan is as it was verified, which spares reading all of it again."""
    with suppress(FileNotFoundError):
        return (folder / layout.VERIFIED).read_bytes() == _stamp(folder, version)
    return False
