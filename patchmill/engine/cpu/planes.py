"""Warp the planes of a batch, with the regions that they read worked out for all at once."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from patchmill.engine.cpu.padding import clear
from patchmill.engine.cpu.render import TAPS, tiebreak_code
from patchmill.engine.cpu.route import OUTLINE_MARGIN
from patchmill.engine.cpu.window import axis_borders, is_whole_plane_ready, ready_plane
from patchmill.engine.kernels.copy import suits_kernels
from patchmill.engine.kernels.fields import NO_FIELD, DenseField
from patchmill.engine.kernels.footprints import cut_to_outlines
from patchmill.engine.kernels.planes import warp_plane
from patchmill.engine.plan import BorderMode, Order, Sampling
from patchmill.engine.plans import Plans
from patchmill.engine.stack import Stack, shapes_of
from patchmill.utils.regions import Outline, Region
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_AS_STACK = 0, 2, 1

_Job = Callable[[], None]
_Footprint = tuple[Region, Outline, bool, Array]
"""What a plan reads, whether that lies inside its input, and its matrix for that region alone."""


class _Taps(NamedTuple):
    """A sampling in the terms of the kernel."""

    fill: np.generic
    taps: Shape
    tiebreak: int | None


def needs_rim(sampling: Sampling) -> bool:
    """Whether the fill is blended with the outermost pixels, which kernels cannot do alone."""
    return sampling.mode == "grid-constant" and sampling.order == 1


def with_rim(planes: Array, fill: float, dtype: np.dtype) -> Array:
    """Planes within one pixel of the fill."""
    *leading, height, width = planes.shape
    rimmed = np.empty((*leading, height + 2, width + 2), dtype)
    rimmed[..., :: height + 1, :] = rimmed[..., :: width + 1] = fill
    rimmed[..., 1:-1, 1:-1] = planes
    return rimmed


def within_rim(matrices: Array, sampling: Sampling) -> tuple[Array, Sampling]:
    """The matrices and the sampling by which to read planes `with_rim`."""
    shifted = matrices.copy()
    shifted[..., :-1, -1] += 1
    return shifted, sampling._replace(mode="nearest")


class PlaneRenderer:
    """Renders the usual 2D warps: linear or nearest, on regions that need no padding."""

    def __init__(self, plans: Plans, volumes: Sequence[Volume]) -> None:
        self._plans, self._volumes = plans, volumes

    @functools.cached_property
    def _footprints(self) -> list[_Footprint]:
        outlines, sizes = self._plans.outlines(OUTLINE_MARGIN), np.array(shapes_of(self._volumes))
        matrices, spans = self._plans.matrices.copy(), np.empty((len(sizes), 5), int)
        cut_to_outlines(outlines, sizes, matrices, spans)
        rows = zip(spans.tolist(), outlines, matrices, strict=True)
        return [
            ((slice(top, bottom), slice(left, right)), outline, is_inside, matrix)
            for (top, bottom, left, right, is_inside), outline, matrix in rows
        ]

    @functools.cached_property
    def _fields(self) -> list[DenseField]:
        return [
            field.dense(_AS_STACK, _AS_STACK, (*traits.shape, 1)) if field else NO_FIELD
            for field, traits in zip(self._plans.fields, self._plans.traits, strict=True)
        ]

    def render(
        self, samples: list[int], volumes: Sequence[Volume], kind: str, out: Array
    ) -> list[int]:
        """Fill the usual ones among some samples of `out`, and return those.

        All are set up before any is warped: each warp leaves Python with a cold cache.
        """
        jobs, last = {}, None
        for sample in samples if suits_kernels(out) else ():
            traits = self._plans.traits[sample]
            # Neighbours mostly share their traits.
            if traits is not last:
                last, sampling = traits, traits.sampling(kind)
                taps = _taps_of(sampling, out.dtype)
            if not traits.exact and sampling.order < 3:
                job = self._set_up(sample, volumes[sample], sampling, taps, out[sample])
                if job is not None:
                    jobs[sample] = job
        for job in jobs.values():
            job()
        return list(jobs)

    def _set_up(
        self, sample: int, volume: Volume, sampling: Sampling, taps: _Taps, out: Array
    ) -> _Job | None:
        plane = volume.in_memory
        if plane is None:
            return self._set_up_region(sample, volume, sampling, taps, out)
        matrix, is_small = self._plans.matrices[sample], plane.size <= 4 * out.size
        if is_whole_plane_ready(plane, sampling):
            # In a stack, the next sample's plane follows this one.
            is_stacked = isinstance(self._volumes, Stack) and plane.flags.c_contiguous
            following = plane.size if is_stacked and is_small else 0
            borders = _borders(plane.shape[1], plane.shape[2], sampling.order, sampling.mode)
            arguments = self._arguments(sample, volume, matrix, borders, taps, following)
            return functools.partial(warp_plane, plane, out, *arguments)
        if needs_rim(sampling) and volume.rescaling is None and is_small:
            matrix, inner = within_rim(matrix, sampling)
            borders = _borders(plane.shape[1] + 2, plane.shape[2] + 2, inner.order, inner.mode)
            arguments = self._arguments(sample, volume, matrix, borders, taps)
            return lambda: warp_plane(with_rim(plane, sampling.fill, out.dtype), out, *arguments)
        return self._set_up_region(sample, volume, sampling, taps, out)

    def _set_up_region(
        self, sample: int, volume: Volume, sampling: Sampling, taps: _Taps, out: Array
    ) -> _Job | None:
        footprint, outline, is_inside, matrix = self._footprints[sample]
        if sampling.mode != "constant" and not is_inside:
            return None
        region = volume.support(footprint) if sampling.fill == 0 else footprint
        if region is None:
            return functools.partial(clear, out)
        rows, columns = region
        height, width = rows.stop - rows.start, columns.stop - columns.start
        if height < 2 or width < 2:
            return None
        if region != footprint:
            matrix = matrix.copy()
            matrix[0, 2] -= rows.start - footprint[0].start
            matrix[1, 2] -= columns.start - footprint[1].start
        # Beyond the region lies only what the fill stands for.
        borders = _borders(height, width, sampling.order, "constant")
        arguments = self._arguments(sample, volume, matrix, borders, taps)
        read, dtype = volume.read_outlined, out.dtype
        return lambda: warp_plane(ready_plane(read(region, outline), dtype), out, *arguments)

    def _arguments(
        self,
        sample: int,
        volume: Volume,
        matrix: Array,
        borders: tuple[Array, Array],
        taps: _Taps,
        following: int = 0,
    ) -> tuple[Any, ...]:
        """Those of `warp_plane` that follow its source and its output."""
        geometry = matrix, self._fields[sample], (0,), borders
        return *geometry, taps.fill, volume.rescaling, taps.taps, taps.tiebreak, following


def _borders(height: int, width: int, order: Order, mode: BorderMode) -> tuple[Array, Array]:
    return axis_borders(height, order, mode), axis_borders(width, order, mode)


@functools.lru_cache(256)
def _taps_of(sampling: Sampling, dtype: np.dtype) -> _Taps:
    return _Taps(dtype.type(sampling.fill), TAPS[sampling.order], tiebreak_code(sampling))
