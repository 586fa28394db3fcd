"""Small, seeded inputs for each of the seven data sets, and the setups that tests share."""

import importlib

import numpy as np
import tifffile
from PIL import Image

from patchmill.datasets import toy, volumes
from patchmill.utils.store import Scan, Source, Truth, build_store
from tests.datasets.files import write_image, write_picture

_PATCHES = {"patch_size": (16, 16), "batch_size": 4}
_SWITCHES = {"hflip": True, "rand_rot": True, "gamma_contrast": True}
_CLIP = {"crop_size_temporal": 4, "crop_size_spatial": 8, "spatial_resize_options": (1, 0.8)}
_BURSTS = {"patch_size": 16, "down_sample": 1, "burst_length": 3, "big_jitter": 4, "batch_size": 2}

# By name: the data set, its input and its settings, in the words of the first release.
SETUPS = {
    "toy": ("toy", "toy", {"patch_size": (24, 24, 4), "batch_size": 4}),
    "volumes": ("volumes", "volumes", {"patch_size": (8, 8, 8), "batch_size": 4}),
    "slices": ("volumes", "volumes", {"patch_size": (8, 8), "batch_size": 4, "fold": 1}),
    "lidc": ("lidc", "lidc", {"patch_size": (8, 8, 4), "training_gts": "single_annotator"}),
    "microscopy": ("microscopy", "pictures", _PATCHES | _SWITCHES | {"val_fraction": 0.3}),
    "weighted": (
        "microscopy",
        "pictures",
        _PATCHES | {"random_patch": True, "probability_map": True, "fold": 2},
    ),
    "stacks": (
        "microscopy",
        "stacks",
        {
            "patch_size": (4, 16, 16),
            "batch_size": 2,
            "workflow": "instance",
            "random_patch": True,
            "normalisation": "custom",
            "application_mode": "dataset",
            "zflip": True,
        },
    ),
    "classes": ("microscopy", "classes", _PATCHES | {"workflow": "classification"}),
    "salt": ("salt", "pictures", {"patch_size": (32, 32), "batch_size": 3, "idx_kfold": 1}),
    "mixup": ("salt", "pictures", {"patch_size": (48, 48), "adjust": "reflect", "mixup": 0.4}),
    "video": ("video", "frames", _CLIP | {"batch_size": 4, "num_iter_per_epoch": 12}),
    "burst": ("burst", "photos", _BURSTS),
}


def configure(setup, root, **changes):
    """The data set's module and its settings."""
    name, folder, settings = SETUPS[setup]
    module = importlib.import_module(f"patchmill.datasets.{name}")
    return module, module.Config(data_dir=root / folder, n_workers=0, **settings).replace(**changes)


def write_inputs(root, seed=0):
    """Every setup's input. Another seed changes the pixels, and no name, shape or mask."""
    rng = np.random.default_rng(seed)
    toy.prepare(root / "toy", 10, 2, 1, shape=(32, 40, 6), noise=0.1 + seed / 100)
    write_scans(root, rng)
    volumes.prepare(root / "scans", root / "scan_masks", root / "volumes", n_workers=1)
    _write_lidc(root / "lidc", rng)
    for n in range(10):
        mask = np.zeros((30, 36), np.uint8)
        mask[4 + n : 14 + 2 * n, 6 : 12 + n] = 1
        image = 120 * mask + rng.integers(100, size=mask.shape, dtype=np.uint8)
        # Without compression, the files' sizes say nothing about their pixels.
        write_picture(root / f"pictures/images/m{n // 2}_t{n % 2}.bmp", image)
        write_picture(root / f"pictures/masks/m{n // 2}_t{n % 2}.png", 255 * mask)
        write_picture(root / f"classes/{'ab'[n % 3 == 0]}/{n}.bmp", image)
    for n in range(5):
        mask = np.zeros((6, 20, 24), np.uint16)
        mask[1:4, 2:9, 3 + n : 11], mask[2:6, 11:18, 12:20] = 7, 300
        image = mask + rng.integers(50, size=mask.shape, dtype=np.uint16)
        for folder, values in (("images", image), ("masks", mask)):
            (root / "stacks" / folder).mkdir(parents=True, exist_ok=True)
            tifffile.imwrite(root / f"stacks/{folder}/{n}.tif", values, metadata={"axes": "ZYX"})
    for n in range(24):
        write_picture(root / f"frames/{n}.bmp", _texture(rng, (28, 32)))
    for n in range(6):
        write_picture(root / f"photos/{n}.bmp", _texture(rng, (40, 44)))
    return root


def write_scans(root, rng):
    """Ten scans of unequal sides with two classes, as NIfTI files."""
    for n in range(10):
        mask = np.zeros((10, 14, 12), np.uint8)
        mask[2:5, 1 + n // 2 : 6 + n // 2, 2:6], mask[6:9, 9:12, 7:10] = 1, 2 * (n % 2)
        image = 100 * mask + rng.integers(20, size=mask.shape)
        write_image(root / f"scans/case_{n}.nii", image.astype(np.int16))
        write_image(root / f"scan_masks/case_{n}.nii", mask)


def _write_lidc(out, rng):
    sources = []
    for n in range(10):
        mask = np.zeros((16, 14, 8), np.uint8)
        mask[3:8, 2 + n // 2 : 8, 2:5] = 1
        ratings = {"merged": 1 + n % 5} | {f"reader{r}": 1 + (n + r) % 5 for r in range(1, 5)}
        labelled = {
            name: Truth(mask, [{"malignancy": rating, "rated_by": 4}])
            for name, rating in ratings.items()
        }
        image = mask + 0.1 * rng.standard_normal((1, *mask.shape))
        scan = Scan(image, labelled, attributes={"patient": f"p{n // 2}"})
        sources.append(Source(f"p{n // 2}-{n % 2}", lambda scan=scan: scan))
    build_store(out, sources, kind="lidc", class_names={1: "nodule"}, n_workers=1)


def _texture(rng, shape):
    coarse = Image.fromarray(rng.integers(256, size=(6, 6, 3), dtype=np.uint8))
    return np.asarray(coarse.resize(shape[::-1], Image.Resampling.BILINEAR))


def summary(batch):
    """A batch in a few numbers that a shift, a flip or another sample changes."""
    noted = {"pid": list(batch["pid"])} if "pid" in batch else {}
    for key in ("data", "seg", "target", "weight"):
        if key in batch:
            values = np.asarray(batch[key], float).reshape(len(batch[key]), -1)
            ramp = np.linspace(0, 2, values.shape[1]) ** 2
            noted[key] = (values * ramp).mean(axis=1).round(4).tolist()[:4]
    return noted
