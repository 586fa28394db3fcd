"""The scans of a store, with their objects as the configured tasks see them."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from patchmill.loaders.detection.config import DetectionConfig
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.errors import InputError, some
from patchmill.utils.files import digest
from patchmill.utils.store.reader import Store
from patchmill.utils.types import Array

# The keys that loaders put into batches, which an observable must not replace.
_TAKEN_KEYS = {"data", "seg", "pid", "spacing", "kinds", "bb_target", "class_targets"}


class ObjectIndex(NamedTuple):
    """One truth's objects as arrays, sorted by scan and then by id."""

    starts: list[int]
    """Scan s owns the rows from `starts[s]` up to `starts[s + 1]`."""
    boxes: Array
    items: dict[str, Array]
    first_anchor: Array
    anchors: Array

    def rows(self, scan: int) -> slice:
        """The rows of the scan at a position in the data set."""
        return slice(self.starts[scan], self.starts[scan + 1])


class DetectionDataset:
    """The scans in `cf.data_dir`. Opening them reads tables only, and checks the files' sizes.

    Attributes
    ----------
    pids
        The scans' ids, in order.
    store
        The `Store`, with the table of scans and their arrays.
    """

    def __init__(self, cf: DetectionConfig) -> None:
        self.cf, self.store = cf, Store(cf.data_dir, cf.stage_dir)
        self.pids: list[str] = self.store.scans.index.tolist()[: cf.select_prototype_subset]
        if cf.stage_dir is None:
            self.store.require(self.pids)
        self._check_settings()

    def __len__(self) -> int:
        return len(self.pids)

    def __iter__(self) -> Iterator[str]:
        return iter(self.pids)

    def __getitem__(self, pid: str) -> dict[str, Any]:
        """A whole scan: `data`, the instance mask `seg`, `spacing` and the ROI items."""
        alone = self.subset([pid]).under(self.cf)
        scan, truth = self.store.open(pid), self.cf.validation_truth
        return {
            "pid": pid,
            "data": scan.image(self.cf.channels).to_array(),
            "seg": scan.labels[truth].to_array(),
            "spacing": np.array(scan.grid.steps),
            **alone.index(truth).items,
        }

    def subset(self, pids: Iterable[str]) -> Self:
        """The same data set with only these scans."""
        chosen = copy.copy(self)
        chosen.pids = list(pids)
        if unknown := {pid for pid in chosen.pids if pid not in self.store.scans.index}:
            raise InputError(f"{self.store.root} has no scan {some(unknown)}")
        if len(set(chosen.pids)) < len(chosen.pids):
            raise InputError("a subset must list each scan once")
        return chosen

    def under(self, cf: DetectionConfig) -> Self:
        """The same scans for a loader with these settings. This is when they are staged."""
        if self.cf.stage_dir is not None:
            self.store.require(self.pids)
        changed = copy.copy(self)
        changed.cf = cf
        changed._check_settings()
        return changed

    @property
    def class_names(self) -> dict[int, str]:
        """The name of each value of `class_targets`."""
        if "class" not in self.cf.prediction_tasks:
            return {1: "object"}
        return self.declared_classes() or {1: "object"}

    def declared_classes(self) -> dict[int, str]:
        """The classes that the data know, whatever the tasks."""
        return self.store.class_names

    def describe(self, objects: pd.DataFrame) -> pd.DataFrame:
        """Derive `class` or further columns from the store's. Data sets override this."""
        return objects

    def objects(self, truth: str | None = None) -> pd.DataFrame:
        """A row for each object of these scans, with its `class_targets` and `rg_bin_targets`."""
        cf, table = self.cf, self.store.objects
        order = {pid: position for position, pid in enumerate(self.pids)}
        table = table[(table["truth"] == (truth or cf.validation_truth)) & table["pid"].isin(order)]
        table = self.describe(table.assign(scan=table["pid"].map(order)))
        table = table.sort_values("scan", kind="stable").reset_index(drop=True)
        has_regression = "regression" in cf.prediction_tasks
        for column in [*cf.observables_rois, *(cf.regression_columns if has_regression else ())]:
            if column not in table:
                table[column] = self._from_scans(table, column)
        table["class_targets"] = table["class"] if "class" in cf.prediction_tasks else 1
        if has_regression:
            values = table[list(cf.regression_columns)].apply(pd.to_numeric, errors="coerce")
            if (lacking := values.isna().any(axis=1)).any():
                raise InputError(
                    f"regression needs a number in {some(cf.regression_columns)} for every object, "
                    f"but there is none in {some(set(table['pid'][lacking]))}"
                )
            table["rg_bin_targets"] = (
                np.digitize(values.to_numpy(float).mean(axis=1), cf.bin_edges) + 1
            )
        return table

    def index(self, truth: str) -> ObjectIndex:
        """What sampling needs to know about a truth's objects."""
        table, items = self.objects(truth), {}
        for name in self.cf.roi_items:
            if name == "regression_targets":
                items[name] = table[list(self.cf.regression_columns)].to_numpy(np.float32)
            elif name in self.cf.observables_rois:
                items[name] = _plain_array(table[name])
            else:
                items[name] = table[name].to_numpy(np.int64)
        starts = np.searchsorted(table["scan"].to_numpy(int), np.arange(len(self) + 1)).tolist()
        columns = (table[names].to_numpy(np.int64) for names in ("first_anchor", "anchors"))
        return ObjectIndex(starts, table[BOX_COLUMNS].to_numpy(np.int64), items, *columns)

    def identity(self) -> str:
        """A hash of the scans' contents, wherever they are stored."""
        return digest([self.store.manifest["content"], self.pids])

    def _from_scans(self, objects: pd.DataFrame, column: str) -> pd.Series:
        """Objects share the attributes of their scan."""
        if column in self.store.scans:
            return objects["pid"].map(self.store.scans[column])
        if len(self.store.objects):
            known = some({*objects.columns, *self.store.scans.columns}, most=60)
            raise InputError(f"there is no column {column!r} to observe or regress, only {known}")
        return pd.Series(dtype=float)

    def _check_settings(self) -> None:
        cf, manifest = self.cf, self.store.manifest
        count = int(self.store.scans["channels"].iloc[0])
        for name, channel in (
            ("channels", max(cf.channels or [0])),
            ("plot_bg_chan", cf.plot_bg_chan),
        ):
            if channel >= count:
                raise InputError(
                    f"{name} names channel {channel}, but the scans have 0 to {count - 1}"
                )
        if missing := {*cf.training_truths, cf.test_truth} - {*manifest["truths"]}:
            raise InputError(
                f"{self.store.root} lacks the truth {some(missing)}: it was prepared as "
                f"{manifest['kind']!r}, so use that data set"
            )
        if taken := _TAKEN_KEYS & {*cf.observables_rois}:
            raise InputError(f"observables_rois cannot hold {some(taken)}: batches use that key")


def _plain_array(column: pd.Series) -> Array:
    if pd.api.types.is_numeric_dtype(column):
        return np.asarray(column)
    return np.array(column.fillna("").tolist(), str)
