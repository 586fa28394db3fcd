"""Flat masks as run lengths, as Kaggle's contests take them."""

import numpy as np

from patchmill.engine.kernels.runs import Runs
from patchmill.utils.types import Array


def run_lengths(mask: Array) -> dict[int, str]:
    """The starts and lengths of each value's runs. Pixels count from 1, down each column in turn.

    >>> run_lengths(np.array([[0, 1, 2], [1, 0, 2]]))
    {1: '2 2', 2: '5 2'}
    """
    runs = Runs.of(mask.T.reshape(1, 1, -1))
    runs = runs.select(np.argsort(runs.values, kind="stable"))
    values, firsts = np.unique(runs.values, return_index=True)
    pairs = np.column_stack([runs.starts + 1, runs.stops - runs.starts])
    return {
        value: " ".join(map(str, own.ravel().tolist()))
        for value, own in zip(values.tolist(), np.split(pairs, firsts)[1:], strict=True)
    }
