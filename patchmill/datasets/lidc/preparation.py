"""Prepare a store from LIDC-IDRI as it is downloaded."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from patchmill.datasets.lidc import nodules
from patchmill.datasets.lidc.annotations import read_marks, series_of
from patchmill.datasets.lidc.config import READERS
from patchmill.readers.medical.assembly import Preprocessing, assemble
from patchmill.readers.medical.dicom import Header, dicom_files, read_header, read_series
from patchmill.utils.errors import InputError
from patchmill.utils.files import matches_any, visible_files
from patchmill.utils.grid import Grid
from patchmill.utils.settings import Positive, Range
from patchmill.utils.store.reader import Store
from patchmill.utils.store.scan import Scan
from patchmill.utils.store.writer import Source, build_store


class Options(Preprocessing):
    """LIDC's preprocessing."""

    spacing: tuple[Positive, Positive, Positive] | None = (0.7, 0.7, 1.25)
    window: Range | None = (-1200, 600)
    normalisation: Literal["zscore", "window", "none"] = "zscore"


def prepare(
    source: str | Path,
    out: str | Path,
    *,
    exclude: Sequence[str] = (),
    n_workers: int | None = None,
    **options: Any,
) -> Store:
    """Prepare all CT series below `source`. Their XML files may lie anywhere below it.

    `exclude` takes ids or patterns of scans to leave out. For `options`, see `Options`.
    """
    root, settings, problems = Path(source), Options(**options), list[str]()
    if not (series := _find_series(root, exclude, problems)) and not problems:
        raise InputError(f"there is no CT series in DICOM files below {root}")
    annotations = _find_annotations(root, exclude, problems)
    sources, visits = [], Counter[str]()
    for header, files in series:
        visits[header.patient] += 1
        pid = header.patient + (f"-{visits[header.patient]}" if visits[header.patient] > 1 else "")
        if matches_any(pid, exclude):
            continue
        found = annotations[header.series]
        found = [path for path in found if path.parent == files[0].parent] or found
        if len({path.read_bytes() for path in found}) != 1:
            fault = (
                f"{' and '.join(map(str, found))} differ: keep one"
                if found
                else "no XML file is about it"
            )
            problems.append(f"{pid}: {fault}")
            continue
        load = functools.partial(_load, files, found[0], settings)
        sources.append(Source(pid, load, [*files, found[0]]))
    return build_store(
        out,
        sources,
        kind="lidc",
        class_names={1: "nodule"},
        settings=settings.model_dump(),
        problems=problems,
        n_workers=n_workers,
    )


def _find_series(
    root: Path, exclude: Sequence[str], problems: list[str]
) -> list[tuple[Header, list[Path]]]:
    """One header and the files of each CT series. The collection also has radiographs."""
    folders = defaultdict(list)
    for path in dicom_files(root):
        folders[path.parent].append(path)
    series = []
    for files in folders.values():
        try:
            header = read_header(files[0])
        except InputError as error:
            problems += [] if _is_excluded(files[0], exclude) else [str(error)]
            continue
        if header.modality == "CT":
            series.append((header._replace(patient=header.patient or files[0].parent.name), files))
    return sorted(series, key=lambda found: found[0].series)


def _find_annotations(
    root: Path, exclude: Sequence[str], problems: list[str]
) -> dict[str | None, list[Path]]:
    found = defaultdict(list)
    for path in visible_files(root, "**/*.[xX][mM][lL]"):
        try:
            found[series_of(path)].append(path)
        except InputError as error:
            problems += [] if _is_excluded(path, exclude) else [str(error)]
    return found


def _is_excluded(path: Path, exclude: Sequence[str]) -> bool:
    """A file that cannot be read is known by its patient's folder."""
    return any(matches_any(part, exclude) for part in path.parts)


def _load(files: list[Path], xml: Path, settings: Options) -> Scan:
    marks, readers = read_marks(xml)
    image, slices = read_series(files)
    grid = Grid.of(image)
    notes = [f"only {readers} readers saw it"] if readers < len(READERS) else []
    regions = nodules.rasterise(marks, slices, grid.size[::-1], notes)
    masks = nodules.truths(nodules.group(regions, grid), grid.size[::-1], notes)
    about = {"patient": slices[0].patient or files[0].parent.name, "series": slices[0].series}
    return assemble([image], masks, settings, notes, about)
