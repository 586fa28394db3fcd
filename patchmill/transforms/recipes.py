"""The augmentation of well-known frameworks as ready pipelines. Each is a `Compose` to edit.

Mirroring comes first, where it fuses with the warp. That leaves the distribution as it is.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.transforms.compose import Compose, Step
from patchmill.transforms.intensity.blur import (
    GaussianBlurTransform,
    SimulateLowResolutionTransform,
)
from patchmill.transforms.intensity.noise import GaussianNoiseTransform
from patchmill.transforms.intensity.tones import (
    BrightnessMultiplicativeTransform,
    ContrastAugmentationTransform,
    GammaTransform,
)
from patchmill.transforms.spatial.flips import MirrorTransform
from patchmill.transforms.spatial.resizing import DownsampleSegForDSTransform
from patchmill.transforms.spatial.warps import FULL_ROTATION, SpatialTransform
from patchmill.transforms.targets.classes import ConvertIdsToClasses
from patchmill.utils.axes import slice_axis
from patchmill.utils.seeds import Seed, uniforms
from patchmill.utils.types import Array, Shape

_THICK = 3
_ANY_ANGLE = (-math.pi, math.pi)
_WITHIN_SLICES = {"plane": (1, 2), "axis_order": "zyx", "angle_x": _ANY_ANGLE}


@dataclass(repr=False)
class NnUNetSpatialTransform(SpatialTransform):
    """nnU-Net's warp, which keeps within the slices of a flat patch.

    Its settings are for slices along the first axis. If a batch's `axes` put them elsewhere, it
    judges the patch anew. With `uniform_scale`, all of the range `scale` is equally likely.
    """

    _: KW_ONLY
    uniform_scale: bool = False

    def process(self, draft: Draft, seed: Seed) -> None:
        step, size = copy.copy(self), self.patch_size or ()
        if len(size) == 3:
            is_flat = _is_flat(size, slice_axis(draft.batch.get("axes")))
            if is_flat and not _is_flat(size):
                step.__dict__.update(_WITHIN_SLICES)
            elif _is_flat(size) and not is_flat:
                step.__dict__.update(plane=None, axis_order=None, angle_x=self.angle_y)
        SpatialTransform.process(step, draft, seed)

    def _draw_scales(self, rng: np.random.Generator, count: int, axes: Shape) -> Array:
        if not self.uniform_scale:
            return super()._draw_scales(rng, count, axes)
        return uniforms(rng, self.scale, (count, 1)).repeat(len(axes), axis=1)


@dataclass(repr=False)
class NnUNetLowResolutionTransform(SimulateLowResolutionTransform):
    """nnU-Net's loss of resolution, which keeps all slices of a flat patch."""

    def process(self, draft: Draft, seed: Seed) -> None:
        step, shape = copy.copy(self), draft.shapes(self.data_key)[0]
        if len(shape) == 3 and _is_flat(shape, axis := slice_axis(draft.batch.get("axes"))):
            step.ignore_axes = (axis,)
        SimulateLowResolutionTransform.process(step, draft, seed)


def nnunet(
    patch_size: Sequence[int],
    mirror_axes: Sequence[int] | None = (0, 1, 2),
    deep_supervision_scales: Any = None,
) -> Compose:
    """nnU-Net's default (version 2). A patch that is flat along the slice axis warps in-plane."""
    warp = _warp(
        patch_size,
        order_data=1,
        order_seg=1,
        border_mode_data="grid-constant",
        border_mode_seg="grid-constant",
        uniform_scale=True,
    )
    low_resolution = NnUNetLowResolutionTransform(
        per_channel=True,
        p_per_channel=0.5,
        order_downsample=0,
        order_upsample=1,
        p_per_sample=0.25,
    )
    steps = [_mirror(mirror_axes), warp, *_noise_to_contrast(True), low_resolution, *_gammas()]
    steps.append(ConvertIdsToClasses())
    if deep_supervision_scales is not None and len(deep_supervision_scales):
        steps.append(DownsampleSegForDSTransform(deep_supervision_scales))
    return Compose(steps)


def nndetection(
    patch_size: Sequence[int], mirror_axes: Sequence[int] | None = (0, 1, 2)
) -> Compose:
    """nnDetection's `base_more`. Follow it with `ConvertSegToBoundingBoxCoordinates`."""
    warp = _warp(patch_size, order_data=3, order_seg=0, border_mode_data="constant")
    intensities = [*_noise_to_contrast(False), *_gammas()]
    return Compose([_mirror(mirror_axes), warp, *intensities, ConvertIdsToClasses()])


def regrcnn(patch_size: Sequence[int], mirror_axes: tuple[int, ...] = (0, 1, 2)) -> Compose:
    """RegRCNN's for LIDC, which rotates in-plane. A batch without `axes` is taken for (y, x, z)."""
    warp = SpatialTransform(tuple(patch_size), axis_order="yxz", **regrcnn_warp(len(patch_size)))
    return Compose([MirrorTransform(mirror_axes), warp, ConvertIdsToClasses()])


def regrcnn_warp(dim: int) -> dict[str, Any]:
    """The arguments of its `SpatialTransform`: any angle in-plane, and elastic in 2D."""
    shared = {
        "scale": (0.8, 1.1),
        "order_data": 1,
        "border_mode_data": "constant",
        "random_crop": False,
    }
    if dim == 2:
        return shared | {"alpha": (0, 1500), "sigma": (30, 50), "angle_x": FULL_ROTATION}
    return shared | {
        "do_elastic_deform": False,
        "angle_x": (0, 0),
        "angle_y": (0, 0),
        "angle_z": FULL_ROTATION,
    }


def _mirror(axes: Sequence[int] | None) -> Step:
    return MirrorTransform(() if axes is None else tuple(axes))


def _is_flat(size: Sequence[int], depth_axis: int = 0) -> bool:
    return len(size) == 3 and max(size) > _THICK * size[depth_axis]


def _warp(patch_size: Sequence[int], **settings: Any) -> SpatialTransform:
    degrees = 30
    if len(patch_size) == 2:
        degrees = 15 if max(patch_size) > 1.5 * min(patch_size) else 180
    angles = -math.radians(degrees), math.radians(degrees)
    settings |= {"angle_x": angles, "angle_y": angles, "angle_z": angles}
    if _is_flat(patch_size):
        settings |= _WITHIN_SLICES
    return NnUNetSpatialTransform(
        tuple(patch_size),
        do_elastic_deform=False,
        scale=(0.7, 1.4),
        random_crop=False,
        p_rot_per_sample=0.2,
        p_scale_per_sample=0.2,
        **settings,
    )


def _noise_to_contrast(blur_per_axis: bool) -> list[Step]:
    return [
        GaussianNoiseTransform(p_per_sample=0.1),
        GaussianBlurTransform(
            (0.5, 1), different_sigma_per_axis=blur_per_axis, p_per_channel=0.5, p_per_sample=0.2
        ),
        BrightnessMultiplicativeTransform((0.75, 1.25), p_per_sample=0.15),
        ContrastAugmentationTransform(p_per_sample=0.15),
    ]


def _gammas() -> list[Step]:
    return [
        GammaTransform((0.7, 1.5), invert, per_channel=True, retain_stats=True, p_per_sample=chance)
        for invert, chance in ((True, 0.1), (False, 0.3))
    ]
