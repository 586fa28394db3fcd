"""The settings of the salt data set, and the pipeline that they describe."""

from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from patchmill import transforms as t
from patchmill.engine.plan import PadMode
from patchmill.loaders.config import LoaderConfig
from patchmill.transforms.compose import Step
from patchmill.utils.settings import (
    Count,
    Natural,
    NonNegative,
    Positive,
    PositiveRange,
    Probability,
    ShareRange,
    Size,
)


class Config(LoaderConfig):
    """`docs/salt.md` explains each setting."""

    dim: Literal[2] = 2
    batch_size: Count = 32
    patch_size: Size = (128, 128)
    images_dir: str = "images"
    masks_dir: str = "masks"
    test_data_dir: Path | None = None
    n_splits: Annotated[int, Field(ge=2)] = 5
    idx_kfold: Natural = 0

    with_depth: bool = False
    with_path: bool = True
    deep_supervised: bool = False
    pack_target: bool = False
    filter_vert_hori: bool = True
    mixup: Positive | None = None
    weight_fg: NonNegative = 1
    weight_bg: NonNegative = 1
    adjust: Literal["resize", "reflect", "symmetric", "constant", "never"] = "resize"
    mask_padding: bool = True
    ignore_tiny: Probability = 0

    fill_mode: Literal["reflect", "symmetric", "constant", "nearest", "wrap"] = "reflect"
    horizontal_flip: bool = True
    vertical_flip: bool = True
    brightness_range: NonNegative | None = 0
    gradation_range: NonNegative | None = 0
    zoom_range: Annotated[float, Field(ge=0, lt=1)] | None = 0.2
    rotation_range: NonNegative | None = 0
    height_shift_range: NonNegative | None = 0
    width_shift_range: NonNegative | None = 0
    random_erase: Literal["constant", "zero", "pixel", "none"] = "constant"
    erase_probability: Probability = 0.5
    erase_area: ShareRange = (0.02, 0.4)
    erase_aspect: PositiveRange = (0.3, 1 / 0.3)

    def pipeline(self, augment: bool, mix: bool = True) -> t.Compose:
        """Mixup, weights, augmentation and targets. Validation does without `mix`."""
        steps: list[Step] = [t.MixupTransform(self.mixup)] if self.mixup and mix else []
        if (self.weight_fg, self.weight_bg, self.mask_padding) != (1, 1, True):
            steps.append(
                t.LossWeightTransform(self.weight_fg, self.weight_bg, not self.mask_padding)
            )
        steps += self._augmentation() if augment else []
        if self.ignore_tiny and mix:
            steps.append(t.IgnoreTinyMasksTransform(self.ignore_tiny))
        if self.deep_supervised or self.pack_target:
            steps.append(t.BinaryTargetsTransform(self.deep_supervised, self.pack_target))
        return t.Compose(steps)

    def _augmentation(self) -> list[Step]:
        mode: PadMode = "edge" if self.fill_mode == "nearest" else self.fill_mode
        channels = (0,) if self.with_depth else None
        steps: list[Step] = [
            t.MirrorTransform((0,) * self.vertical_flip + (1,) * self.horizontal_flip)
        ]
        if r := self.brightness_range:
            steps.append(t.ToneTransform(brightness=(-r, r), channels=channels))
        if r := self.gradation_range:
            steps.append(t.GradationTransform(r, channels))
        if r := self.zoom_range:
            steps.append(
                t.AffineTransform(
                    (1 - r, 1 + r), whole_pixels=True, mode=mode, labels_follow_mode=False
                )
            )
        if r := self.rotation_range:
            steps.append(t.AffineTransform(rotation=(-r, r), mode=mode, labels_follow_mode=False))
        if self.height_shift_range or self.width_shift_range:
            room = self.height_shift_range or 0, self.width_shift_range or 0
            steps.append(t.ShiftTransform(room, mode))
        if self.random_erase != "none":
            fills: dict[str, float | Literal["uniform", "noise"]] = {
                "constant": "uniform",
                "zero": 0,
                "pixel": "noise",
            }
            shape = (1, 1), self.erase_area, self.erase_aspect
            steps.append(
                t.EraseTransform(
                    *shape, fills[self.random_erase], True, p_per_sample=self.erase_probability
                )
            )
        return steps

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.idx_kfold >= self.n_splits:
            raise ValueError(f"idx_kfold={self.idx_kfold} must be under n_splits={self.n_splits}")
        if len(self.patch_size) != 2:
            raise ValueError(f"patch_size={self.patch_size} needs a height and a width")
        return self
