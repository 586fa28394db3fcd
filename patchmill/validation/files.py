"""Read predictions, and take boxes back to the original scans."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from patchmill.readers.tables import read_user_table, to_numbers
from patchmill.utils.boxes import BOX_COLUMNS, corners, from_corners
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.store.reader import Store
from patchmill.validation.luna16 import ALIASES, WORLD_COLUMNS
from patchmill.validation.tables import boxes_in, regression_columns

_MOST_ROWS_NAMED = 20


def read_predictions(
    path: str | Path, pids: Sequence[str], class_names: Mapping[int, str]
) -> pd.DataFrame:
    """Read a table of boxes, or a submission to LUNA16. One error names the faulty rows.

    Without a column `class`, the detections stand for objects of any class.

    Parameters
    ----------
    path
        A CSV or Excel file with `pid`, `score` and a box in voxels, or with LUNA16's columns.
    pids
        The scans that its rows may name.
    class_names
        The name of each class. A row may give the number or the name.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = Path(folder, "boxes.csv")
    ...     _ = path.write_text("pid,class,score,y1,x1,y2,x2,z1,z2\\na,cyst,0.9,0,0,4,4,0,2")
    ...     read_predictions(path, ["a"], {1: "nodule", 2: "cyst"})["class"].tolist()
    [2]
    """
    text = read_user_table(Path(path), "pid", {"regression": "regression_1", **ALIASES})
    if "score" not in text:
        text = text.rename(columns={"probability": "score"})
    has_marks = text.columns.isin(WORLD_COLUMNS).any() and not text.columns.isin(BOX_COLUMNS).any()
    columns = ["score", *(WORLD_COLUMNS if has_marks else BOX_COLUMNS), *regression_columns(text)]
    if missing := {*columns} - {*text.columns}:
        raise InputError(f"{path} lacks the column {shortlist(missing)}")
    table = to_numbers(text, [*text.columns.intersection(["class"]), *columns], Path(path))
    faults = {"the patient is not among the scans to score": ~text["pid"].isin(pids)}
    faults |= {f"{name} is not a number": ~np.isfinite(table[name]) for name in columns}
    if "class" in text:
        by_name = {name.casefold(): label for label, name in class_names.items()}
        table["class"] = table["class"].fillna(text["class"].str.casefold().map(by_name))
        known = f"{shortlist(class_names)}, nor {shortlist(class_names.values())}"
        faults[f"the class is none of {known}"] = ~table["class"].isin(class_names)
    if not has_marks:
        lower, upper = corners(boxes_in(table))
        is_reversed = (lower >= upper).any(axis=1)
        faults["the box is reversed or empty: it is (y1, x1, y2, x2, z1, z2)"] = is_reversed
    found = sorted((row, fault) for fault, rows in faults.items() for row in text.index[rows])
    if found:
        lines = [
            f"row {row} ({text['pid'][row]}): {fault}" for row, fault in found[:_MOST_ROWS_NAMED]
        ]
        more = [f"and {len(found) - len(lines)} more"] if len(found) > len(lines) else []
        raise InputError.listing(f"{path} cannot be scored", lines + more)
    if "class" in table:
        table = table.astype({"class": int})
    return pd.concat([text["pid"], table], axis=1).reset_index(drop=True)


def with_world_coordinates(detections: pd.DataFrame, store: Store) -> pd.DataFrame:
    """Add each box's centre in millimetres (LPS), and the box in its original file's voxels.

    Parameters
    ----------
    detections
        A table of boxes in the store's voxels, with a `pid`.
    store
        The store that holds those scans.

    Examples
    --------
    >>> import tempfile
    >>> from patchmill.utils.grid import Grid
    >>> from patchmill.utils.store import Scan, Source, Truth, build_store
    >>> mask, grid = np.zeros((8, 8, 8), np.uint8), Grid((8, 8, 8), spacing=(2, 2, 2))
    >>> source = Source("a", lambda: Scan(mask[None], {"default": Truth(mask, [])}, grid))
    >>> boxes = pd.DataFrame([["a", 0, 0, 3, 3, 0, 3]], columns=["pid", *BOX_COLUMNS])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     store = build_store(folder, [source], kind="volumes", n_workers=0)
    ...     with_world_coordinates(boxes, store)["world_x"].tolist()
    [2.0]
    """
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
