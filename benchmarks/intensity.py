"""W7 and W8: intensity steps, and nnU-Net's whole recipe, on one thread."""

import itertools
import math

import numpy as np
import torch
from batchgenerators.transforms import color_transforms, noise_transforms, resample_transforms
from batchgeneratorsv2.transforms.base.basic_transform import ImageOnlyTransform
from batchgeneratorsv2.transforms.intensity.brightness import MultiplicativeBrightnessTransform
from batchgeneratorsv2.transforms.intensity.contrast import BGContrast, ContrastTransform
from batchgeneratorsv2.transforms.intensity.gamma import GammaTransform
from batchgeneratorsv2.transforms.intensity.gaussian_noise import GaussianNoiseTransform
from batchgeneratorsv2.transforms.noise.gaussian_blur import GaussianBlurTransform
from batchgeneratorsv2.transforms.spatial.low_resolution import SimulateLowResolutionTransform
from batchgeneratorsv2.transforms.spatial.mirroring import MirrorTransform
from batchgeneratorsv2.transforms.spatial.spatial import SpatialTransform
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.random import RandomTransform

from benchmarks.harness import Race, Reading, correlation, median_seconds, phantom, take_turns
from patchmill import transforms

PATCH = (128, 128, 128)
VERSION_1 = vars(color_transforms) | vars(noise_transforms) | vars(resample_transforms)


def version_2(p_per_channel=1.0, tune_blur=True):
    """nnU-Net's intensity steps in its order, each with its probability."""
    quarter, gamma = BGContrast((0.75, 1.25)), BGContrast((0.7, 1.5))
    return {
        "noise": (GaussianNoiseTransform((0, 0.1), 1, True), 0.1),
        "blur": (
            GaussianBlurTransform((0.5, 1.0), False, False, p_per_channel, benchmark=tune_blur),
            0.2,
        ),
        "brightness": (MultiplicativeBrightnessTransform(quarter, False, 1), 0.15),
        "contrast": (ContrastTransform(quarter, True, False, 1), 0.15),
        "low resolution": (
            SimulateLowResolutionTransform((0.5, 1), False, True, None, None, p_per_channel),
            0.25,
        ),
        "inverted gamma": (GammaTransform(gamma, 1, False, 1, 1), 0.1),
        "gamma": (GammaTransform(gamma, 0, False, 1, 1), 0.3),
    }


class OwnCopy(ImageOnlyTransform):
    """Without a warp, the crop is a view of the input, which the next steps would change."""

    def _apply_to_image(self, img, **_):
        return img.contiguous()


def nnunet_in_version_2(patch=PATCH):
    angles = (-math.pi / 6, math.pi / 6)
    warp = SpatialTransform(
        patch,
        0,
        False,
        p_rotation=0.2,
        rotation=angles,
        p_scaling=0.2,
        scaling=(0.7, 1.4),
        p_synchronize_scaling_across_axes=1,
    )
    steps = [RandomTransform(*step) for step in version_2(0.5).values()]
    return ComposeTransforms([warp, OwnCopy(), *steps, MirrorTransform((0, 1, 2))])


def race_step(text, name, settings):
    # One input, as warm in the cache as a patch that has just been cut.
    image = phantom(PATCH)[0][None]
    ours, first = getattr(transforms, name)(**settings), VERSION_1[name](**settings)
    second, untuned = version_2()[text][0], version_2(tune_blur=False)[text][0]
    # The peers work in place, and ours returns a copy.
    steps = {
        "patchmill": lambda: ours(data=image[None])["data"],
        "batchgenerators": lambda: first(data=image[None].copy())["data"],
        "batchgeneratorsv2": lambda: second(image=torch.from_numpy(image.copy()))["image"],
    }
    if text == "blur":
        steps["batchgeneratorsv2 without FFT"] = lambda: untuned(
            image=torch.from_numpy(image.copy())
        )["image"]
    for step in steps.values():
        results = [np.asarray(step()).reshape(image.shape) for _ in range(3)]
        assert all(correlation(result, image) > 0.9 for result in results)
        assert any((result != image).any() for result in results)
    return Race("W7", f"128³, {text}", *take_turns(steps.pop("patchmill"), steps, 1.5), 5, 10)


def w7():
    blur = {"blur_sigma": (0.5, 1.0), "different_sigma_per_axis": True}
    orders = {"order_downsample": 0, "order_upsample": 1}
    yield race_step("noise", "GaussianNoiseTransform", {})
    yield race_step("blur", "GaussianBlurTransform", blur)
    yield race_step("gamma", "GammaTransform", {"gamma_range": (0.7, 1.5), "retain_stats": True})
    yield race_step("contrast", "ContrastAugmentationTransform", {})
    yield race_step("low resolution", "SimulateLowResolutionTransform", orders)


def w8():
    pairs = [phantom((205,) * 3, seed) for seed in range(4)]
    ours, theirs = transforms.recipes.nnunet(PATCH), nnunet_in_version_2()
    turns = itertools.cycle(pairs)

    def run_ours():
        image, mask = next(turns)
        batch = ours(data=image[None, None], seg=mask[None, None])
        return batch["data"][0], batch["seg"][0]

    def run_theirs():
        image, mask = (torch.from_numpy(array[None]) for array in next(turns))
        sample = theirs(image=image, segmentation=mask)
        return sample["image"], sample["segmentation"]

    for run in [run_ours, run_theirs] * 12:
        image, mask = run()
        assert image.shape == mask.shape == (1, *PATCH)
        assert correlation(image, mask) > 0.6
    # Most samples are not warped, so a round needs many to meet its share of those that do.
    mine, peers = take_turns(run_ours, {"batchgeneratorsv2": run_theirs}, 5, least_calls=40)
    yield Race("W8", "nnU-Net's whole recipe, 128³ from 205³", mine, peers, 14, 25)
    source, out = pairs[0][0].view(np.uint8).ravel(), np.empty(5 * math.prod(PATCH), np.uint8)
    copying = median_seconds(lambda: np.copyto(out, source[: len(out)]), 0.5)
    yield Reading("W8 against a plain copy of its output", f"{mine / copying:.1f}× as long")
