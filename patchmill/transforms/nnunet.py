"""The steps in which nnU-Net's augmentation differs from batchgenerators' of the same name.

`recipes.nnunet` and the translation of a trainer's own transforms are both made of these.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import NamedTuple

import numpy as np
import scipy

from patchmill.engine import stencils
from patchmill.engine.draft import Draft
from patchmill.engine.field import Field
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.transforms.base import as_tuples
from patchmill.transforms.intensity.blur import (
    GaussianBlurTransform,
    SimulateLowResolutionTransform,
)
from patchmill.transforms.intensity.tones import BrightnessMultiplicativeTransform
from patchmill.transforms.spatial.warps import Deformation, SpatialTransform, Warp
from patchmill.utils.axes import slice_axis
from patchmill.utils.seeds import Seed, factors_around_one, new_seeds, uniforms
from patchmill.utils.settings import NonNegativeRange, Probability
from patchmill.utils.types import Array, Shape

WITHIN_SLICES = {"plane": (1, 2), "axis_order": "zyx", "angle_x": (-math.pi, math.pi)}

_THICK = 3
_NUDGE = 2**-11
_CELLS_PER_SIGMA, _LEAST_CELLS = 2.5, 8


def is_flat(size: Sequence[int], depth_axis: int = 0) -> bool:
    """Whether nnU-Net augments a patch of this size slice by slice."""
    return len(size) == 3 and max(size) > _THICK * size[depth_axis]


class PeriodicElastic(NamedTuple):
    """Smoothed noise that wraps around the patch, with settings for each axis that it moves."""

    scales: tuple[float, ...]
    """The filter's sigma, as a share of that axis's side."""
    magnitudes: tuple[float, ...]
    """The largest displacement in voxels, before the mean is taken off."""
    seed: int

    def field(self, shape: Shape, axes: Shape) -> Field:
        """The displacements within and along `axes`."""
        sides = [shape[axis] for axis in axes]
        sigmas = [scale * side for scale, side in zip(self.scales, sides, strict=False)]
        cell = max(min(sigmas) / _CELLS_PER_SIGMA, 1)
        cells = [min(max(math.ceil(side / cell), _LEAST_CELLS), side) for side in sides]
        rng, components = np.random.default_rng(self.seed), []
        for sigma, magnitude in zip(sigmas, self.magnitudes, strict=False):
            noise = rng.standard_normal(cells, np.float32)
            components.append(magnitude * _smooth_periodically(noise, np.divide(sigma, sides)))

        controls = np.pad(components, [(0, 0), *[(1, 2)] * len(axes)], "wrap").astype(np.float32)
        controls = np.expand_dims(controls, [1 + axis for axis in range(3) if axis not in axes])
        steps = np.zeros(3)
        steps[list(axes)] = np.divide(cells, sides)
        basis = np.eye(len(shape))[:, axes]
        largest = float(np.abs(controls).max())
        return Field(controls, basis, (1.0, 1.0, 1.0), tuple(steps.tolist()), largest)


def _smooth_periodically(noise: Array, sigmas: Array) -> Array:
    """A B-spline's controls for the filtered noise, scaled to a peak of 1 and then centred.

    The sigmas are shares of the sides.
    """
    spectrum, spline_response = scipy.fft.fftn(noise), np.ones(())
    frequencies = np.ix_(*map(scipy.fft.fftfreq, noise.shape))
    for frequency, count, sigma in zip(frequencies, noise.shape, sigmas, strict=True):
        spectrum *= np.exp(-2 * (np.pi * sigma * count * frequency) ** 2)
        spline_response = spline_response * (2 + np.cos(2 * np.pi * frequency)) / 3
    peak = np.abs(scipy.fft.ifftn(spectrum).real).max()
    controls: Array = scipy.fft.ifftn(spectrum / spline_response).real / peak
    controls -= controls.mean()
    return controls


@dataclass(repr=False)
class NnUNetSpatialTransform(SpatialTransform):
    """nnU-Net's warp, which keeps within the slices of a flat patch.

    Its settings are for slices along the first axis. If a batch's `axes` put them elsewhere, it
    judges the patch anew. Scales stretch the patch's axes, and not the scan's.

    Parameters
    ----------
    uniform_scale
        Whether all of the range `scale` is equally likely.
    deformation_magnitude
        The range of an elastic deformation's largest displacement, in voxels. If it is given,
        `alpha` and `sigma` are unused.
    deformation_scale, p_shared_deformation_scale
        The range of that deformation's sigma as a share of the patch's side, and the probability
        that all axes have the same share.
    """

    _: KW_ONLY
    uniform_scale: bool = False
    deformation_magnitude: NonNegativeRange | None = None
    deformation_scale: NonNegativeRange = (0, 0.2)
    p_shared_deformation_scale: Probability = 0

    def process(self, draft: Draft, seed: Seed) -> None:
        step, size = copy.copy(self), self.patch_size or ()
        if len(size) == 3:
            has_thick_slices = is_flat(size, slice_axis(draft.batch.get("axes")))
            if has_thick_slices and not is_flat(size):
                step.__dict__.update(WITHIN_SLICES)
            elif is_flat(size) and not has_thick_slices:
                step.__dict__.update(plane=None, axis_order=None, angle_x=self.angle_y)
        SpatialTransform.process(step, draft, seed)

    def draws(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> Sequence[Warp]:
        axes = list(self._axes(shapes[0]))
        return [_nudged(rng, warp, axes) for warp in super().draws(rng, shapes)]

    def _draw_factors(self, rng: np.random.Generator, size: Shape) -> Array:
        if self.uniform_scale:
            return uniforms(rng, self.scale, size)
        return super()._draw_factors(rng, size)

    def _scale(self, linears: Array, axes: Shape, scales: Array) -> None:
        linears[:, :, axes] *= scales[:, None]

    def _draw_deformations(self, rng: np.random.Generator, count: int) -> Sequence[Deformation]:
        if self.deformation_magnitude is None:
            return super()._draw_deformations(rng, count)
        scales = uniforms(rng, self.deformation_scale, (count, 3))
        is_shared = rng.random((count, 1)) < self.p_shared_deformation_scale
        scales = np.where(is_shared, scales[:, :1], scales)
        magnitudes = uniforms(rng, self.deformation_magnitude, (count, 3))
        parts = as_tuples(scales), as_tuples(magnitudes), new_seeds(rng, count)
        return list(map(PeriodicElastic, *parts))

    def _draw_centres(self, rng: np.random.Generator, shapes: Array, is_warped: Array) -> Array:
        centres = super()._draw_centres(rng, shapes, is_warped)
        if self.random_crop or not self.patch_size:
            return centres
        # Where a crop cannot be centred, nnU-Net rounds each half down.
        sizes = np.array(self.patch_size)
        return np.where(is_warped, centres, shapes // 2 - sizes // 2 + (sizes - 1) / 2)


def _nudged(rng: np.random.Generator, warp: Warp, axes: list[int]) -> Warp:
    """Along an axis that a warp leaves alone, all positions may lie halfway between two voxels.

    The vote between their labels must then not always go to the same side.
    """
    if warp.scales or all(warp.angles or ()):
        return warp
    centre = np.array(warp.centre)
    centre[axes] += rng.choice([-_NUDGE, _NUDGE])
    return warp._replace(centre=tuple(centre.tolist()))


@dataclass(repr=False)
class NnUNetBlurTransform(GaussianBlurTransform):
    """nnU-Net's blur, which is cut off at three sigmas and mirrors about the outermost voxels."""

    def change_channel(
        self, source: Array, out: Array, value: tuple[float, ...], channel: int
    ) -> None:
        filters = [
            stencils.gaussian(size, sigma, "reflect", radius=int(3 * sigma + 0.25))
            for size, sigma in zip(source.shape, value, strict=True)
        ]
        apply_stencils(source, filters, out)


@dataclass(repr=False)
class NnUNetBrightnessTransform(BrightnessMultiplicativeTransform):
    """nnU-Net's brightness, whose factors lie under and over 1 equally often."""

    def draw_numbers(self, rng: np.random.Generator, count: int) -> Array:
        return factors_around_one(rng, self.multiplier_range, count)


@dataclass(repr=False)
class NnUNetLowResolutionTransform(SimulateLowResolutionTransform):
    """nnU-Net's loss of resolution, which keeps all slices of a flat patch."""

    def process(self, draft: Draft, seed: Seed) -> None:
        step, shape = copy.copy(self), draft.shapes(self.data_key)[0]
        if len(shape) == 3 and is_flat(shape, axis := slice_axis(draft.batch.get("axes"))):
            step.ignore_axes = (axis,)
        SimulateLowResolutionTransform.process(step, draft, seed)
