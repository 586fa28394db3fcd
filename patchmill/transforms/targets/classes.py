"""From the ids of objects to their classes.

A generator's batch says in `seg_holds` whether `seg` has "ids", "classes" or "foreground".
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kernels.batches import relabel_samples
from patchmill.engine.kinds import declare
from patchmill.transforms.base import Transform
from patchmill.utils.label_scheme import LabelScheme
from patchmill.utils.labels import as_labels
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Count
from patchmill.utils.types import Array, Batch


@dataclass(repr=False)
class ConvertIdsToClasses(Transform):
    """Where a generator's `seg` holds ids, rewrite it to classes. Other batches pass through.

    The ids stay in `seg_ids`, until a later `ConvertSegToBoundingBoxCoordinates` takes them.

    Examples
    --------
    >>> batch = {"seg": np.array([[[[0, 1, 2]]]]), "seg_holds": "ids", "class_targets": [[5, 3]]}
    >>> ConvertIdsToClasses()(**batch)["seg"].tolist()
    [[[[0, 5, 3]]]]
    """

    def process(self, draft: Draft, seed: Seed) -> None:
        batch = draft.batch
        if batch.get("seg_holds") == "ids" and "seg" in draft.resolve():
            ids = draft.read("seg")
            draft.put("seg", seg_as_classes(draft))
            batch |= {"seg_ids": ids, "seg_holds": "classes"}
            declare(batch, seg_ids="label")


@dataclass(repr=False)
class ConvertClassesToRegions(Transform):
    """Add `region_masks`, int8 `(b, regions, *spatial)`, for a network with a sigmoid per region.

    A channel is 1 where the class in `seg` belongs to its region, 0 elsewhere, and −1 if ignored.

    Parameters
    ----------
    regions
        The classes of each region, by its name. By default the batch's `regions`.

    Examples
    --------
    >>> step = ConvertClassesToRegions({"kidney": (1, 2), "tumour": (2,)})
    >>> step(seg=np.array([[[[0, 1, 2, -1]]]]))["region_masks"][0, :, 0].tolist()
    [[0, 1, 1, -1], [0, 0, 1, -1]]
    """

    regions: dict[str, tuple[Count, ...]] | None = None

    def process(self, draft: Draft, seed: Seed) -> None:
        batch = draft.batch
        if self.regions:
            batch["regions"] = dict(self.regions)
        scheme = LabelScheme.of(batch)
        if not scheme.regions:
            raise ValueError("the batch has no regions: give the step some, as {'organ': (1, 2)}")
        if batch.get("seg_holds") == "foreground":
            raise ValueError("'seg' has lost its classes: set class_specific_seg=True")
        masks = scheme.region_masks(seg_as_classes(draft)[:, 0])
        draft.put("region_masks", np.ascontiguousarray(masks.swapaxes(0, 1)))
        declare(batch, region_masks="label")


def seg_as_classes(draft: Draft) -> Array:
    """`seg`, or a new array with each object's class if it holds ids."""
    seg = draft.read("seg")
    if draft.batch.get("seg_holds") != "ids":
        return seg
    copy = Draft({"seg": seg}, draft.allocate)
    copy.writable("seg")
    replace_labels(copy, "seg", *_ids_and_classes(draft.batch))
    return copy.read("seg")


def take_back_ids(batch: Batch) -> Array | None:
    """Remove the ids that `ConvertIdsToClasses` has set aside, and return them."""
    if "seg_ids" not in batch:
        return None
    batch["kinds"] = {key: kind for key, kind in batch["kinds"].items() if key != "seg_ids"}
    return np.asarray(batch.pop("seg_ids"))


def _ids_and_classes(batch: Batch) -> tuple[list[Array], Array]:
    """Each sample's sorted ids, and the classes of all in one vector."""
    all_ids, all_classes = [], []
    for sample, classes in enumerate(batch["class_targets"]):
        # Items are in the order of the ids, unless they belong to the pieces of objects.
        listed = batch["roi_ids"][sample] if "roi_ids" in batch else 1 + np.arange(len(classes))
        ids, first = np.unique(listed, return_index=True)
        all_ids.append(ids)
        all_classes.append(np.asarray(classes)[first])
    return all_ids, as_labels(np.concatenate(all_classes), "'class_targets'")


def replace_labels(
    draft: Draft, key: str, old: Sequence[Array], new: Array, boxes: Sequence[Array] | None = None
) -> None:
    """Replace each sample's sorted, positive labels `old`. `new` has all samples' in one vector.

    With `boxes` around those labels, in a mask of one channel, the rest is not looked at.
    """
    starts = np.array([0, *itertools.accumulate(map(len, old))])
    all_old, new = np.concatenate(old, dtype=np.int64), new.astype(np.int64)
    if np.array_equal(all_old, new):
        return
    mask = draft.read(key)
    dtype = mask.dtype
    for extreme in (new.min(), new.max()):
        if dtype.kind != "f" and not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
            dtype = np.promote_types(dtype, np.min_scalar_type(extreme))
    if boxes is None:
        spans = np.tile([0, mask[0].size], (len(new), 1))
    else:
        spans = np.concatenate(boxes)[:, [0, 2]] * mask[0, 0, 0].size
    labels = draft.writable(key, dtype).reshape(len(old), -1)
    relabel_samples(labels, starts, all_old, new, spans)
