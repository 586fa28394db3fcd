"""Elementary functions on float32 lanes, accurate to about 1e-6."""

import math

from patchmill.engine.kernels.jit import inline
from patchmill.engine.kernels.simd import Lanes, floats, reinterpret, where

_MANTISSA_BITS, _BIAS = 23, 127
_ROOT_OF_HALF_BITS = 0x3F3504F3
_LN2 = math.log(2)
# Adding this rounds to a whole number, and leaves it with the bias in the lowest bits.
_ROUNDER = 1.5 * 2**_MANTISSA_BITS + _BIAS


@inline
def clip(value: Lanes, low: float, high: float) -> Lanes:
    """Limit lanes to a range. NaN stays."""
    value = where(value < low, low, value)
    return where(value > high, high, value)


@inline
def absolute(value: Lanes) -> Lanes:
    """The lanes without their signs."""
    return reinterpret(reinterpret(value) & 0x7FFFFFFF)


@inline
def log2(value: Lanes) -> Lanes:
    """The binary logarithm of positive lanes. 0 gives -127."""
    # Split off a power of two that leaves a factor between √½ and √2, where the series is short.
    exponent = (
        (reinterpret(value) + (_BIAS << _MANTISSA_BITS) - _ROOT_OF_HALF_BITS) >> _MANTISSA_BITS
    ) - _BIAS
    factor = reinterpret(reinterpret(value) - (exponent << _MANTISSA_BITS))
    ratio = (factor - 1) / (factor + 1)
    square = ratio * ratio
    series = 1 + square * (1 / 3 + square * (1 / 5 + square * (1 / 7)))
    return floats(exponent) + ratio * series * (2 / _LN2)


@inline
def exp2(value: Lanes) -> Lanes:
    """Two to a power. Those under float32's normal range give 0, and the largest is 127."""
    value = clip(value, -127, 127)
    rounded = value + _ROUNDER
    whole = rounded - _ROUNDER
    x = (value - whole) * _LN2
    series = 1 + x * (1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x * (1 / 720))))))
    return series * reinterpret(reinterpret(rounded) << _MANTISSA_BITS)


@inline
def unit_circle(turns: Lanes) -> tuple[Lanes, Lanes]:
    """The cosine and the sine of angles between -1/2 and 1/2 of a turn."""
    x = turns * math.pi
    y = x * x
    sine = x * (
        1 - y * (1 / 6 - y * (1 / 120 - y * (1 / 5040 - y * (1 / 362880 - y * (1 / 39916800)))))
    )
    cosine = 1 - y * (1 / 2 - y * (1 / 24 - y * (1 / 720 - y * (1 / 40320 - y * (1 / 3628800)))))
    return cosine * cosine - sine * sine, 2 * sine * cosine
