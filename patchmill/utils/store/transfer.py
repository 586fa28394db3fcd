"""Move stores: pack one into a zip file, and copy one to a node's own disk."""

import getpass
import re
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from tqdm import tqdm

from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic, digest
from patchmill.utils.store import layout

TABLE_FILES = (layout.SCAN_TABLE, layout.OBJECT_TABLE, layout.MANIFEST)
SCAN_FILES = (layout.IMAGE, layout.LABELS, layout.ANCHORS, layout.RECORD)


def scan_files(folder: str) -> list[str]:
    """The paths, within a store, of the files in a scan's folder."""
    if not re.fullmatch("[0-9a-f]+", folder):
        raise InputError(f"{layout.SCAN_TABLE} names {folder!r}, which is not a scan's folder")
    return [f"{layout.SCAN_FOLDERS}/{folder}/{name}" for name in SCAN_FILES]


def pack_files(root: Path, names: Iterable[str], out: Path) -> None:
    """Write files of a store to a zip file."""
    with atomic(out) as partial, zipfile.ZipFile(partial, "w", strict_timestamps=False) as archive:
        for name in tqdm(names, "packing", unit="file", disable=None):
            archive.write(root / name, name, zipfile.ZIP_DEFLATED, compresslevel=1)


def staging_folder(stage_dir: Path, table_checksum: str) -> Path:
    """This user's folder for one version of a store. Others on the node cannot read it."""
    folder = stage_dir / f"patchmill-{digest([getpass.getuser(), table_checksum])}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def copy_missing(source: Path, target: Path, names: Iterable[str]) -> None:
    """Copy files from a store or pack, unless they are there. Concurrent jobs take turns."""
    with FileLock(target / layout.LOCK), opened(source) as root:
        for name in tqdm(list(names), "copying", unit="file", disable=None, delay=1):
            if (target / name).exists():
                continue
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


@contextmanager
def opened(source: Path) -> Iterator[Path | zipfile.Path]:
    """The root of a store or of a pack."""
    if not source.is_file():
        yield source
        return
    try:
        with zipfile.ZipFile(source) as archive:
            yield zipfile.Path(archive)
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{source} is neither a store nor a whole pack ({error})") from None
