"""Inspect scans, by the same steps that prepare them."""

import functools
import os
from pathlib import Path

import numpy as np
from nibabel.orientations import aff2axcodes

from patchmill.readers.inspection.report import (
    Findings,
    Report,
    count_labels,
    read_all,
    relative,
    sides,
    tally,
    value_range,
)
from patchmill.readers.layouts import split_pattern, walk
from patchmill.readers.medical.images import axes_of
from patchmill.readers.medical.scans import ScanFiles, ScanReader
from patchmill.readers.medical.survey import Survey
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.grid import Grid
from patchmill.utils.store.writer import check_channel_counts


def inspect_scans(survey: Survey, limit: int | None) -> Report:
    """Read the scans of a survey with their masks."""
    task = survey.task
    folders = [split_pattern(source)[0] for source in (task.images, task.labels or task.images)]
    root = Path(os.path.commonpath(folders)) if folders[0].anchor == folders[1].anchor else Path()
    root = root.parent if root.is_file() else root
    labelled = sum(map(survey.is_labelled, survey.scans))
    heading = [f"{tally(len(survey.scans), 'scan', limit)}; {labelled} with labels"]
    for role, pattern in zip(("Images", "Masks"), survey.patterns, strict=False):
        heading.append(f"{role}: {pattern}")
    if task.channel_names:
        heading.append(f"Channels: {', '.join(task.channel_names)}")
    heading += [f"Region {name}: classes {labels}" for name, labels in task.regions.items()]

    if not labelled and root.is_dir() and any(path.suffix == ".xml" for path in walk(root)):
        heading.append("XML files lie here too: if they are LIDC's, use patchmill prepare lidc")

    scans = {scan.pid: scan for scan in survey.scans}
    cases = read_all(functools.partial(_read, survey, root), scans, limit)
    problems = [f"{pid}: {text}" for pid, text in survey.problems.items()]
    try:
        check_channel_counts({pid: len(case.rows) for pid, case in cases.items() if case.rows})
    except InputError as error:
        problems.append(str(error))
    return Report(heading, root, cases, survey.classes.names, survey.skipped, problems)


def _read(survey: Survey, root: Path, files: ScanFiles, findings: Findings) -> None:
    if not files.channels:
        return
    scan = ScanReader(files, survey.channels)
    findings.notes, findings.skipped = scan.notes, scan.skipped
    sources = [relative(path, root) for path in files.channels.values()]
    if len(sources) != len(scan.channels):
        sources = [shortlist(sources, 1)] * len(scan.channels)
    masks = shortlist([relative(mask.path, root) for mask in files.masks], 1) or "none"
    for index, image in enumerate(scan.channels):
        planes = (plane[plane != image.padding] for plane in image.values)
        row = {
            "channel": "" if len(scan.channels) == 1 and image.name == "0" else image.name,
            "modality": image.modality,
            "size": sides(image.grid.size),
            "axes": _orientation(image.grid),
            "spacing/mm": sides(image.grid.spacing),
            "values": value_range(image.values if image.padding is None else planes, findings),
            "image": sources[index],
            "mask": masks if index == 0 else "",
        }
        findings.rows.append(row)
    if files.masks and files.pid not in survey.problems:
        findings.voxels = count_labels(scan.label_map(survey.classes))


def _orientation(grid: Grid) -> str:
    """The side of the patient towards which each of the file's axes leads, such as LPS."""
    affine = np.eye(4)
    affine[:3, :3] = axes_of(grid)
    return "".join(aff2axcodes(affine, labels=("RL", "AP", "IS")))
