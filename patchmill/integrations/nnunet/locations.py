"""A case's `class_locations`, without unpickling them for every patch.

They hold a hundredth of the foreground's voxels, tens of megabytes for a large scan, of which a
patch needs one. A pickle has an array's bytes as they are, so one row can be read from there.
"""

import functools
import mmap
import pickle
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from patchmill.utils.types import Array, Shape


def class_locations(path: Path) -> dict[Any, Any]:
    """For each class or region in a case's properties, its voxels as rows of `(0, z, y, x)`."""
    return _index(path, path.stat().st_mtime_ns)


@functools.cache
def _index(path: Path, modified: int) -> dict[Any, Any]:
    content, start = path.read_bytes(), 0
    locations = dict(pickle.loads(content)["class_locations"])
    for label, voxels in locations.items():
        if not isinstance(voxels, np.ndarray) or not voxels.size:
            continue
        if (offset := content.find(voxels.tobytes(), start)) >= 0:
            locations[label] = _StoredRows(path, offset, voxels.dtype, voxels.shape)
            start = offset + voxels.nbytes
    return locations


@dataclass
class _StoredRows:
    path: Path
    offset: int
    dtype: np.dtype
    shape: Shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Array:
        with self.path.open("rb") as file:
            content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        return np.array(np.ndarray(self.shape, self.dtype, content, self.offset)[index])
