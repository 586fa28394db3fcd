"""Carry boxes and points through plans."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from patchmill.engine.cpu.render import render
from patchmill.engine.kinds import ITEM_OF, OBJECT_KINDS
from patchmill.engine.plan import Plan, Sampling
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
    """The boxes around the moved boxes, cut to the output."""
    dim = len(plan.shape)
    lower, upper = corners(boxes.astype(float))
    # A field bends the edges, so corners alone would not bound them.
    stops = np.linspace(0, 1, 2 if plan.field is None else 5)
    lattice = np.array(list(itertools.product(stops, repeat=dim)))
    outline = lower[:, None] + lattice * (upper - lower)[:, None] - 0.5
    moved = plan.to_output(outline.reshape(-1, dim)).reshape(outline.shape) + 0.5
    lower, upper = (edge.clip(0, plan.shape) for edge in (moved.min(axis=1), moved.max(axis=1)))
    if boxes.dtype.kind in "iu":
        lower, upper = np.rint(lower), np.rint(upper)
    return from_corners(lower, upper).astype(boxes.dtype), (lower < upper).all(axis=1)


def _move_masks(masks: Array, plan: Plan) -> Array:
    moved = np.empty((len(masks), 1, *plan.shape), masks.dtype)
    if len(masks):
        render(Volume(masks[:, 0]), plan, Sampling(), moved[:, 0])
    return moved
