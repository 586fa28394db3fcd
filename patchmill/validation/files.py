"""Read predictions, and take results back to the original scans."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from patchmill.engine.regrid import resample_labels
from patchmill.loaders import Collection, DetectionDataset
from patchmill.readers.medical.files import write_volume
from patchmill.readers.tables import read_user_table, to_numbers
from patchmill.utils.boxes import BOX_COLUMNS, corners, from_corners
from patchmill.utils.errors import InputError, some
from patchmill.utils.files import atomic
from patchmill.utils.store.reader import Store, StoredScan
from patchmill.utils.types import Array
from patchmill.validation.tables import boxes_in, regression_columns

_MOST_ROWS_NAMED = 20


def read_predictions(
    path: str | Path, pids: Sequence[str], class_names: Mapping[int, str]
) -> pd.DataFrame:
    """Read a table of boxes. One error names the rows that cannot be right."""
    text = read_user_table(Path(path), "pid", {"regression": "regression_1"})
    if missing := {"class", "score", *BOX_COLUMNS} - {*text.columns}:
        raise InputError(f"{path} lacks the column {some(missing)}")
    columns = ["score", *BOX_COLUMNS, *regression_columns(text)]
    table = to_numbers(text, ["class", *columns], Path(path))
    by_name = {name.casefold(): label for label, name in class_names.items()}
    table["class"] = table["class"].fillna(text["class"].str.casefold().map(by_name))
    lower, upper = corners(boxes_in(table))
    known = f"{some(class_names)}, nor {some(class_names.values())}"
    is_reversed = (lower >= upper).any(axis=1)
    faults = {
        "the patient is not among the scans to score": ~text["pid"].isin(pids),
        f"the class is none of {known}": ~table["class"].isin(class_names),
        **{f"{name} is not a number": ~np.isfinite(table[name]) for name in columns},
        "the box is reversed or empty: it is (y1, x1, y2, x2, z1, z2)": is_reversed,
    }
    found = sorted((row, fault) for fault, rows in faults.items() for row in text.index[rows])
    if found:
        lines = [
            f"row {row} ({text['pid'][row]}): {fault}" for row, fault in found[:_MOST_ROWS_NAMED]
        ]
        more = [f"and {len(found) - len(lines)} more"] if len(found) > len(lines) else []
        raise InputError.listing(f"{path} cannot be scored", lines + more)
    return pd.concat([text["pid"], table.astype({"class": int})], axis=1).reset_index(drop=True)


def with_world_coordinates(detections: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Add each box's centre in millimetres (LPS), and the box in its original file's voxels."""
    lower, upper = corners(boxes_in(detections))
    centres, originals = np.empty((len(lower), 3)), np.empty((len(lower), 6))
    ends = np.array(list(itertools.product((0, 1), repeat=3)))
    for pid, rows in detections.groupby("pid").indices.items():
        scan = store.open(pid)
        # A voxel's centre lies half a voxel from the edges that boxes count.
        world = scan.grid.to_world(lower[rows, None] + ends * (upper - lower)[rows, None] - 0.5)
        voxels = scan.original_grid.to_voxels(world) + 0.5
        centres[rows] = world.mean(axis=1)
        originals[rows] = from_corners(voxels.min(axis=1), voxels.max(axis=1))
    names = ["world_x", "world_y", "world_z", *(f"original_{name}" for name in BOX_COLUMNS)]
    return detections.assign(
        **dict(zip(names, np.hstack([centres, originals]).round(4).T, strict=True))
    )


def save_mask(labels: Array, dataset: Collection, pid: str, folder: Path) -> None:
    """Save a case's labels: as NIfTI for a scan, as PNG or TIFF for a file, and else as NumPy's."""
    name = quote(pid, safe=" ")
    if isinstance(dataset, DetectionDataset):
        export_mask(labels, dataset.store.open(pid), folder / f"{name}.nii.gz")
        return
    case = dataset[pid]
    suffix = case.source.suffix.lower() if case.source else ".npy"
    if suffix not in (".npy", ".png"):
        suffix = ".tif"
    with atomic(folder / (name.removesuffix(suffix) + suffix)) as partial:
        if suffix == ".npy":
            np.save(partial, labels)
        elif suffix == ".png":
            Image.fromarray(labels if labels.dtype == np.uint8 else labels.astype("u2")).save(
                partial
            )
        else:
            axes = {"axes": case.axes.upper()}
            tifffile.imwrite(partial, labels, photometric="minisblack", metadata=axes)


def export_mask(labels: Array, scan: StoredScan, path: str | Path) -> None:
    """Save labels `(y, x, z)` on the original scan's grid. The extension decides the format."""
    grid = scan.original_grid
    with atomic(Path(path)) as partial:
        write_volume(resample_labels(labels.transpose(2, 0, 1), scan.grid, grid), grid, partial)
