"""The plans of a whole batch as arrays, so that making and chaining them takes no loop."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import overload

import numpy as np

from patchmill.engine.field import Field
from patchmill.engine.kernels.footprints import fill_outlines
from patchmill.engine.plan import IDENTITY, Plan, Traits, chained_field
from patchmill.utils.types import Array, Shape


@dataclass(slots=True)
class Plans(Sequence[Plan]):
    """A `Plan` for each sample.

    Parameters
    ----------
    matrices
        `(samples, dim + 1, dim + 1)`.
    traits, fields
        The rest of each plan.

    Examples
    --------
    >>> crops = Plans.of([Plan.crop((0, 0), (4, 4)), Plan.crop((5, 7), (4, 4))])
    >>> crops.then(crops)[1].matrix[:-1, -1].tolist()
    [10.0, 14.0]
    """

    matrices: Array
    traits: Sequence[Traits]
    fields: Sequence[Field | None]

    @classmethod
    def of(cls, plans: Sequence[Plan]) -> "Plans":
        """Gather single plans."""
        if isinstance(plans, Plans):
            return plans
        plans = list(plans)
        matrices = np.array([plan.matrix for plan in plans], float)
        # Samples often share their plans.
        distinct = {id(plan): plan for plan in plans}
        traits = {key: plan.traits for key, plan in distinct.items()}
        return cls(matrices, [traits[id(plan)] for plan in plans], [plan.field for plan in plans])

    @classmethod
    def crop(cls, corners: Array, traits: Sequence[Traits]) -> "Plans":
        """`Plan.crop` for `corners` `(samples, dim)`."""
        count, dim = corners.shape
        matrices = IDENTITY[dim][None].repeat(count, axis=0)
        matrices[:, :-1, -1] = corners
        return cls(matrices, traits, [None] * count)

    @classmethod
    def about(
        cls,
        centres: Array,
        linears: Array,
        traits: Sequence[Traits],
        fields: Sequence[Field | None] | None = None,
    ) -> "Plans":
        """`Plan.about` for `centres` `(samples, dim)` and `linears` `(samples, dim, dim)`."""
        count, dim = centres.shape
        middles = (np.array([own.shape for own in traits]) - 1) / 2
        matrices = np.zeros((count, dim + 1, dim + 1))
        matrices[:, :-1, :-1] = linears
        matrices[:, :-1, -1] = centres - times(linears, middles)
        matrices[:, -1, -1] = 1
        mapped: list[Field | None] = [None] * count
        for sample, field in enumerate(fields or ()):
            if field is not None:
                mapped[sample] = field.mapped(linears[sample])
        return cls(matrices, traits, mapped)

    def __len__(self) -> int:
        return len(self.traits)

    @overload
    def __getitem__(self, index: int) -> Plan: ...

    @overload
    def __getitem__(self, index: slice) -> "Plans": ...

    def __getitem__(self, index: int | slice) -> "Plan | Plans":
        if isinstance(index, slice):
            return Plans(self.matrices[index], self.traits[index], self.fields[index])
        return self.traits[index].plan(self.matrices[index], self.fields[index])

    def __iter__(self) -> Iterator[Plan]:
        return map(Traits.plan, self.traits, self.matrices, self.fields)

    def shapes(self) -> list[Shape]:
        """The shape of each output."""
        return [traits.shape for traits in self.traits]

    def outlines(self, margin: float) -> Array:
        """The `Outline` of what each plan reads: for a rotation, far less than its footprint."""
        outlines = np.zeros((len(self), 2, 5))
        fill_outlines(self.matrices, np.array(self.shapes()), outlines)
        if any(self.fields):
            outlines[:, :, 4] = [field.reach()[:2] if field else (0, 0) for field in self.fields]
        outlines[:, :, 4] += margin
        return outlines

    def scattered(self, samples: Sequence[int], shapes: Sequence[Shape]) -> "Plans":
        """These plans for some `samples` of a batch with `shapes`. The others stay as they are."""
        if len(samples) == len(shapes):
            return self
        matrices = np.empty((len(shapes), *self.matrices.shape[1:]))
        matrices[...] = IDENTITY[len(shapes[0])]
        matrices[samples] = self.matrices
        traits = list(map(_unchanged, shapes))
        fields: list[Field | None] = [None] * len(shapes)
        for own, sample in enumerate(samples):
            traits[sample] = self.traits[own]
            fields[sample] = self.fields[own]
        return Plans(matrices, traits, fields)

    def then(self, steps: "Plans") -> "Plans | None":
        """These plans, each followed by its step, or None if any of them takes two passes."""
        if len(steps) != len(self):
            raise ValueError(f"a step has {len(steps)} plans for a batch of {len(self)} samples")
        traits = [both for both in map(_chained, self.traits, steps.traits) if both is not None]
        if len(traits) < len(self):
            return None
        fields = list(self.fields)
        for sample, (first, second) in enumerate(zip(self.fields, steps.fields, strict=True)):
            if first is not None or second is not None:
                fields[sample] = chained_field(
                    self.matrices[sample], first, steps.matrices[sample], second
                )
                if fields[sample] is None:
                    return None
        return Plans(self.matrices @ steps.matrices, traits, fields)

    def transposed(self, axes: Sequence[int]) -> "Plans":
        """The same plans for inputs and outputs that are all transposed to the order `axes`."""
        permutation = IDENTITY[len(axes)][[*axes, -1]]
        traits = [
            own._replace(shape=tuple([own.shape[axis] for axis in axes])) for own in self.traits
        ]
        fields = [
            field and field.mapped(permutation[:-1, :-1]).seen_through(permutation.T)
            for field in self.fields
        ]
        return Plans(permutation @ self.matrices @ permutation.T, traits, fields)


def times(matrices: Array, vectors: Array) -> Array:
    """Each matrix times its vector."""
    products: Array = matrices @ vectors[..., None]
    return products[..., 0]


# Samples share a handful of traits.
_chained = functools.lru_cache(256)(Traits.then)


@functools.lru_cache(256)
def _unchanged(shape: Shape) -> Traits:
    return Traits(shape, exact=True)
