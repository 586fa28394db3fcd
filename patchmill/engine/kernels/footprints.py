"""What each plan of a batch reads. For so few numbers, one call is quicker than NumPy's many."""

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.utils.types import Array


@kernel
def fill_outlines(matrices: Array, shapes: Array, outlines: Array) -> None:
    """Write the edges and the centre of each `Outline`, for outputs of `shapes`."""
    count, dim = shapes.shape
    for sample in range(count):
        for axis in range(2):
            outlines[sample, axis, 3] = matrices[sample, axis, dim]
            for edge in range(dim):
                half = matrices[sample, axis, edge] * (shapes[sample, edge] - 1) / 2
                outlines[sample, axis, edge] = half
                outlines[sample, axis, 3] += half


@kernel
def cut_to_outlines(outlines: Array, sizes: Array, matrices: Array, spans: Array) -> None:
    """Find the region of each plane of `sizes` that its outline covers, and start its matrix there.

    A row of `spans` gets the start and the stop along y and x, and 1 if no outline sticks out.
    """
    for sample in range(len(outlines)):
        is_inside = True
        for axis in range(2):
            outline, size = outlines[sample, axis], sizes[sample, axis]
            radius = abs(outline[0]) + abs(outline[1]) + abs(outline[2]) + outline[4]
            low, high = outline[3] - radius, outline[3] + radius
            is_inside &= low >= 0 and high <= size - 1
            # NaN fails these tests, and leaves an empty region.
            start = min(np.ceil(low), size) if low > 0 else 0
            stop = min(np.floor(high) + 1, size) if high >= 0 else 0
            spans[sample, 2 * axis], spans[sample, 2 * axis + 1] = start, stop
            matrices[sample, axis, 2] -= start
        spans[sample, 4] = is_inside
