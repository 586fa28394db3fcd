"""Open a store. That reads its tables only; scans are mapped into memory when first used."""

import functools
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from patchmill.utils.errors import InputError
from patchmill.utils.files import new_folder, read_json
from patchmill.utils.grid import Grid
from patchmill.utils.store import layout, transfer
from patchmill.utils.store.blocks import BlockVolume
from patchmill.utils.tables import read_csv
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_REMEDY = "run `patchmill prepare` again"
_OPEN_SCANS_AT_MOST = 4096


class Store:
    """The prepared scans in a folder or a pack.

    With a `stage_dir`, which a pack needs, files are copied there and read from there.

    Attributes
    ----------
    scans
        A DataFrame with a row per scan, indexed by `pid`.
    objects
        A DataFrame with a row per object and truth, in the order of the masks' ids.
    class_names
        The name of each class.
    """

    def __init__(self, root: str | Path, stage_dir: Path | None = None) -> None:
        self.root = self.source = Path(root).absolute()
        self.manifest = read_manifest(self.source)
        if stage_dir is not None:
            self.root = transfer.staging_folder(stage_dir.absolute(), self.manifest["tables"])
            transfer.copy_missing(self.source, self.root, transfer.TABLE_FILES)
        elif self.source.is_file():
            raise InputError(f"{self.source} is packed: set stage_dir, or run `patchmill unpack`")
        try:
            is_whole = layout.table_checksum(self.root) == self.manifest["tables"]
        except FileNotFoundError:
            is_whole = False
        if not is_whole:
            raise InputError(f"the tables in {self.root} were changed or are incomplete: {_REMEDY}")
        scan_text, object_text = self.manifest["text_columns"]
        scans = read_csv(self.root / layout.SCAN_TABLE, [*scan_text, "folder"])
        self.scans = scans.set_index("pid")
        self.objects = read_csv(self.root / layout.OBJECT_TABLE, object_text)
        self.class_names = {int(k): name for k, name in self.manifest["class_names"].items()}
        self._folders = dict(zip(scans["pid"].tolist(), scans["folder"].tolist(), strict=True))

    def require(self, pids: Sequence[str]) -> None:
        """Make sure that these scans' files are here and whole."""
        if self.root != self.source:
            transfer.copy_missing(self.source, self.root, self._files(pids))
        for pid in pids:
            check_folder(Path(self._path(pid)))

    def pack(self, out: Path) -> None:
        """Write the store to one compressed file."""
        self.require(list(self._folders))
        transfer.pack_files(self.root, [*transfer.TABLE_FILES, *self._files(self._folders)], out)

    def open(self, pid: str) -> "StoredScan":
        """A scan's arrays. Recently used scans stay open."""
        return _scan_cache(os.getpid())(self._path(pid), self.manifest["content"])

    def _files(self, pids: Iterable[str]) -> list[str]:
        return [name for pid in pids for name in transfer.scan_files(self._folders[pid])]

    def _path(self, pid: str) -> str:
        if pid not in self._folders:
            raise InputError(f"{self.root} has no scan {pid!r}")
        return f"{self.root}/{layout.SCAN_FOLDERS}/{self._folders[pid]}"


class StoredScan:
    """The memory-mapped arrays of one scan, with axes (y, x, z)."""

    def __init__(self, folder: Path) -> None:
        record = check_folder(folder)
        image, values, self.anchors = (
            np.asarray(np.load(folder / name, mmap_mode="r"))
            for name in (layout.IMAGE, layout.LABELS, layout.ANCHORS)
        )
        self._image: Array = image.transpose(0, 2, 3, 1)
        coding = record["coding"]
        self._coding = coding and np.array(coding, np.float32)
        self.shape = self._image.shape[1:]
        self.grid, self.original_grid = (Grid(**record[k]) for k in ("grid", "original_grid"))
        truths = record["truths"].items()
        self.labels = {name: BlockVolume(values, t["blocks"], self.shape) for name, t in truths}
        self.empty_slices: dict[str, list[int]] = {name: t["empty_slices"] for name, t in truths}

    def image(self, channels: Sequence[int] | None = None) -> Volume:
        """The image, or some of its channels."""
        return Volume(self._image, self._coding, channels)


def unpack(pack: Path, out: Path) -> Store:
    """Turn a pack into a store in a new folder."""
    new_folder(out).rmdir()
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        staged = Store(pack, Path(scratch))
        staged.require(staged.scans.index.tolist())
        staged.root.replace(out)
    return Store(out)


def read_manifest(root: Path, finished: bool = True) -> dict[str, Any]:
    """Read a store's manifest, and check that this release understands it."""
    with transfer.opened(root) as folder:
        if not (folder / layout.MANIFEST).is_file():
            raise InputError(f"{root} is not a store: make one with `patchmill prepare`")
        manifest = read_json(folder / layout.MANIFEST)
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if version != layout.FORMAT_VERSION:
        raise InputError(
            f"{root / layout.MANIFEST} has format {version}, but this release reads format "
            f"{layout.FORMAT_VERSION}: upgrade patchmill"
        )
    if finished and "tables" not in manifest:
        raise InputError(f"the preparation of {root} has not finished: {_REMEDY}")
    return dict(manifest)


def check_folder(folder: Path) -> dict[str, Any]:
    """Return a scan's record if all its files are whole."""
    if not (folder / layout.RECORD).is_file():
        raise InputError(f"{folder / layout.RECORD} is missing: {_REMEDY}")
    record: dict[str, Any] = read_json(folder / layout.RECORD)
    for name, size in record["bytes"].items():
        path = folder / name
        if not path.is_file() or path.stat().st_size != size:
            raise InputError(
                f"{path} of scan {record['scan']['pid']} is missing or cut short: {_REMEDY}"
            )
    return record


@functools.lru_cache(maxsize=1)
def _scan_cache(process: int) -> Callable[[str, str], StoredScan]:
    """This process's open scans. Each holds three file descriptors."""
    size = _OPEN_SCANS_AT_MOST
    if sys.platform != "win32":
        import resource

        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        size = size if descriptors < 0 else min(size, descriptors // 8)
    return functools.lru_cache(size)(lambda folder, content: StoredScan(Path(folder)))
