"""The settings of detection and segmentation data sets."""

import dataclasses
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat, model_validator

from patchmill.engine.copies import REPEATING_MODES
from patchmill.loaders.config import check_length
from patchmill.loaders.patch_config import PatchConfig
from patchmill.transforms import (
    CenterCropTransform,
    Compose,
    ConvertClassesToRegions,
    ConvertSegToBoundingBoxCoordinates,
    MirrorTransform,
    SpatialTransform,
    Transform,
)
from patchmill.transforms.compose import Step
from patchmill.utils.config import refuse_any
from patchmill.utils.errors import shortlist
from patchmill.utils.settings import Count, Natural, Plain, Probability, Size, per_axis
from patchmill.utils.store.layout import DEFAULT_TRUTH
from patchmill.utils.types import Batch, Shape
from patchmill.utils.units import NO_SIZE, UnitName, unit_in_name

# Well over a full circle, and so meant as degrees.
_MOST_RADIANS = 9
_MIRROR_SETTINGS = ("mirror", "mirror_axes", "swap_labels", "swap_axis")


def batch_size_by_dim(values: dict[str, Any]) -> int:
    """By default 20 in 2D, and 8 in 3D."""
    return 20 if values["dim"] == 2 else 8


def _eighth_of_patch(values: dict[str, Any]) -> tuple[int, ...]:
    return tuple(size // 8 for size in values["patch_size"])


def _class_else_bin(values: dict[str, Any]) -> str:
    return "class_targets" if "class" in values["prediction_tasks"] else "rg_bin_targets"


def _drop_boxes(**batch: Any) -> Batch:
    return {key: value for key, value in batch.items() if key not in ("bb_target", "roi_bins")}


class DetectionConfig(PatchConfig):
    """What to sample from a store, and how.

    Examples
    --------
    >>> cf = DetectionConfig(data_dir="store", patch_size=(64, 64), p_fg=0.9)
    >>> cf.dim, cf.crop_margin, cf.roi_items
    (2, (8, 8), ('class_targets',))
    """

    pre_crop_size: Size = Field(default_factory=lambda values: values["patch_size"])
    """What the generator alone delivers, in voxels, by default the patch. Only warps of other
    libraries need more."""
    channels: Annotated[tuple[Natural, ...], Field(min_length=1)] | None = None
    """The channels to deliver, counted from 0. By default all."""
    plot_bg_chan: Natural = 0
    """The channel behind masks in plots. It need not be delivered."""

    prediction_tasks: tuple[Literal["class", "regression"], ...] = Field(("class",), min_length=1)
    """What is predicted for each object. Without "class", all objects have class 1."""
    regression_columns: tuple[str, ...] = ()
    """The columns of the table of objects that make up `regression_targets`."""
    bin_edges: tuple[FiniteFloat, ...] = ()
    """The edges between the bins of the regression target, in its unit."""
    units: dict[str, UnitName] = Field(default_factory=dict)
    """The unit of regressed or observed columns, such as "mm", "ml" or "px2", or "none" for what is
    no size. Sizes follow the scaling of a patch. A name such as `diameter_mm` states its own."""
    observables_rois: tuple[str, ...] = ()
    """Further columns of the table of objects to deliver."""
    class_specific_seg: bool = True
    """Whether `seg` holds classes, or else 0 and 1."""
    create_bounding_box_targets: bool = True
    """Deliver `bb_target`."""
    roi_masks: bool = False
    """Deliver a mask `(n, 1, *spatial)` of each sample's objects too."""
    sliver_width: Annotated[Natural | tuple[Natural, ...], Plain] = 0
    """An object that reaches at most this many voxels in from a patch's edge becomes −1 in `seg`,
    and gets no box. One width for all axes, or one for each."""
    regions: dict[str, Annotated[tuple[Count | str, ...], Field(min_length=1)]] | None = None
    """Named unions of classes, which may overlap, by the classes' names or numbers. By default
    those of the task's `dataset.json`, or of structures that lie within others."""
    region_masks: bool = False
    """Deliver `region_masks` too, with a channel for each region."""
    partners: tuple[tuple[Count | str, Count | str], ...] | None = None
    """Pairs of classes that change places in a mirror between left and right, by name or number.
    By default those whose names differ only in their side."""

    balance_target: str = Field(default_factory=_class_else_bin)
    """The discrete item to balance: by default `class_targets`, or else `rg_bin_targets`."""
    p_fg: Probability = 0.5
    """The probability that a patch is forced to show an object."""
    empty_samples_max_ratio: Probability = 0.6
    """Once this share of a batch is empty, its other patches are forced."""
    batch_random_ratio: Probability = 0.1
    """The probability that a forced patch ignores the balance."""
    crop_margin: Annotated[Natural | tuple[Natural, ...], Plain] = Field(
        default_factory=_eighth_of_patch
    )
    """How many voxels a forced object's anchor stays from the edges. By default an eighth of the
    patch."""
    da_kwargs: dict[str, Any] = Field(default_factory=dict)
    """Amends the augmentation: `mirror`, `mirror_axes`, `swap_labels`, `swap_axis`, and any
    argument of `SpatialTransform` but `patch_size`."""

    test_part: bool = True
    select_prototype_subset: Count | None = None
    """Use only so many scans, the first ones."""
    stage_dir: Path | None = None
    """A folder on a local disk, to which the store is copied before it is read."""
    merge_2D_to_3D_preds: bool = Field(default_factory=lambda values: values["dim"] == 2)
    """Score 3D objects, and not the objects of each slice. The default in 2D."""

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
        """The store's annotations that training samples from, one for each batch."""
        return (DEFAULT_TRUTH,)

    @property
    def validation_truth(self) -> str:
        """The annotation that validation patients are scored against."""
        return self.training_truths[0]

    @property
    def test_truth(self) -> str:
        """The annotation that test patients are scored against."""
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
        warp = {name: value for name, value in settings.items() if name in known}
        for name in sorted(warp.keys() & {"angle_x", "angle_y", "angle_z"}):
            if np.abs(warp[name]).max() > _MOST_RADIANS:
                raise ValueError(f"{name}={warp[name]} must be in radians: use math.radians")
        if not self._knows_all_units() and not self.da_kwargs.keys() & {"scale", "do_scale"}:
            # A regression target may be a size, which scaling would falsify.
            warp["do_scale"] = False
        if warp.get("border_mode_data") in REPEATING_MODES:
            # Else the image would show objects that the mask calls background.
            warp.setdefault("border_mode_seg", warp["border_mode_data"])
        if not self._mirrors(settings):
            return [SpatialTransform(self.patch_size, **warp)]
        swap = {name: settings[name] for name in ("swap_labels", "swap_axis") if name in settings}
        mirror = MirrorTransform(settings.get("mirror_axes", (0, 1, 2)), **swap)
        return [mirror, SpatialTransform(self.patch_size, **warp)]

    def unit_of(self, column: str) -> str | None:
        """The unit of a column in the table of objects, if that is known."""
        return self.units.get(column) or unit_in_name(column)

    def size_keys(self) -> Batch:
        """The `units` and `bin_edges` by which sizes follow the scaling, if a batch has sizes."""
        columns: dict[str, tuple[str, ...]] = {name: (name,) for name in self.observables_rois}
        if "regression" in self.prediction_tasks:
            columns["regression_targets"] = self.regression_columns
        units = {
            key: tuple(self.unit_of(name) or NO_SIZE for name in names)
            for key, names in columns.items()
        }
        sizes = {key: names for key, names in units.items() if set(names) != {NO_SIZE}}
        return {"units": sizes, "bin_edges": self.bin_edges} if sizes else {}

    def _knows_all_units(self) -> bool:
        regresses = "regression" in self.prediction_tasks
        return not regresses or all(map(self.unit_of, self.regression_columns))

    def _mirrors(self, settings: dict[str, Any]) -> bool:
        """Any setting of the mirror asks for one, where the data set's default is none."""
        if "mirror" not in self.da_kwargs and self.da_kwargs.keys() & {*_MIRROR_SETTINGS}:
            return True
        return bool(settings.get("mirror", True))

    def pipeline(self, augment: bool) -> Compose:
        """The augmentation, a crop to the patch if that is still needed, and then the targets."""
        steps = self.augmentation_steps(augment)
        is_users = augment and self.augmentation is not None
        if not augment or (is_users and self.pre_crop_size != self.patch_size):
            steps.append(CenterCropTransform(self.patch_size))
        if self.region_masks:
            steps.append(ConvertClassesToRegions())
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
            sliver_width=self.sliver_width,
        )

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_length(self, "pre_crop_size", "crop_margin", "sliver_width")
        margins = per_axis(self.crop_margin, self.dim, "crop_margin")
        has_regression = "regression" in self.prediction_tasks
        discrete = [item for item in self.roi_items if item != "regression_targets"]
        unused = self.units.keys() - {*self.regression_columns, *self.observables_rois}
        contradictions = {
            f"pre_crop_size={self.pre_crop_size} is smaller than patch_size={self.patch_size}": any(
                map(int.__lt__, self.pre_crop_size, self.patch_size)
            ),
            f"crop_margin={self.crop_margin} leaves no room in patch_size={self.patch_size}": any(
                2 * margin >= size for margin, size in zip(margins, self.patch_size, strict=True)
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
            f"units names {shortlist(unused)}, which is not regressed or observed": (
                unused and "units" in self.model_fields_set
            ),
            "roi_masks needs create_bounding_box_targets": (
                self.roi_masks and not self.create_bounding_box_targets
            ),
            "merge_2D_to_3D_preds needs dim=2": self.merge_2D_to_3D_preds and self.dim == 3,
        }
        refuse_any(contradictions)
        self.own_augmentation()
        return self
