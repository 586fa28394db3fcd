"""Transforms that change the size of samples without interpolating."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import numpy as np

from patchmill.engine.plan import BORDER_MODES, PadMode, Plan, Resampling, Sampling
from patchmill.transforms.spatial.base import GeometricTransform
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.seeds import below, between
from patchmill.utils.settings import Count, Natural, NonNegative, Plain, Size, per_axis
from patchmill.utils.types import Array, Shape

Corner = tuple[int, ...]


size_for = functools.lru_cache(256)(per_axis)
"""`per_axis`, for a setting that each sample asks for."""


@functools.lru_cache(256)
def central_corner(shape: Shape, size: Shape) -> Corner:
    """Where a centred crop starts."""
    return tuple([(whole - part) // 2 for whole, part in zip(shape, size, strict=True)])


def random_corner(
    rng: np.random.Generator, shape: Shape, size: Shape, margins: Sequence[int]
) -> Corner:
    """Where a random crop starts. It is centred along axes with no room for it and its margins."""
    corner = []
    for whole, part, margin in zip(shape, size, margins, strict=True):
        room = whole - part
        corner.append(between(rng, (margin, room - margin)) if room >= 2 * margin else room // 2)
    return tuple(corner)


# Small samples, for which making a plan would take longer than the copy, have few corners.
@functools.lru_cache(1024)
def _crop(corner: Corner, size: Shape, shape: Shape, padding: Resampling | None = None) -> Plan:
    sides = zip(corner, size, shape, strict=True)
    if all(0 <= at <= whole - part for at, part, whole in sides):
        return Plan.crop(corner, size)
    return replace(Plan.crop(corner, size, padding), pads=True)


@functools.lru_cache(256)
def _at_least(shape: Shape, new_size: Shape) -> Shape:
    return tuple(map(max, shape, per_axis(new_size, len(shape), "new_size")))


@functools.lru_cache(256)
def _pad(size: Shape, shape: Shape, *modes_and_fills: tuple[PadMode, float]) -> Plan:
    image, label = (Sampling(0, BORDER_MODES[mode], fill) for mode, fill in modes_and_fills)
    corner = tuple([-before for before in central_corner(size, shape)])
    return _crop(corner, size, shape, Resampling(image, label))


@dataclass(repr=False)
class CenterCropTransform(GeometricTransform[Corner]):
    """Cut out the centre of each sample. Smaller samples are padded with zeros."""

    crop_size: Count | Size
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> Corner:
        return central_corner(shape, size_for(self.crop_size, len(shape), "crop_size"))

    def plan(self, parameters: Corner, shape: Shape, spacing: Array | None) -> Plan:
        return _crop(parameters, size_for(self.crop_size, len(shape), "crop_size"), shape)


@dataclass(repr=False)
class RandomCropTransform(GeometricTransform[Corner]):
    """Cut out a patch at least `margins` from the edges. Smaller samples are padded with zeros."""

    crop_size: Count | Size = 128
    margins: Annotated[Natural | tuple[Natural, ...], Plain] = (0, 0, 0)
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> Corner:
        margins = self.margins[: len(shape)] if isinstance(self.margins, tuple) else self.margins
        size = size_for(self.crop_size, len(shape), "crop_size")
        return random_corner(rng, shape, size, size_for(margins, len(shape), "margins"))

    def plan(self, parameters: Corner, shape: Shape, spacing: Array | None) -> Plan:
        return _crop(parameters, size_for(self.crop_size, len(shape), "crop_size"), shape)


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
        size = _at_least(shape, self.new_size)
        return None if size == shape else size

    def plan(self, parameters: Shape, shape: Shape, spacing: Array | None) -> Plan:
        image_fill = (self.np_pad_kwargs_data or {}).get("constant_values", 0)
        label_fill = (self.np_pad_kwargs_seg or {}).get("constant_values", 0)
        return _pad(
            parameters, shape, (self.pad_mode_data, image_fill), (self.pad_mode_seg, label_fill)
        )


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
