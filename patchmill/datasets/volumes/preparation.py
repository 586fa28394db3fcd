"""Prepare a store from folders of scans and masks."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from patchmill.datasets.volumes.objects import MaskKind, from_mask, from_shapes, read_instances
from patchmill.datasets.volumes.table import Row, Table, read_table
from patchmill.readers.medical.assembly import Objects, Preprocessing, assemble
from patchmill.readers.medical.dicom.stacks import MAX_GAP
from patchmill.readers.medical.images import Placement
from patchmill.readers.medical.scans import ScanFiles, ScanReader
from patchmill.readers.medical.structures import Classes
from patchmill.readers.medical.survey import Survey, survey_scans
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import matches_any
from patchmill.utils.settings import Positive
from patchmill.utils.store.layout import DEFAULT_TRUTH
from patchmill.utils.store.reader import Store
from patchmill.utils.store.scan import Scan
from patchmill.utils.store.writer import Source, build_store
from patchmill.utils.types import Array


class Options(Preprocessing):
    """How files are read, besides how scans are preprocessed."""

    mask_kind: MaskKind | None = None
    """By default `instance` where a table or JSON file lists ids, and else `semantic`."""
    channels: tuple[str, ...] = ()
    """The channels to take, in order: by their files' names, or DICOM series by description,
    modality, number or folder."""
    classes: tuple[str, ...] = ()
    """The classes, numbered from 1 in this order. `tumour=GTV*` takes all structures that fit."""
    max_gap: Positive = MAX_GAP
    """Millimetres. Wider gaps between DICOM slices are refused."""


def prepare(
    images: str | Path,
    labels: str | Path | None,
    out: str | Path,
    table: str | Path | None = None,
    *,
    healthy: Sequence[str] = (),
    exclude: Sequence[str] = (),
    n_workers: int | None = None,
    **options: Any,
) -> Store:
    """Prepare a store. `docs/your-data.md` describes the layouts and the table.

    Parameters
    ----------
    images, labels
        Folders in a well-known layout, or patterns such as `data/{id}/{id}_{channel}.nii.gz` and
        `data/{id}/segmentations/{class}.nii.gz`. Without `labels`, masks are looked for among the
        images. `images` can also be the root of a Decathlon, nnU-Net or nnDetection task.
    table
        A CSV or Excel file with a row per scan or per object.
    healthy, exclude
        Ids or patterns such as `control_*`: scans that need no mask, and scans to leave out.
    options
        See `Options`.
    """
    settings = Options(**options)
    facts = read_table(Path(table)) if table else Table()
    survey = survey_scans(
        Path(images),
        Path(labels) if labels else None,
        settings.channels,
        settings.classes,
        exclude,
        known_ids=facts.scans,
    )
    if facts.shape_columns and any(scan.masks for scan in survey.scans):
        raise InputError(
            f"{table} gives objects as shapes, and there are masks too: use one of them"
        )
    lists_ids = facts.objects is not None or any(scan.instances for scan in survey.scans)
    kind = settings.mask_kind or ("instance" if lists_ids else "semantic")
    if lists_ids and kind != "instance":
        raise InputError(f"objects are listed by id, which needs instance masks, not {kind} ones")
    if survey.skipped:
        logging.getLogger("patchmill").warning("passed over %s", shortlist(survey.skipped, 3))

    problems = dict(survey.problems)
    absent = facts.scans.keys() - {scan.pid for scan in survey.scans}
    for pid in absent:
        if not matches_any(pid, exclude):
            fault = f"{table} lists it, but there is no such scan: add that, or remove its rows"
            problems.setdefault(pid, fault)
    sources = []
    for scan in survey.scans:
        about = facts.scans.get(scan.pid, {})
        rows = None if facts.objects is None else facts.objects.get(scan.pid, [])
        is_healthy = about.get("healthy") or matches_any(scan.pid, healthy)
        is_labelled = survey.is_labelled(scan) or (rows and facts.shape_columns)
        if not (is_labelled or (is_healthy and not rows)):
            problems.setdefault(scan.pid, _what_is_lacking(scan, survey, facts))
        elif "patient" in facts.columns and "patient" not in about:
            problems.setdefault(scan.pid, f"{table} names no patient for it")
        if scan.pid not in problems:
            if scan.patient is not None:
                about = {"patient": scan.patient} | about
            inputs = kind, rows, about, survey.classes, survey.channels, "class" in facts.columns
            load = functools.partial(_load, scan, settings, *inputs)
            sources.append(Source(scan.pid, load, scan.files(), [*inputs, scan.roles()]))
    class_names = {n: name for n, name in survey.classes.names.items() if name != "ignore"}
    if kind == "binary" or (kind == "instance" and survey.classes.by_structure):
        class_names = {}
    return build_store(
        out,
        sources,
        kind="volumes",
        class_names=facts.class_names or class_names,
        settings=settings.model_dump() | survey.task.declarations(),
        problems=[f"{pid}: {text}" for pid, text in problems.items()],
        n_workers=n_workers,
    )


def _what_is_lacking(scan: ScanFiles, survey: Survey, facts: Table) -> str:
    if facts.shape_columns:
        return "it has no objects in the table: add them, or declare it healthy"
    if scan.masks:
        held = shortlist({part.name for mask in scan.masks for part in mask.structures or []})
        return (
            f"its masks hold {held or 'nothing'}, and none of the classes: add a name with --class "
            "'CLASS=NAME', or declare it healthy if it has none"
        )
    if survey.stray_masks:
        return (
            f"it has no mask, and {shortlist(survey.stray_masks, 2)} belongs to no scan: name them "
            "alike, or give patterns such as --labels 'masks/{id}_liver.nii.gz'"
        )
    if len(scan.channels) > 1 and scan.is_guessed:
        return (
            f"it has the channels {shortlist(scan.channels)} and no mask: give --labels, with a "
            "pattern if the mask is one of these, or else declare it healthy"
        )
    return "it has no mask: add that, or declare it healthy"


def _load(
    files: ScanFiles,
    settings: Options,
    kind: MaskKind,
    rows: list[Row] | None,
    about: Row,
    classes: Classes,
    channels: Sequence[str],
    table_has_classes: bool,
) -> Scan:
    scan = ScanReader(files, channels, settings.max_gap)
    labels: Array = np.empty(0)
    objects: Objects = {}
    if files.masks:
        if files.instances and rows is None:
            rows = read_instances(files.instances)
        labels = scan.label_map(classes, as_instances=kind == "instance")
        labels, objects = from_mask(labels, kind, rows, classes.names, scan.notes)
    elif rows:
        rows = [_on_grid(row, scan.placement) for row in rows]
        labels, objects = from_shapes(rows, scan.placement.grid)
    if "class" in about:
        objects = {label: {**row, "class": about["class"]} for label, row in objects.items()}
    elif objects and table_has_classes and rows is None:
        raise InputError("the table gives no class for it")
    masks = {DEFAULT_TRUTH: (labels, objects)}
    is_semantic = kind == "semantic"
    return assemble(scan.channels, masks, settings, scan.notes, about, is_semantic)


def _on_grid(row: Row, placement: Placement) -> Row:
    """A box counts the file's slices, which may have been resampled."""
    if placement.depths is None or "z1" not in row:
        return row
    if not 0 <= row["z1"] < row["z2"] <= len(placement.depths):
        raise InputError(
            f"a box spans {row['z1']} to {row['z2']} of {len(placement.depths)} slices"
        )
    first, last = placement.slices_for(row["z1"]), placement.slices_for(row["z2"] - 1)
    return row | {"z1": first.start, "z2": last.stop}
