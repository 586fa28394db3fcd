"""A folder of pictures and their binary masks."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from patchmill.datasets.salt.config import Config
from patchmill.loaders import Case, Collection
from patchmill.readers.folders import list_files
from patchmill.readers.layouts import pair_files
from patchmill.readers.masks import binary_mask
from patchmill.readers.picture_cases import Entry, read_cases, with_equal_channels, without_spacing
from patchmill.readers.pictures import PICTURES
from patchmill.readers.position_channels import WithDepth
from patchmill.readers.stacks import File, StackReader
from patchmill.readers.table_masks import pair_runs


class Dataset(Collection):
    """The pictures in `cf.data_dir`, or in another folder, by the names of their files."""

    cf: Config

    def read(self) -> Iterable[Case]:
        self.class_names, problems = {1: "foreground"}, list[str]()
        paths = list_files(self.root / self.cf.images_dir, PICTURES)
        entries = [Entry(path.name, File(path)) for path in paths]
        masks = masks_in(self.root, self.cf)
        if self.labelled and masks.is_file():
            runs = pair_runs(paths, masks, False, problems)
            entries = [Entry(path.name, File(path), runs[path]) for path in runs]
        elif self.labelled:
            pairs = pair_files(paths, list_files(masks, PICTURES), problems)
            entries = [Entry(a.name, File(a), File(b, as_labels=True)) for a, b in pairs.items()]
        cases = read_cases(entries, StackReader(2), problems, lambda m: {"seg": binary_mask(m)})
        return with_equal_channels(without_spacing(cases))

    def finish(self, case: Case) -> Case:
        if not self.cf.with_depth:
            return case
        return case.with_volumes(data=WithDepth(case.volumes["data"]))

    def strata(self, groups: Mapping[str, str]) -> dict[str, Any]:
        """Groups rank by the size of their masks, and then by name."""
        coverage = Counter[str]()
        for pid in self.pids:
            coverage[groups[pid]] += int(self.raw(pid)["seg"].sum())
        return {group: (size, group) for group, size in coverage.items()}

    def is_striped(self, pid: str) -> bool:
        """Whether a mask is nothing but stripes of full length."""
        mask = self.raw(pid)["seg"][0]
        is_straight = (mask == mask[:1]).all() or (mask == mask[:, :1]).all()
        return bool(is_straight and mask.min() != mask.max())


def masks_in(root: Path, cf: Config) -> Path:
    """The folder or table of masks, or without one the contest's table of run lengths."""
    masks, table = root / cf.masks_dir, root / "train.csv"
    is_default = "masks_dir" not in cf.model_fields_set
    return table if is_default and table.is_file() and not masks.exists() else masks
