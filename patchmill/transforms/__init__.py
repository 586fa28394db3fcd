"""Transforms. They take and return a batch: `transform(**batch)`."""

from patchmill.engine.record import Record
from patchmill.transforms import recipes
from patchmill.transforms.base import Transform
from patchmill.transforms.camera.denoising import (
    BilateralDenoiseTransform,
    MedianDenoiseTransform,
    WaveletDenoiseTransform,
)
from patchmill.transforms.camera.optics import (
    CameraShakeTransform,
    ChromaticAberrationTransform,
    ExposureTransform,
)
from patchmill.transforms.camera.rendering import (
    AutoLevelTransform,
    JpegTransform,
    SaturationTransform,
    ToneMapTransform,
    ToneZonesTransform,
    UnsharpMaskTransform,
    WhiteBalanceTransform,
)
from patchmill.transforms.camera.sensor import (
    DemosaicTransform,
    MosaicTransform,
    QuantiseTransform,
    RepairPixelsTransform,
    SensorNoiseTransform,
)
from patchmill.transforms.camera.targets import BurstTargetsTransform
from patchmill.transforms.compose import Compose, OneOf
from patchmill.transforms.files import load_pipeline, save_pipeline
from patchmill.transforms.intensity.base import IntensityTransform
from patchmill.transforms.intensity.blur import (
    GaussianBlurTransform,
    MedianBlurTransform,
    MotionBlurTransform,
    SimulateLowResolutionTransform,
)
from patchmill.transforms.intensity.colours import ChannelShuffleTransform, GrayscaleTransform
from patchmill.transforms.intensity.filters import BoxMedianTransform, LaplacianSharpenTransform
from patchmill.transforms.intensity.mri import (
    GhostingTransform,
    GibbsRingingTransform,
    MotionArtefactTransform,
    SpikeTransform,
)
from patchmill.transforms.intensity.noise import (
    ClippedNoiseTransform,
    GaussianNoiseTransform,
    PixelDropoutTransform,
    PoissonNoiseTransform,
    RicianNoiseTransform,
    SaltAndPepperTransform,
)
from patchmill.transforms.intensity.shading import BiasFieldTransform, GradationTransform
from patchmill.transforms.intensity.spots import BrightnessSpotTransform, GammaSpotTransform
from patchmill.transforms.intensity.tones import (
    BrightnessMultiplicativeTransform,
    BrightnessTransform,
    ContrastAugmentationTransform,
    GammaTransform,
    ToneTransform,
)
from patchmill.transforms.occlusion.blanking import BlankBoxesTransform
from patchmill.transforms.occlusion.damage import (
    CutBlurTransform,
    CutNoiseTransform,
    GridMaskTransform,
    MissingSectionsTransform,
)
from patchmill.transforms.occlusion.erasing import EraseTransform
from patchmill.transforms.occlusion.mixing import CutMixTransform, MixupTransform
from patchmill.transforms.replaying import invert, replay, warp
from patchmill.transforms.samples import OnSample
from patchmill.transforms.spatial.affine import AffineTransform, ThinPlateSplineTransform
from patchmill.transforms.spatial.base import GeometricTransform
from patchmill.transforms.spatial.crops import (
    CenterCropTransform,
    PadTransform,
    RandomCropTransform,
    ShiftTransform,
)
from patchmill.transforms.spatial.flips import (
    MirrorTransform,
    ReorientTransform,
    Rot90Transform,
    TransposeAxesTransform,
)
from patchmill.transforms.spatial.misalignment import MisalignmentTransform
from patchmill.transforms.spatial.relative_warps import SpatialTransform_2
from patchmill.transforms.spatial.resizing import DownsampleSegForDSTransform, ResizeTransform
from patchmill.transforms.spatial.warps import SpatialTransform
from patchmill.transforms.targets.binary import (
    BinaryTargetsTransform,
    IgnoreTinyMasksTransform,
    LossWeightTransform,
)
from patchmill.transforms.targets.boxes import ConvertSegToBoundingBoxCoordinates
from patchmill.transforms.targets.classes import ConvertClassesToRegions, ConvertIdsToClasses
from patchmill.transforms.targets.heat_maps import HeatMapTransform
from patchmill.transforms.targets.instances import BorderWeightTransform, InstanceTargetsTransform
from patchmill.transforms.targets.noise2void import Noise2VoidTransform
from patchmill.transforms.targets.temporal import ReduceFrameRateTransform

__all__ = [
    "AffineTransform",
    "AutoLevelTransform",
    "BiasFieldTransform",
    "BilateralDenoiseTransform",
    "BinaryTargetsTransform",
    "BlankBoxesTransform",
    "BorderWeightTransform",
    "BoxMedianTransform",
    "BrightnessMultiplicativeTransform",
    "BrightnessSpotTransform",
    "BrightnessTransform",
    "BurstTargetsTransform",
    "CameraShakeTransform",
    "CenterCropTransform",
    "ChannelShuffleTransform",
    "ChromaticAberrationTransform",
    "ClippedNoiseTransform",
    "Compose",
    "ContrastAugmentationTransform",
    "ConvertClassesToRegions",
    "ConvertIdsToClasses",
    "ConvertSegToBoundingBoxCoordinates",
    "CutBlurTransform",
    "CutMixTransform",
    "CutNoiseTransform",
    "DemosaicTransform",
    "DownsampleSegForDSTransform",
    "EraseTransform",
    "ExposureTransform",
    "GammaSpotTransform",
    "GammaTransform",
    "GaussianBlurTransform",
    "GaussianNoiseTransform",
    "GeometricTransform",
    "GhostingTransform",
    "GibbsRingingTransform",
    "GradationTransform",
    "GrayscaleTransform",
    "GridMaskTransform",
    "HeatMapTransform",
    "IgnoreTinyMasksTransform",
    "InstanceTargetsTransform",
    "IntensityTransform",
    "JpegTransform",
    "LaplacianSharpenTransform",
    "LossWeightTransform",
    "MedianBlurTransform",
    "MedianDenoiseTransform",
    "MirrorTransform",
    "MisalignmentTransform",
    "MissingSectionsTransform",
    "MixupTransform",
    "MosaicTransform",
    "MotionArtefactTransform",
    "MotionBlurTransform",
    "Noise2VoidTransform",
    "OnSample",
    "OneOf",
    "PadTransform",
    "PixelDropoutTransform",
    "PoissonNoiseTransform",
    "QuantiseTransform",
    "RandomCropTransform",
    "Record",
    "ReduceFrameRateTransform",
    "ReorientTransform",
    "RepairPixelsTransform",
    "ResizeTransform",
    "RicianNoiseTransform",
    "Rot90Transform",
    "SaltAndPepperTransform",
    "SaturationTransform",
    "SensorNoiseTransform",
    "ShiftTransform",
    "SimulateLowResolutionTransform",
    "SpatialTransform",
    "SpatialTransform_2",
    "SpikeTransform",
    "ThinPlateSplineTransform",
    "ToneMapTransform",
    "ToneTransform",
    "ToneZonesTransform",
    "Transform",
    "TransposeAxesTransform",
    "UnsharpMaskTransform",
    "WaveletDenoiseTransform",
    "WhiteBalanceTransform",
    "invert",
    "load_pipeline",
    "recipes",
    "replay",
    "save_pipeline",
    "warp",
]
