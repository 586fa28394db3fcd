"""Random streams that are addressed by a path of numbers instead of carried as state."""

from typing import NamedTuple

import numpy as np

from patchmill.utils.types import Array


class Seed(NamedTuple):
    """A place in the tree of streams below one user-given number.

    >>> Seed(0).child(7).rng().random() == Seed(0, (7,)).rng().random()
    True
    """

    entropy: int
    path: tuple[int, ...] = ()

    @classmethod
    def of(cls, seed: "int | Seed | None") -> "Seed":
        """Wrap a number. Given none, draw one from NumPy's global generator."""
        if isinstance(seed, Seed):
            return seed
        if seed is None:
            return cls(int(np.random.randint(2**53, dtype=np.int64)))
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


def uniform(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    """One draw from a range, several times faster than `rng.uniform`."""
    return bounds[0] + (bounds[1] - bounds[0]) * rng.random()


def below(rng: np.random.Generator, count: int) -> int:
    """A uniform index, several times faster than `rng.integers`."""
    return int(rng.random() * count)


def new_seed(rng: np.random.Generator) -> int:
    """A printable stand-in for more randomness than parameters should hold."""
    return below(rng, 2**53)


def around_one(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    """Draw a factor. If the bounds span 1, factors under and over it are equally likely."""
    low, high = bounds
    if low < 1 <= high:
        bounds = (low, 1) if rng.random() < 0.5 else (1, high)
    return uniform(rng, bounds)


def log_uniform(rng: np.random.Generator, bounds: tuple[float, float]) -> float:
    """One draw whose logarithm is uniform. Equal bounds give that value, even zero."""
    low, high = bounds
    return low if low == high else float(low * (high / low) ** rng.random())


def between(rng: np.random.Generator, bounds: tuple[int, int]) -> int:
    """A whole number from a range that includes both ends."""
    return bounds[0] + below(rng, bounds[1] - bounds[0] + 1)


def by_weight(rng: np.random.Generator, running_totals: Array) -> int:
    """An index, in proportion to the weights whose cumulative sum is given."""
    return int(running_totals.searchsorted(rng.random() * running_totals[-1], "right"))
