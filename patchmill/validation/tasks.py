"""What a data set asks of a network, and the options that `validate` and `predict_all` share."""

from typing import Any, Literal

import numpy as np

from patchmill.loaders import TiledIterator
from patchmill.utils.errors import InputError
from patchmill.validation.findings import SegmentationOptions
from patchmill.validation.prediction import PatientPrediction, PredictionOptions

Task = Literal["masks", "images", "labels"]


class InferenceOptions(PredictionOptions, SegmentationOptions):
    """How tiles become a case, and a mask its objects."""


def task_of(patients: TiledIterator) -> Task:
    """Whether a case's result is a mask with objects, an image, or one label."""
    if not patients.pids:
        raise InputError("there are no cases to predict")
    case = patients.case(patients.pids[0])
    if "seg" in case.volumes:
        return "masks"
    if "label" in case.attributes or getattr(patients.cf, "workflow", "") == "classification":
        return "labels"
    return "masks" if patients.dataset.class_names else "images"


def predicted_label(prediction: PatientPrediction, patients: TiledIterator) -> dict[str, Any]:
    """A table's row with a case's most likely class, and the probability of each."""
    names, chances = patients.dataset.class_names, prediction.probabilities
    if chances is not None and chances.shape == (1,) and len(names) == 2:
        chances = np.concatenate([1 - chances, chances])
    if chances is None or chances.shape != (len(names),) or not np.isfinite(chances).all():
        raise InputError(
            f"there are {len(names)} classes: return their probabilities as (tiles, {len(names)})"
        )
    labels = sorted(names)
    label = labels[chances.argmax()]
    row = {"pid": prediction.pid, "predicted": label, "predicted_name": names[label]}
    return row | {f"probability_{n}": float(p) for n, p in zip(labels, chances, strict=True)}
