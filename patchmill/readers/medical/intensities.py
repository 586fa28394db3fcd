"""Resample and normalise a scan's channels by a plan."""

import math
from typing import NamedTuple

import numpy as np

from patchmill.engine.plan import Order
from patchmill.engine.regrid import grid_plan, resample_planes
from patchmill.readers.medical.raw import RawScan, box_around
from patchmill.utils.distributions import Moments
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.normalisation import Rule
from patchmill.utils.settings import Range
from patchmill.utils.store.plan import ChannelPlan, PreparationPlan
from patchmill.utils.store.quantisation import Levels, choose_levels, require_finite
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_ORDERS: dict[str, Order] = {"linear": 1, "cubic": 3}
# The mean of a non-zero region is rounded to a level, so that all outside it is exactly zero.
_LEVELS_PER_DEVIATION = 256
# A scan that reaches this many Hounsfield units, and has no negative ones, was shifted by 1024.
_BONE = 1000


class _Channel(NamedTuple):
    """A channel's values in their source's units, and what normalises them."""

    values: Array
    range: tuple[float, float]
    step: float | None
    scaling: tuple[float, float] | None
    """Offset and spread, or None if the resampled values are to be z-scored."""


def normalised_channels(scan: RawScan, target: Grid, plan: PreparationPlan) -> Volume:
    """Only a slab is ever held as floats. Values keep their units until they are rescaled."""
    channels = [_prepared(scan, number, own) for number, own in enumerate(plan.channels)]
    is_exact = all(grid_plan(image.grid, target).exact for image in scan.channels)
    ranges, steps = [own.range for own in channels], [own.step for own in channels]
    levels = choose_levels(ranges, steps, is_interpolated=not is_exact)

    stored = np.empty((len(channels), *target.size[::-1]), np.int16 if levels else np.float32)
    rescaling = []
    for number, (channel, image) in enumerate(zip(channels, scan.channels, strict=True)):
        coding, moments = levels[number] if levels else Levels(1.0, 0.0), []
        planes = resample_planes(channel.values, image.grid, target, _ORDERS[plan.interpolation])
        for plane, out in zip(planes, stored[number], strict=True):
            is_measured = ... if image.padding is None else plane > image.padding + 0.5
            # This applies the window, and cuts back the overshoot of splines.
            plane.clip(*channel.range, out=plane)
            if channel.scaling is None and (measured := plane[is_measured]).size:
                moments.append(Moments.of(measured))
            out[...] = coding.quantise(plane) if levels else plane
        offset, spread = channel.scaling or _standard_scores(moments) or (channel.range[0], 1)
        rescaling.append((coding.step / spread, (coding.origin - offset) / spread))
    return Volume(stored.transpose(0, 2, 3, 1), np.array(rescaling, np.float32))


def _prepared(scan: RawScan, number: int, plan: ChannelPlan) -> _Channel:
    values, window = scan.channels[number].values, plan.window
    extremes = [float(values.min()), float(values.max())]
    require_finite(extremes)
    low, high = np.clip(extremes, *window or (-np.inf, np.inf)).tolist()
    if plan.method == "ct" and window:
        _check_fit(number, extremes, window, plan.modality)
    channel = _Channel(values, (low, high), _step(values, window), None)
    match plan.method:
        case "ct" | "none":
            return channel._replace(scaling=(plan.mean, plan.std))
        case "window" if window:
            return channel._replace(scaling=(window[0], window[1] - window[0] or 1))
        case "robust":
            offset, spread = np.ravel(Rule("robust").fit([Volume(values[None])])).tolist()
            return channel._replace(scaling=(offset, spread or 1))
        case "cropped" | "nonzero":
            return _within_nonzero(channel, scan, number, plan.method == "nonzero")
    return channel


def _check_fit(number: int, extremes: list[float], window: Range, modality: str) -> None:
    """Refuse a scan that the other scans' window would turn white, or whose zero is not water."""
    low, high = extremes
    is_shifted = modality == "CT" and window[0] < 0 <= low and high > _BONE
    if low < high and (low >= window[1] or is_shifted):
        raise InputError(
            f"channel {number} spans {low:g} to {high:g}, but the plan is for {window[0]:g} to "
            f"{window[1]:g}: save it in the units and the order of the others, or exclude it"
        )


def _within_nonzero(channel: _Channel, scan: RawScan, number: int, zero_outside: bool) -> _Channel:
    """Z-scores within the non-zero region or its box. If that is flat, the whole scan tells."""
    from scipy.ndimage import binary_fill_holes  # a quarter of a second to import

    is_inside, padding = scan.nonzero(number), scan.channels[number].padding
    box = box_around(is_inside)
    if box is None:
        return channel
    is_inside[box] = binary_fill_holes(is_inside[box]) if zero_outside else True
    if padding is not None:
        is_inside &= channel.values > padding
    parts = (plane[inside] for plane, inside in zip(channel.values, is_inside, strict=True))
    moments = [Moments.of(part.clip(*channel.range)) for part in parts if part.size]
    scaling = _standard_scores(moments)
    if scaling is None or not zero_outside:
        return channel._replace(scaling=scaling)

    (mean, deviation), step = scaling, channel.step
    if step is not None:
        step /= 2 ** max(math.ceil(math.log2(_LEVELS_PER_DEVIATION * step / deviation)), 0)
        mean = round(mean / step) * step
    centred = np.where(is_inside, channel.values - np.float32(mean), np.float32(0))
    low, high = channel.range
    return _Channel(centred, (low - mean, high - mean), step, (0, deviation))


def _standard_scores(parts: list[Moments]) -> tuple[float, float] | None:
    """The mean and the deviation, unless all values are equal but for rounding."""
    if not parts:
        return None
    moments = Moments.pooled(parts)
    if moments.deviation <= 1e-7 * abs(moments.mean):
        return None
    return moments.mean, moments.deviation


def _step(values: Array, window: Range | None) -> float | None:
    """The step between a channel's values: 1 if they stay whole numbers under the window."""
    parts = [np.array(window or ()), *(values if values.dtype.kind == "f" else ())]
    return 1.0 if all(np.array_equal(part, np.rint(part)) for part in parts) else None
