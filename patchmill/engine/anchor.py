"""Voxels that patches must keep in view, whatever geometry follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from patchmill.engine.kernels.landings import find_landings
from patchmill.engine.plan import Plan
from patchmill.engine.plans import Plans, times
from patchmill.utils.types import Array, Shape


class Anchor(NamedTuple):
    """An object's voxel, and where in a patch it should land. See `Draft.defer`.

    Parameters
    ----------
    voxel
        Its position in the scan.
    spot
        Per axis, from 0 to 1 across the places that the margin allows.
    margin
        How many voxels it stays from the patch's edges.
    patch_size
        A larger output keeps it within a central patch of this size.
    scan_shape
        The spatial shape of the scan, beyond which the patch sticks out only if it must.

    Examples
    --------
    >>> anchor = Anchor((50, 60), (0.5, 0.5), (0, 0), (8, 8), (100, 100))
    >>> anchor.place(Plan.crop((0, 0), (8, 8))).to_output(np.array([[50, 60]])).tolist()
    [[4.0, 4.0]]
    """

    voxel: Sequence[int]
    spot: Sequence[float]
    margin: Sequence[int]
    patch_size: Shape
    scan_shape: Shape

    def place(self, plan: Plan) -> Plan:
        """The plan, shifted so that it shows the anchor on a voxel centre."""
        return Anchors([0], *np.array(self, float)[:, None]).place(Plans.of([plan]))[0]


@dataclass(slots=True)
class Anchors:
    """The anchors of a batch: the `samples` that have one, and float64 rows for those."""

    samples: list[int]
    voxels: Array
    spots: Array
    margins: Array
    patch_sizes: Array
    scan_shapes: Array

    @classmethod
    def of(cls, anchors: Sequence[Anchor | None]) -> "Anchors | None":
        """Gather single anchors, if there are any."""
        samples = [sample for sample, anchor in enumerate(anchors) if anchor is not None]
        if not samples:
            return None
        return cls(
            samples, *np.array([anchors[sample] for sample in samples], float).swapaxes(0, 1)
        )

    def of_sample(self, sample: int) -> Anchor | None:
        """The anchor of one sample."""
        if sample not in self.samples:
            return None
        row = self.samples.index(sample)
        voxel, margin, patch_size, scan_shape = (
            tuple(column[row].astype(int).tolist())
            for column in (self.voxels, self.margins, self.patch_sizes, self.scan_shapes)
        )
        return Anchor(voxel, self.spots[row].tolist(), margin, patch_size, scan_shape)

    def place(self, plans: Plans) -> Plans:
        """Shift each plan so that it shows its anchor on a voxel centre."""
        return self._shift(plans, [False] * len(self.samples))

    def follow(self, plans: Plans, steps: Plans) -> Plans:
        """`place` after a step. An exact step that kept the anchor in view is not corrected."""
        return self._shift(plans, [steps.traits[sample].exact for sample in self.samples])

    def _shift(self, plans: Plans, may_stay: list[bool]) -> Plans:
        own = plans.matrices.take(self.samples, axis=0)
        linears, offsets = own[:, :-1, :-1], own[:, :-1, -1]
        inverses = np.linalg.inv(linears)
        traits = [plans.traits[sample] for sample in self.samples]
        shapes = np.array([sample.shape for sample in traits], float)
        stays = self._are_in_view(inverses, offsets, shapes) & may_stay if any(may_stay) else None
        if stays is not None and stays.all():
            return plans

        columns = self.voxels, self.spots, self.margins, self.patch_sizes, self.scan_shapes
        landings = find_landings(linears, inverses, shapes, columns)
        shifts = self.voxels - times(linears, landings) - offsets
        for row, sample in enumerate(self.samples):
            if (field := plans.fields[sample]) is not None:
                shifts[row] -= field.at(landings[row : row + 1])[0]
        if interpolated := [row for row, sample in enumerate(traits) if not sample.exact]:
            # A voxel at the edge moves in a little, so that rounding keeps it in the scan.
            inwards = 0.1 * (self.voxels == 0) - 0.1 * (self.voxels == self.scan_shapes - 1)
            shifts[interpolated] += inwards[interpolated]
        if stays is not None:
            shifts[stays] = 0
        matrices = plans.matrices.copy()
        matrices[self.samples, :-1, -1] = offsets + shifts
        return Plans(matrices, plans.traits, plans.fields)

    def _are_in_view(self, inverses: Array, offsets: Array, shapes: Array) -> Array:
        """Whether each anchor lies within the central patch of its output."""
        sizes = np.minimum(shapes, self.patch_sizes)
        positions = times(inverses, self.voxels - offsets) - (shapes - sizes) // 2
        return np.asarray((np.abs(positions - (sizes - 1) / 2) < sizes / 2).all(axis=1))
