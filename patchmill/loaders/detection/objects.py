"""Collections with a table of their objects, as the configured tasks see them."""

import functools
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from patchmill.engine.plan import Resampling
from patchmill.loaders.collection import Collection
from patchmill.loaders.config import LoaderConfig
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.readers.case import Objects
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.label_scheme import LabelScheme, MaskKind, class_numbers, find_partners
from patchmill.utils.types import Array, Batch
from patchmill.utils.volume import Volume

# The keys that loaders put into batches, which an observable must not replace.
_TAKEN_KEYS = {"data", "seg", "pid", "axes", "spacing", "kinds", "bb_target", "class_targets"}


class ObjectIndex(NamedTuple):
    """The objects of all cases as arrays, sorted by case and then by id."""

    starts: list[int]
    """The case at position n owns the rows from `starts[n]` up to `starts[n + 1]`."""
    boxes: Array
    items: dict[str, Array]
    first_anchors: Array
    anchor_counts: Array
    piece_sizes: Array | None
    """The voxels of each object, if objects are only the pieces of classes."""

    def rows(self, position: int) -> slice:
        """The rows of the case at a position in the data set."""
        return slice(self.starts[position], self.starts[position + 1])


class ObjectCollection(Collection):
    """Cases whose objects are indexed, so that patches can be placed on them.

    Attributes
    ----------
    annotation
        Which labelling of the cases is meant, where there are several.
    """

    cf: DetectionConfig
    padding: ClassVar[Resampling | None] = None
    annotation: str

    @abstractmethod
    def object_table(self, annotation: str) -> pd.DataFrame:
        """A row for each object with `pid`, `roi_id`, `class`, its box and its anchors."""

    @abstractmethod
    def declared_classes(self) -> dict[int, str]:
        """The classes that the data know, whatever the tasks."""

    @abstractmethod
    def channel_count(self) -> int:
        """The number of channels that the cases have."""

    def case_table(self) -> pd.DataFrame:
        """Columns that each case's objects share, indexed by `pid`."""
        return pd.DataFrame()

    def objects_are_pieces(self) -> bool:
        """Whether classes were annotated, and objects are only their connected pieces."""
        return False

    def mask_kind(self) -> MaskKind:
        """Whether classes or single objects were annotated."""
        return "semantic" if self.objects_are_pieces() else "instance"

    def declared_regions(self) -> Mapping[str, Sequence[int]]:
        """The unions of classes that the data know."""
        return {}

    def require_labels(self) -> None:
        """Refuse cases that nobody has annotated."""

    @functools.cached_property
    def labels(self) -> LabelScheme:
        cf, names = self.cf, self.class_names
        has_classes = "class" in cf.prediction_tasks and cf.class_specific_seg
        declared = self.declared_regions() if has_classes else {}
        regions = {
            name: class_numbers(members, names, "regions")
            for name, members in (declared if cf.regions is None else cf.regions).items()
        }
        if cf.region_masks and not regions:
            raise InputError("region_masks needs regions, and the data have none: set regions")
        partners = find_partners(names)
        if cf.partners is not None:
            numbers = class_numbers([c for pair in cf.partners for c in pair], names, "partners")
            partners = tuple(zip(numbers[::2], numbers[1::2], strict=True))
        return LabelScheme(self.mask_kind(), names, regions, partners)

    def describe(self, objects: pd.DataFrame) -> pd.DataFrame:
        """Derive `class` or further columns from the stored ones. Data sets override this."""
        return objects

    @property
    def class_names(self) -> dict[int, str]:  # type: ignore[override]
        """The name of each value of `class_targets`."""
        if "class" not in self.cf.prediction_tasks:
            return {1: "object"}
        return self.declared_classes() or {1: "object"}

    def objects(self, truth: str | None = None) -> pd.DataFrame:
        """A row for each object of these cases, with its `class_targets` and `rg_bin_targets`."""
        cf, table = self.cf, self.object_table(truth or self.annotation)
        table = table[table["pid"].isin(self.positions)]
        table = self.describe(table.assign(scan=table["pid"].map(self.positions)))
        table = table.sort_values("scan", kind="stable").reset_index(drop=True)
        regressed = cf.regression_columns if "regression" in cf.prediction_tasks else ()
        for column in [*cf.observables_rois, *regressed]:
            if column not in table:
                table[column] = self._from_cases(table, column)
        table["class_targets"] = table["class"] if "class" in cf.prediction_tasks else 1
        if regressed:
            values = table[list(regressed)].apply(pd.to_numeric, errors="coerce")
            if (is_unfit := ~np.isfinite(values.to_numpy(float))).any():
                cells = [
                    f"{table['pid'].iloc[row]}, object {table['roi_id'].iloc[row]}: "
                    f"{regressed[at]} is {_shown(table[regressed[at]].iloc[row])}"
                    for row, at in np.argwhere(is_unfit)[:20]
                ]
                raise InputError.listing(
                    f"regression needs a number for every object, and {is_unfit.sum()} lack one. "
                    "Correct their rows in the table",
                    cells,
                )
            means = values.to_numpy(float).mean(axis=1)
            table["rg_bin_targets"] = np.digitize(means, cf.bin_edges) + 1
        return table

    @functools.cached_property
    def index(self) -> ObjectIndex:
        """The objects, with the items that batches hold for each."""
        table, items = self.objects(), {}
        for name in self.cf.roi_items:
            if name == "regression_targets":
                items[name] = table[list(self.cf.regression_columns)].to_numpy(np.float32)
            elif name in self.cf.observables_rois:
                items[name] = _plain_array(table[name])
            else:
                items[name] = table[name].to_numpy(np.int64)
        starts = np.searchsorted(table["scan"].to_numpy(int), np.arange(len(self) + 1))
        return ObjectIndex(
            starts.tolist(),
            table.filter(BOX_COLUMNS).to_numpy(np.int64),
            items,
            table["first_anchor"].to_numpy(np.int64),
            table["anchors"].to_numpy(np.int64),
            table["voxels"].to_numpy(np.int64) if self.objects_are_pieces() else None,
        )

    def annotated(self, annotation: str) -> Self:
        """The same cases under another of their annotations."""
        changed = self._copy()
        changed.annotation = annotation
        return changed

    def strata(self, groups: Mapping[str, str]) -> dict[str, Any]:
        """Each group's rarest class, ranked from 1 for the rarest of all. The healthy get 0."""
        objects = self.objects()
        has_classes = "class" in self.cf.prediction_tasks
        classes = objects["class_targets" if has_classes else "rg_bin_targets"]
        ranks = classes.value_counts().sort_index().rank(method="first")
        rarest = classes.map(ranks).groupby(objects["pid"].map(groups)).min()
        return dict.fromkeys(groups.values(), 0) | dict(rarest.astype(int).to_dict())

    def batch_keys(self) -> Batch:
        channels, background = self.cf.channels, self.cf.plot_bg_chan
        if channels is None:
            return super().batch_keys() | {"plot_bg_chan": background}
        if background in channels:
            return super().batch_keys() | {"plot_bg_chan": channels.index(background)}
        return super().batch_keys()

    def under(self, cf: LoaderConfig) -> Self:
        assert isinstance(cf, DetectionConfig)
        self.check(cf)
        ready = super().under(cf)
        # Faults in the label scheme show now, and not in a worker.
        ready.batch_keys()
        return ready

    def check(self, cf: DetectionConfig) -> None:
        """Refuse settings that do not fit the data."""
        count = self.channel_count()
        named = {"channels": max(cf.channels or [0]), "plot_bg_chan": cf.plot_bg_chan}
        for name, channel in named.items():
            if channel >= count:
                raise InputError(
                    f"{name} names channel {channel}, but the scans have 0 to {count - 1}"
                )
        if taken := _TAKEN_KEYS & {*cf.observables_rois}:
            raise InputError(
                f"observables_rois cannot hold {shortlist(taken)}: batches use that key"
            )

    def images(self, select: Callable[[Sequence[int] | None], Volume]) -> dict[str, Volume]:
        """`data` and, if its channel is not among those, `plot_bg`, from a function of channels."""
        channels, background = self.cf.channels, self.cf.plot_bg_chan
        if channels is None or background in channels:
            return {"data": select(channels)}
        return {"data": select(channels), "plot_bg": select([background])}

    def objects_of(self, pid: str, anchors: Array, ignored_slices: Sequence[int]) -> Objects:
        """One case's rows of the index, with ids from 1 up."""
        index = self.index
        rows = index.rows(self.positions[pid])
        return Objects(
            np.arange(1, rows.stop - rows.start + 1),
            index.boxes[rows],
            {name: values[rows] for name, values in index.items.items()},
            anchors,
            index.first_anchors[rows],
            index.anchor_counts[rows],
            ignored_slices,
        )

    def _copy(self) -> Self:
        changed = super()._copy()
        vars(changed).pop("index", None)
        return changed

    def _from_cases(self, objects: pd.DataFrame, column: str) -> pd.Series:
        cases = self.case_table()
        if column in cases:
            return objects["pid"].map(cases[column])
        if len(self.object_table(self.annotation)):
            known = shortlist({*objects.columns, *cases.columns}, most=60)
            raise InputError(f"there is no column {column!r} to observe or regress, only {known}")
        return pd.Series(dtype=float)


def _plain_array(column: pd.Series) -> Array:
    if pd.api.types.is_numeric_dtype(column):
        return np.asarray(column)
    return np.array(column.fillna("").tolist(), str)


def _shown(cell: object) -> str:
    return "empty" if pd.isna(cell) else repr(str(cell))
