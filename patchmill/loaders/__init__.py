"""Collections, samplers and loaders, and the augmenters that run them."""

from patchmill.loaders.augmenter import (
    MultiThreadedAugmenter,
    NonDetMultiThreadedAugmenter,
    SingleThreadedAugmenter,
)
from patchmill.loaders.base import IndexedLoader, Ticket
from patchmill.loaders.collection import Collection
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.dataset import DetectionDataset
from patchmill.loaders.detection.generator import BatchGenerator, ValidationBatchGenerator
from patchmill.loaders.detection.patients import PatientBatchIterator
from patchmill.loaders.epochs import EpochConfig, EpochGenerator, OrderedGenerator
from patchmill.loaders.executor import WorkerError
from patchmill.loaders.patches import PatchLoader
from patchmill.loaders.samplers.base import Pick, Sampler
from patchmill.loaders.tiled import TiledIterator
from patchmill.readers.case import Case

__all__ = [
    "BatchGenerator",
    "Case",
    "Collection",
    "DetectionConfig",
    "DetectionDataset",
    "EpochConfig",
    "EpochGenerator",
    "IndexedLoader",
    "MultiThreadedAugmenter",
    "NonDetMultiThreadedAugmenter",
    "OrderedGenerator",
    "PatchLoader",
    "PatientBatchIterator",
    "Pick",
    "Sampler",
    "SingleThreadedAugmenter",
    "Ticket",
    "TiledIterator",
    "ValidationBatchGenerator",
    "WorkerError",
]
