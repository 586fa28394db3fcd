"""Elastic deformation whose size follows the patch's."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import scipy

from patchmill.engine.field import Field
from patchmill.transforms.spatial.warps import SpatialTransform
from patchmill.utils.seeds import new_seeds, uniform, uniforms
from patchmill.utils.settings import NonNegativeRange, Range, Size
from patchmill.utils.types import Shape

_CELLS_PER_SIGMA, _LEAST_CELLS = 2, 12
# The largest displacement, as a share of sigma.
_MAGNITUDES = (1 / 8, 1 / 2)
# Controls that repeat beyond each end, so that the spline is periodic.
_MARGIN = 3


class RelativeElastic(NamedTuple):
    """Periodic noise under a Gaussian whose sigma is `scale` times each side of the patch."""

    scale: float
    seed: int

    def field(self, shape: Shape, axes: Shape) -> Field | None:
        """The displacements within and along `axes`, sampled on a coarse grid. Their mean is 0."""
        if not self.scale:
            return None
        enough = max(math.ceil(_CELLS_PER_SIGMA / self.scale), _LEAST_CELLS)
        cells = [min(enough, shape[axis]) if axis in axes else 1 for axis in range(3)]
        rng, grid = np.random.default_rng(self.seed), (1, 2, 3)
        spectrum = scipy.fft.rfftn(rng.standard_normal((len(axes), *cells), np.float32), axes=grid)
        waves = np.ix_(*(scipy.fft.fftfreq(count, 1 / count) for count in cells))
        waves = (*waves[:2], waves[2][..., : spectrum.shape[3]])
        for wave in waves:
            spectrum *= np.exp(-2 * (np.pi * self.scale * wave) ** 2, dtype=np.float32)
        peaks = np.abs(scipy.fft.irfftn(spectrum, cells, grid)).max(axis=grid)

        spectrum[:, 0, 0, 0] = 0
        for wave, count in zip(waves, cells, strict=True):
            # This undoes the smoothing of the cubic B-spline.
            spectrum *= (3 / (2 + np.cos(2 * np.pi * wave / count))).astype(np.float32)
        margins = [(_MARGIN, _MARGIN) if count > 1 else (0, 0) for count in cells]
        controls = np.pad(scipy.fft.irfftn(spectrum, cells, grid), [(0, 0), *margins], "wrap")

        basis = np.zeros((len(shape), len(axes)))
        for component, axis in enumerate(axes):
            magnitude = self.scale * shape[axis] * uniform(rng, _MAGNITUDES)
            basis[axis, component] = magnitude / peaks[component]
        step = tuple(cells[axis] / shape[axis] if axis in axes else 0.0 for axis in range(3))
        return Field(controls, basis, (float(_MARGIN),) * 3, step, float(np.abs(controls).max()))


@dataclass(repr=False)
class _FirstArguments:
    """Puts `deformation_scale` where batchgenerators has it among the positional arguments."""

    patch_size: Size | None
    patch_center_dist_from_border: float | tuple[float, ...] | None = 30
    do_elastic_deform: bool = True
    deformation_scale: NonNegativeRange = (0, 0.25)


@dataclass(repr=False)
class SpatialTransform_2(SpatialTransform, _FirstArguments):
    """`SpatialTransform` with a deformation whose size follows the patch's.

    Parameters
    ----------
    deformation_scale
        In place of `alpha` and `sigma`: the range of sigma, as a share of the patch's sides. The
        largest displacement is an eighth to a half of sigma.

    Examples
    --------
    >>> SpatialTransform_2((16, 16), random_crop=False)(data=np.ones((1, 1, 24, 24)))["data"].shape
    (1, 1, 16, 16)
    """

    alpha: ClassVar[Range]  # type: ignore[misc]
    sigma: ClassVar[Range]  # type: ignore[misc]

    def _draw_deformations(self, rng: np.random.Generator, count: int) -> list[RelativeElastic]:
        scales = uniforms(rng, self.deformation_scale, count).tolist()
        return list(map(RelativeElastic, scales, new_seeds(rng, count)))
