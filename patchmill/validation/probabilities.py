"""Tell probabilities from logits and other scores, and find the best class."""

import numpy as np
from scipy.special import softmax

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import load, store, stride
from patchmill.engine.kernels.simd import LANES, integers, where
from patchmill.utils.errors import InputError
from patchmill.utils.labels import most_likely
from patchmill.utils.types import Array

# Resampling within a network may overshoot a little.
_SLACK = 0.05


def extremes(values: Array, pid: str) -> tuple[float, float]:
    """The lowest and the highest value of a prediction, which must be numbers."""
    lowest, highest = float(values.min()), float(values.max())
    if not np.isfinite([lowest, highest]).all():
        raise InputError(f"the prediction for {pid} holds NaN or infinite values")
    return lowest, highest


def are_probabilities(lowest: float, highest: float) -> bool:
    """Whether values between these may be probabilities."""
    return lowest >= -_SLACK and highest <= 1 + _SLACK


def require_probabilities(values: Array, pid: str) -> None:
    """Refuse values that lie clearly outside 0 to 1."""
    lowest, highest = extremes(values, pid)
    if not are_probabilities(lowest, highest):
        raise InputError(
            f"the prediction for {pid} has values from {lowest:.3g} to {highest:.3g}, but "
            "probabilities lie between 0 and 1: apply a sigmoid to logits, or a softmax over "
            "the background and the classes"
        )


def class_probabilities(scores: Array, pid: str) -> Array:
    """The probabilities of `(classes,)`. Several scores that are no such go through a softmax."""
    if len(scores) > 1 and not are_probabilities(*extremes(scores, pid)):
        return np.asarray(softmax(scores))
    require_probabilities(scores, pid)
    return scores


def best_classes(scores: Array) -> tuple[Array, Array]:
    """`most_likely` of `(classes, *spatial)`, and each voxel's highest score or NaN, in one pass.

    >>> [part.tolist() for part in best_classes(np.float32([[0.25, 2], [0.75, 2]]))]
    [[1, 0], [0.75, 2.0]]
    """
    if len(scores) == 1:
        return most_likely(scores), scores[0]
    flat = scores.reshape(len(scores), -1)
    is_dense = flat.dtype == np.float32 and flat.strides[1] == flat.itemsize
    if not is_dense or flat.shape[1] < LANES or len(flat) > 256:
        return most_likely(scores), scores.max(axis=0)
    labels, best = np.empty(flat.shape[1], np.uint8), np.empty(flat.shape[1], np.float32)
    _find_best(flat, labels, best)
    return labels.reshape(scores.shape[1:]), best.reshape(scores.shape[1:])


@kernel
def _find_best(scores: Array, labels: Array, best: Array) -> None:
    channels, count = scores.shape
    for start in range(0, count, LANES):
        at = min(start, count - LANES)
        highest, label = load(scores, at), integers(0)
        for channel in range(1, channels):
            score = load(scores, channel * stride(scores, 0) + at)
            is_better, is_number = score > highest, score == score
            label = where(is_better, integers(channel), label)
            highest = where(is_number, where(is_better, score, highest), score)
        store(labels, at, label, LANES)
        store(best, at, highest, LANES)
