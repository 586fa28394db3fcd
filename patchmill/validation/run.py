"""Validate over all cases in one call."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from patchmill.loaders import TiledIterator
from patchmill.utils.errors import InputError
from patchmill.validation.cases import process_cases
from patchmill.validation.evaluation import check_class_of_interest
from patchmill.validation.images import image_scores
from patchmill.validation.mask_scores import Tables, mask_evaluation, score_case
from patchmill.validation.measures import case_means, measure_all
from patchmill.validation.options import ValidationOptions
from patchmill.validation.outputs.base import Findings, Job
from patchmill.validation.prediction import Predictor
from patchmill.validation.report import Evaluation
from patchmill.validation.tables import joined
from patchmill.validation.tasks import Task, task_of
from patchmill.validation.whole_cases import Patients, as_tiles
from patchmill.validation.writing.folder import ResultFolder


def validate(
    patients: Patients,
    predict: Predictor | Sequence[Predictor],
    out: str | Path | None = None,
    **options: Any,
) -> Evaluation:
    """Predict every case, on any rank, and score the results as they are saved.

    Parameters
    ----------
    patients
        A data set's `val_patient` or `test`, with masks, targets or labels. A clip is its own
        target, and so is a clean photo.
    predict
        A function from a chunk of tiles to their predictions, or a list of them as an ensemble.
    out
        A folder for the metrics, tables and plots, and for each case's mask or image.
    **options
        Those of `ValidationOptions`, `MetricOptions`, `InferenceOptions` and `PredictionOptions`.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.datasets import arrays
    >>> cf, masks = arrays.Config(patch_size=(8, 8)), {"a": np.eye(12, dtype=np.uint8)}
    >>> patients = arrays.PatientBatchIterator(cf, arrays.Dataset(cf, masks, masks, "yx"))
    >>> validate(patients, lambda chunk: chunk["data"], resamples=0).metrics["mean_dice"]
    1.0
    """
    settings, tiled = ValidationOptions(**options), as_tiles(patients).scored()
    task = task_of(tiled)
    for case in map(tiled.case, tiled.pids):
        if not case.volumes.keys() & {"seg", "target"} and "label" not in case.attributes:
            raise InputError(
                f"{case.id} has no mask, target or label to score by: call predict_all"
            )
    check_class_of_interest(settings.class_of_interest, tiled.dataset.class_names or [1])
    folder = None if out is None else ResultFolder(out, tiled, settings)
    scratch = None if folder is None else folder.scratch
    jobs = {pid: Job(tiled, pid, settings, scratch, is_scored=True) for pid in tiled.pids}
    runs: list[dict[str, Any]] = []

    def save_and_score(findings: Findings) -> Tables:
        tables = _score(findings, jobs[findings.pid], task, settings)
        if folder is not None:
            folder.save(findings)
            runs.extend(folder.runs_of(findings))
        return {name: table.assign(pid=findings.pid) for name, table in tables.items()}

    cases = process_cases(list(jobs.values()), task, predict, save_and_score)
    tables = {name: joined([case[name] for case in cases]) for name in cases[0]}
    if task == "masks":
        result = mask_evaluation(tables, tiled, settings)
    elif task == "images":
        result = _image_evaluation(tables["images"], settings)
    else:
        result = _label_evaluation(tables["labels"], tiled, settings)
    if folder is not None:
        folder.save_runs(runs)
        result.save(folder.root)
    return result


def _score(findings: Findings, job: Job, task: Task, settings: ValidationOptions) -> Tables:
    if task == "masks":
        return score_case(findings, job, settings)
    if task == "images":
        return {"images": pd.DataFrame([image_scores(findings, job.patients)])}
    return {"labels": findings.rows}


def _image_evaluation(table: pd.DataFrame, settings: ValidationOptions) -> Evaluation:
    values = {f"mean_{name}": table[[name]].to_numpy() for name in ("psnr", "ssim")}
    metrics = measure_all([case_means(values)], len(table), settings.resamples)
    return Evaluation(metrics | {"scans": len(table)}, {"images": table})


def _label_evaluation(
    table: pd.DataFrame, patients: TiledIterator, settings: ValidationOptions
) -> Evaluation:
    table.insert(1, "class", [patients.case(pid).attributes["label"] for pid in table["pid"]])
    table["correct"] = table["predicted"] == table["class"]
    classes = table.groupby("class")["correct"].agg(cases="size", accuracy="mean").reset_index()
    classes.insert(1, "name", classes["class"].map(dict(patients.dataset.class_names)))
    accuracy = case_means({"accuracy": table[["correct"]].to_numpy(float)})
    metrics = measure_all([accuracy], len(table), settings.resamples)
    return Evaluation(metrics | {"scans": len(table)}, {"classes": classes, "labels": table})
