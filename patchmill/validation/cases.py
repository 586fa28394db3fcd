"""Take case after case through reading, the network, and whatever finishes it, all at once."""

import itertools
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

import pandas as pd
from tqdm import tqdm

from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.transforms import HeatMapTransform
from patchmill.utils.errors import InputError
from patchmill.utils.labels import sums_to_one
from patchmill.validation.blending import Slab
from patchmill.validation.options import Outputs
from patchmill.validation.outputs.base import Findings, Job, Reducer
from patchmill.validation.outputs.classes import ClassReducer, RegionReducer, without_classes
from patchmill.validation.outputs.images import ImageReducer
from patchmill.validation.outputs.instances import InstanceReducer, instance_steps
from patchmill.validation.outputs.points import PointReducer
from patchmill.validation.prediction import PatientPrediction, Predictor, predict_case
from patchmill.validation.tasks import Task, predicted_label, regions_look_like_classes, steps_in
from patchmill.validation.walks import Walk, plan_walk, read_ahead, read_chunks

Result = TypeVar("Result")

_REDUCERS: dict[Outputs, Callable[[Job, Slab], Reducer]] = {
    "classes": ClassReducer,
    "regions": RegionReducer,
    "instances": InstanceReducer,
    "points": PointReducer,
}


def process_cases(
    jobs: Sequence[Job],
    task: Task,
    predict: Predictor | Sequence[Predictor],
    finish: Callable[[Findings], Result],
) -> list[Result]:
    """What `finish` makes of each case.

    The network runs in the caller's thread. Meanwhile one thread reads the next chunk, and another
    finishes the case before. If the network fails or is interrupted, that case is still finished.
    """
    all_chunks = (read_chunks(job.patients, _walk(job)) for job in jobs)
    outcomes: list[Future[Result]] = []
    with (
        closing(read_ahead(itertools.chain.from_iterable(all_chunks))) as chunks,
        ThreadPoolExecutor(1, "patchmill-writer") as writer,
    ):
        for job in tqdm(jobs, "predicting", unit="case", disable=None):
            reduction = _Reduction(job, task)
            prediction = predict_case(
                job.patients, _walk(job), chunks, predict, job.settings, reduction.add, job.scratch
            )
            if outcomes:
                # Waiting keeps finished cases from piling up, and shows the writer's errors early.
                outcomes[-1].result()
            outcomes.append(writer.submit(reduction.finish, prediction, finish))
    return [outcome.result() for outcome in outcomes]


def _walk(job: Job) -> Walk:
    return plan_walk(job.patients, job.pid, job.settings.tiles_per_chunk)


class _Reduction:
    """Passes a case's slabs to the reducer that the first of them calls for."""

    def __init__(self, job: Job, task: Task) -> None:
        self._job, self._task = job, task
        self._reducer: Reducer | None = None

    def add(self, slab: Slab) -> None:
        if self._task != "labels":
            self._reducer = self._reducer or self._new_reducer(slab)
            self._reducer.add(slab)

    def finish(self, prediction: PatientPrediction, then: Callable[[Findings], Result]) -> Result:
        return then(self._findings(prediction))

    def _new_reducer(self, first: Slab) -> Reducer:
        job = self._job
        if self._task == "images":
            return ImageReducer(job, first)
        if first.shape != (wanted := job.patients.dataset.shape_of(job.pid)):
            raise InputError(
                f"the prediction for {job.pid} has the size {first.shape}, but its mask {wanted}: "
                "return (tiles, classes, *patch_size)"
            )
        return _REDUCERS[job.settings.outputs or _usual_outputs(job, first)](job, first)

    def _findings(self, prediction: PatientPrediction) -> Findings:
        job = self._job
        if self._task == "labels":
            row = predicted_label(job.pid, prediction.probabilities, job.patients)
            return Findings(job.pid, "label", None, pd.DataFrame([row]))
        findings = None if self._reducer is None else self._reducer.finish()
        if self._task == "masks" and prediction.boxes is not None:
            boxes = _checked_boxes(prediction.boxes, prediction.has_classes, job)
            findings = findings or Findings(job.pid, "boxes", None, boxes)
            return findings._replace(rows=boxes)
        if findings is None:
            raise InputError(
                f"this data set's targets are {self._task}: return (tiles, channels, *size)"
            )
        return findings


def _usual_outputs(job: Job, first: Slab) -> Outputs:
    """What the data set's own targets are, as far as the number of channels agrees."""
    dataset, channels = job.patients.dataset, len(first.values)
    if job.settings.instance_channels or instance_steps(job):
        return "instances"
    # Objects in a table have classes, and their masks are saved as such.
    if dataset.labels.mask_kind == "instance" and not isinstance(dataset, ObjectCollection):
        return "instances"
    volumes = {*job.patients.case(job.pid).volumes, *dataset.training_dtypes}
    if "heat_maps" in volumes or steps_in(job.patients.cf.pipeline(True), HeatMapTransform):
        return "points"
    if channels != len(dataset.labels.regions):
        return "classes"
    is_softmax = regions_look_like_classes(dataset.labels) and sums_to_one(first.values)
    return "classes" if is_softmax else "regions"


def _checked_boxes(boxes: pd.DataFrame, has_classes: bool, job: Job) -> pd.DataFrame:
    if len(boxes) and (lowest := boxes["class"].min()) < 1:
        raise InputError(
            f"a box of {job.pid} has class {lowest}, but classes count from 1: add 1 to your "
            "network's classes, or drop its boxes of the background"
        )
    classes = job.patients.dataset.class_names
    if has_classes and classes and len(boxes) and (highest := boxes["class"].max()) > max(classes):
        raise InputError(
            f"a box of {job.pid} has class {highest}, but the data set's classes only go up to "
            f"{max(classes)}: number your network's classes as the data set does"
        )
    return boxes if has_classes else without_classes(boxes, job)
