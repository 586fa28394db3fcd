"""A folder of tiles and their masks."""

import copy
import zlib
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from patchmill.datasets.pictures import files
from patchmill.datasets.salt.config import Config
from patchmill.utils.colours import LUMINANCE
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume


class Tile(NamedTuple):
    """What is known of a sample without reading it again."""

    path: Path
    mask: Path | None
    shape: Shape
    channels: int
    coverage: int
    is_striped: bool
    checksum: int


class Dataset:
    """The tiles in `cf.data_dir`. `pids` are the sorted names of the image files."""

    def __init__(self, cf: Config, masks: bool = True) -> None:
        self.cf, problems = cf, list[str]()
        paths = files.list_files(cf.data_dir / cf.images_dir)
        self._masks: dict[Path, Path] = {}
        if masks:
            self._masks = files.pair_files(
                paths, files.list_files(cf.data_dir / cf.masks_dir), problems
            )
        self._kept: dict[Path, tuple[Array, Array | None]] = {}
        self._room = files.MEMORY_BUDGET
        self.tiles = {
            tile.path.name: tile
            for tile in files.load_all(self._inspect, self._masks if masks else paths, problems)
        }
        if not self.tiles:
            raise InputError(f"{cf.data_dir / cf.images_dir} holds no pictures")
        self.pids = sorted(self.tiles)
        self._is_colour = any(tile.channels == 3 for tile in self.tiles.values())

    def __len__(self) -> int:
        return len(self.pids)

    def subset(self, pids: list[str]) -> Self:
        """The same data set with only these tiles, in this order."""
        chosen = copy.copy(self)
        chosen.pids = pids
        return chosen

    def split(self) -> tuple[Self, Self]:
        """Training and validation: sorted by coverage, every `n_splits`-th tile validates."""
        if len(self) < self.cf.n_splits:
            raise InputError(
                f"n_splits={self.cf.n_splits} needs as many tiles, but there are {len(self)}"
            )
        ranked = sorted(self.pids, key=lambda pid: (self.tiles[pid].coverage, pid))
        validation = ranked[self.cf.idx_kfold :: self.cf.n_splits]
        return self.subset(sorted({*ranked} - {*validation})), self.subset(validation)

    def volumes(self, pid: str) -> dict[str, Volume]:
        """`data` scaled to [0, 1] and, if there are masks, `seg`, at their original size."""
        path = self.tiles[pid].path
        image, mask = self._kept.get(path) or self._read(path)
        scale = 1 / files.full_scale(image.dtype)
        if self.cf.with_depth:
            image, scale = _with_depth(image * np.float32(scale)), 1
        elif self._is_colour:
            image = np.broadcast_to(image, (3, *image.shape[1:]))
        data = Volume(image, np.array([[scale, 0]] * len(image), np.float32))
        return {"data": data} if mask is None else {"data": data, "seg": Volume(mask)}

    def identity(self) -> str:
        """A hash of the tiles' contents."""
        return digest([(pid, self.tiles[pid].checksum) for pid in self.pids])

    def _read(self, path: Path) -> tuple[Array, Array | None]:
        image = files.read_picture(path)
        if path not in self._masks:
            return image, None
        try:
            mask = files.read_picture(self._masks[path], as_labels=True).max(axis=0, keepdims=True)
        except (OSError, SyntaxError) as error:
            raise InputError(f"its mask {self._masks[path]} cannot be read ({error})") from None
        if mask.shape[1:] != image.shape[1:]:
            raise InputError(f"it has size {image.shape[1:]}, but its mask {mask.shape[1:]}")
        if ((mask != 0) & (mask != mask.max())).any():
            raise InputError(f"its mask {self._masks[path]} must hold only 0 and 1, or 0 and 255")
        return image, (mask != 0).view(np.uint8)

    def _inspect(self, path: Path) -> Tile:
        image, mask = pair = self._read(path)
        self._room -= 2 * image.nbytes
        if self._room >= 0:
            self._kept[path] = pair
        flags = np.zeros((1, 1), np.uint8) if mask is None else mask[0]
        is_straight = (flags == flags[:1]).all() or (flags == flags[:, :1]).all()
        is_striped = bool(is_straight and flags.min() != flags.max())
        checksum = zlib.crc32(flags.data, zlib.crc32(image.data))
        return Tile(
            path,
            self._masks.get(path),
            image.shape[1:],
            len(image),
            int(flags.sum()),
            is_striped,
            checksum,
        )


def _with_depth(image: Array) -> Array:
    """The grey image, a ramp from top to bottom, and an arch from left to right."""
    channels = np.empty((3, *image.shape[1:]), np.float32)
    down, across = (np.linspace(0, 1, side) for side in image.shape[1:])
    channels[0] = image[0] if len(image) == 1 else np.einsum("c,cyx->yx", LUMINANCE, image)
    channels[1], channels[2] = down[:, None], across * (1 - across)
    return channels
