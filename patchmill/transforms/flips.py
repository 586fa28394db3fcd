"""Transforms that only reorder voxels."""

from dataclasses import dataclass

import numpy as np

from patchmill.transforms.base import GeometricTransform
from patchmill.transforms.geometry.plan import Plan
from patchmill.utils.settings import Axes, Probability
from patchmill.utils.types import Array, Shape


@dataclass
class MirrorTransform(GeometricTransform[tuple[int, ...]]):
    """Flip a sample along each of the spatial `axes` with probability 0.5.

    2D batches ignore axis 2.
    """

    axes: Axes = (0, 1, 2)
    data_key: str = "data"
    label_key: str | None = "seg"
    p_per_sample: Probability = 1

    def draw(self, rng: np.random.Generator, shape: Shape) -> tuple[int, ...] | None:
        if rng.random() >= self.p_per_sample:
            return None
        return tuple([a for a in self.axes if a < len(shape) and rng.random() < 0.5]) or None

    def plan(self, parameters: tuple[int, ...], shape: Shape, spacing: Array | None) -> Plan:
        return Plan.reorient(shape, range(len(shape)), parameters)
