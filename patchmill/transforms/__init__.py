"""Transforms. They take and return a batch: `transform(**batch)`."""

from patchmill.transforms import recipes
from patchmill.transforms.base import GeometricTransform, Transform
from patchmill.transforms.boxes import ConvertSegToBoundingBoxCoordinates
from patchmill.transforms.compose import Compose, OneOf
from patchmill.transforms.crops import CenterCropTransform, PadTransform, RandomCropTransform
from patchmill.transforms.files import load_pipeline, save_pipeline
from patchmill.transforms.flips import MirrorTransform, Rot90Transform, TransposeAxesTransform
from patchmill.transforms.intensity.base import IntensityTransform
from patchmill.transforms.intensity.blur import (
    GaussianBlurTransform,
    SimulateLowResolutionTransform,
)
from patchmill.transforms.intensity.noise import GaussianNoiseTransform, RicianNoiseTransform
from patchmill.transforms.intensity.shading import BiasFieldTransform
from patchmill.transforms.intensity.tones import (
    BrightnessMultiplicativeTransform,
    BrightnessTransform,
    ContrastAugmentationTransform,
    GammaTransform,
)
from patchmill.transforms.record import Record
from patchmill.transforms.replaying import invert, replay, warp
from patchmill.transforms.resizing import DownsampleSegForDSTransform, ResizeTransform
from patchmill.transforms.spatial import SpatialTransform

__all__ = [
    "BiasFieldTransform",
    "BrightnessMultiplicativeTransform",
    "BrightnessTransform",
    "CenterCropTransform",
    "Compose",
    "ContrastAugmentationTransform",
    "ConvertSegToBoundingBoxCoordinates",
    "DownsampleSegForDSTransform",
    "GammaTransform",
    "GaussianBlurTransform",
    "GaussianNoiseTransform",
    "GeometricTransform",
    "IntensityTransform",
    "MirrorTransform",
    "OneOf",
    "PadTransform",
    "RandomCropTransform",
    "Record",
    "ResizeTransform",
    "RicianNoiseTransform",
    "Rot90Transform",
    "SimulateLowResolutionTransform",
    "SpatialTransform",
    "Transform",
    "TransposeAxesTransform",
    "invert",
    "load_pipeline",
    "recipes",
    "replay",
    "save_pipeline",
    "warp",
]
