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
from patchmill.transforms.base import as_tuples, check_within, only_where
from patchmill.transforms.spatial.base import Effect, VectorisedTransform
from patchmill.transforms.spatial.crops import corner_ranges, size_for
from patchmill.transforms.transposition import AxisOrder
from patchmill.utils.seeds import below_each, factors_around_one, new_seeds, uniforms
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
    """`SpatialTransform`'s parameters for a sample. A part that does not apply is None."""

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
        With `random_crop`, the least distance of the patch's centre from the input's edges, in
        voxels: one for all axes, or one for each.
    do_elastic_deform, do_rotation, do_scale
        Whether samples may be deformed, rotated and scaled.
    alpha, sigma
        The elastic field is `alpha` times noise from (−1, 1), Gaussian-filtered with `sigma`. Both
        are ranges, in voxels.
    angle_x, angle_y, angle_z
        Ranges in radians about the first, second and third spatial axis. A plane rotates by
        `angle_x`.
    scale
        The range of the factor. Factors under 1 magnify. If the range spans 1, each side of 1 is
        equally likely.
    border_mode_data, border_mode_seg
        How the image and the labels go on beyond their edges: any mode of `scipy.ndimage`.
    border_cval_data, border_cval_seg
        The value beyond the edges, if the border mode is a constant.
    order_data, order_seg
        0 is nearest neighbour, 1 linear and 3 a cubic B-spline. Above 0, the label whose
        interpolated indicator is largest wins.
    random_crop
        Whether the patch lies at a random place. Otherwise it is centred.
    p_el_per_sample, p_rot_per_sample, p_scale_per_sample
        The probability that a sample is deformed, that it is rotated, and that it is scaled.
    independent_scale_for_each_axis, p_independent_scale_per_axis
        Whether each axis of a scaled sample may get its own factor, and the probability of that.
    p_rot_per_axis
        The probability that a rotated sample gets an angle about each axis.
    seg_tiebreak
        Which of two tied labels wins: that of the nearest voxel, the lowest or the highest.
    plane
        Two axes. A volume is then warped as a stack of such planes, all alike.
    axis_order
        The order, such as "zyx", in which `plane` and the angles count axes. They then follow the
        names in a batch's `axes`. By default they count the array's axes.

    Examples
    --------
    >>> upside_down = SpatialTransform(
    ...     None, do_elastic_deform=False, angle_x=(np.pi, np.pi), do_scale=False, random_crop=False
    ... )
    >>> upside_down(data=np.array([[[[1, 2], [3, 4]]]]))["data"].round(3).tolist()
    [[[[4.0, 3.0], [2.0, 1.0]]]]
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

    def draws(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> Sequence[Warp]:
        count, axes = len(shapes), self._axes(shapes[0])
        chances = [
            self.p_el_per_sample if self.do_elastic_deform else 0,
            self.p_rot_per_sample if self.do_rotation else 0,
            self.p_scale_per_sample if self.do_scale else 0,
        ]
        applies = rng.random((count, 3)) < chances
        bent, rotated, scaled = map(any, applies.T.tolist())
        elastics: Sequence[Deformation | None] = [None] * count
        angles: Sequence[tuple[float, ...] | None] = [None] * count
        scales = angles
        if bent:
            elastics = only_where(applies[:, 0], self._draw_deformations(rng, count))
        if rotated:
            angles = only_where(applies[:, 1], as_tuples(self._draw_angles(rng, count, axes)))
        if scaled:
            scales = only_where(applies[:, 2], as_tuples(self._draw_scales(rng, count, axes)))
        is_warped = np.zeros((count, len(shapes[0])), bool)
        is_warped[:, axes] = applies.any(axis=1, keepdims=True)
        centres = as_tuples(self._draw_centres(rng, np.array(shapes), is_warped))
        return list(map(Warp, centres, elastics, angles, scales))

    def plans(
        self, parameters: Sequence[Warp], shapes: Sequence[Shape], spacings: Array | None
    ) -> Plans:
        dim, axes = len(shapes[0]), self._axes(shapes[0])
        no_angles, no_scales = (0.0,) * _angle_count(axes), (1.0,) * len(axes)
        linears = rotations(np.array([warp.angles or no_angles for warp in parameters]), axes, dim)
        linears = in_voxels(linears, spacings)
        self._scale(linears, axes, np.array([warp.scales or no_scales for warp in parameters]))

        is_crop = [not (warp.elastic or warp.angles or warp.scales) for warp in parameters]
        kinds = list(zip(shapes, is_crop, strict=True))
        shared = {kind: self._traits(*kind) for kind in set(kinds)}
        traits = [shared[kind] for kind in kinds]
        fields = [
            warp.elastic.field(own.shape, axes) if warp.elastic else None
            for warp, own in zip(parameters, traits, strict=True)
        ]
        return Plans.about(np.array([warp.centre for warp in parameters]), linears, traits, fields)

    def effect(self) -> Effect:
        bends = self.do_elastic_deform and self.p_el_per_sample > 0
        rotates = self.do_rotation and self.p_rot_per_sample > 0
        scales = self.do_scale and self.p_scale_per_sample > 0
        traits = self._traits(self.patch_size or (), is_crop=not (bends or rotates or scales))
        return Effect(traits, bends, rotates)

    def _scale(self, linears: Array, axes: Shape, scales: Array) -> None:
        linears[:, axes] *= scales[:, :, None]

    def _draw_factors(self, rng: np.random.Generator, size: Shape) -> Array:
        return factors_around_one(rng, self.scale, size)

    def _draw_deformations(self, rng: np.random.Generator, count: int) -> Sequence[Deformation]:
        alphas, sigmas = uniforms(rng, self.alpha, count), uniforms(rng, self.sigma, count)
        return list(map(Elastic, alphas.tolist(), sigmas.tolist(), new_seeds(rng, count)))

    def _size(self, shape: Shape) -> Shape:
        return size_for(self.patch_size, len(shape), "patch_size") if self.patch_size else shape

    def _axes(self, shape: Shape) -> tuple[int, ...]:
        check_within("plane", self.plane, shape)
        return self.plane or tuple(range(len(shape)))

    def _draw_angles(self, rng: np.random.Generator, count: int, axes: Shape) -> Array:
        lows, highs = np.array([self.angle_x, self.angle_y, self.angle_z][: _angle_count(axes)]).T
        angles = lows + (highs - lows) * rng.random((count, len(lows)))
        return np.where(rng.random(angles.shape) < self.p_rot_per_axis, angles, 0)

    def _draw_scales(self, rng: np.random.Generator, count: int, axes: Shape) -> Array:
        scales = self._draw_factors(rng, (count, len(axes)))
        chance = self.p_independent_scale_per_axis if self.independent_scale_for_each_axis else 0
        return np.where(rng.random((count, 1)) < chance, scales, scales[:, :1])

    def _draw_centres(self, rng: np.random.Generator, shapes: Array, is_warped: Array) -> Array:
        """Along axes that are not warped, a patch keeps to whole voxels."""
        dim = shapes.shape[1]
        sizes = shapes
        if self.patch_size:
            sizes = np.array(size_for(self.patch_size, dim, "patch_size"))
        centres = (shapes - 1) / 2
        if self.random_crop:
            name = "patch_center_dist_from_border"
            distances = np.array(per_axis(self.patch_center_dist_from_border, dim, name))
            firsts, counts = corner_ranges(shapes - sizes, distances.astype(int) - sizes // 2)
            corners = firsts + below_each(rng, counts)
            # With no room for the distance, the middle is as far from the edges as it gets.
            room = shapes - 2 * distances
            centres = np.where(room >= 0, distances + room * rng.random(room.shape), centres)
        else:
            corners = (shapes - sizes) // 2
        chosen: Array = np.where(is_warped, centres, corners + (sizes - 1) / 2)
        return chosen

    def _traits(self, shape: Shape, is_crop: bool) -> Traits:
        image = Sampling(self.order_data, self.border_mode_data, self.border_cval_data)
        label = Sampling(
            self.order_seg, self.border_mode_seg, self.border_cval_seg, self.seg_tiebreak
        )
        if is_crop:
            # As in batchgenerators, a sample that is only cropped is padded with a constant.
            image, label = image._replace(mode="constant"), label._replace(mode="constant")
        return Traits(self._size(shape), is_crop, Resampling(image, label, as_float=True))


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
