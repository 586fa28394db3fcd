"""Voxels that patches must keep in view, whatever geometry follows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from patchmill.engine.kernels.landings import find_landings
from patchmill.engine.plan import Plan
from patchmill.engine.plans import Plans, times
from patchmill.utils.types import Array, Shape

_INWARDS = 0.1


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
        anchors = Anchors([0], *np.array(self, float)[:, None])
        return AnchorTracker(anchors).place(Plans.of([plan]))[0]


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
        table = np.array([anchors[sample] for sample in samples], float)
        return cls(samples, *table.swapaxes(0, 1))

    @classmethod
    def at_random(
        cls,
        rng: np.random.Generator,
        samples: list[int],
        voxels: ArrayLike,
        margin: ArrayLike,
        patch_size: Shape,
        scan_shapes: ArrayLike,
    ) -> "Anchors":
        """Give the voxel of each of some samples a uniform spot in its patch."""
        table = np.empty((5, len(samples), len(patch_size)))
        spots = rng.random(table.shape[1:])
        for column, values in enumerate([voxels, spots, margin, patch_size, scan_shapes]):
            table[column] = values
        return cls(samples, *table)

    def columns(self) -> tuple[Array, ...]:
        """The arrays, in the order of `Anchor`'s fields."""
        return self.voxels, self.spots, self.margins, self.patch_sizes, self.scan_shapes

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


class AnchorTracker:
    """Keeps the anchors of a batch in view, and knows where the geometry so far shows them.

    While a plan still reads the scan, each warp is shifted to put the anchor on its spot. Once the
    patch is cut out, a shift would show padding, so only a lost anchor is brought back.
    """

    def __init__(self, anchors: Anchors) -> None:
        self._anchors = anchors
        self._reads_scan = True
        self._positions = anchors.voxels
        self._shapes: list[Shape] = []

    def place(self, plans: Plans) -> Plans:
        """Shift the plans that read the scans, so that they show the anchors on their spots."""
        self._shapes = plans.shapes()
        return self._shift(plans, np.zeros(len(self._anchors.samples), bool))

    def follow(self, plans: Plans, steps: Plans) -> Plans:
        """Shift plans that end in new `steps`. An exact step that keeps its anchor stays."""
        samples = self._anchors.samples
        self._shapes = plans.shapes()
        is_exact = [steps.traits[sample].exact for sample in samples]
        if self._reads_scan and not any(is_exact):
            return self.place(plans)
        own = steps.matrices.take(samples, axis=0)
        linears, offsets = own[:, :-1, :-1], own[:, :-1, -1]
        # The transpose of an exact step's matrix is its inverse.
        inverses = linears.swapaxes(1, 2) if all(is_exact) else np.linalg.inv(linears)
        self._positions = np.rint(times(inverses, self._positions - offsets))
        is_in_view = self._are_in_view()
        if all(is_exact) and is_in_view.all():
            return plans
        stays = is_in_view & is_exact
        return self._shift(plans, stays if self._reads_scan else is_in_view, stays)

    def start_pass(self, shapes: list[Shape]) -> bool:
        """Take the patches for the new input. False if they are no longer those that were made."""
        if shapes != self._shapes:
            return False
        # All of an output counts as the patch now, since a later crop is followed too.
        self._anchors = replace(
            self._anchors,
            voxels=self._positions,
            patch_sizes=np.full_like(self._positions, np.inf),
            scan_shapes=self._outputs(),
        )
        self._reads_scan = False
        return True

    def _outputs(self) -> Array:
        return np.array([self._shapes[sample] for sample in self._anchors.samples], float)

    def _are_in_view(self) -> Array:
        """Whether each anchor lies within the central patch of its output."""
        shapes = self._outputs()
        sizes = np.minimum(shapes, self._anchors.patch_sizes)
        within = self._positions - (shapes - sizes) // 2
        return np.asarray(((within >= 0) & (within < sizes)).all(axis=1))

    def _shift(self, plans: Plans, keeps_position: Array, stays: Array | None = None) -> Plans:
        """Put each anchor on a voxel's centre, unless its plan `stays` as it is."""
        anchors, samples = self._anchors, self._anchors.samples
        own = plans.matrices.take(samples, axis=0)
        linears, offsets = own[:, :-1, :-1], own[:, :-1, -1]
        landings = find_landings(
            linears, np.linalg.inv(linears), self._outputs(), anchors.columns()
        )
        landings[keeps_position] = self._positions[keeps_position]
        self._positions = landings

        shifts = anchors.voxels - times(linears, landings) - offsets
        for row, sample in enumerate(samples):
            if (field := plans.fields[sample]) is not None:
                shifts[row] -= field.at(landings[row : row + 1])[0]
        at_start, at_end = anchors.voxels == 0, anchors.voxels == anchors.scan_shapes - 1
        for row, axis in np.argwhere(at_start != at_end).tolist():
            # A voxel at the edge moves in a little, so that rounding keeps it in the scan.
            if _interpolates_along(plans[samples[row]], axis):
                shifts[row, axis] += _INWARDS if at_start[row, axis] else -_INWARDS
        if stays is not None:
            shifts[stays] = 0
        matrices = plans.matrices.copy()
        matrices[samples, :-1, -1] = offsets + shifts
        return Plans(matrices, plans.traits, plans.fields)


def _interpolates_along(plan: Plan, axis: int) -> bool:
    """Whether a plan reads between the voxels along an axis of its input."""
    slopes = [abs(slope) for slope in plan.matrix[axis, :-1].tolist() if slope]
    return slopes != [1] or (plan.field is not None and plan.field.reach()[axis] > 0)
