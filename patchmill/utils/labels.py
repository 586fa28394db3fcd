"""Label maps as users bring them."""

import numpy as np

from patchmill.utils.errors import InputError
from patchmill.utils.types import Array


def as_labels(values: Array, name: str) -> Array:
    """Return integers as they are, and convert booleans and whole-number floats."""
    if values.dtype.kind in "iu" and values.dtype.isnative:
        return values
    if values.dtype.kind == "b":
        return values.astype(np.uint8)
    is_large = values.size and np.abs(values).max() >= np.float64(2**31)
    with np.errstate(invalid="ignore"):
        labels = values.astype(np.int64 if is_large else np.int32)
    if (wrong := labels != values).any():
        raise InputError(
            f"{name} holds values such as {values[wrong][0]:g}, but labels are whole numbers. "
            "Resample masks with nearest neighbour, or threshold probabilities first"
        )
    return labels


def sums_to_one(scores: Array) -> bool:
    """Whether the channels of `(classes, *spatial)` are those of a softmax."""
    return bool(np.allclose(scores.sum(axis=0), 1, atol=0.02))


def most_likely(probabilities: Array) -> Array:
    """The label map of `(classes, *spatial)`, where class 0 is background.

    A single channel is the probability of foreground.
    """
    if len(probabilities) == 1:
        return np.asarray(probabilities[0] > 0.5, np.uint8)
    # Much faster than argmax along the slowest axis.
    best = probabilities[0].copy(order="K")
    labels = np.zeros_like(best, np.uint8 if len(probabilities) <= 256 else np.int32)
    for label, chances in enumerate(probabilities[1:], start=1):
        np.copyto(labels, label, where=chances > best)
        np.maximum(best, chances, out=best)
    return labels
