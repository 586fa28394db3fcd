"""Boxes that were annotated as such, which travel beside the mask that pictures them."""

from collections.abc import Sequence

import numpy as np

from patchmill.engine.kinds import ITEM_OF
from patchmill.loaders.samplers.base import Pick
from patchmill.readers.case import Objects
from patchmill.utils.types import Array, Batch


def add_given_boxes(batch: Batch, picks: Sequence[Pick]) -> None:
    """Add `given_boxes` and their `given_ids`, in their cases' voxels, for the plans to move."""
    objects = picks[0].case.objects
    if objects is None or not objects.are_boxes:
        return
    found = [boxes_in(pick.case.indexed_objects(), pick.slice_index) for pick in picks]
    batch["given_ids"], batch["given_boxes"] = map(list, zip(*found, strict=True))
    kinds = {"given_boxes": "boxes", "given_ids": ITEM_OF + "given_boxes"}
    batch["kinds"] = batch["kinds"] | kinds


def boxes_in(objects: Objects, slice_index: int | None) -> tuple[Array, Array]:
    """The ids and the boxes of a scan (y, x, z), or of one of its slices."""
    if slice_index is None:
        return objects.ids, objects.boxes
    first, stop = objects.boxes[:, 4:].T
    rows = np.flatnonzero((first <= slice_index) & (slice_index < stop))
    return objects.ids[rows], objects.boxes[rows, :4]
