"""Statistics and maps of values. Arrays are contiguous float32, and `out` may be the source."""

import math

import numpy as np

from patchmill.engine.kernels.functions import clip, exp2, log2
from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.memory import aligned_floats, load, load_some, prefetch, store
from patchmill.engine.kernels.simd import LANES, floats, lane_of, sum_of_lanes, where
from patchmill.utils.types import Array

UNBOUNDED = -np.inf, np.inf

# This many elements stay in the cache between passes, and are summed in float32.
_BLOCK = 64 * LANES


@kernel
def statistics(values: Array) -> tuple[float, float, float, float]:
    """The minimum, maximum, mean and standard deviation of a vector, in one pass."""
    # Measuring from one of the values avoids cancellation where the spread is small.
    origin = values[len(values) // 2]
    low = high = floats(origin)
    total = squares = 0.0
    whole = len(values) - len(values) % LANES
    for block in range(0, whole, _BLOCK):
        sums = square_sums = floats(0)
        for at in range(block, min(block + _BLOCK, whole), LANES):
            prefetch(values, at + _BLOCK)
            lanes = load(values, at)
            low, high = where(lanes < low, lanes, low), where(lanes > high, lanes, high)
            offset = lanes - origin
            sums, square_sums = sums + offset, square_sums + offset * offset
        total += sum_of_lanes(sums)
        squares += sum_of_lanes(square_sums)
    least = most = origin
    for lane in range(LANES):
        least, most = min(least, lane_of(low, lane)), max(most, lane_of(high, lane))
    for value in values[whole:]:
        least, most = min(least, value), max(most, value)
        total += value - origin
        squares += (value - origin) ** 2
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
    gain = floats(1 / span if span else 0.0)
    exponents = aligned_floats(_BLOCK)
    # Two short loops: in one, the processor would wait for each step of a long chain.
    for block in range(0, len(out), _BLOCK):
        stop = min(block + _BLOCK, len(out))
        for at in range(block, stop, LANES):
            share = (load_some(source, at) - black) * gain
            # Values at or beyond black become black, and NaN stays.
            exponent = where(share > 0, log2(share) * gamma, share - math.inf)
            store(exponents, at - block, exponent, LANES)
        for at in range(block, stop, LANES):
            store(out, at, exp2(load(exponents, at - block)) * span + black, stop - at)


@kernel
def multiply_by_power_of_two(source: Array, exponents: Array, out: Array) -> None:
    """`source * 2 ** exponents`."""
    for at in range(0, len(out), LANES):
        store(out, at, load_some(source, at) * exp2(load_some(exponents, at)), len(out) - at)
