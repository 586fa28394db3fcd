"""From masks to boxes."""

import functools
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kernels.labels import find_objects, relabel
from patchmill.engine.kinds import BOX_ITEM, USUAL_KINDS, require
from patchmill.transforms.base import Transform
from patchmill.utils.boxes import from_corners
from patchmill.utils.labels import as_labels, split_components
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Array, Batch


@dataclass(repr=False)
class ConvertSegToBoundingBoxCoordinates(Transform):
    """Add the box of every object in `seg` as `bb_target`, and reduce `seg` to classes or 0/1.

    `seg` holds instance ids, and id k owns entry k − 1 of each ROI item. Items keep the entries of
    the objects that are present, in the order of their ids. Negative labels mean "ignore": they
    stay, and get no box. Put this step after all geometry, so that boxes fit their masks exactly.

    Parameters
    ----------
    dim
        The number of spatial axes.
    roi_item_keys
        The keys that hold, for each sample, a value per object.
    get_rois_from_seg
        `seg` holds classes instead, and each connected component is an object. Its class goes to
        `class_targets`; any other item has one value per sample, which all objects share.
    class_specific_seg
        Rewrite `seg` to the objects' `class_targets` instead of 1.
    roi_masks
        Add `roi_masks`: for each sample a uint8 mask `(n, 1, *spatial)` per object.
    by_piece
        Leave `seg` as it is, give each connected piece of an instance a box, and add the boxes'
        `roi_ids`. This suits reflected borders, which show an instance more than once.
    """

    dim: Literal[2, 3]
    roi_item_keys: tuple[str, ...]
    get_rois_from_seg: bool = False
    class_specific_seg: bool = False
    _: KW_ONLY
    roi_masks: bool = False
    by_piece: bool = False

    def process(self, draft: Draft, seed: Seed) -> None:
        seg = self._checked_seg(draft)
        keys = [*self.roi_item_keys, *({"roi_bins"} & draft.batch.keys())]
        keys += ["class_targets"] * (self.class_specific_seg or self.get_rois_from_seg)
        find = functools.partial(self._find, draft.batch, keys)
        samples, old = zip(*map(find, range(len(seg)), seg[:, 0]), strict=True)
        if not (self.class_specific_seg or self.by_piece):
            replace_labels(draft, "seg", old, [np.ones_like(labels) for labels in old])
        elif not (self.get_rois_from_seg or self.by_piece):
            classes = [as_labels(found["class_targets"], "'class_targets'") for found in samples]
            replace_labels(draft, "seg", old, classes)
        draft.batch |= {key: [found[key] for found in samples] for key in samples[0]}
        if undeclared := [key for key in keys if key not in USUAL_KINDS]:
            declared = draft.batch.get("kinds", {})
            draft.batch["kinds"] = dict.fromkeys(undeclared, BOX_ITEM) | declared
        count_objects(draft.batch)

    def _find(
        self, batch: Batch, keys: list[str], sample: int, labels: Array
    ) -> tuple[dict[str, Array], Array]:
        """One sample's boxes and items, and the positive values that its mask holds."""
        if self.get_rois_from_seg or self.by_piece:
            labels, values = split_components(labels)
        ids, lower, upper = find_objects(labels)
        if self.get_rois_from_seg:
            others = [key for key in keys if key != "class_targets"]
            found = {key: _shared(batch, key, sample, len(ids)) for key in others}
            found["class_targets"], ids_or_classes = values, np.unique(values)
        elif self.by_piece:
            found = {key: _entries(batch, key, sample, values) for key in keys}
            found["roi_ids"] = ids_or_classes = values
        else:
            found, ids_or_classes = {key: _entries(batch, key, sample, ids) for key in keys}, ids
        if self.roi_masks:
            found["roi_masks"] = np.equal.outer(ids, labels[None]).view(np.uint8)
        return found | {"bb_target": from_corners(lower, upper)}, ids_or_classes

    def _checked_seg(self, draft: Draft) -> Array:
        seg = draft.read("seg")
        if seg.shape[1] != 1 or seg.ndim != self.dim + 2:
            raise ValueError(
                f"'seg' has shape {seg.shape}, but dim={self.dim} needs "
                f"(batch, 1, and {self.dim} spatial axes)"
            )
        if (labels := as_labels(seg, "'seg'")) is not seg:
            draft.put("seg", np.ascontiguousarray(labels))
        return labels


def replace_labels(draft: Draft, key: str, old: Sequence[Array], new: Sequence[Array]) -> None:
    """In each sample, replace the sorted, positive labels `old` by `new`."""
    changes = [n for n in range(len(old)) if not np.array_equal(old[n], new[n])]
    if changes:
        dtype = draft.read(key).dtype
        values = np.concatenate([new[sample] for sample in changes])
        for extreme in (values.min(), values.max()):
            if dtype.kind != "f" and not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                dtype = np.promote_types(dtype, np.min_scalar_type(extreme))
        labels = draft.writable(key, dtype)
        for sample in changes:
            relabel(labels[sample].reshape(-1), old[sample].astype("i8"), new[sample].astype("i8"))


def count_objects(batch: Batch) -> None:
    """Bring a generator's `roi_counts` and `empty_samples_count` up to date with the patches."""
    if "roi_bins" not in batch or "roi_counts" not in batch:
        return
    bins = batch["roi_bins"]
    if "bb_target" not in batch:
        seg = batch.get("seg")
        if not isinstance(seg, np.ndarray) or len(seg) != len(bins):
            return
        found = [
            find_objects(labels if labels.dtype.kind in "iu" else labels.astype("i4"))[0]
            for labels in seg[:, 0]
        ]
        bins = [known[ids[ids <= len(known)] - 1] for known, ids in zip(bins, found, strict=True)]
    batch["roi_counts"] = np.bincount(np.concatenate(bins), minlength=len(batch["roi_counts"]))
    batch["empty_samples_count"] = sum(len(sample) == 0 for sample in bins)


def _entries(batch: Batch, key: str, sample: int, ids: Array) -> Array:
    values = np.atleast_1d(require(batch, key)[sample])
    if len(ids) and ids.max() > len(values):
        patient = f" (patient {batch['pid'][sample]})" if "pid" in batch else ""
        raise ValueError(
            f"'seg' of sample {sample}{patient} holds id {ids.max()}, but {key!r} has only "
            f"{len(values)} entries there. If 'seg' holds classes, set get_rois_from_seg=True"
        )
    entries: Array = values[ids - 1]
    return entries


def _shared(batch: Batch, key: str, sample: int, count: int) -> Array:
    values = np.atleast_1d(require(batch, key)[sample])
    if len(values) != 1:
        raise ValueError(
            f"with get_rois_from_seg, {key!r} needs one value per sample, not {len(values)}"
        )
    return np.repeat(values, count, axis=0)
