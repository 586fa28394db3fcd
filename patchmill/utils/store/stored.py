"""The arrays of a scan in a store, in each format."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from patchmill.utils.files import file_checksum
from patchmill.utils.grid import Grid
from patchmill.utils.store import layout
from patchmill.utils.store.blocks import Block, BlockVolume
from patchmill.utils.store.bricks import BrickVolume
from patchmill.utils.store.integrity import check_folder, damage_error
from patchmill.utils.store.mapping import MappedFile
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_NPY_SIZE_AT = 8


class StoredScan(ABC):
    """The arrays of one scan, with axes (y, x, z). They are read by region.

    Attributes
    ----------
    labels
        For each annotation, the mask of object ids. −1 marks voxels to ignore.
    classes
        For each semantic annotation, the mask of classes.
    original_labels, lost_classes
        For each annotation that was resampled, its ids on `original_grid`, and the classes of the
        objects that have no voxel left, whose ids follow the others. Format 1 has neither.
    anchors
        Sample voxels of all objects. The table of objects says which are whose.
    ignored_slices
        For each annotation, the slices of which every voxel is to be ignored.
    """

    shape: Shape
    labels: dict[str, Volume]
    classes: dict[str, Volume]
    anchors: Array

    def __init__(self, record: Mapping[str, Any]) -> None:
        self._rescaling = record["coding"] and np.array(record["coding"], np.float32)
        self.grid, self.original_grid = Grid(**record["grid"]), Grid(**record["original_grid"])
        truths = record["truths"].items()
        self.ignored_slices = {name: truth.get("ignored_slices", []) for name, truth in truths}
        self.original_labels: dict[str, Volume] = {}
        self.lost_classes: dict[str, list[int]] = {}

    @abstractmethod
    def image(self, channels: Sequence[int] | None = None) -> Volume:
        """The image, or some of its channels."""


def open_scan(folder: Path, pid: str) -> StoredScan:
    """Map a scan's files into memory."""
    record = check_folder(folder, pid)
    if record["format"] == 1:
        return _Format1Scan(folder, record)
    return _BrickScan(folder, record)


class _BrickScan(StoredScan):
    def __init__(self, folder: Path, record: Mapping[str, Any]) -> None:
        super().__init__(record)
        self.shape = tuple(record["image"]["shape"][1:])
        if file_checksum(folder / layout.ANCHORS) != record["checksums"][layout.ANCHORS]:
            _report_damage(folder / layout.ANCHORS, record)
        self.anchors = _map_anchors(folder / layout.ANCHORS)

        self._images: dict[tuple[int, ...] | None, Volume] = {}
        self._open_image = functools.partial(
            BrickVolume,
            MappedFile(folder / layout.IMAGE),
            record["image"],
            functools.partial(_report_damage, folder / layout.IMAGE, record),
            self._rescaling,
        )
        # An empty file cannot be mapped, and has no blocks.
        file = MappedFile(folder / layout.LABELS) if record["bytes"][layout.LABELS] else None
        report = functools.partial(_report_damage, folder / layout.LABELS, record)

        def open_mask(mask: Mapping[str, Any], shape: Shape = self.shape) -> Volume:
            blocks = []
            for place in mask["blocks"]:
                assert file is not None
                volume = BrickVolume(file, place, report)
                sides = zip(place["corner"], volume.shape, strict=True)
                blocks.append(Block(tuple(slice(at, at + size) for at, size in sides), volume))
            return BlockVolume(blocks, shape, np.dtype(mask["dtype"]))

        self.labels, self.classes = {}, {}
        for name, truth in record["truths"].items():
            self.labels[name] = open_mask(truth["labels"])
            if "classes" in truth:
                self.classes[name] = open_mask(truth["classes"])
            if original := truth.get("original"):
                self.original_labels[name] = open_mask(original, self.original_grid.shape)
                self.lost_classes[name] = original["lost_classes"]

    def image(self, channels: Sequence[int] | None = None) -> Volume:
        key = None if channels is None else tuple(channels)
        if key not in self._images:
            self._images[key] = self._open_image(channels)
        return self._images[key]


def _map_anchors(path: Path) -> Array:
    """`np.load` parses its header, at which threads can fail each other before Python 3.11.8."""
    file = MappedFile(path)
    header_size = int(file.array(_NPY_SIZE_AT, 1, np.dtype("<u2"))[0])
    return file.array(_NPY_SIZE_AT + 2 + header_size, -1, np.dtype("<i4")).reshape(-1, 3)


def _report_damage(path: Path, record: Mapping[str, Any]) -> NoReturn:
    verified = path.with_name(layout.VERIFIED)
    if not verified.exists():
        raise damage_error(path, record)
    verified.unlink(missing_ok=True)
    raise damage_error(path, record, "start again, which replaces this staged copy")


class _Format1Scan(StoredScan):
    """The image is a plain array (c, z, y, x), and the masks' blocks are plain too."""

    def __init__(self, folder: Path, record: Mapping[str, Any]) -> None:
        super().__init__(record)
        image, values, self.anchors = (
            np.asarray(np.load(folder / name, mmap_mode="r")) for name in layout.FORMAT_1_ARRAYS
        )
        self._image = image.transpose(0, 2, 3, 1)
        self.shape = self._image.shape[1:]
        self.labels, self.classes = {}, {}
        for name, truth in record["truths"].items():
            blocks = [_plain_block(values, *block) for block in truth["blocks"]]
            self.labels[name] = BlockVolume(blocks, self.shape, values.dtype, rim=1)

    def image(self, channels: Sequence[int] | None = None) -> Volume:
        return Volume(self._image, self._rescaling, channels)


def _plain_block(values: Array, offset: int, *box: int) -> Block:
    y1, y2, x1, x2, z1, z2 = box
    shape = 1, z2 - z1, y2 - y1, x2 - x1
    block = values[offset : offset + math.prod(shape)].reshape(shape).transpose(0, 2, 3, 1)
    return Block((slice(y1, y2), slice(x1, x2), slice(z1, z2)), Volume(block))
