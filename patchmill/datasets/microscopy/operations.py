"""The augmentation switches, in the order in which they run, and the transforms behind them."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

from patchmill import transforms as t
from patchmill.engine.plan import BORDER_MODES
from patchmill.loaders import EpochConfig
from patchmill.loaders.config import Switch, switched_on
from patchmill.transforms.compose import Step
from patchmill.utils.config import Settings
from patchmill.utils.settings import Positive, Probability

Workflow = Literal[
    "semantic",
    "detection",
    "instance",
    "image_to_image",
    "several_raws",
    "super_resolution",
    "self_supervised",
    "denoising",
    "classification",
    "masked_autoencoding",
]
Pair = tuple[float, float]
Builder = Callable[..., t.Transform]

FOR_SINGLE_IMAGES = {
    *("zoom", "rand_rot", "rotation90", "gamma_contrast", "shear", "shift", "vflip", "hflip"),
    *("elastic", "g_blur", "median_blur", "motion_blur", "dropout"),
}


class _Task(Settings):
    """It comes first among the settings, since defaults depend on it."""

    workflow: Workflow = "semantic"


class Switches(EpochConfig, _Task):
    """The operations. Each is off, on, or on with a table of its arguments."""

    da_prob: Probability = 0.5
    affine_mode: Literal["reflect", "constant", "wrap", "symmetric"] = "reflect"
    resolution: tuple[Positive, ...] | None = None
    grayscale: Switch = False
    channel_shuffle: Switch = False
    zoom: Switch = False
    rand_rot: Switch = False
    rotation90: Switch = False
    cutblur: Switch = False
    cutmix: Switch = False
    cutnoise: Switch = False
    misalignment: Switch = False
    brightness: Switch = False
    contrast: Switch = False
    brightness_em: Switch = False
    contrast_em: Switch = False
    gamma_contrast: Switch = False
    gaussian_noise: Switch = False
    poisson_noise: Switch = False
    salt: Switch = False
    pepper: Switch = False
    salt_and_pepper: Switch = False
    missing_sections: Switch = False
    gridmask: Switch = False
    cutout: Switch = False
    shear: Switch = False
    shift: Switch = False
    vflip: Switch = False
    hflip: Switch = False
    zflip: Switch = False
    elastic: Switch = False
    g_blur: Switch = False
    median_blur: Switch = False
    motion_blur: Switch = False
    dropout: Switch = False

    @classmethod
    def augmentation_settings(cls) -> set[str]:
        return Switches.model_fields.keys() - EpochConfig.model_fields.keys() - {"workflow"}

    def own_augmentation(self) -> list[Step]:
        steps: list[Step] = []
        for name, build in builders(self).items():
            step = switched_on(self, name, build)
            if step and self.has_one_patch_per_case and name not in FOR_SINGLE_IMAGES:
                raise ValueError(f"{name} is not available for {self.workflow}")
            steps += step
        return steps


def builders(cf: Switches) -> dict[str, Builder]:
    """For each switch, a function from its parameters to a transform that fires with `da_prob`."""
    chance, plane = cf.da_prob, (cf.dim - 2, cf.dim - 1)
    by_extremes = cf.normalisation not in ("div", "window", "percentile")

    def firing(kind: Builder, **fixed: Any) -> Builder:
        return partial(kind, p_per_sample=chance, **fixed)

    def warping(name: str, default: Pair) -> Builder:
        return lambda range=default: firing(t.AffineTransform, mode=cf.affine_mode)(**{name: range})

    def toning(name: str, **fixed: Any) -> Builder:
        def build(factor: Pair = (-0.1, 0.1), mode: Literal["2D", "3D"] = "3D") -> t.Transform:
            if mode not in ("2D", "3D"):
                raise ValueError(f"mode={mode!r} must be '2D' or '3D'")
            return firing(t.ToneTransform, per_slice=mode == "2D", **fixed)(**{name: factor})

        return build

    def flipping(axis: int) -> Builder:
        return lambda: t.MirrorTransform((axis,), p_per_axis=chance)

    def elastic(alpha: Pair = (12, 16), sigma: float = 4, mode: str = "constant") -> t.Transform:
        if mode not in BORDER_MODES:
            raise ValueError(f"mode={mode!r} must be one of {', '.join(BORDER_MODES)}")
        fixed: dict[str, Any] = dict.fromkeys(("do_rotation", "do_scale", "random_crop"), False)
        fixed |= dict.fromkeys(("border_mode_data", "border_mode_seg"), BORDER_MODES[mode])
        warp = t.SpatialTransform(
            None, alpha=alpha, sigma=(sigma, sigma), order_data=1, plane=plane, **fixed
        )
        return t.OneOf([warp], p_per_sample=chance)

    unit = partial(firing, by_extremes=by_extremes)
    electron = {
        "damping": (-0.5, 0.5),
        "gamma": (0.5, 2),
        "log_gamma": True,
        "clip": True,
        "by_extremes": by_extremes,
    }
    return {
        "grayscale": firing(t.GrayscaleTransform),
        "channel_shuffle": firing(t.ChannelShuffleTransform),
        "zoom": warping("zoom", (0.8, 1.2)),
        "rand_rot": warping("rotation", (-180, 180)),
        "rotation90": firing(t.Rot90Transform, axes=plane),
        "cutblur": firing(t.CutBlurTransform),
        "cutmix": firing(t.CutMixTransform, instances=cf.workflow == "instance"),
        "cutnoise": lambda iterations=(1, 3), **rest: firing(t.CutNoiseTransform)(
            iterations, **rest
        ),
        "misalignment": firing(t.MisalignmentTransform),
        "brightness": toning("brightness"),
        "contrast": toning("contrast"),
        "brightness_em": toning("brightness", **electron),
        "contrast_em": toning("contrast", **electron),
        "gamma_contrast": unit(t.ToneTransform, gamma=(1.25, 1.75)),
        "gaussian_noise": lambda mean=0, var=0.05, like_image=False: unit(t.ClippedNoiseTransform)(
            mean, var, like_image
        ),
        "poisson_noise": unit(t.PoissonNoiseTransform),
        "salt": unit(t.SaltAndPepperTransform, proportion=1),
        "pepper": unit(t.SaltAndPepperTransform, proportion=0),
        "salt_and_pepper": unit(t.SaltAndPepperTransform),
        "missing_sections": firing(t.MissingSectionsTransform),
        "gridmask": firing(t.GridMaskTransform),
        "cutout": lambda iterations=(1, 3), size=(0.05, 0.3), cval=0, apply_to_mask=False: firing(
            t.EraseTransform
        )(iterations, size, None, cval, apply_to_mask, cf.resolution),
        "shear": warping("shear", (-20, 20)),
        "shift": warping("shift", (0.1, 0.2)),
        "vflip": flipping(plane[0]),
        "hflip": flipping(plane[1]),
        "zflip": flipping(0),
        "elastic": elastic,
        "g_blur": lambda sigma=(1, 2): firing(t.GaussianBlurTransform, axes=plane)(sigma, False),
        "median_blur": firing(t.MedianBlurTransform),
        "motion_blur": firing(t.MotionBlurTransform),
        "dropout": lambda p=(0, 0.2): firing(t.PixelDropoutTransform)(p),
    }
