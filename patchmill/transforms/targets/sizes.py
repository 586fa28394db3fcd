"""Let targets that are lengths, areas or volumes follow the scaling of their patch.

A batch declares them under `"units"`, as in `{"diameter": "mm", "sizes": ("px2", "none")}`.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from patchmill.engine.plans import Plans
from patchmill.utils.types import Array, Batch
from patchmill.utils.units import parse_unit


def scale_sizes(batch: Batch, steps: Plans, changes_spacing: bool) -> None:
    """Scale the batch's sizes as some steps scale its samples, and put them into their new bins.

    A step that `changes_spacing` shows the same world on another grid, so only counts of voxels
    change. Where axes scale unequally, a length follows their geometric mean.
    """
    linears = steps.matrices[:, :-1, :-1]
    zooms = np.abs(np.linalg.det(linears)) ** (-1 / linears.shape[1])
    is_scaled = np.abs(zooms - 1) > 1e-9
    if not is_scaled.any():
        return
    zooms[~is_scaled] = 1
    for key, names in batch["units"].items():
        units = [parse_unit(name) for name in np.atleast_1d(names).tolist()]
        powers = [unit.power if unit.counts_voxels or not changes_spacing else 0 for unit in units]
        if batch.get(key) is None or not any(powers):
            continue
        batch[key] = _scaled(batch[key], np.power.outer(zooms, powers), key)
        if key == "regression_targets" and "bin_edges" in batch:
            _sort_into_bins(batch, np.flatnonzero(is_scaled).tolist())


def _scaled(samples: Any, factors: Array, key: str) -> Any:
    """`factors` has a row for each sample, with one factor for all columns or one for each."""
    scaled = []
    for sample, own in zip(samples, factors, strict=True):
        values = np.asarray(sample)
        if len(own) > 1 and values.size and values.shape[-1:] != own.shape:
            raise ValueError(f"{key!r} has shape {values.shape}, but {len(own)} units")
        dtype = values.dtype if values.dtype.kind == "f" else np.float32
        scaled.append((values * own.squeeze() if values.size else values).astype(dtype))
    return np.array(scaled) if isinstance(samples, np.ndarray) else scaled


def _sort_into_bins(batch: Batch, samples: Sequence[int]) -> None:
    bins = batch["rg_bin_targets"] = list(batch["rg_bin_targets"])
    for sample in samples:
        values = batch["regression_targets"][sample]
        means = values if values.ndim == 1 else values.mean(axis=1)
        bins[sample] = np.digitize(means, batch["bin_edges"]) + 1
    if batch.get("balance_target") != "rg_bin_targets":
        return
    if "roi_bins" in batch:
        batch["roi_bins"] = [own - 1 for own in bins]
    if batch.get("seg_holds") == "ids" or "seg_ids" in batch:
        # Until the boxes are taken, id k has entry k − 1.
        forced = zip(batch["roi_bins"], batch["forced_roi"], strict=True)
        batch["forced_bin"] = np.array([own[roi - 1] if roi else -1 for own, roi in forced])
