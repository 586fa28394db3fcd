"""From masks to boxes."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kernels.batches import find_objects_in_batch
from patchmill.engine.kernels.runs import split_components
from patchmill.engine.kinds import BOX_ITEM, COPIES, USUAL_KINDS, require
from patchmill.transforms.base import Transform
from patchmill.transforms.targets.classes import replace_labels, take_back_ids
from patchmill.transforms.targets.slivers import find_slivers, ignore_objects
from patchmill.utils.boxes import box_iou, corners, from_corners
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.labels import as_labels
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Natural, Plain, per_axis
from patchmill.utils.types import Array, Batch


class _Found(NamedTuple):
    """The objects of a batch. All but `instances` have an array for each sample."""

    instances: Array
    """`(b, *spatial)`, with a number of its own for each object."""
    numbers: Sequence[Array]
    values: Sequence[Array]
    """What the objects are in `seg`."""
    boxes: Sequence[Array]


@dataclass(repr=False)
class ConvertSegToBoundingBoxCoordinates(Transform):
    """Add the box of every object in `seg` as `bb_target`, and reduce `seg` to classes or 0/1.

    `seg` holds instance ids, and id k owns entry k − 1 of each ROI item. Items keep the entries of
    the objects that are present, in the order of their ids. Negative labels mean "ignore": they
    stay, and get no box. Put this step after all geometry, so that boxes fit their masks exactly.
    An object's reflection beyond the border, from a step of the same pipeline, is an object too.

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
        `roi_ids`.
    sliver_width
        An object that touches the patch's edge, and reaches at most this many voxels in from it,
        becomes −1 in `seg` and gets no box. One width for all axes, or one for each.
    get_rois_from_seg_flag, class_specific_seg_flag
        Either of these asks for the batch of the Medical Detection Toolkit. Its `class_target`
        counts from 0; it gets `roi_masks`, and `roi_labels` that count from 1.

    Examples
    --------
    >>> seg = np.array([[[[0, 2, 2, 0, 1], [0, 0, 0, 0, 1]]]])
    >>> step = ConvertSegToBoundingBoxCoordinates(2, ["name"], sliver_width=(0, 1))
    >>> batch = step(seg=seg, name=[["cut", "whole"]])
    >>> batch["bb_target"][0].tolist(), batch["name"][0].tolist(), batch["seg"][0, 0, 0].tolist()
    ([[0, 1, 1, 3]], ['whole'], [0, 1, 1, 0, -1])
    """

    dim: Literal[2, 3]
    roi_item_keys: tuple[str, ...] = ()
    get_rois_from_seg: bool = False
    class_specific_seg: bool = False
    _: KW_ONLY
    roi_masks: bool = False
    by_piece: bool = False
    get_rois_from_seg_flag: bool | None = None
    class_specific_seg_flag: bool | None = None
    sliver_width: Annotated[Natural | tuple[Natural, ...], Plain] = 0

    needs_copies = True

    def process(self, draft: Draft, seed: Seed) -> None:
        draft.notes_copies = True
        draft.resolve()
        draft.notes_copies = False
        if self.get_rois_from_seg_flag is None and self.class_specific_seg_flag is None:
            self._add_boxes(draft)
        else:
            self._add_boxes_for_toolkit(draft)

    def _add_boxes_for_toolkit(self, draft: Draft) -> None:
        batch, seg = draft.batch, self._checked_seg(draft)
        classes = [np.atleast_1d(own).astype(int) + 1 for own in require(batch, "class_target")]
        batch["class_targets"] = classes
        if self.get_rois_from_seg_flag:
            # All of a sample's objects have its one class.
            labels = [np.unique(own[own > 0]) for own in seg]
            shared = _shared(batch, "class_targets", list(map(len, labels)))
            replace_labels(draft, "seg", labels, np.concatenate(shared))
        flags = bool(self.get_rois_from_seg_flag), bool(self.class_specific_seg_flag)
        keys = ("class_targets", *self.roi_item_keys)
        ConvertSegToBoundingBoxCoordinates(
            self.dim, keys, *flags, roi_masks=True, sliver_width=self.sliver_width
        )._add_boxes(draft)
        batch["roi_labels"] = batch["class_target"] = batch.pop("class_targets")
        for sample, found in enumerate(batch["roi_labels"]):
            if not len(found):
                batch["roi_labels"][sample] = np.array([-1])
                batch["roi_masks"][sample] = np.zeros((1, *seg.shape[1:]), np.uint8)

    def _add_boxes(self, draft: Draft) -> None:
        batch = draft.resolve()
        if (set_aside := take_back_ids(batch)) is not None and not self.get_rois_from_seg:
            batch |= {"seg": set_aside, "seg_holds": "ids"}
        seg, copies = self._checked_seg(draft)[:, 0], batch.pop(COPIES, None)
        if "given_boxes" in batch and not self.get_rois_from_seg:
            self._add_given_boxes(draft, seg, copies)
            return
        instances, ids, values, boxes = self._without_slivers(draft, self._find(seg, copies))
        items = self._items(batch, values)
        if self.roi_masks:
            items["roi_masks"] = [
                np.equal.outer(own, labels[None]).view(np.uint8)
                for own, labels in zip(ids, instances, strict=True)
            ]
        if not self.by_piece:
            self._reduce_seg(draft, values, items, boxes)
        self._deliver(batch, items, boxes)

    def _add_given_boxes(self, draft: Draft, seg: Array, copies: Array | None) -> None:
        """Annotated boxes stand as they are, whichever of them the mask shows."""
        batch = draft.batch
        boxes, ids = batch.pop("given_boxes"), batch.pop("given_ids")
        batch["kinds"] = {key: kind for key, kind in batch["kinds"].items() if key in batch}
        found = _Found(seg, ids, ids, boxes)
        if copies is not None:
            found = _with_reflections(found, self._find(seg, copies))
        *_, values, boxes = self._without_slivers(draft, found)
        shown, shown_boxes = _find_boxes(seg)
        items = self._items(batch, values)
        if self.roi_masks:
            items["roi_masks"] = [_box_masks(own, draft.shapes("seg")[0]) for own in boxes]
        self._reduce_seg(draft, shown, self._items(batch, shown), shown_boxes)
        self._deliver(batch, items, boxes)

    def _deliver(self, batch: Batch, items: Batch, boxes: Sequence[Array]) -> None:
        batch |= items | {"bb_target": list(boxes)}
        if undeclared := [key for key in self.roi_item_keys if key not in USUAL_KINDS]:
            batch["kinds"] = dict.fromkeys(undeclared, BOX_ITEM) | batch.get("kinds", {})
        count_objects(batch)

    def _find(self, seg: Array, copies: Array | None) -> _Found:
        instances, count = seg, 1
        if copies is not None:
            count = int(copies.max()) + 1
            instances = np.where(seg > 0, seg.astype(np.int64) * count + copies[:, 0].clip(0), 0)
        values: Sequence[Array] | None = None
        if self.get_rois_from_seg or self.by_piece:
            pieces, values = zip(*map(split_components, instances), strict=True)
            instances = np.array(pieces)
        numbers, boxes = _find_boxes(instances)
        values = values or numbers
        if count > 1:
            values = [own // count for own in values]
        return _Found(instances, numbers, values, boxes)

    def _without_slivers(self, draft: Draft, found: _Found) -> _Found:
        if not self.sliver_width:
            return found
        widths, shape = per_axis(self.sliver_width, self.dim, "sliver_width"), found.instances.shape
        slivers = [find_slivers(boxes, shape[1:], widths) for boxes in found.boxes]
        ignore_objects(draft, found.instances, list(map(np.compress, slivers, found.numbers)))

        def others(arrays: Sequence[Array]) -> list[Array]:
            return [own[~is_sliver] for own, is_sliver in zip(arrays, slivers, strict=True)]

        return _Found(found.instances, *map(others, found[1:]))

    def _items(self, batch: Batch, values: Sequence[Array]) -> dict[str, list[Array]]:
        """The items of the objects found, given the value that each has in `seg`."""
        keys = list(self.roi_item_keys)
        if "roi_bins" in batch:
            keys.append("roi_bins")
        if self.get_rois_from_seg:
            others = [key for key in keys if key != "class_targets"]
            items = {key: _shared(batch, key, list(map(len, values))) for key in others}
            return items | {"class_targets": list(values)}
        if self.class_specific_seg:
            keys.append("class_targets")
        rows = [ids - 1 for ids in values]
        items = {key: _entries(batch, key, rows) for key in dict.fromkeys(keys)}
        if self.by_piece:
            items["roi_ids"] = list(values)
        return items

    def _reduce_seg(
        self, draft: Draft, values: Sequence[Array], items: Batch, boxes: Sequence[Array]
    ) -> None:
        if self.get_rois_from_seg and not self.class_specific_seg:
            classes = list(map(np.unique, values))
            replace_labels(draft, "seg", classes, np.ones(sum(map(len, classes)), int))
        elif not self.get_rois_from_seg:
            new = np.ones(sum(map(len, values)), int)
            if self.class_specific_seg:
                new = as_labels(np.concatenate(items["class_targets"]), "'class_targets'")
            replace_labels(draft, "seg", values, new, boxes)
        batch = draft.batch
        if "seg_holds" in batch or "partners" in batch:
            batch["seg_holds"] = "classes" if self.class_specific_seg else "foreground"
            if not self.class_specific_seg and "seg_scales" in batch:
                batch["seg_scales"] = [np.minimum(level, 1) for level in batch["seg_scales"]]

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


def count_objects(batch: Batch) -> None:
    """Bring a generator's `roi_counts` and `empty_samples_count` up to date with the patches."""
    if "roi_bins" not in batch or "roi_counts" not in batch:
        return
    bins = batch["roi_bins"]
    if "bb_target" not in batch:
        seg = batch.get("seg_ids", batch.get("seg"))
        if not isinstance(seg, np.ndarray) or len(seg) != len(bins):
            return
        found, _ = _find_boxes(seg[:, 0] if seg.dtype.kind in "iu" else seg[:, 0].astype("i4"))
        bins = [known[ids[ids <= len(known)] - 1] for known, ids in zip(bins, found, strict=True)]
    batch["roi_counts"] = np.bincount(np.concatenate(bins), minlength=len(batch["roi_counts"]))
    batch["empty_samples_count"] = sum(len(sample) == 0 for sample in bins)


def _with_reflections(given: _Found, shown: _Found) -> _Found:
    """A given box stands for the copy of its object that it overlaps most. Others get theirs."""
    numbers, values, boxes = [], [], []
    for sample, (ids, own) in enumerate(zip(given.values, given.boxes, strict=True)):
        overlaps = box_iou(own, shown.boxes[sample]) * (ids[:, None] == shown.values[sample])
        is_copy = np.ones(len(shown.values[sample]), bool)
        own_numbers = np.full(len(ids), IGNORE)
        for row in np.flatnonzero(overlaps.any(axis=1)):
            is_copy[overlaps[row].argmax()] = False
            own_numbers[row] = shown.numbers[sample][overlaps[row].argmax()]
        numbers.append(np.concatenate([own_numbers, shown.numbers[sample][is_copy]]))
        values.append(np.concatenate([ids, shown.values[sample][is_copy]]))
        boxes.append(np.concatenate([own, shown.boxes[sample][is_copy]]))
    return _Found(shown.instances, numbers, values, boxes)


def _box_masks(boxes: Array, shape: tuple[int, ...]) -> Array:
    """A uint8 mask `(n, 1, *shape)` that fills each box."""
    masks = np.zeros((len(boxes), 1, *shape), np.uint8)
    for mask, lower, upper in zip(masks, *corners(boxes), strict=True):
        mask[0, *map(slice, lower, upper)] = 1
    return masks


def _find_boxes(instances: Array) -> tuple[list[Array], list[Array]]:
    """The sorted ids in each sample of `(b, *spatial)`, and their boxes."""
    samples, ids, lower, upper = find_objects_in_batch(instances)
    boxes = from_corners(lower, upper)
    starts = samples.searchsorted(np.arange(len(instances) + 1)).tolist()
    parts = list(map(slice, starts, starts[1:]))
    return [ids[part] for part in parts], [boxes[part] for part in parts]


def _entries(batch: Batch, key: str, rows: Sequence[Array]) -> list[Array]:
    entries, all_values = [], require(batch, key)
    for sample, own in enumerate(rows):
        values = np.array(all_values[sample], copy=None, ndmin=1)
        try:
            entries.append(values[own])
        except IndexError:
            patient = f" (patient {batch['pid'][sample]})" if "pid" in batch else ""
            raise ValueError(
                f"'seg' of sample {sample}{patient} holds id {own.max() + 1}, but {key!r} has only "
                f"{len(values)} entries there. If 'seg' holds classes, set get_rois_from_seg=True"
            ) from None
    return entries


def _shared(batch: Batch, key: str, counts: Sequence[int]) -> list[Array]:
    entries = []
    for sample, count in enumerate(counts):
        values = np.atleast_1d(require(batch, key)[sample])
        if len(values) != 1:
            raise ValueError(
                f"with get_rois_from_seg, {key!r} needs one value per sample, not {len(values)}"
            )
        entries.append(np.repeat(values, count, axis=0))
    return entries
