"""An example of every transform, and a batch to try it on."""

import numpy as np

from patchmill import transforms as t

SHAPE = (44, 36, 28)


def _examples(dim):
    size = (32, 30, 24)[:dim]
    yield t.MirrorTransform()
    yield t.CenterCropTransform(size)
    yield t.RandomCropTransform(size)
    yield t.PadTransform((50, 41, 20)[:dim], "reflect")
    yield t.ResizeTransform((50, 30, 35)[:dim])
    yield t.Rot90Transform(p_per_sample=0.8)
    yield t.TransposeAxesTransform((0, 1))
    yield t.DownsampleSegForDSTransform()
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
    return {"data": data, "seg": seg, "class_targets": [np.array([2])] * 3}
