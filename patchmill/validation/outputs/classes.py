"""Probabilities of classes or of regions, as a label map and its components."""

import numpy as np
import pandas as pd
from scipy.special import logit, softmax

from patchmill.loaders.detection.objects import ObjectCollection
from patchmill.utils.errors import InputError
from patchmill.utils.label_scheme import LabelScheme
from patchmill.utils.labels import most_likely
from patchmill.utils.types import Array
from patchmill.validation.blending import Slab
from patchmill.validation.options import Components
from patchmill.validation.outputs.base import Findings, Job, Reducer
from patchmill.validation.outputs.components import ObjectFinder
from patchmill.validation.probabilities import are_probabilities, extremes, require_probabilities
from patchmill.validation.tasks import is_class_specific, is_per_slice

# Certainty in two regions that contradict each other must still leave a best class.
_MOST_CERTAIN = 1 - 1e-6
# Logits are negative nearly everywhere in some channel, so every so-manyth voxel shows them.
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
        annotation = job.patients.case(job.pid).volumes.get("seg") if job.is_scored else None
        may_ignore = annotation is not None and annotation.dtype.kind == "i"
        self._ignoring = annotation if may_ignore else None

    def add(self, slab: Slab) -> None:
        probabilities = self._probabilities(slab)
        labels = most_likely(probabilities)
        saved = labels[None].astype(self._mask.dtype, copy=False)
        if self._foreground > 1:
            saved = saved * self._foreground
        self._mask.write(slab.region, slab.in_case_order(saved))
        if self._ignoring is not None:
            labels = labels * np.moveaxis(self._ignoring.read(slab.region)[0] >= 0, slab.axis, 0)
        self._finder.add(*self._evidence(labels, probabilities), self._by_plane)

    def finish(self) -> Findings:
        job = self._job
        boxes = self._finder.table(job.settings.min_voxels)
        if self._is_binary:
            boxes = without_classes(boxes, job)
        return Findings(job.pid, "classes", self._mask, boxes)

    def _probabilities(self, slab: Slab) -> Array:
        return slab.values

    def _evidence(self, labels: Array, scores: Array) -> tuple[Array, Array]:
        """Several channels of logits go through a softmax. One alone could be any kind of score."""
        pid, components = self._job.pid, self._job.settings.components
        objects, chances = object_evidence(labels, scores, components)
        if len(scores) == 1:
            require_probabilities(chances, pid)
            return objects, chances
        lowest, highest = extremes(chances, pid)
        lowest = min(lowest, scores[..., ::_SAMPLING_STEP, ::_SAMPLING_STEP].min())
        self._has_logits |= not are_probabilities(lowest, highest)
        if self._has_logits:
            return object_evidence(labels, softmax(scores, axis=0), components)
        return objects, chances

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
    labels: Array, probabilities: Array, components: Components
) -> tuple[Array, Array]:
    """The labels and the chances that an `ObjectFinder` takes."""
    if components == "foreground" and len(probabilities) > 2:
        return np.minimum(labels, 1), probabilities[1:]
    return labels, probabilities.max(axis=0, keepdims=True)


def without_classes(boxes: pd.DataFrame, job: Job) -> pd.DataFrame:
    """Boxes of the foreground have the data set's only class, or else stand for any."""
    classes = list(job.patients.dataset.class_names)
    if len(classes) > 1:
        return boxes.drop(columns="class")
    return boxes.assign(**{"class": classes[0]}) if classes else boxes
