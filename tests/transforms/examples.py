"""An example of every transform, and a batch to try it on."""

import numpy as np

from patchmill import transforms as t

SHAPE = (44, 36, 28)


def _examples(dim):
    size = (32, 30, 24)[:dim]
    yield t.MirrorTransform()
    yield t.AffineTransform((0.8, 1.2), (-40, 40), (-10, 10), (0, 0.1), True, "constant")
    yield from (t.ShiftTransform(0.2), t.ThinPlateSplineTransform(mode="constant"))
    yield from (
        t.CutMixTransform(instances=True),
        t.MixupTransform(per_sample_keys=["class_targets"]),
        t.MisalignmentTransform(5),
    )
    yield from (
        t.EraseTransform(fill="noise"),
        t.CutBlurTransform(inside=False),
        t.CutNoiseTransform(),
    )
    yield from (t.MissingSectionsTransform((1, 3)), t.GridMaskTransform(), t.GradationTransform())
    yield from (t.GrayscaleTransform(), t.ChannelShuffleTransform(), t.PixelDropoutTransform())
    yield from (
        t.ClippedNoiseTransform(),
        t.PoissonNoiseTransform(by_extremes=True),
        t.SaltAndPepperTransform(),
    )
    yield from (t.MedianBlurTransform(), t.MotionBlurTransform(), t.Noise2VoidTransform(2))
    yield t.ToneTransform((-0.1, 0.1), (-0.1, 0.1), (0.5, 2), per_slice=True, by_extremes=True)
    yield from (
        t.LossWeightTransform(2),
        t.IgnoreTinyMasksTransform(0.5),
        t.BinaryTargetsTransform(pack=True),
    )
    yield t.ReduceFrameRateTransform(input_key="data", output_key="slow")
    yield from (
        t.CameraShakeTransform(4),
        t.ChromaticAberrationTransform(1.02),
        t.ExposureTransform((-1, 1)),
    )
    yield from (
        t.MosaicTransform(),
        t.SensorNoiseTransform(),
        t.QuantiseTransform(6),
        t.RepairPixelsTransform(),
    )
    yield from (
        t.DemosaicTransform(refinements=1),
        t.WhiteBalanceTransform(4000),
        t.ToneMapTransform(amount=2),
    )
    yield from (
        t.AutoLevelTransform(),
        t.ToneZonesTransform([0.1, 0.2, 0]),
        t.UnsharpMaskTransform(threshold=0),
    )
    yield from (
        t.MedianDenoiseTransform(),
        t.BilateralDenoiseTransform(color_sigma_ratio=2),
        t.WaveletDenoiseTransform(),
    )
    yield from (t.SaturationTransform(2), t.JpegTransform())
    if dim == 3:
        yield t.BurstTargetsTransform()
    yield t.CenterCropTransform(size)
    yield t.RandomCropTransform(size)
    yield t.PadTransform((50, 41, 20)[:dim], "reflect")
    yield t.ResizeTransform((50, 30, 35)[:dim])
    yield t.Rot90Transform(p_per_sample=0.8)
    yield t.ReorientTransform(0.8, 0.8, 0.5)
    yield t.TransposeAxesTransform((0, 1))
    yield from (t.DownsampleSegForDSTransform(), t.ConvertIdsToClasses())
    yield from (t.InstanceTargetsTransform(), t.BorderWeightTransform(), t.HeatMapTransform())
    yield t.ConvertClassesToRegions({"both": (1, 2), "second": (2,)})
    yield t.OneOf([t.MirrorTransform(), t.GaussianNoiseTransform()])
    yield t.BrightnessTransform(0, 0.2)
    yield from (
        t.BrightnessMultiplicativeTransform(),
        t.ContrastAugmentationTransform(),
        t.GammaTransform(retain_stats=True),
    )
    yield from (t.GaussianNoiseTransform(), t.RicianNoiseTransform(), t.BiasFieldTransform())
    yield from (t.GaussianBlurTransform(), t.SimulateLowResolutionTransform(order_upsample=3))
    yield from (t.recipes.nnunet(size), t.recipes.nndetection(size), t.recipes.regrcnn(size))
    yield t.SpatialTransform(size, 14, alpha=(0, 200), border_mode_data="constant")
    yield t.SpatialTransform_2(size, 14, True, (0.1, 0.2), border_mode_data="constant")
    yield from (t.GhostingTransform(), t.SpikeTransform(), t.GibbsRingingTransform())
    yield t.MotionArtefactTransform()
    yield from (t.BoxMedianTransform(), t.LaplacianSharpenTransform(), t.BlankBoxesTransform())
    yield from (t.BrightnessSpotTransform(), t.GammaSpotTransform())
    yield t.ConvertSegToBoundingBoxCoordinates(dim, ["class_targets"], roi_masks=True)
    yield t.Compose(
        [t.MirrorTransform(), t.SpatialTransform(size, 14, alpha=(0, 200), order_data=1)]
    )


EXAMPLES = [(transform, dim) for dim in (2, 3) for transform in _examples(dim)]


def example_batch(transform, dim):
    """Unequal sides and an object off the centre, since symmetry hides transposes."""
    shape = (
        (SHAPE[0], *SHAPE[::2])[:dim]
        if isinstance(transform, t.TransposeAxesTransform)
        else SHAPE[:dim]
    )
    seg = np.zeros((3, 1, *shape), np.uint8)
    seg[:, :, *np.s_[15:27, 16:24, 9:17][:dim]] = 1
    data = np.random.default_rng(0).random((3, 3, *shape), np.float32) / 2 + seg / np.float32(2)
    if isinstance(transform, t.BurstTargetsTransform):
        return {
            "data": data,
            "target": data[:, :, 0],
            "exposure": np.ones(3),
            "noise_levels": np.ones((3, 2)),
        }
    data = data[:, :1] if isinstance(transform, t.DemosaicTransform) else data
    batch = {"data": data, "seg": seg, "class_targets": [np.array([2])] * 3}
    if isinstance(transform, t.ConvertIdsToClasses):
        batch["seg_holds"] = "ids"
    if isinstance(transform, t.BorderWeightTransform):
        batch["seg"] = seg.astype(np.int8)
        batch["seg"][..., 0, 0] = -1
    if isinstance(transform, t.HeatMapTransform):
        batch["points"] = [np.array([[20, 20, 12][:dim]])] * 3
    return batch | {"weight": np.ones(seg.shape, np.float32), "kinds": {"weight": "weight"}}
