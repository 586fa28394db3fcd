"""Named structures: their classes across all scans, and one label map for each scan."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from patchmill.readers.medical.dicom.annotations import Annotation, read_annotation
from patchmill.readers.medical.dicom.headers import is_annotation, is_dicom
from patchmill.readers.medical.files import nrrd_header, read_channels
from patchmill.readers.medical.grids import align_mask
from patchmill.readers.medical.images import Placement, naming_errors
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import matches_any
from patchmill.utils.names import class_key, natural_order
from patchmill.utils.types import Array


class Structure(NamedTuple):
    """One named part of a mask file."""

    name: str
    value: int | None = None
    """Its number in the file, or None if it is all that is not 0."""
    layer: int = 0


class MaskFile(NamedTuple):
    """A file of labels."""

    path: Path
    structures: list[Structure] | None = None
    """None for a label map, whose values have no names of their own."""
    annotation: Annotation | None = None

    @classmethod
    def open(cls, path: Path, name: str = "") -> "MaskFile":
        """Read a file's header. `name` is the structure that its own name promises."""
        if is_dicom(path):
            if not is_annotation(path):
                raise InputError(f"{path} is given as a mask, but is neither SEG nor RTSTRUCT")
            annotation = read_annotation(path)
            structures = [Structure(label, number) for number, label in annotation.names.items()]
            return cls(path, structures, annotation)
        segments = _slicer_segments(path)
        if name and len(segments or []) < 2:
            return cls(path, [Structure(name)])
        return cls(path, segments)


class Classes(NamedTuple):
    """The classes that structures belong to."""

    names: dict[int, str]
    by_structure: dict[str, int]
    """By `class_key`. Structures that are not wanted are missing."""

    def holds(self, structure: Structure) -> bool:
        """Whether a structure belongs to one of the classes."""
        return class_key(structure.name) in self.by_structure


def number_classes(structures: Iterable[Structure], wanted: Sequence[str] = ()) -> Classes:
    """Match structures by name, whatever its case and separators.

    `wanted` chooses and orders the classes: `liver`, or `tumour=GTV*` for all that fit a pattern.
    Without it they keep their numbers if all files agree on those, and are else sorted by name.
    """
    spellings: dict[str, str] = {}
    values = defaultdict(set)
    for structure in sorted(structures, key=lambda structure: structure.name):
        spellings.setdefault(class_key(structure.name), structure.name)
        values[class_key(structure.name)].add(structure.value or 0)
    if not wanted:
        numbers = {key: min(found) for key, found in values.items() if len(found) == 1}
        if len({*numbers.values()} - {0}) < len(values):
            numbers = {key: n for n, key in enumerate(sorted(values, key=natural_order), start=1)}
        return Classes(dict(sorted((n, spellings[key]) for key, n in numbers.items())), numbers)

    by_name: dict[str, int] = {}
    numbers = {}
    for entry in wanted:
        name, _, pattern = entry.partition("=")
        fitting = [key for key in spellings if matches_any(key, class_key(pattern or name))]
        if not fitting:
            known = shortlist(spellings.values(), 40)
            raise InputError(f"no structure is called {pattern or name!r}. There are {known}")
        number = by_name.setdefault(name, len(by_name) + 1)
        numbers = dict.fromkeys(fitting, number) | numbers
    return Classes({number: name for name, number in by_name.items()}, numbers)


def read_label_map(path: Path, scan: Placement, notes: list[str]) -> Array:
    """A file's labels (z, y, x) on a scan's grid."""
    mask, *others = read_channels(path, as_labels=True)
    if others:
        raise InputError(f"{path} has {1 + len(others)} channels: merge them to one label map")
    return align_mask(mask, scan, str(path), notes)


def read_structures(
    path: Path, structures: Collection[Structure], scan: Placement, notes: list[str]
) -> Iterator[tuple[Structure, Array]]:
    """Each of these structures of a file that is not DICOM, with its mask on a scan's grid."""
    layers = read_channels(path, as_labels=True)
    # That is how Slicer saves segments that are all empty.
    if layers[0].values.size == 1:
        return
    if len(layers) > 1 and not _slicer_segments(path):
        raise InputError(f"{path} has {len(layers)} channels, so it is no single structure")
    for layer in sorted({structure.layer for structure in structures}):
        if not 0 <= layer < len(layers):
            raise InputError(f"{path} lacks the layer {layer} that it lists: save it again")
        labels = align_mask(layers[layer], scan, str(path), notes)
        for structure in structures:
            if structure.layer == layer:
                yield structure, _mask_of(structure, labels, path)


def merge_structures(
    masks: Iterable[tuple[int, Array]], scan: Placement, names: Mapping[int, str], notes: list[str]
) -> tuple[Array, Counter[tuple[int, int]]]:
    """One label map from labels and their masks. Where they overlap, the smaller lies on top.

    With it come the voxels that one label takes from another, and that each has of its own.
    """
    # Voxels first hold the index of their structure, since one class may have several.
    owners = np.zeros(scan.grid.size[::-1], np.uint8)
    labels, sizes = [0], [np.inf]
    overlaps = Counter[tuple[int, int]]()
    for label, mask in masks:
        index, size = len(labels), int(np.count_nonzero(mask))
        owners = owners.astype(np.min_scalar_type(index), copy=False)
        labels.append(label)
        sizes.append(size)
        # Of two equally large ones, the higher label wins, in whichever order they come.
        yields = np.greater(sizes, size) | (np.equal(sizes, size) & np.less(labels, label))
        for z in np.flatnonzero(mask.any(axis=(1, 2))):
            inside = mask[z].astype(bool, copy=False)
            present = owners[z][inside]
            owners[z][inside] = np.where(yields[present], index, present)
            for other, count in enumerate(np.bincount(present[present > 0]).tolist()):
                if count and labels[other] != label:
                    pair = (label, labels[other]) if yields[other] else (labels[other], label)
                    overlaps[pair] += count
    if overlaps:
        pairs = [
            f"{names.get(top, top)} takes {count:,} voxels from {names.get(below, below)}"
            for (top, below), count in overlaps.items()
        ]
        notes.append(f"structures overlap, and the smaller lies on top: {shortlist(pairs, 5)}")
    table = np.array(labels, np.min_scalar_type(max(labels)))
    merged = owners if owners.dtype == table.dtype else np.empty(owners.shape, table.dtype)
    for plane, out in zip(owners, merged, strict=True):
        counts = np.bincount(plane[plane > 0]).tolist()
        for label, count in zip(labels, counts, strict=False):
            overlaps[label, label] += count
        out[...] = table[plane]
    return merged, +overlaps


def _mask_of(structure: Structure, labels: Array, path: Path) -> Array:
    if structure.value is not None:
        return np.asarray(labels == structure.value)
    inside: Array = labels != 0
    found = labels[inside]
    if len(found) and (found.min() != found.max() or found[0] < 0):
        raise InputError(
            f"{path} holds the values {shortlist(np.unique(found).tolist())}, so it is no single "
            "structure. If it is a label map, give --labels a pattern without {class}"
        )
    return inside


def _slicer_segments(path: Path) -> list[Structure] | None:
    """Older files have a layer for each segment, and list neither values nor layers."""
    header, segments = nrrd_header(path), []
    with naming_errors(path):
        for field, name in header.items():
            if found := re.fullmatch(r"Segment(\d+)_Name", field):
                value = header.get(f"Segment{found[1]}_LabelValue")
                layer = header.get(f"Segment{found[1]}_Layer") or ("0" if value else found[1])
                segments.append(Structure(name, int(value) if value else None, int(layer)))
    is_slicers = any(field.startswith("Segmentation_") for field in header)
    is_empty = is_slicers and max(header.get("sizes", [1])) == 1
    return segments if segments or is_empty else None
