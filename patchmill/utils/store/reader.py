"""Open a store. That reads its tables only; scans are mapped into memory when first used."""

import functools
import json
import os
import sys
import tempfile
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from patchmill.utils.errors import InputError, counted, shortlist
from patchmill.utils.files import new_folder
from patchmill.utils.store import layout, transfer
from patchmill.utils.store.integrity import REMEDY, check_folder, is_intact
from patchmill.utils.store.leases import Lease
from patchmill.utils.store.plan import PreparationPlan
from patchmill.utils.store.stored import StoredScan, open_scan
from patchmill.utils.tables import read_csv

__all__ = ["Store", "StoredScan", "read_manifest", "unpack"]

_OPEN_SCANS_AT_MOST = 4096


class Store:
    """The prepared scans in a folder or a pack.

    While the object lives, its scans stay readable, even if the folder is prepared again.

    Parameters
    ----------
    root
        The folder or the pack.
    stage_dir
        A folder to copy the files to and to read them from. A pack needs one.

    Attributes
    ----------
    scans
        A DataFrame with a row per scan, indexed by `pid`.
    objects
        A DataFrame with a row per object and annotation, in the order of the masks' ids.
    class_names
        The name of each class.
    plan
        How the scans were resampled and normalised, unless they were generated or imported.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.utils.store import Scan, Source, Truth, build_store
    >>> scan = Scan(np.zeros((1, 4, 6, 2)), {"default": Truth(np.ones((4, 6, 2), int))})
    >>> _ = build_store("store", [Source("a", lambda: scan)], kind="volumes")
    >>> Store("store").open("a").image().shape
    (4, 6, 2)
    """

    def __init__(self, root: str | Path, stage_dir: Path | None = None) -> None:
        self.root = self.source = Path(root).absolute()
        self._lease = Lease(self.source)
        self.manifest = read_manifest(self.source)
        if stage_dir is not None:
            self.root = transfer.staging_folder(stage_dir.absolute(), self.manifest["tables"])
            transfer.stage_tables(self.source, self.root, self.manifest)
        elif self.source.is_file():
            raise InputError(f"{self.source} is packed: set stage_dir, or run `patchmill unpack`")
        elif not transfer.has_tables(self.root, self.manifest):
            raise transfer.changed_tables(self.root)
        scan_text, object_text = self.manifest["text_columns"]
        scans = read_csv(self.root / layout.SCAN_TABLE, [*scan_text, "folder"])
        self.scans = scans.set_index("pid")
        self.objects = read_csv(self.root / layout.OBJECT_TABLE, object_text)
        self.class_names = {int(k): name for k, name in self.manifest["class_names"].items()}
        self.plan = PreparationPlan.of(self.manifest["settings"])
        self._folders = dict(zip(scans["pid"].tolist(), scans["folder"].tolist(), strict=True))
        self._unstaged = set() if stage_dir is None else set(self._folders)
        # Files that were mapped earlier may have been repaired since.
        self._opening = uuid.uuid4().hex

    def __str__(self) -> str:
        """A few lines about the store and its plan."""
        objects = (self.objects["truth"] == self.manifest["truths"][0]).sum()
        scans = counted(len(self.scans), "scan")
        lines = [f"{self.root}: {scans} with {counted(objects, 'object')}"]
        if unlabelled := self.manifest["unlabelled"]:
            lines.append(f"without labels: {shortlist(unlabelled, 3)}")
        if self.plan is not None:
            lines += str(self.plan).splitlines()
        unions = [
            f"{name} = {' + '.join(map(str, members))}"
            for name, members in self.manifest["settings"].get("regions", {}).items()
            if len(members) > 1
        ]
        if unions:
            lines.append(f"regions of several classes: {shortlist(unions)}")
        return "\n  ".join(lines)

    def require(self, pids: Sequence[str]) -> None:
        """Make sure that these scans' files are here and whole."""
        if self.root == self.source:
            for pid in pids:
                check_folder(Path(self._path(pid)), pid)
            return
        folders = {pid: self._folder(pid) for pid in pids}
        if transfer.stage_scans(self.source, self.root, folders, self.manifest["format"]):
            self._opening = uuid.uuid4().hex
        self._unstaged.difference_update(pids)

    def pack(self, out: str | Path) -> None:
        """Write the store to one compressed file. Only an earlier pack is overwritten."""
        self.require(list(self._folders))
        folders = list(self._folders.values())
        transfer.pack_store(self.root, folders, self.manifest["format"], Path(out))

    def open(self, pid: str) -> StoredScan:
        """A scan's arrays, staged if need be. Recently used scans stay open."""
        if pid in self._unstaged:
            self.require([pid])
        return _scan_cache(os.getpid())(self._path(pid), pid, self._opening)

    def _folder(self, pid: str) -> str:
        if pid not in self._folders:
            raise InputError(f"{self.root} has no scan {pid!r}")
        return str(self._folders[pid])

    def _path(self, pid: str) -> str:
        return f"{self.root}/{layout.SCAN_FOLDERS}/{self._folder(pid)}"


def unpack(pack: Path, out: Path) -> Store:
    """Turn a pack into a store in a new folder."""
    with tempfile.TemporaryDirectory(prefix=".", dir=new_folder(out)) as scratch:
        staged = Store(pack, Path(scratch))
        staged.require(staged.scans.index.tolist())
        for stamp in staged.root.glob(f"{layout.SCAN_FOLDERS}/*/{layout.VERIFIED}"):
            stamp.unlink()
        for name in (layout.SCAN_FOLDERS, *layout.TABLE_FILES):
            (staged.root / name).rename(out / name)
    return Store(out)


def read_manifest(root: Path) -> dict[str, Any]:
    """Read a finished store's manifest, and check that this release understands it."""
    with transfer.opened(root) as folder:
        if not (folder / layout.MANIFEST).is_file():
            raise InputError(f"{root} is not a store: make one with `patchmill prepare`")
        text = (folder / layout.MANIFEST).read_bytes()
    manifest = parse_manifest(text, root)
    if manifest is None:
        raise InputError(f"{root / layout.MANIFEST} was changed or is damaged: {REMEDY}")
    if "tables" not in manifest:
        raise InputError(f"the preparation of {root} has not finished: {REMEDY}")
    return {"semantic_truths": [], "truths_of_boxes": [], "unlabelled": []} | manifest


def parse_manifest(text: bytes, root: Path) -> dict[str, Any] | None:
    """A manifest, or None if it is damaged. One of a later format is refused."""
    try:
        manifest = json.loads(text)
    except ValueError:
        return None
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if not isinstance(version, int):
        return None
    if version > layout.FORMAT_VERSION:
        raise InputError(
            f"{root / layout.MANIFEST} has format {version}, but this release reads up to format "
            f"{layout.FORMAT_VERSION}: upgrade patchmill"
        )
    return dict(manifest) if is_intact(text, manifest) else None


@functools.lru_cache(maxsize=1)
def _scan_cache(process: int) -> Callable[[str, str, str], StoredScan]:
    """This process's open scans. Each holds three file descriptors.

    A scan is known by its folder and by the opening of its store.
    """
    size = _OPEN_SCANS_AT_MOST
    if sys.platform != "win32":
        import resource

        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        if descriptors != resource.RLIM_INFINITY:
            size = min(size, descriptors // 8)
    return functools.lru_cache(size)(lambda folder, pid, opening: open_scan(Path(folder), pid))
