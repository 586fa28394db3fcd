"""Find the objects in a mask, and index them so that sampling never has to read it."""

from typing import Any, NamedTuple

import numpy as np

from patchmill.engine.kernels.runs import Runs
from patchmill.utils.boxes import corners, volumes_of
from patchmill.utils.errors import InputError
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.types import Array, Shape

MAX_OBJECTS = 100_000

_LEAST_ANCHORS, _ANCHORS_PER_SLICE = 256, 16


class Pieces(NamedTuple):
    """A mask of classes as one of objects."""

    labels: Array
    classes: Array
    """The class of each id in turn."""
    notes: list[str]


def split_classes(runs: Runs) -> Pieces:
    """Number each class's connected pieces from 1, and keep the ignore label.

    While there would be more than `MAX_OBJECTS`, the class with most pieces becomes one object.
    """
    check_ignore_label(runs)
    is_object = runs.values > 0
    foreground = runs.select(is_object)
    roots = foreground.components()
    classes, counts = np.unique(foreground.values[np.unique(roots)], return_counts=True)
    notes = []
    while counts.sum() > MAX_OBJECTS >= len(classes):
        largest = counts.argmax()
        members = np.flatnonzero(foreground.values == classes[largest])
        roots[members] = members[0]
        notes.append(
            f"class {classes[largest]} has {counts[largest]:,} pieces, which count as one object"
        )
        counts[largest] = 1
    first_runs, ids = np.unique(roots, return_inverse=True)
    values = np.full(len(is_object), IGNORE)
    values[is_object] = ids + 1
    labels = runs.paint(values.astype(label_dtype(values)))
    return Pieces(labels, foreground.values[first_runs], notes)


def ellipsoid_runs(boxes: Array, shape: Shape) -> Runs:
    """The ellipsoid within each box of a scan (y, x, z), by ids from 1. They may overlap.

    Each one reaches all six faces of its box.
    """
    height, width, depth = shape
    parts = []
    for label, (lower, upper) in enumerate(zip(*corners(boxes), strict=True), start=1):
        sizes = upper - lower
        along_y, along_x, along_z = map(_squared_offsets, sizes)
        room = 1 - along_z[:, None] - along_y
        z, y = np.nonzero(room >= 0)
        # A row leaves out as many voxels at each end as lie too far from the middle.
        inset = np.searchsorted(-along_x[: (sizes[1] + 1) // 2], -room[z, y])
        rows = ((z + lower[2]) * height + y + lower[0]) * width
        parts.append((rows + lower[1] + inset, rows + upper[1] - inset, np.full(len(rows), label)))
    return Runs((depth, height, width), *map(np.concatenate, zip(*parts, strict=True)))


def _squared_offsets(size: int) -> Array:
    """Each voxel's from the middle, in radii. Both middle voxels of an even side have none."""
    offsets = np.abs(np.arange(size) - (size - 1) / 2)
    return np.where(offsets < 1, 0, 2 * offsets / size) ** 2


def paint_ellipsoids(boxes: Array, shape: Shape) -> Array:
    """A mask (z, y, x) of `ellipsoid_runs`, with the small ones on top."""
    runs, sizes = ellipsoid_runs(boxes, shape), volumes_of(*corners(boxes))
    runs = runs.select(np.argsort(-sizes[runs.values - 1], kind="stable"))
    return runs.paint(runs.values.astype(label_dtype(runs.values)))


def check_ignore_label(runs: Runs) -> None:
    """Refuse negative labels but the one that means "ignore"."""
    if (lowest := runs.values.min(initial=0)) < IGNORE:
        raise InputError(
            f"the mask holds {lowest}, but the only negative label is {IGNORE}, for voxels to "
            "ignore: is it a mask?"
        )


def ignored_slices(runs: Runs) -> list[int]:
    """The slices of which every voxel is to be ignored."""
    ignored, area = runs.select(runs.values == IGNORE), runs.shape[1] * runs.shape[2]
    voxels = np.bincount(ignored.starts // area, ignored.stops - ignored.starts)
    slices: list[int] = np.flatnonzero(voxels == area).tolist()
    return slices


def label_dtype(values: Array) -> np.dtype:
    """The smallest type for these labels. Wide unsigned ones are of little use to torch."""
    lowest, highest = values.min(initial=0), values.max(initial=0)
    for dtype in (np.uint8, np.int16, np.int32):
        if np.iinfo(dtype).min <= lowest and highest <= np.iinfo(dtype).max:
            return np.dtype(dtype)
    raise InputError(f"the mask holds {highest}, but classes must be under {2**31:,}")


class Measures(NamedTuple):
    """The boxes and sizes of a mask's labels, in their order. Axes are (y, x, z)."""

    lower: Array
    upper: Array
    voxels: Array


def measure(runs: Runs) -> Measures:
    """Measure each label of runs that are sorted by value."""
    _, firsts = np.unique(runs.values, return_index=True)
    lengths = runs.stops - runs.starts
    z, y, x = np.unravel_index(runs.starts, runs.shape)
    lower = [np.minimum.reduceat(starts, firsts) for starts in (y, x, z)]
    upper = [np.maximum.reduceat(stops, firsts) for stops in (y + 1, x + lengths, z + 1)]
    return Measures(np.stack(lower, 1), np.stack(upper, 1), np.add.reduceat(lengths, firsts))


def sample_anchors(runs: Runs, objects: Measures) -> tuple[Array, Array]:
    """One random voxel (y, x, z) from each of many equal shares of an object, and their counts."""
    slices = objects.upper[:, 2] - objects.lower[:, 2]
    counts = np.minimum(objects.voxels, np.maximum(_LEAST_ANCHORS, _ANCHORS_PER_SLICE * slices))
    owners = np.repeat(np.arange(len(counts)), counts)
    shares = np.arange(len(owners)) - _starts_of(counts)[owners]
    jitter = np.random.default_rng(0).random(counts.max(initial=0))
    ranks = ((shares + jitter[shares]) * objects.voxels[owners] / counts[owners]).astype(np.int64)
    ranks += _starts_of(objects.voxels)[owners]

    first_ranks = _starts_of(runs.stops - runs.starts)
    found = np.searchsorted(first_ranks, ranks, side="right") - 1
    z, y, x = np.unravel_index(runs.starts[found] + ranks - first_ranks[found], runs.shape)
    return np.stack([y, x, z], axis=1).astype(np.int32), counts


def object_columns(objects: Measures, counts: Array, first_anchor: int) -> list[dict[str, Any]]:
    """What the table of objects says about each one's place."""
    (y1, x1, z1), (y2, x2, z2) = objects.lower.T, objects.upper.T
    columns = {"y1": y1, "x1": x1, "y2": y2, "x2": x2, "z1": z1, "z2": z2}
    columns["voxels"] = objects.voxels
    columns["first_anchor"] = first_anchor + _starts_of(counts)
    columns["anchors"] = counts
    rows = np.stack(list(columns.values()), axis=1).tolist()
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _starts_of(lengths: Array) -> Array:
    starts: Array = np.cumsum(lengths) - lengths
    return starts
