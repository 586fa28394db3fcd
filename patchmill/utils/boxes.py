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
    """The lower and the upper corners of boxes, each `(n, dim)`.

    Parameters
    ----------
    boxes
        `(n, 2 · dim)`, with the columns (y1, x1, y2, x2[, z1, z2]).

    Examples
    --------
    >>> corners(np.array([[1, 2, 5, 6, 3, 7]]))
    (array([[1, 2, 3]]), array([[5, 6, 7]]))
    """
    dim = boxes.shape[-1] // 2
    return boxes[..., _LOWER[:dim]], boxes[..., _UPPER[:dim]]


def from_corners(lower: Array, upper: Array) -> Array:
    """Boxes with the columns (y1, x1, y2, x2[, z1, z2]): the inverse of `corners`.

    Parameters
    ----------
    lower, upper
        The corners, each `(n, dim)`, in voxels. The upper ones lie just outside.

    Examples
    --------
    >>> from_corners(np.array([[1, 2, 3]]), np.array([[5, 6, 7]]))
    array([[1, 2, 5, 6, 3, 7]])
    """
    return np.concatenate([lower[..., :2], upper[..., :2], lower[..., 2:], upper[..., 2:]], axis=-1)


def volumes_of(lower: Array, upper: Array) -> Array:
    """The volume or area of each box in voxels, and 0 for a reversed one.

    Parameters
    ----------
    lower, upper
        The corners, each `(n, dim)`.

    Examples
    --------
    >>> volumes_of(*corners(np.array([[0, 0, 2, 3], [5, 5, 4, 9]]))).tolist()
    [6, 0]
    """
    sizes: Array = np.maximum(upper - lower, 0).prod(axis=-1)
    return sizes


def intersections(first: Array, second: Array) -> Array:
    """The volume in voxels that each of n boxes shares with each of m others, `(n, m)`.

    Parameters
    ----------
    first, second
        The n and the m boxes, with the columns (y1, x1, y2, x2[, z1, z2]).

    Examples
    --------
    >>> intersections(np.array([[0, 0, 4, 4]]), np.array([[2, 2, 6, 6], [4, 0, 8, 4]])).tolist()
    [[4.0, 0.0]]
    """
    shared = np.ones((len(first), len(second)))
    for low, high in zip(_LOWER[: first.shape[1] // 2], _UPPER, strict=False):
        stop = np.minimum.outer(first[:, high], second[:, high])
        shared *= np.maximum(stop - np.maximum.outer(first[:, low], second[:, low]), 0)
    return shared


def box_iou(first: Array, second: Array) -> Array:
    """The intersection over union of each of n boxes with each of m others, `(n, m)`.

    Parameters
    ----------
    first, second
        The n and the m boxes, with the columns (y1, x1, y2, x2[, z1, z2]).

    Examples
    --------
    >>> box_iou(np.array([[0, 0, 4, 4]]), np.array([[0, 0, 4, 4], [0, 0, 4, 2]])).tolist()
    [[1.0, 0.5]]
    """
    shared = intersections(first, second)
    both = np.add.outer(volumes_of(*corners(first)), volumes_of(*corners(second)))
    ratios: Array = shared / np.maximum(both - shared, np.finfo(float).tiny)
    return ratios


def convert_boxes(
    boxes: ArrayLike, source: BoxFormat = "patchmill", target: BoxFormat = "patchmill"
) -> Array:
    """Convert boxes between patchmill's format and those of other libraries.

    Parameters
    ----------
    boxes
        `(n, 4)` or `(n, 6)`, in voxels.
    source, target
        The format that they have, and the one to return. "regrcnn" and "nndetection" put lower
        edges one less. "torchvision", which is 2D only, starts with x. "monai" lists the lower
        corner and then the upper one, in the order of the array's axes.

    Examples
    --------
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
