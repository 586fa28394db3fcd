"""W7 and W8: intensity steps, and nnU-Net's whole recipe, on one thread."""

import itertools
import math
from functools import partial

import numpy as np
import torch
from batchgenerators.transforms import color_transforms, noise_transforms, resample_transforms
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

from benchmarks.harness import Race, Reading, median_seconds, phantom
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


def nnunet_in_version_2(patch=PATCH):
    turn = (-math.pi / 6, math.pi / 6)
    warp = SpatialTransform(
        patch,
        0,
        False,
        p_rotation=0.2,
        rotation=turn,
        p_scaling=0.2,
        scaling=(0.7, 1.4),
        p_synchronize_scaling_across_axes=1,
    )
    steps = [RandomTransform(*step) for step in version_2(0.5).values()]
    return ComposeTransforms([warp, *steps, MirrorTransform((0, 1, 2))])


def w7():
    steps = {
        "noise": ("GaussianNoiseTransform", {}),
        "blur": (
            "GaussianBlurTransform",
            {"blur_sigma": (0.5, 1.0), "different_sigma_per_axis": True},
        ),
        "gamma": ("GammaTransform", {"gamma_range": (0.7, 1.5), "retain_stats": True}),
        "contrast": ("ContrastAugmentationTransform", {}),
        "low resolution": (
            "SimulateLowResolutionTransform",
            {"order_downsample": 0, "order_upsample": 1},
        ),
    }
    image = phantom(PATCH)[0][None, None]
    for text, (name, settings) in steps.items():
        ours, first = getattr(transforms, name)(**settings), VERSION_1[name](**settings)
        result = ours.run({"data": image}, 0)["data"]
        assert np.corrcoef(result.ravel(), image.ravel())[0, 1] > 0.9
        assert (result != image).any()
        # The peers work in place, and are not charged for the copy that ours makes.
        second = version_2()[text][0]
        peers = {
            "batchgenerators": median_seconds(partial(first, data=image.copy()), 1),
            "batchgeneratorsv2": median_seconds(partial(second, image=torch.tensor(image[0])), 2),
        }
        if text == "blur":
            untuned = partial(version_2(tune_blur=False)[text][0], image=torch.tensor(image[0]))
            peers["batchgeneratorsv2"] = min(peers["batchgeneratorsv2"], median_seconds(untuned, 2))
        yield Race(
            "W7",
            f"128³, {text}",
            median_seconds(partial(ours, data=image), 2),
            peers,
            2,
            4,
        )


def w8():
    pairs = [phantom((205,) * 3, seed) for seed in range(4)]
    ours, theirs = transforms.recipes.nnunet(PATCH), nnunet_in_version_2()

    def run_ours(image, mask):
        return ours(data=image[None, None], seg=mask[None, None])["data"][0]

    def run_theirs(image, mask):
        return theirs(
            image=torch.from_numpy(image[None]), segmentation=torch.from_numpy(mask[None])
        )["image"]

    def seconds(run):
        # Most samples draw no warp, so a median of single ones would miss most of the work.
        assert np.isfinite(result := np.asarray(run(*pairs[0]))).all()
        assert result.shape == (1, *PATCH)
        return (
            median_seconds(
                lambda: [run(*pair).shape for pair in itertools.islice(itertools.cycle(pairs), 40)]
            )
            / 40
        )

    mine = seconds(run_ours)
    yield Race(
        "W8",
        "nnU-Net's whole recipe, 128³ from 205³",
        mine,
        {"batchgeneratorsv2": seconds(run_theirs)},
        5,
        10,
    )
    source, out = pairs[0][0].view(np.uint8).ravel(), np.empty(5 * math.prod(PATCH), np.uint8)
    copying = median_seconds(lambda: np.copyto(out, source[: len(out)]), 0.5)
    yield Reading("W8 against a plain copy of its output", f"{mine / copying:.1f}× as long")
