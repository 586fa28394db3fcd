"""A voxel that a patch must keep in view, whatever geometry follows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.utils.types import Array, Shape


class Anchor(NamedTuple):
    """An object's voxel, and where in the patch it should land."""

    voxel: Sequence[int]
    spot: Sequence[float]
    """Per axis, from 0 to 1 across the places that the margin allows."""
    margin: Sequence[int]
    patch_size: Shape
    """A larger output keeps the anchor within a central patch of this size."""
    scan_shape: Shape

    def is_inside(self, matrix: Array, shape: Shape) -> bool:
        """Whether a plan with this matrix shows the anchor within its central patch."""
        position = np.linalg.solve(matrix[:-1, :-1], self.voxel - matrix[:-1, -1])
        return all(
            first - 0.5 < at < first + size - 0.5
            for at, (first, size) in zip(position.tolist(), self._patch(shape), strict=True)
        )

    def off_the_edge(self) -> list[float]:
        """The voxel's position, moved a little so that rounding cannot put it outside the scan."""
        pairs = zip(self.voxel, self.scan_shape, strict=True)
        return [at + 0.1 * ((at == 0) - (at == size - 1)) for at, size in pairs]

    def landing(self, linear: Array, shape: Shape) -> Array:
        """The output voxel that should show the anchor under a linear map.

        That is its spot, unless the patch would then stick out of the scan. The margin gives way
        to that, but the anchor never leaves the patch.
        """
        patch, zones, wanted, centre = self._patch(shape), [], [], []
        for (first, size), margin, spot in zip(patch, self.margin, self.spot, strict=True):
            margin = min(margin, (size - 1) // 2)
            zones.append((first + margin, first + size - 1 - margin))
            wanted.append(first + margin + int(spot * (size - 2 * margin)))
            centre.append(first + (size - 1) / 2)

        shown = self.voxel + linear @ np.subtract(centre, wanted)
        # An upright patch of the same size may lie anywhere in the scan, or the scan in it.
        weights = linear**2
        halves = np.sqrt(weights @ [((size - 1) / 2) ** 2 for _, size in patch])
        middles = np.subtract(self.scan_shape, 1) / 2
        play = np.abs(middles - halves)
        allowed = np.minimum(np.maximum(shown, middles - play), middles + play)
        if (allowed == shown).all():
            return np.array(wanted, float)

        landing = np.rint(centre + np.linalg.solve(linear, self.voxel - allowed)).tolist()
        return np.array(
            [
                at if first <= at < first + size else min(max(at, low), high)
                for at, (first, size), (low, high) in zip(landing, patch, zones, strict=True)
            ],
            float,
        )

    def _patch(self, shape: Shape) -> list[tuple[int, int]]:
        """The start and size of the central patch along each axis."""
        sizes = map(min, shape, self.patch_size)
        return [((whole - size) // 2, size) for whole, size in zip(shape, sizes, strict=True)]
