"""The settings of detection and segmentation data sets."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from patchmill.loaders.config import PatchConfig, check_length
from patchmill.transforms import (
    CenterCropTransform,
    Compose,
    ConvertSegToBoundingBoxCoordinates,
    MirrorTransform,
    SpatialTransform,
    Transform,
)
from patchmill.transforms.compose import Step
from patchmill.utils.config import refuse_any
from patchmill.utils.settings import Count, Natural, Plain, Probability, Size
from patchmill.utils.store.layout import DEFAULT_TRUTH
from patchmill.utils.types import Batch, Shape

_MIRROR_SETTINGS = ("mirror", "mirror_axes", "swap_labels", "swap_axis")
_RIGHT_TO_LEFT = 1


def _eighth_of_patch(values: dict[str, Any]) -> tuple[int, ...]:
    return tuple(size // 8 for size in values["patch_size"])


def _class_else_bin(values: dict[str, Any]) -> str:
    return "class_targets" if "class" in values["prediction_tasks"] else "rg_bin_targets"


def _drop_boxes(**batch: Any) -> Batch:
    return {key: value for key, value in batch.items() if key not in ("bb_target", "roi_bins")}


class DetectionConfig(PatchConfig):
    """What to sample from a store, and how. `docs/configuration.md` explains each setting."""

    pre_crop_size: Size = Field(default_factory=lambda values: values["patch_size"])
    channels: Annotated[tuple[Natural, ...], Field(min_length=1)] | None = None
    plot_bg_chan: Natural = 0

    prediction_tasks: tuple[Literal["class", "regression"], ...] = Field(("class",), min_length=1)
    regression_columns: tuple[str, ...] = ()
    bin_edges: tuple[FiniteFloat, ...] = ()
    observables_rois: tuple[str, ...] = ()
    class_specific_seg: bool = True
    create_bounding_box_targets: bool = True
    roi_masks: bool = False

    balance_target: str = Field(default_factory=_class_else_bin)
    p_fg: Probability = 0.5
    empty_samples_max_ratio: Probability = 0.6
    batch_random_ratio: Probability = 0.1
    crop_margin: Annotated[Natural | tuple[Natural, ...], Plain] = Field(
        default_factory=_eighth_of_patch
    )
    da_kwargs: dict[str, Any] = Field(default_factory=dict)

    test_part: bool = True
    select_prototype_subset: Count | None = None
    stage_dir: Path | None = None
    merge_2D_to_3D_preds: bool = Field(default_factory=lambda values: values["dim"] == 2)

    not_in_identity: ClassVar[set[str]] = PatchConfig.not_in_identity | {
        *("stage_dir", "select_prototype_subset", "merge_2D_to_3D_preds")
    }

    @classmethod
    def augmentation_settings(cls) -> set[str]:
        return {"da_kwargs"}

    @property
    def roi_items(self) -> tuple[str, ...]:
        """The keys of a batch that hold a value per object."""
        has_regression = "regression" in self.prediction_tasks
        regression = ("regression_targets", "rg_bin_targets") if has_regression else ()
        return ("class_targets", *regression, *self.observables_rois)

    @property
    def training_truths(self) -> tuple[str, ...]:
        """The store's truths that training draws from, one for each batch."""
        return (DEFAULT_TRUTH,)

    @property
    def validation_truth(self) -> str:
        """The truth that validation patients are held against."""
        return self.training_truths[0]

    @property
    def test_truth(self) -> str:
        """The truth that test patients are held against."""
        return self.validation_truth

    def default_da_kwargs(self) -> dict[str, Any]:
        """The augmentation that `da_kwargs` amends."""
        return {
            "do_elastic_deform": False,
            "order_data": 1,
            "border_mode_data": "constant",
            "random_crop": False,
        }

    def own_augmentation(self) -> list[Step]:
        """The mirror and spatial transforms that `da_kwargs` describes."""
        settings = self.default_da_kwargs() | self.da_kwargs
        known = {field.name for field in dataclasses.fields(SpatialTransform)} - {"patch_size"}
        if unknown := settings.keys() - known - {*_MIRROR_SETTINGS}:
            raise ValueError(
                f"da_kwargs has no entry {', '.join(sorted(unknown))}: it takes "
                f"{', '.join(_MIRROR_SETTINGS)} and SpatialTransform's arguments but patch_size"
            )
        axes = settings.pop("mirror_axes", (0, 1, 2))
        side_axis = settings.pop("swap_axis", _RIGHT_TO_LEFT)
        mirror = MirrorTransform(axes, swap_labels=())
        if (pairs := settings.pop("swap_labels", ())) and side_axis in axes:
            mirror = MirrorTransform(axes, swap_labels=pairs, swap_axis=side_axis)
        is_asked_for = bool(self.da_kwargs.keys() & {*_MIRROR_SETTINGS})
        mirrors = self.da_kwargs.get("mirror", is_asked_for or settings.get("mirror", True))
        settings.pop("mirror", None)
        return [*([mirror] if mirrors else []), SpatialTransform(self.patch_size, **settings)]

    def pipeline(self, augment: bool) -> Compose:
        """The augmentation, a crop to the patch if that is still needed, and then the targets."""
        steps = self.augmentation_steps(augment)
        is_users = augment and self.augmentation is not None
        if not augment or (is_users and self.pre_crop_size != self.patch_size):
            steps.append(CenterCropTransform(self.patch_size))
        if to_boxes := self.box_step():
            steps.append(to_boxes)
        if to_boxes and not self.create_bounding_box_targets:
            steps.append(_drop_boxes)
        return Compose(steps)

    def augmented_sizes(self) -> tuple[Shape, ...]:
        return self.patch_size, self.pre_crop_size

    def box_step(self) -> Transform | None:
        """The step from the generator's mask to boxes and classes."""
        return ConvertSegToBoundingBoxCoordinates(
            self.dim,
            self.roi_items,
            class_specific_seg=self.class_specific_seg,
            roi_masks=self.roi_masks,
        )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_length(self, "pre_crop_size", "crop_margin")
        margins = (
            self.crop_margin if isinstance(self.crop_margin, tuple) else [self.crop_margin] * 3
        )
        has_regression = "regression" in self.prediction_tasks
        discrete = [item for item in self.roi_items if item != "regression_targets"]
        contradictions = {
            f"pre_crop_size={self.pre_crop_size} is smaller than patch_size={self.patch_size}": any(
                map(int.__lt__, self.pre_crop_size, self.patch_size)
            ),
            f"crop_margin={self.crop_margin} leaves no room in patch_size={self.patch_size}": any(
                2 * margin >= size for margin, size in zip(margins, self.patch_size, strict=False)
            ),
            "the regression task needs regression_columns and bin_edges": (
                has_regression and not (self.regression_columns and self.bin_edges)
            ),
            f"bin_edges={self.bin_edges} must rise": (
                list(self.bin_edges) != sorted(set(self.bin_edges))
            ),
            f"balance_target={self.balance_target!r} must be one of {discrete}": (
                self.balance_target not in discrete
            ),
            "roi_masks needs create_bounding_box_targets": (
                self.roi_masks and not self.create_bounding_box_targets
            ),
            "merge_2D_to_3D_preds needs dim=2": self.merge_2D_to_3D_preds and self.dim == 3,
        }
        refuse_any(contradictions)
        self.own_augmentation()
        return self
