"""Masks as people save them, turned into label maps."""

import functools
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.labels import as_labels
from patchmill.utils.regions import Region
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted, Volume

# Tools that write masks as pictures use white for true, or for what is to be ignored.
WHITES = ({255}, {65535})

MaskValue = int | tuple[int, int, int]
"""A grey level, or a colour as red, green and blue."""

# A colour's code lies above this, so that it differs from any grey level.
_COLOURS = 2**24
# Values this far apart are grey levels that were chosen to be seen, and no class numbers.
_LEAST_GAP = 16


class ClassValues(NamedTuple):
    """What the values in semantic masks stand for."""

    classes: Mapping[int, int]
    """The class of each value that is not itself one."""
    n_classes: int
    is_complete: bool = False
    """Whether values that are not listed are wrong, however small."""

    def apply(self, mask: Volume, found: Collection[int]) -> Volume:
        """The classes of a mask from `coded`, which holds the values `found`."""
        own = range(0) if self.is_complete else range(IGNORE, self.n_classes)
        if unknown := [value for value in found if value not in self.classes and value not in own]:
            names = shortlist([value_name(value) for value in unknown], most=5)
            raise InputError(
                f"it holds {names}, which is no class under n_classes={self.n_classes}. Raise "
                "that, set mask_values or ignore_value, or set workflow='instance'"
            )
        if not self.classes:
            return label_map(mask)
        values = np.array(sorted(found))
        classes = np.array([self.classes.get(value, value) for value in values.tolist()])
        is_small = IGNORE not in (*self.classes.values(), *classes) and self.n_classes <= 256
        dtype = np.uint8 if is_small else np.int32
        look_up = functools.partial(_look_up, values, classes.astype(dtype))
        return _kept_like(mask, Converted(mask, look_up, dtype))


def class_values(
    found: Sequence[set[int]],
    n_classes: int,
    mask_values: Sequence[MaskValue] = (),
    ignore_value: MaskValue | None = None,
) -> ClassValues:
    """Decide once for all masks, given the values in each. What stays unclear is left unlisted."""
    classes = {} if ignore_value is None else {_code_of(ignore_value): IGNORE}
    if mask_values:
        classes |= {_code_of(value): label for label, value in enumerate(mask_values)}
        return ClassValues(classes, n_classes, is_complete=True)
    values = sorted(set[int]().union(*found) - {IGNORE, *classes})
    numbers = {value for value in values if 0 < value < n_classes}
    others = {value for value in values if value >= n_classes}
    if others in WHITES:
        has_numbers = [bool(own & numbers) for own in found if own & others]
        # One stray pixel must not turn all other masks' foreground into something to ignore.
        if 2 * sum(has_numbers) >= len(has_numbers):
            classes |= dict.fromkeys(others, IGNORE)
            logging.getLogger("patchmill").warning("%s in the masks is ignored", shortlist(others))
        elif not any(has_numbers) and (n_classes == 2 or not numbers):
            classes |= dict.fromkeys(others, 1)
    elif others and len(values) == n_classes and _are_display_levels(values):
        classes |= {value: label for label, value in enumerate(values)}
    return ClassValues(classes, n_classes)


def classes_as_predicted(found: Sequence[set[int]], predicted: set[int]) -> Mapping[int, int]:
    """What a data set makes of masks' values, if the predictions hold its classes instead."""
    values = sorted(set[int]().union(*found))
    if values and _are_display_levels(values):
        n_classes = len(values)
    else:
        n_classes = 1 + max({1, *values} - set[int]().union(*WHITES))
        n_classes = max(n_classes, 1 + max(predicted, default=0))
    if max(predicted, default=0) >= n_classes:
        return {}
    classes = class_values(found, n_classes).classes
    return {value: label for value, label in classes.items() if value != label}


def value_name(value: int) -> str:
    """A value of `coded` as users know it."""
    if value < _COLOURS:
        return f"the value {value}"
    return f"the colour {tuple((value - _COLOURS).to_bytes(3, 'little'))}"


def coded(mask: Volume) -> Volume:
    """One number for each pixel: its level, or a code of its colour."""
    if mask.channel_count == 1:
        return mask
    if mask.channel_count == 3 and mask.dtype == np.uint8:
        is_grey = not any(_differ(mask.to_array(region)) for region in mask.blocks())
        if not is_grey:
            return _kept_like(mask, Converted(mask, _codes, np.int32, 1))
    elif any(_differ(mask.to_array(region)) for region in mask.blocks()):
        raise InputError("its channels differ: save labels as one, or set continuous_channels")
    return _kept_like(mask, Converted(mask, _first, mask.dtype, 1))


def values_in(mask: Volume) -> set[int]:
    """The values of a mask with one channel. Fractions are refused."""
    found = set()
    for region in mask.blocks():
        labels = as_labels(mask.to_array(region), "it")
        found |= set(np.unique(labels[labels != 0]).tolist())
        if not labels.all():
            found.add(0)
    return found


def instance_mask(mask: Volume, ignore_value: MaskValue | None = None) -> Volume:
    """A mask in which each value or colour is an object."""
    mask = coded(mask)
    if mask.dtype.kind == "f":
        values_in(mask)
    if ignore_value is None:
        return label_map(mask)
    ignore = functools.partial(_ignoring, _code_of(ignore_value))
    return _kept_like(mask, Converted(mask, ignore, np.int64))


def binary_mask(mask: Volume) -> Volume:
    """A mask of black and one other level or colour, as 0 and 1."""
    if len(values_in(Converted(mask, _brightest, mask.dtype, 1)) - {0}) > 1:
        raise InputError("it must hold only 0 and 1, or 0 and 255")
    return foreground(mask)


def label_map(mask: Volume) -> Volume:
    """A mask of whole numbers, in a type that torch can use."""
    dtype: type = np.int32 if mask.dtype.itemsize < 4 else np.int64
    if mask.dtype in (np.uint8, np.bool_):
        dtype = np.uint8
    return _kept_like(mask, Converted(mask, _first, dtype, 1))


def foreground(mask: Volume) -> Volume:
    """1 where a mask is not 0."""
    return _kept_like(mask, Converted(mask, _any, np.uint8, 1))


def with_empty_slices_ignored(mask: Volume) -> Volume | None:
    """A label map in which slices without any object are −1, or None if it has no object at all."""
    is_labelled = np.zeros((*mask.shape[:-2], 1, 1), bool)
    for region in mask.blocks():
        labels = mask.to_array(region)[0]
        is_labelled[region[:-2]] |= labels.max(axis=(-2, -1), keepdims=True) > 0
    if not is_labelled.any():
        return None
    return mask if is_labelled.all() else _kept_like(mask, _PartlyLabelled(mask, is_labelled))


class _PartlyLabelled(Volume):
    def __init__(self, mask: Volume, is_labelled: Array) -> None:
        self._mask, self._is_labelled = mask, is_labelled
        self.shape, self.chunks, self.channel_count = mask.shape, mask.chunks, 1
        self.dtype = np.promote_types(mask.dtype, np.int32)

    def read(self, region: Region) -> Array:
        labels = self._mask.to_array(region).astype(self.dtype)
        return np.where(self._is_labelled[region[:-2]], labels, IGNORE)


def _are_display_levels(values: list[int]) -> bool:
    """Whether sorted values are black, and then colours or clearly different levels."""
    levels = [value for value in values if value < _COLOURS]
    return values[0] == 0 and bool((np.diff(levels) >= _LEAST_GAP).all())


def _code_of(value: MaskValue) -> int:
    if isinstance(value, int):
        return value
    return int(_codes(np.array(value, np.uint8))[0])


def _codes(colours: Array) -> Array:
    red, green, blue = colours.astype(np.int32)
    is_grey = (red == green) & (red == blue)
    codes = np.where(is_grey, red, _COLOURS + red + (green << 8) + (blue << 16))
    return np.expand_dims(codes, 0)


def _differ(values: Array) -> bool:
    return bool((values[1:] != values[0]).any())


def _look_up(values: Array, classes: Array, mask: Array) -> Array:
    return np.asarray(classes[np.searchsorted(values, mask)])


def _ignoring(code: int, mask: Array) -> Array:
    return np.where(mask == code, IGNORE, mask.astype(np.int64))


def _first(values: Array) -> Array:
    return values[:1]


def _any(values: Array) -> Array:
    return np.asarray(values.any(axis=0, keepdims=True))


def _brightest(values: Array) -> Array:
    return np.asarray(values.max(axis=0, keepdims=True))


def _kept_like(mask: Volume, labels: Volume) -> Volume:
    return labels if mask.in_memory is None else Volume(labels.to_array())
