"""Voxels that patches must keep in view, whatever geometry follows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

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
    """The anchors of a batch: the `samples` that have one, and a row of each field for those."""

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
        return self._shift(plans, np.ones(len(self.samples), bool))

    def follow(self, plans: Plans, steps: Plans) -> Plans:
        """`place` after a step. An exact step that kept the anchor in view is not corrected."""
        is_lost = np.array([not steps.traits[sample].exact for sample in self.samples])
        if not is_lost.all():
            matrices = plans.matrices[self.samples]
            positions = _solve(matrices[:, :-1, :-1], self.voxels - matrices[:, :-1, -1])
            starts, sizes = self._patches(plans)
            is_lost |= (np.abs(positions - starts - (sizes - 1) / 2) >= sizes / 2).any(axis=1)
        return self._shift(plans, is_lost) if is_lost.any() else plans

    def _shift(self, plans: Plans, is_shifted: Array) -> Plans:
        own = plans.matrices[self.samples]
        landings = self._landings(own[:, :-1, :-1], *self._patches(plans))
        shown = times(own[:, :-1, :-1], landings) + own[:, :-1, -1]
        for row, sample in enumerate(self.samples):
            if (field := plans.fields[sample]) is not None:
                shown[row] += field.at(landings[row : row + 1])[0]

        # A voxel at the edge moves in a little, so that rounding cannot put it outside the scan.
        inwards = 0.1 * (self.voxels == 0) - 0.1 * (self.voxels == self.scan_shapes - 1)
        inwards[[plans.traits[sample].exact for sample in self.samples]] = 0
        shifts = self.voxels + inwards - shown
        shifts[~is_shifted] = 0
        matrices = plans.matrices.copy()
        matrices[self.samples, :-1, -1] += shifts
        return Plans(matrices, plans.traits, plans.fields)

    def _landings(self, linears: Array, starts: Array, sizes: Array) -> Array:
        """The output voxel that should show each anchor under a linear map.

        That is its spot, unless the patch would then stick out of the scan. The margin gives way
        to that, but the anchor never leaves the patch.
        """
        halves = (sizes - 1) / 2
        centres = starts + halves
        margins = np.minimum(self.margins, np.floor(halves))
        wanted = starts + margins + np.floor(self.spots * (sizes - 2 * margins))

        # An upright patch of the same size may lie anywhere in the scan, or the scan in it.
        middles = (self.scan_shapes - 1) / 2
        play = np.abs(middles - np.sqrt(times(linears**2, halves**2)))
        shown = self.voxels + times(linears, centres - wanted)
        allowed = np.minimum(np.maximum(shown, middles - play), middles + play)
        fits = (allowed == shown).all(axis=1, keepdims=True)

        moved = np.rint(centres + _solve(linears, self.voxels - allowed))
        within_margins = np.minimum(
            np.maximum(moved, starts + margins), starts + sizes - 1 - margins
        )
        moved = np.where(np.abs(moved - centres) <= halves, moved, within_margins)
        landings: Array = np.where(fits, wanted, moved)
        return landings

    def _patches(self, plans: Plans) -> tuple[Array, Array]:
        """Where the central patch of each output starts, and its size."""
        shapes = np.array([plans.traits[sample].shape for sample in self.samples], float)
        sizes = np.minimum(shapes, self.patch_sizes)
        return (shapes - sizes) // 2, sizes


def _solve(matrices: Array, vectors: Array) -> Array:
    solutions: Array = np.linalg.solve(matrices, vectors[..., None])
    return solutions[..., 0]
