"""Exchange left and right partners, wherever a batch holds classes."""

from collections.abc import Mapping, Sequence

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import kinds_of, require
from patchmill.transforms.targets.boxes import count_objects
from patchmill.transforms.targets.classes import replace_labels
from patchmill.utils.label_scheme import LabelScheme, Pairs
from patchmill.utils.types import Array, Batch

NO_SIDE = -1
"""The side axis of a sample in which none runs from side to side, such as a sagittal slice."""


def side_axes(batch: Batch, count: int) -> list[int]:
    """The spatial axis that runs between left and right in each of `count` samples."""
    if "side_axes" in batch:
        return list(np.broadcast_to(batch["side_axes"], count))
    if "orientation" not in batch:
        raise ValueError(
            "left and right partners need the axis that runs between them: give the batch an "
            "'orientation' such as 'PLS', or the mirror a swap_axis, or set swap_labels=()"
        )
    return [batch["orientation"].replace("R", "L").find("L")] * count


def exchange_partners(
    draft: Draft,
    pairs: Pairs,
    is_exchanged: Sequence[bool],
    label_key: str | None,
    keys: Sequence[str] = (),
) -> None:
    """Exchange pairs of classes in some samples: in `keys`, or else wherever there are classes."""
    if not any(is_exchanged):
        return
    exchange, batch = _Exchange(pairs, is_exchanged), draft.batch
    kinds = kinds_of(batch, label_key=label_key)
    for key in keys or _keys_with_classes(batch, label_key):
        if kinds.get(key) == "label":
            # Waiting keeps the step fused with those that follow.
            draft.after_geometry(lambda key=key: exchange.in_mask(draft, key))  # type: ignore[misc]
        else:
            batch[key] = exchange.in_items(require(batch, key))
    if keys:
        return
    if _seg_holds(batch) == "classes" and "bb_target" not in batch and "seg_ids" not in batch:
        # Until there are objects, items are looked up by the classes in `seg`.
        for key in batch.keys() & {"class_targets", "roi_bins"}:
            batch[key] = exchange.in_rows(batch[key])
    if batch.get("balance_target") == "class_targets":
        _exchange_bins(draft, pairs, is_exchanged)
    draft.after_geometry(lambda: _exchange_derived_masks(draft, exchange))


class _Exchange:
    """Pairs of values that change places in some samples."""

    def __init__(self, pairs: Pairs, is_exchanged: Sequence[bool]) -> None:
        backwards = [(second, first) for first, second in pairs]
        self.partners = dict(sorted([*pairs, *backwards]))
        self.is_exchanged = is_exchanged
        self.samples = np.flatnonzero(is_exchanged).tolist()

    def in_mask(self, draft: Draft, key: str) -> None:
        old, new = np.array([*self.partners]), np.array([*self.partners.values()])
        replacements = [new if is_exchanged else old for is_exchanged in self.is_exchanged]
        replace_labels(draft, key, [old] * len(replacements), np.concatenate(replacements))

    def in_items(self, items: Sequence[Array]) -> list[Array]:
        exchanged = [np.asarray(values, int) for values in items]
        for sample in self.samples:
            values = exchanged[sample].tolist()
            exchanged[sample] = np.array([self.partners.get(n, n) for n in values], int)
        return exchanged

    def in_rows(self, tables: Sequence[Array]) -> list[Array]:
        """Move the entries of tables in which class k has entry k − 1."""
        exchanged = list(tables)
        for sample in self.samples:
            length = max(len(tables[sample]), *self.partners)
            table = np.pad(tables[sample], (0, length - len(tables[sample])))
            exchanged[sample] = table[[self.partners.get(n + 1, n + 1) - 1 for n in range(length)]]
        return exchanged

    def in_channels(self, masks: Array, regions: Mapping[str, tuple[int, ...]]) -> Array:
        """Move the channels of masks that have one for each region."""
        members, channels = list(map(set, regions.values())), []
        for name, own in regions.items():
            mirrored = {self.partners.get(label, label) for label in own}
            if mirrored not in members:
                raise ValueError(
                    f"the region {name!r} has no partner: make regions after the mirror"
                )
            channels.append(members.index(mirrored))
        exchanged = masks.copy()
        exchanged[self.samples] = masks[self.samples][:, channels]
        return exchanged


def _seg_holds(batch: Batch) -> str:
    if "seg_holds" in batch:
        return str(batch["seg_holds"])
    is_semantic = batch.get("mask_kind") == "semantic"
    return "classes" if is_semantic or "class_targets" not in batch else "ids"


def _keys_with_classes(batch: Batch, label_key: str | None) -> list[str]:
    keys = ["class_targets"]
    if label_key is not None and _seg_holds(batch) == "classes":
        keys += [label_key, "roi_ids"]
    return [key for key in keys if batch.get(key) is not None]


def _exchange_bins(draft: Draft, pairs: Pairs, is_exchanged: Sequence[bool]) -> None:
    """A generator that balances classes numbers them by their place in `balance_values`."""
    batch = draft.batch
    bins = {value: place for place, value in enumerate(batch["balance_values"])}
    known = tuple((bins[a], bins[b]) for a, b in pairs if a in bins and b in bins)
    exchange = _Exchange(known, is_exchanged)
    if "roi_bins" in batch:
        batch["roi_bins"] = exchange.in_items(batch["roi_bins"])
    batch["forced_bin"] = np.concatenate(exchange.in_items(batch["forced_bin"].reshape(-1, 1)))
    if "bb_target" in batch:
        draft.after_geometry(lambda: count_objects(draft.batch))


def _exchange_derived_masks(draft: Draft, exchange: _Exchange) -> None:
    batch, regions = draft.batch, LabelScheme.of(draft.batch).regions
    if "region_masks" in batch:
        batch["region_masks"] = exchange.in_channels(batch["region_masks"], regions)
    if "seg_scales" not in batch or _seg_holds(batch) == "foreground":
        return
    levels = []
    for level in batch["seg_scales"]:
        if "region_masks" in batch and level.shape[1] > 1:
            levels.append(exchange.in_channels(level, regions))
        else:
            scale = Draft({"seg": level}, draft.allocate)
            exchange.in_mask(scale, "seg")
            levels.append(scale.batch["seg"])
    batch["seg_scales"] = levels
