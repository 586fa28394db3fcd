"""Predict and save all cases, without annotations."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from tqdm import tqdm

from patchmill.loaders import DetectionDataset, TiledIterator
from patchmill.utils.files import digest, read_json, write_json
from patchmill.utils.tables import write_csv
from patchmill.validation.files import with_world_coordinates
from patchmill.validation.findings import findings_of
from patchmill.validation.images import restored_image
from patchmill.validation.prediction import (
    PatientPrediction,
    Predictor,
    predict_with,
    views_of,
)
from patchmill.validation.saving import RECORDS, ResultFolder
from patchmill.validation.tables import joined
from patchmill.validation.tasks import InferenceOptions, Task, predicted_label, task_of
from patchmill.validation.whole_cases import Patients, as_tiles

_TABLES = {"masks": "detections.csv", "labels": "labels.csv"}


def predict_all(
    patients: Patients, predict: Predictor | Sequence[Predictor], out: str | Path, **options: Any
) -> dict[str, Path | None]:
    """Predict every case, and save the results on the cases' own grids. No annotation is needed.

    A case that an earlier call has finished, from the same image and with the same options, is
    skipped. So give each network its own `out`.

    Parameters
    ----------
    patients
        A data set's `test` or `val_patient`.
    predict
        A function from a chunk of tiles to their predictions, or a list of them.
    out
        The folder for `masks` and `detections.csv`, for `images`, or for `labels.csv`.
    options
        `docs/validation.md` lists them.

    Returns
    -------
    The file of each case's mask or image, or None where it has only rows in a table.
    """
    settings, tiles = InferenceOptions(**options), as_tiles(patients)
    task, folder = task_of(tiles), ResultFolder(out, tiles.dataset)
    files: dict[str, Path | None] = {}
    tables, skipped = [], 0
    for pid in tqdm(tiles.pids, "predicting", unit="case", disable=None):
        path = folder.root / RECORDS / f"{folder.names[pid]}.json"
        inputs = _digest_of_inputs(tiles, pid, settings)
        record = _finished(path, inputs, folder.root)
        if record is None:
            # Until it is written anew, the record must not vouch for a file of other inputs.
            path.unlink(missing_ok=True)
            prediction = predict_with(tiles, pid, predict, settings)
            record = {"inputs": inputs} | _save(prediction, tiles, task, folder, settings)
            del prediction
            write_json(path, record)
        else:
            skipped += 1
        files[pid] = folder.root / record["file"] if record["file"] else None
        tables.append(pd.DataFrame(record["rows"]).assign(pid=pid))
    if skipped:
        message = "%d cases were finished in %s already: for another network, choose another out"
        logging.getLogger("patchmill").warning(message, skipped, out)

    if task in _TABLES:
        table = joined([table for table in tables if len(table)] or tables)
        if isinstance(tiles.dataset, DetectionDataset):
            table = with_world_coordinates(table, tiles.dataset.store)
        write_csv(table, folder.root / _TABLES[task])
    return files


def _digest_of_inputs(patients: TiledIterator, pid: str, settings: InferenceOptions) -> str:
    image = patients.case(pid).volumes["data"].checksum()
    options = settings.model_dump(exclude={"test_aug", "tiles_per_chunk"})
    tiling = [patients.tiles(pid).tolist(), patients.merges_slices]
    return digest([pid, image, options, tiling, views_of(patients, pid, settings)])


def _finished(path: Path, inputs: str, root: Path) -> dict[str, Any] | None:
    """The record of a case that needs no more work."""
    if not path.exists():
        return None
    record: dict[str, Any] = read_json(path)
    has_file = not record["file"] or (root / record["file"]).exists()
    return record if record["inputs"] == inputs and has_file else None


def _save(
    prediction: PatientPrediction,
    patients: TiledIterator,
    task: Task,
    folder: ResultFolder,
    settings: InferenceOptions,
) -> dict[str, Any]:
    """Save a case's file. Return its name, and the columns of the case's rows in the table."""
    path, rows = None, pd.DataFrame()
    if task == "labels":
        rows = pd.DataFrame([predicted_label(prediction, patients)])
    elif task == "images":
        path = folder.save_image(prediction.pid, restored_image(prediction, patients))
    else:
        labels, rows = findings_of(prediction, patients, settings)
        if labels is not None:
            path = folder.save_mask(prediction.pid, labels)
    name = path.relative_to(folder.root).as_posix() if path else None
    return {"file": name, "rows": rows.to_dict("list")}
