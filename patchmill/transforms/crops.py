"""Transforms that change the size of samples without interpolating."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from patchmill.transforms.base import GeometricTransform
from patchmill.transforms.geometry.plan import Plan, Resampling
from patchmill.utils.settings import Count, Size, per_axis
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


@dataclass
class CenterCropTransform(GeometricTransform[Corner]):
    """Cut out the centre of each sample. Smaller samples are padded with zeros."""

    crop_size: Count | Size
    data_key: str = "data"
    label_key: str | None = "seg"

    def draw(self, rng: np.random.Generator, shape: Shape) -> Corner:
        return central_corner(shape, per_axis(self.crop_size, len(shape), "crop_size"))

    def plan(self, parameters: Corner, shape: Shape, spacing: Array | None) -> Plan:
        return _crop(parameters, per_axis(self.crop_size, len(shape), "crop_size"), shape)
