"""Prepare a store from folders of scans and masks."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pydantic import field_validator

from patchmill.datasets.preparation import RawSource, open_model, prepare_store
from patchmill.datasets.volumes.classes import renumber_table, renumbered_classes
from patchmill.datasets.volumes.objects import from_mask, from_shapes, read_instances
from patchmill.datasets.volumes.table import Row, Table, read_table
from patchmill.readers.medical.dicom.stacks import MAX_GAP
from patchmill.readers.medical.images import Placement
from patchmill.readers.medical.planning import Preprocessing
from patchmill.readers.medical.raw import Labelling, RawScan
from patchmill.readers.medical.scans import ScanFiles, ScanReader
from patchmill.readers.medical.structures import Classes
from patchmill.readers.medical.survey import Survey, survey_scans
from patchmill.utils.choices import MaskValues
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import matches_any
from patchmill.utils.settings import Positive
from patchmill.utils.store.layout import DEFAULT_TRUTH
from patchmill.utils.store.preprocessing import Preprocessed
from patchmill.utils.store.reader import Store


class Options(Preprocessing):
    """How files are read, besides how scans are preprocessed.

    Examples
    --------
    >>> Options(normalisation={"CT": (-200, 300)}).normalisation
    {'CT': (-200.0, 300.0)}
    """

    mask_kind: MaskValues | None = None
    """By default `instance` where a table or JSON file lists ids, and else `semantic`."""
    channels: tuple[str, ...] = ()
    """The channels to take, in order: by their files' names, or DICOM series by description,
    modality, number or folder."""
    classes: tuple[str, ...] = ()
    """The classes, numbered from 1 in this order. `tumour=GTV*` takes all structures that fit."""
    ignore_label: int | None = None
    """A value of the masks that marks voxels to ignore, as −1 does."""
    sparse: bool = False
    """Only single slices were annotated, in any plane, so ignore those without any label."""
    max_gap: Positive = MAX_GAP
    """Millimetres. Wider gaps between DICOM slices are refused."""

    @field_validator("ignore_label")
    @classmethod
    def _check_ignore_label(cls, label: int | None) -> int | None:
        if label == 0:
            raise ValueError(
                "0 is the background, which training needs. If only some slices were annotated, "
                "give --sparse in its place. Else give the voxels to ignore a value of their own"
            )
        if label is not None and label < 0:
            raise ValueError("−1 is always ignored, and is the only negative label: leave this out")
        return label


def prepare(
    images: str | Path,
    labels: str | Path | None,
    out: str | Path,
    table: str | Path | None = None,
    *,
    like: str | Path | None = None,
    healthy: Sequence[str] = (),
    exclude: Sequence[str] = (),
    n_workers: int | None = None,
    **options: Any,
) -> Store:
    """Measure scans, plan their spacing and normalisation, and write them to a store.

    Parameters
    ----------
    images, labels
        Folders in a well-known layout, or patterns such as `data/{id}/{id}_{channel}.nii.gz` and
        `data/{id}/segmentations/{class}.nii.gz`. Without `labels`, masks are looked for among the
        images. `images` can also be the root of a Decathlon, nnU-Net or nnDetection task.
    out
        The store to write, or to bring up to date.
    table
        A CSV or Excel file with a row per scan or per object.
    like
        The training data's store, or their `exp_dir`, whose plan and classes these scans take.
        They then need no masks.
    healthy, exclude
        Ids or patterns such as `control_*`: scans that need no mask, and scans to leave out.
    n_workers
        How many scans are prepared at once. By default one for each CPU, up to 8.
    options
        Any settings of `Options`.

    Examples
    --------
    >>> import SimpleITK as sitk
    >>> sitk.WriteImage(sitk.GaussianSource(size=[8, 8, 8]), "scan.nii.gz")
    >>> store = prepare("scan.nii.gz", None, "store", healthy=["*"], spacing=(2, 2, 2))
    >>> store.plan.spacing, store.open("scan").shape
    ((2.0, 2.0, 2.0), (4, 4, 4))
    """
    settings = Options(**options)
    if model := open_model(like, settings):
        inherited = model.reading.keys() & Options.model_fields.keys()
        settings = Options(**{name: model.reading[name] for name in inherited} | options)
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

    if model is not None:
        _follow(model, survey, facts, kind)
    if settings.ignore_label is not None:
        survey.classes.names[settings.ignore_label] = "ignore"
    class_names = facts.class_names or _class_names(survey.classes, kind)

    problems = dict(survey.problems)
    for pid in facts.scans.keys() - {scan.pid for scan in survey.scans}:
        if not matches_any(pid, exclude):
            fault = f"{table} lists it, but there is no such scan: add that, or remove its rows"
            problems.setdefault(pid, fault)
    sources = []
    for scan in survey.scans:
        about = facts.scans.get(scan.pid, {})
        rows = None if facts.objects is None else facts.objects.get(scan.pid, [])
        is_healthy = (about.get("healthy") or matches_any(scan.pid, healthy)) and not rows
        is_labelled = bool(survey.is_labelled(scan) or (rows and facts.shape_columns) or is_healthy)
        if not is_labelled and (model is None or rows or scan.masks or survey.stray_masks):
            problems.setdefault(scan.pid, _what_is_lacking(scan, survey, facts))
        elif "patient" in facts.columns and "patient" not in about:
            problems.setdefault(scan.pid, f"{table} names no patient for it")
        if scan.pid not in problems:
            if scan.patient is not None:
                about = {"patient": scan.patient} | about
            lacks_class = "class" in facts.columns and "class" not in about and rows is None
            known = _Annotation(kind, rows, about, survey.classes, is_labelled, lacks_class)
            inputs = known, survey.channels, settings.max_gap
            read = functools.partial(_read, scan, *inputs)
            sources.append(RawSource(scan.pid, read, scan.files(), [*inputs, scan.roles()]))
    return prepare_store(
        out,
        sources,
        settings,
        model,
        kind="volumes",
        class_names=model.class_names if model else class_names,
        problems=[f"{pid}: {text}" for pid, text in problems.items()],
        n_workers=n_workers,
        declarations={"mask_kind": kind} | survey.task.declarations(),
        sparse=settings.sparse,
        has_structures=bool(survey.classes.by_structure),
    )


class _Annotation(NamedTuple):
    """All that is known of a scan's labels before its files are read."""

    kind: MaskValues
    rows: list[Row] | None
    about: Row
    classes: Classes
    is_labelled: bool
    lacks_class: bool
    """Whether the table gives other scans a class."""


def _names_are_classes(classes: Classes, kind: MaskValues) -> bool:
    """The names of structures that are instances are not."""
    return kind == "semantic" or (kind == "instance" and not classes.by_structure)


def _class_names(classes: Classes, kind: MaskValues) -> dict[int, str]:
    names = {label: name for label, name in classes.names.items() if name != "ignore"}
    if kind == "binary" and len(names) == 1:
        return dict(enumerate(names.values(), start=1))
    return names if _names_are_classes(classes, kind) else {}


def _follow(model: Preprocessed, survey: Survey, facts: Table, kind: MaskValues) -> None:
    """Number the classes as the model does, and refuse other channels."""
    renumber_table(facts, model.class_names)
    if _names_are_classes(survey.classes, kind) and not facts.class_names:
        survey.classes = renumbered_classes(survey.classes, model.class_names)
    ours, theirs = survey.task.channel_names, model.reading.get("channel_names", [])
    are_named = ours and theirs and not any(name.isdecimal() for name in [*ours, *theirs])
    if are_named and [*map(str.casefold, ours)] != [*map(str.casefold, theirs)]:
        raise InputError(
            f"these scans have the channels {', '.join(ours)}, but the training data had "
            f"{', '.join(theirs)}: rename them, or choose them with --channel"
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
    return "it has no mask: add that, or declare it healthy, or prepare new scans with --like"


def _read(files: ScanFiles, known: _Annotation, channels: Sequence[str], max_gap: float) -> RawScan:
    scan, rows = ScanReader(files, channels, max_gap), known.rows
    if files.masks:
        if files.instances and rows is None:
            rows = read_instances(files.instances)
        labels = scan.label_map(known.classes, as_instances=known.kind == "instance")
        if known.lacks_class and rows is None and labels.max() > 0:
            raise InputError("the table gives no class for it")
        scan_class = known.about.get("class")
        labelling = from_mask(labels, known.kind, rows, known.classes.names, scan_class)
    elif rows:
        shapes = [_on_grid(row, scan.placement) for row in rows]
        labelling = from_shapes(shapes, scan.placement.grid)
    else:
        empty = np.zeros(scan.placement.grid.size[::-1], np.uint8)
        labelling = Labelling(empty, {}, is_semantic=known.kind == "semantic")
    labellings = {DEFAULT_TRUTH: labelling}
    return RawScan(
        scan.channels, labellings, scan.notes, known.about, scan.covered, known.is_labelled
    )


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
