"""Tell apart the copies of a mask that reflecting and wrapping borders show.

A copy repeats the ids of the original, and may even touch it. For a step that needs to know, the
batch holds `seg_copies` on the way: a label map with a number for each copy.
"""

import dataclasses
import functools
import math

import numpy as np

from patchmill.engine.cpu.render import render
from patchmill.engine.kinds import COPIES
from patchmill.engine.pending import PendingGeometry
from patchmill.engine.plan import Plan, Sampling
from patchmill.utils.types import Array, Batch, Shape
from patchmill.utils.volume import Volume

REPEATING_MODES = {"reflect": 0, "grid-mirror": 0, "grid-wrap": 0, "mirror": 1, "wrap": 1}
"""The border modes that repeat an array, and by how many voxels their copies are shorter."""


def note_copies(batch: Batch, geometry: PendingGeometry) -> None:
    """Bring `seg_copies` up to date with geometry that has just been carried out."""
    modes = {own.resampling.label.mode for own in geometry.plans.traits if own.resampling}
    if "seg" not in geometry.sources or modes.isdisjoint(REPEATING_MODES):
        return
    samples = zip(geometry.plans, geometry.input_shapes(), strict=True)
    found = {sample: _copies(*own) for sample, own in enumerate(samples)}
    if all(copies is None for copies in found.values()):
        return
    numbers = np.zeros(batch["seg"].shape, np.int64)
    for sample, copies in found.items():
        if copies is not None:
            numbers[sample] = copies
    if COPIES in batch:
        numbers += batch[COPIES] * (numbers.max() + 1)
    batch[COPIES] = numbers


def _copies(plan: Plan, shape: Shape) -> Array | None:
    """The number of the copy that each output voxel shows, or None if there is only one."""
    mode = plan.traits.sampling("label").mode
    if mode not in REPEATING_MODES:
        return None
    starts, along_axes = [], []
    for (low, high), size in zip(plan.footprint(), shape, strict=True):
        voxels = np.arange(math.floor(low), math.ceil(high) + 1)
        own = np.zeros_like(voxels)
        if low < 0 or high > size - 1:
            own = _copies_along(voxels, size, mode)
        starts.append(voxels[0])
        along_axes.append((own - own[0]).astype(np.int32))
    if not any(own.any() for own in along_axes):
        return None
    numbers = functools.reduce(lambda a, b: np.add.outer(a * (b[-1] + 1), b), along_axes)
    matrix = plan.matrix.copy()
    # scipy's "wrap" starts a copy on a voxel's centre, and all other modes between two voxels.
    matrix[:-1, -1] -= np.add(starts, 0.5 if mode == "wrap" and not plan.exact else 0)
    shown = np.empty((1, *plan.shape), np.int32)
    shifted = dataclasses.replace(plan, matrix=matrix)
    render(Volume(numbers[None]), shifted, Sampling(0, "nearest"), shown)
    return shown


def _copies_along(voxels: Array, size: int, mode: str) -> Array:
    """The rising number of the copy that each position on an endless axis belongs to."""
    period = max(size - REPEATING_MODES[mode], 1)
    if mode == "mirror":
        # The last voxel is the original's, and the first copy starts behind it.
        return np.where(voxels > 0, voxels - 1, voxels) // period
    return voxels // period
