"""Masks as people save them, turned into label maps."""

import numpy as np

from patchmill.utils.errors import InputError
from patchmill.utils.labels import as_labels
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted, Volume

# Tools that write masks as pictures use white for true.
WHITES = ({255}, {65535})


def instance_mask(mask: Volume) -> Volume:
    """A mask whose values are the ids of objects."""
    if mask.dtype.kind not in "iu" or mask.channel_count > 1:
        _values(mask)
    return label_map(mask)


def semantic_mask(mask: Volume, n_classes: int) -> Volume:
    """A mask whose values are classes under `n_classes`, or black and white."""
    found = _values(mask)
    highest = max(found, default=0)
    if highest < n_classes:
        return label_map(mask)
    if found in WHITES:
        return foreground(mask)
    raise InputError(
        f"it holds the label {highest}, but n_classes={n_classes}. Raise that, or set "
        "workflow='instance'"
    )


def binary_mask(mask: Volume) -> Volume:
    """A mask of black and one other level or colour, as 0 and 1."""
    if len(_values(Converted(mask, _brightest, mask.dtype, 1))) > 1:
        raise InputError("it must hold only 0 and 1, or 0 and 255")
    return foreground(mask)


def label_map(mask: Volume) -> Volume:
    """The first channel of a mask of whole numbers, in a type that torch can use."""
    dtype: type = np.int32 if mask.dtype.itemsize < 4 else np.int64
    if mask.dtype in (np.uint8, np.bool_):
        dtype = np.uint8
    return _kept_like(mask, Converted(mask, _first, dtype, 1))


def foreground(mask: Volume) -> Volume:
    """1 where a mask is not 0."""
    return _kept_like(mask, Converted(mask, _any, np.uint8, 1))


def _first(values: Array) -> Array:
    return values[:1]


def _any(values: Array) -> Array:
    return np.asarray(values.any(axis=0, keepdims=True))


def _brightest(values: Array) -> Array:
    brightest: Array = values.max(axis=0, keepdims=True)
    return brightest


def _values(mask: Volume) -> set[int]:
    """All labels but 0. Whatever cannot be a label map is refused."""
    found = set()
    for region in mask.blocks():
        values = mask.to_array(region)
        if (values[1:] != values[0]).any():
            raise InputError("its channels differ: save labels as one, or set continuous_channels")
        labels = as_labels(values[0], "it")
        found |= set(np.unique(labels[labels != 0]).tolist())
    return found


def _kept_like(mask: Volume, labels: Volume) -> Volume:
    return labels if mask.in_memory is None else Volume(labels.to_array())
