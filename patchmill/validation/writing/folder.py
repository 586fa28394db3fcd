"""Save each case's mask or image in a file of its input's kind."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from patchmill.loaders import DetectionDataset, TiledIterator
from patchmill.readers.stacks import STACKS
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest
from patchmill.utils.tables import read_csv, write_csv
from patchmill.utils.volume import Volume
from patchmill.validation.options import InferenceOptions
from patchmill.validation.outputs.base import Findings
from patchmill.validation.tasks import task_of
from patchmill.validation.writing.arrays import Picture, stack_suffix, suffix_for, write_picture
from patchmill.validation.writing.clips import video_suffix, write_frames, write_video
from patchmill.validation.writing.files import result_file
from patchmill.validation.writing.run_lengths import run_lengths
from patchmill.validation.writing.scans import export_mask
from patchmill.validation.writing.stacks import whole_stacks

# It holds a note of each finished case, and marks the results beside it as patchmill's.
_RECORDS = ".patchmill-finished"
_TABLES = {"masks": "detections.csv", "labels": "labels.csv"}
_TEXT_COLUMNS = ("pid", "predicted_name", "id", "rle_mask")

# What some file system forbids, names that Windows reserves, and a dot that would hide the file.
_UNFIT = re.compile(
    r'[<>:"/\\|?*%\x00-\x1f\ud800-\udfff]|^\.|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).',
    re.IGNORECASE,
)
# File systems allow 255, and an extension and the prefix of a partial file come on top.
_MOST_BYTES = 180


class ResultFolder:
    """Writes to `masks` and `images` in a folder. A failed write raises, and leaves no file."""

    def __init__(
        self, out: str | Path, patients: TiledIterator, settings: InferenceOptions
    ) -> None:
        self.root, self.scratch = Path(out), Path(out, _RECORDS)
        self._patients, self._dataset, self._settings = patients, patients.dataset, settings
        self._is_store = isinstance(self._dataset, DetectionDataset)
        self._table = _TABLES.get(task_of(patients))
        self._has_runs = settings.run_lengths
        if self._has_runs is None:
            self._has_runs = patients.has_run_lengths
        elif self._has_runs and len(self._dataset.axes_of(patients.pids[0])) != 2:
            raise InputError("run lengths describe flat pictures: leave out run_lengths")
        if not self.scratch.is_dir() and not (self.root / "metrics.json").is_file():
            self._refuse_other_files()
        self.scratch.mkdir(parents=True, exist_ok=True)
        self._stacks = {} if self._is_store else whole_stacks(self._dataset)
        stems = {pid: self._stem(pid) for pid in self._dataset}
        stems |= {stack.name: self._stem(pid, stack.name) for pid, stack in self._stacks.items()}
        self._names = file_names(stems)

    def saved_with(self, pid: str) -> list[str]:
        """The cases that share a file with one, itself included."""
        return self._stacks[pid].pids if pid in self._stacks else [pid]

    def record_of(self, pid: str) -> Path:
        """The file in which `predict_all` notes that a case is finished."""
        return self.scratch / f"{self._names[pid]}.json"

    def save(self, findings: Findings) -> Path | None:
        """Save a case's mask or image, if it has one, and return the file.

        A scan's mask goes to its file's grid. A stack is written with the last of its cases.
        """
        pid, volume = findings.pid, findings.volume
        # No record may vouch for a file of other inputs.
        self.record_of(pid).unlink(missing_ok=True)
        folder = self.root / ("images" if findings.kind == "image" else "masks")
        stem = folder / self._names[pid]
        if findings.kind == "points":
            with result_file(path := Path(f"{stem}.csv")) as partial:
                write_csv(_as_points(findings.rows, self._dataset.axes_of(pid)), partial)
            return path
        if volume is None:
            return None
        if isinstance(self._dataset, DetectionDataset):
            export_mask(volume, self._dataset.store.open(pid), path := Path(f"{stem}.nii.gz"))
            return path
        picture = self._picture(pid, volume)
        if pid not in self._stacks:
            return self._save_picture(pid, picture, stem)
        stack = self._stacks[pid]
        path = folder / f"{self._names[stack.name]}{stack_suffix(picture.source)}"
        if stacked := stack.add(findings, picture, self.scratch):
            self._write(pid, stacked, path)
        return path

    def runs_of(self, findings: Findings) -> list[dict[str, Any]]:
        """A case's rows in the table of run lengths: one for each class or object, or an empty."""
        if not self._has_runs or findings.volume is None or findings.kind == "image":
            return []
        name, runs = self._stem(findings.pid), run_lengths(findings.volume.to_array()[0])
        has_classes = findings.kind != "instances" and list(self._dataset.class_names) != [1]
        rows = []
        for value, text in (runs or {1: ""}).items():
            rows.append({"id": name, "rle_mask": text} | ({"class": value} if has_classes else {}))
        return rows

    def save_runs(self, rows: list[dict[str, Any]]) -> None:
        """Save the rows of all cases, if there are any."""
        if rows:
            table = pd.DataFrame(rows)
            _update_table(self.root / "masks.csv", table, "id", table["id"])

    def save_rows(self, table: pd.DataFrame) -> None:
        """Save the boxes or the labels of all cases, if the task has such."""
        if self._table:
            _update_table(self.root / self._table, table, "pid", self._patients.pids)

    def _save_picture(self, pid: str, picture: Picture, stem: Path) -> Path:
        volume = picture.volume
        is_folder = picture.source and picture.source.is_dir()
        if picture.axes == "tyx" and is_folder and suffix_for(picture) not in STACKS:
            with result_file(stem) as partial:
                write_frames(volume, partial)
            return stem
        if (rate := self._patients.frame_rate(pid)) and picture.source:
            rate *= Fraction(volume.shape[0], self._dataset.shape_of(pid)[0])
            path = Path(f"{stem}{video_suffix(volume, picture.source)}")
            with result_file(path) as partial:
                write_video(volume, rate, self._settings.video_crf, partial)
            return path
        path = Path(f"{stem}{suffix_for(picture)}")
        self._write(pid, picture, path)
        return path

    def _write(self, pid: str, picture: Picture, path: Path) -> None:
        if source_axes := self._dataset.raw(pid).source_axes:
            picture = picture.in_order(source_axes)
        with result_file(path) as partial:
            write_picture(picture, partial)

    def _refuse_other_files(self) -> None:
        for folder in (self.root / "masks", self.root / "images"):
            if folder.is_dir() and any(folder.iterdir()):
                raise InputError(f"{folder} holds files that are no results: choose another out")
        for name in (self._table, "masks.csv" if self._has_runs else None):
            if name and (self.root / name).exists():
                raise InputError(f"{self.root / name} is no result: choose another out")

    def _stem(self, pid: str, name: str | None = None) -> str:
        """A case's id, or another name, without the extension of its file."""
        source = None if self._is_store else self._dataset.raw(pid).source
        return (name or pid).removesuffix(source.suffix if source else "")

    def _picture(self, pid: str, volume: Volume) -> Picture:
        case = self._dataset.raw(pid)
        spacing = case.spacing
        if spacing is not None:
            # The voxels of a finer image are smaller.
            spacing = tuple((np.multiply(spacing, case.shape) / volume.shape).tolist())
        return Picture(volume, case.axes, spacing, case.source)


def _update_table(path: Path, table: pd.DataFrame, key: str, cases: Iterable[str]) -> None:
    """Replace the rows of some cases. Those of other cases stay, as their files do."""
    if path.exists():
        header = pd.read_csv(path, nrows=0).columns
        if key not in header:
            raise InputError(f"{path} is no result: move it away, or choose another out")
        earlier = read_csv(path, header.intersection(_TEXT_COLUMNS))
        if len(kept := earlier[~earlier[key].isin(cases)]):
            table = pd.concat([kept, table]) if len(table) else kept
    write_csv(table, path)


def _as_points(boxes: pd.DataFrame, axes: str) -> pd.DataFrame:
    """The table that points are read from. A box of one voxel starts at its centre's index."""
    positions = {axis: boxes[f"{axis}1"].round(3) for axis in axes.replace("t", "z")}
    return pd.DataFrame(positions).join(boxes.filter(["class", "score"]))


def file_names(stems: Mapping[str, str]) -> dict[str, str]:
    """For each id, a name like its stem that is valid and unique on any file system.

    >>> file_names({"a/1.png": "a/1", "肺": "肺", "..": ".."})
    {'a/1.png': 'a%2F1', '肺': '肺', '..': '%2E.'}
    """
    names = {pid: _UNFIT.sub(lambda m: f"%{ord(m[0]):02X}", stem) for pid, stem in stems.items()}
    folded = {pid: unicodedata.normalize("NFC", name).casefold() for pid, name in names.items()}
    uses = Counter(folded.values())
    for pid, name in names.items():
        if uses[folded[pid]] > 1 or not 0 < len(name.encode()) <= _MOST_BYTES:
            start = name.encode()[:_MOST_BYTES].decode(errors="ignore")
            names[pid] = f"{start}-{digest(pid)}"
    return names
