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
    """What is learnt, and so what the folders hold and batches deliver."""


class Switches(EpochConfig, _Task):
    """The operations. Each is off, on, or on with a table of its arguments."""

    da_prob: Probability = 0.5
    """The probability with which each operation fires for a sample."""
    affine_mode: Literal["reflect", "constant", "wrap", "symmetric"] = "reflect"
    """How warps fill the border, as in `numpy.pad`."""
    resolution: tuple[Positive, ...] | None = None
    """The size of a voxel along ([z,] y, x) in micrometres, in place of what the files say."""
    grayscale: Switch = False
    """Replace three channels by their mean."""
    channel_shuffle: Switch = False
    """Permute the channels."""
    zoom: Switch = False
    """Magnify by a factor from `range` (0.8, 1.2)."""
    rand_rot: Switch = False
    """Rotate by degrees from `range` (−180, 180)."""
    rotation90: Switch = False
    """Rotate by right angles."""
    cutblur: Switch = False
    """Lower the resolution in a box: see `CutBlurTransform`."""
    cutmix: Switch = False
    """Paste a box from another sample: see `CutMixTransform`."""
    cutnoise: Switch = False
    """Add noise in `iterations` (1, 3) boxes: see `CutNoiseTransform`."""
    misalignment: Switch = False
    """Displace slices or rows: see `MisalignmentTransform`."""
    brightness: Switch = False
    """Add a value from `factor` (−0.1, 0.1). With `mode` "2D", each slice has its own."""
    contrast: Switch = False
    """Multiply by 1 plus a value from `factor`, with the arguments of `brightness`."""
    brightness_em: Switch = False
    """As `brightness`, damped and clipped, and with a random gamma."""
    contrast_em: Switch = False
    """As `contrast`, damped and clipped, and with a random gamma."""
    gamma_contrast: Switch = False
    """Raise to a power from `gamma` (1.25, 1.75)."""
    gaussian_noise: Switch = False
    """Add noise of `mean` 0 and `var` 0.05 on the scale from 0 to 1, or `like_image`."""
    poisson_noise: Switch = False
    """Add shot noise."""
    salt: Switch = False
    """Make a share `amount` (0.05) of the values white."""
    pepper: Switch = False
    """Make a share `amount` (0.05) of the values black."""
    salt_and_pepper: Switch = False
    """Both, with a `proportion` (0.5) of salt."""
    missing_sections: Switch = False
    """Blank out a line across some slices: see `MissingSectionsTransform`."""
    gridmask: Switch = False
    """Blank out a grid of squares: see `GridMaskTransform`."""
    cutout: Switch = False
    """Fill `iterations` (1, 3) boxes of a `size` (0.05, 0.3) with `cval`; `apply_to_mask` too."""
    shear: Switch = False
    """Shear by degrees from `range` (−20, 20)."""
    shift: Switch = False
    """Shift by a share of each side from `range` (0.1, 0.2)."""
    vflip: Switch = False
    """Mirror y."""
    hflip: Switch = False
    """Mirror x."""
    zflip: Switch = False
    """Mirror z."""
    elastic: Switch = False
    """Deform by `alpha` (12, 16) times noise smoothed over `sigma` (4) pixels, with a `mode`."""
    g_blur: Switch = False
    """Blur with a `sigma` (1, 2) in pixels."""
    median_blur: Switch = False
    """Take medians over a `kernel` (3, 7) in pixels."""
    motion_blur: Switch = False
    """Blur along a line as long as `kernel` (8, 12) in pixels."""
    dropout: Switch = False
    """Zero a share `p` (0, 0.2) of the pixels."""

    @classmethod
    def augmentation_settings(cls) -> set[str]:
        return (
            Switches.model_fields.keys()
            - EpochConfig.model_fields.keys()
            - {"workflow", "resolution"}
        )

    @property
    def has_unit_range(self) -> bool:
        """Whether all channels lie between about 0 and 1, as most intensity formulas assume."""
        rule = self.normalisation_rule()
        bounded = {"div", "window", "percentile"}
        if not self.pools_statistics():
            # A hot pixel lies far beyond 1, and noise that went by it would drown the image.
            bounded |= {"robust", "auto"}
        return rule is not None and all(own.method in bounded for own in rule.rules)

    def value_range(self) -> dict[str, Any]:
        """The arguments that fit a formula for 0 to 1 to the normalised values."""
        keeps = self.has_unit_range and self.normalisation != "div"
        return {"by_extremes": not self.has_unit_range, "keep_excess": keeps}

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
    by_extremes = not cf.has_unit_range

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

    def unit(kind: Builder, **fixed: Any) -> Builder:
        return firing(kind, **cf.value_range(), **fixed)

    noisy_boxes = firing(t.CutNoiseTransform, white=None if by_extremes else 1)
    electron = {
        "damping": (-0.5, 0.5),
        "gamma": (0.5, 2),
        "log_gamma": True,
        "clip": True,
        **cf.value_range(),
    }
    return {
        "grayscale": firing(t.GrayscaleTransform),
        "channel_shuffle": firing(t.ChannelShuffleTransform),
        "zoom": warping("zoom", (0.8, 1.2)),
        "rand_rot": warping("rotation", (-180, 180)),
        "rotation90": firing(t.Rot90Transform, axes=plane),
        "cutblur": firing(t.CutBlurTransform),
        "cutmix": firing(t.CutMixTransform, instances=cf.workflow == "instance"),
        "cutnoise": lambda iterations=(1, 3), **rest: noisy_boxes(iterations, **rest),
        "misalignment": firing(t.MisalignmentTransform),
        "brightness": toning("brightness"),
        "contrast": toning("contrast"),
        "brightness_em": toning("brightness", **electron),
        "contrast_em": toning("contrast", **electron),
        "gamma_contrast": unit(t.ToneTransform, gamma=(1.25, 1.75), clip=not by_extremes),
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
