"""Loaders, and the augmenters that run them."""

from patchmill.loaders.augmenter import MultiThreadedAugmenter, SingleThreadedAugmenter
from patchmill.loaders.base import IndexedLoader, Ticket
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.dataset import DetectionDataset
from patchmill.loaders.detection.generator import BatchGenerator, ValidationBatchGenerator
from patchmill.loaders.detection.patients import PatientBatchIterator
from patchmill.loaders.executor import WorkerError
from patchmill.loaders.tiled import TiledIterator

__all__ = [
    "BatchGenerator",
    "DetectionConfig",
    "DetectionDataset",
    "IndexedLoader",
    "MultiThreadedAugmenter",
    "PatientBatchIterator",
    "SingleThreadedAugmenter",
    "Ticket",
    "TiledIterator",
    "ValidationBatchGenerator",
    "WorkerError",
]
