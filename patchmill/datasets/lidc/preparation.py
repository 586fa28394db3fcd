"""Prepare a store from LIDC-IDRI as it is downloaded."""

import functools
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from patchmill.datasets.lidc import nodules
from patchmill.datasets.lidc.annotations import marks_digest, read_marks, series_of
from patchmill.datasets.lidc.config import READERS, SPACING, TRUTHS
from patchmill.datasets.preparation import RawSource, open_model, prepare_store
from patchmill.readers.layouts import walk
from patchmill.readers.medical.dicom.headers import Header, dicom_files, read_header
from patchmill.readers.medical.dicom.series import find_series, read_headers
from patchmill.readers.medical.dicom.stacks import MAX_GAP, read_stack, stack_frames
from patchmill.readers.medical.planning import Choice, Preprocessing
from patchmill.readers.medical.raw import RawScan
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import matches_any
from patchmill.utils.settings import Positive, Range
from patchmill.utils.store.reader import Store


class Options(Preprocessing):
    """LIDC's preprocessing.

    Examples
    --------
    >>> Options().window
    (-1200.0, 600.0)
    """

    spacing: tuple[Positive, Positive, Positive] | Literal["own"] | None = SPACING
    """Millimetres along (y, x, z), "own" to keep each scan's, or None for the median."""
    window: Range | None = (-1200, 600)
    """Hounsfield units are clipped to this range."""
    normalisation: Choice = "ct"
    """By default all scans are z-scored by the mean and the deviation of all nodules."""
    max_gap: Positive = MAX_GAP
    """Millimetres. Wider gaps between slices are refused."""


def prepare(
    source: str | Path,
    out: str | Path,
    *,
    like: str | Path | None = None,
    exclude: Sequence[str] = (),
    n_workers: int | None = None,
    **options: Any,
) -> Store:
    """Write all CT series of the download to a store.

    Parameters
    ----------
    source
        The folder below which the DICOM and the XML files lie.
    out
        The store to write, or to bring up to date.
    like
        The training data's store, or their `exp_dir`, whose plan these scans take.
    exclude
        Ids or patterns of scans to leave out.
    n_workers
        How many scans are prepared at once. By default one for each CPU, up to 8.
    options
        Any settings of `Options`.

    Examples
    --------
    >>> store = prepare("LIDC-IDRI", "lidc-store", exclude=["LIDC-IDRI-0085"])  # doctest: +SKIP

    A folder without the download is named:

    >>> prepare(".", "lidc-store")
    Traceback (most recent call last):
    patchmill.utils.errors.InputError: there is no CT series in DICOM files below .
    """
    root, settings = Path(source), Options(**options)
    problems: list[str] = []
    model = open_model(like, settings)
    if not (series := _find_series(root, exclude, problems)) and not problems:
        raise InputError(f"there is no CT series in DICOM files below {root}")
    annotations = _find_annotations(root, exclude, problems)
    sources, visits = [], Counter[str]()
    for header, files in series:
        visits[header.patient] += 1
        visit = visits[header.patient]
        pid = header.patient if visit == 1 else f"{header.patient}-{visit}"
        if matches_any(pid, exclude):
            continue
        try:
            xml = _choose_annotation(annotations[header.series], files[0].parent)
        except InputError as error:
            problems.append(f"{pid}: {error}")
            continue
        read = functools.partial(_read, files, header, xml, settings.max_gap)
        sources.append(RawSource(pid, read, [*files, xml], [settings.max_gap, TRUTHS]))
    return prepare_store(
        out,
        sources,
        settings,
        model,
        kind="lidc",
        class_names={1: "nodule"},
        problems=problems,
        n_workers=n_workers,
    )


def _find_series(
    root: Path, exclude: Sequence[str], problems: list[str]
) -> list[tuple[Header, list[Path]]]:
    """One header of each CT series, and the files of its folder, which may hold others too."""
    folders = defaultdict(list)
    for path in dicom_files(root):
        folders[path.parent].append(path)
    series: dict[str, tuple[Header, list[Path]]] = {}
    for folder, files in folders.items():
        try:
            # The download has a quarter of a million files, and one series in each folder.
            headers = [read_header(files[0]), read_header(files[-1])]
            if headers[0].series != headers[1].series:
                headers = read_headers(files)
        except InputError as error:
            if not _is_excluded(files[0], exclude):
                problems.append(str(error))
            continue
        for header in {header.series: header for header in headers if _is_ct(header)}.values():
            named = header._replace(patient=header.patient or folder.name)
            series.setdefault(header.series, (named, []))[1].extend(files)
    return [series[uid] for uid in sorted(series)]


def _is_ct(header: Header) -> bool:
    """The collection also has radiographs, reports and segmentations."""
    is_localiser = "LOCALIZER" in header.image_type
    return header.kind == "image" and header.modality == "CT" and not is_localiser


def _find_annotations(
    root: Path, exclude: Sequence[str], problems: list[str]
) -> dict[str | None, list[Path]]:
    found = defaultdict(list)
    for path in (path for path in walk(root) if path.suffix.lower() == ".xml"):
        try:
            found[series_of(path)].append(path)
        except InputError as error:
            if not _is_excluded(path, exclude):
                problems.append(str(error))
    return found


def _choose_annotation(found: list[Path], folder: Path) -> Path:
    """A resubmitted correction, or else the file beside the series, or else the only one."""
    corrections = [path for path in found if "resubmitted" in path.name.lower()]
    found = corrections or [path for path in found if path.parent == folder] or found
    if not found:
        raise InputError("no XML file is about it")
    if len(found) > 1 and len({marks_digest(path) for path in found}) > 1:
        raise InputError(f"{' and '.join(map(str, found))} differ: keep one")
    return found[0]


def _is_excluded(path: Path, exclude: Sequence[str]) -> bool:
    """A file that cannot be read is known by its patient's folder."""
    return any(matches_any(part, exclude) for part in path.parts)


def _read(files: list[Path], header: Header, xml: Path, max_gap: float) -> RawScan:
    marks, readers = read_marks(xml)
    found = find_series(filter(_is_ct, read_headers(files)))
    own = [series for series in found if series.header.series == header.series]
    if len(own) > 1:
        raise InputError(
            f"its slices form several volumes, {shortlist(own)}: keep the files of one"
        )
    stack = stack_frames(own[0].frames, max_gap)
    grid, notes = stack.placement.grid, stack.notes
    if readers < len(READERS):
        notes.append(f"only {readers} readers saw it")
    outlined, small = nodules.rasterise(marks, stack, notes)
    labellings = nodules.truths(nodules.group(outlined, grid), small, grid.size[::-1], notes)
    about = {"patient": header.patient, "series": header.series}
    return RawScan(read_stack(stack), labellings, notes, about)
