"""The ways in which a block can be cut from a clip, and which of them fit."""

import itertools
import math
import warnings
from typing import NamedTuple

from patchmill.datasets.video.config import Config
from patchmill.utils.errors import InputError
from patchmill.utils.settings import Range
from patchmill.utils.types import Shape

WITHIN, ACROSS, SHIFT = range(3)


class Cut(NamedTuple):
    """One way to cut. `axis` of (t, y, x) becomes time, and is reduced by `step`."""

    kind: int
    block: Shape
    """The size of what is read, in voxels of the resized and reduced clip."""
    scale: float = 1
    axis: int = 0
    step: int = 1
    velocity: tuple[Range, ...] = ()
    """For a pan, the range along y and along x. Whole-pixel pans have a cut for each velocity."""

    @property
    def jump(self) -> int:
        """By how much the clip's time is reduced."""
        return self.step if self.axis == 0 else 1

    @property
    def extent(self) -> Shape:
        """The size of what is read, in the clip's own voxels."""
        plane = [math.ceil(side / self.scale - 1e-9) for side in self.block[1:]]
        return (self.block[0] * self.jump, *plane)

    def fits(self, shape: Shape) -> bool:
        """Whether a clip of (F, H, W) is large enough."""
        return all(needed <= size for needed, size in zip(self.extent, shape, strict=True))


def feasible_cuts(cf: Config, shape: Shape) -> dict[Cut, float]:
    """Each cut that fits a clip of (F, H, W), and its weight."""
    within, across, shift = (kind.probability for kind in (cf.within, cf.across, cf.shift))
    across_cuts = _fitting(_across(cf, shape), shape) if across else {}
    if across and not across_cuts:
        warnings.warn(
            f"no across block fits a clip of {shape}: making within blocks instead", stacklevel=3
        )
        within, across = within + across, 0
    groups = [(across, across_cuts)]
    if within:
        groups.append((within, _required("within", _within(cf), shape)))
    if shift:
        share = cf.shift.prob_for_across
        if share == 1:
            sideways = _required("shift", _pans_across(cf), shape)
        else:
            sideways = _fitting(_pans_across(cf), shape)
            share = share if sideways else 0
        groups.append((shift * share, sideways))
        if share < 1:
            groups.append((shift * (1 - share), _required("shift", _pans(cf, shape), shape)))
    weights: dict[Cut, float] = {}
    for probability, cuts in groups:
        if probability:
            total = sum(cuts.values())
            weights |= {cut: probability * weight / total for cut, weight in cuts.items()}
    return weights


def _fitting(cuts: dict[Cut, float], shape: Shape) -> dict[Cut, float]:
    return {cut: weight for cut, weight in cuts.items() if weight and cut.fits(shape)}


def _required(name: str, cuts: dict[Cut, float], shape: Shape) -> dict[Cut, float]:
    if not (fitting := _fitting(cuts, shape)):
        least = min((cut.extent for cut in cuts), key=math.prod)
        raise InputError(
            f"{name} blocks need a clip of {least} frames, rows and columns at least, but it has "
            f"{shape}: use smaller crops, or set that kind's probability to 0"
        )
    return fitting


def _within(cf: Config) -> dict[Cut, float]:
    options = itertools.product(cf.spatial_resize_options, cf.temporal_jump_options)
    return {Cut(WITHIN, cf.patch_size, scale, 0, jump): scale**2 / jump for scale, jump in options}


def _axes(cf: Config) -> list[tuple[int, float]]:
    return [(1, cf.across.prob_ver_new_z), (2, cf.across.prob_hor_new_z)]


def block_size(cf: Config, time_axis: int, step: int = 1) -> Shape:
    """The size of a block in which one of (t, y, x) plays time, with `step` voxels a frame."""
    size = [cf.crop_size_spatial] * 3
    size[time_axis] = cf.crop_size_temporal * step
    return tuple(size)


def _across(cf: Config, shape: Shape) -> dict[Cut, float]:
    low, high = cf.across.new_z_sample_range
    most = (min(shape[1:]) - 1) // cf.crop_size_temporal
    steps = range(max(min(low, most), 1), min(high, most) + 1)
    options = itertools.product(cf.spatial_resize_options, steps, _axes(cf))
    return {
        Cut(ACROSS, block_size(cf, axis, step), scale, axis, step): weight * scale**2
        for scale, step, (axis, weight) in options
    }


def _pan(cf: Config, axis: int, velocity: tuple[Range, ...]) -> Cut:
    frames, *plane = block_size(cf, axis)
    if cf.shift.valid:
        margins = [math.ceil(frames * max(map(abs, ends))) for ends in velocity]
        plane = [side + margin for side, margin in zip(plane, margins, strict=True)]
    return Cut(SHIFT, (1, *plane), 1, axis, 1, velocity)


def _pans_across(cf: Config) -> dict[Cut, float]:
    return {
        _pan(cf, axis, tuple((sign, sign) if a == axis else (0, 0) for a in (1, 2))): weight
        for (axis, weight), sign in itertools.product(_axes(cf), (-1, 1))
    }


def _pans(cf: Config, shape: Shape) -> dict[Cut, float]:
    wanted = (cf.shift.range_ver, cf.shift.range_hor)
    frames = cf.crop_size_temporal
    side = cf.crop_size_spatial
    limits = [max((size - side - 1) // frames, 0) for size in shape[1:]]
    ranges = tuple(
        (min(max(a, -n), n), min(max(b, -n), n)) for (a, b), n in zip(wanted, limits, strict=True)
    )
    options = [ranges]
    if cf.shift.entire_pixels:
        whole = (
            [(v, v) for v in range(math.ceil(low), math.floor(high) + 1)] for low, high in ranges
        )
        options = list(itertools.product(*whole))
    if not (options := [velocity for velocity in options if any(map(any, velocity))]):
        raise InputError(
            f"shift's range_ver and range_hor, {wanted}, allow only (0, 0) in frames of "
            f"{shape[1:]}: a pan of one pixel a frame needs a side of {side + frames + 1}"
        )
    if ranges != wanted:
        warnings.warn(f"frames of {shape[1:]} limit shift's velocities to {ranges}", stacklevel=4)
    return {_pan(cf, 0, velocity): 1.0 for velocity in options}
