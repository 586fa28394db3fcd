"""A folder of pictures and their binary masks."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from patchmill.datasets.docstrings import with_shared_sections
from patchmill.datasets.salt.config import Config
from patchmill.loaders import Case, Collection
from patchmill.loaders.splits import by_mask_size
from patchmill.readers.masks import binary_mask
from patchmill.readers.picture_cases import read_cases, with_equal_channels, without_spacing
from patchmill.readers.picture_folders import picture_entries
from patchmill.readers.position_channels import WithDepth
from patchmill.readers.stacks import StackReader


@with_shared_sections
class Dataset(Collection):
    """The pictures in `cf.data_dir`, or in another folder, by the names of their files."""

    cf: Config

    def read(self) -> Iterable[Case]:
        self.class_names, problems = {1: "foreground"}, list[str]()
        masks = masks_in(self.root, self.cf) if self.labelled else None
        images = self.root / self.cf.images_dir
        if not self.labelled and not images.is_dir():
            images = self.root
        entries = picture_entries(images, masks, problems)
        cases = read_cases(entries, StackReader(2), problems, lambda m: {"seg": binary_mask(m)})
        return with_equal_channels(without_spacing(cases))

    def finish(self, case: Case) -> Case:
        if not self.cf.with_depth:
            return case
        return case.with_volumes(data=WithDepth(case.volumes["data"]))

    def strata(self, groups: Mapping[str, str]) -> dict[str, Any]:
        return by_mask_size(self, groups)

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
