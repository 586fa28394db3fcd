"""Send a batch's lists of small arrays, such as each sample's boxes, as one array each.

Pickling an array costs the same however small it is.
"""

import itertools
from typing import Any

import numpy as np

from patchmill.utils.types import Array

# Together the arrays must stay so small that they are copied, and hold on to no shared memory.
_MOST_BYTES = 2**13


class _Joined:
    """Arrays that differ only in length, and are unpickled as a list again."""

    def __init__(self, arrays: list[Array]) -> None:
        self._arrays = arrays

    def __reduce__(self) -> tuple[Any, ...]:
        stops = list(itertools.accumulate(map(len, self._arrays)))
        return _split, (np.concatenate(self._arrays, dtype=self._arrays[0].dtype), stops)


def with_joined_lists(batch: Any) -> Any:
    """A stand-in for a batch that is quicker to pickle, and comes back as the batch."""
    if type(batch) is not dict:
        return batch
    return {key: _Joined(value) if _can_join(value) else value for key, value in batch.items()}


def _can_join(value: Any) -> bool:
    if type(value) is not list or set(map(type, value)) != {np.ndarray}:
        return False
    layouts = {(array.dtype, array.ndim, array.shape[1:]) for array in value}
    is_small = sum([array.nbytes for array in value]) <= _MOST_BYTES
    return len(layouts) == 1 and value[0].ndim > 0 and is_small


def _split(joined: Array, stops: list[int]) -> list[Array]:
    return [joined[start:stop] for start, stop in itertools.pairwise([0, *stops])]
