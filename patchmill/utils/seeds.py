"""Random streams that are addressed by a path of numbers instead of carried as state."""

import hashlib
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.random.bit_generator import ISpawnableSeedSequence

from patchmill.utils.types import Array, Shape


class Seed(NamedTuple):
    """A place in the tree of streams below one user-given number.

    >>> Seed(0).child(7).rng().random() == Seed(0, (7,)).rng().random()
    True
    """

    entropy: int
    path: tuple[int, ...] = ()

    @classmethod
    def of(cls, seed: "int | Seed | None") -> "Seed":
        """Wrap a number. Given none, take one from NumPy's global generator."""
        if isinstance(seed, Seed):
            return seed
        if seed is None:
            return cls(int(np.random.random() * 2**53))
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise ValueError(f"seed must be a whole number that is not negative, not {seed!r}")
        return cls(int(seed))

    def child(self, *steps: int) -> "Seed":
        """An independent stream below this one."""
        return Seed(self.entropy, self.path + steps)

    def rng(self) -> np.random.Generator:
        """A generator at the start of this stream."""
        sequence = np.random.SeedSequence(self.entropy, spawn_key=self.path)
        return np.random.Generator(np.random.PCG64(sequence))

    def step_rng(self) -> np.random.Generator:
        """Another generator for this place, which is several times as quick to make.

        Every step of every batch needs one. Splits and generated data stay with `rng`.
        """
        name = "/".join(map(str, (self.entropy, *self.path)))
        return np.random.Generator(np.random.PCG64(_HashedName(name)))  # type: ignore[arg-type]


class _HashedName(ISpawnableSeedSequence):
    """Seeds a generator with the hash of a name."""

    def __init__(self, name: str) -> None:
        self._name, self._children = name, 0

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Array:
        size = n_words * np.dtype(dtype).itemsize
        return np.frombuffer(hashlib.shake_128(self._name.encode()).digest(size), dtype)

    def spawn(self, n_children: int) -> list[Self]:
        first, self._children = self._children, self._children + n_children
        return [type(self)(f"{self._name}+{child}") for child in range(first, self._children)]


def uniform(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    """One sample of a range, several times faster than `rng.uniform`."""
    return bounds[0] + (bounds[1] - bounds[0]) * rng.random()


def below(rng: np.random.Generator, count: int) -> int:
    """A uniform index, several times faster than `rng.integers`."""
    return int(rng.random() * count)


def new_seed(rng: np.random.Generator) -> int:
    """A printable stand-in for more randomness than parameters should hold."""
    return below(rng, 2**53)


def log_uniform(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    """One sample whose logarithm is uniform. Equal bounds give that value, even zero."""
    low, high = bounds
    return low if low == high else float(low * (high / low) ** rng.random())


def between(rng: np.random.Generator, bounds: tuple[int, int]) -> int:
    """A whole number from a range that includes both ends."""
    return bounds[0] + below(rng, bounds[1] - bounds[0] + 1)


def uniforms(rng: np.random.Generator, bounds: tuple[float, float], size: int | Shape) -> Array:
    """An array of `uniform` samples."""
    return bounds[0] + (bounds[1] - bounds[0]) * rng.random(size)


def below_each(rng: np.random.Generator, counts: Array) -> Array:
    """A uniform index for each of `counts`."""
    indices: Array = (rng.random(counts.shape) * counts).astype(int)
    return indices


def new_seeds(rng: np.random.Generator, count: int) -> list[int]:
    """A `new_seed` for each of several samples."""
    seeds: list[int] = (rng.random(count) * 2**53).astype(int).tolist()
    return seeds


def factors_around_one(
    rng: np.random.Generator, bounds: tuple[float, float], size: int | Shape
) -> Array:
    """Sample factors. If the bounds span 1, those under and over it are equally likely."""
    low, high = bounds
    if not low < 1 <= high:
        return uniforms(rng, bounds, size)
    factors: Array = np.interp(rng.random(size), (0, 0.5, 1), (low, 1, high))
    return factors


def by_weight(rng: np.random.Generator, running_totals: Array) -> int:
    """An index, in proportion to the weights whose cumulative sum is given."""
    return int(running_totals.searchsorted(rng.random() * running_totals.item(-1), "right"))
