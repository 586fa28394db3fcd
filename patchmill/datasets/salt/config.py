"""The settings of the salt data set, and the pipeline that they describe."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from patchmill import transforms as t
from patchmill.engine.plan import PadMode
from patchmill.loaders.patch_config import NormalisationName, PatchConfig
from patchmill.loaders.samplers.placement import Adjustment
from patchmill.transforms.compose import Step
from patchmill.utils import settings as s

_FILLS: dict[str, Any] = {"constant": "uniform", "zero": 0, "pixel": "noise"}


class _Augmentation(PatchConfig):
    fill_mode: Literal["reflect", "symmetric", "constant", "nearest", "wrap"] = "reflect"
    """What warps show beyond the picture."""
    horizontal_flip: bool = True
    """Mirror x in half the samples."""
    vertical_flip: bool = True
    """Mirror y in half the samples."""
    brightness_range: s.NonNegative | None = 0
    """Add up to ± this, in normalised units."""
    gradation_range: s.NonNegative | None = 0
    """Multiply by ramps whose ends are within 1 ± this."""
    zoom_range: Annotated[float, Field(ge=0, lt=1)] | None = 0.2
    """Zoom by 1 ± this."""
    rotation_range: s.NonNegative | None = 0
    """Rotate by up to ± these degrees."""
    height_shift_range: s.NonNegative | None = 0
    """Shift by up to half this share of the height."""
    width_shift_range: s.NonNegative | None = 0
    """Shift by up to half this share of the width."""
    random_erase: Literal["constant", "zero", "pixel", "none"] = "constant"
    """Fill a rectangle with a random constant, zero, noise per pixel, or erase none."""
    erase_probability: s.Probability = 0.5
    """The share of samples in which a rectangle is erased."""
    erase_area: s.ShareRange = (0.02, 0.4)
    """Its range of shares of the picture."""
    erase_aspect: s.PositiveRange = (0.3, 1 / 0.3)
    """Its range of height over width."""


class Config(_Augmentation):
    """The settings of binary segmentation with pixel weights.

    Examples
    --------
    >>> Config(data_dir="salt", idx_kfold=2).fold
    2
    """

    dim: Literal[2] = 2
    batch_size: s.Count = 32
    patch_size: s.Size = (128, 128)
    normalisation: NormalisationName | None = "auto"
    images_dir: str = "images"
    """The folder of pictures within `data_dir`."""
    masks_dir: str = "masks"
    """The folder of masks, or a table of run lengths."""
    with_depth: bool = False
    """Deliver three channels: grey, a ramp downwards, and an arch across."""
    with_path: bool = True
    """Add `path` in evaluation and testing."""
    deep_supervised: bool = False
    """Add `label`: whether there is any foreground."""
    pack_target: bool = False
    """Add `target`, with mask and weight as two channels."""
    filter_vert_hori: bool = True
    """Skip masks that are nothing but stripes of full length."""
    mixup: s.Positive | None = None
    """The alpha of mixup, which halves a pass."""
    weight_fg: s.NonNegative = 1
    """The loss weight of foreground."""
    weight_bg: s.NonNegative = 1
    """The loss weight of background."""
    adjust: Adjustment = "resize"
    """How pictures reach `patch_size`: by resizing, by a mode of padding, or never."""
    mask_padding: bool = True
    """Give padding the weight 0."""
    ignore_tiny: s.Probability = 0
    """Give foreground the weight 0 where it covers at most this share."""

    synonyms: ClassVar[dict[str, str]] = {"n_splits": "n_cv_splits", "idx_kfold": "fold"}

    @classmethod
    def augmentation_settings(cls) -> set[str]:
        return _Augmentation.model_fields.keys() - PatchConfig.model_fields.keys()

    def augmented_sizes(self) -> tuple[tuple[int, ...], ...]:
        return () if self.adjust == "never" else (self.patch_size,)

    def pipeline(self, augment: bool, mix: bool = True) -> t.Compose:
        """Mixup, weights, augmentation and targets. Validation does without `mix`."""
        steps: list[Step] = []
        if self.mixup and mix:
            steps.append(t.MixupTransform(self.mixup, ("pid", "normalisation")))
        if (self.weight_fg, self.weight_bg, self.mask_padding) != (1, 1, True):
            weights = t.LossWeightTransform(self.weight_fg, self.weight_bg, not self.mask_padding)
            steps.append(weights)
        steps += self.augmentation_steps(augment)
        if self.ignore_tiny and mix:
            steps.append(t.IgnoreTinyMasksTransform(self.ignore_tiny))
        if self.deep_supervised or self.pack_target:
            steps.append(t.BinaryTargetsTransform(self.deep_supervised, self.pack_target))
        return t.Compose(steps)

    def own_augmentation(self) -> list[Step]:
        mode: PadMode = "edge" if self.fill_mode == "nearest" else self.fill_mode
        border: dict[str, Any] = {"mode": mode, "labels_follow_mode": False}
        channels = (0,) if self.with_depth else None
        flips = {0: self.vertical_flip, 1: self.horizontal_flip}
        steps: list[Step] = [t.MirrorTransform(tuple(axis for axis in flips if flips[axis]))]
        if reach := self.brightness_range:
            steps.append(t.ToneTransform(brightness=(-reach, reach), channels=channels))
        if reach := self.gradation_range:
            steps.append(t.GradationTransform(reach, channels))
        if reach := self.zoom_range:
            steps.append(t.AffineTransform((1 - reach, 1 + reach), whole_pixels=True, **border))
        if reach := self.rotation_range:
            steps.append(t.AffineTransform(rotation=(-reach, reach), **border))
        if self.height_shift_range or self.width_shift_range:
            room = self.height_shift_range or 0, self.width_shift_range or 0
            steps.append(t.ShiftTransform(room, mode))
        if self.random_erase != "none":
            erasing = t.EraseTransform(
                count=(1, 1),
                size=self.erase_area,
                aspect=self.erase_aspect,
                fill=_FILLS[self.random_erase],
                erase_targets=True,
                p_per_sample=self.erase_probability,
            )
            steps.append(erasing)
        return steps
