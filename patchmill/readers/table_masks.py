"""Masks that tables describe: points, and run lengths."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from patchmill.readers.tables import read_user_table, to_numbers, without_summaries
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.heat_maps import paint_points, sigmas_on_grid
from patchmill.utils.regions import Region
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_RUN_COLUMNS = {
    **dict.fromkeys(("id", "imageid", "image_id", "img", "image", "file"), "pid"),
    **dict.fromkeys(("rle_mask", "encodedpixels", "encoded_pixels", "pixels", "encoding"), "rle"),
    **dict.fromkeys(("classid", "class_id"), "class"),
}
_WITHOUT_RUNS = (
    "one table for all images holds run lengths, in a column rle_mask or EncodedPixels. For "
    "points, give each image a table in the masks' folder, and set workflow='detection'"
)
_MOST_CLASSES = 256
_HIGHEST_CLASS_OF_RUNS = 9999


class Points(NamedTuple):
    """A table with a row for each point of one image, as napari or ImageJ save it."""

    path: Path
    radius: float
    n_classes: int = _MOST_CLASSES
    """With the background."""

    def __str__(self) -> str:
        return str(self.path)

    def mask(self, shape: Shape) -> Volume:
        """A ball around each point, with its class as the value."""
        axes = list("zyx"[-len(shape) :])
        names = {f"axis_{number}": axis for number, axis in enumerate(axes)}
        text = read_user_table(self.path, "x", names, keeps_index=True)
        if "z" in text and "z" not in axes:
            raise InputError("its points lie in a stack: give patch_size three axes, or drop z")
        if {*axes} - {*text.columns} or f"axis_{len(shape)}" in text:
            raise InputError(
                f"it needs just the coordinates {shortlist(axes)}, or {shortlist(names)}"
            )
        coordinates = without_summaries(text, to_numbers(text, axes, self.path), self.path)
        text, points = text.loc[coordinates.index], coordinates.to_numpy(float)
        is_inside = ((points >= -0.5) & (points <= shape)).all(axis=1)
        if not is_inside.all():
            row = text.index[~is_inside][0]
            place = ", ".join(f"{axis}={text[axis][row]!r}" for axis in axes)
            raise InputError(f"row {row} is no point within the image's {shape} pixels: {place}")
        return Balls(shape, points, self._classes(text), self.radius)

    def _classes(self, text: pd.DataFrame) -> Array:
        if "class" not in text:
            return np.ones(len(text), np.uint8)
        classes = to_numbers(text, ["class"], self.path)["class"]
        if (is_unfit := ~classes.isin(range(1, _MOST_CLASSES))).any():
            row = is_unfit.idxmax()
            raise InputError(
                f"row {row} has {text['class'][row]!r}, but the column class needs whole numbers "
                f"from 1 to {_MOST_CLASSES - 1}, since 0 is the background"
            )
        if (highest := classes.max()) >= self.n_classes:
            raise InputError(
                f"row {classes.idxmax()} has class {highest:g}, but n_classes={self.n_classes} "
                f"counts the background too: set n_classes={highest + 1:g}, or correct the row"
            )
        return np.asarray(classes, np.uint8)


class Runs(NamedTuple):
    """One image's rows of a table of run lengths, as Kaggle's contests have them."""

    path: Path
    rows: list[tuple[int, str, int]]
    """Each row's number, its runs, and the value that they get."""

    def __str__(self) -> str:
        return str(self.path)

    def mask(self, shape: Shape) -> Volume:
        """Pixels count from 1, down each column in turn."""
        if len(shape) != 2:
            raise InputError("run lengths describe flat pictures, so they need dim=2")
        highest = max(value for _, _, value in self.rows)
        flat = np.zeros(shape[0] * shape[1], np.min_scalar_type(highest))
        for row, text, value in self.rows:
            words = text.split()
            if len(words) % 2 or not re.fullmatch(r"(\d{1,12}(\s+|$))*", text, re.ASCII):
                raise InputError(f"row {row} must hold pairs of a start and a length")
            for start, length in np.array(words, np.int64).reshape(-1, 2).tolist():
                if start < 1 or start - 1 + length > len(flat):
                    raise InputError(f"row {row} has a run beyond the image's {shape} pixels")
                flat[start - 1 : start - 1 + length] = value
        return Volume(np.ascontiguousarray(flat.reshape(shape[::-1]).T)[None])


def pair_runs(
    images: list[Path], path: Path, as_instances: bool, problems: list[str]
) -> dict[Path, Runs]:
    """Each image's runs. A row is an object `as_instances`, and else has its `class` or 1."""
    table = read_user_table(path, "rle", _RUN_COLUMNS, _WITHOUT_RUNS)
    if "pid" not in table:
        raise InputError(f"{path} needs a column id, with the names of the images")
    classes = np.ones(len(table))
    if "class" in table and not as_instances:
        classes = to_numbers(table, ["class"], path)["class"].to_numpy()
    rows: dict[str, list[tuple[int, str, int]]] = defaultdict(list)
    cells = zip(table.index, table["pid"], table["rle"], classes, strict=True)
    for row, name, text, label in cells:
        if text in ("", "-1"):
            rows[name].append((row, "", 0))
        elif as_instances:
            rows[name].append((row, text, len(rows[name]) + 1))
        elif 1 <= label <= _HIGHEST_CLASS_OF_RUNS and label % 1 == 0:
            rows[name].append((row, text, int(label)))
        else:
            raise InputError(
                f"{path}, row {row}: class is {table['class'][row]!r}, not a whole number from 1 "
                f"to {_HIGHEST_CLASS_OF_RUNS}"
            )
    pairs = {}
    for image in images:
        if found := rows.pop(image.name, None) or rows.pop(image.stem, None):
            pairs[image] = Runs(path, found)
        else:
            problems.append(f"{image} has no row in {path}: add one, with no runs if it is empty")
    if rows:
        problems.append(f"{path} lists {shortlist(rows)}, but there is no such image")
    return pairs


class Balls(Volume):
    """A mask that is painted for each region, so that a few points in a stack take no memory."""

    def __init__(self, shape: Shape, points: Array, classes: Array, radius: float) -> None:
        self.shape, self.channel_count, self.dtype = shape, 1, classes.dtype
        self.points, self.classes, self._reach = points, classes, int(radius)
        self._centres = np.minimum(np.floor(points + 0.5), np.subtract(shape, 1)).astype(int)
        cube = np.indices((2 * self._reach + 1,) * len(shape)).reshape(len(shape), -1).T
        offsets = cube - self._reach
        self._offsets = offsets[(offsets**2).sum(axis=1) <= radius**2]

    def read(self, region: Region) -> Array:
        start = np.array([part.start for part in region])
        size = np.array([part.stop for part in region]) - start
        centres = self._centres - start
        is_near = ((centres >= -self._reach) & (centres < size + self._reach)).all(axis=1)
        voxels = centres[is_near, None] + self._offsets
        classes = np.broadcast_to(self.classes[is_near, None], voxels.shape[:2])
        is_inside = ((voxels >= 0) & (voxels < size)).all(axis=2)
        mask = np.zeros(size, self.dtype)
        mask[*voxels[is_inside].T] = classes[is_inside]
        return mask[None]


class HeatMaps(Volume):
    """A channel for each class with a Gaussian of height 1 around its points, painted by region.

    `sigma` counts voxels along the finest axis of the `spacing`.
    """

    def __init__(
        self, balls: Balls, n_classes: int, sigma: float, spacing: Sequence[float] | None
    ) -> None:
        self.shape, self.channel_count, self.dtype = balls.shape, n_classes, np.dtype(np.float32)
        self.points, self.classes = balls.points, balls.classes
        self._sigmas = sigmas_on_grid(sigma, np.array(spacing or [1] * len(self.shape)))

    def read(self, region: Region) -> Array:
        start = np.array([part.start for part in region])
        size = np.array([part.stop for part in region]) - start
        heat_maps = np.zeros((self.channel_count, *size), self.dtype)
        paint_points(heat_maps, self.points - start, self.classes - 1, self._sigmas)
        return heat_maps
