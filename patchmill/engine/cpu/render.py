"""Carry out a plan with the cheapest kernel that can."""

import functools
import math

import numpy as np

from patchmill.engine.cpu.narrowing import narrowed
from patchmill.engine.cpu.padding import PAD_MODES, clear, copy_region
from patchmill.engine.cpu.route import Route, find_route
from patchmill.engine.cpu.window import open_window
from patchmill.engine.kernels.columns import warp_columns
from patchmill.engine.kernels.copy import suits_kernels
from patchmill.engine.kernels.spline import MARGIN
from patchmill.engine.kernels.warp import TIEBREAKS, warp
from patchmill.engine.plan import Plan, Sampling
from patchmill.utils.regions import Region, overlap, whole
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Converted, Volume

TAPS = {0: (0,), 1: (0, 0), 3: (0, 0, 0, 0)}

Routes = dict[tuple[Shape, bool], Route]
"""The routes that one plan has taken, by the input's shape and by whether columns were allowed."""


def render(
    volume: Volume, plan: Plan, sampling: Sampling, out: Array, routes: Routes | None = None
) -> None:
    """Write what the plan shows of a volume to a C-contiguous `out` of `(c, *plan.shape)`.

    Calls with one plan spare each other work if they share a dict of `routes`.
    """
    routes = {} if routes is None else routes
    if plan.exact:
        _move_voxels(volume, plan, sampling, out)
    elif sampling.order == 3 and sampling.tiebreak:
        _vote_by_splines(volume, plan, sampling, out, routes)
    elif suits_kernels(out):
        _interpolate(volume, plan, sampling, out, routes)
    else:
        stand_in = np.empty(out.shape, np.float32 if out.dtype.itemsize < 4 else np.float64)
        _interpolate(volume, plan, sampling, stand_in, routes)
        out[...] = stand_in
    if sampling.clips and sampling.order == 3:
        _clip_overshoot(volume, plan, out)


def tiebreak_code(sampling: Sampling) -> int | None:
    """How the kernels decide a vote between labels, or None if there is no vote."""
    return TIEBREAKS.index(sampling.tiebreak) if sampling.tiebreak and sampling.order else None


def footprint_within(plan: Plan, shape: Shape, margin: int = 0) -> Region | None:
    """The part of an input that a plan reads, with a margin. None if it reads only beyond it."""
    spans = [
        slice(math.floor(low) - margin, math.ceil(high) + 1 + margin)
        for low, high in plan.footprint()
    ]
    return overlap(tuple(spans), whole(shape))


def _clip_overshoot(volume: Volume, plan: Plan, out: Array) -> None:
    region = footprint_within(plan, volume.shape) or whole(volume.shape)
    for values, channel in zip(volume.to_array(region), out, strict=True):
        channel.clip(values.min(), values.max(), out=channel)


def _move_voxels(volume: Volume, plan: Plan, sampling: Sampling, out: Array) -> None:
    region, axes, directions = _as_indexing(plan.matrix.tobytes(), plan.shape)
    in_source_order = out.transpose(axes)[directions]
    copy_region(volume, region, PAD_MODES[sampling.mode], sampling.fill, in_source_order)


@functools.lru_cache(256)
def _as_indexing(matrix: bytes, shape: Shape) -> tuple[Region, Shape, Region]:
    """What an exact plan reads, and how to flip and transpose its output to lie as the input."""
    region, axes, directions = [], [0], [slice(None)]
    for *slopes, offset in np.frombuffer(matrix).reshape(len(shape) + 1, -1).tolist()[:-1]:
        axis = slopes.index(step := round(sum(slopes)))
        first = round(offset) - (shape[axis] - 1 if step < 0 else 0)
        region.append(slice(first, first + shape[axis]))
        axes.append(axis + 1)
        directions.append(slice(None, None, step))
    return tuple(region), tuple(axes), tuple(directions)


def _interpolate(
    volume: Volume, plan: Plan, sampling: Sampling, out: Array, routes: Routes
) -> None:
    tiebreak = tiebreak_code(sampling)
    key = volume.shape, tiebreak is None and len(volume.shape) == 3
    if key not in routes:
        routes[key] = find_route(plan, *key)
    route = routes[key]
    window = open_window(volume, route, sampling, out.dtype)
    if window is None:
        clear(out)
        return
    matrix, field = route.for_kernel(window.axes, window.corner)
    taps, fill = TAPS[sampling.order], out.dtype.type(sampling.fill)
    source, target = window.array, route.arrange(out)
    if window.is_support:
        clear(out)
        target, matrix, field = narrowed(target, matrix, field, window, route)
        if target.size == 0:
            return
    borders, rescaling = window.borders, window.rescaling
    if route.column_axis is not None:
        warp_columns(source, target, matrix, field, borders, fill, rescaling, taps)
    else:
        middle_taps = taps if route.plane_axis is None else ()
        warp(source, target, matrix, field, borders, fill, rescaling, taps, middle_taps, tiebreak)


def _vote_by_splines(
    volume: Volume, plan: Plan, sampling: Sampling, out: Array, routes: Routes
) -> None:
    """Give each voxel the label whose cubic-interpolated indicator is largest."""
    nearest = np.empty_like(out)
    render(volume, plan, sampling._replace(order=0), nearest, routes)
    out[...] = sampling.fill
    best, score = np.zeros((2, *out.shape), np.float32)
    for label in np.unique(volume.to_array(_spline_support(plan, volume.shape))):
        indicator = Converted(volume, functools.partial(np.equal, label), np.dtype(bool))
        _interpolate(indicator, plan, Sampling(3, sampling.mode), score, routes)
        wins = score > best
        is_tied = (score == best) & (score > 0)
        if sampling.tiebreak == "highest":
            wins |= is_tied
        elif sampling.tiebreak == "nearest":
            wins |= is_tied & (nearest == label)
        out[wins] = label
        best[wins] = score[wins]


def _spline_support(plan: Plan, shape: Shape) -> Region:
    """The voxels that can matter. Beyond an edge, a border mode may lead anywhere on that axis."""
    everything = whole(shape)
    near = footprint_within(plan, shape, MARGIN) or everything
    spans = zip(near, everything, plan.inside_along(shape), strict=True)
    return tuple([part if is_inside else axis for part, axis, is_inside in spans])
