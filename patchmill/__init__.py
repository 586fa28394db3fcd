"""Fast, reproducible patch sampling and augmentation for detection and segmentation."""

__version__ = "0.1.0"
