"""Resample and normalise a scan's channels by a plan."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from patchmill.engine.plan import Order
from patchmill.engine.regrid import grid_plan, resample_planes
from patchmill.readers.medical.grids import with_nearest_thick_slices
from patchmill.readers.medical.raw import RawScan, box_around
from patchmill.utils.choices import Interpolation
from patchmill.utils.distributions import Moments
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.normalisation import FAR_FROM_ZERO, Rule, counted_from
from patchmill.utils.settings import Range
from patchmill.utils.store.plan import ChannelPlan, PreparationPlan
from patchmill.utils.store.quantisation import Levels, choose_levels, require_finite
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_ORDERS: dict[Interpolation, Order] = {"linear": 1, "cubic": 3}
# The mean of a non-zero region is rounded to a level, so that all outside it is exactly zero.
_LEVELS_PER_DEVIATION = 256
# A scan that reaches this many Hounsfield units, and has no negative ones, was shifted by 1024.
_BONE = 1000
# A voxel that lies half within a region belongs to it, however the weights are rounded.
_HALF = 0.499
_ROUNDING_OF_SUMS = 1e-14


class _Channel(NamedTuple):
    """A channel's values in their source's units, and what normalises them."""

    values: Array
    range: tuple[float, float]
    step: float | None
    padding: float | None
    scaling: tuple[float, float] | None = None
    """Offset and spread, or None if the resampled values are to be z-scored."""
    region: Array | None = None
    """Outside it, the result is zero."""

    def centred(self, origin: float) -> "_Channel":
        """The same channel in float32, with its values counted from the level nearest `origin`."""
        if self.step is not None:
            origin = round(origin / self.step) * self.step
        low, high = self.range
        return self._replace(
            values=counted_from(origin, self.values),
            range=(low - origin, high - origin),
            padding=None if self.padding is None else self.padding - origin,
            scaling=self.scaling and (self.scaling[0] - origin, self.scaling[1]),
        )


def normalised_channels(scan: RawScan, target: Grid, plan: PreparationPlan) -> Volume:
    """Only a slab of the result is held as floats. Values keep their units until it is rescaled."""
    channels = [_near_zero(_prepared(scan, n, own)) for n, own in enumerate(plan.channels)]
    is_exact = all(grid_plan(image.grid, target).exact for image in scan.channels)
    ranges, steps = [own.range for own in channels], [own.step for own in channels]
    all_levels = choose_levels(ranges, steps, is_interpolated=not is_exact)

    stored = np.empty((len(channels), *target.size[::-1]), np.int16 if all_levels else np.float32)
    rescaling = []
    for number, (channel, image) in enumerate(zip(channels, scan.channels, strict=True)):
        levels = all_levels[number] if all_levels else Levels(1.0, 0.0)
        moments = []
        planes = _resampled(channel, image.grid, target, plan.interpolation)
        for plane, out in zip(planes, stored[number], strict=True):
            is_measured = ... if channel.padding is None else plane > channel.padding + 0.5
            # This applies the window, and cuts back the overshoot of splines.
            plane.clip(*channel.range, out=plane)
            if channel.scaling is None and (measured := plane[is_measured]).size:
                moments.append(Moments.of(measured))
            out[...] = levels.quantise(plane) if all_levels else plane
        offset, spread = channel.scaling or _standard_scores(moments) or (channel.range[0], 1)
        rescaling.append((levels.step / spread, (levels.origin - offset) / spread))
    return Volume(stored.transpose(0, 2, 3, 1), np.array(rescaling, np.float32))


def _resampled(
    channel: _Channel, source: Grid, target: Grid, interpolation: Interpolation
) -> Iterator[Array]:
    def planes_of(values: Array, order: Order) -> Iterator[Array]:
        grid = source
        if interpolation == "cubic":
            values, grid = with_nearest_thick_slices(values, source, target)
        return resample_planes(values, grid, target, order)

    planes = planes_of(channel.values, _ORDERS[interpolation])
    if channel.region is None or grid_plan(source, target).exact:
        yield from planes
        return
    for plane, share in zip(planes, planes_of(channel.region.view(np.uint8), 1), strict=True):
        plane[share < _HALF] = 0
        yield plane


def _near_zero(channel: _Channel) -> _Channel:
    """Resampling and batches are float32, which has too few levels far from zero."""
    low, high = channel.range
    offset, spread = channel.scaling or (low, high - low)
    return channel.centred(offset) if 0 < FAR_FROM_ZERO * spread < abs(offset) else channel


def _prepared(scan: RawScan, number: int, plan: ChannelPlan) -> _Channel:
    image, window = scan.channels[number], plan.window
    extremes = [float(image.values.min()), float(image.values.max())]
    require_finite(extremes)
    low, high = np.clip(extremes, *window or (-np.inf, np.inf)).tolist()
    channel = _Channel(image.values, (low, high), _step(image.values, window), image.padding)
    match plan.method:
        case "ct" if window:
            _check_fit(number, extremes, window, plan.modality)
            return _clipped(channel, extremes)._replace(scaling=(plan.mean, plan.std))
        case "ct" | "none":
            return channel._replace(scaling=(plan.mean, plan.std))
        case "window" if window:
            return channel._replace(scaling=(window[0], window[1] - window[0] or 1))
        case "robust":
            offset, spread = np.ravel(Rule("robust").fit([Volume(image.values[None])])).tolist()
            return channel._replace(scaling=(offset, spread or 1))
        case "cropped" | "nonzero":
            return _within_nonzero(channel, scan.nonzero(number), plan.method == "nonzero")
    return channel


def _clipped(channel: _Channel, extremes: list[float]) -> _Channel:
    """Clipped before it is resampled, as in nnU-Net, so that air and bone do not spread."""
    low, high = channel.range
    if [low, high] == extremes or low == high:
        return channel
    dtype = channel.values.dtype
    if channel.step is None:
        dtype = np.promote_types(dtype, np.float32)
    return channel._replace(values=channel.values.clip(dtype.type(low), dtype.type(high)))


def _check_fit(number: int, extremes: list[float], window: Range, modality: str) -> None:
    """Refuse a scan that the other scans' window would turn white, or whose zero is not water."""
    low, high = extremes
    is_shifted = modality == "CT" and window[0] < 0 <= low and high > _BONE
    if low < high and (low >= window[1] or is_shifted):
        raise InputError(
            f"channel {number} spans {low:g} to {high:g}, but the plan is for {window[0]:g} to "
            f"{window[1]:g}: save it in the units and the order of the others, or exclude it"
        )


def _within_nonzero(channel: _Channel, is_inside: Array, zero_outside: bool) -> _Channel:
    """Z-scores within the non-zero region or its box. If that is flat, the whole scan tells."""
    from scipy.ndimage import binary_fill_holes  # a quarter of a second to import

    box = box_around(is_inside)
    if box is None:
        return channel
    is_inside[box] = binary_fill_holes(is_inside[box]) if zero_outside else True
    if channel.padding is not None:
        is_inside &= channel.values > channel.padding
    parts = (plane[inside] for plane, inside in zip(channel.values, is_inside, strict=True))
    moments = [Moments.of(part.clip(*channel.range)) for part in parts if part.size]
    scaling = _standard_scores(moments, channel.values.dtype)
    if scaling is None or not zero_outside:
        return channel._replace(scaling=scaling)

    mean, deviation = scaling
    if channel.step is not None:
        halvings = math.ceil(math.log2(_LEVELS_PER_DEVIATION * channel.step / deviation))
        channel = channel._replace(step=channel.step / 2 ** max(halvings, 0))
    channel = channel.centred(mean)
    channel.values[~is_inside] = 0
    low, high = np.clip([channel.values.min(), channel.values.max()], *channel.range).tolist()
    return channel._replace(range=(low, high), scaling=(0, deviation), region=is_inside)


def _standard_scores(
    parts: list[Moments], dtype: DTypeLike = np.float32
) -> tuple[float, float] | None:
    """The mean and the deviation, unless all values are equal but for the rounding of `dtype`."""
    if not parts:
        return None
    moments = Moments.pooled(parts)
    rounding = max(float(np.finfo(np.promote_types(dtype, np.float32)).eps), _ROUNDING_OF_SUMS)
    if moments.deviation <= rounding * abs(moments.mean):
        return None
    return moments.mean, moments.deviation


def _step(values: Array, window: Range | None) -> float | None:
    """The step between a channel's values: 1 if they stay whole numbers under the window."""
    parts = [np.array(window or ())]
    if values.dtype.kind == "f":
        parts.extend(values)
    return 1.0 if all(np.array_equal(part, np.rint(part)) for part in parts) else None
