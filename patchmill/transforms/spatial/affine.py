"""Warps within one plane, which treat all slices of a volume alike."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field as Bounds

from patchmill.engine.field import Field
from patchmill.engine.plan import BORDER_MODES, PadMode, Plan, Resampling, Sampling, Traits
from patchmill.engine.plans import Plans, times
from patchmill.transforms.base import as_tuples, only_where
from patchmill.transforms.spatial.base import Effect, InPlane, VectorisedTransform
from patchmill.transforms.spatial.warps import in_voxels, rotations
from patchmill.utils.seeds import below_each, new_seed, uniforms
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
        The range of the factor. Factors over 1 magnify.
    rotation, shear
        Ranges in degrees. Shearing moves x by tan(angle) · y.
    shift
        The range of the shift as a fraction of each side. Its sign is random.
    whole_pixels
        Zoom to a whole number of pixels, and crop what is too large at a random place.
    mode
        How new pixels are filled, as in `numpy.pad`.
    labels_follow_mode
        Whether labels are filled in the same way. Otherwise they get 0.
    plane
        The axes of y and x. By default those that the batch's `axes` name, or else the last two.

    Examples
    --------
    >>> AffineTransform(zoom=(2, 2))(data=np.array([[[[0, 2, 4, 6, 8]]]]))["data"].tolist()
    [[[[2.0, 3.0, 4.0, 5.0, 6.0]]]]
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

    def draws(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[Affine | None]:
        count, sides = len(shapes), np.array(shapes)[:, self.plane_in(shapes[0])]
        is_chosen = rng.random(count) < self.p_per_sample
        if not is_chosen.any():
            return [None] * count
        sizes = uniforms(rng, self.zoom, (count, 1)) * sides
        signs = rng.random(sides.shape) - 0.5
        shifts = np.copysign(sides * uniforms(rng, self.shift, sides.shape), signs)
        if self.whole_pixels:
            sizes = np.maximum(np.floor(sizes), 1)
            excess = sizes - sides
            starts = np.where(excess > 0, -below_each(rng, excess + 1), -excess // 2)
            shifts = np.rint(shifts) + starts + excess / 2
        angles = uniforms(rng, self.rotation, count).tolist()
        shears = uniforms(rng, self.shear, count).tolist()
        drawn = map(Affine, as_tuples(sizes / sides), angles, shears, as_tuples(shifts))
        return only_where(is_chosen, drawn)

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

    def effect(self) -> Effect:
        traits = Traits((), resampling=planar_sampling(self.mode, self.labels_follow_mode))
        return Effect(traits, rotates=any(self.rotation + self.shear))


@dataclass(repr=False)
class ThinPlateSplineTransform(InPlane[int]):
    """Move an even grid of points at random, and the plane with them.

    Parameters
    ----------
    strength
        The largest move of a point, as a fraction of each side.
    grid
        The number of points along each side.
    mode
        How new pixels are filled, as in `numpy.pad`.
    plane
        The axes of y and x. By default those that the batch's `axes` name, or else the last two.

    Examples
    --------
    >>> ramp = np.broadcast_to(np.arange(100.0), (1, 1, 100, 100))
    >>> moves = ThinPlateSplineTransform(0.05).run({"data": ramp}, seed=0)["data"] - ramp
    >>> bool(1 < np.abs(moves).max() < 7)
    True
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

    def effect(self) -> Effect:
        return Effect(Traits((), resampling=planar_sampling(self.mode)), bends=True)
