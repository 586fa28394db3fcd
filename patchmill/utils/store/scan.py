"""One scan, from arrays in memory to its folder in a store."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from scipy import ndimage

from patchmill.utils.errors import InputError
from patchmill.utils.files import write_json
from patchmill.utils.grid import Grid
from patchmill.utils.regions import Region
from patchmill.utils.store import layout
from patchmill.utils.store.blocks import choose_blocks
from patchmill.utils.types import Array

_LEAST_ANCHORS, _ANCHORS_PER_SLICE = 256, 16
_INT16_STEPS = 2**16 - 1


@dataclass
class Truth:
    """An instance mask `(y, x, z)` with ids from 1, and the attributes of each id in turn."""

    labels: Array
    objects: Sequence[Mapping[str, Any]]


@dataclass
class Scan:
    """What a data set hands to `build_store` for one scan.

    Parameters
    ----------
    image
        Normalised values `(c, y, x, z)`.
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
    """

    image: Array
    truths: Mapping[str, Truth]
    grid: Grid | None = None
    original_grid: Grid | None = None
    resolution: Sequence[float] | None = None
    attributes: Mapping[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def write_scan(pid: str, scan: Scan, folder: Path) -> None:
    """Write a scan's arrays, and its record with its rows of the tables."""
    if scan.image.ndim != 4:
        raise InputError(f"the image has shape {scan.image.shape}, not (channel, y, x, z)")
    channels, *shape = scan.image.shape
    grid = scan.grid or Grid((shape[1], shape[0], shape[2]))
    # With z first, a 2D patch reads one slice and not a little of every page.
    stored, coding = _encode(scan.image.transpose(0, 3, 1, 2), scan.resolution)
    index = _Index(pid)
    truths = {name: index.add(name, truth, tuple(shape)) for name, truth in scan.truths.items()}
    arrays = {layout.IMAGE: stored, layout.LABELS: index.labels(), layout.ANCHORS: index.anchors()}
    checksum = 0
    for name, array in arrays.items():
        np.save(folder / name, array)
        checksum = zlib.crc32(array.reshape(-1).view(np.uint8).data, checksum)

    row = {
        "pid": pid,
        "patient": pid,
        "channels": channels,
        **dict(zip(layout.SHAPE_COLUMNS, shape, strict=True)),
        **dict(zip(layout.SPACING_COLUMNS, grid.steps, strict=True)),
        "checksum": checksum,
    }
    record = {
        "scan": row | dict(scan.attributes),
        "objects": index.rows,
        "truths": truths,
        "coding": coding,
        "grid": grid._asdict(),
        "original_grid": (scan.original_grid or grid)._asdict(),
        "bytes": {name: (folder / name).stat().st_size for name in arrays},
        "notes": scan.notes,
    }
    write_json(folder / layout.RECORD, record)


def _encode(image: Array, resolution: Sequence[float] | None) -> tuple[Array, Any]:
    ranges = [(float(channel.min()), float(channel.max())) for channel in image]
    if not np.isfinite(ranges).all():
        raise InputError("the image holds NaN or infinite values: replace them in the source")
    spans = [
        round((high - low) / step)
        for (low, high), step in zip(ranges, resolution or (), strict=False)
    ]
    if resolution is None or max(spans) > _INT16_STEPS:
        return np.ascontiguousarray(image, np.float32), None
    stored, coding = np.empty(image.shape, np.int16), []
    for channel, out, (low, _), step, span in zip(
        image, stored, ranges, resolution, spans, strict=True
    ):
        # A whole fraction of the source's step keeps the source's own values exact.
        scale = step / max(1, _INT16_STEPS // (span + 1))
        offset = low + 2**15 * scale
        for plane, target in zip(channel, out, strict=True):
            target[...] = np.rint((plane - offset) / scale).clip(-(2**15), 2**15 - 1)
        coding.append([scale, offset])
    return stored, coding


class _Index:
    """Collects the blocks, anchors and table rows of all truths of a scan."""

    def __init__(self, pid: str) -> None:
        self.pid = pid
        self.rows: list[dict[str, Any]] = []
        self._blocks: list[Array] = []
        self._anchors: list[Array] = []
        self._anchor_count = self._largest_id = 0

    def add(self, name: str, truth: Truth, shape: tuple[int, ...]) -> dict[str, Any]:
        if truth.labels.shape != shape:
            raise InputError(f"the mask has shape {truth.labels.shape}, but the image {shape}")
        by_slice = truth.labels.transpose(2, 0, 1)
        found = ndimage.find_objects(by_slice)
        if len(found) != len(truth.objects) or None in found:
            raise InputError(
                f"the mask must hold the ids 1 to {len(truth.objects)}, each at least once"
            )
        self._largest_id = max(self._largest_id, len(found))
        boxes = [(y, x, z) for z, y, x in found]
        occupied = np.zeros(shape[2], bool)
        for label, (box, attributes) in enumerate(zip(boxes, truth.objects, strict=True), start=1):
            y, x, z = box
            mask = by_slice[z, y, x] == label
            occupied[z] |= mask.any(axis=(1, 2))
            row = {"pid": self.pid, "truth": name, "roi_id": label, "class": 1, **attributes}
            row |= {
                "y1": y.start,
                "x1": x.start,
                "y2": y.stop,
                "x2": x.stop,
                "z1": z.start,
                "z2": z.stop,
            }
            self.rows.append(row | self._add_anchors(mask, box))
        blocks = []
        for y, x, z in choose_blocks(boxes):
            offset = sum(map(len, self._blocks))
            blocks.append([offset, y.start, y.stop, x.start, x.stop, z.start, z.stop])
            self._blocks.append(by_slice[z, y, x].ravel())
        return {"blocks": blocks, "empty_slices": np.flatnonzero(~occupied).tolist()}

    def _add_anchors(self, mask: Array, box: Region) -> dict[str, int]:
        """Keep one random voxel from each of many equal shares of the object."""
        voxels = np.flatnonzero(mask)
        count = min(len(voxels), max(_LEAST_ANCHORS, _ANCHORS_PER_SLICE * len(mask)))
        ranks = (np.arange(count) + np.random.default_rng(0).random(count)) * len(voxels) / count
        z, y, x = np.unravel_index(voxels[ranks.astype(int)], mask.shape)
        self._anchors.append(np.stack([y, x, z], axis=1) + [part.start for part in box])
        self._anchor_count += count
        return {"voxels": len(voxels), "first_anchor": self._anchor_count - count, "anchors": count}

    def labels(self) -> Array:
        # Unsigned types wider than a byte are of little use to torch.
        dtype = next(
            t for t in (np.uint8, np.int16, np.int32) if self._largest_id <= np.iinfo(t).max
        )
        return np.concatenate([np.empty(0), *self._blocks], dtype=dtype, casting="unsafe")

    def anchors(self) -> Array:
        return np.concatenate([np.empty((0, 3), int), *self._anchors], dtype=np.int32)
