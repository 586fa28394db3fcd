"""Ignore what a patch's edge has left of an object."""

from collections.abc import Sequence

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.utils.boxes import corners
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.types import Array, Shape


def find_slivers(boxes: Array, shape: Shape, widths: Shape) -> Array:
    """Which boxes touch an edge of the patch, and reach at most `widths` voxels in from it."""
    lower, upper = corners(boxes)
    # An object that spans a thin patch is not at its edge.
    is_at_edge = (lower == 0) != (upper == shape)
    return np.asarray((is_at_edge & (upper - lower <= widths)).any(axis=1))


def ignore_objects(draft: Draft, instances: Array, ids: Sequence[Array]) -> None:
    """Write −1 to `seg` and `seg_scales` where `instances` has some of each sample's ids."""
    is_ignored = np.zeros(draft.read("seg").shape, bool)
    for sample, own in enumerate(ids):
        for label in own:
            is_ignored[sample] |= instances[sample] == label
    draft.put("seg", _ignoring(draft.read("seg"), is_ignored))
    if "seg_scales" in draft.batch:
        levels = draft.batch["seg_scales"]
        draft.batch["seg_scales"] = [_ignoring(level, is_ignored) for level in levels]


def _ignoring(labels: Array, is_ignored: Array) -> Array:
    """A signed copy of labels, which may be coarser than the mask of what is ignored."""
    for axis, (coarse, fine) in enumerate(zip(labels.shape, is_ignored.shape, strict=True)):
        if coarse != fine:
            is_ignored = is_ignored.take((2 * np.arange(coarse) + 1) * fine // (2 * coarse), axis)
    dtype = np.int64 if labels.dtype == np.uint64 else np.promote_types(labels.dtype, np.int8)
    signed = labels.astype(dtype, order="C")
    signed[is_ignored] = IGNORE
    return signed
