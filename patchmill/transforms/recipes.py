"""The augmentation of well-known frameworks as ready pipelines. Each is a `Compose` to edit.

Mirroring comes first, where it fuses with the warp. That leaves the distribution as it is.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from patchmill.transforms.compose import Compose, Step
from patchmill.transforms.intensity.blur import GaussianBlurTransform
from patchmill.transforms.intensity.noise import GaussianNoiseTransform
from patchmill.transforms.intensity.tones import (
    BrightnessMultiplicativeTransform,
    ContrastAugmentationTransform,
    GammaTransform,
)
from patchmill.transforms.nnunet import (
    WITHIN_SLICES,
    NnUNetBlurTransform,
    NnUNetBrightnessTransform,
    NnUNetLowResolutionTransform,
    NnUNetSpatialTransform,
    is_flat,
)
from patchmill.transforms.spatial.flips import MirrorTransform
from patchmill.transforms.spatial.resizing import DownsampleSegForDSTransform
from patchmill.transforms.spatial.warps import FULL_ROTATION, SpatialTransform
from patchmill.transforms.targets.classes import ConvertIdsToClasses

_BLUR: dict[str, Any] = {"blur_sigma": (0.5, 1), "p_per_channel": 0.5, "p_per_sample": 0.2}
_BRIGHTNESS: dict[str, Any] = {"multiplier_range": (0.75, 1.25), "p_per_sample": 0.15}


def nnunet(
    patch_size: Sequence[int],
    mirror_axes: Sequence[int] | None = (0, 1, 2),
    deep_supervision_scales: Any = None,
) -> Compose:
    """nnU-Net's default (version 2). A patch that is flat along the slice axis warps in-plane.

    Parameters
    ----------
    patch_size
        The output's spatial shape, in voxels.
    mirror_axes
        The array's axes to mirror along, or None. Where a batch names `partners`, such as the left
        and the right kidney, they change places whenever left and right do.
    deep_supervision_scales
        For each entry of `seg_scales`, its share of the patch's sides: one, or one per axis.

    Examples
    --------
    >>> import numpy as np
    >>> batch = {"data": np.ones((2, 1, 20, 20)), "seg": np.ones((2, 1, 20, 20), int)}
    >>> result = nnunet((16, 16), deep_supervision_scales=(1, 0.5))(**batch)
    >>> [level.shape for level in result["seg_scales"]]
    [(2, 1, 16, 16), (2, 1, 8, 8)]
    """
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
    blur = NnUNetBlurTransform(different_sigma_per_axis=True, **_BLUR)
    steps = [_mirror(mirror_axes, warp), warp]
    steps += _noise_to_contrast(blur, NnUNetBrightnessTransform(**_BRIGHTNESS))
    steps += [low_resolution, *_gammas(), ConvertIdsToClasses()]
    if deep_supervision_scales is not None and len(deep_supervision_scales):
        steps.append(DownsampleSegForDSTransform(deep_supervision_scales))
    return Compose(steps)


def nndetection(
    patch_size: Sequence[int], mirror_axes: Sequence[int] | None = (0, 1, 2)
) -> Compose:
    """nnDetection's `base_more`. Follow it with `ConvertSegToBoundingBoxCoordinates`.

    Parameters
    ----------
    patch_size
        The output's spatial shape, in voxels.
    mirror_axes
        The array's axes to mirror along, or None. `partners` change places as in `nnunet`.

    Examples
    --------
    >>> import numpy as np
    >>> nndetection((16, 16))(data=np.ones((2, 1, 20, 20)))["data"].shape
    (2, 1, 16, 16)
    """
    warp = _warp(patch_size, order_data=3, order_seg=0, border_mode_data="constant")
    brightness = BrightnessMultiplicativeTransform(**_BRIGHTNESS)
    intensities = [*_noise_to_contrast(GaussianBlurTransform(**_BLUR), brightness), *_gammas()]
    return Compose([_mirror(mirror_axes, warp), warp, *intensities, ConvertIdsToClasses()])


def regrcnn(patch_size: Sequence[int], mirror_axes: tuple[int, ...] = (0, 1, 2)) -> Compose:
    """RegRCNN's for LIDC, which rotates in-plane. A batch without `axes` is taken for (y, x, z).

    Parameters
    ----------
    patch_size
        The output's spatial shape, in voxels.
    mirror_axes
        The array's axes to mirror along. `partners` change places as in `nnunet`.

    Examples
    --------
    >>> import numpy as np
    >>> regrcnn((16, 16))(data=np.ones((2, 1, 20, 20)))["data"].shape
    (2, 1, 16, 16)
    """
    warp = SpatialTransform(tuple(patch_size), axis_order="yxz", **regrcnn_warp(len(patch_size)))
    return Compose([_mirror(mirror_axes, warp), warp, ConvertIdsToClasses()])


def regrcnn_warp(dim: int) -> dict[str, Any]:
    """The arguments of RegRCNN's `SpatialTransform`: any angle in-plane, and elastic in 2D.

    Parameters
    ----------
    dim
        The number of spatial axes.

    Examples
    --------
    >>> regrcnn_warp(3)["scale"]
    (0.8, 1.1)
    """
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


def _mirror(axes: Sequence[int] | None, warp: SpatialTransform) -> Step:
    angles = np.abs([warp.angle_x, warp.angle_y, warp.angle_z])
    rotates_far = bool(angles.max() > math.pi / 2)
    return MirrorTransform(() if axes is None else tuple(axes), before_any_rotation=rotates_far)


def _warp(patch_size: Sequence[int], **settings: Any) -> SpatialTransform:
    degrees = 30
    if len(patch_size) == 2:
        degrees = 15 if max(patch_size) > 1.5 * min(patch_size) else 180
    angles = -math.radians(degrees), math.radians(degrees)
    settings |= {"angle_x": angles, "angle_y": angles, "angle_z": angles}
    if is_flat(patch_size):
        settings |= WITHIN_SLICES
    return NnUNetSpatialTransform(
        tuple(patch_size),
        do_elastic_deform=False,
        scale=(0.7, 1.4),
        random_crop=False,
        p_rot_per_sample=0.2,
        p_scale_per_sample=0.2,
        **settings,
    )


def _noise_to_contrast(blur: Step, brightness: Step) -> list[Step]:
    noise = GaussianNoiseTransform(p_per_sample=0.1)
    return [noise, blur, brightness, ContrastAugmentationTransform(p_per_sample=0.15)]


def _gammas() -> list[Step]:
    return [
        GammaTransform((0.7, 1.5), invert, per_channel=True, retain_stats=True, p_per_sample=chance)
        for invert, chance in ((True, 0.1), (False, 0.3))
    ]
