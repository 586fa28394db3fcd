"""W18: every transform on inputs that nothing was tuned to, beside the peers that have its like."""

import dataclasses
import importlib
import inspect
import math
import pkgutil
import statistics

import albumentations as alb
import batchgenerators.transforms
import numpy as np

from benchmarks.harness import Reading, take_turns
from patchmill import transforms as t
from patchmill.transforms.camera.base import CameraStage
from tests.transforms.examples import EXAMPLES

SECONDS = 0.1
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
    t.GaussianBlurTransform: alb.GaussianBlur(sigma_limit=(3, 3), p=1),
    t.GrayscaleTransform: alb.ToGray(method="average", p=1),
    t.GridMaskTransform: alb.GridDropout(p=1),
    t.MotionBlurTransform: alb.MotionBlur((9, 13), p=1),
    t.PixelDropoutTransform: alb.PixelDropout(0.1, p=1),
    t.PoissonNoiseTransform: alb.ShotNoise(p=1),
    t.SaltAndPepperTransform: alb.SaltAndPepper(p=1),
    t.ThinPlateSplineTransform: alb.ThinPlateSpline(p=1),
}
LEFT_OUT = t.Compose | t.OneOf | t.BurstTargetsTransform | t.DemosaicTransform
LEFT_OUT |= t.HeatMapTransform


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


def cases(shape):
    """Each transform that suits a batch of this shape, with a label and albumentations' like."""
    for example, dim in EXAMPLES:
        kind = type(example)
        is_unfit = kind is t.TransposeAxesTransform and shape[2] != shape[3]
        needs_colour = isinstance(example, CameraStage) and shape[1] != 3
        if dim != len(shape) - 2 or isinstance(example, LEFT_OUT) or needs_colour or is_unfit:
            continue
        # Where the cost depends much on a sampled size, both sides get the same one.
        if kind is t.MedianBlurTransform:
            for side in (3, 5, 7):
                sides = side, side
                yield f"{kind.__name__} {side}", kind(sides), alb.MedianBlur(sides, p=1)
        elif kind is t.GaussianBlurTransform:
            yield kind.__name__, kind((3, 3)), ALBUMENTATIONS[kind]
        elif kind is t.Rot90Transform:
            # batchgenerators fails on a right angle in a plane that is not square.
            angles = example.num_rot if shape[2] == shape[3] else (2,)
            yield kind.__name__, dataclasses.replace(example, num_rot=angles, axes=(0, 1)), None
        else:
            yield kind.__name__, fitted(example, shape[2:]), ALBUMENTATIONS.get(kind)


def with_batchgenerators(transform, batch, expected):
    kind, settings = VERSION_1.get(type(transform).__name__), transform.settings()
    if kind is None or not settings.keys() <= inspect.signature(kind).parameters.keys():
        return None
    step = kind(**settings)
    given = {key: batch[key] for key in ("data", "seg")}
    # What it changes in place, or returns a view of, it copies first if ours is a new array.
    trial = {key: array.copy() for key, array in given.items()}
    result = step(**trial)
    copied = {
        key: expected[key].dtype
        for key, array in trial.items()
        if expected[key] is not given[key]
        and isinstance(result[key], np.ndarray)
        and np.may_share_memory(result[key], array)
    }

    def run():
        copies = {key: given[key].astype(dtype) for key, dtype in copied.items()}
        return step(**given | copies)["data"]

    return run


def with_albumentations(step, batch):
    if step is None or batch["data"].ndim != 4:
        return None
    images, masks = np.moveaxis(batch["data"], 1, -1).copy(), batch["seg"][:, 0]

    def run():
        pairs = zip(images, masks, strict=True)
        results = [step(image=i.astype(np.float32, copy=False), mask=m) for i, m in pairs]
        return np.moveaxis(np.stack([result["image"] for result in results]), -1, 1)

    return run


def peers_for(transform, like, batch):
    """The peers that have this step, and that give a finite result of our shape for the batch."""
    expected, peers = transform(**batch), {}
    builders = {
        "batchgenerators": lambda: with_batchgenerators(transform, batch, expected),
        "albumentations": lambda: with_albumentations(like, batch),
    }
    for peer, build in builders.items():
        try:
            run = build()
            result = run and run()
        except Exception:
            continue
        if run and result.shape == expected["data"].shape and np.isfinite(result).all():
            peers[peer] = run
    return peers


def wide():
    ratios = []
    for name, (shape, dtype, step) in INPUTS.items():
        batch = make_batch(shape, dtype, step)
        for label, transform, like in cases(shape):
            runs = peers_for(transform, like, batch)
            ours, peers = take_turns(lambda t=transform, b=batch: t(**b), runs, SECONDS)
            result = f"{1e9 * ours / math.prod(shape):.2f} ns a value"
            for peer, seconds in peers.items():
                result += f", {seconds / ours:.2f}× {peer}"
            if peers:
                ratios.append(min(peers.values()) / ours)
            yield Reading(f"{label}, {name}", result)
    slower = sum(ratio < 1 for ratio in ratios)
    yield Reading(
        "W18, the cases that a peer has too",
        f"median {statistics.median(ratios):.1f}×; slower in {slower} of {len(ratios)}",
        "none slower; aim: median 4×",
    )
