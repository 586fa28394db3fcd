"""Where the sides of the body lie in a picture."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from patchmill.engine.directions import DIRECTIONS
from patchmill.utils.types import Array, to_numpy

_OPPOSITE = dict(zip("LRAPSI", "RLPAIS", strict=True))
# A side is marked if it lies within 30° of the picture's plane.
_LEAST_IN_PLANE = math.cos(math.radians(30))
_LEAST_UNMOVED = math.cos(math.radians(45))


def sides_in(
    batch: Mapping[str, Any], sample: int, plane_axes: tuple[int, int], spacing: Array
) -> dict[str, Array]:
    """For each side's letter, the direction along the plane's two axes in which it lies."""
    orientation = batch.get("orientation") or ""
    linear = _directions(batch, sample)
    if len(orientation) != len(spacing) or linear is None:
        return {}
    sides = {}
    for axis, (letter, step) in enumerate(zip(orientation, np.linalg.inv(linear).T, strict=True)):
        direction = step * spacing / np.linalg.norm(step * spacing)
        in_plane = direction[list(plane_axes)]
        if letter not in _OPPOSITE or np.linalg.norm(in_plane) < _LEAST_IN_PLANE:
            continue
        # Where partners have changed places, the labels no longer say what the scan's sides did.
        if letter in "LR" and batch.get("partners") and direction[axis] < _LEAST_UNMOVED:
            continue
        sides[letter], sides[_OPPOSITE[letter]] = in_plane, -in_plane
    return sides


def is_mirrored(batch: Mapping[str, Any], sample: int) -> bool:
    """Whether a sample is known to be a mirror image of its scan."""
    linear = _directions(batch, sample)
    return linear is not None and bool(np.linalg.det(linear) < 0)


def _directions(batch: Mapping[str, Any], sample: int) -> Array | None:
    """From steps in a sample to steps in its scan, or None if that is not known."""
    count, dim = len(batch["data"]), batch["data"].ndim - 2
    directions = to_numpy(batch.get(DIRECTIONS, ()))
    return np.asarray(directions[sample], float) if directions.shape == (count, dim, dim) else None
