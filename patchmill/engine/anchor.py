"""A voxel that a patch must keep in view, whatever geometry follows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from patchmill.engine.plan import Plan
from patchmill.utils.types import Array, Shape


class Anchor(NamedTuple):
    """An object's voxel, and where in a patch it should land. See `Draft.defer`.

    >>> anchor = Anchor((50, 60), (0.5, 0.5), (0, 0), (8, 8), (100, 100))
    >>> anchor.place(Plan.crop((0, 0), (8, 8))).to_output(np.array([[50, 60]])).tolist()
    [[4.0, 4.0]]
    """

    voxel: Sequence[int]
    spot: Sequence[float]
    """Per axis, from 0 to 1 across the places that the margin allows."""
    margin: Sequence[int]
    """How far from the patch's edges the voxel stays."""
    patch_size: Shape
    """A larger output keeps the anchor within a central patch of this size."""
    scan_shape: Shape

    def is_shown_by(self, plan: Plan) -> bool:
        """Whether a plan's matrix puts the anchor within the central patch."""
        position = np.linalg.solve(plan.matrix[:-1, :-1], self.voxel - plan.matrix[:-1, -1])
        return all(
            first - 0.5 < at < first + size - 0.5
            for at, (first, size) in zip(position.tolist(), self._patch(plan.shape), strict=True)
        )

    def place(self, plan: Plan) -> Plan:
        """The plan, shifted so that it shows the anchor on a voxel centre."""
        landing = self._landing(plan.matrix[:-1, :-1], plan.shape)
        target = self.voxel if plan.exact else self._off_the_edge()
        matrix = plan.matrix.copy()
        matrix[:-1, -1] += target - plan.to_input(landing[None])[0]
        return replace(plan, matrix=matrix)

    def _off_the_edge(self) -> list[float]:
        """The voxel's position, moved a little so that rounding cannot put it outside the scan."""
        pairs = zip(self.voxel, self.scan_shape, strict=True)
        return [at + 0.1 * ((at == 0) - (at == size - 1)) for at, size in pairs]

    def _landing(self, linear: Array, shape: Shape) -> Array:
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
