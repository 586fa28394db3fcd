"""Save each case's mask or image in a file of its input's kind."""

import io
import re
import unicodedata
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from patchmill.loaders import Collection, DetectionDataset
from patchmill.readers.case import Case
from patchmill.readers.pictures import PICTURES
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest
from patchmill.utils.types import Array
from patchmill.validation.files import export_mask, result_file

RECORDS = ".patchmill-finished"
"""The folder in which `predict_all` notes each case. It also marks results as patchmill's."""

# What some file system forbids, names that Windows reserves, and a dot that would hide the file.
_UNFIT = re.compile(
    r'[<>:"/\\|?*%\x00-\x1f\ud800-\udfff]|^\.|^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$)).',
    re.IGNORECASE,
)
# File systems allow 255, and an extension and the prefix of a partial file come on top.
_MOST_BYTES = 180


class ResultFolder:
    """Writes to `masks` and `images` in a folder. A failed write raises, and leaves no file."""

    def __init__(self, out: str | Path, dataset: Collection) -> None:
        self.root, self._dataset = Path(out), dataset
        is_ours = (self.root / RECORDS).is_dir() or (self.root / "metrics.json").is_file()
        for folder in (self.root / "masks", self.root / "images"):
            if not is_ours and folder.is_dir() and any(folder.iterdir()):
                raise InputError(f"{folder} holds files that are no results: choose another out")
        (self.root / RECORDS).mkdir(parents=True, exist_ok=True)
        self.names = file_names({pid: self._stem(pid) for pid in dataset})

    def save_mask(self, pid: str, labels: Array) -> Path:
        """Save labels on the case's grid. Those of a scan go to its file's grid."""
        if not isinstance(self._dataset, DetectionDataset):
            return self._save("masks", pid, labels[None], is_mask=True)
        path = self.root / "masks" / f"{self.names[pid]}.nii.gz"
        export_mask(labels, self._dataset.store.open(pid), path)
        return path

    def save_image(self, pid: str, image: Array) -> Path:
        """Save `(c, *spatial)`."""
        return self._save("images", pid, image, is_mask=False)

    def _stem(self, pid: str) -> str:
        if isinstance(self._dataset, DetectionDataset):
            return pid
        source = self._dataset.raw(pid).source
        return pid.removesuffix(source.suffix) if source else pid

    def _save(self, folder: str, pid: str, values: Array, is_mask: bool) -> Path:
        if is_mask and values.dtype.itemsize > 2 and values.max() < 2**16:
            values = values.astype(np.uint16)
        case = self._dataset.raw(pid)
        suffix = _suffix(case, values)
        path = self.root / folder / (self.names[pid] + suffix)
        # Libraries that write arrays through C's buffers can miss a full disk.
        content = _encode(values, case.axes, suffix)
        with result_file(path) as partial:
            partial.write_bytes(content)
        return path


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


def _suffix(case: Case, values: Array) -> str:
    """PNG stands in for lossy pictures, and TIFF for whatever the input's format cannot hold."""
    suffix = case.source.suffix.lower() if case.source else ".npy"
    if suffix in (".npy", ".tif", ".tiff"):
        return suffix
    layouts = [(1, "uint8"), (3, "uint8"), (1, "uint16")]
    fits_png = values.ndim == 3 and (len(values), values.dtype.name) in layouts
    return ".png" if suffix in PICTURES and fits_png else ".tif"


def _encode(values: Array, axes: str, suffix: str) -> bytes:
    buffer, channels = io.BytesIO(), len(values)
    if suffix == ".npy":
        np.save(buffer, values[0] if channels == 1 else values)
    elif suffix == ".png":
        pixels = values[0] if channels == 1 else np.moveaxis(values, 0, -1)
        Image.fromarray(pixels).save(buffer, "PNG")
    elif channels == 3:
        metadata = {"axes": f"{axes.upper()}S"}
        tifffile.imwrite(buffer, np.moveaxis(values, 0, -1), photometric="rgb", metadata=metadata)
    else:
        planes, axes = (values[0], axes) if channels == 1 else (values, f"c{axes}")
        tifffile.imwrite(buffer, planes, photometric="minisblack", metadata={"axes": axes.upper()})
    return buffer.getvalue()
