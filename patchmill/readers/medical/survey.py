"""Find a source's scans, their masks and their classes, without reading any voxels."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from patchmill.readers.layouts import CaseFiles, FileTypes, Layout, find_layout, split_pattern
from patchmill.readers.layouts.tasks import Task, find_task
from patchmill.readers.medical.dicom.headers import dicom_files, is_annotation, is_dicom
from patchmill.readers.medical.dicom.linking import link_annotations
from patchmill.readers.medical.files import EXTENSIONS, FLAT
from patchmill.readers.medical.scans import ScanFiles
from patchmill.readers.medical.structures import Classes, MaskFile, number_classes
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import matches_any, read_json
from patchmill.utils.names import class_key, without_image_suffix


class NoScansError(InputError):
    """A source holds nothing that looks like a scan."""


@dataclass
class Survey:
    """What a source holds."""

    scans: list[ScanFiles]
    classes: Classes
    task: Task
    channels: list[str]
    """What to choose among the series of a folder, or the channels of one file."""
    patterns: tuple[str, ...]
    problems: dict[str, str]
    """By id."""
    skipped: dict[Path, str]
    """Files that are not used, and why."""
    stray_masks: list[Path]
    """Those of them, and of the problems, that look like masks."""

    def is_labelled(self, scan: ScanFiles) -> bool:
        """Whether a scan has a label map, or a structure of one of the classes."""
        return any(
            mask.structures is None or any(map(self.classes.holds, mask.structures))
            for mask in scan.masks
        )


def survey_scans(
    images: Path,
    labels: Path | None = None,
    channels: Sequence[str] = (),
    classes: Sequence[str] = (),
    exclude: Sequence[str] = (),
    known_ids: Collection[str] = (),
) -> Survey:
    """Find the scans of a source. `docs/your-data.md` describes the layouts and the choices."""
    task = find_task(images, labels)
    if task.channel_names and channels:
        task, channels = _with_channels(task, channels)
    layout, channels = _find(task, [*channels], known_ids)
    problems = dict(layout.problems)
    skipped = dict.fromkeys(layout.skipped, "it is no part of the layout")

    annotations, strays = link_annotations(layout.cases, task.images, task.labels, problems)
    skipped |= dict.fromkeys(strays, "it is about none of the scans")
    is_annotated = len(annotations) == len(layout.cases)
    for entry in layout.unpaired:
        if is_annotated:
            skipped[entry.path] = "it is named like no scan, and all scans have DICOM labels"
        else:
            fault = f"the mask {entry.path} has no image in {task.images}: rename or remove it"
            problems.setdefault(entry.id, fault)

    if task.labels and not annotations and not any(case.masks for case in layout.cases):
        path = next(iter([*layout.skipped_masks, *strays]), None)
        if path is not None:
            problems[path.name] = f"the mask {path} fits no scan: give --labels as a pattern"

    scans = []
    is_guessed = not (split_pattern(task.images)[1] or task.channel_names or task.cases)
    for case in layout.cases:
        patient = _patient(case, task.images)
        if patient and case.id == f"{patient}_4d" and not case.masks:
            skipped |= dict.fromkeys(case.channels.values(), "it is the cine of labelled frames")
        elif not matches_any(case.id, exclude):
            masks, instances = list[MaskFile](), None
            try:
                masks, instances = _open_masks(case, annotations.get(case.id, []), task)
            except InputError as error:
                problems.setdefault(case.id, str(error))
            scans.append(ScanFiles(case.id, case.channels, masks, instances, is_guessed, patient))

    if not task.channel_names and len(names := [*layout.cases[0].channels]) > 1:
        task = task._replace(channel_names=names)
    found = _classes(scans, task, classes, problems)
    strays += [entry.path for entry in layout.unpaired] + layout.skipped_masks
    problems = {pid: text for pid, text in problems.items() if not matches_any(pid, exclude)}
    return Survey(scans, found, task, channels, layout.patterns, problems, skipped, strays)


def _patient(case: CaseFiles, root: Path) -> str | None:
    """As in ACDC, `patient001/patient001_frame12` is one of that person's scans."""
    folder = next(iter(case.channels.values())).parent
    is_numbered = any(map(str.isdigit, folder.name))
    if is_numbered and folder != root and case.id.startswith(f"{folder.name}_"):
        return folder.name
    return None


def _with_channels(task: Task, wanted: Sequence[str]) -> tuple[Task, list[str]]:
    """A task with only these channels, and their numbers, by which its files know them."""
    numbers = {name.casefold(): n for n, name in enumerate(task.channel_names)}
    numbers |= {f"{n:0{digits}}": n for n in range(len(task.channel_names)) for digits in (1, 4)}
    if unknown := [name for name in wanted if name.casefold() not in numbers]:
        raise InputError(
            f"there is no channel {shortlist(unknown)}, only {shortlist(task.channel_names)}"
        )
    chosen = [numbers[name.casefold()] for name in wanted]
    names = [task.channel_names[number] for number in chosen]
    return task._replace(channel_names=names), [f"{number:04}" for number in chosen]


def _find(task: Task, channels: list[str], known_ids: Collection[str]) -> tuple[Layout, list[str]]:
    """The layout, and the choice of channels if that is still to be made."""
    if task.cases:
        layout = Layout(task.cases)
        layout.choose_channels(channels)
        return layout, []
    images, labels = task.images, task.labels
    is_task = images.name in ("imagesTr", "imagesTs")
    types = FileTypes((*EXTENSIONS, *FLAT) if is_task else EXTENSIONS, _holds_images)
    mask_file = labels if labels and labels.is_file() else None
    if images.is_file():
        if not (types.stem(images.name) or is_dicom(images)):
            raise NoScansError(f"{images} is not {', '.join(EXTENSIONS)} or DICOM")
        name = types.stem(images.name) or images.stem
        layout = Layout([CaseFiles(without_image_suffix(name), {"": images}, {})])
        if labels and not mask_file:
            raise InputError(f"{images} is one scan, so --labels must be one file too")
    else:
        layout = find_layout(images, None if mask_file else labels, types, channels, known_ids)
    if not layout.cases:
        raise NoScansError(
            f"{images} holds no {', '.join(EXTENSIONS)} files or folders of DICOM files in a known "
            "layout. For another, give a pattern such as 'scans/*/{id}/{channel}.nii.gz'"
        )
    if mask_file:
        if len(layout.cases) > 1:
            raise InputError(f"{labels} is one mask, but there are {len(layout.cases)} scans")
        layout.cases[0] = layout.cases[0]._replace(masks={"": mask_file})
        layout.skipped += [entry.path for entry in layout.unpaired]
        layout.skipped = [path for path in layout.skipped if not path.samefile(mask_file)]
        layout.unpaired = []
    channels_are_files = all(layout.cases[0].channels)
    return layout, [] if channels_are_files else channels


def _holds_images(folder: Path) -> bool:
    """Whether a folder holds DICOM files other than annotations."""
    for path in dicom_files(folder) if folder.is_dir() else ():
        # A damaged file is reported when its scan is read.
        with suppress(InputError):
            if is_annotation(path):
                continue
        return True
    return False


def _open_masks(
    case: CaseFiles, annotations: list[Path], task: Task
) -> tuple[list[MaskFile], Path | None]:
    """A case's masks, and nnDetection's list of their instances."""
    masks = [MaskFile.open(path, name) for name, path in case.masks.items()]
    masks += map(MaskFile.open, annotations)
    if task.class_names and len(masks) == 1 and "" in case.masks and not is_dicom(masks[0].path):
        masks = [MaskFile(masks[0].path)]
    label_maps = [mask.path for mask in masks if mask.structures is None]
    if label_maps and len(masks) > 1:
        raise InputError(
            f"it has the masks {shortlist([mask.path for mask in masks], 4)}: choose with a "
            "pattern for --labels"
        )
    for path in label_maps:
        stem = FileTypes(EXTENSIONS).stem(path.name)
        sidecar = path.with_name(f"{stem}.json")
        if sidecar.exists() and isinstance(content := read_json(sidecar), dict):
            return masks, sidecar if "instances" in content else None
    return masks, None


def _classes(
    scans: list[ScanFiles], task: Task, wanted: Sequence[str], problems: dict[str, str]
) -> Classes:
    named = [mask for scan in scans for mask in scan.masks if mask.structures is not None]
    if not named:
        if wanted and task.class_names:
            raise InputError("dataset.json names the classes already: leave --class out")
        # nnDetection counts its classes from 0.
        shift = 1 if any(scan.instances for scan in scans) else 0
        names = {label + shift: name for label, name in task.class_names.items() if label + shift}
        if task.ignore_label:
            names[task.ignore_label] = "ignore"
        return Classes(names or dict(enumerate(wanted, start=1)), {})

    structures = [structure for mask in named for structure in mask.structures or []]
    classes = number_classes(structures, wanted)
    for scan in scans:
        holders = defaultdict(set)
        for mask in scan.masks:
            if mask.structures is None:
                problems.setdefault(
                    scan.pid,
                    f"the values of {mask.path} have no names, unlike those of {named[0].path}: "
                    "save all masks in one form",
                )
            for structure in mask.structures or []:
                if classes.holds(structure):
                    holders[class_key(structure.name)].add(mask.path)
        for name, paths in holders.items():
            if len(paths) > 1:
                fault = f"{shortlist(paths)} each hold {name!r}: choose with a pattern for --labels"
                problems.setdefault(scan.pid, fault)
    return classes
