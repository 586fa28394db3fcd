"""Find each workflow's files."""

from pathlib import Path
from typing import NamedTuple

from patchmill.datasets.microscopy.config import WITH_MASKS, WITH_TARGETS, Config
from patchmill.datasets.microscopy.stacks import File
from patchmill.datasets.pictures.files import PICTURES, STACKS, list_files, pair_files
from patchmill.utils.errors import InputError
from patchmill.utils.files import visible_files


class Entry(NamedTuple):
    """An image file, its mask or target, the group that splits keep together, and its class."""

    image: File
    partner: File | None
    group: str
    label: str | None = None

    def __str__(self) -> str:
        return str(self.image)


def find_entries(cf: Config, root: Path, needs_truth: bool, problems: list[str]) -> list[Entry]:
    """The files in `images_dir` and `masks_dir` or, without such folders, in `root` itself."""
    images = root / cf.images_dir if (root / cf.images_dir).is_dir() else root
    masks = root / cf.masks_dir if (root / cf.masks_dir).is_dir() or images != root else root

    def entry(image: Path, partner: Path | None, group: str, label: str | None = None) -> Entry:
        other = (
            File(partner, cf.mask_key, cf.mask_axes, cf.workflow in WITH_MASKS) if partner else None
        )
        return Entry(File(image, cf.image_key, cf.axes), other, group, label)

    if cf.workflow == "classification" and (needs_truth or _folders(images)):
        found = [
            entry(p, None, f"{kind.name}/{p.name}", kind.name)
            for kind in _folders(images)
            for p in _files(kind)
        ]
    elif cf.workflow == "several_raws" and _folders(images):
        samples = _folders(images)
        targets: dict[Path, Path | None] = dict.fromkeys(samples)
        if needs_truth or (masks.is_dir() and masks != images):
            pairs = pair_files(samples, [*_folders(masks), *_files(masks)], problems)
            targets = {sample: _only_file(target, problems) for sample, target in pairs.items()}
        found = [
            entry(path, targets[sample], sample.name)
            for sample in targets
            for path in _files(sample)
        ]
    elif cf.workflow not in WITH_MASKS + WITH_TARGETS:
        found = [entry(path, None, path.name) for path in _files(images)]
    elif cf.mask_key and (masks == images or not masks.is_dir()):
        found = [entry(path, path, path.name) for path in _files(images)]
    elif needs_truth or (masks.is_dir() and masks != images):
        pairs = pair_files(_files(images), _files(masks), problems)
        found = [entry(image, partner, image.name) for image, partner in pairs.items()]
    else:
        found = [entry(path, None, path.name) for path in _files(images)]
    if not found and not problems:
        raise InputError(f"{images} holds no images for the workflow {cf.workflow!r}")
    return found


def _files(folder: Path) -> list[Path]:
    return list_files(folder, PICTURES + STACKS)


def _folders(folder: Path) -> list[Path]:
    return [
        path
        for path in visible_files(folder)
        if path.is_dir() and path.suffix.lower() not in STACKS
    ]


def _only_file(target: Path, problems: list[str]) -> Path | None:
    files = [target] if target.suffix.lower() in PICTURES + STACKS else _files(target)
    if len(files) != 1:
        problems.append(f"{target} must hold one target, not {len(files)}")
    return files[0] if files else None
