"""The types of arrays and batches."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Batch = dict[str, Any]
Shape = tuple[int, ...]


def to_numpy(value: Any) -> Array:
    """An array, also of a tensor on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        # NumPy has no bfloat16.
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    return np.asarray(value)
