"""Score a folder of masks from any tool against a folder of annotations."""

import logging
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from patchmill.engine.kernels.labels import find_objects
from patchmill.readers.layouts.pairing import Entry, pair
from patchmill.readers.masks import classes_as_predicted, instance_mask, value_name, values_in
from patchmill.readers.medical.files import EXTENSIONS, read_channels
from patchmill.readers.medical.grids import align_mask
from patchmill.readers.medical.images import Image
from patchmill.readers.pictures import PICTURES
from patchmill.readers.stacks import STACKS, File, Sample, StackReader
from patchmill.utils.config import Settings
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.files import visible_files
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.labels import as_labels
from patchmill.utils.settings import Natural
from patchmill.utils.types import Array
from patchmill.validation.instances import instance_measure, instance_table
from patchmill.validation.masks import mask_table
from patchmill.validation.measures import MASK_METRICS, mask_means, masks_by_class, measure_all
from patchmill.validation.options import Tolerance
from patchmill.validation.report import Evaluation
from patchmill.validation.tables import FOREGROUND

_EXTENSION = re.compile(
    rf"(\.ome)?({'|'.join(map(re.escape, (*EXTENSIONS, *PICTURES, *STACKS)))})$", re.IGNORECASE
)
# What tools write for true.
_TRUE_VALUES = {1, 255, 65535}
_LOWEST_COLOUR = 2**24


class ScoreOptions(Settings):
    """How two folders of masks are compared. These are the options of `score`.

    Examples
    --------
    >>> ScoreOptions(ignore=255).instances
    False
    """

    tolerance: Tolerance = "auto"
    """Millimetres within which surfaces agree, for the normalised surface distance. "auto" is 1, or
    two of the finest steps where voxels are under 0.05 mm."""
    instances: bool = False
    """Whether values are the ids of objects, and not classes."""
    ignore: int | None = None
    """A value of the annotated masks that marks voxels to ignore, as negative ones do."""
    partial: bool = False
    """Whether annotated masks without a prediction are left out, and not refused."""
    resamples: Natural = 500
    """The number of bootstrap samples of the cases, for 95% intervals."""


class _Pair(NamedTuple):
    pid: str
    predicted: Array
    truth: Array
    spacing: tuple[float, ...] | None


def score(truth: str | Path, predictions: str | Path, **options: Any) -> Evaluation:
    """Compare the masks of the same names in two folders.

    Parameters
    ----------
    truth, predictions
        The folders of the annotated and of the predicted masks: scans, pictures or stacks.
    **options
        Those of `ScoreOptions`.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as annotated, tempfile.TemporaryDirectory() as predicted:
    ...     np.save(f"{annotated}/a.npy", np.array([[1, 1, 1], [0, 0, 0]]))
    ...     np.save(f"{predicted}/a.npy", np.array([[1, 0, 0], [0, 0, 0]]))
    ...     score(annotated, predicted, resamples=0).metrics["mean_dice"]
    0.5
    """
    settings = ScoreOptions(**options)
    truth = Path(truth)
    predictions = _folder_of_masks(Path(predictions), truth)
    files = _pair_files(truth, predictions, settings.partial)
    meanings = {} if settings.instances else _meanings(truth, predictions, settings.ignore)
    if settings.ignore is not None:
        meanings[settings.ignore] = IGNORE
    pids, masks, instances = [], [], []
    for name, paths in tqdm(files.items(), "scoring", unit="mask", disable=None):
        for pid, predicted, annotated, spacing in _read_pairs(name, *paths):
            annotated = _replaced(annotated, meanings)
            if settings.instances:
                instances.append(instance_table(predicted, annotated).assign(pid=pid))
                predicted, annotated = np.minimum(predicted, 1), np.minimum(annotated, 1)
            table = _compare(predicted, annotated, spacing, settings.tolerance)
            masks.append(table.assign(pid=pid))
            pids.append(pid)

    dice = _named(pd.concat(masks, ignore_index=True))
    _require_a_shared_class(dice, truth, predictions)
    tables = {"classes": _classes(dice, len(pids)), "dice": dice}
    measures = [mask_means(dice, pids)]
    if settings.instances:
        tables["instances"] = pd.concat(instances, ignore_index=True)
        measures.append(instance_measure(tables["instances"], pids))
    metrics = measure_all(measures, len(pids), settings.resamples)
    metrics |= masks_by_class(dice.sort_values("class"))
    return Evaluation(metrics | {"scans": len(pids), "options": settings.model_dump()}, tables)


def _folder_of_masks(folder: Path, truth: Path) -> Path:
    """The `out` of `validate` or `predict_all` stands for the masks in it."""
    inner = folder / "masks"
    if not inner.is_dir() or inner.resolve() == truth.resolve():
        return folder
    # Beside `metrics.json`, pictures are plots.
    return inner if (folder / "metrics.json").is_file() or not _mask_files(folder) else folder


def _meanings(truth: Path, predictions: Path, ignore: int | None) -> dict[int, int]:
    """The classes that annotated levels and colours stand for. Scans hold classes as they are."""
    found = [{v for v in values if v >= 0 and v != ignore} for values in _picture_values(truth)]
    predicted = set[int]().union(*_picture_values(predictions))
    meanings = dict(classes_as_predicted(found, predicted))
    if len(classes := [value for value, label in meanings.items() if label > 0]) > 1:
        pairs = ", ".join(f"{value_name(value)} is class {meanings[value]}" for value in classes)
        logging.getLogger("patchmill").warning("in %s, %s", truth, pairs)
    return meanings


def _picture_values(folder: Path) -> Iterator[set[int]]:
    for path in _mask_files(folder):
        if not path.name.lower().endswith(EXTENSIONS):
            yield from (values_in(sample.volume) for sample in _read_stack(path).values())


def _replaced(labels: Array, meanings: Mapping[int, int]) -> Array:
    if not meanings:
        return labels
    replaced = labels.astype(np.promote_types(labels.dtype, np.int8))
    for value, label in meanings.items():
        replaced[labels == value] = label
    return replaced


def _require_a_shared_class(dice: pd.DataFrame, truth: Path, predictions: Path) -> None:
    found = set(dice["class"][dice["predicted_voxels"] > 0])
    wanted = set(dice["class"][dice["true_voxels"] > 0])
    if found and wanted and not found & wanted:
        ours, theirs = (shortlist([*map(_class_name, classes)]) for classes in (found, wanted))
        raise InputError(
            f"{truth} holds {theirs}, but {predictions} {ours}: number the classes alike, or pass "
            "--instances if the values are objects' ids"
        )


def _pair_files(truth: Path, predictions: Path, partial: bool) -> dict[str, tuple[Path, Path]]:
    """The predicted and the annotated file of each case."""
    layout = pair(_entries(truth), _entries(predictions))
    problems = [*layout.problems.values()]
    problems += [f"{entry.path} has no true mask in {truth}" for entry in layout.unpaired]
    if not partial:
        problems += [
            f"{case.channels['']} has no prediction: add it, or leave such out with --partial"
            for case in layout.cases
            if not case.masks
        ]
    if problems:
        raise InputError.listing("these masks do not pair up by name", sorted(problems))
    return {case.id: (case.masks[""], case.channels[""]) for case in layout.cases if case.masks}


def _mask_files(folder: Path) -> list[Path]:
    return [path for path in visible_files(folder) if _EXTENSION.search(path.name)]


def _entries(folder: Path) -> list[Entry]:
    if not (paths := _mask_files(folder)):
        raise InputError(f"{folder} holds no masks, such as NIfTI, NRRD, PNG or TIFF files")
    return [Entry(path, _EXTENSION.sub("", path.name)) for path in paths]


def _read_pairs(pid: str, predicted: Path, truth: Path) -> Iterator[_Pair]:
    """One pair of label maps for scans, and one for each series and time point of a stack."""
    are_scans = [path.name.lower().endswith(EXTENSIONS) for path in (predicted, truth)]
    if all(are_scans):
        annotated, notes = _read_scan(truth), list[str]()
        labels = align_mask(_read_scan(predicted), annotated.placement, str(predicted), notes)
        for note in notes:
            logging.getLogger("patchmill").warning(note)
        spacing = tuple(annotated.grid.spacing[::-1])
        yield _Pair(pid, labels, as_labels(annotated.values, str(truth)), spacing)
        return
    if any(are_scans):
        raise InputError(f"only one of {predicted} and {truth} has a header: save them alike")
    found = _read_stack(predicted)
    wanted = _read_stack(truth, like=found)
    if "?" in next(iter(found.values())).file_axes.named:
        found = _read_stack(predicted, like=wanted)
    shapes = [[sample.volume.shape for sample in each.values()] for each in (found, wanted)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"{predicted} holds {len(found)} of {shapes[0][0]}, but {truth} {len(wanted)} of "
            f"{shapes[1][0]}: save predictions at the size of their annotations"
        )
    for ours, (place, theirs) in zip(found.values(), wanted.items(), strict=True):
        labels, annotation = ours.volume.to_array()[0], theirs.volume.to_array()[0]
        yield _Pair(pid + place, labels, annotation, theirs.spacing)


def _read_scan(path: Path) -> Image:
    channels = read_channels(path, as_labels=True)
    if len(channels) > 1:
        raise InputError(f"{path} has {len(channels)} channels: save it as one map of labels")
    return channels[0]


def _read_stack(path: Path, like: dict[str, Sample] | None = None) -> dict[str, Sample]:
    """Axes that the file leaves open are those that the file of `like` names."""
    file, other = File(path, as_labels=True), None
    if like and "?" not in (axes := next(iter(like.values())).file_axes).named:
        other = axes._replace(given=axes.named)
    try:
        series = file.open()[0]
        sides = zip(series.axes, series.array.shape, strict=True)
        depth = sum(size > 1 and axis not in "TCS" for axis, size in sides)
        samples = StackReader(3 if depth > 2 else 2).samples(file, other)
        return {place: s._replace(volume=instance_mask(s.volume)) for place, s in samples.items()}
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} cannot be read as a mask: {error}") from None


def _compare(
    predicted: Array, truth: Array, spacing: tuple[float, ...] | None, tolerance: Tolerance
) -> pd.DataFrame:
    """A row for each value that one of the masks holds."""
    found, wanted = ({*find_objects(labels)[0].tolist()} for labels in (predicted, truth))
    if len(found) == len(wanted) == 1 and found | wanted <= _TRUE_VALUES and found != wanted:
        predicted, found = np.where(predicted > 0, max(wanted), 0), wanted
    values = np.array([0, *sorted(found | wanted)])
    if values[-1] <= 255:
        return mask_table(predicted, truth, (), spacing, tolerance)
    # Colours and other large values are numbered, since time and memory grow with the highest.
    numbered = np.where(truth < 0, IGNORE, np.searchsorted(values, truth))
    table = mask_table(np.searchsorted(values, predicted), numbered, (), spacing, tolerance)
    return table.assign(**{"class": values[table["class"]]})


def _named(dice: pd.DataFrame) -> pd.DataFrame:
    if {*dice["class"]} <= _TRUE_VALUES and dice["pid"].is_unique:
        dice = dice.assign(name=FOREGROUND, **{"class": 1})
    else:
        dice = dice.assign(name=dice["class"].map(_class_name))
    first = ["pid", "class", "name"]
    return dice[[*first, *dice.columns.drop(first)]]


def _class_name(value: int) -> str:
    return f"class {value}" if value < _LOWEST_COLOUR else value_name(value)


def _classes(dice: pd.DataFrame, cases: int) -> pd.DataFrame:
    by_class = dice.groupby(["class", "name"])
    means = by_class[list(MASK_METRICS)].mean()
    return means.assign(both_masks_empty=cases - by_class.size()).reset_index()
