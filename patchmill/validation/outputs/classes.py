"""Probabilities of classes or of regions, as a label map and its components."""

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.utils.errors import InputError
from patchmill.utils.label_scheme import LabelScheme
from patchmill.utils.types import Array
from patchmill.validation.blending import Slab
from patchmill.validation.options import Components
from patchmill.validation.outputs.base import Findings, Job, Reducer
from patchmill.validation.outputs.components import ObjectFinder
from patchmill.validation.probabilities import (
    are_probabilities,
    best_classes,
    extremes,
    require_probabilities,
)
from patchmill.validation.tasks import is_class_specific, is_per_slice

# Certainty in two regions that contradict each other must still leave a best class.
_MOST_CERTAIN = 1 - 1e-6
# Logits are negative nearly everywhere in some channel, so a sample of voxels shows them.
_SAMPLING_STEP = 16


class ClassReducer(Reducer):
    """Keeps the most likely class of each voxel."""

    def __init__(self, job: Job, first: Slab) -> None:
        self._job, classes = job, list(job.patients.dataset.class_names)
        channels = self._channel_count(first)
        self._is_binary = channels <= 2
        self._foreground = classes[0] if self._is_binary and len(classes) == 1 else 1
        self._mask = job.spool(first, np.min_scalar_type(max(channels - 1, self._foreground)))
        self._finder = ObjectFinder(job.axes_of(first), job.settings.score)
        self._by_plane = is_per_slice(job.patients, job.pid)
        self._has_logits = False

    def add(self, slab: Slab) -> None:
        job, scores = self._job, self._probabilities(slab)
        labels, best = best_classes(scores)
        saved = labels[None].astype(self._mask.dtype, copy=False)
        if self._foreground > 1:
            saved = saved * self._foreground
        self._mask.write(slab.region, slab.in_case_order(saved))
        if job.is_scored and job.has_ignored_voxels:
            annotated = job.patients.case(job.pid).volumes["seg"].read(slab.region)[0]
            labels = labels * np.moveaxis(annotated >= 0, slab.axis, 0)
        if self._are_logits(scores, best):
            scores = softmax(scores, axis=0)
            best = scores.max(axis=0)
        evidence = object_evidence(labels, best, scores, job.settings.components)
        self._finder.add(*evidence, self._by_plane, slab.section)

    def finish(self) -> Findings:
        job = self._job
        boxes = self._finder.table(job.settings.min_voxels)
        if self._is_binary:
            boxes = without_classes(boxes, job)
        return Findings(job.pid, "classes", self._mask, boxes)

    def _probabilities(self, slab: Slab) -> Array:
        return slab.values

    def _are_logits(self, scores: Array, best: Array) -> bool:
        """Only several channels may be. One alone could be any kind of score, and is refused."""
        if len(scores) == 1:
            require_probabilities(best, self._job.pid)
            return False
        lowest, highest = extremes(best, self._job.pid)
        lowest = min(lowest, scores[..., ::_SAMPLING_STEP, ::_SAMPLING_STEP].min())
        self._has_logits |= not are_probabilities(lowest, highest)
        return self._has_logits

    def _channel_count(self, first: Slab) -> int:
        """That of the probabilities, if it fits the classes."""
        patients, count = self._job.patients, len(first.values)
        dataset = patients.dataset
        if not dataset.class_names:
            return count
        highest = max(dataset.class_names)
        has_one_class = len(dataset.class_names) == 1 or not is_class_specific(patients)
        remedy = f"return {highest + 1}, the probability of the background and of each class"
        if regions := dataset.labels.regions:
            remedy += f", or of each of the {len(regions)} regions"
        if count <= highest and not (has_one_class and count <= 2):
            raise InputError(
                f"predictions have {count} channels, but the classes go up to {highest}: {remedy}, "
                "not a label map"
            )
        # Where classes are only those that the masks happen to hold, another is a false alarm.
        if count > highest + 1 and not isinstance(dataset, ObjectCollection):
            raise InputError(
                f"predictions have {count} channels, but the classes only go up to {highest}: "
                + remedy
            )
        return count


class RegionReducer(ClassReducer):
    """Gives each voxel the class whose regions fit its sigmoid outputs best."""

    def __init__(self, job: Job, first: Slab) -> None:
        scheme = job.patients.dataset.labels
        self._membership = _membership(scheme).astype(np.float32)
        self._is_repeat = representatives(scheme) != np.arange(len(self._membership))
        super().__init__(job, first)

    def finish(self) -> Findings:
        boxes = self._finder.table(self._job.settings.min_voxels)
        return Findings(self._job.pid, "regions", self._mask, boxes)

    def _probabilities(self, slab: Slab) -> Array:
        """Taking the regions as independent, a class's log odds are the sum of its regions'."""
        require_probabilities(slab.values, self._job.pid)
        odds = logit(slab.values.clip(1 - _MOST_CERTAIN, _MOST_CERTAIN))
        class_odds = np.tensordot(self._membership, odds, axes=1)
        class_odds[self._is_repeat] = -np.inf
        return np.asarray(softmax(class_odds, axis=0))

    def _channel_count(self, first: Slab) -> int:
        classes, regions = self._membership.shape
        if len(first.values) != regions:
            raise InputError(
                f"predictions have {len(first.values)} channels, but the data set has {regions} "
                "regions: return the probability of each, or leave out outputs='regions'"
            )
        return int(classes)


def representatives(scheme: LabelScheme) -> Array:
    """For each class from 0, the lowest one that lies in just the same regions."""
    rows = [tuple(row) for row in _membership(scheme)]
    return np.array([rows.index(row) for row in rows])


def _membership(scheme: LabelScheme) -> Array:
    """Whether each class from 0 lies in each region."""
    members = [label for region in scheme.regions.values() for label in region]
    classes = np.arange(max([0, *scheme.class_names, *members]) + 1)
    inside = [np.isin(classes, region) for region in scheme.regions.values()]
    return np.reshape(inside, (len(inside), len(classes))).T


def object_evidence(
    labels: Array, best: Array, probabilities: Array, components: Components
) -> tuple[Array, Array]:
    """What an `ObjectFinder` takes. `best` is each voxel's highest probability."""
    if components == "foreground" and len(probabilities) > 2:
        return np.minimum(labels, 1), probabilities[1:]
    return labels, best[None]


def without_classes(boxes: pd.DataFrame, job: Job) -> pd.DataFrame:
    """Boxes of the foreground have the data set's only class, or else stand for any."""
    classes = list(job.patients.dataset.class_names)
    if len(classes) > 1:
        return boxes.drop(columns="class")
    return boxes.assign(**{"class": classes[0]}) if classes else boxes
