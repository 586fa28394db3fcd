"""The settings of the microscopy data set."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from patchmill import transforms as t
from patchmill.datasets.microscopy.operations import Switches
from patchmill.loaders.config import Switch, check_length, switched_on
from patchmill.transforms.compose import Step
from patchmill.transforms.targets.noise2void import Manipulator
from patchmill.utils.config import refuse_any
from patchmill.utils.settings import Count, Natural, NonNegative, Probability, Size

WITH_MASKS = ("semantic", "detection", "instance")
WITH_TARGETS = ("image_to_image", "several_raws", "super_resolution")
SINGLE_IMAGES = ("classification", "masked_autoencoding")

_Byte = Annotated[int, Field(ge=0, le=255)]
_MaskValue = int | tuple[_Byte, _Byte, _Byte]
_Axes = Annotated[str, Field(pattern="^[TZCYX]{2,5}$")]


def _default_patch(values: dict[str, Any]) -> tuple[int, ...]:
    """By default 256², 224² for classification and masked autoencoding, or 32 × 128² in 3D."""
    side = 224 if values["workflow"] in SINGLE_IMAGES else 256
    return (side, side) if values["dim"] == 2 else (32, 128, 128)


def _number_of_classes(values: dict[str, Any]) -> int:
    """By default as many as `mask_values` has, or else 2."""
    return max(len(values["mask_values"]), 2)


def _share_of_forced_patches(values: dict[str, Any]) -> float:
    """By default 0.5 for random patches of instances or points without a map, and else 0."""
    is_uniform = values["random_patch"] and not values["probability_map"]
    return 0.5 if is_uniform and values["workflow"] in ("instance", "detection") else 0


class Config(Switches):
    """The settings of a microscopy workflow.

    Examples
    --------
    >>> cf = Config(data_dir="cells", workflow="instance", random_patch=True, instance_targets=True)
    >>> cf.p_fg, cf.pipeline(augment=False).transforms
    (0.5, [InstanceTargetsTransform()])
    """

    patch_size: Size = Field(default_factory=_default_patch)
    val_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.1
    fold: Natural | None = None
    """The fold of cross-validation, counted from 0. Without one, `val_fraction` validates."""
    p_fg: Probability = Field(default_factory=_share_of_forced_patches)

    images_dir: str = "images"
    """The folder of images within `data_dir`. Without it, `data_dir` itself is read."""
    masks_dir: str = "masks"
    """The folder of masks, targets or tables of points, or a table of run lengths."""
    image_key: str | None = None
    """The image's array within Zarr or HDF5 files."""
    mask_key: str | None = None
    """The mask's array within Zarr or HDF5 files, which may be the images' own."""
    axes: _Axes | None = None
    """The order of the images' axes, such as "ZYX". By default as each file says."""
    mask_axes: _Axes | None = None
    """The same for masks and targets. By default as each file says, or else as the images'."""
    in_memory: bool = True
    """Keep up to 2 GB of decoded files. Others, and all Zarr and HDF5, are read by region."""
    convert_to_rgb: bool = False
    """Repeat a grey channel three times."""
    drop_alpha: bool = False
    """Leave out alpha, which is otherwise a channel unless all of it is opaque."""
    mask_values: tuple[_MaskValue, ...] = ()
    """Each class's grey level or colour in the masks, background first."""
    ignore_value: _MaskValue | None = None
    """The grey level or colour in the masks that becomes −1."""
    ignore_unlabelled: bool = False
    """Take an empty or missing mask for unlabelled: leave out such images, and make the empty
    slices of a volume −1."""
    n_classes: Annotated[int, Field(ge=2)] = Field(default_factory=_number_of_classes)
    """The number of classes in semantic masks or tables of points, with the background."""
    point_radius: Annotated[float, Field(ge=0, le=50)] = 2
    """The radius in pixels of the ball that a point becomes in `seg`."""
    heat_map_sigma: Annotated[float, Field(gt=0, le=50)] = 2
    """The sigma of a point's Gaussian in `heat_maps`, in pixels along the finest axis."""
    continuous_channels: tuple[Natural, ...] = ()
    """The channels of instance masks that hold no ids, and are delivered as `continuous`."""
    boxes: bool = False
    """Deliver `bb_target` and `roi_ids`, for each connected piece of an instance."""
    sliver_width: Natural | tuple[Natural, ...] = 0
    """With `boxes`, ignore objects that reach at most this many pixels in from the patch's edge."""
    instance_targets: Switch = False
    """Deliver foreground, contour and distance, with `InstanceTargetsTransform`'s arguments."""
    border_weights: Switch = False
    """Deliver U-Net's `weight`, with `BorderWeightTransform`'s arguments."""
    random_crop_scale: tuple[Count, ...] | None = None
    """In super-resolution, how many times as fine the target is along each axis."""
    degradation_factor: Annotated[float, Field(ge=1, le=32)] = 2
    """In self-supervision, how many times coarser the input is made along y and x."""
    degradation_noise: NonNegative = 0.1
    """In self-supervision, the standard deviation of the input's noise, as a share of its range."""
    test_float16: bool = False
    """Deliver test images as float16."""

    n2v_perc_pix: Annotated[float, Field(gt=0, le=100)] = 0.198
    """In denoising, the percentage of pixels that are hidden."""
    n2v_manipulator: Manipulator = "uniform_withCP"
    """How a hidden pixel is replaced: see `Noise2VoidTransform`."""
    n2v_neighborhood_radius: Count = 5
    """The radius in pixels within which a replacement is found."""
    n2v_structMask: bool = False
    """Also hide four neighbours on either side along x."""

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
        """The augmentation, and then what the workflow makes of the augmented patch."""
        steps = self.augmentation_steps(augment) + self.degradation()
        if self.workflow == "denoising":
            blind_spots = t.Noise2VoidTransform(
                self.n2v_perc_pix,
                self.n2v_manipulator,
                self.n2v_neighborhood_radius,
                self.n2v_structMask,
            )
            steps.append(blind_spots)
        if self.boxes:
            settings: dict[str, Any] = {"by_piece": True, "sliver_width": self.sliver_width}
            steps.append(t.ConvertSegToBoundingBoxCoordinates(self.dim, **settings))
        steps += switched_on(self, "instance_targets", t.InstanceTargetsTransform)
        steps += switched_on(self, "border_weights", t.BorderWeightTransform)
        return t.Compose(steps)

    def degradation(self) -> list[Step]:
        """The steps that make a self-supervised input of its target."""
        if self.workflow != "self_supervised":
            return []
        zoom, slices = 1 / self.degradation_factor, tuple(range(self.dim - 2))
        blur = t.SimulateLowResolutionTransform((zoom, zoom), order_upsample=1, ignore_axes=slices)
        return [blur, t.ClippedNoiseTransform(0, self.degradation_noise**2, **self.value_range())]

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        check_length(self, "random_crop_scale", "resolution", "sliver_width")
        needing_masks = ("probability_map", "p_fg", "ignore_unlabelled")
        for name in (*needing_masks, "instance_targets", "border_weights"):
            if getattr(self, name) and self.workflow not in WITH_MASKS:
                raise ValueError(f"{name} needs a workflow with masks")
        refuse_any(
            {
                "super_resolution and random_crop_scale go together": (
                    (self.workflow == "super_resolution") != bool(self.random_crop_scale)
                ),
                "sliver_width needs boxes": self.sliver_width and not self.boxes,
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
