"""Gaussian noise: 16 streams of xoshiro128++ (Blackman and Vigna) through Box and Muller's map."""

import math

import numpy as np

from patchmill.engine.kernels.functions import log2, unit_circle
from patchmill.engine.kernels.jit import inline, kernel, subroutine
from patchmill.engine.kernels.memory import load, load_some, store
from patchmill.engine.kernels.simd import LANES, Lanes, floats, sqrt, where
from patchmill.utils.types import Array

State = tuple[Lanes, Lanes, Lanes, Lanes]


@kernel
def add_noise(
    source: Array, out: Array, mean: float, variance: float, per_signal: float, seed: int
) -> None:
    """Add noise of variance `variance + per_signal * max(source, 0)` to a float32 vector."""
    state = _seeded(seed)
    for at in range(0, len(out), 2 * LANES):
        state, pair = _normal_pair(state)
        for half in range(2):
            start = at + half * LANES
            if start < len(out):
                value, spread = load_some(source, start), floats(math.sqrt(variance))
                if per_signal:
                    spread = sqrt(where(value > 0, value, 0) * per_signal + variance)
                store(out, start, value + mean + spread * pair[half], len(out) - start)


@kernel
def add_rician_noise(source: Array, out: Array, sigma: float, seed: int) -> None:
    """Add complex noise to a float32 vector and take the magnitude, keeping each value's sign."""
    state = _seeded(seed)
    for at in range(0, len(out), LANES):
        state, (real, imaginary) = _normal_pair(state)
        value = load_some(source, at)
        real, imaginary = value + real * sigma, imaginary * sigma
        magnitude = sqrt(real * real + imaginary * imaginary)
        store(out, at, where(value < 0, 0 - magnitude, magnitude), len(out) - at)


@subroutine
def _seeded(seed: int) -> State:
    """Spread a seed over the streams with SplitMix64, as xoshiro's authors advise."""
    words, counter = np.empty(4 * LANES, np.int32), np.uint64(seed)
    for index in range(len(words)):
        counter += np.uint64(0x9E3779B97F4A7C15)
        mixed = (counter ^ (counter >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        words[index] = mixed >> np.uint64(32)
    return load(words, 0), load(words, LANES), load(words, 2 * LANES), load(words, 3 * LANES)


@inline
def _next(state: State) -> tuple[State, Lanes]:
    a, b, c, d = state
    total, c, d = a + d, c ^ a, d ^ b
    return (a ^ d, b ^ c, c ^ (b << 9), d << 11 | d >> 21), (total << 7 | total >> 25) + a


@inline
def _normal_pair(state: State) -> tuple[State, tuple[Lanes, Lanes]]:
    state, first = _next(state)
    state, second = _next(state)
    # 31 bits reach 6.6 standard deviations.
    radius = sqrt(log2((floats(first >> 1) + 0.5) * 2.0**-31) * (-2 * math.log(2)))
    cosine, sine = unit_circle(floats(second) * 2.0**-32)
    return state, (radius * cosine, radius * sine)
