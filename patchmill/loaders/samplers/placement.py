"""Where in a case a patch lies."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from patchmill.engine.plan import BORDER_MODES, Plan, Resampling, Sampling, Traits
from patchmill.engine.plans import Plans
from patchmill.readers.case import Case
from patchmill.transforms import ResizeTransform
from patchmill.transforms.spatial.crops import central_corner
from patchmill.utils.errors import InputError
from patchmill.utils.probability import ProbabilityMap
from patchmill.utils.seeds import below_each
from patchmill.utils.types import Array, Shape
from patchmill.utils.volume import Volume

Adjustment = Literal["resize", "reflect", "symmetric", "constant", "never"]

_ENLARGING = Resampling(Sampling(1, "nearest"), as_float=True)
_BILINEAR = Resampling(Sampling(1, "nearest"), Sampling(0, "nearest"), True, Sampling(0, "nearest"))


class Crops:
    """Patches of one size: anywhere in a case, or centred as its map in `maps` weighs."""

    def __init__(
        self, size: Shape, padding: Resampling | None, maps: Mapping[str, ProbabilityMap] = {}
    ) -> None:
        self.size, self.padding, self.maps = size, padding, maps

    def plans(self, cases: Sequence[Case], corners: Array) -> Plans:
        """The patches that start at `corners` `(cases, dim)`."""
        return Plans.crop(corners, [Traits(self.size, True, self.padding)] * len(cases))

    def random_corners(self, rng: np.random.Generator, cases: Sequence[Case]) -> Array:
        """Where a random patch starts in each case."""
        room = np.maximum(np.array([case.shape for case in cases]) - self.size, 0)
        corners = below_each(rng, room + 1)
        for slot, case in enumerate(cases):
            if case.id in self.maps:
                centred = self.maps[case.id].draw(rng) - np.floor_divide(self.size, 2)
                corners[slot] = centred.clip(0, room[slot])
        return corners


class EnlargedCrops(Crops):
    """As `Crops`, but a case that is too small is stretched, and not padded."""

    def plans(self, cases: Sequence[Case], corners: Array) -> Plans:
        return Plans.of(list(map(self.plan, cases, corners.tolist())))

    def plan(self, case: Case, corner: Shape) -> Plan:
        """The patch that starts at a corner."""
        available = tuple(map(min, case.shape, self.size))
        if available == self.size:
            return Plan.crop(corner, self.size, self.padding)
        plan = Plan.resize(available, self.size, _ENLARGING)
        plan.matrix[:-1, -1] += corner
        return plan

    def centre(self, shape: Shape) -> Shape:
        """The corner of the central patch."""
        return central_corner(shape, tuple(map(min, shape, self.size)))


class WholeCases(Crops):
    """Each case whole, brought to the size by resizing, by padding around it, or never."""

    def __init__(self, size: Shape, adjust: Adjustment) -> None:
        super().__init__(size, None)
        self.adjust = adjust

    def random_corners(self, rng: np.random.Generator, cases: Sequence[Case]) -> Array:
        """A whole case has no corner to choose."""
        return np.empty((len(cases), 0), int)

    def plans(self, cases: Sequence[Case], corners: Array) -> Plans:
        by_shape = {case.shape: case for case in cases}
        plans = {shape: self.plan(case) for shape, case in by_shape.items()}
        return Plans.of([plans[case.shape] for case in cases])

    def plan(self, case: Case) -> Plan:
        """The case at the size."""
        if self.adjust == "never" or case.shape == self.size:
            return Plan.identity(case.shape)
        if self.adjust == "resize":
            return Plan.resize(case.shape, self.size, _BILINEAR)
        border = Sampling(0, BORDER_MODES[self.adjust])
        outside = [-before for before in central_corner(self.size, case.shape)]
        crop = Plan.crop(outside, self.size, Resampling(border, border))
        return dataclasses.replace(crop, pads=True)

    def check(self, shapes: Mapping[str, Shape]) -> None:
        """Refuse the cases that cannot share a batch."""
        if self.adjust == "never":
            first = next(iter(shapes.values()), None)
            misfits = [pid for pid, shape in shapes.items() if shape != first]
            heading = f"adjust='never' needs batch_size=1, or all pictures of size {first}"
        else:
            misfits = [pid for pid, shape in shapes.items() if any(np.greater(shape, self.size))]
            heading = f"adjust={self.adjust!r} only pads, but these exceed patch_size={self.size}"
        if misfits and self.adjust != "resize":
            raise InputError.listing(heading, [f"{pid}: {shapes[pid]}" for pid in misfits])

    def restore(self, prediction: Array, shape: Shape) -> Array:
        """Bring `(c, *size)` back to a case's shape: crop it, or resize it linearly."""
        if self.adjust == "resize":
            resized = ResizeTransform(shape, order=1).run({"data": prediction[None]}, 0)
            return np.asarray(resized["data"][0])
        corner = central_corner(prediction.shape[1:], shape)
        return prediction[:, *map(slice, corner, np.add(corner, shape))]


def foreground_map(
    mask: Volume,
    foreground: float,
    background: float,
    by_class: bool = False,
    without_border_objects: bool = False,
) -> ProbabilityMap:
    """Foreground and background each share their weight, and ignored voxels have none.

    With `by_class`, each class or instance has an equal part of the foreground's. The map takes a
    byte a voxel, or two for more than 254 instances.
    """
    from skimage.segmentation import clear_border  # a third of a second to import

    given = mask.to_array()[0]
    labels = given.clip(0)
    if without_border_objects:
        inner = np.zeros(labels.shape, bool)
        inner[..., 1:-1, 1:-1] = True
        labels = clear_border(labels, mask=inner)
    is_foreground = labels > 0
    values, numbers = np.unique(labels[is_foreground] if by_class else [1], return_inverse=True)
    ignored = len(values) + 1
    levels = np.zeros(labels.shape, np.min_scalar_type(ignored))
    levels[is_foreground] = numbers + 1
    levels[given < 0] = ignored
    counts = np.bincount(levels.ravel(), minlength=ignored + 1)
    shares = np.full(len(counts), foreground / max(len(values), 1))
    shares[0], shares[ignored] = background, 0
    return ProbabilityMap(levels, shares / np.maximum(counts, 1))
