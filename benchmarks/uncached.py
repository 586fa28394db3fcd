"""W14: batches from scans of which nothing is in the page cache. It needs Linux."""

import gc
import json
import os
import shutil
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from nnunetv2.training.dataloading.data_loader import nnUNetDataLoader
from nnunetv2.training.dataloading.nnunet_dataset import nnUNetDatasetBlosc2
from nnunetv2.utilities.label_handling.label_handling import LabelManager

from benchmarks.harness import Race, Reading
from benchmarks.preparation import by_nnunet, by_patchmill, task
from benchmarks.stores import SCRATCH
from patchmill.datasets import lidc, volumes
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.utils.store import Store, reader

BATCHES = 12


class Reads(NamedTuple):
    """The medians for a batch."""

    seconds: float
    bytes: float


def as_format_1(root):
    """The same scans in plain rows, as release 0.1.0 stored them."""
    store, out = Store(root), Path(SCRATCH.name, "format-1")
    shutil.copytree(root, out, ignore=shutil.ignore_patterns("*.bin"))
    for pid, name in store.scans["folder"].items():
        scan, folder = store.open(pid), out / "scans" / name
        height, width, depth = scan.shape
        region = np.s_[0:height, 0:width, 0:depth]
        np.save(folder / "image.npy", scan.image().read(region).transpose(0, 3, 1, 2).copy())
        labels = scan.labels["default"].read(region)
        np.save(folder / "labels.npy", labels.transpose(0, 3, 1, 2).ravel())
        record = json.loads((folder / "scan.json").read_text())
        record["truths"]["default"]["blocks"] = [[0, 0, height, 0, width, 0, depth]]
        del record["crc32"]
        (folder / "scan.json").write_text(json.dumps(record | {"format": 1, "bytes": {}}))
    return out


def evict(folder):
    """Pages that are mapped would stay, so the scans are closed first."""
    reader._scan_cache.cache_clear()
    gc.collect()
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def bytes_read():
    return int(Path("/proc/self/io").read_text().split("read_bytes:")[1].split()[0])


def take_uncached_turns(sides):
    """Each side is a folder, and a function from a number to that batch's images."""
    costs = {name: [] for name in sides}
    for number in range(1 + BATCHES):
        for name, (folder, make_batch) in sides.items():
            evict(folder)
            started, before = time.perf_counter(), bytes_read()
            images = make_batch(number)
            costs[name].append((time.perf_counter() - started, bytes_read() - before))
            assert images.std() > 0.1
    # The first batch loads the kernels.
    return {name: Reads(*np.median(own[1:], axis=0)) for name, own in costs.items()}


def our_side(root, defaults):
    shared = {"patch_size": defaults.patch_size, "da_kwargs": defaults.default_da_kwargs()}
    cf = volumes.Config(data_dir=root, **shared)
    generator = volumes.BatchGenerator(cf, volumes.Dataset(cf))
    batches = SingleThreadedAugmenter(generator, cf.pipeline(augment=True))
    return root, lambda number: batches.batch(number)["data"]


def nnunet_side(batch_size):
    """Its loader only reads, and a crop that is too small to rotate, which favours it."""
    folder = by_nnunet()[0]
    labels = LabelManager(json.loads((task() / "dataset.json").read_text())["labels"], None)
    sizes = (96, 190, 190), (96, 160, 160)
    loader = nnUNetDataLoader(nnUNetDatasetBlosc2(str(folder)), batch_size, *sizes, labels, 0.5)
    return folder, lambda _: loader.generate_train_batch()["data"]


def w14():
    root = by_patchmill()[0]
    stores = {"format 2": root, "format 1": as_format_1(root)}
    for dim, target in ((3, "3× at most; aim 1.5×"), (2, "6× at most")):
        defaults = lidc.Config(data_dir="", dim=dim)
        sides = {name: our_side(folder, defaults) for name, folder in stores.items()}
        if dim == 3:
            sides["nnU-Net's loader"] = nnunet_side(defaults.batch_size)
        reads = take_uncached_turns(sides)
        assert reads["format 2"].bytes, "reads from this file system are not counted: set TMPDIR"
        size = 2 * defaults.batch_size * np.prod(defaults.patch_size)
        shares = ", ".join(f"{name} {cost.bytes / size:.1f}×" for name, cost in reads.items())
        yield Reading(f"W14, bytes read for a {dim}D patch over its size in int16", shares, target)
        ours = reads.pop("format 2").seconds
        for name, cost in reads.items():
            work = f"an uncached batch of LIDC's {dim}D defaults, one worker"
            if (dim, name) == (3, "format 1"):
                yield Race("W14", work, ours, {name: cost.seconds}, 2.5, 5)
            else:
                times = f"{1000 * ours:.0f} ms, against {1000 * cost.seconds:.0f} ms for {name}"
                yield Reading(f"W14, {work}", times)
