"""W13: batches of the data sets that read folders, on one thread, and how they grow."""

import io
import itertools
import math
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
from scipy import ndimage
from skimage import restoration, transform

from benchmarks.harness import Race, Reading, median_seconds, phantom
from patchmill.datasets import burst, microscopy, salt, video
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.utils import colours

RNG = np.random.default_rng(0)


def pictures(root, shape, count, channels=1):
    """Save phantoms with their masks, and return them."""
    pairs = []
    for n, folder in itertools.product(range(count), ("images", "masks")):
        (root / folder).mkdir(exist_ok=True, parents=True)
        if folder == "images":
            image, mask = phantom(shape, n)
            image = (128 + 40 * image[..., None] + RNG.normal(0, 4, (*shape, channels))).clip(
                0, 255
            )
            pairs.append((image.astype(np.uint8).squeeze(), mask))
        Image.fromarray(pairs[-1][folder == "masks"]).save(root / folder / f"{n}.png")
    return pairs


def our_seconds(module, group=10, **settings):
    cf = module.Config(**settings)
    stream = SingleThreadedAugmenter(
        module.BatchGenerator(cf, module.Dataset(cf)), cf.pipeline(True)
    )
    assert np.isfinite(data := stream.batch(0)["data"]).all()
    assert len(data) == cf.batch_size
    assert data.std() > 0.01
    positions = itertools.count()
    return (
        median_seconds(lambda: [len(stream.batch(next(positions))) for _ in range(group)]) / group
    )


def albumentations_seconds(steps, pairs, batch_size, with_weight=False):
    pipeline = alb.Compose(steps, additional_targets={"weight": "mask"})
    pairs = [(image.astype(np.float32) / 255, mask) for image, mask in pairs]
    extra = {"weight": np.ones(pairs[0][1].shape, np.float32)} if with_weight else {}

    def batch():
        chosen = (pairs[n] for n in RNG.integers(len(pairs), size=batch_size))
        samples = [pipeline(image=image, mask=mask, **extra) for image, mask in chosen]
        return {key: np.stack([sample[key] for sample in samples]) for key in samples[0]}

    return median_seconds(lambda: [len(batch()) for _ in range(10)]) / 10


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
    ours = our_seconds(microscopy, data_dir=root, random_patch=True, **dict.fromkeys(steps, True))
    theirs = albumentations_seconds([alb.RandomCrop(256, 256), *steps.values()], pairs, 8)
    return Race(
        "W13",
        "microscopy, 8 patches of 256² through 11 operations",
        ours,
        {"albumentations": theirs},
        2,
        5,
    )


def for_salt(root):
    pairs = pictures(root, (101, 101), 64)
    steps = [alb.Resize(128, 128), alb.HorizontalFlip(), alb.VerticalFlip()]
    steps += [
        alb.Affine((0.8, 1.2), keep_ratio=True, p=1),
        alb.Erasing((0.02, 0.4), fill="random_uniform", fill_mask=0),
    ]
    theirs = albumentations_seconds(steps, pairs, 32, with_weight=True)
    return Race(
        "W13",
        "salt, the defaults",
        our_seconds(salt, data_dir=root),
        {"albumentations": theirs},
        2,
        5,
    )


def for_video(root):
    clip = np.stack([image for image, _ in pictures(root, (216, 384), 90, channels=3)])
    scales = np.array(video.Config(data_dir=root).spatial_resize_options)
    chances = np.cumsum(RNG.random(clip[..., 0].size))

    def sample():
        """A within block by scikit-image. Its map is one cumulative sum, made beforehand."""
        scale, jump = (
            RNG.choice(scales, p=scales**2 / (scales**2).sum()),
            RNG.choice([1, 2, 3, 4, 5], p=np.array([60, 30, 20, 15, 12]) / 137),
        )
        extent = np.array([16 * jump, *[math.ceil(16 / scale)] * 2])
        corner = np.unravel_index(chances.searchsorted(RNG.random() * chances[-1]), clip.shape[:3])
        corner = np.minimum(corner, clip.shape[:3] - extent)
        block = clip[tuple(map(slice, corner, corner + extent))].astype(np.float32) / 255
        block = block.reshape(16, jump, *block.shape[1:]).mean(axis=1)
        frames = [
            transform.resize(frame, (16, 16), order=3, anti_aliasing=True)
            for frame in block.transpose(0, 3, 1, 2).reshape(-1, *extent[1:])
        ]
        target = np.rot90(np.reshape(frames, (16, 3, 16, 16)), RNG.integers(4), (2, 3))
        return target, target.reshape(8, 2, 3, 16, 16).mean(axis=1)

    theirs = median_seconds(
        lambda: [np.stack(part) for part in zip(*(sample() for _ in range(10)), strict=True)]
    )
    ours = our_seconds(
        video, data_dir=root / "images", across={"probability": 0}, shift={"probability": 0}
    )
    return Race("W13", "video, 10 within blocks", ours, {"scikit-image": theirs}, 2, 5)


def for_burst(root):
    ((photo, _),) = pictures(root, (700, 700), 1, channels=3)
    sites = np.stack([np.tile(np.equal([[1, 0], [2, 1]], colour), (65, 65)) for colour in range(3)])
    spread, cross = np.outer([0.5, 1, 0.5], [0.5, 1, 0.5]), ndimage.generate_binary_structure(2, 1)

    def frame(y, x):
        """The default camera by scipy and scikit-image, but with the cheaper bilinear demosaic."""
        light = colours.from_srgb(
            photo[y : y + 520 : 4, x : x + 520 : 4].transpose(2, 0, 1) / np.float32(255)
        )
        raw = (light * sites).sum(axis=0)
        raw = (
            np.floor(
                (raw + RNG.normal(size=raw.shape) * np.sqrt(2e-4 + 4e-3 * raw)).clip(0, 1) * 2**14
            )
            / 2**14
        )
        filters = spread, (cross + 3 * np.diag([0, 1, 0])) / 4, spread
        yuv = colours.to_yuv(
            np.stack(
                [
                    ndimage.correlate(raw * s, f, mode="mirror")
                    for s, f in zip(sites, filters, strict=True)
                ]
            )
        )
        yuv = ndimage.median_filter(yuv, footprint=cross[None], mode="mirror")
        yuv[0] = (
            restoration.denoise_bilateral(np.sqrt(yuv[0].clip(0)), 5, 0.01, 0.5, mode="reflect")
            ** 2
        )
        for chroma in yuv[1:]:
            chroma[...] = (
                2 * restoration.denoise_bilateral((chroma + 1) / 2, 35, 0.002, 5.5, mode="reflect")
                - 1
            )
        rgb = colours.from_yuv(yuv)
        rgb = (rgb + 0.1 * (rgb - ndimage.gaussian_filter(rgb, 4, radius=4, axes=(1, 2)))).clip(
            0, 1
        )
        Image.fromarray((255 * colours.to_srgb(rgb)).astype(np.uint8).transpose(1, 2, 0)).save(
            file := io.BytesIO(), "JPEG"
        )
        return colours.from_srgb(np.asarray(Image.open(file)) / np.float32(255))

    theirs = median_seconds(lambda: np.stack([frame(*RNG.integers(0, 180, 2)) for _ in range(8)]))
    typical = {"sigma_s": 0.5, "sigma_r": 0.32, "color_sigma_ratio": 11, "color_range_ratio": 0.2}
    ours = our_seconds(burst, 1, data_dir=root / "images", batch_size=1, denoise=typical)
    return Race(
        "W13",
        "burst, one default burst at the median sigmas",
        ours,
        {"scipy and scikit-image": theirs},
        2,
        5,
    )


def w13():
    for race in (for_microscopy, for_salt, for_video, for_burst):
        with tempfile.TemporaryDirectory() as root:
            yield race(Path(root))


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
            seconds = our_seconds(microscopy, 2, **settings)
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
