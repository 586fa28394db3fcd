"""W10 and W11: from a store to the trainer, and how that grows."""

import functools
import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
import SimpleITK as sitk
import torch
from scipy import ndimage

from benchmarks.geometry import FLAT_ELASTIC, IN_PLANE
from benchmarks.harness import Race, Reading, median_seconds, phantom, seconds_per_batch
from benchmarks.peers import peers_for
from patchmill.datasets import detection, lidc, volumes
from patchmill.utils.boxes import corners

SCRATCH = tempfile.TemporaryDirectory(prefix="patchmill-bench-")


@functools.cache
def generated(side, count):
    """Scans with three nodules each, prepared from NIfTI files."""
    root = Path(SCRATCH.name, f"{side}-{count}")
    image, rng = (1000 * phantom((side,) * 3)[0]).astype(np.int16), np.random.default_rng(0)
    for folder in ("images", "labels"):
        (root / folder).mkdir(parents=True)
    sitk.WriteImage(sitk.GetImageFromArray(image), root / "image.nii")
    for number in range(count):
        mask = np.zeros(image.shape, np.uint8)
        for label, corner in zip((1, 2, 1), rng.integers(0, side - 20, (3, 3)), strict=True):
            mask[tuple(slice(at, at + rng.integers(6, 20)) for at in corner)] = label
        (root / f"images/{number}.nii").symlink_to(root / "image.nii")
        sitk.WriteImage(sitk.GetImageFromArray(mask), root / f"labels/{number}.nii.gz")
    return volumes.prepare(root / "images", root / "labels", root / "store").root


@functools.cache
def real_download():
    """The LIDC series of the sample data, if that is there."""
    archive = Path(os.environ.get("PATCHMILL_SAMPLE_DATA", ""), "lidc_dicom.tar.xz")
    if not archive.exists():
        return None
    with tarfile.open(archive) as file:
        file.extractall(Path(SCRATCH.name, "raw"), filter="data")
    return Path(SCRATCH.name, "raw")


@functools.cache
def real():
    """A store of the one complete scan among them."""
    if not real_download():
        return None
    return lidc.prepare(real_download(), Path(SCRATCH.name, "lidc"), exclude=["*1", "*2"]).root


def generated_dataset(dim, side=300, count=8, workers=2):
    defaults = lidc.Config(data_dir="", dim=dim)
    warp = {"do_elastic_deform": dim == 2} | defaults.default_da_kwargs()
    shared = {"patch_size": defaults.patch_size, "da_kwargs": warp}
    return volumes.Dataset(
        volumes.Config(data_dir=generated(side, count), n_workers=workers, **shared)
    )


class PeerBatches(torch.utils.data.IterableDataset):
    """What a careful user builds: memory maps, an object index, an oversized crop, then boxes."""

    def __init__(self, dataset, warp):
        self.cf, self.warp, self.scans = dataset.cf, warp, []
        self.folder = Path(SCRATCH.name, "peer")
        self.folder.mkdir(exist_ok=True)
        for pid in dataset:
            scan, files = dataset[pid], []
            for key in ("data", "seg"):
                files.append(self.folder / f"{key}-{len(self.scans)}.npy")
                array = scan[key][0] if self.cf.dim == 3 else scan[key][0].transpose(2, 0, 1)
                if key == "seg":
                    # The peers take ignored voxels for background, which saves them work.
                    array = array.clip(0).astype(np.uint8)
                np.save(files[-1], np.ascontiguousarray(array))
            self.scans.append((*files, np.argwhere(array), scan["class_targets"]))
        # RegRCNN's pre-crop: less than a rotated patch needs, which favours the peers.
        self.crop = (190, 190, 96) if self.cf.dim == 3 else (1, 380, 380)

    def __iter__(self):
        torch.set_num_threads(1)
        scans = [(np.load(a, "r"), np.load(b, "r"), *rest) for a, b, *rest in self.scans]
        while True:
            samples = [
                self.sample(*scans[np.random.randint(len(scans))])
                for _ in range(self.cf.batch_size)
            ]
            data, seg, boxes, classes = zip(*samples, strict=True)
            collate = torch.utils.data.default_collate
            yield {
                "data": collate(data),
                "seg": collate(seg),
                "bb_target": boxes,
                "classes": classes,
            }

    def sample(self, image, mask, voxels, classes):
        is_forced = np.random.random() < 0.5
        centre = (
            voxels[np.random.randint(len(voxels))] if is_forced else np.random.randint(image.shape)
        )
        start = np.clip(
            centre - np.floor_divide(self.crop, 2), 0, np.subtract(image.shape, self.crop).clip(0)
        )
        region = tuple(map(slice, start, start + self.crop))
        pair = [array[region].squeeze() for array in (image, mask)]
        missing = [
            (0, want - have)
            for want, have in zip(self.crop[-self.cf.dim :], pair[0].shape, strict=True)
        ]
        warped = self.warp(*(np.pad(array, missing) for array in pair))
        image, mask = (np.asarray(array).squeeze() for array in warped)
        mask = mask.astype(np.uint8, copy=False)
        boxes = [box for box in ndimage.find_objects(mask) if box] if mask.any() else []
        seg = np.r_[0, classes].astype(np.uint8)[mask] if boxes else mask
        return (
            torch.from_numpy(np.ascontiguousarray(image)),
            torch.from_numpy(seg.copy()),
            boxes,
            classes,
        )


def into_page_cache(folder):
    """Files that were only written may not be there, and W14 is what measures the disk."""
    for path in folder.rglob("*"):
        if path.suffix in (".bin", ".npy"):
            path.read_bytes()


def our_seconds(dataset):
    into_page_cache(dataset.store.root)
    with detection.training_batches(dataset) as stream:
        batch = next(stream)
        assert batch["data"].shape == (dataset.cf.batch_size, 1, *dataset.cf.patch_size)
        for seg, boxes, forced in zip(
            batch["seg"], batch["bb_target"], batch["forced_roi"], strict=True
        ):
            assert len(boxes) or not forced
            for lower, upper in zip(*corners(boxes), strict=True):
                seg[0][tuple(map(slice, lower, upper))] = 0
            assert seg.max() <= 0
        return seconds_per_batch(stream, warm_up=60)


def race(name, text, dataset, required, aim):
    work = IN_PLANE if dataset.cf.dim == 3 else FLAT_ELASTIC._replace(mirror=True)
    batches, warps = PeerBatches(dataset, None), peers_for(work)
    pair = phantom(batches.crop[-dataset.cf.dim :])
    alone = {
        peer: median_seconds(functools.partial(warp, *pair), 0.5) for peer, warp in warps.items()
    }
    peers = {}
    for peer in sorted(alone, key=alone.get)[:2]:
        batches.warp = warps[peer]
        into_page_cache(batches.folder)
        loader = torch.utils.data.DataLoader(batches, None, num_workers=2)
        peers[f"{peer} in a DataLoader"] = seconds_per_batch(iter(loader), warm_up=4, group=2)
    return Race(name, text, our_seconds(dataset), peers, required, aim)


def from_store(name, dim, required, aim):
    text = f"store to trainer, 2 workers, LIDC's {dim}D defaults"
    yield race(name, f"{text}, generated 300³ scans", generated_dataset(dim), required, aim)
    if real():
        cf = lidc.Config(data_dir=real(), dim=dim, n_workers=2)
        yield (merged := race(name, f"{text}, a real scan", lidc.Dataset(cf), required, aim))
        single = our_seconds(lidc.Dataset(cf.replace(training_gts="single_annotator")))
        yield Reading(
            f"{name}, single annotators against merged",
            f"{single / merged.ours:.2f}×",
            "1.3× at most",
        )
        source = np.ones(cf.batch_size * np.prod(cf.patch_size) * 5, np.uint8)
        copying = median_seconds(functools.partial(np.copyto, source.copy(), source), 0.5) / 2
        yield Reading(
            f"{name} against a plain copy of its output", f"{merged.ours / copying:.1f}× as long"
        )


def w10():
    return from_store("W10", 3, 30, 60)


def w11():
    return from_store("W11", 2, 25, 50)


def private_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0]) / 1024


def time_and_memory(dataset):
    """The time per batch, and the private memory that a worker holds beyond what it inherited."""
    into_page_cache(dataset.store.root)
    with detection.training_batches(dataset) as stream:
        inherited = private_megabytes(psutil.Process())
        seconds = seconds_per_batch(stream, warm_up=150)
        return seconds, max(map(private_megabytes, multiprocessing.active_children())) - inherited


def growth():
    for dim, side in ((3, 260), (2, 340)):
        seconds, memory = time_and_memory(generated_dataset(dim, side, 4))
        for text, size in (("as large", (round(side * 10 ** (1 / 3)), 4)), ("as many", (side, 40))):
            later, more = time_and_memory(generated_dataset(dim, *size))
            value = f"{later / seconds:.2f}× the time, {round(more - memory):+} MB private"
            yield Reading(f"{dim}D batches from scans ten times {text}", value, "1.3× at most")
        alone = time_and_memory(generated_dataset(dim, side, 4, workers=1))[0]
        yield Reading(
            f"{dim}D batches, two workers against one", f"{alone / seconds:.2f}×", "1.7× at least"
        )


def start_up():
    program = (
        "import sys; from patchmill.datasets import volumes\n"
        "cf = volumes.Config(data_dir=sys.argv[1], n_workers=2)\n"
        "next(volumes.get_train_generators(cf)['train'])"
    )
    environment = os.environ | {"NUMBA_CACHE_DIR": str(Path(SCRATCH.name, "kernels"))}
    command = [sys.executable, "-c", program, generated(300, 8)]
    for text, target in (
        ("ever, with compiling", "30 s at most"),
        ("after Python starts", "3 s at most"),
    ):
        started = time.perf_counter()
        subprocess.run(command, env=environment, check=True, capture_output=True)
        yield Reading(f"The first batch {text}", f"{time.perf_counter() - started:.1f} s", target)
