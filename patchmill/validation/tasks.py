"""What a data set asks of a network."""

from typing import Any, Literal, TypeVar

import numpy as np

from patchmill.loaders import TiledIterator
from patchmill.transforms import Compose, OneOf
from patchmill.utils.errors import InputError
from patchmill.utils.label_scheme import LabelScheme
from patchmill.utils.types import Array
from patchmill.validation.probabilities import class_probabilities

Task = Literal["masks", "images", "labels"]
Kind = TypeVar("Kind")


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


def is_class_specific(patients: TiledIterator) -> bool:
    """Whether the network was taught masks of classes, and not just of the foreground."""
    return bool(getattr(patients.cf, "class_specific_seg", True))


def is_per_slice(patients: TiledIterator, pid: str) -> bool:
    """Whether each slice of a case has objects of its own."""
    return patients.sliced_axis(pid) is not None and not patients.merges_slices


def regions_look_like_classes(labels: LabelScheme) -> bool:
    """Whether a network for the regions has as many channels as one for the classes."""
    return len(labels.regions) == max(labels.class_names, default=0) + 1


def steps_in(step: Any, kind: type[Kind]) -> list[Kind]:
    """The steps of one kind in a pipeline, however deep."""
    if isinstance(step, Compose | OneOf):
        return [found for inner in step.transforms for found in steps_in(inner, kind)]
    return [step] if isinstance(step, kind) else []


def predicted_label(pid: str, scores: Array | None, patients: TiledIterator) -> dict[str, Any]:
    """A table's row with a case's most likely class, and the probability of each."""
    names = patients.dataset.class_names
    if scores is not None and scores.ndim == 1:
        scores = class_probabilities(scores, pid)
    if scores is not None and scores.shape == (1,) and len(names) == 2:
        scores = np.concatenate([1 - scores, scores])
    if scores is None or scores.shape != (len(names),):
        raise InputError(
            f"there are {len(names)} classes: return their probabilities as (tiles, {len(names)})"
        )
    labels = sorted(names)
    label = labels[scores.argmax()]
    row = {"pid": pid, "predicted": label, "predicted_name": names[label]}
    return row | {f"probability_{n}": float(p) for n, p in zip(labels, scores, strict=True)}
