"""The table of boxes that all steps pass on.

Its columns are `class`, `score`, `y1, x1, y2, x2, z1, z2`, and perhaps `pid` and `regression_1`,
`regression_2` and so on. A box in a plane is one slice thick.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from patchmill.utils.boxes import BOX_COLUMNS, corners, from_corners
from patchmill.utils.types import Array

CENTRE_COLUMNS = ["centre_y", "centre_x", "centre_z"]
"""Where an object that was given as a sphere of `diameter_mm` lies, counted like a box's edges."""
FOREGROUND = "foreground"
"""The name of all classes together."""


def box_table(
    boxes: Array, classes: Any, scores: Any = 1.0, regression: Any = None
) -> pd.DataFrame:
    """Build the table. Boxes of four columns are put on slice 0."""
    if boxes.shape[1] == 4:
        boxes = np.column_stack([boxes, np.zeros(len(boxes)), np.ones(len(boxes))])
    columns = {
        "class": np.broadcast_to(classes, len(boxes)).astype(int),
        "score": np.broadcast_to(scores, len(boxes)).astype(float),
        **dict(zip(BOX_COLUMNS, boxes.T.astype(float), strict=True)),
    }
    if regression is not None:
        columns |= {f"regression_{n}": values for n, values in enumerate(regression.T, start=1)}
    return pd.DataFrame(columns)


def no_boxes() -> pd.DataFrame:
    """The table without rows."""
    return box_table(np.empty((0, 6)), 1)


def boxes_in(table: pd.DataFrame) -> Array:
    """The boxes `(n, 6)`."""
    return np.array(table[BOX_COLUMNS], float, order="C")


def centres_in(table: pd.DataFrame) -> Array:
    """The centres of the boxes along y, x and z."""
    return np.asarray(np.mean(corners(boxes_in(table)), axis=0))


def table_order(axes: str) -> list[int]:
    """Which of an array's spatial axes are y, x and, if it has a third, z or t."""
    return sorted(range(len(axes)), key=lambda axis: "yxzt".index(axes[axis]))


def in_table_order(boxes: Array, axes: str) -> Array:
    """Boxes that follow an array's axes, as `bb_target` does, with the columns of the table."""
    lower, upper = corners(boxes)
    return from_corners(lower[:, table_order(axes)], upper[:, table_order(axes)])


def in_array_order(boxes: Array, axes: str) -> Array:
    """The inverse of `in_table_order`."""
    lower, upper = corners(boxes)
    order = np.argsort(table_order(axes))
    return from_corners(lower[:, order], upper[:, order])


def steps_in_table_order(axes: str, spacing: Sequence[float] | None) -> Array:
    """A case's voxel size along y, x and z, and 1 where it is unknown."""
    steps = np.ones(3)
    if spacing is not None:
        steps[: len(axes)] = np.take(spacing, table_order(axes))
    return steps


def regression_columns(table: pd.DataFrame) -> list[str]:
    """The names of the regression values."""
    return [name for name in table if str(name).startswith("regression_")]


def joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """The tables of several cases as one, with `pid` first."""
    table = pd.concat(tables, ignore_index=True)
    return table[["pid", *table.columns.drop("pid")]]


def best_first(table: pd.DataFrame) -> pd.DataFrame:
    """Sorted by falling score. Equal scores keep their order."""
    return table.sort_values("score", ascending=False, kind="stable", ignore_index=True)
