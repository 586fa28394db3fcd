"""Plans: where each output voxel comes from, and how plans chain into one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from patchmill.engine.field import Field
from patchmill.utils.types import Array, Shape

Order = Literal[0, 1, 3]
BorderMode = Literal[
    "constant", "nearest", "reflect", "mirror", "wrap", "grid-constant", "grid-mirror", "grid-wrap"
]
Tiebreak = Literal["nearest", "lowest", "highest"]
PadMode = Literal["constant", "edge", "reflect", "symmetric", "wrap"]

BORDER_MODES: dict[str, BorderMode] = {
    "constant": "grid-constant",
    "edge": "nearest",
    "reflect": "mirror",
    "symmetric": "reflect",
    "wrap": "grid-wrap",
}
"""The border mode of `scipy.ndimage` that continues an array as each mode of `numpy.pad` does."""

IDENTITY = {2: np.eye(3), 3: np.eye(4)}
_INVERSION_ROUNDS = 40


class Sampling(NamedTuple):
    """How to read between and beyond the voxels of one array, in the terms of `scipy.ndimage`.

    Parameters
    ----------
    order
        0 is nearest neighbour, 1 linear and 3 a cubic B-spline.
    mode, fill
        How the array goes on beyond its edges, and the value there if that is a constant.
    tiebreak
        Set for labels, which are voted on instead of blended.
    clips
        Whether a spline's overshoot is cut back to the range of the values that it read.

    Examples
    --------
    >>> Sampling(order=1, mode="mirror").fill
    0.0
    """

    order: Order = 0
    mode: BorderMode = "constant"
    fill: float = 0.0
    tiebreak: Tiebreak | None = None
    clips: bool = False


class Resampling(NamedTuple):
    """The sampling of each kind of array.

    Parameters
    ----------
    image, label
        For images and continuous targets, and for labels.
    as_float
        Whether images become float32. Set it if they are interpolated.
    weight
        For weights. By default, invented voxels do not count in a loss.

    Examples
    --------
    >>> linear = Resampling(image=Sampling(order=1), as_float=True)
    >>> linear.of("image").order, linear.of("label").order
    (1, 0)
    """

    image: Sampling = Sampling()
    label: Sampling = Sampling(tiebreak="nearest")
    as_float: bool = False
    weight: Sampling = Sampling()

    def of(self, kind: str) -> Sampling:
        """The sampling for a kind of array."""
        if kind == "label":
            return self.label
        return self.weight if kind == "weight" else self.image


_PLAIN = Resampling()


class Traits(NamedTuple):
    """All of a `Plan` but its matrix and its field, which the samples of a batch mostly share."""

    shape: Shape
    exact: bool = False
    resampling: Resampling | None = None
    pads: bool = False
    stays_inside: bool = False

    def plan(self, matrix: Array, field: Field | None) -> "Plan":
        """The plan with these traits."""
        shape, exact, resampling, pads, stays_inside = self
        return Plan(matrix, shape, exact, resampling, field, pads, stays_inside)

    def sampling(self, kind: str) -> Sampling:
        """The sampling for a kind of array."""
        return (self.resampling or _PLAIN).of(kind)

    def then(self, step: "Traits") -> "Traits | None":
        """Those of one plan for this one followed by `step`, or None if it takes two passes."""
        if step.pads or (self.pads and not step.exact):
            return None
        # What one resize has lost, the next must not bring back.
        if self.stays_inside and step.stays_inside:
            return None
        if not (self.exact or step.exact or self._samples_like(step)):
            return None
        exact = self.exact and step.exact
        stays_inside = self.stays_inside and step.exact
        return Traits(step.shape, exact, self._resampling_with(step), self.pads, stays_inside)

    def _resampling_with(self, step: "Traits") -> Resampling | None:
        """Of two fused plans, the one that interpolates or pads says how."""
        if step.resampling is None:
            return self.resampling
        makes_values = self.pads or not self.exact
        return self.resampling if makes_values and step.exact else step.resampling

    def _samples_like(self, step: "Traits") -> bool:
        ours, theirs = self.resampling, step.resampling
        if self.stays_inside and ours and theirs:
            return (ours.image.order, ours.label.order) == (theirs.image.order, theirs.label.order)
        return ours == theirs


@dataclass(slots=True)
class Plan:
    """Output voxel v of `shape` shows the input at `matrix @ (*v, 1) + field(v)`.

    Positions count voxels, and the centre of the first is 0. The class methods make the usual
    plans. A plan may be shared, so never change one in place.

    Parameters
    ----------
    matrix
        float64 `(dim + 1, dim + 1)`, from the output to the input.
    shape
        The output's spatial shape.
    exact
        Whether the plan only moves whole voxels: it flips, exchanges axes and crops.
    resampling
        How to read between and beyond the voxels. None takes the nearest, and zeros beyond.
    field
        A smooth displacement.
    pads
        Whether the plan must show padding beyond its input, even if that input is a crop.
    stays_inside
        Whether the plan never reads beyond its input's edges, so that any border mode will do.

    Examples
    --------
    >>> crop = Plan.crop((10, 20), (4, 6))
    >>> both = crop.then(Plan.reorient((4, 6), (0, 1), flips=[1]))
    >>> both.to_input(np.array([[0, 0]])).tolist()
    [[10.0, 25.0]]
    """

    matrix: Array
    shape: Shape
    exact: bool = False
    resampling: Resampling | None = None
    field: Field | None = None
    pads: bool = False
    stays_inside: bool = False

    @property
    def traits(self) -> Traits:
        """All but the matrix and the field."""
        return Traits(tuple(self.shape), self.exact, self.resampling, self.pads, self.stays_inside)

    @classmethod
    def crop(
        cls, corner: Sequence[int], shape: Shape, resampling: Resampling | None = None
    ) -> "Plan":
        """Cut out `shape` from `corner` on. `resampling` says what lies beyond the input."""
        matrix = IDENTITY[len(shape)].copy()
        matrix[:-1, -1] = corner
        return cls(matrix, shape, True, resampling)

    @classmethod
    def identity(cls, shape: Shape) -> "Plan":
        """Leave an input as it is."""
        return cls(IDENTITY[len(shape)], shape, True)

    @classmethod
    def reorient(cls, shape: Shape, axes: Sequence[int], flips: Sequence[int] = ()) -> "Plan":
        """Flip an input of `shape` along `flips`, then transpose it to the order `axes`."""
        matrix = np.zeros((len(shape) + 1,) * 2)
        matrix[-1, -1] = 1
        for new, old in enumerate(axes):
            matrix[old, new] = -1 if old in flips else 1
            matrix[old, -1] = shape[old] - 1 if old in flips else 0
        return cls(matrix, tuple([shape[axis] for axis in axes]), True)

    @classmethod
    def about(
        cls,
        centre: Sequence[float],
        linear: Array,
        shape: Shape,
        resampling: Resampling,
        field: Field | None = None,
    ) -> "Plan":
        """Warp around the centre of an output of `shape`.

        Parameters
        ----------
        centre
            The position in the input that the output's centre shows.
        linear
            `(dim, dim)`: takes an offset from the output's centre to one from `centre`.
        field
            Displaces the output's positions before `linear` applies.
        """
        matrix = IDENTITY[len(shape)].copy()
        matrix[:-1, :-1] = linear
        matrix[:-1, -1] = centre - linear @ [(size - 1) / 2 for size in shape]
        return cls(matrix, shape, False, resampling, field and field.mapped(linear))

    @classmethod
    def resize(cls, shape: Shape, size: Shape, resampling: Resampling) -> "Plan":
        """Stretch an input of `shape` to `size`, so that their outer edges meet."""
        matrix = IDENTITY[len(shape)].copy()
        for axis, (old, new) in enumerate(zip(shape, size, strict=True)):
            matrix[axis, axis] = old / new
            matrix[axis, -1] = (old / new - 1) / 2
        return cls(matrix, size, False, resampling, stays_inside=True)

    def at_resolution(self, factors: Sequence[float]) -> "Plan":
        """The same plan for an input with `factors` times as many voxels along each axis."""
        # Exchanged axes take their factors along.
        own = np.abs(self.matrix[:-1, :-1]).T @ factors if self.exact else np.array(factors)
        to_fine = _refinement(np.array(factors))
        to_coarse = np.linalg.inv(_refinement(own))
        matrix = to_fine @ self.matrix @ to_coarse
        if self.exact:
            matrix = np.rint(matrix)
        field = self.field and self.field.mapped(to_fine[:-1, :-1]).seen_through(to_coarse)
        shape = tuple((own * self.shape).astype(int).tolist())
        return Plan(matrix, shape, self.exact, self.resampling, field)

    def inverse(self, shape: Shape) -> "Plan":
        """The plan from the output back to an input of `shape`, with zeros for what is lost."""
        if self.field is not None:
            raise ValueError("an elastic deformation cannot be inverted")
        matrix = np.linalg.inv(self.matrix)
        if self.exact:
            return Plan(np.rint(matrix), shape, exact=True, pads=True)
        mode: BorderMode = "grid-constant"
        resampling = Resampling(
            Sampling(1, mode), Sampling(1, mode, 0, "nearest"), True, Sampling(0, mode)
        )
        return Plan(matrix, shape, resampling=resampling, pads=True)

    def then(self, step: "Plan") -> "Plan | None":
        """One plan for this one followed by `step`, or None if it takes two passes."""
        traits = self.traits.then(step.traits)
        field = chained_field(self.matrix, self.field, step.matrix, step.field)
        if traits is None or (field is None and (self.field or step.field)):
            return None
        return traits.plan(self.matrix @ step.matrix, field)

    def to_input(self, voxels: Array) -> Array:
        """Where output positions `(n, dim)` read from."""
        positions: Array = voxels @ self.matrix[:-1, :-1].T + self.matrix[:-1, -1]
        return positions if self.field is None else positions + self.field.at(voxels)

    def to_output(self, positions: Array) -> Array:
        """Where input positions `(n, dim)` show up. Where a field folds over, one such place."""
        inverse = np.linalg.inv(self.matrix[:-1, :-1]).T
        voxels: Array = (positions - self.matrix[:-1, -1]) @ inverse
        if self.field is not None:
            for _ in range(_INVERSION_ROUNDS):
                # Half steps converge for stronger fields than whole ones do.
                voxels += 0.5 * (positions - self.to_input(voxels)) @ inverse
        return voxels

    def footprint(self) -> list[tuple[float, float]]:
        """Bounds on the positions that are read, for each input axis."""
        reach = self.field.reach() if self.field else [0.0] * len(self.shape)
        bounds = []
        for (*slopes, offset), slack in zip(self.matrix[:-1].tolist(), reach, strict=True):
            low, high = offset - slack, offset + slack
            for slope, size in zip(slopes, self.shape, strict=True):
                if slope < 0:
                    low += slope * (size - 1)
                else:
                    high += slope * (size - 1)
            bounds.append((low, high))
        return bounds

    def inside_along(self, shape: Shape) -> list[bool]:
        """For each axis of an input of `shape`, whether nothing is read beyond its edges."""
        spans = zip(self.footprint(), shape, strict=True)
        return [low >= 0 and high <= size - 1 for (low, high), size in spans]


def chained_field(
    matrix: Array, field: Field | None, next_matrix: Array, next_field: Field | None
) -> Field | None:
    """The field of one plan followed by another. None if there is none, or not just one."""
    if field is None:
        return next_field and next_field.mapped(matrix[:-1, :-1])
    return None if next_field else field.seen_through(next_matrix)


def _refinement(factors: Array) -> Array:
    """From positions on a grid to those on one that divides each voxel."""
    matrix = np.diag([*factors, 1.0])
    matrix[:-1, -1] = (factors - 1) / 2
    return matrix
