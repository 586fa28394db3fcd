"""Carry boxes, points and lists of masks through plans."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from patchmill.engine.cpu.render import render
from patchmill.engine.kinds import ITEM_OF, OBJECT_KINDS
from patchmill.engine.pending import PendingGeometry
from patchmill.engine.plan import Plan, Sampling
from patchmill.engine.plans import Plans
from patchmill.engine.stack import Stack
from patchmill.utils.boxes import corners, from_corners
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Volume


def move_objects(batch: Batch, kinds: Mapping[str, str], plans: Sequence[Plan]) -> None:
    """Replace the batch's boxes and points, and drop those that leave, with their items."""
    for key, kind in kinds.items():
        if kind not in OBJECT_KINDS:
            continue
        moved, kept = _move_each(batch[key], key, kind, plans)
        if kind == "points" and isinstance(batch[key], np.ndarray):
            # Landmarks are known by their position in the array, so none may drop out.
            batch[key] = np.stack(moved)
            continue
        batch[key] = moved
        items = [name for name in kinds if kinds[name] == ITEM_OF + key]
        for name in (key, *items):
            pairs = zip(batch[name], kept, strict=True)
            batch[name] = [_select(values, keep, name, key) for values, keep in pairs]
    if "roi_masks" in kinds:
        batch["roi_masks"] = list(map(_move_masks, batch["roi_masks"], plans))


def move_scales(batch: Batch, geometry: PendingGeometry) -> None:
    """Replace `seg_scales`, the coarser copies of `seg`, if that has moved."""
    if "seg_scales" not in batch or "seg" not in geometry.kinds:
        return
    levels = []
    for level in batch["seg_scales"]:
        factors = np.divide(level.shape[2:], geometry.input_shapes()[0])
        plans = Plans.of([_coarser(plan, factors) for plan in geometry.plans])
        coarse = PendingGeometry({"seg": "label"}, {"seg": Stack(level)}, plans)
        levels.append(coarse.render(np.empty)["seg"])
    batch["seg_scales"] = levels


def _coarser(plan: Plan, factors: Array) -> Plan:
    own = np.abs(plan.matrix[:-1, :-1]).T @ factors if plan.exact else factors
    shape = np.rint(own * plan.shape).clip(1).astype(int)
    return dataclasses.replace(plan.at_resolution(factors.tolist()), shape=tuple(shape.tolist()))


def _move_each(
    samples: Sequence[Array], key: str, kind: str, plans: Sequence[Plan]
) -> tuple[list[Array], list[Array]]:
    """Each sample's boxes or points after its plan, and which of them are still in view."""
    move = _move_boxes if kind == "boxes" else _move_points
    moved, kept = [], []
    for sample, plan in zip(samples, plans, strict=True):
        rows = np.asarray(sample)
        columns = len(plan.shape) * (2 if kind == "boxes" else 1)
        if rows.size and rows.shape[1:] != (columns,):
            raise ValueError(f"{key!r} needs shape (n, {columns}) per sample, not {rows.shape}")
        values, keep = move(rows.reshape(-1, columns), plan)
        moved.append(values)
        kept.append(keep)
    return moved, kept


def _select(values: Array, keep: Array, name: str, owner: str) -> Array:
    if len(values) != len(keep):
        raise ValueError(f"a sample has {len(keep)} {owner!r} but {len(values)} {name!r}")
    selected: Array = np.asarray(values)[keep]
    return selected


def _move_points(points: Array, plan: Plan) -> tuple[Array, Array]:
    moved = plan.to_output(points.astype(float))
    inside = ((moved >= -0.5) & (moved < np.subtract(plan.shape, 0.5))).all(axis=1)
    return moved.astype(np.result_type(points, np.float32)), np.asarray(inside)


def _move_boxes(boxes: Array, plan: Plan) -> tuple[Array, Array]:
    """The boxes around the ellipsoids within the boxes, cut to the output.

    The box around a rotated box would grow, although few objects reach into its corners.
    """
    dim = len(plan.shape)
    lower, upper = corners(boxes.astype(float))
    centres, radii = (lower + upper) / 2, (upper - lower) / 2
    # Points on the unit ball: first those that the matrix takes furthest along each axis.
    directions = np.linalg.inv(plan.matrix[:-1, :-1]) * radii[:, None]
    directions = np.concatenate([directions, -directions], axis=1)
    if plan.field is not None:
        lattice = np.array(list(itertools.product(np.linspace(-1, 1, 5), repeat=dim)))
        directions = np.concatenate([directions, np.tile(lattice, (len(boxes), 1, 1))], axis=1)
    directions /= np.linalg.norm(directions, axis=2, keepdims=True).clip(1e-12)
    outline = centres[:, None] + directions * radii[:, None] - 0.5
    moved = plan.to_output(outline.reshape(-1, dim)).reshape(outline.shape) + 0.5
    lower, upper = moved.min(axis=1), moved.max(axis=1)
    if boxes.dtype.kind in "iu":
        lower, upper = _whole_voxels(lower, upper)
    lower, upper = lower.clip(0, plan.shape), upper.clip(0, plan.shape)
    is_in_view = np.asarray((lower < upper).all(axis=1))
    return from_corners(lower, upper).astype(boxes.dtype), is_in_view


def _whole_voxels(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Round edges, but keep the voxel at the centre of a box that would vanish."""
    centres = np.floor((lower + upper) / 2)
    vanishes = (np.rint(lower) == np.rint(upper)) & (lower < upper)
    rounded_lower = np.where(vanishes, centres, np.rint(lower))
    return rounded_lower, np.where(vanishes, centres + 1, np.rint(upper))


def _move_masks(masks: Array, plan: Plan) -> Array:
    moved = np.empty((len(masks), 1, *plan.shape), masks.dtype)
    if len(masks):
        render(Volume(masks[:, 0]), plan, Sampling(), moved[:, 0])
    return moved
