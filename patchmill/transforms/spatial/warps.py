"""Elastic deformation, rotation, scaling and cropping in one pass."""

import functools
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, NamedTuple, Protocol

import numpy as np
from pydantic import FiniteFloat

from patchmill.engine.field import Field
from patchmill.engine.plan import (
    BorderMode,
    Order,
    Resampling,
    Sampling,
    Tiebreak,
    Traits,
)
from patchmill.engine.plans import Plans
from patchmill.transforms.spatial.base import VectorisedTransform
from patchmill.transforms.spatial.crops import central_corner, random_corner, size_for
from patchmill.transforms.transposition import AxisOrder
from patchmill.utils.seeds import around_one, new_seed, uniform
from patchmill.utils.settings import (
    NonNegativeRange,
    Plain,
    Plane,
    PositiveRange,
    Probability,
    Range,
    Size,
    per_axis,
)
from patchmill.utils.types import Array, Shape

FULL_ROTATION = (0, 2 * math.pi)

# Programs written for batchgenerators pass None for the settings of what they have switched off.
_SETTINGS_BY_SWITCH = {
    "do_elastic_deform": ("alpha", "sigma", "deformation_scale", "p_el_per_sample"),
    "do_rotation": ("angle_x", "angle_y", "angle_z", "p_rot_per_sample", "p_rot_per_axis"),
    "do_scale": ("scale", "p_scale_per_sample"),
    "independent_scale_for_each_axis": ("p_independent_scale_per_axis",),
    "random_crop": (),
}


class Deformation(Protocol):
    """The parameters of any deformation."""

    def field(self, shape: Shape, axes: Shape) -> Field | None:
        """The displacements within and along `axes`."""


class Elastic(NamedTuple):
    """The parameters of an elastic deformation."""

    alpha: float
    sigma: float
    seed: int

    def field(self, shape: Shape, axes: Shape) -> Field | None:
        """The displacements within and along `axes`."""
        if not self.alpha:
            return None
        return Field.elastic(self.seed, shape, self.alpha, self.sigma, axes)


class Warp(NamedTuple):
    """What `SpatialTransform` drew for a sample. A part that was not drawn is None."""

    centre: tuple[float, ...]
    elastic: Deformation | None
    angles: tuple[float, ...] | None
    scales: tuple[float, ...] | None


@dataclass(repr=False)
class SpatialTransform(VectorisedTransform[Warp]):
    """Deform, rotate and scale each sample, and cut a patch from it.

    The arguments are those of batchgenerators' class, plus the last three. If the batch has a
    `spacing`, rotations are rigid in its units. Behind a generator or a crop, the patch shows what
    lies beyond that crop; the border modes apply where the scan itself ends.

    Parameters
    ----------
    patch_size
        The output's spatial shape. None keeps the input's.
    patch_center_dist_from_border
        With `random_crop`, the least distance of the patch's centre from the input's edges.
    alpha, sigma
        The elastic field is `alpha` times noise from (−1, 1), Gaussian-filtered with `sigma`.
    angle_x, angle_y, angle_z
        Radians about the first, second and third spatial axis. A plane rotates by `angle_x`.
    scale
        Factors under 1 magnify. If the range spans 1, each side of 1 is equally likely.
    order_data, order_seg
        0 is nearest neighbour, 1 linear and 3 a cubic B-spline. Above 0, the label whose
        interpolated indicator is largest wins, with `seg_tiebreak` deciding ties.
    border_mode_data, border_mode_seg
        Any mode of `scipy.ndimage`.
    plane
        Two axes. A volume is then warped as a stack of such planes, all alike.
    axis_order
        The order, such as "zyx", in which `plane` and the angles count axes. They then follow the
        names in a batch's `axes`. By default they count the array's axes.
    """

    patch_size: Size | None
    patch_center_dist_from_border: Annotated[
        FiniteFloat | tuple[FiniteFloat, ...] | None, Plain
    ] = 30
    do_elastic_deform: bool = True
    alpha: Range = (0.0, 1000.0)
    sigma: NonNegativeRange = (10.0, 13.0)
    do_rotation: bool = True
    angle_x: Range = FULL_ROTATION
    angle_y: Range = FULL_ROTATION
    angle_z: Range = FULL_ROTATION
    do_scale: bool = True
    scale: PositiveRange = (0.75, 1.25)
    border_mode_data: BorderMode = "nearest"
    border_cval_data: float = 0
    order_data: Order = 3
    border_mode_seg: BorderMode = "constant"
    border_cval_seg: FiniteFloat = 0
    order_seg: Order = 0
    random_crop: bool = True
    data_key: str = "data"
    label_key: str | None = "seg"
    p_el_per_sample: Probability = 1
    p_scale_per_sample: Probability = 1
    p_rot_per_sample: Probability = 1
    independent_scale_for_each_axis: bool = False
    p_rot_per_axis: Probability = 1
    p_independent_scale_per_axis: Probability = 1
    _: KW_ONLY
    seg_tiebreak: Tiebreak = "nearest"
    plane: Plane | None = None
    axis_order: AxisOrder | None = None

    per_axis_settings = ("patch_size", "patch_center_dist_from_border")

    def __post_init__(self) -> None:
        for switch, names in _SETTINGS_BY_SWITCH.items():
            if not getattr(self, switch):
                setattr(self, switch, False)
                for name in names:
                    if vars(self).get(name, ...) is None:
                        setattr(self, name, getattr(type(self), name))
        super().__post_init__()
        if self.random_crop and self.patch_center_dist_from_border is None:
            raise ValueError("SpatialTransform: random_crop needs patch_center_dist_from_border")

    def draw(self, rng: np.random.Generator, shape: Shape) -> Warp:
        size, axes = self._size(shape), self._axes(shape)
        elastic = angles = scales = None
        if self.do_elastic_deform and rng.random() < self.p_el_per_sample:
            elastic = self._draw_deformation(rng)
        if self.do_rotation and rng.random() < self.p_rot_per_sample:
            angles = self._draw_angles(rng, _angle_count(axes))
        if self.do_scale and rng.random() < self.p_scale_per_sample:
            scales = self._draw_scales(rng, len(axes))
        warped = axes if elastic or angles or scales else ()
        return Warp(self._draw_centre(rng, shape, size, warped), elastic, angles, scales)

    def plans(
        self, parameters: Sequence[Warp], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        dim, axes = len(shapes[0]), self._axes(shapes[0])
        no_angles, no_scales = (0.0,) * _angle_count(axes), (1.0,) * len(axes)
        linears = rotations(np.array([warp.angles or no_angles for warp in parameters]), axes, dim)
        linears = in_voxels(linears, spacings)
        linears[:, axes] *= np.array([warp.scales or no_scales for warp in parameters])[:, :, None]

        for_crops, for_warps = self._resampling(is_crop=True), self._resampling(is_crop=False)
        traits, fields = [], []
        for warp, shape in zip(parameters, shapes, strict=True):
            size = self._size(shape)
            is_crop = not (warp.elastic or warp.angles or warp.scales)
            traits.append(Traits(size, is_crop, for_crops if is_crop else for_warps))
            fields.append(warp.elastic.field(size, axes) if warp.elastic else None)
        return Plans.about(np.array([warp.centre for warp in parameters]), linears, traits, fields)

    def _draw_deformation(self, rng: np.random.Generator) -> Deformation:
        return Elastic(uniform(rng, self.alpha), uniform(rng, self.sigma), new_seed(rng))

    def _size(self, shape: Shape) -> Shape:
        return size_for(self.patch_size, len(shape), "patch_size") if self.patch_size else shape

    def _axes(self, shape: Shape) -> tuple[int, ...]:
        if self.plane is not None and max(self.plane) >= len(shape):
            raise ValueError(f"plane={self.plane} names an axis that shape {shape} lacks")
        return self.plane or tuple(range(len(shape)))

    def _draw_angles(self, rng: np.random.Generator, count: int) -> tuple[float, ...]:
        angles = []
        for bounds in (self.angle_x, self.angle_y, self.angle_z)[:count]:
            angles.append(uniform(rng, bounds) if rng.random() < self.p_rot_per_axis else 0.0)
        return tuple(angles)

    def _draw_scales(self, rng: np.random.Generator, count: int) -> tuple[float, ...]:
        shared = around_one(rng, self.scale)
        may_differ = self.independent_scale_for_each_axis
        if may_differ and rng.random() < self.p_independent_scale_per_axis:
            return tuple([around_one(rng, self.scale) for _ in range(count)])
        return (shared,) * count

    def _draw_centre(
        self, rng: np.random.Generator, shape: Shape, size: Shape, warped: tuple[int, ...]
    ) -> tuple[float, ...]:
        """Along axes that are not warped, the patch keeps to whole voxels."""
        if not self.random_crop:
            return _central_position(shape, size, warped)
        name = "patch_center_dist_from_border"
        distances = per_axis(self.patch_center_dist_from_border, len(shape), name)
        margins = [int(far) - part // 2 for far, part in zip(distances, size, strict=True)]
        corner = random_corner(rng, shape, size, margins)
        # With no room for the distance, the middle is as far from the edges as it gets.
        free = [
            uniform(rng, (far, whole - far)) if 2 * far <= whole else (whole - 1) / 2
            for far, whole in zip(distances, shape, strict=True)
        ]
        return _patch_centre(corner, size, free, warped)

    def _resampling(self, is_crop: bool) -> Resampling:
        image = Sampling(self.order_data, self.border_mode_data, self.border_cval_data)
        label = Sampling(
            self.order_seg, self.border_mode_seg, self.border_cval_seg, self.seg_tiebreak
        )
        if is_crop:
            # As in batchgenerators, a sample that is only cropped is padded with a constant.
            image, label = image._replace(mode="constant"), label._replace(mode="constant")
        return Resampling(image, label, as_float=True)


def rotations(angles: Array, axes: Sequence[int], dim: int) -> Array:
    """The output-to-input matrix for each row of `angles`, which are in radians.

    One angle rotates in the plane of `axes`, and three about each axis of space, in order.
    """
    planes = [axes] if angles.shape[1] == 1 else [(1, 2), (2, 0), (0, 1)]
    cosines, sines = np.cos(angles), np.sin(angles)
    factors = np.empty((len(planes), len(angles), dim, dim))
    factors[...] = np.eye(dim)
    for number, (first, second) in enumerate(planes):
        factor = factors[number]
        factor[:, first, first] = factor[:, second, second] = cosines[:, number]
        factor[:, first, second] = sines[:, number]
        factor[:, second, first] = -sines[:, number]
    product: Array = functools.reduce(np.matmul, factors[::-1])
    return product


def in_voxels(linears: Array, spacings: Array | None) -> Array:
    """Convert linear maps of millimetres to maps of voxels."""
    return linears if spacings is None else linears * (spacings[:, None] / spacings[:, :, None])


def _angle_count(axes: Shape) -> int:
    return 3 if len(axes) == 3 else 1


@functools.lru_cache(256)
def _central_position(shape: Shape, size: Shape, warped: Shape) -> tuple[float, ...]:
    middle = [(whole - 1) / 2 for whole in shape]
    return _patch_centre(central_corner(shape, size), size, middle, warped)


def _patch_centre(
    corner: Shape, size: Shape, free: Sequence[float], warped: Shape
) -> tuple[float, ...]:
    """`free` along the axes that are warped, and along the others the centre of the crop."""
    centre = [at + (part - 1) / 2 for at, part in zip(corner, size, strict=True)]
    for axis in warped:
        centre[axis] = free[axis]
    return tuple(centre)
