"""Carry out a plan with the cheapest kernel that can."""

import numpy as np

from patchmill.transforms.geometry.padding import PAD_MODES, copy_region
from patchmill.transforms.geometry.plan import Plan, Sampling
from patchmill.transforms.geometry.window import open_window
from patchmill.transforms.kernels.columns import warp_columns
from patchmill.transforms.kernels.copy import suits_kernels
from patchmill.transforms.kernels.fields import NO_FIELD
from patchmill.transforms.kernels.warp import TIEBREAKS, warp
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_TAPS = {0: (0,), 1: (0, 0), 3: (0, 0, 0, 0)}


def render(volume: Volume, plan: Plan, sampling: Sampling, out: Array) -> None:
    """Write what the plan shows of a volume to a C-contiguous `out` of `(c, *plan.shape)`."""
    if plan.exact:
        _move_voxels(volume, plan, sampling, out)
    elif sampling.order == 3 and sampling.tiebreak:
        _vote_by_splines(volume, plan, sampling, out)
    elif suits_kernels(out):
        _interpolate(volume, plan, sampling, out)
    else:
        stand_in = np.empty(out.shape, np.float32 if out.dtype.itemsize < 4 else np.float64)
        _interpolate(volume, plan, sampling, stand_in)
        out[...] = stand_in


def _move_voxels(volume: Volume, plan: Plan, sampling: Sampling, out: Array) -> None:
    region = tuple(slice(round(low), round(high) + 1) for low, high in plan.footprint())
    rows = plan.matrix[:-1, :-1].tolist()
    axes = [1 + row.index(sum(row)) for row in rows]
    directions = [slice(None, None, int(sum(row))) for row in rows]
    in_source_order = out.transpose(0, *axes)[:, *directions]
    copy_region(volume, region, PAD_MODES[sampling.mode], sampling.fill, in_source_order)


def _interpolate(volume: Volume, plan: Plan, sampling: Sampling, out: Array) -> None:
    rows, footprint = plan.matrix[:-1].tolist(), plan.footprint()
    tiebreak = TIEBREAKS.index(sampling.tiebreak) if sampling.tiebreak and sampling.order else None
    out_axes, plane_axis, column_axis = [0, 1, 2], None, None
    if len(rows) == 2:
        rows = [*([a, b, 0.0, offset] for a, b, offset in rows), [0.0, 0.0, 1.0, 0.0]]
        out, out_axes, plane_axis = out[..., None], [0, 2, 1], 2
    elif tiebreak is None and (column_axis := _sole_source(plan, rows, 2)) is not None:
        pass
    else:
        for axis in (0, 1):
            source = _sole_source(plan, rows, axis)
            if source is not None and _is_whole(
                rows[source], axis, footprint[source], volume.shape[source]
            ):
                out_axes, plane_axis = [1 - axis, axis, 2], source
                if rows[source][axis] < 0:
                    out, plan = np.flip(out, axis + 1), _flipped(plan, axis)
                    rows = plan.matrix[:-1].tolist()
                break

    window = open_window(
        volume, footprint, sampling, out.dtype, plane_axis=plane_axis, column_axis=column_axis
    )
    if window is None:
        out[...] = 0
        return
    matrix = np.array(
        [
            [*(rows[source][axis] for axis in out_axes), rows[source][3] - corner]
            for source, corner in zip(window.axes, window.corner, strict=True)
        ]
    )
    field = NO_FIELD
    if plan.field is not None:
        layout = out_axes if column_axis is None else [0, 2, 1]
        field = plan.field.dense(window.axes, layout, out.shape[1:])
    out = out.transpose(0, *[axis + 1 for axis in out_axes])
    taps, fill = _TAPS[sampling.order], out.dtype.type(sampling.fill)
    common = window.array, out, matrix, field, window.borders, fill, window.coding, taps
    if column_axis is not None:
        warp_columns(*common)
    else:
        warp(*common, taps if plane_axis is None else (), tiebreak)


def _sole_source(plan: Plan, rows: list[list[float]], axis: int) -> int | None:
    """The input axis that an output axis runs along, if neither has to do with any other."""
    sources = [source for source in range(3) if rows[source][axis]]
    if len(sources) != 1 or sum(map(bool, rows[sources[0]][:3])) != 1:
        return None
    if plan.field is not None:
        controls = plan.field.controls
        if controls.shape[axis + 1] > 1 or controls[sources[0]].any():
            return None
    return sources[0]


def _is_whole(row: list[float], axis: int, bounds: tuple[float, float], size: int) -> bool:
    """Whether an axis steps through whole planes that all exist."""
    return abs(row[axis]) == 1 and row[3].is_integer() and bounds[0] >= 0 and bounds[1] < size


def _flipped(plan: Plan, axis: int) -> Plan:
    """The plan that fills the output backwards along an axis on which its field is constant."""
    matrix = plan.matrix @ Plan.reorient(plan.shape, range(3), [axis]).matrix
    return Plan(matrix, plan.shape, field=plan.field)


def _vote_by_splines(volume: Volume, plan: Plan, sampling: Sampling, out: Array) -> None:
    """Give each voxel the label whose cubic-interpolated indicator is largest."""
    nearest = np.empty_like(out)
    render(volume, plan, sampling._replace(order=0), nearest)
    labels = volume.to_array()
    out[...] = sampling.fill
    best, score = np.zeros((2, *out.shape), np.float32)
    for label in np.unique(labels):
        _interpolate(Volume(labels == label), plan, Sampling(3, sampling.mode), score)
        wins_ties = {"nearest": nearest == label, "lowest": False, "highest": True}
        wins = (score > best) | ((score == best) & (score > 0) & wins_ties[str(sampling.tiebreak)])
        out[wins], best[wins] = label, score[wins]
