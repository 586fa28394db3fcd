"""Predict and save all cases, without annotations."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from patchmill.loaders import DetectionDataset, TiledIterator
from patchmill.utils.errors import InputError
from patchmill.utils.files import digest, read_json, write_json
from patchmill.validation.cases import process_cases
from patchmill.validation.files import with_world_coordinates
from patchmill.validation.options import InferenceOptions
from patchmill.validation.outputs.base import Findings, Job
from patchmill.validation.prediction import Predictor
from patchmill.validation.tables import joined
from patchmill.validation.tasks import task_of
from patchmill.validation.views import views_of
from patchmill.validation.whole_cases import Patients, as_tiles
from patchmill.validation.writing.folder import ResultFolder

Record = dict[str, Any]
"""What is noted of a finished case: its `source`, `inputs`, `file`, `rows` and `runs`."""


def predict_all(
    patients: Patients, predict: Predictor | Sequence[Predictor], out: str | Path, **options: Any
) -> dict[str, Path | None]:
    """Predict every case, and save the results on the cases' own grids. No annotation is needed.

    Memory holds one slab of probabilities, a tile thick. A case that an earlier call has finished,
    from the same image and with the same options, is skipped. So give each network its own `out`.
    The results of other cases stay there, also their rows in the tables.

    Parameters
    ----------
    patients
        A data set's `test` or `val_patient`.
    predict
        A function from a chunk of tiles to their predictions, or a list of them as an ensemble.
    out
        The folder for `masks` and `detections.csv`, for `images`, or for `labels.csv`.
    **options
        Those of `InferenceOptions` and `PredictionOptions`.

    Returns
    -------
    dict
        The file of each case's mask or image, or None where it has only rows in a table. The slices
        of a stack share one.

    Examples
    --------
    >>> import tempfile
    >>> import numpy as np
    >>> from patchmill.datasets import arrays
    >>> cf, masks = arrays.Config(patch_size=(8, 8)), {"a": np.eye(12, dtype=np.uint8)}
    >>> patients = arrays.PatientBatchIterator(cf, arrays.Dataset(cf, masks, masks, "yx"))
    >>> with tempfile.TemporaryDirectory() as out:
    ...     files = predict_all(patients, lambda chunk: chunk["data"], out)
    ...     files["a"].name, int(np.load(files["a"]).trace())
    ('a.npy', 12)
    """
    settings, tiled = InferenceOptions(**options), as_tiles(patients)
    task, folder = task_of(tiled), ResultFolder(out, tiled, settings)
    records = _finished(tiled, settings, folder)
    if records:
        message = "%d cases were finished in %s already: for another network, choose another out"
        logging.getLogger("patchmill").warning(message, len(records), out)

    def save(findings: Findings) -> Record:
        path = folder.save(findings)
        record = {
            "source": _source_of(tiled, findings.pid),
            "inputs": _digest_of_inputs(tiled, findings.pid, settings),
            "file": path.relative_to(folder.root).as_posix() if path else None,
            "rows": findings.rows.to_dict("list"),
            "runs": folder.runs_of(findings),
        }
        write_json(folder.record_of(findings.pid), record)
        return record

    pids = [pid for pid in tiled.pids if pid not in records]
    jobs = [Job(tiled, pid, settings, folder.scratch, is_scored=False) for pid in pids]
    records |= zip(pids, process_cases(jobs, task, predict, save), strict=True)

    folder.save_runs([row for pid in tiled.pids for row in records[pid]["runs"]])
    if task != "images":
        tables = [pd.DataFrame(records[pid]["rows"]).assign(pid=pid) for pid in tiled.pids]
        table = joined([table for table in tables if len(table)] or tables)
        if isinstance(tiled.dataset, DetectionDataset):
            table = with_world_coordinates(table, tiled.dataset.store)
        folder.save_rows(table)
    names = {pid: records[pid]["file"] for pid in tiled.pids}
    return {pid: folder.root / name if name else None for pid, name in names.items()}


def _source_of(patients: TiledIterator, pid: str) -> str | None:
    source = patients.case(pid).source
    return str(source.resolve()) if source else None


def _digest_of_inputs(patients: TiledIterator, pid: str, settings: InferenceOptions) -> str:
    image = patients.case(pid).volumes["data"].checksum()
    options = settings.model_dump(exclude={"test_aug", "tiles_per_chunk"})
    tiling = [patients.tiles(pid).tolist(), patients.merges_slices]
    return digest([pid, image, options, tiling, views_of(patients, pid, settings)])


def _finished(
    patients: TiledIterator, settings: InferenceOptions, folder: ResultFolder
) -> dict[str, Record]:
    """The records of the cases that need no more work. Another file's result is not replaced."""
    records = {}
    for pid in patients.pids:
        if folder.record_of(pid).exists():
            record = read_json(folder.record_of(pid))
            has_file = not record["file"] or (folder.root / record["file"]).exists()
            if not has_file:
                continue
            source, earlier = _source_of(patients, pid), record.get("source")
            if record["inputs"] == _digest_of_inputs(patients, pid, settings):
                records[pid] = record
            elif earlier not in (None, source):
                raise InputError(
                    f"the result for {source or pid} would replace that for {earlier} in "
                    f"{folder.root}: choose another out"
                )
    unfinished = {pid for pid in patients.pids if pid not in records}
    return {pid: records[pid] for pid in records if unfinished.isdisjoint(folder.saved_with(pid))}
