"""Keep an image in 16 bits where that is at least as fine as its source."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from patchmill.utils.errors import InputError
from patchmill.utils.types import Array

_MOST_LEVELS = 2**16 - 4
# Interpolation makes values between a source's, which matter where it has few.
_LEAST_LEVELS = 1024


class Levels(NamedTuple):
    """The values `origin + n * step`, for the n of int16."""

    step: float
    origin: float

    def quantise(self, values: Array) -> Array:
        """The n that is nearest to each value."""
        nearest: Array = np.rint((values - self.origin) / self.step)
        return nearest.astype(np.int16)


def choose_levels(
    ranges: Sequence[tuple[float, float]], steps: Sequence[float | None], is_interpolated: bool
) -> list[Levels] | None:
    """Levels for each channel that include its source's values, or None if one needs float32.

    `steps` lie between the values that each source could hold. Finer levels than those would only
    store noise, and take more disk.
    """
    require_finite(ranges)
    if np.abs(ranges).max() > np.finfo(np.float32).max:
        raise InputError("the image holds values too large for float32: replace them in the source")
    chosen = []
    for (low, high), step in zip(ranges, steps, strict=True):
        if not step or (count := round((high - low) / step)) > _MOST_LEVELS:
            return None
        divisions = math.ceil(_LEAST_LEVELS / max(count, 1)) if is_interpolated else 1
        # Counted from zero, a zero stays exact under any scale.
        holds_zero = low % step == 0 and max(-low, high) / step * divisions <= _MOST_LEVELS / 2
        chosen.append(Levels(step / divisions, 0 if holds_zero else low + count // 2 * step))
    return chosen


def require_finite(statistics: ArrayLike) -> None:
    """Refuse an image whose statistics show that it holds more than numbers."""
    if not np.isfinite(statistics).all():
        raise InputError("the image holds NaN or infinite values: replace them in the source")
