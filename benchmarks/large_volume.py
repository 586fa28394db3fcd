"""The time and the peak memory of prediction, each in a process that does nothing else."""

import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.harness import Reading
from patchmill.datasets import microscopy, volumes
from patchmill.validation import predict_all, validate

SHAPE, CHUNKS = (1024, 2048, 2048), (32, 256, 256)


class OneHot:
    """A predictor that reads classes off the image. It counts its time, and reuses its array."""

    def __init__(self, classes):
        self.labels, self.seconds, self._out = np.arange(classes, dtype="f4"), 0.0, None

    def __call__(self, chunk):
        started, data = time.thread_time(), chunk["data"]
        if self._out is None or len(self._out) < len(data):
            self._out = np.empty((len(data), len(self.labels), *data.shape[2:]), np.float32)
        for tile, out in zip(data, self._out, strict=False):
            np.equal(np.rint(tile), self.labels[:, None, None, None], out=out)
        self.seconds += time.thread_time() - started
        return self._out[: len(data)]

    @property
    def gigabytes(self):
        return self._out.nbytes / 1e9


def validate_store(folder):
    cf = volumes.Config(data_dir=f"{folder}/store")
    patients, predict = volumes.PatientBatchIterator(cf, volumes.Dataset(cf)), OneHot(4)
    started = time.process_time()
    assert validate(patients, predict, tolerance=None).metrics["mean_dice"] == 1
    return time.process_time() - started - predict.seconds, _peak_gigabytes() - predict.gigabytes


def predict_zarr(folder):
    cf = microscopy.Config(
        data_dir=folder, test_data_dir=folder, dim=3, normalisation="none", n_classes=3
    )
    patients, predict = microscopy.get_test_generator(cf)["test"], OneHot(3)
    started = time.process_time()
    predict_all(patients, predict, f"{folder}/out")
    return time.process_time() - started - predict.seconds, _peak_gigabytes()


def _peak_gigabytes():
    """Linux's own count. `getrusage` would start from the peak of the parent process."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9


def in_own_process(name, folder):
    """The CPU seconds of all threads, and the gigabytes, that one of the functions above takes."""
    command = [sys.executable, "-m", "benchmarks.large_volume", name, folder]
    return json.loads(subprocess.check_output(command))


def large_volume():
    import zarr

    z, y, x = np.ogrid[: CHUNKS[0] * 4, : CHUNKS[1], : CHUNKS[2]]
    ball = ((z - 64) ** 2 + (y - 128) ** 2 + (x - 128) ** 2 < 50**2).astype(np.uint8)
    layer = np.tile(ball, (1, 8, 8))
    with tempfile.TemporaryDirectory() as folder:
        image = zarr.create_array(f"{folder}/a.zarr", shape=SHAPE, chunks=CHUNKS, dtype="u1")
        layers = [slice(start, start + len(layer)) for start in range(0, SHAPE[0], len(layer))]
        for planes in layers:
            image[planes] = layer
        seconds, gigabytes = in_own_process("predict_zarr", folder)
        saved = zarr.open(f"{folder}/out/masks/a.zarr")
        assert all(np.array_equal(saved[planes], layer) for planes in layers)
    work = "Predicting three classes in a 4.3 GB Zarr volume"
    yield Reading(work, f"{gigabytes:.2f} GB, {seconds:.0f} s", "2 GB")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
