"""Images and masks that a user holds, as cases with an index of their objects."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from patchmill.readers.arrays import ArrayVolume
from patchmill.readers.case import Case
from patchmill.readers.folders import load_all
from patchmill.readers.masks import WHITES, class_values, label_map
from patchmill.readers.objects import index_objects
from patchmill.utils.axes import check_axes
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.label_scheme import MaskKind
from patchmill.utils.volume import Volume

MAX_CLASS = 2**16 - 1


def read_arrays(
    images: Any,
    masks: Any,
    axes: str,
    mask_kind: MaskKind,
    spacing: Any,
    groups: Any,
    named: Collection[int] = (),
) -> list[Case]:
    """A case for each image. `patchmill.datasets.arrays.Dataset` explains the arguments.

    `named` are the values that the user has declared to be classes.
    """
    axes = str(axes).lower()
    spatial = axes.replace("c", "", 1)
    check_axes(spatial, 2 if len(spatial) <= 2 else 3)
    if len(getattr(images, "shape", ())) == len(axes):
        raise InputError(f"images has just the axes {axes}: for one case, write [image] and [mask]")
    images = _by_id("images", images)
    pids = list(images)
    if not isinstance(spacing, Mapping) and np.ndim(spacing) < 2:
        spacing = [spacing] * len(pids)
    masks = _by_id("masks", masks, pids)
    spacing = _by_id("spacing", spacing, pids)
    groups = _by_id("groups", pids if groups is None else groups, pids)

    def read(pid: str) -> Case:
        image = _volume("its image", images[pid], axes)
        mask = _volume("its mask", masks[pid], spatial)
        if image.shape != mask.shape:
            raise InputError(f"its image has the size {image.shape}, but its mask {mask.shape}")
        blocks = map(image.to_array, image.blocks())
        if image.dtype.kind == "f" and not all(np.isfinite(block).all() for block in blocks):
            raise InputError("its image holds NaN or infinite values: replace them")
        objects = index_objects(mask, spatial, are_classes=mask_kind == "semantic")
        if mask_kind == "semantic" and objects.ids.max(initial=0) > MAX_CLASS:
            raise InputError(f"it has a class over {MAX_CLASS}: set mask_kind='instance'")
        return Case(
            pid,
            {"data": image, "seg": label_map(mask)},
            spatial,
            group=str(groups[pid]),
            spacing=_checked_spacing(spacing[pid], spatial),
            mask_kind=mask_kind,
            objects=objects,
        )

    cases = load_all(read, pids, [], "correct these arrays")
    counts = {case.volumes["data"].channel_count for case in cases}
    if len(counts) > 1:
        raise InputError(f"all images need the same number of channels, not {shortlist(counts)}")
    return _without_white(cases, named) if mask_kind == "semantic" else cases


class _Entry:
    """One index along the first axis of a chunked array, which indexing would read whole."""

    def __init__(self, array: Any, index: int) -> None:
        self._array, self._index = array, index
        self.shape, self.dtype = array.shape[1:], array.dtype
        self.chunks = array.chunks and array.chunks[1:]

    def __getitem__(self, region: tuple[Any, ...]) -> Any:
        return self._array[self._index, *region]


def _by_id(name: str, values: Any, pids: Sequence[str] | None = None) -> dict[str, Any]:
    """A dict with text for keys. A list's entries get the given ids, or else their numbers."""
    if isinstance(values, Mapping):
        found = {str(key): value for key, value in values.items()}
        if len(found) < len(values):
            raise InputError(f"two keys of {name} are the same as text: rename one")
    elif hasattr(values, "chunks"):
        return _by_id(name, [_Entry(values, n) for n in range(values.shape[0])], pids)
    elif not isinstance(values, Sequence | np.ndarray):
        raise InputError(f"{name} needs an entry for each case, as a list, a dict or one array")
    elif pids is not None and len(values) != len(pids):
        raise InputError(f"{name} has {len(values)} entries, but there are {len(pids)} images")
    else:
        found = dict(zip(pids or map(str, range(len(values))), values, strict=True))
    if pids is not None and (odd := found.keys() ^ {*pids}):
        raise InputError(
            f"images and {name} must have the same ids, but only one has {shortlist(odd)}"
        )
    return found


def _volume(name: str, array: Any, axes: str) -> Volume:
    if not hasattr(array, "shape"):
        raise InputError(f"{name} is a {type(array).__name__}, not an array")
    if len(array.shape) != len(axes) or 0 in array.shape:
        raise InputError(f"{name} has shape {array.shape}, which does not fit the axes {axes}")
    return ArrayVolume(array, axes, axes.replace("c", ""))


def _checked_spacing(spacing: Any, axes: str) -> tuple[float, ...] | None:
    if spacing is None:
        return None
    steps = tuple(np.ravel(spacing).astype(float).tolist())
    if len(steps) != len(axes) or not all(0 < step < np.inf for step in steps):
        raise InputError(f"its spacing {steps} needs a positive size for each of {axes}")
    return steps


def _without_white(cases: list[Case], named: Collection[int]) -> list[Case]:
    """A lone 255 is the foreground or is ignored, as it is in pictures."""
    found = [{0, *case.indexed_objects().ids.tolist()} for case in cases]
    *lower, highest = [0, *sorted(set[int]().union(*found))]
    if {highest} not in WHITES or highest in named or lower[-1] == highest - 1:
        return cases
    meaning = class_values(found, max(lower[-1] + 1, 2))
    if highest not in meaning.classes:
        raise InputError(
            f"{highest} lies beside the classes {shortlist(lower[2:])} in only some masks: write "
            "it as its class or as −1, or name it in class_names"
        )
    changed = []
    for case, values in zip(cases, found, strict=True):
        mask = meaning.apply(case.volumes["seg"], {-1, *values})
        objects = index_objects(mask, case.axes, True) if highest in values else case.objects
        volumes = {**case.volumes, "seg": mask}
        changed.append(dataclasses.replace(case, volumes=volumes, objects=objects))
    return changed
