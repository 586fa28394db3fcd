"""One scan, from arrays in memory to its folder in a store."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from patchmill.engine.kernels.runs import Runs
from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic, digest, file_checksum, write_json
from patchmill.utils.grid import Grid
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.labels import as_labels
from patchmill.utils.regions import Region, whole
from patchmill.utils.store import layout, objects
from patchmill.utils.store.blocks import choose_blocks
from patchmill.utils.store.bricks import write_bricks
from patchmill.utils.store.integrity import write_sealed
from patchmill.utils.store.quantisation import choose_levels
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume


class OriginalMask(NamedTuple):
    """A mask before it was resampled, against which predictions are scored."""

    runs: Runs
    """The ids of the resampled mask. Objects that it has lost follow its last."""
    lost_classes: list[int]


@dataclass
class Truth:
    """One annotation of a scan. In its mask, −1 marks voxels to ignore.

    Parameters
    ----------
    labels
        A mask `(y, x, z)` of ids from 1, or of classes if there are no `objects`.
    objects
        The attributes of each id in turn. Without them, each class's connected pieces are objects.
    is_semantic
        Whether the objects are only such pieces, so that their classes are what was annotated.
    original
        The mask on the scan's `original_grid`, if it had to be resampled.
    boxes
        The objects' boxes `(n, 6)`, if those were annotated. The mask then need not show them all.

    Examples
    --------
    >>> Truth(np.ones((4, 6, 2), int), [{"class": 2, "grade": 1.5}]).objects[0]["grade"]
    1.5
    """

    labels: Array
    objects: Sequence[Mapping[str, Any]] | None = None
    is_semantic: bool = False
    original: OriginalMask | None = None
    boxes: Array | None = None


@dataclass
class Scan:
    """What a data set hands to `build_store` for one scan.

    Parameters
    ----------
    image
        Normalised values `(c, y, x, z)`. A `Volume` of int16 or float32 is stored as it is.
    truths
        One `Truth` for each way in which the scan was labelled.
    grid, original_grid
        Where `image` lies in the world, and where the source file's voxels lay.
    resolution
        For each channel, the step between the values that its source could hold. Such images are
        stored in 16 bits if that is at least as fine.
    attributes
        Further columns for the table of scans. Scans with one `patient` stay together in splits.
    notes
        What the user should hear about this scan.
    is_labelled
        False for a scan that nobody has annotated, whose empty masks do not mean "healthy".

    Examples
    --------
    >>> healthy = Truth(np.zeros((4, 6, 2), int))
    >>> Scan(np.zeros((1, 4, 6, 2)), {"default": healthy}, attributes={"patient": "A"}).is_labelled
    True
    """

    image: Array | Volume
    truths: Mapping[str, Truth]
    grid: Grid | None = None
    original_grid: Grid | None = None
    resolution: Sequence[float] | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    is_labelled: bool = True


def write_scan(pid: str, scan: Scan, folder: Path) -> None:
    """Write a scan's arrays and its rows of the tables, and last the record that describes them."""
    image = _encode(scan.image, scan.resolution)
    grid = scan.grid or Grid((image.shape[1], image.shape[0], image.shape[2]))
    rescaling = None if image.rescaling is None else image.rescaling.tolist()
    with atomic(folder / layout.IMAGE) as partial, partial.open("wb") as file:
        place = write_bricks(file, image.read(whole(image.shape)).transpose(0, 3, 1, 2))
    with atomic(folder / layout.LABELS) as partial, partial.open("wb") as file:
        masks = _MaskWriter(pid, image.shape, file)
        truths = {name: masks.add(name, truth) for name, truth in scan.truths.items()}
    with atomic(folder / layout.ANCHORS) as partial:
        np.save(partial, masks.anchors)

    arrays = layout.IMAGE, layout.LABELS, layout.ANCHORS
    checksums = {name: file_checksum(folder / name) for name in arrays}
    row = {
        "pid": pid,
        "patient": pid,
        "channels": image.channel_count,
        **dict(zip(layout.SHAPE_COLUMNS, image.shape, strict=True)),
        **dict(zip(layout.SPACING_COLUMNS, grid.steps, strict=True)),
        "checksum": int(digest([checksums, rescaling, truths])[:8], 16),
    }
    notes = [*scan.notes, *masks.notes]
    rows = {"scan": row | dict(scan.attributes), "objects": masks.rows, "notes": notes}
    write_json(folder / layout.ROWS, rows)
    checksums[layout.ROWS] = file_checksum(folder / layout.ROWS)
    record = {
        "format": layout.FORMAT_VERSION,
        "scan": {"pid": pid},
        "image": place,
        "coding": rescaling,
        "truths": truths,
        "unlabelled": not scan.is_labelled,
        "grid": grid._asdict(),
        "original_grid": (scan.original_grid or grid)._asdict(),
        "bytes": {name: (folder / name).stat().st_size for name in checksums},
        "checksums": checksums,
    }
    write_sealed(folder / layout.RECORD, record)


def _encode(image: Array | Volume, resolution: Sequence[float] | None) -> Volume:
    if isinstance(image, Volume):
        if image.in_memory is not None and image.in_memory.dtype in (np.int16, np.float32):
            return image
        image = image.to_array()
    if image.ndim != 4 or not image.size:
        raise InputError(f"the image has shape {image.shape}, not (channel, y, x, z)")
    if resolution is not None and len(resolution) != len(image):
        raise InputError(f"resolution needs an entry for each of the {len(image)} channels")
    ranges = [(float(channel.min()), float(channel.max())) for channel in image]
    steps = [None] * len(image) if resolution is None else resolution
    levels = choose_levels(ranges, steps, is_interpolated=True)
    if levels is None:
        return Volume(np.asarray(image, np.float32))
    stored = np.empty_like(image, np.int16)
    for channel, out, chosen in zip(image, stored, levels, strict=True):
        for plane, target in zip(channel, out, strict=True):
            target[...] = chosen.quantise(plane)
    return Volume(stored, np.array(levels, np.float32))


class _MaskWriter:
    """Writes the masks of a scan's annotations, and collects their objects' rows and anchors."""

    def __init__(self, pid: str, shape: Shape, file: BinaryIO) -> None:
        self._pid, self._shape, self._file = pid, shape, file
        self.rows: list[dict[str, Any]] = []
        self.anchors: Array = np.empty((0, 3), np.int32)
        self.notes: list[str] = []

    def add(self, name: str, truth: Truth) -> dict[str, Any]:
        """Write an annotation, and return its part of the record."""
        if truth.labels.shape != self._shape:
            raise InputError(
                f"the mask has shape {truth.labels.shape}, but the image {self._shape}"
            )
        labels = as_labels(truth.labels, "the mask").transpose(2, 0, 1)
        attributes = truth.objects
        if attributes is None:
            labels, classes, notes = objects.split_classes(Runs.of(labels))
            attributes = [{"class": value} for value in classes.tolist()]
            self.notes += notes
        runs = Runs.of(labels)
        objects.check_ignore_label(runs)
        runs = runs.select(np.argsort(runs.values, kind="stable"))
        foreground = runs.select(runs.values > 0)
        rows = self._index(name, foreground, attributes, truth.boxes)

        lower, upper, _ = objects.measure(runs)
        blocks = choose_blocks(lower, upper, self._shape)
        record: dict[str, Any] = {
            "labels": self._write_blocks(labels, blocks, objects.label_dtype(runs.values)),
            "ignored_slices": objects.ignored_slices(runs),
        }
        if truth.objects is None or truth.is_semantic:
            # Index −1 finds the last entry.
            classes = np.array([0, *(row["class"] for row in rows), IGNORE])[runs.values]
            dtype = objects.label_dtype(classes)
            record["classes"] = self._write_blocks(runs.paint(classes.astype(dtype)), blocks, dtype)
        if truth.boxes is not None:
            record["given_boxes"] = True
        if truth.original is not None:
            record["original"] = self._write_original(truth.original)
        return record

    def _write_original(self, original: OriginalMask) -> dict[str, Any]:
        runs = original.runs.select(np.argsort(original.runs.values, kind="stable"))
        depth, height, width = runs.shape
        lower, upper, _ = objects.measure(runs)
        blocks = choose_blocks(lower, upper, (height, width, depth))
        dtype = objects.label_dtype(runs.values)
        record = self._write_blocks(runs.paint(runs.values.astype(dtype)), blocks, dtype)
        return record | {"lost_classes": original.lost_classes}

    def _index(
        self, name: str, runs: Runs, attributes: Sequence[Mapping[str, Any]], boxes: Array | None
    ) -> list[dict[str, Any]]:
        if boxes is not None:
            runs = objects.ellipsoid_runs(boxes, self._shape)
        measures = objects.measure(runs)
        if not len(attributes) == len(measures.voxels) == runs.values.max(initial=0):
            raise InputError(
                f"the mask must hold the ids 1 to {len(attributes)}, each at least once"
            )
        anchors, counts = objects.sample_anchors(runs, measures)
        places = objects.object_columns(measures, counts, len(self.anchors))
        rows = [
            {"pid": self._pid, "truth": name, "roi_id": label, "class": 1, **given, **place}
            for label, (given, place) in enumerate(zip(attributes, places, strict=True), start=1)
        ]
        self.rows += rows
        self.anchors = np.concatenate([self.anchors, anchors])
        return rows

    def _write_blocks(self, labels: Array, blocks: list[Region], dtype: np.dtype) -> dict[str, Any]:
        places = []
        for y, x, z in blocks:
            place = write_bricks(self._file, labels[None, z, y, x].astype(dtype, copy=False))
            places.append(place | {"corner": [y.start, x.start, z.start]})
        return {"dtype": dtype.name, "blocks": places}
