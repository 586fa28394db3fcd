"""Sample positions in proportion to weights."""

import numpy as np

from patchmill.utils.seeds import by_weight
from patchmill.utils.types import Array, Shape


class ProbabilityMap:
    """Samples a row from its marginal and then a place in it, so it never scans the whole map.

    With `weights`, the array holds small integers that index them, which saves memory. If all
    weights are zero, the map is uniform.
    """

    def __init__(self, array: Array, weights: Array | None = None) -> None:
        self.shape: Shape = array.shape
        self._rows, self._weights = array.reshape(-1, array.shape[-1]), weights
        parts = np.array_split(self._rows, 1 + array.size // 2**22)
        self._totals = np.concatenate(
            [self._weigh(part).sum(axis=1, dtype=float) for part in parts]
        ).cumsum()

    def draw(self, rng: np.random.Generator) -> Shape:
        """A position."""
        if self._totals[-1] == 0:
            return tuple(rng.integers(self.shape).tolist())
        row = by_weight(rng, self._totals)
        column = by_weight(rng, self._weigh(self._rows[row]).cumsum(dtype=float))
        position = [column]
        for size in reversed(self.shape[:-1]):
            row, index = divmod(row, size)
            position.append(index)
        return tuple(position[::-1])

    def to_array(self) -> Array:
        """The probability of each position."""
        if self._totals[-1] == 0:
            return np.full(self.shape, 1 / self._rows.size)
        return np.reshape(self._weigh(self._rows) / self._totals[-1], self.shape)

    def _weigh(self, rows: Array) -> Array:
        return rows if self._weights is None else self._weights[rows]
