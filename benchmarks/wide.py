"""Every transform on inputs that nothing was tuned to, beside the peers that have its like."""

import dataclasses
import importlib
import inspect
import math
import pkgutil
from contextlib import suppress
from functools import partial

import albumentations as alb
import batchgenerators.transforms
import numpy as np

from benchmarks.harness import Reading, median_seconds
from patchmill import transforms as t
from patchmill.transforms.camera.base import CameraStage
from tests.transforms.examples import EXAMPLES

SECONDS = 0.05
# The batch's shape, its dtype, and the step along its last axis.
INPUTS = {
    "32 of 32²": ((32, 3, 32, 32), "float32", 1),
    "2048²": ((2, 1, 2048, 2048), "float32", 1),
    "301 × 203, float16": ((4, 3, 301, 203), "float16", 1),
    "four channels of 61 × 61 × 47, int16": ((2, 4, 61, 61, 47), "int16", 1),
    "67 × 67 × 29, strided": ((2, 3, 67, 67, 29), "float32", 2),
}
VERSION_1 = {
    name: kind
    for module in pkgutil.iter_modules(batchgenerators.transforms.__path__)
    for name, kind in vars(
        importlib.import_module(f"batchgenerators.transforms.{module.name}")
    ).items()
    if name.endswith("Transform") and name != "Transform"
}
ALBUMENTATIONS = {
    t.AffineTransform: alb.Affine((0.8, 1.2), rotate=(-40, 40), shear=(-10, 10), p=1),
    t.ChannelShuffleTransform: alb.ChannelShuffle(p=1),
    t.ClippedNoiseTransform: alb.GaussNoise(p=1),
    t.EraseTransform: alb.CoarseDropout((1, 3), (0.05, 0.3), (0.05, 0.3), "random", p=1),
    t.GammaTransform: alb.RandomGamma(p=1),
    t.GaussianBlurTransform: alb.GaussianBlur(sigma_limit=(1, 5), p=1),
    t.GrayscaleTransform: alb.ToGray(method="average", p=1),
    t.GridMaskTransform: alb.GridDropout(p=1),
    t.MedianBlurTransform: alb.MedianBlur(p=1),
    t.MotionBlurTransform: alb.MotionBlur((9, 13), p=1),
    t.PixelDropoutTransform: alb.PixelDropout(0.1, p=1),
    t.PoissonNoiseTransform: alb.ShotNoise(p=1),
    t.SaltAndPepperTransform: alb.SaltAndPepper(p=1),
    t.ThinPlateSplineTransform: alb.ThinPlateSpline(p=1),
}


def make_batch(shape, dtype, step):
    """Noise, and some hundred blocks. Large masks repeat labels: peers resize each in turn."""
    rng = np.random.default_rng(0)
    data = rng.random((*shape[:-1], shape[-1] * step), np.float32)
    data = (data * (1000 if dtype == "int16" else 1)).astype(dtype)[..., ::step]
    cells = (20, 20) if len(shape) == 4 else (7, 7, 7)
    ids = np.arange(math.prod(cells), dtype=np.int16).reshape(cells)
    seg = ids[np.ix_(*(np.arange(n) * c // n for n, c in zip(shape[2:], cells, strict=True)))]
    seg = seg if seg.size < 10**5 else seg % 3
    seg = np.tile(seg, (shape[0], 1, *[1] * seg.ndim))
    batch = {"data": data, "seg": seg, "class_targets": [np.ones(ids.size, int)] * shape[0]}
    return batch | {"weight": np.ones(seg.shape, np.float32)}


def fitted(transform, shape):
    """The tests' example, with its sizes in proportion to the input."""
    shares = {"crop_size": 0.7, "patch_size": 0.7, "new_size": 1.3, "target_size": 1.3}
    sizes = {
        name: tuple(round(share * side) for side in shape)
        for name, share in shares.items()
        if hasattr(transform, name)
    }
    return dataclasses.replace(transform, **sizes)


def peer_seconds(transform, batch):
    """The time of each peer that has this transform and accepts the batch, which it may change."""
    kind, times = type(transform), {}
    if theirs := VERSION_1.get(kind.__name__):
        settings = transform.settings()
        if settings.keys() <= inspect.signature(theirs).parameters.keys():
            with suppress(Exception):
                step = theirs(**settings)
                times["batchgenerators"] = seconds_of(
                    lambda: step(data=batch["data"], seg=batch["seg"])
                )
    if kind in ALBUMENTATIONS and batch["data"].ndim == 4:
        images, masks = np.moveaxis(batch["data"], 1, -1).copy(), batch["seg"][:, 0]
        step = ALBUMENTATIONS[kind]
        with suppress(Exception):
            times["albumentations"] = seconds_of(
                lambda: np.stack(
                    [step(image=i, mask=m)["image"] for i, m in zip(images, masks, strict=True)]
                )
            )
    return times


def seconds_of(run):
    np.random.seed(0)
    return median_seconds(run, SECONDS, least_runs=3)


def wide():
    for name, (shape, dtype, step) in INPUTS.items():
        batch = make_batch(shape, dtype, step)
        for example, dim in EXAMPLES:
            skipped = t.Compose | t.OneOf | t.BurstTargetsTransform | t.DemosaicTransform
            is_unfit = isinstance(example, t.TransposeAxesTransform) and shape[2] != shape[3]
            needs_colour = isinstance(example, CameraStage) and shape[1] != 3
            if dim != len(shape) - 2 or isinstance(example, skipped) or needs_colour or is_unfit:
                continue
            transform = fitted(example, shape[2:])
            ours = seconds_of(partial(transform, **batch))
            result = f"{1e9 * ours / math.prod(shape):.2f} ns a value"
            for peer, seconds in peer_seconds(transform, make_batch(shape, dtype, step)).items():
                result += f", {seconds / ours:.2f}× {peer}"
            yield Reading(f"{type(transform).__name__}, {name}", result)
