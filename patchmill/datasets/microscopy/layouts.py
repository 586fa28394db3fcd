"""Find each workflow's files."""

from pathlib import Path

from patchmill.datasets.microscopy.config import WITH_MASKS, WITH_TARGETS, Config
from patchmill.readers.folders import list_files
from patchmill.readers.layouts import pair_files
from patchmill.readers.picture_cases import Entry
from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import STACKS, File
from patchmill.utils.errors import InputError
from patchmill.utils.files import visible_files


def find_entries(
    cf: Config, root: Path, labelled: bool, problems: list[str]
) -> tuple[list[Entry], list[str]]:
    """The files in `images_dir` and `masks_dir`, or else in `root`; and any folders of classes."""
    images = root / cf.images_dir if (root / cf.images_dir).is_dir() else root
    masks = root / cf.masks_dir if (root / cf.masks_dir).is_dir() or images != root else root
    has_masks_dir = masks.is_dir() and masks != images
    found: list[Entry] = []
    classes: list[Path] = []
    if cf.workflow == "classification" and (labelled or _folders(images)):
        classes = sorted(filter(_files, _folders(images)), key=lambda folder: folder.name)
        for label, folder in enumerate(classes):
            for path in _files(folder):
                entry = _entry(cf, f"{folder.name}/{path.name}", path)
                found.append(entry._replace(attributes={"label": label}))
    elif cf.workflow == "several_raws" and _folders(images):
        targets: dict[Path, Path | None] = dict.fromkeys(_folders(images))
        if labelled or has_masks_dir:
            pairs = pair_files(list(targets), [*_folders(masks), *_files(masks)], problems)
            targets = {sample: _only_file(target, problems) for sample, target in pairs.items()}
        for sample, target in targets.items():
            for path in _files(sample):
                entry = _entry(cf, f"{sample.name}/{path.name}", path, target)
                found.append(entry._replace(group=sample.name))
    else:
        partners: dict[Path, Path | None] = dict.fromkeys(_files(images))
        has_partners = cf.workflow in WITH_MASKS + WITH_TARGETS
        if has_partners and cf.mask_key and not has_masks_dir:
            partners = {path: path for path in partners}
        elif has_partners and (labelled or has_masks_dir):
            partners = {**pair_files(list(partners), _files(masks), problems)}
        found = [_entry(cf, path.name, path, partner) for path, partner in partners.items()]
    if not found and not problems:
        raise InputError(f"{images} holds no images for the workflow {cf.workflow!r}")
    return found, [folder.name for folder in classes]


def _entry(cf: Config, name: str, image: Path, partner: Path | None = None) -> Entry:
    other = File(partner, cf.mask_key, cf.mask_axes, cf.workflow in WITH_MASKS) if partner else None
    return Entry(name, File(image, cf.image_key, cf.axes), other)


def _files(folder: Path) -> list[Path]:
    return list_files(folder, PICTURES + STACKS)


def _folders(folder: Path) -> list[Path]:
    paths = visible_files(folder)
    return [path for path in paths if path.is_dir() and path.suffix.lower() not in STACKS]


def _only_file(target: Path, problems: list[str]) -> Path | None:
    files = [target] if target.suffix.lower() in PICTURES + STACKS else _files(target)
    if len(files) != 1:
        problems.append(f"{target} must hold one target, not {len(files)}")
    return files[0] if files else None
