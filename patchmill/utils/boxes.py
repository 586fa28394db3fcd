"""The box format, `(y1, x1, y2, x2[, z1, z2])` with upper edges excluded, and others' formats."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from patchmill.utils.types import Array

BoxFormat = Literal["patchmill", "regrcnn", "nndetection", "torchvision", "monai"]

BOX_COLUMNS = ["y1", "x1", "y2", "x2", "z1", "z2"]

_LOWER, _UPPER = [0, 1, 4], [2, 3, 5]

# For 2D and for 3D, which of our columns each column of the format holds.
_COLUMNS = {
    "patchmill": {4: [0, 1, 2, 3], 6: [0, 1, 2, 3, 4, 5]},
    "regrcnn": {4: [0, 1, 2, 3], 6: [0, 1, 2, 3, 4, 5]},
    "nndetection": {4: [0, 1, 2, 3], 6: [0, 1, 2, 3, 4, 5]},
    "torchvision": {4: [1, 0, 3, 2]},
    "monai": {4: [0, 1, 2, 3], 6: [0, 1, 4, 2, 3, 5]},
}
_LOWER_EDGES_ONE_LESS = ("regrcnn", "nndetection")


def corners(boxes: Array) -> tuple[Array, Array]:
    """The lower and the upper corners of boxes `(n, 2·dim)`, each `(n, dim)`."""
    dim = boxes.shape[-1] // 2
    return boxes[..., _LOWER[:dim]], boxes[..., _UPPER[:dim]]


def from_corners(lower: Array, upper: Array) -> Array:
    """The inverse of `corners`."""
    return np.concatenate([lower[..., :2], upper[..., :2], lower[..., 2:], upper[..., 2:]], axis=-1)


def volumes_of(lower: Array, upper: Array) -> Array:
    """The size of boxes given by their corners, and 0 for reversed ones."""
    sizes: Array = np.maximum(upper - lower, 0).prod(axis=-1)
    return sizes


def intersections(first: Array, second: Array) -> Array:
    """The volume that each of n boxes shares with each of m others, `(n, m)`."""
    shared = np.ones((len(first), len(second)))
    for low, high in zip(_LOWER[: first.shape[1] // 2], _UPPER, strict=False):
        stop = np.minimum.outer(first[:, high], second[:, high])
        shared *= np.maximum(stop - np.maximum.outer(first[:, low], second[:, low]), 0)
    return shared


def box_iou(first: Array, second: Array) -> Array:
    """The intersection over union of each of n boxes with each of m others, `(n, m)`."""
    shared = intersections(first, second)
    both = np.add.outer(volumes_of(*corners(first)), volumes_of(*corners(second)))
    ratios: Array = shared / np.maximum(both - shared, np.finfo(float).tiny)
    return ratios


def convert_boxes(
    boxes: ArrayLike, source: BoxFormat = "patchmill", target: BoxFormat = "patchmill"
) -> Array:
    """Convert boxes `(n, 4)` or `(n, 6)` between formats.

    RegRCNN and nnDetection put lower edges one less. torchvision, which is 2D only, starts with x.
    MONAI lists the lower corner and then the upper one, in the order of the array's axes.

    >>> convert_boxes([[2, 3, 5, 9]], target="torchvision").tolist()
    [[3, 2, 9, 5]]
    """
    given = np.asarray(boxes)
    width = given.shape[-1]
    for name in (source, target):
        if name not in _COLUMNS:
            raise ValueError(f"unknown box format {name!r}: choose from {', '.join(_COLUMNS)}")
        if width not in _COLUMNS[name]:
            widths = " or ".join(map(str, _COLUMNS[name]))
            raise ValueError(f"{name} boxes have {widths} columns, not shape {given.shape}")
    ours = given[..., np.argsort(_COLUMNS[source][width])].astype(np.result_type(given, np.int16))
    shift = (source in _LOWER_EDGES_ONE_LESS) - (target in _LOWER_EDGES_ONE_LESS)
    ours[..., _LOWER[: width // 2]] += shift
    return ours[..., _COLUMNS[target][width]]
