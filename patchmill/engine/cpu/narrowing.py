"""Spare a kernel the part of an output that cannot show a small window, as around one nodule."""

import math

import numpy as np

from patchmill.engine.cpu.route import Route
from patchmill.engine.cpu.window import Window
from patchmill.engine.kernels.fields import DenseField
from patchmill.engine.kernels.simd import LANES
from patchmill.utils.types import Array


def narrowed(
    out: Array, matrix: Array, field: DenseField, window: Window, route: Route
) -> tuple[Array, Array, DenseField]:
    """A kernel's `out`, `matrix` and `field`, cut to a part beyond which it would only fill."""
    try:
        inverse = np.linalg.inv(matrix[:, :3]).tolist()
    except np.linalg.LinAlgError:
        return out, matrix, field
    reach = [*route.plan.field.reach(), 0.0] if route.plan.field else [0.0, 0.0, 0.0]
    middle, radius = [], []
    for size, axis, offset in zip(window.array.shape[1:], window.axes, matrix[:, 3], strict=True):
        middle.append((size - 1) / 2 - float(offset))
        radius.append(size / 2 + reach[axis])

    # A kernel's vectors, and so those of its field, run along this axis.
    along = 2 if route.column_axis is None else 1
    top, bottom = _span(inverse[0], middle, radius, out.shape[1])
    left, right = _span(inverse[along], middle, radius, out.shape[along + 1])
    left -= left % LANES

    part = out[:, top:bottom, :, left:right] if along == 2 else out[:, top:bottom, left:right]
    shifted = matrix.copy()
    shifted[:, 3] += matrix[:, 0] * top + matrix[:, along] * left
    values, first, weights = field
    if values.size:
        field = values[..., left:], first[top:], weights[:, top:]
    return part, shifted, field


def _span(slopes: list[float], middle: list[float], radius: list[float], size: int) -> list[int]:
    """The output's indices along an axis that can read a box of the source."""
    centre = half = 0.0
    for slope, at, distance in zip(slopes, middle, radius, strict=True):
        centre += slope * at
        half += abs(slope) * distance
    if not math.isfinite(centre + half):
        return [0, size]
    ends = math.floor(centre - half), math.ceil(centre + half) + 1
    return [min(max(end, 0), size) for end in ends]
