"""The faults of serial sections that were stacked badly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.plan import Plan
from patchmill.transforms.base import RandomTransform
from patchmill.transforms.occlusion.regions import editable_kinds, scaled
from patchmill.transforms.spatial.affine import planar_sampling
from patchmill.transforms.spatial.warps import rotations
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.regions import Region, whole
from patchmill.utils.seeds import below, between, uniform
from patchmill.utils.settings import Count, Probability
from patchmill.utils.types import Shape


class Misalignment(NamedTuple):
    """The part that moves: by an angle in radians, or else by whole pixels along (y, x)."""

    part: Region
    angle: float
    shift: tuple[int, int]


@dataclass(repr=False)
class MisalignmentTransform(RandomTransform[Misalignment]):
    """Misalign serial sections: move an inner slice, alone or with all later ones.

    Labels move too, and exposed pixels are zero. In a 2D image, the rows from a random one on move,
    and shifts are along x only.

    Parameters
    ----------
    displacement
        In pixels. A shift along each axis is shorter than this, and a rotation moves the corners of
        a square slice by about this much at most.
    rotate_ratio
        The probability of a rotation. Otherwise the slices shift.

    Examples
    --------
    >>> line = np.zeros((1, 1, 32, 32), np.uint8)
    >>> line[..., 16] = 1
    >>> moved = MisalignmentTransform(4, rotate_ratio=0)(data=1.0 * line, seg=line)
    >>> columns = moved["seg"][0, 0].argmax(axis=1)
    >>> int(columns[0]), 1 <= abs(int(columns[-1]) - 16) <= 3
    (16, True)
    """

    displacement: Count = 16
    rotate_ratio: Probability = 0.5
    p_per_sample: Probability = 1
    data_key: str = "data"
    label_key: str | None = "seg"

    axis_order = SLICES_FIRST

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Misalignment | None]:
        return [
            self._random_move(rng, shape) if rng.random() < self.p_per_sample else None
            for shape in self.shapes(draft)
        ]

    def apply(self, draft: Draft, drawn: Sequence[Misalignment | None]) -> None:
        shape = self.transposition.permute(draft.read(self.data_key).shape[2:])
        kinds = editable_kinds(draft, self.data_key, self.label_key)
        arrays = {}
        for key, kind in kinds.items():
            array = draft.writable(key, np.float32 if kind == "image" else None)
            arrays[key] = self.transposition.view(array)
        for sample, move in enumerate(drawn):
            if move is None:
                continue
            parts = {
                key: array[sample : sample + 1, :, *scaled(move.part, shape, array)]
                for key, array in arrays.items()
            }
            moving = Draft(parts)
            moving.move(kinds, [_plan(move, parts[self.data_key].shape[2:])])
            for key, moved in moving.resolve().items():
                parts[key][...] = moved

    def _random_move(self, rng: np.random.Generator, shape: Shape) -> Misalignment:
        most, height = self.displacement, shape[-2]
        if shape[0] < 3 or height * 1.42 <= most * 2.42:
            raise ValueError(f"shape {shape} is too small for displacement={most}")
        first = between(rng, (1, shape[0] - 2))
        is_alone = len(shape) == 3 and rng.random() < 0.5
        part = slice(first, first + 1 if is_alone else shape[0]), *whole(shape[1:])
        if rng.random() < self.rotate_ratio:
            largest = 2 * math.asin(most / (1.42 * (height - most)))
            return Misalignment(part, uniform(rng, (-largest, largest)), (0, 0))
        # Along x the shift is never 0, so that something moves.
        distance = between(rng, (min(1, most - 1), most - 1))
        along_x = -distance if below(rng, 2) else distance
        along_y = between(rng, (1 - most, most - 1))
        return Misalignment(part, 0.0, (along_y if len(shape) == 3 else 0, along_x))


def _plan(move: Misalignment, shape: Shape) -> Plan:
    dim = len(shape)
    if not move.angle:
        shift = move.shift if dim == 2 else (0, *move.shift)
        return Plan.crop([-distance for distance in shift], shape)
    linear = rotations(np.array([[move.angle]]), (dim - 2, dim - 1), dim)[0]
    centre = [(side - 1) / 2 for side in shape]
    return Plan.about(centre, linear, shape, planar_sampling("constant"))
