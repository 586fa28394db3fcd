"""A data set of `.npz` files, each with an `image` (y, x, z), `instances` and their `classes`."""

from functools import partial
from pathlib import Path

import numpy as np

from patchmill.datasets import detection
from patchmill.loaders import BatchGenerator, DetectionConfig, PatientBatchIterator
from patchmill.loaders import DetectionDataset as Dataset
from patchmill.utils.store import DEFAULT_TRUTH, Scan, Source, Truth, build_store

__all__ = ["BatchGenerator", "Config", "Dataset", "PatientBatchIterator", "prepare"]
__all__ += ["get_test_generator", "get_train_generators"]


class Config(DetectionConfig):
    patch_size: tuple[int, ...] = (32, 32, 16)


def load(path: Path) -> Scan:
    with np.load(path) as file:
        image, objects = file["image"], [{"class": int(label)} for label in file["classes"]]
        truth = Truth(file["instances"], objects)
    return Scan((image[None] - image.mean()) / image.std(), {DEFAULT_TRUTH: truth})


def prepare(folder: str, out: str):
    paths = sorted(Path(folder).glob("*.npz"))
    sources = [Source(path.stem, partial(load, path), [path]) for path in paths]
    return build_store(out, sources, kind="spheroids", class_names={1: "live", 2: "dead"})


def get_train_generators(cf: Config) -> dict:
    return detection.train_generators(Dataset(cf))


def get_test_generator(cf: Config) -> dict:
    return detection.testing_generator(Dataset(cf))
