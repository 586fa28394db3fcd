"""Transforms. They take and return a batch: `transform(**batch)`."""

from patchmill.transforms.base import GeometricTransform, RandomTransform, Transform
from patchmill.transforms.boxes import ConvertSegToBoundingBoxCoordinates
from patchmill.transforms.compose import Compose
from patchmill.transforms.crops import CenterCropTransform
from patchmill.transforms.flips import MirrorTransform
from patchmill.transforms.spatial import SpatialTransform

__all__ = [
    "CenterCropTransform",
    "Compose",
    "ConvertSegToBoundingBoxCoordinates",
    "GeometricTransform",
    "MirrorTransform",
    "RandomTransform",
    "SpatialTransform",
    "Transform",
]
