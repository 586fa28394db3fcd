"""Tell probabilities from logits and other scores."""

import numpy as np
from scipy.special import softmax

from patchmill.utils.errors import InputError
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
