"""What each key of a batch holds, and so what transforms do to it.

A batch declares its extra keys under `"kinds"`, as in `{"t2": "image", "tips": "points"}`.
Nothing is guessed: an undeclared key passes through.
"""

from typing import Any

from patchmill.utils.types import Batch

ARRAY_KINDS = ("image", "label", "continuous", "weight")
OBJECT_KINDS = ("boxes", "points")
ITEM_OF = "item of "
"""With a key appended: a value for each of that key's boxes or points, dropped along with them."""

COPIES = "seg_copies"
"""The key that tells a mask's reflections from the original, on the way to the box step."""

BOX_ITEM = ITEM_OF + "bb_target"
_USUAL_BOX_ITEMS = (
    "class_targets",
    "regression_targets",
    "rg_bin_targets",
    "roi_masks",
    "roi_ids",
    "roi_bins",
)
USUAL_KINDS = {"bb_target": "boxes"} | dict.fromkeys(_USUAL_BOX_ITEMS, BOX_ITEM)


def require(batch: Batch, key: str) -> Any:
    """The value of a key that a step cannot do without."""
    if batch.get(key) is None:
        raise KeyError(f"the batch has no {key!r}; its keys are {', '.join(map(repr, batch))}")
    return batch[key]


def moves_all(batch: Batch, data_key: str) -> bool:
    """Declared keys belong to "data", so a step aimed at a second image leaves them alone."""
    return data_key == "data" or "data" not in batch


def kinds_of(batch: Batch, data_key: str = "data", label_key: str | None = "seg") -> dict[str, str]:
    """The kinds of the keys that go with `data_key`, which comes first."""
    kinds = {data_key: "image"}
    if label_key is not None:
        kinds[label_key] = "label"
    if label_key == "seg" and COPIES in batch:
        kinds[COPIES] = "label"
    if moves_all(batch, data_key):
        if "bb_target" in batch:
            kinds |= USUAL_KINDS
        if declared := batch.get("kinds"):
            kinds |= _checked(declared)
    present = {}
    for key, kind in kinds.items():
        owner = kind.removeprefix(ITEM_OF)
        has_owner = owner == kind or (owner in kinds and batch.get(owner) is not None)
        if has_owner and batch.get(key) is not None:
            present[key] = kind
    return present


def image_keys(batch: Batch, data_key: str) -> list[str]:
    """`data_key`, which the batch must have, and the further images that go with it."""
    require(batch, data_key)
    if not batch.get("kinds"):
        return [data_key]
    return [key for key, kind in kinds_of(batch, data_key).items() if kind == "image"]


def declare(batch: Batch, **kinds: str) -> None:
    """Add to the batch's `kinds`, in a new dict since the old one may be the caller's."""
    batch["kinds"] = (batch.get("kinds") or {}) | kinds


def _checked(declared: dict[str, str]) -> dict[str, str]:
    for key, kind in declared.items():
        if kind not in ARRAY_KINDS + OBJECT_KINDS and not str(kind).startswith(ITEM_OF):
            known = ", ".join(ARRAY_KINDS + OBJECT_KINDS)
            raise ValueError(f"kinds[{key!r}] is {kind!r}: use {known} or '{ITEM_OF}KEY'")
    return declared
