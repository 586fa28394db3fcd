"""The settings of the video data set."""

from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from patchmill import transforms as t
from patchmill.loaders.config import LoaderConfig
from patchmill.transforms.compose import Step
from patchmill.utils.config import Settings, refuse_any
from patchmill.utils.errors import InputError
from patchmill.utils.settings import (
    Count,
    CountRange,
    Natural,
    NonNegative,
    Positive,
    Probability,
    Range,
    Share,
    Size,
)
from patchmill.utils.types import Batch, Shape

KINDS = ("within", "across", "shift", "shift across y", "shift across x")
"""What a batch's `kind` numbers."""

_SCALES = (1, 0.9, 0.81, 0.73, 0.65, 0.59, 0.53, 0.47, 0.43, 0.38, 0.34, 0.31, 0.28, 0.25)


class _Kind(Settings):
    probability: NonNegative = 0.4
    """The weight of this kind among the three."""
    flip_prob: Probability = 0.33
    """The probability of a flip in the plane."""
    rotation_prob: Probability = 0.5
    """The probability of a rotation in the plane by a multiple of 90°."""
    tps_prob: Probability = 0
    """The probability of a thin-plate warp."""


class Within(_Kind):
    """Blocks whose time is the clip's."""

    z_flip_prob: Probability = 0.33
    """The probability that time is reversed."""


class Across(_Kind):
    """Blocks in which a spatial axis plays time."""

    new_z_flip_prob: Probability = 0.33
    """The probability that the axis which plays time is reversed."""
    prob_ver_new_z: NonNegative = 0.5
    """The weight with which y plays time."""
    prob_hor_new_z: NonNegative = 0.5
    """The weight with which x plays time."""
    new_z_sample_range: CountRange = (1, 2)
    """The range of the number of pixels that make one frame."""


class Shift(Within):
    """Synthetic pans over one frame."""

    probability: NonNegative = 0.2
    """The weight of this kind among the three."""
    flip_prob: Probability = 0.3
    """The probability of a flip in the plane."""
    z_flip_prob: Probability = 0
    """The probability that time is reversed."""
    range_ver: Range = (-1, 1)
    """The range of the vertical speed, in pixels a frame."""
    range_hor: Range = (-1, 1)
    """The range of the horizontal speed, in pixels a frame."""
    entire_pixels: bool = True
    """Whether speeds are whole numbers."""
    valid: bool = True
    """Whether a pan stays within the frame. Otherwise zeros come into view."""
    prob_for_across: Probability = 0.3
    """The probability that a spatial axis of the pan then plays time."""


def _target_as_data(**batch: Any) -> Batch:
    """Transforms act on `data`, but here that is derived from `target`."""
    batch["data"] = batch.pop("target")
    return batch


def _data_as_target(**batch: Any) -> Batch:
    batch["target"] = batch.pop("data")
    return batch


class Config(LoaderConfig):
    """The pairs that are cut from the video, stack or folder of frames at `data_dir`.

    Examples
    --------
    >>> Config(data_dir="clip.mp4", patch_size=(8, 32, 32), shift={"probability": 0}).patch_size
    (8, 32, 32)
    """

    dim: Literal[3] = 3
    """A block has time and two spatial axes."""
    batch_size: Count = 10
    """The number of pairs in a batch."""
    num_iter_per_epoch: Count = 10
    """The number of samples in an epoch, rounded up to whole batches."""
    prefix: str = ""
    """In a folder, only the frames whose names start with this are read."""
    max_clip_gb: Positive = 16
    """The most gigabytes that the decoded clip may take on disk."""

    crop_size_temporal: Count = 16
    """The number of frames in a target. `patch_size` sets this and the next."""
    crop_size_spatial: Count = 16
    """The side of a target in pixels."""
    upsample_scale: Count = 2
    """How many target frames make an input frame."""
    hr_lr_relation: Literal[0, 1] = 0
    """With 0 an input frame is the mean of those, and with 1 the first."""
    spatial_resize_options: tuple[Share, ...] = Field(_SCALES, min_length=1)
    """The scales s at which blocks are cut, sampled in proportion to s²."""
    temporal_jump_options: tuple[Count, ...] = Field((1, 2, 3, 4, 5), min_length=1)
    """The speed-ups j at which blocks are cut, sampled in proportion to 1/j."""
    within: Within = Field(default_factory=Within)
    """A table of settings for blocks whose time is the clip's."""
    across: Across = Field(default_factory=Across)
    """A table of settings for blocks in which y or x plays time."""
    shift: Shift = Field(default_factory=Shift)
    """A table of settings for pans over one frame."""
    tps_grid: Annotated[int, Field(ge=2, le=12)] = 4
    """The thin-plate warp's control points along each side."""
    tps_strength: NonNegative = 0.05
    """How far those move, as a share of the side."""

    activity: Literal["grad", "2d", "3d"] = "grad"
    """What measures texture and motion: the gradient, or Sobel filters in 2D or 3D."""
    gradient_percentile: Annotated[float, Field(ge=0, le=100)] | Literal[False] = 70
    """A block's chance is its share of voxels above this percentile of activity, or with false its
    mean activity."""
    cutoff_max_grad: Positive = 0.2
    """The Sobel filters' response is clipped at this, for values from 0 to 1."""
    temporal_weight: NonNegative = 1
    """The weight of the Sobel filter along time against those in space."""

    with_weight: bool = False
    """Add a `weight` that is 0 within the two margins below."""
    loss_mask_temporal: Natural = 2
    """The margin at each end in time, in frames."""
    loss_mask_spatial: Natural = 0
    """The margin at each edge, in pixels."""
    tile_size: Size = (16, 128, 128)
    """The frames, rows and columns of the tiles in which the clip is predicted."""
    min_overlap: Natural = 4
    """The least overlap of those tiles, in frames and in pixels."""
    debug: bool = False
    """Have the generator count in `coverage` how often each voxel was used."""

    not_in_identity: ClassVar[set[str]] = LoaderConfig.not_in_identity | {"max_clip_gb", "debug"}

    @property
    def patch_size(self) -> tuple[int, int, int]:
        """The target's frames, rows and columns."""
        return self.crop_size_temporal, self.crop_size_spatial, self.crop_size_spatial

    @classmethod
    def in_own_words(cls, values: dict[str, Any]) -> dict[str, Any]:
        """`patch_size` stands for the two crop sizes."""
        values = super().in_own_words(values)
        if "patch_size" not in values:
            return values
        size = tuple(np.ravel(values.pop("patch_size")).tolist())
        if len(size) != 3 or size[1] != size[2]:
            raise InputError(f"patch_size={size} must be (frames, side, side), as blocks rotate")
        sizes = {"crop_size_temporal": size[0], "crop_size_spatial": size[1]}
        if any(values.get(name, side) != side for name, side in sizes.items()):
            raise InputError("patch_size stands for the two crop sizes: give it or them")
        return values | sizes

    def augmented_sizes(self) -> tuple[Shape, ...]:
        return (self.patch_size,)

    def pipeline(self, augment: bool) -> t.Compose:
        """Augment each `target`, and derive `data` from it again."""
        if not augment:
            return t.Compose([])
        steps = self.augmentation_steps(augment)
        if self.augmentation is not None:
            steps = [_target_as_data, *steps, _data_as_target]
        return t.Compose([*steps, self.reduction()])

    def own_augmentation(self) -> list[Step]:
        """Each sample's steps are those of its kind."""
        by_kind: list[Step] = [
            self._augmentation(self.within, self.within.z_flip_prob, 0),
            self._augmentation(self.across, self.across.new_z_flip_prob, 0),
            # Pans that go across have their axes exchanged already, so their time lies elsewhere.
            *(self._augmentation(self.shift, self.shift.z_flip_prob, time) for time in range(3)),
        ]
        return [t.OneOf(by_kind, data_key="target", choice_key="kind")]

    def reduction(self) -> t.ReduceFrameRateTransform:
        """The step from `target` to `data`."""
        return t.ReduceFrameRateTransform(self.upsample_scale, self.hr_lr_relation == 0)

    def _augmentation(self, kind: _Kind, reversal: float, time: int) -> t.Compose:
        plane = tuple(axis for axis in range(3) if axis != time)
        rotation = kind.rotation_prob if time == 0 else 0
        steps: list[Step] = [
            t.ReorientTransform(kind.flip_prob, rotation, reversal, plane, "target")
        ]
        if kind.tps_prob:
            warp = t.ThinPlateSplineTransform(
                self.tps_strength, self.tps_grid, "reflect", plane, kind.tps_prob, "target"
            )
            steps.append(warp)
        return t.Compose(steps)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        frames, side, shift = self.crop_size_temporal, self.crop_size_spatial, self.shift
        goes_across = self.across.probability or (shift.probability and shift.prob_for_across)
        has_a_kind = self.within.probability or self.across.probability or shift.probability
        has_an_axis = self.across.prob_ver_new_z or self.across.prob_hor_new_z
        is_all_margin = 2 * self.loss_mask_temporal >= frames or 2 * self.loss_mask_spatial >= side
        refuse_any(
            {
                f"upsample_scale={self.upsample_scale} must divide crop_size_temporal={frames}": (
                    frames % self.upsample_scale
                ),
                "the probability of within, across and shift is 0 for all three": not has_a_kind,
                "prob_ver_new_z and prob_hor_new_z are both 0": goes_across and not has_an_axis,
                "loss_mask_temporal or loss_mask_spatial leaves nothing to weigh": (
                    self.with_weight and is_all_margin
                ),
                "tile_size needs frames, height and width": len(self.tile_size) != 3,
            }
        )
        return self
