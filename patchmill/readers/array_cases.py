"""Images and masks that a user holds, as cases with an index of their objects."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from patchmill.readers.arrays import ArrayVolume
from patchmill.readers.case import Case, MaskKind
from patchmill.readers.folders import load_all
from patchmill.readers.masks import WHITES, foreground, label_map
from patchmill.readers.objects import index_objects
from patchmill.utils.axes import check_axes
from patchmill.utils.errors import InputError, some
from patchmill.utils.volume import Volume

MAX_CLASS = 2**16 - 1


def read_arrays(
    images: Any, masks: Any, axes: str, mask_kind: MaskKind, spacing: Any, groups: Any
) -> list[Case]:
    """A case for each image. `patchmill.datasets.arrays.Dataset` explains the arguments."""
    axes = str(axes).lower()
    spatial = axes.replace("c", "", 1)
    check_axes(spatial, 2 if len(spatial) <= 2 else 3)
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
        raise InputError(f"all images need the same number of channels, not {some(counts)}")
    labels = {label for case in cases for label in case.indexed_objects().ids.tolist()}
    if mask_kind == "semantic" and labels in WHITES:
        return [_as_one_class(case) for case in cases]
    return cases


def _by_id(name: str, values: Any, pids: Sequence[str] | None = None) -> dict[str, Any]:
    """A dict with text for keys. A list's entries get the given ids, or else their numbers."""
    if isinstance(values, Mapping):
        found = {str(key): value for key, value in values.items()}
    elif not isinstance(values, Sequence | np.ndarray):
        raise InputError(f"{name} must be a list or a dict, with an entry for each case")
    elif pids is not None and len(values) != len(pids):
        raise InputError(f"{name} has {len(values)} entries, but there are {len(pids)} images")
    else:
        found = dict(zip(pids or map(str, range(len(values))), values, strict=True))
    if pids is not None and (odd := found.keys() ^ {*pids}):
        raise InputError(f"images and {name} must have the same ids, but only one has {some(odd)}")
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


def _as_one_class(case: Case) -> Case:
    objects = case.indexed_objects()
    return dataclasses.replace(
        case,
        volumes={**case.volumes, "seg": foreground(case.volumes["seg"])},
        objects=objects._replace(ids=np.ones_like(objects.ids)),
    )
