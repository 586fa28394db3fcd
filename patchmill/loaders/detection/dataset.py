"""The scans of a store."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar, Self

import pandas as pd

from patchmill.loaders.config import LoaderConfig
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.readers.case import Case
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import digest
from patchmill.utils.label_scheme import LabelScheme, find_partners
from patchmill.utils.store.layout import SHAPE_COLUMNS
from patchmill.utils.store.reader import Store
from patchmill.utils.types import Shape

_AXES = "yxz"


class DetectionDataset(ObjectCollection):
    """The scans in `cf.data_dir`. Opening them reads tables only, and checks the files' sizes.

    Attributes
    ----------
    store
        The `Store`, with the table of scans and their arrays.
    """

    # Each open scan holds file descriptors, so the store decides how many stay open.
    keeps_cases: ClassVar[bool] = False
    orientation = "PLS"

    def __init__(
        self, cf: DetectionConfig, root: Path | None = None, labelled: bool = True
    ) -> None:
        self.store, self.annotation = Store(root or cf.data_dir, cf.stage_dir), cf.validation_truth
        scans, self._staged = self.store.scans, set[str]()
        self._patients = scans["patient"].to_dict()
        self._shapes = dict(zip(scans.index, scans[SHAPE_COLUMNS].to_numpy().tolist(), strict=True))
        super().__init__(cf, root, labelled)
        if cf.stage_dir is None:
            self.store.require(self.pids)
        self.check(cf)

    def raw(self, pid: str) -> Case:
        if self.cf.stage_dir is not None and pid not in self._staged:
            self._stage([pid])
        scan, name = self.store.open(pid), self.annotation
        return Case(
            pid,
            self.images(scan.image) | {"seg": scan.labels[name]},
            _AXES,
            group=self._patients[pid],
            spacing=scan.grid.steps,
            mask_kind="instance",
            objects=self.objects_of(pid, scan.anchors, scan.empty_slices[name]),
        )

    def shape_of(self, pid: str) -> Shape:
        return tuple(self._shapes[pid])

    def axes_of(self, pid: str) -> str:
        return _AXES

    def groups(self) -> dict[str, str]:
        return {pid: self._patients[pid] for pid in self.pids}

    def object_table(self, annotation: str) -> pd.DataFrame:
        return self.store.objects[self.store.objects["truth"] == annotation]

    def case_table(self) -> pd.DataFrame:
        return self.store.scans

    def objects_are_pieces(self) -> bool:
        return self.annotation in self.store.manifest["semantic_truths"]

    def declared_classes(self) -> dict[int, str]:
        return self.store.class_names

    @functools.cached_property
    def labels(self) -> LabelScheme:
        names = self.class_names
        if not self.objects_are_pieces():
            return LabelScheme("instance", names, partners=find_partners(names))
        declared = self.store.manifest["settings"].get("regions", {})
        regions = {name: tuple(members) for name, members in declared.items()}
        return LabelScheme("semantic", names, regions, find_partners(names))

    def channel_count(self) -> int:
        return int(self.store.scans["channels"].iloc[0])

    def fingerprint(self) -> str:
        """The store has hashed its contents already, so no voxel is read."""
        pooled = self.statistics if self.cf.pools_statistics() else None
        return digest([self.store.manifest["content"], self.pids, pooled])

    def like(self, training: Callable[[], Self]) -> Self:
        ours, theirs = training().class_names, self.class_names
        for label in sorted(ours.keys() & theirs.keys()):
            if ours[label] != theirs[label]:
                raise InputError(
                    f"class {label} is {ours[label]!r} in data_dir but {theirs[label]!r} in "
                    f"{self.root}: number the classes in both tables"
                )
        return self

    def under(self, cf: LoaderConfig) -> Self:
        """The same scans for a loader with these settings. This is when they are staged."""
        if self.cf.stage_dir is not None:
            self._stage(self.pids)
        return super().under(cf)

    def check(self, cf: DetectionConfig) -> None:
        super().check(cf)
        manifest = self.store.manifest
        if missing := {*cf.training_truths, cf.test_truth} - {*manifest["truths"]}:
            raise InputError(
                f"{self.store.root} lacks the truth {shortlist(missing)}: it was prepared as "
                f"{manifest['kind']!r}, so use that data set"
            )

    def _stage(self, pids: list[str]) -> None:
        self.store.require(pids)
        self._staged.update(pids)

    def _find_pids(self) -> list[str]:
        return list(self.store.scans.index[: self.cf.select_prototype_subset])
