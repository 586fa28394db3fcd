"""Warp the planes of a batch, with the regions that they read worked out for all at once."""

import numpy as np

from patchmill.engine.cpu.render import TAPS, tiebreak_code
from patchmill.engine.cpu.route import OUTLINE_MARGIN
from patchmill.engine.cpu.window import axis_borders, is_whole_plane_ready, ready_plane
from patchmill.engine.kernels.copy import suits_kernels
from patchmill.engine.kernels.fields import NO_FIELD, DenseField
from patchmill.engine.kernels.planes import warp_plane
from patchmill.engine.plan import BorderMode, Sampling
from patchmill.engine.plans import Plans
from patchmill.utils.regions import Region, bounds_of
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

_AS_STACK = 0, 2, 1


class PlaneRenderer:
    """Renders the usual 2D warps: linear or nearest, of a source that needs no padding."""

    def __init__(self, plans: Plans, shapes: list[Shape]) -> None:
        self._plans, self._outlines = plans, plans.outlines(OUTLINE_MARGIN)
        lower, upper = bounds_of(self._outlines)
        sizes = np.array(shapes)
        self._is_inside = ((lower >= 0) & (upper <= sizes - 1)).all(axis=1).tolist()
        ends = np.stack([np.ceil(lower), np.floor(upper) + 1])
        starts, stops = np.fmin(np.fmax(ends, 0), sizes).astype(int).tolist()
        self._regions = [tuple(map(slice, *own)) for own in zip(starts, stops, strict=True)]
        self._last_field = -1, NO_FIELD

    def render(self, sample: int, volume: Volume, sampling: Sampling, out: Array) -> bool:
        """Fill `out` with what a sample's plan shows of a volume. False if that is not usual."""
        if sampling.order == 3 or self._plans.traits[sample].exact or not suits_kernels(out):
            return False
        if volume.in_memory is not None and is_whole_plane_ready(volume.in_memory, sampling):
            matrix = self._plans.matrices[sample]
            self._warp(sample, volume.in_memory, matrix, volume.rescaling, sampling, out)
            return True
        if sampling.mode != "constant" and not self._is_inside[sample]:
            return False

        region: Region | None = self._regions[sample]
        if sampling.fill == 0:
            region = volume.support(self._regions[sample])
        if region is None:
            out[...] = 0
            return True
        rows, columns = region
        if rows.stop - rows.start < 2 or columns.stop - columns.start < 2:
            return False
        source = ready_plane(volume.read_outlined(region, self._outlines[sample]), out.dtype)
        matrix = self._plans.matrices[sample].copy()
        matrix[0, 2] -= rows.start
        matrix[1, 2] -= columns.start
        # Beyond the region lies only what the fill stands for.
        self._warp(sample, source, matrix, volume.rescaling, sampling, out, "constant")
        return True

    def _warp(
        self,
        sample: int,
        source: Array,
        matrix: Array,
        rescaling: Array | None,
        sampling: Sampling,
        out: Array,
        mode: BorderMode | None = None,
    ) -> None:
        order, mode = sampling.order, mode or sampling.mode
        _, height, width = source.shape
        borders = axis_borders(height, order, mode), axis_borders(width, order, mode)
        field, fill = self._field(sample), out.dtype.type(sampling.fill)
        tiebreak = tiebreak_code(sampling)
        warp_plane(source, out, matrix, field, borders, fill, rescaling, TAPS[order], tiebreak, 0)

    def _field(self, sample: int) -> DenseField:
        """A sample's keys follow each other, and share its field."""
        field = self._plans.fields[sample]
        if field is None:
            return NO_FIELD
        if self._last_field[0] != sample:
            shape = (*self._plans.traits[sample].shape, 1)
            self._last_field = sample, field.dense(_AS_STACK, _AS_STACK, shape)
        return self._last_field[1]
