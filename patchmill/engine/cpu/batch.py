"""Carry out the plans of a batch, with one call for all its samples where a kernel can."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from patchmill.engine.cpu.padding import PAD_MODES
from patchmill.engine.cpu.planes import PlaneRenderer, needs_rim, with_rim, within_rim
from patchmill.engine.cpu.render import TAPS, Routes, render, tiebreak_code
from patchmill.engine.cpu.window import MAX_OFFSET, axis_borders, is_whole_plane_ready
from patchmill.engine.kernels.copy import suits_kernels
from patchmill.engine.kernels.fields import NO_FIELD
from patchmill.engine.kernels.moves import PADDINGS, move_voxels
from patchmill.engine.kernels.planes import warp_planes
from patchmill.engine.plan import Sampling, Traits
from patchmill.engine.plans import Plans
from patchmill.engine.stack import SMALL_SAMPLE, copy_batch, stacked
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

# Larger samples are better off with `warp`, which fetches ahead along the rows that it reads.
_FITS_THE_CACHE = 2**18
_LONG_ROW_BYTES = 4096

Target = tuple[Sequence[Volume], str, Array]
"""One key of a batch: what it reads, its kind, and the C-contiguous array that it fills."""

Groups = dict[Traits, list[int]]
"""Each of the traits in a batch, and those of its samples that have no field."""


def group_by_traits(plans: Plans) -> Groups:
    """Find the samples that one call of a kernel may serve."""
    groups: Groups = {}
    last, members = None, list[int]()
    for sample, traits in enumerate(plans.traits):
        # Neighbours mostly share their traits, which take long to hash.
        if traits is not last:
            last, members = traits, groups.setdefault(traits, [])
        if plans.fields[sample] is None:
            members.append(sample)
    return groups


def render_batch(plans: Plans, groups: Groups, targets: Sequence[Target]) -> None:
    """Fill each target with what the plans show of its volumes."""
    count = len(plans.traits)
    done = [_render_groups(plans, groups, *target) for target in targets]
    if min(map(len, done)) == count:
        return

    first_volumes, _, first_out = targets[0]
    if first_out.ndim == 4:
        planes = PlaneRenderer(plans, first_volumes)
        for (volumes, kind, out), finished in zip(targets, done, strict=True):
            samples = [sample for sample in range(count) if sample not in finished]
            finished.update(planes.render(samples, volumes, kind, out))

    # One sample's keys follow each other, since they share its routes and its dense field.
    for sample in sorted(set(range(count)) - set.intersection(*done)):
        plan = plans[sample]
        routes: Routes = {}
        for (volumes, kind, out), finished in zip(targets, done, strict=True):
            if sample not in finished:
                sampling = plans.traits[sample].sampling(kind)
                render(volumes[sample], plan, sampling, out[sample], routes)


def _render_groups(
    plans: Plans, groups: Groups, volumes: Sequence[Volume], kind: str, out: Array
) -> set[int]:
    """Render the groups of samples that one call can serve, and return those samples."""
    finished: set[int] = set()
    sources = stacked(volumes) if len(out) > 1 and any(groups.values()) else None
    if sources is None:
        return finished
    for traits, samples in groups.items():
        kernel = _move if traits.exact else _warp
        if samples and kernel(
            sources, out, np.array(samples), plans.matrices, traits.sampling(kind)
        ):
            finished.update(samples)
    return finished


def _move(sources: Array, out: Array, samples: Array, matrices: Array, sampling: Sampling) -> bool:
    if out.itemsize > 8:
        return False
    # For large samples, `copy` is quicker on long rows, and transposes tile by tile.
    if out.size > SMALL_SAMPLE * len(out):
        has_long_rows = out.strides[-2] > _LONG_ROW_BYTES
        if has_long_rows or _crosses_rows(sources, matrices.take(samples, 0)):
            return False
    if sources.dtype != out.dtype or not _has_plain_offsets(sources):
        if sources[0].size > SMALL_SAMPLE:
            return False
        sources = _converted(sources, out.dtype)
    if out.ndim == 4:
        sources, out = sources[:, :, None], out[:, :, None]
    # Values are only moved, so all dtypes of one size share a kernel.
    padding, fill = _padding_as_bits(sampling, out.dtype)
    move_voxels(sources.view(fill.dtype), out.view(fill.dtype), samples, matrices, padding, fill)
    return True


@functools.lru_cache(256)
def _padding_as_bits(sampling: Sampling, dtype: np.dtype) -> tuple[int, np.generic]:
    fill = np.array([sampling.fill]).astype(dtype).view(f"u{dtype.itemsize}")
    return PADDINGS.index(PAD_MODES[sampling.mode]), fill[0]


def _warp(sources: Array, out: Array, samples: Array, matrices: Array, sampling: Sampling) -> bool:
    if out.ndim != 4 or sampling.order == 3 or not suits_kernels(out):
        return False
    if sources[0].size <= SMALL_SAMPLE:
        if needs_rim(sampling):
            sources = with_rim(sources, sampling.fill, out.dtype)
            matrices, sampling = within_rim(matrices, sampling)
        elif not (sources.flags.c_contiguous and suits_kernels(sources)):
            sources = _converted(sources, out.dtype)
    if not sources.flags.c_contiguous or sources[0].size > _FITS_THE_CACHE:
        return False
    if not is_whole_plane_ready(sources[0], sampling):
        return False
    height, width = [axis_borders(n, sampling.order, sampling.mode) for n in sources.shape[2:]]
    fill, taps = out.dtype.type(sampling.fill), TAPS[sampling.order]
    tiebreak = tiebreak_code(sampling)
    warp_planes(sources, out, samples, matrices, NO_FIELD, (height, width), fill, taps, tiebreak)
    return True


def _crosses_rows(sources: Array, matrices: Array) -> bool:
    keeps_last_axis = all(matrices[:, -2, -2].tolist())
    return sources.strides[-1] > min(sources.strides[2:]) or not keeps_last_axis


def _has_plain_offsets(array: Array) -> bool:
    """Whether, within a channel, all elements lie a 32-bit number of elements after the first."""
    if array.flags.c_contiguous:
        return array.flags.aligned and array.size <= MAX_OFFSET
    sides, strides = array.shape[2:], array.strides[2:]
    is_even = all(step >= 0 and step % array.itemsize == 0 for step in array.strides)
    return array.flags.aligned and is_even and sum(map(operator.mul, sides, strides)) <= MAX_OFFSET


def _converted(sources: Array, dtype: np.dtype) -> Array:
    converted = np.empty(sources.shape, dtype)
    copy_batch(sources, converted)
    return converted
