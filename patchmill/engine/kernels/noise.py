"""Noise from 16 streams of xoshiro128++ (Blackman and Vigna)."""

import math

import numpy as np

from patchmill.engine.kernels.functions import exp2, log2, unit_circle
from patchmill.engine.kernels.jit import inline, kernel, subroutine
from patchmill.engine.kernels.memory import aligned_floats, load, load_some, prefetch, store
from patchmill.engine.kernels.simd import LANES, Lanes, any_lane, floats, floor, sqrt, where
from patchmill.utils.types import Array

State = tuple[Lanes, Lanes, Lanes, Lanes]

# Random numbers are made this many at a time.
_BLOCK = 16 * LANES
# From this mean on, Poisson counts come from normal numbers.
_MANY_PHOTONS = 10
# Counts less likely than this are lost in float32's rounding.
_NEGLIGIBLE = 1e-7


@kernel
def add_noise(
    source: Array, out: Array, mean: float, variance: float, per_signal: float, seed: int
) -> None:
    """Add noise of variance `variance + per_signal * max(source, 0)` to a float32 vector."""
    state, normals = _seeded(seed), aligned_floats(_BLOCK)
    for block in range(0, len(out), _BLOCK):
        stop = min(block + _BLOCK, len(out))
        state = _fill_with_normals(state, normals, stop - block)
        for at in range(block, stop, LANES):
            prefetch(source, at + 2 * _BLOCK)
            prefetch(out, at + 2 * _BLOCK)
            value, spread = load_some(source, at), floats(math.sqrt(variance))
            if per_signal:
                spread = sqrt(where(value > 0, value, 0) * per_signal + variance)
            store(out, at, value + mean + spread * load(normals, at - block), stop - at)


@kernel
def add_rician_noise(source: Array, out: Array, sigma: float, seed: int) -> None:
    """Add complex noise to a float32 vector and take the magnitude, keeping each value's sign."""
    state, normals = _seeded(seed), aligned_floats(2 * _BLOCK)
    for block in range(0, len(out), _BLOCK):
        stop = min(block + _BLOCK, len(out))
        state = _fill_with_normals(state, normals, 2 * (stop - block))
        for at in range(block, stop, LANES):
            value = load_some(source, at)
            real = value + load(normals, 2 * (at - block)) * sigma
            imaginary = load(normals, 2 * (at - block) + LANES) * sigma
            magnitude = sqrt(real * real + imaginary * imaginary)
            store(out, at, where(value < 0, 0 - magnitude, magnitude), stop - at)


@kernel
def count_photons(source: Array, out: Array, levels: float, seed: int) -> None:
    """`Poisson(max(source, 0) * levels) / levels` for a float32 vector.

    The distribution function is within 1e-4 of the exact one.
    """
    state, normals = _seeded(seed), aligned_floats(_BLOCK)
    for block in range(0, len(out), _BLOCK):
        stop = min(block + _BLOCK, len(out))
        state = _fill_with_normals(state, normals, stop - block)
        for at in range(block, stop, LANES):
            value = load_some(source, at)
            mean = where(value < 0, 0, value) * levels
            counts = _poisson_quantile(mean, load(normals, at - block))
            if any_lane(mean < _MANY_PHOTONS):
                state, bits = _next(state)
                searched = _search_poisson(mean, _below_one(bits))
                counts = where(mean < _MANY_PHOTONS, searched, counts)
            store(out, at, counts * (1 / levels), stop - at)


@kernel
def scatter(rows: Array, chance: float, share_of_ones: float, seed: int) -> None:
    """Set each column of float32 rows, with a chance, to 1 or to 0 as a whole.

    The gaps between hits are sampled, so this costs only as much as the hits.
    """
    if chance == 0:
        return
    state, gaps, values = _seeded(seed), aligned_floats(LANES), aligned_floats(LANES)
    scale = max(math.log(2) / math.log1p(-chance), -1e30) if chance < 1 else 0.0
    column, width = -1, rows.shape[1]
    while True:
        state, first = _next(state)
        state, second = _next(state)
        store(gaps, 0, log2(_above_zero(first)) * scale, LANES)
        store(values, 0, where(_below_one(second) < share_of_ones, 1, 0), LANES)
        for lane in range(LANES):
            column += 1 + int(min(gaps[lane], width))
            if column >= width:
                return
            for row in range(len(rows)):
                rows[row, column] = values[lane]


@inline
def _poisson_quantile(mean: Lanes, normal: Lanes) -> Lanes:
    """The count at the quantile of a normal number, by the expansion in Giles (2016)."""
    spread, square = sqrt(mean), normal * normal
    second = 1 / 3 + square * (1 / 6)
    third = normal * (-1 / 36 - square * (1 / 72))
    fourth = -8 / 405 + square * (7 / 810 + square * (1 / 270))
    count = floor(mean + (spread * normal + second + (third + fourth / spread) / spread))
    return where(count < 0, 0, count)


@inline
def _search_poisson(mean: Lanes, uniform: Lanes) -> Lanes:
    """The count at a quantile, by adding up probabilities. For means under `_MANY_PHOTONS`."""
    chance = where(mean < _MANY_PHOTONS, exp2(mean * (-1 / math.log(2))), 0)
    counts, step = floats(0), 1
    while True:
        uniform -= chance
        chance *= mean * (1 / step)
        goes_on = (uniform >= 0) & (chance > _NEGLIGIBLE)
        if not any_lane(goes_on):
            return counts
        counts += where(goes_on, 1, 0)
        step += 1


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
def _above_zero(bits: Lanes) -> Lanes:
    """Uniform in (0, 1]. The smallest is 2⁻³², so normal numbers reach 6.6."""
    return (floats(bits >> 1) + 0.5) * 2.0**-31


@inline
def _below_one(bits: Lanes) -> Lanes:
    """Uniform in [0, 1)."""
    return floats(bits >> 8) * 2.0**-24


@inline
def _fill_with_normals(state: State, normals: Array, count: int) -> State:
    """Box and Muller's map, for `count` numbers rounded up to pairs of vectors.

    Three short loops: in one, the processor would wait for each step of a long chain.
    """
    for at in range(0, count, 2 * LANES):
        state, first = _next(state)
        state, second = _next(state)
        store(normals, at, _above_zero(first), LANES)
        store(normals, at + LANES, floats(second) * 2.0**-32, LANES)
    for at in range(0, count, 2 * LANES):
        store(normals, at, log2(load(normals, at)) * (-2 * math.log(2)), LANES)
    for at in range(0, count, 2 * LANES):
        radius = sqrt(load(normals, at))
        cosine, sine = unit_circle(load(normals, at + LANES))
        store(normals, at, radius * cosine, LANES)
        store(normals, at + LANES, radius * sine, LANES)
    return state
