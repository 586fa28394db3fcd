"""Prepare a store from folders of scans and masks."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk

from patchmill.datasets.volumes.layouts import Case, find_cases
from patchmill.datasets.volumes.objects import MaskKind, from_mask, from_shapes, read_instances
from patchmill.datasets.volumes.table import Row, Table, read_table
from patchmill.readers.medical.assembly import Objects, Preprocessing, assemble
from patchmill.readers.medical.dicom import dicom_files, read_series
from patchmill.readers.medical.grids import align_mask, covers
from patchmill.readers.medical.reading import read_channels
from patchmill.utils.errors import InputError
from patchmill.utils.files import matches_any
from patchmill.utils.grid import Grid
from patchmill.utils.store.layout import DEFAULT_TRUTH
from patchmill.utils.store.reader import Store
from patchmill.utils.store.scan import Scan
from patchmill.utils.store.writer import Source, build_store
from patchmill.utils.types import Array


class Options(Preprocessing):
    """How masks are read, besides how scans are preprocessed."""

    mask_kind: MaskKind | None = None
    """By default `instance` where a table or JSON file lists ids, and else `semantic`."""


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
        Folders whose files pair up by name. They may be one folder. `images` can also be the root
        of a Decathlon, nnU-Net or nnDetection task.
    table
        A CSV or Excel file with a row per scan or per object.
    healthy, exclude
        Ids or patterns such as `control_*`: scans that need no mask, and scans to leave out.
    options
        `mask_kind`, `spacing`, `interpolation`, `window` and `normalisation`: see `Options`.
    """
    settings = Options(**options)
    cases, class_names, problems = find_cases(Path(images), Path(labels) if labels else None)
    facts = read_table(Path(table)) if table else Table()
    if facts.shape_columns and any(case.mask for case in cases):
        raise InputError(
            f"{table} gives objects as shapes, and there are masks too: use one of them"
        )
    lists_ids = facts.objects is not None or any(case.instances for case in cases)
    kind = settings.mask_kind or ("instance" if lists_ids else "semantic")
    if lists_ids and kind != "instance":
        raise InputError(f"objects are listed by id, which needs instance masks, not {kind} ones")

    for pid in facts.scans.keys() - {case.pid for case in cases}:
        problems.setdefault(pid, f"{table} lists it, but there is no such scan")
    sources = []
    for case in cases:
        about = facts.scans.get(case.pid, {})
        rows = None if facts.objects is None else facts.objects.get(case.pid, [])
        is_healthy = about.get("healthy") or matches_any(case.pid, healthy)
        if not (case.mask or (rows and facts.shape_columns) or (is_healthy and not rows)):
            lack = "objects in the table" if facts.shape_columns else "mask"
            problems.setdefault(case.pid, f"it has no {lack}: add that, or declare it healthy")
        elif "patient" in facts.columns and "patient" not in about:
            problems.setdefault(case.pid, f"{table} names no patient for it")
        if case.pid not in problems and not matches_any(case.pid, exclude):
            inputs = kind, rows, about, class_names, "class" in facts.columns
            load = functools.partial(_load, case, settings, *inputs)
            sources.append(Source(case.pid, load, case.files(), inputs))
    named = {label: name for label, name in class_names.items() if name != "ignore"}
    return build_store(
        out,
        sources,
        kind="volumes",
        class_names=facts.class_names or ({} if kind == "binary" else named),
        settings=settings.model_dump(),
        problems=[
            f"{pid}: {text}" for pid, text in problems.items() if not matches_any(pid, exclude)
        ],
        n_workers=n_workers,
    )


def _load(
    case: Case,
    settings: Options,
    kind: MaskKind,
    rows: list[Row] | None,
    about: Row,
    class_names: dict[int, str],
    table_has_classes: bool,
) -> Scan:
    channels = [channel for path in case.channels for channel in _read(path)]
    grid, notes = Grid.of(channels[0]), list[str]()
    if not all(covers(Grid.of(channel), grid) for channel in channels):
        raise InputError("by their headers, its channels show different regions: register them")
    labels: Array = np.empty(0)
    objects: Objects = {}
    if case.mask:
        mask, *others = read_channels(case.mask)
        if others:
            raise InputError(
                f"{case.mask} has {1 + len(others)} channels: merge them to one label map"
            )
        if case.instances and rows is None:
            rows = read_instances(case.instances)
        labels, notes = align_mask(mask, grid, str(case.mask))
        labels, objects = from_mask(labels, kind, rows, class_names, notes)
    elif rows:
        labels, objects = from_shapes(rows, grid)
    if "class" in about:
        objects = {label: {**row, "class": about["class"]} for label, row in objects.items()}
    elif objects and table_has_classes and rows is None:
        raise InputError("the table gives no class for it")
    masks = {DEFAULT_TRUTH: (labels, objects)}
    return assemble(channels, masks, settings, notes, about, is_semantic=kind != "instance")


def _read(path: Path) -> list[sitk.Image]:
    return [read_series(dicom_files(path))[0]] if path.is_dir() else read_channels(path)
