"""Match the objects of two instance masks by their overlap."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import maximum_bipartite_matching

from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume
from patchmill.validation.masks import as_volumes, count_overlaps
from patchmill.validation.measures import Measure, mean_of_defined
from patchmill.validation.outputs.blocks import blocks_of

INSTANCE_IOUS = tuple(percent / 100 for percent in range(50, 100, 5))


def instance_table(
    predicted: Array, truth: Array, ious: Sequence[float] = INSTANCE_IOUS
) -> pd.DataFrame:
    """`hits`, `misses` and `false_alarms` at each `iou`, with as many one-to-one hits as can be.

    Negative voxels of the annotation are ignored, and so is an unmatched object mostly on them.

    Parameters
    ----------
    predicted, truth
        Masks of one shape, with an id for each object and 0 for the background.
    ious
        The least overlaps of a hit, each of which gets a row.

    Examples
    --------
    >>> instance_table(np.array([7, 7, 7, 0, 2]), np.array([1, 1, 0, 3, 0]), [0.5, 0.7])
       iou  hits  misses  false_alarms
    0  0.5     1       1             1
    1  0.7     0       2             2
    """
    found, wanted, _ = as_volumes(predicted, truth)
    return compare_instances(found, wanted, ious)


def compare_instances(
    predicted: Volume, truth: Volume, ious: Sequence[float] = INSTANCE_IOUS
) -> pd.DataFrame:
    """`instance_table` of two volumes, which are read block by block."""
    pairs = pd.concat(
        count_overlaps(predicted.read(block), truth.read(block)) for block in blocks_of(truth.shape)
    )
    rows, found = pd.factorize(pairs["predicted"].to_numpy())
    columns, wanted = pd.factorize(pairs["annotated"].to_numpy())
    voxels = pairs["voxels"].to_numpy(float)
    shared = csr_array((voxels, (rows, columns)), (len(found), len(wanted))).tocoo()
    sizes, true_sizes = np.bincount(rows, voxels), np.bincount(columns, voxels)
    counted_sizes = np.bincount(rows, voxels * (wanted[columns] >= 0))
    overlaps = shared.data / (counted_sizes[shared.row] + true_sizes[shared.col] - shared.data)
    are_objects = (found[shared.row] > 0) & (wanted[shared.col] > 0)
    counts_if_wrong = (found > 0) & (2 * counted_sizes >= sizes)

    table = []
    for iou in ious:
        fits = are_objects & (overlaps >= iou)
        is_hit = matched_rows(shared.row[fits], shared.col[fits], shared.shape)
        hits = is_hit.sum()
        table.append((iou, hits, (wanted > 0).sum() - hits, (counts_if_wrong & ~is_hit).sum()))
    return pd.DataFrame(table, columns=["iou", "hits", "misses", "false_alarms"])


def matched_rows(rows: Array, columns: Array, shape: Shape) -> Array:
    """Which rows have a partner, if as many of these pairs as can be are matched one to one."""
    # SciPy 1.13 matches only with indices of 32 bits.
    pairs = rows.astype(np.int32), columns.astype(np.int32)
    graph = csr_array((np.ones(len(rows)), pairs), shape)
    return np.asarray(maximum_bipartite_matching(graph, perm_type="column") >= 0)


def instance_measure(instances: pd.DataFrame, pids: Sequence[str]) -> Measure:
    """F1 at the lowest IoU and the mean AP over all, from the counts of all cases together."""
    hits, misses, false_alarms = (
        instances.pivot(index="pid", columns="iou", values=name).reindex(pids).to_numpy(float)
        for name in ("hits", "misses", "false_alarms")
    )

    def measure(weights: Array) -> dict[str, float]:
        right, wrong = weights @ hits, weights @ (misses + false_alarms)
        total = np.where(right + wrong, right + wrong, np.nan)
        f1 = 2 * right[0] / (total[0] + right[0])
        return {"instance_f1": float(f1), "instance_ap": mean_of_defined(right / total)}

    return measure
