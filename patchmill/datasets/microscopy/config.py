"""The settings of the microscopy data set."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from patchmill import transforms as t
from patchmill.datasets.microscopy.operations import Switches
from patchmill.loaders.config import check_length
from patchmill.transforms.targets.noise2void import Manipulator
from patchmill.utils.config import refuse_any
from patchmill.utils.settings import Count, Natural, Size

WITH_MASKS = ("semantic", "detection", "instance")
WITH_TARGETS = ("image_to_image", "several_raws", "super_resolution")
SINGLE_IMAGES = ("classification", "masked_autoencoding")

_Byte = Annotated[int, Field(ge=0, le=255)]
_MaskValue = int | tuple[_Byte, _Byte, _Byte]
_Axes = Annotated[str, Field(pattern="^[TZCYX]{2,5}$")]


def _default_patch(values: dict[str, Any]) -> tuple[int, ...]:
    side = 224 if values["workflow"] in SINGLE_IMAGES else 256
    return (side, side) if values["dim"] == 2 else (32, 128, 128)


def _number_of_classes(values: dict[str, Any]) -> int:
    return max(len(values["mask_values"]), 2)


class Config(Switches):
    """`docs/microscopy.md` explains each setting."""

    patch_size: Size = Field(default_factory=_default_patch)
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.1
    fold: Natural | None = None

    images_dir: str = "images"
    masks_dir: str = "masks"
    image_key: str | None = None
    mask_key: str | None = None
    axes: _Axes | None = None
    mask_axes: _Axes | None = None
    in_memory: bool = True
    convert_to_rgb: bool = False
    drop_alpha: bool = False
    mask_values: tuple[_MaskValue, ...] = ()
    ignore_value: _MaskValue | None = None
    n_classes: Annotated[int, Field(ge=2)] = Field(default_factory=_number_of_classes)
    point_radius: Annotated[float, Field(ge=0, le=50)] = 2
    continuous_channels: tuple[Natural, ...] = ()
    boxes: bool = False
    random_crop_scale: tuple[Count, ...] | None = None
    test_float16: bool = False

    n2v_perc_pix: Annotated[float, Field(gt=0, le=100)] = 0.198
    n2v_manipulator: Manipulator = "uniform_withCP"
    n2v_neighborhood_radius: Count = 5
    n2v_structMask: bool = False

    not_in_identity: ClassVar[set[str]] = Switches.not_in_identity | {
        *("test_float16", "in_memory", "images_dir", "masks_dir")
    }

    @property
    def has_one_patch_per_case(self) -> bool:
        return self.workflow in SINGLE_IMAGES

    def pools_statistics(self) -> bool:
        """A new image has no target to measure, so by default the training's give the units."""
        has_mode = "application_mode" in self.model_fields_set
        is_default = self.normalisation == "robust" and not has_mode
        return (is_default and self.workflow in WITH_TARGETS) or super().pools_statistics()

    def pipeline(self, augment: bool) -> t.Compose:
        """The augmentation, and then blind spots or boxes as the workflow needs."""
        steps = self.augmentation_steps(augment)
        if self.workflow == "denoising":
            blind_spots = t.Noise2VoidTransform(
                self.n2v_perc_pix,
                self.n2v_manipulator,
                self.n2v_neighborhood_radius,
                self.n2v_structMask,
            )
            steps.append(blind_spots)
        if self.boxes:
            steps.append(t.ConvertSegToBoundingBoxCoordinates(self.dim, (), by_piece=True))
        return t.Compose(steps)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_length(self, "random_crop_scale", "resolution")
        refuse_any(
            {
                "super_resolution and random_crop_scale go together": (
                    (self.workflow == "super_resolution") != bool(self.random_crop_scale)
                ),
                "probability_map needs a workflow with masks": (
                    self.probability_map and self.workflow not in WITH_MASKS
                ),
                "boxes and continuous_channels need the instance workflow": (
                    (self.boxes or self.continuous_channels) and self.workflow != "instance"
                ),
                f"mask_values needs a different value for each of {self.n_classes} classes": (
                    self.mask_values and len({*self.mask_values}) != self.n_classes
                ),
                "mask_values needs the semantic or the detection workflow": (
                    self.mask_values and self.workflow not in ("semantic", "detection")
                ),
                "ignore_value needs a workflow with masks": (
                    self.ignore_value is not None and self.workflow not in WITH_MASKS
                ),
                "zflip needs dim=3": self.zflip is not False and self.dim == 2,
                "cutmix needs a batch_size of 2 or more": (
                    self.cutmix is not False and self.batch_size < 2
                ),
            }
        )
        self.pipeline(augment=True)
        return self
