"""Transforms that change the size of samples without interpolating."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from patchmill.engine.plan import BORDER_MODES, PadMode, Plan, Resampling, Sampling
from patchmill.transforms.base import GeometricTransform
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.seeds import below
from patchmill.utils.settings import Count, Natural, NonNegative, Plain, Size, per_axis
from patchmill.utils.types import Array, Shape

Corner = tuple[int, ...]


def central_corner(shape: Shape, size: Shape) -> Corner:
    """Where a centred crop starts."""
    return tuple([(whole - part) // 2 for whole, part in zip(shape, size, strict=True)])


def random_corner(
    rng: np.random.Generator, shape: Shape, size: Shape, margins: Sequence[int]
) -> Corner:
    """Where a random crop starts. It is centred along axes with no room for it and its margins."""
    return tuple(
        int(rng.integers(margin, whole - part - margin, endpoint=True))
        if whole - part >= 2 * margin
        else (whole - part) // 2
        for whole, part, margin in zip(shape, size, margins, strict=True)
    )


def _crop(corner: Corner, size: Shape, shape: Shape, padding: Resampling | None = None) -> Plan:
    plan = Plan.crop(corner, size)
    if any(
        at < 0 or at + part > whole for at, part, whole in zip(corner, size, shape, strict=True)
    ):
        plan.pads, plan.resampling = True, padding
    return plan


@dataclass(repr=False)
class CenterCropTransform(GeometricTransform[Corner]):
    """Cut out the centre of each sample. Smaller samples are padded with zeros."""

    crop_size: Count | Size
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> Corner:
        return central_corner(shape, per_axis(self.crop_size, len(shape), "crop_size"))

    def plan(self, parameters: Corner, shape: Shape, spacing: Array | None) -> Plan:
        return _crop(parameters, per_axis(self.crop_size, len(shape), "crop_size"), shape)


@dataclass(repr=False)
class RandomCropTransform(GeometricTransform[Corner]):
    """Cut out a patch at least `margins` from the edges. Smaller samples are padded with zeros."""

    crop_size: Count | Size = 128
    margins: Annotated[Natural | tuple[Natural, ...], Plain] = (0, 0, 0)
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> Corner:
        margins = self.margins[: len(shape)] if isinstance(self.margins, tuple) else self.margins
        size = per_axis(self.crop_size, len(shape), "crop_size")
        return random_corner(rng, shape, size, per_axis(margins, len(shape), "margins"))

    def plan(self, parameters: Corner, shape: Shape, spacing: Array | None) -> Plan:
        return _crop(parameters, per_axis(self.crop_size, len(shape), "crop_size"), shape)


@dataclass(repr=False)
class PadTransform(GeometricTransform[Shape]):
    """Pad samples evenly to at least `new_size`, with the odd voxel at the far end.

    The modes are those of `numpy.pad`, and so is the one keyword, a single `constant_values`.
    """

    new_size: Size
    pad_mode_data: PadMode = "constant"
    pad_mode_seg: PadMode = "constant"
    np_pad_kwargs_data: dict[Literal["constant_values"], float] | None = None
    np_pad_kwargs_seg: dict[Literal["constant_values"], float] | None = None
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> Shape | None:
        size = tuple(map(max, shape, per_axis(self.new_size, len(shape), "new_size")))
        return None if size == shape else size

    def plan(self, parameters: Shape, shape: Shape, spacing: Array | None) -> Plan:
        image, label = (
            Sampling(0, BORDER_MODES[mode], (keywords or {}).get("constant_values", 0))
            for mode, keywords in (
                (self.pad_mode_data, self.np_pad_kwargs_data),
                (self.pad_mode_seg, self.np_pad_kwargs_seg),
            )
        )
        corner = tuple(-before for before in central_corner(parameters, shape))
        return _crop(corner, parameters, shape, Resampling(image, label))


@dataclass(repr=False)
class ShiftTransform(GeometricTransform[Corner]):
    """Shift by whole voxels: pad each side by a share `room` of it, and crop back at random.

    `room` is one share for all axes, two for y and x alone, or three for the array's axes. Images
    are padded by `mode`, as in `numpy.pad`, and labels and weights with zeros.
    """

    room: NonNegative | tuple[NonNegative, ...] = 0.1
    mode: PadMode = "constant"
    data_key: str = "data"
    label_key: str | None = "seg"

    def __post_init__(self) -> None:
        super().__post_init__()
        names_every_axis = isinstance(self.room, tuple) and len(self.room) == 3
        self.axis_order = None if names_every_axis else SLICES_FIRST

    def draw(self, rng: np.random.Generator, shape: Shape) -> Corner:
        room = self.room
        if isinstance(room, tuple) and (len(room), len(shape)) == (2, 3):
            room = (0, *room)
        shares = per_axis(room, len(shape), "room")
        extra = [int(side * (1 + share)) - side for side, share in zip(shape, shares, strict=True)]
        return tuple(below(rng, voxels + 1) - voxels // 2 for voxels in extra)

    def plan(self, parameters: Corner, shape: Shape, spacing: Array | None) -> Plan:
        return _crop(parameters, shape, shape, Resampling(Sampling(0, BORDER_MODES[self.mode])))
