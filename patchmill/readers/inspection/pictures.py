"""Inspect pictures, stacks and clips."""

import functools
import itertools
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from patchmill.readers.chunked import SeveralArraysError
from patchmill.readers.folders import list_files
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
from patchmill.readers.layouts import pair_files, walk
from patchmill.readers.layouts.tasks import find_task
from patchmill.readers.masks import coded, value_name
from patchmill.readers.pictures import PICTURES
from patchmill.readers.series import Series
from patchmill.readers.stacks import STACKS, File
from patchmill.readers.table_masks import Points, Runs, pair_runs
from patchmill.readers.video import decode_video
from patchmill.utils.errors import InputError
from patchmill.utils.labels import as_labels
from patchmill.utils.names import is_mask_name
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_VIDEOS = (".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".wmv")
_BLOCK_VOXELS = 2**24


def inspect_pictures(path: Path, labels: Path | None, limit: int | None) -> Report | None:
    """Read a file, or those in a folder and its folders, with their masks, if there are any."""
    task = find_task(path, labels)
    images = _files(task.images, depth=1 if task.labels else 2)
    if not images:
        return None
    root = path.parent if path in images else path
    problems: list[str] = []
    masks = _files(task.labels, depth=1) if task.labels else []
    if not task.labels and 0 < sum(is_mask_name(file.stem) for file in images) < len(images):
        masks = images
    partners: dict[Path, Path | Runs | None] = dict.fromkeys(images)
    if task.labels and task.labels.is_dir() and not masks:
        masks = list_files(task.labels, (".csv",))
    if labels and labels.suffix.lower() == ".csv":
        masks, partners = [labels], {**pair_runs(images, labels, False, problems)}
    elif len(images) == 1 and masks == [labels]:
        partners = {images[0]: labels}
    elif masks:
        partners = {**pair_files(images, masks, problems)}

    reported = "\n".join(problems)
    skipped = {}
    for file in {*images, *masks} - {*partners, *map(_path_of, partners.values())}:
        if str(file) not in reported:
            skipped[file] = "it pairs with nothing that is needed"
    if path not in images:
        for file in {*walk(path, 2, STACKS)} - {*images, *masks}:
            if file.is_file() and file.name != "dataset.json":
                skipped[file] = "it is not among the images and masks"

    folder = task.images if task.images.is_dir() else root
    pairs = {relative(image, folder): (image, mask) for image, mask in partners.items()}
    cases = read_all(functools.partial(_read, root), pairs, limit)
    labelled = len(pairs) if masks else 0
    heading = [f"{tally(len(pairs), 'image file', limit)}; {labelled} with masks"]
    names = {label: name for label, name in task.class_names.items() if label}
    for value in {value for case in cases.values() for value in case.voxels}:
        if "colour" in (name := value_name(value)):
            names[value] = name
    return Report(heading, root, cases, names, skipped, problems)


def _files(source: Path, depth: int) -> list[Path]:
    paths = [source]
    if source.is_dir() and source.suffix.lower() not in STACKS:
        paths = list(walk(source, depth, STACKS))
    return [path for path in paths if path.suffix.lower() in (*PICTURES, *STACKS, *_VIDEOS)]


def _read(root: Path, files: tuple[Path, Path | Runs | None], findings: Findings) -> None:
    image, mask = files
    if image.suffix.lower() in _VIDEOS:
        findings.rows.append(_clip(image, findings))
        return
    found = list(_arrays(File(image, drops_alpha=False)))
    for name, series in found:
        spacing = [f"{axis} {size:.4g}" for axis, size in series.spacing.items()]
        row = {
            "array": name,
            "shape": sides(series.array.shape),
            "axes": series.axes,
            "spacing/mm": ", ".join(spacing),
            "dtype": np.dtype(series.array.dtype).name,
            "values": value_range(_blocks(series), findings),
            "mask": relative(_path_of(mask) or image, root) if mask else "",
        }
        findings.rows.append(row)
    if any("?" in series.axes and len(series.axes) > 2 for _, series in found):
        findings.notes.append("it does not name the axes marked ?: set axes unless all are space")
    if isinstance(mask, Path) and mask.suffix.lower() != ".csv":
        _read_mask(mask, found[0][1], findings)
    elif mask:
        table = Points(mask, radius=0) if isinstance(mask, Path) else mask
        volume = table.mask(tuple(size for _, size in _extent(found[0][1])))
        findings.voxels.update(count_labels(map(volume.read, volume.blocks())))


def _path_of(mask: Path | Runs | None) -> Path | None:
    return mask.path if isinstance(mask, Runs) else mask


def _read_mask(path: Path, image: Series, findings: Findings) -> None:
    for _, mask in _arrays(File(path, as_labels=True)):
        if {*_extent(mask)} != {*_extent(image)} and "?" not in mask.axes + image.axes:
            findings.notes.append(f"its mask has another shape, {sides(mask.array.shape)}")
        blocks = _blocks(mask)
        try:
            if mask.axes == "YXS":
                colours = Volume(np.moveaxis(np.asarray(mask.array), -1, 0))
                blocks = iter([coded(colours).to_array()])
            voxels = count_labels(as_labels(block, "it") for block in blocks)
        except ValueError:
            findings.notes.append(f"{path.name} holds no labels, so it can only be a target")
        else:
            findings.voxels.update(voxels)


def _extent(series: Series) -> list[tuple[str, int]]:
    sizes = zip(series.axes, series.array.shape, strict=True)
    return [(axis, size) for axis, size in sizes if axis not in "CS" and size > 1]


def _arrays(file: File) -> Iterator[tuple[str, Series]]:
    """All images of a file, under the keys and the numbers that choose them."""
    try:
        found = file.open()
    except SeveralArraysError as error:
        for name in error.names:
            yield from _arrays(file._replace(key=f"{file.key}/{name}" if file.key else name))
        return
    except (OSError, ValueError) as error:
        raise InputError(f"{file.path} cannot be used: {error}") from None
    for number, series in enumerate(found):
        place = f"s={number}" if len(found) > 1 else ""
        if np.dtype(series.array.dtype).kind in "biuf" and series.array.shape:
            yield f"{file.key or ''} {place}".strip(), series


def _blocks(series: Series) -> Iterator[Array]:
    """Parts of an array that fit into memory, however large it is."""
    shape = series.array.shape
    parts = []
    for axis, size in enumerate(shape):
        voxels_per_index = max(math.prod(shape[axis + 1 :]), 1)
        step = max(_BLOCK_VOXELS // voxels_per_index, 1)
        parts.append([slice(start, min(start + step, size)) for start in range(0, size, step)])
    for region in itertools.product(*parts):
        yield np.asarray(series.array[region])


def _clip(path: Path, findings: Findings) -> dict[str, str]:
    count, ends = 0, []
    for frame in decode_video(path):
        count += 1
        ends += [frame.pixels.min(), frame.pixels.max()]
    return {
        "shape": sides([count, *frame.pixels.shape[1:], len(frame.pixels)]),
        "axes": "TYXS",
        "dtype": frame.pixels.dtype.name,
        "values": value_range([np.array(ends)], findings),
    }
