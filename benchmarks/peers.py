"""The same geometry in each peer, as a function from an image and a mask to both, warped."""

import math
from typing import NamedTuple

import albumentations as alb
import cv2
import monai.transforms as monai
import numpy as np
import torch
import torchio as tio
from batchgenerators.transforms import abstract_transforms, spatial_transforms
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform


class Geometry(NamedTuple):
    """A workload's augmentation. `angles` holds the largest rotation about each axis."""

    patch: tuple[int, ...]
    angles: tuple[float, ...]
    scale: tuple[float, float]
    mirror: bool = False
    elastic: tuple[tuple[float, float], tuple[float, float]] | None = None
    order: int = 1

    def steps(self, library) -> list:
        """The steps in patchmill or in batchgenerators, which take the same arguments."""
        alpha, sigma = self.elastic or ((0, 0), (1, 1))
        spatial = library.SpatialTransform(
            self.patch,
            do_elastic_deform=bool(self.elastic),
            alpha=alpha,
            sigma=sigma,
            **{
                f"angle_{axis}": (-most, most)
                for axis, most in zip("xyz", self.angles, strict=False)
            },
            scale=self.scale,
            order_data=self.order,
            border_mode_data="constant",
            random_crop=False,
        )
        return [library.MirrorTransform(), spatial] if self.mirror else [spatial]


def with_batchgenerators(work: Geometry):
    pipeline = abstract_transforms.Compose(work.steps(spatial_transforms))

    def run(image, mask):
        # Its mirroring works in place.
        batch = pipeline(data=image[None, None].copy(), seg=mask[None, None].copy())
        return batch["data"], batch["seg"]

    return run


def with_batchgeneratorsv2(work: Geometry):
    if work.order == 3:
        return None
    most = np.array(work.angles * 3 if len(work.angles) == 1 else work.angles)
    spatial = SpatialTransform(
        work.patch,
        0,
        random_crop=False,
        p_elastic_deform=float(bool(work.elastic)),
        elastic_deform_scale=(0.08, 0.15),
        elastic_deform_magnitude=(0, 8),
        p_rotation=1,
        rotation=lambda *_, dim, **__: np.random.uniform(-most[dim], most[dim]),
        p_scaling=1,
        scaling=work.scale,
        p_synchronize_scaling_across_axes=1,
        mode_seg="nearest",
    )
    mirror = MirrorTransform(tuple(range(len(work.patch))) if work.mirror else ())

    def run(image, mask):
        pair = {
            "image": torch.from_numpy(image[None]),
            "segmentation": torch.from_numpy(mask[None]),
        }
        pair = mirror(**spatial(**pair))
        return pair["image"], pair["segmentation"]

    return run


def with_monai(work: Geometry):
    keys = ("image", "mask")
    shared = {
        "spatial_size": work.patch,
        "prob": 1,
        "rotate_range": work.angles,
        "scale_range": [tuple(factor - 1 for factor in work.scale)] * len(work.patch),
        "mode": ("bilinear" if work.order == 1 else 3, "nearest"),
        "padding_mode": ("zeros" if work.order == 1 else "constant", "zeros"),
    }
    if not work.elastic:
        warp = monai.RandAffined(keys, cache_grid=True, **shared)
    elif len(work.patch) == 3:
        warp = monai.Rand3DElasticd(keys, work.elastic[1], work.elastic[0], **shared)
    else:
        warp = monai.Rand2DElasticd(keys, (40, 40), (0, 0.3), **shared)
    flips = [monai.RandFlipd(keys, 0.5, axis) for axis in range(len(work.patch)) if work.mirror]
    pipeline = monai.Compose([*flips, warp])

    def run(image, mask):
        pair = pipeline({"image": image[None], "mask": mask[None]})
        return pair["image"], pair["mask"]

    return run


def with_torchio(work: Geometry):
    if len(work.patch) == 2:
        return None
    interpolation = {"image_interpolation": "linear" if work.order == 1 else "bspline"}
    degrees = [sign * math.degrees(most) for most in work.angles for sign in (-1, 1)]
    scales = 1 / work.scale[1], 1 / work.scale[0]
    steps = [tio.RandomFlip((0, 1, 2))] if work.mirror else []
    steps.append(
        tio.RandomAffine(scales, degrees, isotropic=True, default_pad_value=0, **interpolation)
    )
    steps += [tio.RandomElasticDeformation(**interpolation)] if work.elastic else []
    pipeline = tio.Compose([*steps, tio.CropOrPad(work.patch)])

    def run(image, mask):
        subject = tio.Subject(
            image=tio.ScalarImage(tensor=image[None]), mask=tio.LabelMap(tensor=mask[None])
        )
        subject = pipeline(subject)
        return subject["image"].data, subject["mask"].data

    return run


def with_albumentations(work: Geometry, approximate: bool = False):
    if len(work.patch) == 3:
        return None
    most = math.degrees(work.angles[0])
    steps = [alb.HorizontalFlip(), alb.VerticalFlip()] if work.mirror else []
    if work.elastic:
        # `approximate` cuts the filter to 17 pixels, which gives another, much rougher field.
        alpha = 20 if approximate else 750
        steps.append(
            alb.ElasticTransform(
                alpha, 40, approximate=approximate, noise_distribution="uniform", p=1
            )
        )
    scales = 1 / work.scale[1], 1 / work.scale[0]
    steps.append(
        alb.Affine(
            scales, rotate=(-most, most), keep_ratio=True, interpolation=cv2.INTER_LINEAR, p=1
        )
    )
    pipeline, crop = alb.Compose(steps), alb.CenterCrop(*work.patch)

    def run(image, mask):
        pair = pipeline(image=image, mask=mask)
        pair = pair if image.shape == work.patch else crop(**pair)
        return pair["image"], pair["mask"]

    return run


def peers_for(work: Geometry) -> dict:
    """Each peer that can do the work."""
    builders = {
        "batchgenerators": with_batchgenerators,
        "batchgeneratorsv2": with_batchgeneratorsv2,
        "MONAI": with_monai,
        "TorchIO": with_torchio,
        "albumentations": with_albumentations,
    }
    return {name: run for name, build in builders.items() if (run := build(work))}
