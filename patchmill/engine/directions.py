"""Note how a scan's axes lie in each sample, so that a plot can mark the sides of the body."""

import numpy as np

from patchmill.engine.pending import PendingGeometry
from patchmill.utils.types import Batch

DIRECTIONS = "scan_directions"
"""The key of `(b, dim, dim)`: for each sample, the matrix from its steps to steps in its scan."""


def move_directions(batch: Batch, geometry: PendingGeometry) -> None:
    """Bring a batch's directions up to date, or drop them if its samples are others now."""
    if DIRECTIONS not in batch or "data" not in geometry.sources:
        return
    directions, linear = batch.pop(DIRECTIONS), geometry.plans.matrices[:, :-1, :-1]
    if directions.shape == linear.shape:
        batch[DIRECTIONS] = np.matmul(directions, linear)
