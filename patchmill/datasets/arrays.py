"""Your own arrays, memory maps, Zarr or HDF5 arrays, read where they are."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import model_validator

from patchmill.datasets.detection import testing_generator, train_generators
from patchmill.datasets.volumes.config import gentle_warp
from patchmill.loaders import BatchGenerator, DetectionConfig, PatientBatchIterator
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.readers.array_cases import read_arrays
from patchmill.readers.case import Case
from patchmill.transforms import ConvertSegToBoundingBoxCoordinates, Transform
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.config import refuse_any
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.label_scheme import MaskKind
from patchmill.utils.store.layout import DEFAULT_TRUTH
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted

__all__ = [
    "BatchGenerator",
    "Config",
    "Dataset",
    "PatientBatchIterator",
    "testing_generator",
    "train_generators",
]


class Config(DetectionConfig):
    """The settings of `volumes`, without those that name folders of data.

    Examples
    --------
    >>> Config(patch_size=(32, 32), mask_kind="instance").create_bounding_box_targets
    True
    """

    data_dir: Path = Path("the arrays")
    test_part: bool = False
    mask_kind: MaskKind = "semantic"
    """Whether the values of masks are classes, or the ids of objects."""
    create_bounding_box_targets: bool = False

    def default_da_kwargs(self) -> dict[str, Any]:
        # Nothing says whether the classes have a side, so a mirror could falsify them.
        return super().default_da_kwargs() | gentle_warp(self) | {"mirror": False}

    def box_step(self) -> Transform | None:
        if self.mask_kind == "instance":
            return super().box_step()
        if self.create_bounding_box_targets:
            return ConvertSegToBoundingBoxCoordinates(
                self.dim,
                self.roi_items,
                by_piece=True,
                roi_masks=self.roi_masks,
                sliver_width=self.sliver_width,
            )
        return None

    @model_validator(mode="before")
    @classmethod
    def _box_instances(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("mask_kind") == "instance":
            return {"create_bounding_box_targets": True} | values
        return values

    @model_validator(mode="after")
    def _check_arrays(self) -> Self:
        folders = {"data_dir", "val_data_dir", "test_data_dir", "stage_dir"} & self.model_fields_set
        refuse_any(
            {
                "swap_labels needs the swap_axis that runs between left and right": (
                    self.da_kwargs.get("swap_labels") and "swap_axis" not in self.da_kwargs
                ),
                f"arrays have no {shortlist(folders)}: make a Dataset of each set": folders,
                "objects with values of their own, and class_specific_seg=False, need "
                "mask_kind='instance'": self.mask_kind == "semantic"
                and (self.roi_items != ("class_targets",) or not self.class_specific_seg),
            }
        )
        return self


class Dataset(ObjectCollection):
    """Images and masks that you hold. Opening reads each mask once, block by block.

    Parameters
    ----------
    cf
        The settings. Its `mask_kind` says whether masks hold classes or the ids of objects.
    images, masks
        Lists, or dicts by the cases' ids, of anything that can be sliced like a NumPy array. In a
        mask, 0 is background and −1 is ignored.
    axes
        The images' axes in order, with "c" for channels: "zyx", "czyx" or "yxc", for instance.
        Masks have the same without "c". `cf.patch_size` and all batches keep this order.
    spacing
        The size of a voxel along each spatial axis: one for all cases, or a list or dict of them.
    groups
        Each case's person or movie, which no split divides.
    class_names
        The names of the classes 1, 2 and so on, as a list or a dict by number.
    objects
        For instance masks, a table with `pid`, `roi_id` and `class`, and any columns to regress
        or observe. Without one, all objects have class 1.

    Examples
    --------
    >>> mask = np.pad(np.ones((4, 4), int), 6)
    >>> cf = Config(patch_size=(8, 8))
    >>> dataset = Dataset(cf, [mask * 0.5], [mask], "yx", class_names=["cell"])
    >>> next(BatchGenerator(cf, dataset))["class_names"]
    {1: 'cell'}
    """

    cf: Config

    def __init__(
        self,
        cf: Config,
        images: Any,
        masks: Any,
        axes: str,
        *,
        spacing: Any = None,
        groups: Any = None,
        class_names: Mapping[int, str] | Sequence[str] = (),
        objects: pd.DataFrame | None = None,
    ) -> None:
        names = _numbered(class_names)
        self._given = read_arrays(images, masks, axes, cf.mask_kind, spacing, groups, names)
        if self._given and cf.dim > len(self._given[0].axes):
            raise InputError(f"patch_size={cf.patch_size} has more axes than axes={axes!r}")
        self.annotation = DEFAULT_TRUTH
        super().__init__(cf)
        self.check(cf)
        if objects is not None and "class" in objects:
            objects, names = _with_class_numbers(objects, names)
        self._table = self._tabulate(objects)
        found = {label: f"class {label}" for label in sorted(set(self._table["class"].tolist()))}
        if names and (unnamed := found.keys() - names.keys()):
            raise InputError(f"class_names lacks {shortlist(unnamed)}, which the masks hold")
        self._class_names = names or found

    def read(self) -> Iterable[Case]:
        return self._given[: self.cf.select_prototype_subset]

    def raw(self, pid: str) -> Case:
        case = super().raw(pid)
        if self.cf.channels is None:
            return case
        image = case.volumes["data"]
        volumes = self.images(lambda channels: image.select(channels or ()))
        return dataclasses.replace(case, volumes=volumes | {"seg": case.volumes["seg"]})

    def finish(self, case: Case) -> Case:
        cf, found = self.cf, case.indexed_objects()
        objects = self.objects_of(case.id, found.anchors, found.ignored_slices)
        mask = case.volumes["seg"]
        if cf.mask_kind == "semantic":
            items = objects.items if cf.create_bounding_box_targets else {}
            objects = objects._replace(ids=found.ids, items=items)
        elif not np.array_equal(found.ids, objects.ids):
            mask = Converted(mask, functools.partial(_renumbered, found.ids), mask.dtype)
        return dataclasses.replace(case, volumes={**case.volumes, "seg": mask}, objects=objects)

    def object_table(self, annotation: str) -> pd.DataFrame:
        return self._table

    def declared_classes(self) -> dict[int, str]:
        return self._class_names

    def mask_kind(self) -> MaskKind:
        return self.cf.mask_kind

    def channel_count(self) -> int:
        return self._given[0].volumes["data"].channel_count

    def _tabulate(self, given: pd.DataFrame | None) -> pd.DataFrame:
        """The table of objects. Its box columns follow the arrays' axes, as `bb_target` does."""
        found = [self.raw(pid).indexed_objects() for pid in self.pids]
        boxes = np.concatenate([objects.boxes for objects in found])
        table = pd.DataFrame(boxes, columns=BOX_COLUMNS[: boxes.shape[1]]).assign(
            pid=np.repeat(self.pids, [len(objects.ids) for objects in found]),
            roi_id=np.concatenate([objects.ids for objects in found]),
            first_anchor=np.concatenate([objects.first_anchors for objects in found]),
            anchors=np.concatenate([objects.anchor_counts for objects in found]),
        )
        if self.cf.mask_kind == "semantic":
            if given is not None:
                raise InputError("objects describes instances, so set mask_kind='instance'")
            return table.assign(**{"class": table["roi_id"]})
        return table.assign(**{"class": 1}) if given is None else _joined(table, given)


def _numbered(names: Mapping[int, str] | Sequence[str]) -> dict[int, str]:
    if isinstance(names, Mapping):
        return {label: name for label, name in names.items() if label > 0}
    listed = list(names)
    if listed and listed[0].lower() == "background":
        del listed[0]
    return dict(enumerate(listed, start=1))


def _with_class_numbers(
    objects: pd.DataFrame, names: dict[int, str]
) -> tuple[pd.DataFrame, dict[int, str]]:
    """Classes that are given by name get their numbers, by default in alphabetical order."""
    if pd.api.types.is_numeric_dtype(objects["class"]):
        return objects, names
    names = names or dict(enumerate(sorted(objects["class"].dropna().unique()), start=1))
    numbers = objects["class"].map({name: label for label, name in names.items()})
    return objects.assign(**{"class": numbers}), names


def _renumbered(ids: Array, labels: Array) -> Array:
    """Sparse ids as 1, 2, 3 and so on."""
    renumbered = labels.copy()
    renumbered[labels > 0] = np.searchsorted(ids, labels[labels > 0]) + 1
    return renumbered


def _joined(table: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
    keys = ["pid", "roi_id"]
    if missing := {*keys} - {*given.columns}:
        raise InputError(f"objects lacks the column {shortlist(missing)}")
    given = given.astype({"pid": str}).drop(columns=table.columns.drop(keys), errors="ignore")
    if "class" not in given:
        given = given.assign(**{"class": 1})
    if given.duplicated(keys).any():
        pid, roi_id = given[given.duplicated(keys)][keys].iloc[0]
        raise InputError(f"objects lists roi_id {roi_id} of case {pid!r} twice")
    joined = table.merge(given, "left", keys)
    classes = pd.to_numeric(joined["class"], errors="coerce")
    if (is_unfit := ~(classes >= 1) | (classes % 1 > 0)).any():
        pid, roi_id = joined[is_unfit][keys].iloc[0]
        raise InputError(f"objects gives no known class for roi_id {roi_id} of case {pid!r}")
    return joined.assign(**{"class": classes.astype(int)})
