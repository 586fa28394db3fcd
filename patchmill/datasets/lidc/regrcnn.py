"""Import a directory that RegRCNN preprocessed. This is the only place that reads a pickle."""

import functools
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from patchmill.datasets.lidc import nodules
from patchmill.datasets.lidc.config import MERGED, READERS, SPACING
from patchmill.engine.kernels.labels import find_objects
from patchmill.readers.medical.assembly import numbered
from patchmill.readers.medical.raw import Labelling
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.grid import Grid
from patchmill.utils.labels import as_labels
from patchmill.utils.store.reader import Store
from patchmill.utils.store.scan import Scan
from patchmill.utils.store.writer import Source, build_store
from patchmill.utils.types import Array

_MERGED_FOLDER, _READERS_FOLDER, _TABLE = "patient_gts_merged", "patient_gts_sa", "info_df.pickle"


def import_regrcnn(source: str | Path, out: str | Path, n_workers: int | None = None) -> Store:
    """Make an LIDC store from RegRCNN's files. Pickles can run code, so import only your own.

    Parameters
    ----------
    source
        The directory that RegRCNN preprocessed.
    out
        The store to write, or to bring up to date.
    n_workers
        How many scans are imported at once. By default one for each CPU, up to 8.

    Examples
    --------
    >>> Path("patient_gts_merged").mkdir()
    >>> np.save("0001a_img.npy", np.zeros((4, 8, 8)))
    >>> np.save("patient_gts_merged/0001a_rois.npy", np.ones((4, 8, 8)))
    >>> table = pd.DataFrame({"pid": ["0001a"], "class_target": [[4.5]]})
    >>> table.to_pickle("patient_gts_merged/info_df.pickle")
    >>> import_regrcnn(".", "store").objects["malignancy"].tolist()
    [4.5]
    """
    root = Path(source)
    folders = [
        name for name in (_MERGED_FOLDER, _READERS_FOLDER) if (root / name / _TABLE).exists()
    ]
    if not folders:
        raise InputError(f"{root} has no {_TABLE} in {_MERGED_FOLDER} or {_READERS_FOLDER}")
    tables = {name: _read_scores(root / name / _TABLE) for name in folders}
    sources = []
    for pid in sorted({pid for table in tables.values() for pid in table}):
        files = {name: _array_file(root / name, f"{pid}_rois") for name in folders}
        image = _array_file(root, f"{pid}_img")
        scores = {name: tables[name].get(pid) for name in folders}
        load = functools.partial(_load, pid, image, files, scores)
        sources.append(Source(pid, load, [image, *files.values()], scores))
    return build_store(out, sources, kind="lidc", class_names={1: "nodule"}, n_workers=n_workers)


def _read_scores(path: Path) -> dict[str, list[list[float]]]:
    """For each scan and object, one score or four."""
    try:
        table = pd.read_pickle(path)
        return {
            str(pid): [np.ravel(scores).astype(float).tolist() for scores in objects]
            for pid, objects in zip(table["pid"], table["class_target"], strict=True)
        }
    except Exception as error:
        raise InputError(f"{path} is not a table with pid and class_target: {error!r}") from None


def _array_file(folder: Path, stem: str) -> Path:
    plain = folder / f"{stem}.npy"
    return plain if plain.exists() else folder / f"{stem}.npz"


def _read_array(path: Path) -> Array:
    try:
        content = np.load(path)
        return np.asarray(content if isinstance(content, np.ndarray) else content[content.files[0]])
    except Exception as error:
        raise InputError(f"{path} is missing or damaged ({error})") from None


def _load(pid: str, image_file: Path, files: dict[str, Path], scores: dict[str, Any]) -> Scan:
    image, notes = _read_array(image_file), list[str]()
    masks: dict[str, Labelling] = {}
    if _READERS_FOLDER in files:
        labels = _read_mask(
            files[_READERS_FOLDER], (len(READERS), *image.shape), scores[_READERS_FOLDER]
        )
        masks = nodules.truths(_nodules(labels, scores[_READERS_FOLDER]), (), image.shape, notes)
    if _MERGED_FOLDER in files:
        labels = _read_mask(files[_MERGED_FOLDER], image.shape, scores[_MERGED_FOLDER])
        rows = map(_merged_row, scores[_MERGED_FOLDER])
        masks[MERGED] = Labelling(labels, dict(enumerate(rows, start=1)))
    truths = {name: numbered(own.labels, own.objects or {}, notes) for name, own in masks.items()}
    # The files have no headers. RegRCNN resamples to the spacing that is our default.
    grid = Grid(image.shape[::-1], SPACING)
    patient = re.sub(r"(?<=\d)[a-z]$", "", pid)
    return Scan(
        image.transpose(1, 2, 0)[None], truths, grid, attributes={"patient": patient}, notes=notes
    )


def _read_mask(path: Path, shape: tuple[int, ...], scores: list[list[float]] | None) -> Array:
    labels = np.ascontiguousarray(as_labels(_read_array(path), str(path)))
    if scores is None:
        raise InputError(f"{path.parent / _TABLE} does not list it")
    if labels.shape != shape:
        raise InputError(f"{path} has shape {labels.shape}, but its image asks for {shape}")
    ids = find_objects(labels.reshape(-1, *shape[-2:]))[0]
    if len(unrated := ids[ids > len(scores)]):
        raise InputError(
            f"{path} holds object {shortlist(unrated.tolist())}, which has no class_target"
        )
    return labels


def _nodules(labels: Array, scores: list[list[float]]) -> list[list[nodules.Region]]:
    if any(len(ratings) != len(READERS) for ratings in scores):
        raise InputError(f"{_READERS_FOLDER} needs {len(READERS)} scores for each object")
    regions: list[list[nodules.Region]] = [[] for _ in scores]
    for reader, mask in enumerate(labels):
        voxels = np.flatnonzero(mask > 0)
        ids = mask.ravel()[voxels]
        for label in np.unique(ids).tolist():
            rating = scores[label - 1][reader]
            ratings = {"malignancy": rating} if rating else {}
            regions[label - 1].append(nodules.Region(reader, voxels[ids == label], ratings))
    return regions


def _merged_row(scores: list[float]) -> dict[str, Any]:
    row = nodules.summarise([{"malignancy": score} for score in scores if score])
    if not row:
        raise InputError("an object has no score above 0")
    # A single score is a mean already, of whichever readers RegRCNN counted.
    return row | {"rated_by": len(READERS)} if len(scores) == 1 else row
