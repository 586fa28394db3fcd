"""Warps within one plane, which treat all slices of a volume alike."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field as Bounds

from patchmill.engine.field import Field
from patchmill.engine.plan import BORDER_MODES, PadMode, Plan, Resampling, Sampling, Traits
from patchmill.engine.plans import Plans, times
from patchmill.transforms.spatial.base import InPlane, VectorisedTransform
from patchmill.transforms.spatial.warps import in_voxels, rotations
from patchmill.utils.seeds import below, new_seed, uniform
from patchmill.utils.settings import (
    NonNegative,
    NonNegativeRange,
    Ordered,
    Plane,
    PositiveRange,
    Probability,
    Range,
)
from patchmill.utils.types import Array, Shape

_Slant = Annotated[float, Bounds(gt=-90, lt=90)]


class Affine(NamedTuple):
    """Magnification and shift in pixels along (y, x), and angles in degrees."""

    zoom: tuple[float, ...]
    angle: float
    shear: float
    shift: tuple[float, ...]


@functools.cache
def planar_sampling(mode: PadMode, labels_follow_mode: bool = True) -> Resampling:
    """Linear images and nearest labels. Weights are 0 where pixels are invented."""
    border, zeros = BORDER_MODES[mode], BORDER_MODES["constant"]
    label = Sampling(0, border if labels_follow_mode else zeros, 0, "nearest")
    return Resampling(Sampling(1, border), label, True, Sampling(0, zeros))


@dataclass(repr=False)
class AffineTransform(InPlane[Affine], VectorisedTransform[Affine]):
    """Zoom, rotate, shear and shift about the centre, keeping the shape.

    Parameters
    ----------
    zoom
        Factors over 1 magnify.
    rotation, shear
        Degrees. Shearing moves x by tan(angle) · y.
    shift
        A fraction of each side, with a random sign.
    whole_pixels
        Zoom to a whole number of pixels, and crop what is too large at a random place.
    mode
        How new pixels are filled, as in `numpy.pad`. Labels get 0 unless they follow the mode.
    plane
        The axes of y and x. By default those that the batch's `axes` name, or else the last two.
    """

    zoom: PositiveRange = (1, 1)
    rotation: Range = (0, 0)
    shear: Annotated[tuple[_Slant, _Slant], Ordered] = (0, 0)
    shift: NonNegativeRange = (0, 0)
    whole_pixels: bool = False
    mode: PadMode = "reflect"
    labels_follow_mode: bool = True
    plane: Plane | None = None
    p_per_sample: Probability = 1
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> Affine | None:
        if rng.random() >= self.p_per_sample:
            return None
        zoom = uniform(rng, self.zoom)
        y, x = self.plane_in(shape)
        zoom_y, shift_y = self._draw_along(rng, shape[y], zoom)
        zoom_x, shift_x = self._draw_along(rng, shape[x], zoom)
        angle, shear = uniform(rng, self.rotation), uniform(rng, self.shear)
        return Affine((zoom_y, zoom_x), angle, shear, (shift_y, shift_x))

    def _draw_along(self, rng: np.random.Generator, side: int, zoom: float) -> tuple[float, float]:
        """The zoom and the shift along one side."""
        shift = math.copysign(side * uniform(rng, self.shift), rng.random() - 0.5)
        size = zoom * side
        if self.whole_pixels:
            size = max(int(size), 1)
            start = -below(rng, size - side + 1) if size > side else (side - size) // 2
            shift = round(shift) + start + (size - side) / 2
        return size / side, shift

    def plans(
        self, parameters: Sequence[Affine], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        y, x = plane = self.plane_in(shapes[0])
        zooms, angles, shears, shifts = map(np.array, zip(*parameters, strict=True))
        linears = rotations(np.radians(angles)[:, None], plane, len(shapes[0]))
        linears[:, :, y] -= np.tan(np.radians(shears))[:, None] * linears[:, :, x]
        linears = in_voxels(linears, spacings)
        linears[:, plane] /= zooms[:, :, None]
        centres = (np.array(shapes) - 1) / 2 - times(linears[:, :, plane], shifts)
        resampling = planar_sampling(self.mode, self.labels_follow_mode)
        traits = {shape: Traits(shape, resampling=resampling) for shape in set(shapes)}
        return Plans.about(centres, linears, [traits[shape] for shape in shapes])


@dataclass(repr=False)
class ThinPlateSplineTransform(InPlane[int]):
    """Move a `grid` × `grid` of points by up to `strength` of each side, and the plane with them.

    `mode` and `plane` are as in `AffineTransform`.
    """

    strength: NonNegative = 0.05
    grid: Annotated[int, Bounds(ge=2, le=12)] = 4
    mode: PadMode = "reflect"
    plane: Plane | None = None
    p_per_sample: Probability = 1
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> int | None:
        return new_seed(rng) if rng.random() < self.p_per_sample else None

    def plan(self, parameters: int, shape: Shape, spacing: Array | None) -> Plan:
        plane = sorted(self.plane_in(shape))
        shares = np.random.default_rng(parameters).uniform(-1, 1, (2, self.grid, self.grid))
        sides = np.reshape([shape[axis] for axis in plane], (2, 1, 1))
        field = Field.thin_plate(shares * self.strength * sides, shape, plane)
        centre = [(side - 1) / 2 for side in shape]
        return Plan.about(centre, np.eye(len(shape)), shape, planar_sampling(self.mode), field)
