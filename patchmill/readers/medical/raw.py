"""A scan as its files have it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from patchmill.engine.regrid import resample_labels
from patchmill.readers.medical.images import Image
from patchmill.utils.regions import Region
from patchmill.utils.types import Array

Objects = Mapping[int, Mapping[str, Any]]
"""The attributes of each id in a mask."""


class Labelling(NamedTuple):
    """One labelling of a scan, on the grid of its first channel."""

    labels: Array
    """(z, y, x): ids, or classes if there are no `objects`."""
    objects: Objects | None = None
    boxes: Array | None = None
    """Those of the ids from 1, where boxes were annotated and the mask only pictures them."""
    is_semantic: bool = False
    """Whether the classes are what was annotated, and not their connected pieces."""
    spheres: Array | None = None
    """Rows of (x, y, z, diameter) in millimetres, if the boxes only stand for those."""


@dataclass
class RawScan:
    """The channels and labellings of a scan, before any resampling."""

    channels: Sequence[Image]
    labellings: Mapping[str, Labelling]
    notes: list[str] = field(default_factory=list)
    attributes: Mapping[str, Any] = field(default_factory=dict)
    covered: Counter[tuple[int, int]] = field(default_factory=Counter)
    """How many voxels of one class lie within a structure of another, or of itself."""
    is_labelled: bool = True

    def nonzero(self, channel: int) -> Array:
        """Where a channel is not zero, or another on its grid whose background is cut away."""
        own = self.channels[channel]
        is_filled: Array = own.values != 0
        for other in self.channels:
            if other is not own and other.grid == own.grid and _is_cut_away(other.values):
                is_filled |= other.values != 0
        return is_filled

    def foreground_values(self, channel: int) -> Array:
        """A channel's values under the objects of the first labelling."""
        image, grid = self.channels[channel], self.channels[0].grid
        labels = next(iter(self.labellings.values())).labels
        if image.grid != grid:
            labels = resample_labels((labels > 0).view(np.uint8), grid, image.grid)
        planes = zip(image.values, labels, strict=True)
        return np.concatenate([values[own > 0] for values, own in planes])


def _is_cut_away(values: Array) -> bool:
    """Whether most corners are zero, as those of a CT or of an unmasked MR are not."""
    corners = values[np.ix_(*[(0, -1)] * values.ndim)]
    return bool(np.median(corners != 0) < 1)


def box_around(is_filled: Array) -> Region | None:
    """The smallest region that holds all true voxels of a volume, or None if there are none."""
    plane = np.asarray(is_filled.any(axis=0))
    lines = is_filled.any(axis=(1, 2)), plane.any(axis=1), plane.any(axis=0)
    found = [np.flatnonzero(line) for line in lines]
    if not len(found[0]):
        return None
    return tuple(slice(int(at[0]), int(at[-1]) + 1) for at in found)
