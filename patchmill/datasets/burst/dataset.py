"""A folder of clean photos."""

import zlib
from pathlib import Path

import numpy as np

from patchmill.datasets.burst.config import Config
from patchmill.datasets.pictures import files
from patchmill.utils.colours import LINEAR_BYTES, from_srgb
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest
from patchmill.utils.types import Array


class Dataset:
    """The photos in `cf.data_dir`, or in another folder. Every file is checked on opening.

    `pids` are the file names, ordered by the Adler-32 checksum of their stems.
    """

    def __init__(self, cf: Config, root: Path | None = None) -> None:
        self.cf, self._root, self._room = cf, root or cf.data_dir, files.MEMORY_BUDGET
        paths = sorted(
            files.list_files(self._root), key=lambda p: (zlib.adler32(p.stem.encode()), p.name)
        )
        if not paths:
            raise InputError(f"{self._root} holds no photos")
        self.pids = [path.name for path in paths]
        self._kept: dict[str, Array] = {}
        self.checksums = dict(zip(self.pids, files.load_all(self._inspect, paths, []), strict=True))

    def __len__(self) -> int:
        return len(self.pids)

    def stored(self, pid: str) -> Array:
        """A photo's values `(c, y, x)` as its file has them."""
        return self._kept[pid] if pid in self._kept else files.read_picture(self._root / pid)

    def linear(self, values: Array) -> Array:
        """Stored values as linear light. By default, only bytes are taken for sRGB."""
        is_bytes = values.dtype == np.uint8
        is_srgb = is_bytes if self.cf.linearise is None else self.cf.linearise
        if is_srgb and is_bytes:
            return np.asarray(LINEAR_BYTES.take(values))
        scaled: Array = np.divide(values, files.full_scale(values.dtype), dtype=np.float32)
        return from_srgb(scaled) if is_srgb else scaled

    def identity(self) -> str:
        """A hash of the photos' contents."""
        return digest(self.checksums)

    def _inspect(self, path: Path) -> int:
        values, side = files.read_picture(path), self.cf.side
        if min(values.shape[1:]) < side:
            raise InputError(
                f"it has {values.shape[1]} × {values.shape[2]} pixels, but bursts need "
                f"{side} × {side}. Lower down_sample, patch_size or big_jitter"
            )
        if not self.cf.demosaicked_input and len(values) > 1:
            raise InputError("it has colours, but demosaicked_input=False expects a mosaic")
        self._room -= values.nbytes
        if self._room >= 0:
            self._kept[path.name] = values
        return zlib.crc32(values.data)
