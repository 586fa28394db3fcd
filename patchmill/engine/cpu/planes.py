"""Warp the planes of a batch, with the regions that they read worked out for all at once."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from patchmill.engine.cpu.render import TAPS, tiebreak_code
from patchmill.engine.cpu.route import OUTLINE_MARGIN
from patchmill.engine.cpu.window import axis_borders, is_whole_plane_ready, ready_plane
from patchmill.engine.kernels.copy import suits_kernels
from patchmill.engine.kernels.fields import NO_FIELD, DenseField
from patchmill.engine.kernels.planes import warp_plane
from patchmill.engine.plan import Sampling
from patchmill.engine.plans import Plans
from patchmill.engine.stack import Stack, shapes_of
from patchmill.utils.regions import Outline, Region, bounds_of
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_AS_STACK = 0, 2, 1

_Job = Callable[[], None]


class _Footprint(NamedTuple):
    """What a plan reads of its input, and whether it reads nothing beyond."""

    region: Region
    outline: Outline
    is_inside: bool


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
        lower, upper = bounds_of(outlines)
        is_inside = ((lower >= 0) & (upper <= sizes - 1)).all(axis=1).tolist()
        # Unlike `clip`, these two leave no NaN.
        ends = np.fmin(np.fmax([np.ceil(lower), np.floor(upper) + 1], 0), sizes)
        starts, stops = ends.astype(int).tolist()
        regions = [tuple(map(slice, *own)) for own in zip(starts, stops, strict=True)]
        return list(map(_Footprint, regions, outlines, is_inside))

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
        traits, jobs = self._plans.traits, {}
        for sample in samples if suits_kernels(out) else ():
            sampling = traits[sample].sampling(kind)
            if not traits[sample].exact and sampling.order < 3:
                job = self._set_up(sample, volumes[sample], sampling, out[sample])
                if job is not None:
                    jobs[sample] = job
        for job in jobs.values():
            job()
        return list(jobs)

    def _set_up(self, sample: int, volume: Volume, sampling: Sampling, out: Array) -> _Job | None:
        plane, matrix = volume.in_memory, self._plans.matrices[sample]
        if plane is not None:
            if is_whole_plane_ready(plane, sampling):
                # In a stack, the next sample's plane follows this one.
                is_stacked = isinstance(self._volumes, Stack) and plane.flags.c_contiguous
                following = plane.size if is_stacked and plane.size <= 4 * out.size else 0
                shape = plane.shape[1:]
                warp = self._kernel(sample, volume, shape, matrix, sampling, out, following)
                return lambda: warp(plane)
            if needs_rim(sampling) and volume.rescaling is None and plane.size <= 4 * out.size:
                matrix, inner = within_rim(matrix, sampling)
                shape = plane.shape[1] + 2, plane.shape[2] + 2
                warp = self._kernel(sample, volume, shape, matrix, inner, out)
                return lambda: warp(with_rim(plane, sampling.fill, out.dtype))

        footprint = self._footprints[sample]
        if sampling.mode != "constant" and not footprint.is_inside:
            return None
        region = volume.support(footprint.region) if sampling.fill == 0 else footprint.region
        if region is None:
            return lambda: out.fill(0)
        rows, columns = region
        shape = rows.stop - rows.start, columns.stop - columns.start
        if min(shape) < 2:
            return None
        matrix = matrix.copy()
        matrix[0, 2] -= rows.start
        matrix[1, 2] -= columns.start
        # Beyond the region lies only what the fill stands for.
        constant = Sampling(sampling.order, "constant", sampling.fill, sampling.tiebreak)
        warp = self._kernel(sample, volume, shape, matrix, constant, out)
        return lambda: warp(ready_plane(volume.read_outlined(region, footprint.outline), out.dtype))

    def _kernel(
        self,
        sample: int,
        volume: Volume,
        shape: Shape,
        matrix: Array,
        sampling: Sampling,
        out: Array,
        following: int = 0,
    ) -> Callable[[Array], None]:
        """`warp_plane`, lacking only its source of a spatial shape."""
        order, mode = sampling.order, sampling.mode
        borders = axis_borders(shape[0], order, mode), axis_borders(shape[1], order, mode)
        field, fill, rescaling = (
            self._fields[sample],
            out.dtype.type(sampling.fill),
            volume.rescaling,
        )
        taps, tiebreak = TAPS[order], tiebreak_code(sampling)
        return lambda source: warp_plane(
            source, out, matrix, field, (0,), borders, fill, rescaling, taps, tiebreak, following
        )
