"""W13: batches of the data sets that read folders, on one thread, and how they grow."""

import itertools
import os
import subprocess
import sys
import tempfile
import tracemalloc
from pathlib import Path

import albumentations as alb
import cv2
import numpy as np
import zarr
from PIL import Image

from benchmarks import synthesis
from benchmarks.harness import Race, Reading, correlation, phantom, take_turns
from patchmill.datasets import burst, microscopy, salt, video
from patchmill.loaders import SingleThreadedAugmenter

RNG = np.random.default_rng(0)


def pictures(root, shape, count, channels=1):
    """Save phantoms with their masks, and return them."""
    pairs = []
    for n, folder in itertools.product(range(count), ("images", "masks")):
        (root / folder).mkdir(exist_ok=True, parents=True)
        if folder == "images":
            image, mask = phantom(shape, n)
            noise = RNG.normal(0, 4, (*shape, channels))
            image = (128 + 40 * image[..., None] + noise).clip(0, 255)
            pairs.append((image.astype(np.uint8).squeeze(), mask))
        Image.fromarray(pairs[-1][folder == "masks"]).save(root / folder / f"{n}.png")
    return pairs


def our_batches(module, **settings):
    """A function that makes the next batch."""
    cf = module.Config(**settings)
    stream = SingleThreadedAugmenter(
        module.BatchGenerator(cf, module.Dataset(cf)), cf.pipeline(True)
    )
    assert np.isfinite(data := stream.batch(0)["data"]).all()
    assert len(data) == cf.batch_size
    assert data.std() > 0.01
    positions = itertools.count()
    return lambda: stream.batch(next(positions))


def albumentations_batches(steps, pairs, batch_size, with_weight=False):
    pipeline = alb.Compose(steps, additional_targets={"weight": "mask"})
    pairs = [(image.astype(np.float32) / 255, mask) for image, mask in pairs]
    extra = {"weight": np.ones(pairs[0][1].shape, np.float32)} if with_weight else {}

    def batch():
        chosen = (pairs[n] for n in RNG.integers(len(pairs), size=batch_size))
        samples = [pipeline(image=image, mask=mask, **extra) for image, mask in chosen]
        stacked = {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}
        return {
            "data": stacked.pop("image")[:, None],
            "seg": stacked.pop("mask")[:, None],
        } | stacked

    return batch


def race(text, ours, peers, keys, check):
    """Check both sides' batches alike, and time them."""
    shapes = [ours()[key].shape for key in keys]
    for make_batch in [ours, *peers.values()] * 3:
        batch = make_batch()
        assert [batch[key].shape for key in keys] == shapes
        assert batch["data"].dtype == np.float32
        check(batch)
    return Race("W13", text, *take_turns(ours, peers, 2), 3, 6)


def check_masks(batch):
    assert np.median(list(map(correlation, batch["data"], batch["seg"]))) > 0.15


def check_blocks(batch):
    pairs_of_frames = batch["target"].reshape(10, 3, 8, 2, 16, 16)
    np.testing.assert_allclose(batch["data"], pairs_of_frames.mean(axis=3), atol=1e-5)
    assert 0.3 < batch["target"].mean() < 0.7


def check_burst(batch):
    assert correlation(batch["data"][:, :, 0], batch["target"]) > 0.9
    assert 0.002 < np.abs(batch["data"][:, :, 0] - batch["target"]).mean() < 0.05


def for_microscopy(root):
    pairs, border = pictures(root, (512, 512), 8), {"border_mode": cv2.BORDER_REFLECT_101}
    steps = {
        "zoom": alb.Affine((0.8, 1.2), keep_ratio=True, **border),
        "rand_rot": alb.Rotate(180, **border),
        "rotation90": alb.RandomRotate90(p=0.5),
        "brightness": alb.RandomBrightnessContrast(0.1, 0),
        "gamma_contrast": alb.RandomGamma((125, 175)),
        "gaussian_noise": alb.GaussNoise((0.22, 0.22)),
        "cutout": alb.CoarseDropout((1, 3), (0.05, 0.3), (0.05, 0.3)),
        "vflip": alb.VerticalFlip(),
        "hflip": alb.HorizontalFlip(),
        "elastic": alb.ElasticTransform(14, 4, noise_distribution="uniform"),
        "g_blur": alb.GaussianBlur(sigma_limit=(1, 2)),
    }
    ours = our_batches(microscopy, data_dir=root, random_patch=True, **dict.fromkeys(steps, True))
    theirs = albumentations_batches([alb.RandomCrop(256, 256), *steps.values()], pairs, 8)
    text = "microscopy, 8 patches of 256² through 11 operations"
    return race(text, ours, {"albumentations": theirs}, ["data", "seg"], check_masks)


def for_salt(root):
    pairs = pictures(root, (101, 101), 64)
    steps = [alb.Resize(128, 128), alb.HorizontalFlip(), alb.VerticalFlip()]
    steps += [
        alb.Affine((0.8, 1.2), keep_ratio=True, p=1),
        alb.Erasing((0.02, 0.4), fill="random_uniform", fill_mask=0),
    ]
    ours = our_batches(salt, data_dir=root)
    peers = {"albumentations": albumentations_batches(steps, pairs, 32, with_weight=True)}
    return race("salt, the defaults", ours, peers, ["data", "seg"], check_masks)


def for_video(root):
    clip = np.stack([image for image, _ in pictures(root, (216, 384), 90, channels=3)])
    scales = video.Config(data_dir=root).spatial_resize_options
    ours = our_batches(
        video, data_dir=root / "images", across={"probability": 0}, shift={"probability": 0}
    )
    peers = {
        library: synthesis.VideoBlocks(clip, scales, resize).batch
        for library, resize in synthesis.RESIZERS.items()
    }
    return race("video, 10 within blocks", ours, peers, ["data", "target"], check_blocks)


def for_burst(root):
    ((photo, _),) = pictures(root, (700, 700), 1, channels=3)
    ours = our_batches(burst, data_dir=root / "images", batch_size=1, **synthesis.TYPICAL_CAMERA)
    peers = {"OpenCV": lambda: synthesis.burst_batch(photo)}
    text = "burst, one default burst at the median noise and sigmas"
    return race(text, ours, peers, ["data", "target"], check_burst)


def w13():
    for workload in (for_microscopy, for_salt, for_video, for_burst):
        with tempfile.TemporaryDirectory() as root:
            yield workload(Path(root))


def folder_growth():
    costs = []
    for depth in (64, 640):
        with tempfile.TemporaryDirectory() as root:
            volume = RNG.integers(0, 2, (depth, 256, 256), np.uint8)
            for folder in ("images", "masks"):
                zarr.create_array(Path(root, folder, "a.zarr"), data=volume, chunks=(32, 64, 64))
            settings = {
                "data_dir": root,
                "patch_size": (16, 64, 64),
                "random_patch": True,
                "normalisation": "none",
            }
            seconds, _ = take_turns(our_batches(microscopy, **settings), {})
            cf = microscopy.Config(**settings)
            generator = microscopy.BatchGenerator(cf, microscopy.Dataset(cf))
            tracemalloc.start()
            next(generator)
            costs.append((seconds, tracemalloc.get_traced_memory()[1]))
            tracemalloc.stop()
    time, memory = np.divide(costs[1], costs[0])
    yield Reading(
        "Patches from a Zarr volume ten times as large",
        f"{time:.2f}× the time, {memory:.2f}× the memory",
        "1.3× at most",
    )

    clip = Path(os.environ.get("PATCHMILL_SAMPLE_DATA", ""), "video/car-detection.mp4")
    program = (
        "import sys, time; started = time.time(); from patchmill.datasets import video\n"
        "cf = video.Config(data_dir=sys.argv[1], n_workers=2)\n"
        "next(video.get_train_generators(cf)['train'])\n"
        "peak = int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])\n"
        "print(f'{time.time() - started:.1f} s, {peak / 2**20:.2f} GB', end='')"
    )
    if clip.exists():
        result = subprocess.run(
            [sys.executable, "-c", program, clip], capture_output=True, text=True, check=True
        )
        yield Reading(
            "The first batch from a clip of 377×432×768", result.stdout, "20 s and 1.5 GB at most"
        )
