"""Random boxes within a sample, and the arrays that a change to one has to reach."""

from collections.abc import Sequence

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import ARRAY_KINDS, OBJECT_KINDS, kinds_of
from patchmill.utils.regions import Region
from patchmill.utils.seeds import below
from patchmill.utils.types import Array, Shape


def random_box(rng: np.random.Generator, shape: Shape, sides: Sequence[float]) -> Region:
    """A box anywhere wholly inside, whose sides are rounded down but hold a voxel at least."""
    box = []
    for size, side in zip(shape, sides, strict=True):
        length = min(max(int(side), 1), size)
        start = below(rng, size - length + 1)
        box.append(slice(start, start + length))
    return tuple(box)


def scaled(box: Region, shape: Shape, array: Array) -> Region:
    """A box in a sample of `shape`, for a batch's array that may be finer."""
    if array.shape[2:] == shape:
        return box
    factors = (fine // size for fine, size in zip(array.shape[2:], shape, strict=True))
    return tuple(slice(part.start * n, part.stop * n) for part, n in zip(box, factors, strict=True))


def editable_kinds(draft: Draft, data_key: str, label_key: str | None) -> dict[str, str]:
    """The arrays for a step that moves parts of samples, which boxes and points cannot follow."""
    kinds = kinds_of(draft.resolve(), data_key, label_key)
    if objects := [key for key, kind in kinds.items() if kind in OBJECT_KINDS]:
        raise ValueError(
            f"{objects[0]!r} cannot follow this step: take it from the mask afterwards"
        )
    return {key: kind for key, kind in kinds.items() if kind in ARRAY_KINDS}
