"""W16: preparing six CTs with dense masks, against nnU-Net."""

import functools
import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import blosc2
import numpy as np
import psutil
import SimpleITK as sitk
from scipy import ndimage

from benchmarks.harness import Race, Reading, correlation, phantom
from benchmarks.stores import SCRATCH, real_download
from patchmill.utils.store import Store

TASK = "Dataset001_CT"
SLICES = 240
SPACINGS = [(0.7, 1.25), (0.74, 1.0), (0.78, 1.25), (0.82, 1.5), (0.86, 1.25), (0.9, 1.0)]
TISSUES = {"lung": -950, "fat": -400, "soft tissue": -20, "bone": 200}
"""The least Hounsfield value of each class."""

NNUNET = """
from nnunetv2.experiment_planning import plan_and_preprocess_api as api

api.extract_fingerprints([1], num_processes=2)
api.plan_experiments([1])
api.preprocess([1], configurations=["3d_fullres"], num_processes=[2])
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float


def chest():
    """A CT (z, y, x): the real one of the sample data, or a phantom with a CT's noise."""
    if download := real_download():
        folder = next(download.glob("*/LIDC-IDRI-0003/*/*/*.dcm")).parent
        files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))
        return sitk.GetArrayFromImage(sitk.ReadImage(files, sitk.sitkInt16))
    tissue = np.tanh(2 * phantom((35, 128, 128))[0]) * 600 - 350
    values = ndimage.zoom(tissue, 4, order=1)
    return (values + np.random.default_rng(0).normal(0, 20, values.shape)).astype(np.int16)


@functools.cache
def task():
    """Six CTs of 512 × 512 × 240 at different spacings, as an nnU-Net task of `.nii.gz` files."""
    root, image = Path(SCRATCH.name, "nnunet-raw", TASK), chest()
    smooth = ndimage.uniform_filter(image, (3, 9, 9))
    mask = np.digitize(smooth, list(TISSUES.values())).astype(np.uint8)
    for number, (pixel, thickness) in enumerate(SPACINGS):
        files = {f"imagesTr/ct{number}_0000.nii.gz": image, f"labelsTr/ct{number}.nii.gz": mask}
        for name, values in files.items():
            longer = np.pad(values, [(0, 2 * SLICES), (0, 0), (0, 0)], "reflect")
            scan = sitk.GetImageFromArray(longer[20 * number :][:SLICES])
            scan.SetSpacing((pixel, pixel, thickness))
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            sitk.WriteImage(scan, root / name)
    description = {
        "channel_names": {"0": "CT"},
        "labels": {name: label for label, name in enumerate(["background", *TISSUES])},
        "numTraining": len(SPACINGS),
        "file_ending": ".nii.gz",
    }
    (root / "dataset.json").write_text(json.dumps(description))
    return root


def cost_of(*arguments, **variables):
    """Run Python, and watch the memory of all its processes."""
    threads = dict.fromkeys(("OMP_NUM_THREADS", "ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"), "1")
    started, before, peak = time.perf_counter(), os.times(), 0
    command = [sys.executable, *map(str, arguments)]
    process = psutil.Popen(command, env=os.environ | threads | variables, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.05)
    assert process.returncode == 0, command
    after = os.times()
    cpu = after.children_user + after.children_system - before.children_user
    return Cost(time.perf_counter() - started, cpu - before.children_system, peak / 1e9)


@functools.cache
def by_nnunet():
    """The folder of its preprocessed files, and what they cost."""
    out = Path(SCRATCH.name, "nnunet")
    folders = {"nnUNet_raw": str(task().parent), "nnUNet_preprocessed": str(out)}
    return out / TASK / "nnUNetPlans_3d_fullres", cost_of("-c", NNUNET, **folders)


@functools.cache
def by_patchmill():
    """The store, and what it cost once the kernels were compiled."""
    runs = [Path(SCRATCH.name, name) for name in ("cts-first", "cts")]
    command = ["-m", "patchmill", "prepare", "volumes", "--images", task(), "--workers", 2]
    costs = [cost_of(*command, "--interpolation", "cubic", "--out", out) for out in runs]
    return runs[-1], costs[-1]


def check_alike(store, folder):
    for pid in store.scans.index:
        scan = store.open(pid)
        for volume, suffix in ((scan.image(), ""), (scan.classes["default"], "_seg")):
            theirs = blosc2.open(str(folder / f"{pid}{suffix}.b2nd"), mode="r")
            ours = volume.to_array().transpose(0, 3, 1, 2)
            assert ours.shape == theirs.shape, (ours.shape, theirs.shape)
            assert correlation(ours[0, 100], theirs[0, 100]) > 0.97


def gigabytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e9


def w16():
    (store, ours), (folder, theirs) = by_patchmill(), by_nnunet()
    check_alike(Store(store), folder)
    work = "preparing six CTs with dense masks: planning, cubic splines, 2 workers"
    yield Race("W16", work, ours.seconds, {"nnU-Net": theirs.seconds}, 6, 12)
    yield Reading(
        "W16, CPU time", f"{ours.cpu_seconds:.0f} s, against nnU-Net's {theirs.cpu_seconds:.0f} s"
    )
    yield Reading(
        "W16, peak memory",
        f"{ours.gigabytes:.1f} GB, against nnU-Net's {theirs.gigabytes:.1f} GB",
        "3 GB at most",
    )
    yield Reading(
        "W16, size on disk",
        f"{gigabytes_in(store):.2f} GB, against nnU-Net's {gigabytes_in(folder):.2f} GB",
        "nnU-Net's at most",
    )
