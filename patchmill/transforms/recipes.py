"""The augmentation of well-known frameworks as ready pipelines. Each is a `Compose` to edit.

Mirroring comes first, where it fuses with the warp. That leaves the distribution as it is.
"""

import math
from collections.abc import Sequence
from typing import Any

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
from patchmill.transforms.spatial.warps import FULL_TURN, SpatialTransform

_THICK = 3
_ORDER_BY_SLICE_AXIS = ("zyx", "yzx", "yxz")


def nnunet(
    patch_size: Sequence[int],
    mirror_axes: tuple[int, ...] = (0, 1, 2),
    deep_supervision_scales: Any = None,
) -> Compose:
    """nnU-Net's default (version 2). A flat patch means thick slices, which warp in-plane."""
    thin = _thin_axis(patch_size)
    low_resolution = SimulateLowResolutionTransform(
        per_channel=True,
        p_per_channel=0.5,
        order_downsample=0,
        order_upsample=1,
        p_per_sample=0.25,
        ignore_axes=None if thin is None else (thin,),
        axis_order=None if thin is None else _ORDER_BY_SLICE_AXIS[thin],
    )
    steps = [MirrorTransform(mirror_axes), _warp(patch_size, order_data=1, order_seg=1)]
    pyramid = (
        [DownsampleSegForDSTransform(deep_supervision_scales)] if deep_supervision_scales else []
    )
    return Compose([*steps, *_noise_to_contrast(True), low_resolution, *_gammas(), *pyramid])


def nndetection(patch_size: Sequence[int], mirror_axes: tuple[int, ...] = (0, 1, 2)) -> Compose:
    """nnDetection's `base_more`. Follow it with `ConvertSegToBoundingBoxCoordinates`."""
    steps = [MirrorTransform(mirror_axes), _warp(patch_size, order_data=3, order_seg=0)]
    return Compose([*steps, *_noise_to_contrast(False), *_gammas()])


def regrcnn(patch_size: Sequence[int], mirror_axes: tuple[int, ...] = (0, 1, 2)) -> Compose:
    """RegRCNN's for LIDC, which rotates in-plane. A batch without `axes` is taken for (y, x, z)."""
    warp = SpatialTransform(tuple(patch_size), axis_order="yxz", **regrcnn_warp(len(patch_size)))
    return Compose([MirrorTransform(mirror_axes), warp])


def regrcnn_warp(dim: int) -> dict[str, Any]:
    """The arguments of its `SpatialTransform`: any angle in-plane, and elastic in 2D."""
    shared = {
        "scale": (0.8, 1.1),
        "order_data": 1,
        "border_mode_data": "constant",
        "random_crop": False,
    }
    if dim == 2:
        return shared | {"alpha": (0, 1500), "sigma": (30, 50), "angle_x": FULL_TURN}
    return shared | {
        "do_elastic_deform": False,
        "angle_x": (0, 0),
        "angle_y": (0, 0),
        "angle_z": FULL_TURN,
    }


def _thin_axis(patch_size: Sequence[int]) -> int | None:
    is_flat = len(patch_size) == 3 and max(patch_size) > _THICK * min(patch_size)
    return list(patch_size).index(min(patch_size)) if is_flat else None


def _warp(patch_size: Sequence[int], **orders: Any) -> SpatialTransform:
    thin, degrees = _thin_axis(patch_size), 30
    if len(patch_size) == 2:
        degrees = 15 if max(patch_size) > 1.5 * min(patch_size) else 180
    angle = math.radians(degrees if thin is None else 180)
    return SpatialTransform(
        tuple(patch_size),
        do_elastic_deform=False,
        angle_x=(-angle, angle),
        angle_y=(-angle, angle),
        angle_z=(-angle, angle),
        scale=(0.7, 1.4),
        border_mode_data="constant",
        random_crop=False,
        p_rot_per_sample=0.2,
        p_scale_per_sample=0.2,
        plane=None if thin is None else tuple(axis for axis in range(3) if axis != thin),
        axis_order=None if thin is None else _ORDER_BY_SLICE_AXIS[thin],
        **orders,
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
