"""The scans of a store."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Self
from weakref import WeakKeyDictionary

import pandas as pd

from patchmill.loaders.config import LoaderConfig
from patchmill.loaders.detection.config import DetectionConfig
from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.readers.case import Case
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import digest
from patchmill.utils.label_scheme import find_partners
from patchmill.utils.store.layout import SHAPE_COLUMNS
from patchmill.utils.store.plan import ORIENTATIONS, PreparationPlan
from patchmill.utils.store.preprocessing import PLAN_FILE, Preprocessed, read_preprocessing
from patchmill.utils.store.reader import Store, StoredScan
from patchmill.utils.types import Shape

_AXES = "yxz"
# Z-scores stay far below this, and windows in Hounsfield units reach beyond it.
_MOST_NORMALISED = 30
# A case is kept for as long as both its scan is open and its data set lives.
_OPEN_CASES: WeakKeyDictionary[StoredScan, WeakKeyDictionary[ObjectCollection, Case]] = (
    WeakKeyDictionary()
)


class DetectionDataset(ObjectCollection):
    """The scans in `cf.data_dir`. Opening them reads tables only, and checks the files' sizes.

    Parameters
    ----------
    cf
        The settings.
    root
        The store to read, if not `cf.data_dir`.
    labelled
        Has no effect, since a store knows which of its scans have labels.

    Attributes
    ----------
    store
        The `Store`, with the table of scans and their arrays.

    Examples
    --------
    >>> from patchmill.datasets import toy
    >>> store = toy.prepare("store", n_train=5, n_test=2, shape=(32, 32, 4))
    >>> cf = toy.Config(data_dir="store", patch_size=(16, 16), batch_size=4, n_workers=0)
    >>> scan = DetectionDataset(cf)["train_0000"]
    >>> scan.axes, scan["data"].shape
    ('yxz', (1, 32, 32, 4))
    """

    # Each open scan holds file descriptors, so the store decides how many stay open.
    keeps_cases: ClassVar[bool] = False

    def __init__(
        self, cf: DetectionConfig, root: Path | None = None, labelled: bool = True
    ) -> None:
        self.store = Store(root or cf.data_dir, cf.stage_dir)
        self.annotation = cf.validation_truth
        scans = self.store.scans
        self._patients = scans["patient"].to_dict()
        self._shapes = dict(zip(scans.index, scans[SHAPE_COLUMNS].to_numpy().tolist(), strict=True))
        self._class_names = self.store.class_names
        self._unlabelled = set[str](self.store.manifest["unlabelled"])
        self.orientation = self._find_orientation(cf)
        super().__init__(cf, root, labelled)
        if root is None and (trained := self._saved_preprocessing()):
            remedy = f"prepare it with --like {cf.exp_dir}, or use a new exp_dir"
            self._refuse_other_plan(trained.plan, remedy)
        if cf.stage_dir is None:
            self.store.require(self.pids)
        self.check(cf)

    def __getitem__(self, pid: str) -> Case:
        if pid not in self:
            return super().__getitem__(pid)
        scan = self.store.open(pid)
        if scan not in _OPEN_CASES:
            _OPEN_CASES[scan] = WeakKeyDictionary()
        cases = _OPEN_CASES[scan]
        if self not in cases:
            cases[self] = super().__getitem__(pid)
        return cases[self]

    def raw(self, pid: str) -> Case:
        scan, name = self.store.open(pid), self.annotation
        volumes, objects = self.images(scan.image), None
        if pid not in self._unlabelled:
            volumes["seg"] = scan.labels[name]
            objects = self.objects_of(pid, scan.anchors, scan.ignored_slices[name])
            if name in self.store.manifest["truths_of_boxes"]:
                objects = objects._replace(are_boxes=True)
        return Case(
            pid,
            volumes,
            _AXES,
            group=self._patients[pid],
            spacing=scan.grid.steps,
            mask_kind="instance",
            objects=objects,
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
        return self._class_names

    def declared_regions(self) -> Mapping[str, Sequence[int]]:
        regions: dict[str, list[int]] = self.store.manifest["settings"].get("regions", {})
        return regions

    def require_labels(self) -> None:
        if unlabelled := self._unlabelled.intersection(self.pids):
            raise InputError(
                f"{shortlist(unlabelled)} in {self.root} were prepared without labels: use them as "
                "test_data_dir, or prepare them again with their masks"
            )

    def channel_count(self) -> int:
        return int(self.store.scans["channels"].iloc[0])

    def fingerprint(self) -> str:
        """The store has hashed its contents already, so no voxel is read."""
        pooled = self.statistics if self.cf.pools_statistics() else None
        return digest([self.store.manifest["content"], self.pids, pooled])

    def like(self, training: Callable[[], Self]) -> Self:
        """Refuse another preprocessing or numbering than the training data's."""
        trained = self._saved_preprocessing()
        follows_another = "like" in self.store.manifest["settings"]
        plan: PreparationPlan | None
        if trained is not None:
            plan, names = trained.plan, trained.class_names
        elif follows_another and not self.cf.data_dir.exists():
            return self
        else:
            plan, names = training().store.plan, training().store.class_names
        model = self.cf.data_dir if trained is None else self.cf.exp_dir
        self._refuse_other_plan(plan, f"prepare it with --like {model}")
        for label in sorted(names.keys() & self._class_names.keys()):
            if names[label] != self._class_names[label]:
                raise InputError(
                    f"class {label} is {names[label]!r} in training but "
                    f"{self._class_names[label]!r} in {self.root}: prepare that with --like "
                    f"{model}, or number the classes in both tables"
                )
        changed = self._copy()
        changed._class_names = dict(sorted((self._class_names | names).items()))
        return changed

    def save_preprocessing(self) -> None:
        """Keep the plan and the classes in `exp_dir`, for scans that are prepared later."""
        preprocessing = Preprocessed.of(self.store.manifest)
        if self.cf.exp_dir is not None and preprocessing is not None:
            preprocessing.save(self.cf.exp_dir)

    def under(self, cf: LoaderConfig) -> Self:
        """The same scans for a loader with these settings. This is when they are staged."""
        if self.cf.stage_dir is not None:
            self.store.require(self.pids)
        return super().under(cf)

    def check(self, cf: DetectionConfig) -> None:
        super().check(cf)
        manifest = self.store.manifest
        if missing := {*cf.training_truths, cf.test_truth} - {*manifest["truths"]}:
            raise InputError(
                f"{self.store.root} lacks the annotation {shortlist(missing)}. It was prepared as "
                f"{manifest['kind']!r}: use that data set, or else prepare it again"
            )
        rule, plan = cf.normalisation_rule(), self.store.plan
        windows = [own.bounds for own in (rule.rules if rule else ()) if own.method == "window"]
        has_window = any(max(map(abs, ends or ())) > _MOST_NORMALISED for ends in windows)
        if has_window and plan and any(channel.method != "none" for channel in plan.channels):
            raise InputError(
                f"{self.root} is normalised already, so a window in the file's units does not "
                "fit it: give the window to prepare, or prepare with --normalisation none"
            )
        if self.orientation is None:
            return
        side_axis = self.orientation.index("L")
        if cf.da_kwargs.get("swap_axis", side_axis) != side_axis:
            raise InputError(
                f"in {self.root}, axis {side_axis} runs from right to left: leave swap_axis out"
            )

    def _find_orientation(self, cf: DetectionConfig) -> str | None:
        """Generated or self-built stores have no anatomy, unless their classes have sides."""
        if self.store.plan is not None:
            return self.store.plan.orientation
        has_partners = cf.partners or find_partners(self._class_names)
        needs_side_axis = has_partners and "swap_axis" not in cf.da_kwargs
        is_axial = self.store.manifest["kind"] == "lidc" or needs_side_axis
        return ORIENTATIONS["axial"] if is_axial else None

    def _saved_preprocessing(self) -> Preprocessed | None:
        folder = self.cf.exp_dir
        return read_preprocessing(folder) if folder and (folder / PLAN_FILE).exists() else None

    def _refuse_other_plan(self, trained: PreparationPlan | None, remedy: str) -> None:
        if self.store.plan and trained and (differences := self.store.plan.differences(trained)):
            heading = f"{self.root} was not prepared as the training data were: {remedy}"
            raise InputError.listing(heading, differences)

    def _find_pids(self) -> list[str]:
        return list(self.store.scans.index[: self.cf.select_prototype_subset])
