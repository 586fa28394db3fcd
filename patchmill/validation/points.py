"""Match predicted points to annotated ones."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from patchmill.utils.types import Array
from patchmill.validation.instances import matched_rows
from patchmill.validation.measures import Measure
from patchmill.validation.tables import centres_in


def point_counts(
    predicted: pd.DataFrame, annotated: pd.DataFrame, steps: Array, tolerance: float
) -> pd.DataFrame:
    """One row of `hits`, `misses` and `false_alarms`, with as many one-to-one hits as can be.

    Points are the centres of boxes. A hit is of the same class and within `tolerance`, where a
    voxel is `steps` long along y, x and z.
    """
    found, wanted = (_places(table, steps, 2 * tolerance + 1) for table in (predicted, annotated))
    near = KDTree(found).sparse_distance_matrix(KDTree(wanted), tolerance, output_type="ndarray")
    hits = int(matched_rows(near["i"], near["j"], (len(found), len(wanted))).sum())
    counts = {"hits": hits, "misses": len(wanted) - hits, "false_alarms": len(found) - hits}
    return pd.DataFrame([counts])


def _places(table: pd.DataFrame, steps: Array, class_distance: float) -> Array:
    centres = centres_in(table) * steps
    return np.column_stack([centres, table["class"].to_numpy(float) * class_distance])


def point_measure(counts: pd.DataFrame, pids: Sequence[str]) -> Measure:
    """F1, precision and recall, from the counts of all cases together."""
    rows = counts.set_index("pid").loc[list(pids), ["hits", "misses", "false_alarms"]].to_numpy()

    def measure(weights: Array) -> dict[str, float]:
        hits, misses, false_alarms = weights @ rows
        totals = {
            "point_f1": hits + (misses + false_alarms) / 2,
            "point_precision": hits + false_alarms,
            "point_recall": hits + misses,
        }
        return {name: float(hits / total) if total else np.nan for name, total in totals.items()}

    return measure
