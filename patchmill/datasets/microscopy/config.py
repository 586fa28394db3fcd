"""The settings of the microscopy data set."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from patchmill import transforms as t
from patchmill.datasets.microscopy.operations import FOR_SINGLE_IMAGES, builders
from patchmill.loaders.config import LoaderConfig, Switch, switched_on
from patchmill.transforms.compose import Step
from patchmill.transforms.targets.noise2void import Manipulator
from patchmill.utils.config import refuse_any
from patchmill.utils.settings import Count, Natural, Ordered, Positive, Probability, Size

WITH_MASKS = ("semantic", "detection", "instance")
WITH_TARGETS = ("image_to_image", "several_raws", "super_resolution")
SINGLE_IMAGES = ("classification", "masked_autoencoding")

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

_Percent = Annotated[float, Field(ge=0, le=100)]
_Axes = Annotated[str, Field(pattern="^[TZCYX]{2,5}$")]


def _default_patch(values: dict[str, Any]) -> tuple[int, ...]:
    side = 224 if values["workflow"] in SINGLE_IMAGES else 256
    return (side, side) if values["dim"] == 2 else (32, 128, 128)


class Config(LoaderConfig):
    """`docs/microscopy.md` explains each setting."""

    dim: Literal[2, 3] = 2
    workflow: Workflow = "semantic"
    patch_size: Size = Field(default_factory=_default_patch)
    images_dir: str = "images"
    masks_dir: str = "masks"
    image_key: str | None = None
    mask_key: str | None = None
    axes: _Axes | None = None
    mask_axes: _Axes | None = None
    in_memory: bool = True
    convert_to_rgb: bool = False
    n_classes: Annotated[int, Field(ge=2)] = 2
    continuous_channels: tuple[Natural, ...] = ()
    boxes: bool = False
    random_crop_scale: tuple[Count, ...] | None = None
    resolution: tuple[Positive, ...] | None = None

    normalisation: Literal["div", "custom", "percentile", "none"] = "div"
    application_mode: Literal["image", "dataset"] = "image"
    mean: FiniteFloat | None = None
    std: Positive | None = None
    percentiles: Annotated[tuple[_Percent, _Percent], Ordered] | None = None

    random_patch: bool = False
    probability_map: bool = False
    discard_border_objects: bool = False
    w_foreground: Probability = 0.94
    w_background: Probability = 0.06
    balance_classes: bool = True
    extra_data_factor: Count = 1
    accumulation: Count = 1
    pin_memory: bool = False

    val_data_dir: Path | None = None
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.1
    n_cv_splits: Annotated[int, Field(ge=2)] = 5
    fold: Natural | None = None
    exp_dir: Path | None = None
    test_data_dir: Path | None = None
    test_float16: bool = False
    min_overlap: Natural = 30

    n2v_perc_pix: Annotated[float, Field(gt=0, le=100)] = 0.198
    n2v_manipulator: Manipulator = "uniform_withCP"
    n2v_neighborhood_radius: Count = 5
    n2v_structMask: bool = False

    da_prob: Probability = 0.5
    affine_mode: Literal["reflect", "constant", "wrap", "symmetric"] = "reflect"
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

    not_in_identity: ClassVar[set[str]] = LoaderConfig.not_in_identity | {
        *("val_data_dir", "exp_dir", "test_data_dir", "test_float16", "in_memory", "pin_memory")
    }

    def pipeline(self, augment: bool) -> t.Compose:
        """The switched-on operations, and then boxes or blind spots as the workflow needs."""
        steps = self._operations() if augment else []
        if self.workflow == "denoising":
            blind = (
                self.n2v_perc_pix,
                self.n2v_manipulator,
                self.n2v_neighborhood_radius,
                self.n2v_structMask,
            )
            steps.append(t.Noise2VoidTransform(*blind))
        if self.boxes:
            steps.append(t.ConvertSegToBoundingBoxCoordinates(self.dim, (), by_piece=True))
        return t.Compose(steps)

    def _operations(self) -> list[Step]:
        steps: list[Step] = []
        for name, build in builders(self).items():
            if (
                getattr(self, name) is not False
                and self.workflow in SINGLE_IMAGES
                and name not in FOR_SINGLE_IMAGES
            ):
                raise ValueError(f"{name} is not available for {self.workflow}")
            steps += switched_on(self, name, build)
        return steps

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        per_axis = self.patch_size, self.random_crop_scale, self.resolution
        fold = self.fold or 0
        faults = {
            f"patch_size, random_crop_scale and resolution need {self.dim} entries": any(
                values and len(values) != self.dim for values in per_axis
            ),
            "super_resolution and random_crop_scale go together": (
                (self.workflow == "super_resolution") != bool(self.random_crop_scale)
            ),
            "normalisation='percentile' and percentiles go together": (
                (self.normalisation == "percentile") != bool(self.percentiles)
            ),
            "mean and std go together, with normalisation='custom'": (
                (self.mean is None) != (self.std is None)
                or (self.std is not None and self.normalisation != "custom")
            ),
            "probability_map needs random_patch, and a workflow with masks": (
                self.probability_map and not (self.random_patch and self.workflow in WITH_MASKS)
            ),
            "boxes and continuous_channels need the instance workflow": (
                (self.boxes or self.continuous_channels) and self.workflow != "instance"
            ),
            f"fold must be under n_cv_splits={self.n_cv_splits}": fold >= self.n_cv_splits,
            "give fold or val_data_dir, not both": self.fold is not None and self.val_data_dir,
            "zflip needs dim=3": self.zflip is not False and self.dim == 2,
            "cutmix needs a batch_size of 2 or more": (
                self.cutmix is not False and self.batch_size < 2
            ),
        }
        refuse_any(faults)
        self.pipeline(augment=True)
        return self
