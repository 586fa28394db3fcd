"""Find each workflow's files."""

from pathlib import Path

from patchmill.datasets.microscopy.config import WITH_MASKS, WITH_TARGETS, Config
from patchmill.readers.folders import list_files
from patchmill.readers.layouts import pair_files
from patchmill.readers.picture_cases import Entry
from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import STACKS, File
from patchmill.readers.table_masks import Points, pair_runs
from patchmill.utils.errors import InputError
from patchmill.utils.files import visible_files
from patchmill.utils.names import is_mask_name


def find_entries(
    cf: Config, root: Path, labelled: bool, problems: list[str]
) -> tuple[list[Entry], list[str]]:
    """The files in `images_dir` and `masks_dir`, or else in `root`; and any folders of classes."""
    if root.suffix.lower() in PICTURES + STACKS and not (root / cf.images_dir).is_dir():
        raise InputError(f"{root} is one image: give the folder that holds it")
    images = root / cf.images_dir if (root / cf.images_dir).is_dir() else root
    masks = root / cf.masks_dir if (root / cf.masks_dir).is_dir() or images != root else root
    if (root / cf.masks_dir).is_file():
        pairs = pair_runs(_files(images), root / cf.masks_dir, cf.workflow == "instance", problems)
        return [_entry(cf, p.name, p)._replace(partner=runs) for p, runs in pairs.items()], []
    has_masks_dir = masks.is_dir() and masks != images
    has_partners = cf.workflow in WITH_MASKS + WITH_TARGETS
    looks_for_partners = has_partners and (labelled or has_masks_dir)
    classes: list[Path] = []
    if cf.workflow == "classification" and (labelled or _folders(images)):
        classes = sorted(filter(_files, _folders(images)), key=lambda folder: folder.name)
        found = _in_folders_of_classes(cf, classes)
    elif cf.workflow == "several_raws" and _folders(images):
        found = _in_folders_of_samples(cf, images, masks if looks_for_partners else None, problems)
    elif has_partners and cf.mask_key and not has_masks_dir:
        found = [_entry(cf, path.name, path, path) for path in _files(images)]
    elif looks_for_partners:
        partners = _partner_files(cf, images, masks)
        paired = pair_files(_files(images), partners, problems, cf.ignore_unlabelled)
        found = [_entry(cf, path.name, path, partner) for path, partner in paired.items()]
    else:
        found = [_entry(cf, path.name, path) for path in _files(images)]
    if problems and not has_masks_dir and not found and list_files(images, STACKS[1:]):
        problems.append(f"{images}: if the masks lie within these files, set mask_key")
    if not found and not problems:
        raise InputError(f"{images} holds no images for the workflow {cf.workflow!r}")
    return found, [folder.name for folder in classes]


def _in_folders_of_classes(cf: Config, classes: list[Path]) -> list[Entry]:
    found = []
    for label, folder in enumerate(classes):
        for path in _files(folder):
            entry = _entry(cf, f"{folder.name}/{path.name}", path)
            found.append(entry._replace(attributes={"label": label}))
    return found


def _in_folders_of_samples(
    cf: Config, images: Path, masks: Path | None, problems: list[str]
) -> list[Entry]:
    """Each folder holds the raw images of one sample, which share a target."""
    targets: dict[Path, Path | None] = dict.fromkeys(_folders(images))
    if masks is not None:
        paired = pair_files(list(targets), [*_folders(masks), *_files(masks)], problems)
        targets = {sample: _only_file(target, problems) for sample, target in paired.items()}
    found = []
    for sample, target in targets.items():
        for path in _files(sample):
            entry = _entry(cf, f"{sample.name}/{path.name}", path, target)
            found.append(entry._replace(group=sample.name))
    return found


def _partner_files(cf: Config, images: Path, masks: Path) -> list[Path]:
    """The masks or targets, or else the tables of points."""
    files, tables = _files(masks), list_files(masks, (".csv",))
    if tables and cf.workflow == "detection" and (masks == images or not files):
        return tables
    has_masks = any(masks != images or is_mask_name(path.stem) for path in files)
    if tables and not has_masks and cf.workflow in WITH_MASKS:
        raise InputError(
            f"{masks} holds no masks, but tables such as {tables[0].name}, which the workflow "
            f"{cf.workflow!r} does not read. If they list points, set workflow='detection'. For "
            "a table of run lengths, give the file itself as masks_dir"
        )
    return files


def _entry(cf: Config, name: str, image: Path, partner: Path | None = None) -> Entry:
    entry = Entry(name, File(image, cf.image_key, cf.axes, drops_alpha=cf.drop_alpha))
    if partner is None:
        return entry
    if partner.suffix.lower() == ".csv":
        return entry._replace(partner=Points(partner, cf.point_radius, cf.n_classes))
    as_labels = cf.workflow in WITH_MASKS
    return entry._replace(
        partner=File(partner, cf.mask_key, cf.mask_axes, as_labels, cf.drop_alpha)
    )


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
