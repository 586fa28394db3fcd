"""Statistics and maps of values. Arrays are contiguous float32, and `out` may be the source."""

import numpy as np

from patchmill.engine.kernels.functions import clip, exp2, power
from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import load_some, store
from patchmill.engine.kernels.simd import LANES, floats, lane_of, ramp, where
from patchmill.utils.types import Array

UNBOUNDED = -np.inf, np.inf

# Sums stay in float32 for this many elements, and then move on to float64.
_BLOCK = 64 * LANES


@kernel
def statistics(values: Array) -> tuple[float, float, float, float]:
    """The minimum, maximum, mean and standard deviation of a vector, in one pass."""
    # Measuring from one of the values avoids cancellation where the spread is small.
    origin = values[len(values) // 2]
    low = high = floats(origin)
    total = squares = 0.0
    for block in range(0, len(values), _BLOCK):
        sums = square_sums = floats(0)
        for at in range(block, min(block + _BLOCK, len(values)), LANES):
            lanes = load_some(values, at)
            low, high = where(lanes < low, lanes, low), where(lanes > high, lanes, high)
            offset = where(ramp() < min(len(values) - at, LANES), lanes - origin, 0)
            sums, square_sums = sums + offset, square_sums + offset * offset
        for lane in range(LANES):
            total, squares = total + lane_of(sums, lane), squares + lane_of(square_sums, lane)
    least = most = origin
    for lane in range(LANES):
        least, most = min(least, lane_of(low, lane)), max(most, lane_of(high, lane))
    mean = total / len(values)
    return (
        float(least),
        float(most),
        origin + mean,
        np.sqrt(max(squares / len(values) - mean**2, 0)),
    )


@kernel
def rescale(source: Array, out: Array, gain: float, offset: float, low: float, high: float) -> None:
    """`source * gain + offset`, clipped."""
    for at in range(0, len(out), LANES):
        store(out, at, clip(load_some(source, at) * gain + offset, low, high), len(out) - at)


@kernel
def apply_gamma(source: Array, out: Array, black: float, white: float, gamma: float) -> None:
    """Raise values to a power on the scale from `black` to `white`, which may run downwards."""
    span = white - black
    for at in range(0, len(out), LANES):
        share = (load_some(source, at) - black) * (1 / span if span else 0.0)
        store(out, at, power(share, gamma) * span + black, len(out) - at)


@kernel
def multiply_by_power_of_two(source: Array, exponents: Array, out: Array) -> None:
    """`source * 2 ** exponents`."""
    for at in range(0, len(out), LANES):
        store(out, at, load_some(source, at) * exp2(load_some(exponents, at)), len(out) - at)
