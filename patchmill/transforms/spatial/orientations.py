"""The few ways in which a step can flip, rotate or transpose a sample, with their chances."""

import bisect
import functools
import itertools
import math
from collections.abc import Iterable
from typing import Generic, NamedTuple

from patchmill.transforms.base import Parameters
from patchmill.utils.types import Shape


class Reorientation(NamedTuple):
    """The axes that are flipped, and then the order that the axes are put in."""

    flips: Shape
    axes: Shape


class Outcomes(Generic[Parameters]):
    """Parameters, each with its probability. The rest up to 1 leaves a sample as it is."""

    def __init__(self, chances: Iterable[tuple[Parameters, float]]) -> None:
        pairs = list(chances)
        self._parameters = [parameters for parameters, _ in pairs]
        self._totals = list(itertools.accumulate(chance for _, chance in pairs))

    def at(self, share: float) -> Parameters | None:
        """The outcome that a uniform number from [0, 1) stands for."""
        index = bisect.bisect(self._totals, share)
        return self._parameters[index] if index < len(self._parameters) else None


@functools.lru_cache(256)
def mirrorings(axes: Shape, dim: int, p_per_sample: float, p_per_axis: float) -> Outcomes[Shape]:
    """Each set of those `axes` that a sample has."""
    present = [axis for axis in axes if axis < dim]
    chances = []
    for count in range(1, len(present) + 1):
        chance = p_per_sample * p_per_axis**count * (1 - p_per_axis) ** (len(present) - count)
        chances += [(flips, chance) for flips in itertools.combinations(present, count)]
    return Outcomes(chances)


@functools.lru_cache(256)
def right_angles(
    num_rot: Shape, axes: Shape, shape: Shape, p_per_sample: float
) -> Outcomes[Reorientation]:
    """Each plane of the `axes` alike, and in it each of `num_rot` that keeps the shape."""
    planes = list(itertools.combinations(sorted(_present(axes, shape)), 2))
    chances = []
    for first, second in planes:
        allowed = [n % 4 for n in num_rot if n % 2 == 0 or shape[first] == shape[second]]
        if not allowed:
            raise ValueError(f"num_rot={num_rot} would change the shape {shape}")
        chance = p_per_sample / len(planes) / len(allowed)
        chances += [(_rotation(n, first, second, len(shape)), chance) for n in allowed]
    return Outcomes(chances)


@functools.lru_cache(256)
def in_plane_reorientations(
    plane: Shape, shape: Shape, p_flip: float, p_rotation: float, p_reversal: float
) -> Outcomes[Reorientation]:
    """Each combination of a rotation in a plane, a flip in it, and the reversal of other axes."""
    y, x = plane
    quarters = [1, 2, 3] if shape[y] == shape[x] else [2]
    rotations = [(0, 1 - p_rotation), *[(n, p_rotation / len(quarters)) for n in quarters]]
    flips = [((), 1 - p_flip), *[(axes, p_flip / 3) for axes in [(y,), (x,), (y, x)]]]
    others = tuple(axis for axis in range(len(shape)) if axis not in plane)
    reversals = [((), 1 - p_reversal), (others, p_reversal)]
    chances = []
    combinations = itertools.product(rotations, flips, reversals)
    for (count, p_count), (axes, p_axes), (depth, p_depth) in combinations:
        rotation = _rotation(count, y, x, len(shape))
        flipped = tuple(sorted({*rotation.flips} ^ {*axes, *depth}))
        if flipped or count % 2:
            chances.append((Reorientation(flipped, rotation.axes), p_count * p_axes * p_depth))
    return Outcomes(chances)


@functools.lru_cache(256)
def transpositions(axes: Shape, shape: Shape, p_per_sample: float) -> Outcomes[Reorientation]:
    """Each order of the `axes` alike, the given one included."""
    movable = _present(axes, shape)
    if len({shape[axis] for axis in movable}) > 1:
        raise ValueError(f"transpose_any_of_these={movable} differ in length in shape {shape}")
    chance, chances = p_per_sample / math.factorial(len(movable)), []
    for shuffled in itertools.permutations(movable):
        sources = dict(zip(movable, shuffled, strict=True))
        order = tuple(sources.get(axis, axis) for axis in range(len(shape)))
        chances.append((Reorientation((), order), chance))
    return Outcomes(chances)


def _rotation(quarters: int, first: int, second: int, dim: int) -> Reorientation:
    axes = list(range(dim))
    if quarters % 2:
        axes[first], axes[second] = second, first
    flips_by_quarters = [(), (second,), (first, second), (first,)]
    return Reorientation(flips_by_quarters[quarters], tuple(axes))


def _present(axes: Shape, shape: Shape) -> list[int]:
    present = [axis for axis in axes if axis < len(shape)]
    if len(present) < 2:
        raise ValueError(f"axes {axes} do not name two axes of shape {shape}")
    return present
