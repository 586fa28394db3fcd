"""What the values of a mask mean."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.names import class_key
from patchmill.utils.types import Array, Batch

__all__ = ["IGNORE", "LabelScheme"]

MaskKind = Literal["semantic", "instance"]
Pairs = tuple[tuple[int, int], ...]

IGNORE = -1
"""The label of voxels that are not sampled for, get no box, and count in no metric."""

_OTHER_SIDE = {"left": "right", "right": "left", "l": "r", "r": "l", "lt": "rt", "rt": "lt"}
# The heart's left side is no mirror image of its right, but the brain has ventricles too.
_OF_THE_HEART = {"heart", "ventricle", "ventricular", "atrium", "atrial", "coronary"}
_OF_THE_BRAIN = {"lateral", "lat"}
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W_]+")


@dataclass(frozen=True)
class LabelScheme:
    """What a data set's labels mean. In every scheme, 0 is background and −1 is ignored.

    Parameters
    ----------
    mask_kind
        Whether classes were annotated ("semantic"), or single objects ("instance").
    class_names
        The name of each class, counted from 1.
    regions
        Named unions of classes, which may overlap, in the order of a network's channels.
    partners
        Pairs of classes that change places in a mirror between left and right.

    Examples
    --------
    >>> regions = {"kidney": (1, 2), "tumour": (2,)}
    >>> scheme = LabelScheme("semantic", {1: "rest of kidney", 2: "tumour"}, regions)
    >>> scheme.region_masks(np.array([0, 1, 2, -1])).tolist()
    [[0, 1, 1, -1], [0, 0, 1, -1]]
    """

    mask_kind: MaskKind = "semantic"
    class_names: Mapping[int, str] = field(default_factory=dict)
    regions: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    partners: Pairs = ()

    @classmethod
    def of(cls, batch: Batch) -> "LabelScheme":
        """The scheme that a batch carries. One that says nothing is taken to hold instances."""
        return cls(
            batch.get("mask_kind", "instance"),
            batch.get("class_names", {}),
            {name: tuple(members) for name, members in batch.get("regions", {}).items()},
            tuple((left, right) for left, right in batch.get("partners", ())),
        )

    def batch_keys(self) -> Batch:
        """The keys under which a batch carries this scheme."""
        optional = {
            "class_names": dict(self.class_names),
            "regions": dict(self.regions),
            "partners": self.partners,
        }
        return {"mask_kind": self.mask_kind} | {k: value for k, value in optional.items() if value}

    def region_masks(self, classes: Array) -> Array:
        """For each region, 1 where a map of classes lies in it, 0 elsewhere, and −1 if ignored."""
        masks = np.stack([np.isin(classes, members) for members in self.regions.values()])
        return np.where(classes < 0, np.int8(IGNORE), masks)


def class_numbers(
    classes: Sequence[int | str], class_names: Mapping[int, str], setting: str
) -> tuple[int, ...]:
    """The numbers of the classes that a setting gives by name or number."""
    known: dict[int | str, int] = {number: number for number in class_names}
    known |= {class_key(name): number for number, name in class_names.items()}
    keys = [class_key(own) if isinstance(own, str) else own for own in classes]
    if unknown := [own for own, key in zip(classes, keys, strict=True) if key not in known]:
        listed = shortlist([f"{number} {name}" for number, name in class_names.items()], 40)
        raise InputError(f"{setting} names the class {shortlist(unknown)}, but there are {listed}")
    if len({known[key] for key in keys}) < len(keys):
        raise InputError(f"{setting} names a class twice in {list(classes)}")
    return tuple(known[key] for key in keys)


def has_side(class_name: str) -> bool:
    """Whether a name says left or right."""
    return any(word.lower() in _OTHER_SIDE for word in _WORD.findall(class_name))


def find_partners(class_names: Mapping[int, str]) -> Pairs:
    """The pairs of classes whose names differ only in their side, and that mirror each other.

    >>> find_partners({1: "Kidney_L", 2: "liver", 3: "kidney R", 4: "LeftLung", 5: "right lung"})
    ((1, 3), (4, 5))
    >>> find_partners({1: "left ventricle", 2: "right ventricle"})
    ()
    >>> find_partners({1: "Left-Lateral-Ventricle", 2: "Right-Lateral-Ventricle"})
    ((1, 2),)
    """
    labels = {tuple(map(str.lower, _WORD.findall(name))): n for n, name in class_names.items()}
    pairs = []
    for words, label in labels.items():
        partner = labels.get(tuple(_OTHER_SIDE.get(word, word) for word in words), label)
        is_of_heart = _OF_THE_HEART.intersection(words) and not _OF_THE_BRAIN.intersection(words)
        if label < partner and not is_of_heart:
            pairs.append((label, partner))
    return tuple(pairs)
