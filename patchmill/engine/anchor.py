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
        plans = Plans.of([plan])
        return AnchorTracker(anchors, plans).shifted(plans)[0]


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

    def __init__(self, anchors: Anchors, plans: Plans) -> None:
        self._anchors = anchors
        self._reads_scan = True
        self._positions = anchors.voxels
        self._shapes = plans.shapes()
        self._to_follow: list[tuple[Plans, Plans | None]] = [(plans, None)]
        """Plans and their last steps. Without steps, they put the anchors on their spots."""

    def follow(self, plans: Plans, steps: Plans) -> None:
        """Note plans that end in new `steps`."""
        self._shapes = plans.shapes()
        if self._reads_scan and not any(self._are_exact(steps)):
            self._to_follow = [(plans, None)]
        else:
            self._to_follow.append((plans, steps))

    def start_pass(self, shapes: list[Shape]) -> bool:
        """Take the patches for the new input. False if they are no longer those that were made."""
        if shapes != self._shapes:
            return False
        # All of an output counts as the patch now, since a later crop is followed too.
        self._anchors = replace(
            self._anchors,
            voxels=self._positions,
            patch_sizes=np.full_like(self._positions, np.inf),
            scan_shapes=np.array([shapes[sample] for sample in self._anchors.samples], float),
        )
        self._reads_scan = False
        return True

    def shifted(self, plans: Plans) -> Plans:
        """The plans that were noted last, shifted to show each anchor on a voxel's centre."""
        for earlier, steps in self._to_follow:
            self._positions = self._positions_in(earlier, steps)
        self._to_follow = []
        anchors, samples = self._anchors, self._anchors.samples
        offsets = anchors.voxels - times(self._linears(plans), self._positions)
        for row, sample in enumerate(samples):
            if (field := plans.fields[sample]) is not None:
                offsets[row] -= field.at(self._positions[row : row + 1])[0]
        at_start, at_end = anchors.voxels == 0, anchors.voxels == anchors.scan_shapes - 1
        for row, axis in zip(*(at_start != at_end).nonzero(), strict=True):
            # A voxel at the edge moves in a little, so that rounding keeps it in the scan.
            if _interpolates_along(plans[samples[row]], axis):
                offsets[row, axis] += _INWARDS if at_start[row, axis] else -_INWARDS
        matrices = plans.matrices.copy()
        matrices[samples, :-1, -1] = offsets
        return Plans(matrices, plans.traits, plans.fields)

    def _positions_in(self, plans: Plans, steps: Plans | None) -> Array:
        """The output voxel that is to show each anchor."""
        anchors = self._anchors
        shapes = np.array([plans.traits[sample].shape for sample in anchors.samples], float)
        if steps is None:
            return self._landings(plans, shapes)
        starts = steps.matrices[anchors.samples, :-1, -1]
        moved: Array = np.rint(times(np.linalg.inv(self._linears(steps)), self._positions - starts))
        sizes = np.minimum(shapes, anchors.patch_sizes)
        in_patch = moved - (shapes - sizes) // 2
        stays = ((in_patch >= 0) & (in_patch < sizes)).all(axis=1, keepdims=True)
        if self._reads_scan:
            stays &= np.array(self._are_exact(steps))[:, None]
        return moved if stays.all() else np.where(stays, moved, self._landings(plans, shapes))

    def _landings(self, plans: Plans, shapes: Array) -> Array:
        linears = self._linears(plans)
        return find_landings(linears, np.linalg.inv(linears), shapes, self._anchors.columns())

    def _linears(self, plans: Plans) -> Array:
        return plans.matrices.take(self._anchors.samples, axis=0)[:, :-1, :-1]

    def _are_exact(self, plans: Plans) -> list[bool]:
        return [plans.traits[sample].exact for sample in self._anchors.samples]


def _interpolates_along(plan: Plan, axis: int) -> bool:
    """Whether a plan reads between the voxels along an axis of its input."""
    slopes = [abs(slope) for slope in plan.matrix[axis, :-1].tolist() if slope]
    return slopes != [1] or (plan.field is not None and plan.field.reach()[axis] > 0)
