"""Where in its patch each anchor of a batch lands."""

import math

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.utils.types import Array


@kernel
def find_landings(
    linears: Array, inverses: Array, shapes: Array, anchors: tuple[Array, ...]
) -> Array:
    """The output voxel that should show each anchor, in an output of its shape and linear map.

    That is its spot, unless the patch would then stick out of the scan. The margin gives way to
    that, but the anchor never leaves the patch. `anchors` are the float64 arrays of `Anchors`.
    """
    voxels, spots, margins, patch_sizes, scan_shapes = anchors
    count, dim = voxels.shape
    landings = np.empty((count, dim))
    halves, centres, offsets = np.empty(dim), np.empty(dim), np.empty(dim)
    for row in range(count):
        for axis in range(dim):
            size = min(shapes[row, axis], patch_sizes[row, axis])
            start, halves[axis] = (shapes[row, axis] - size) // 2, (size - 1) / 2
            centres[axis] = start + halves[axis]
            margin = min(margins[row, axis], math.floor(halves[axis]))
            landings[row, axis] = (
                start + margin + math.floor(spots[row, axis] * (size - 2 * margin))
            )

        # An upright patch of the same size may lie anywhere in the scan, or the scan in it.
        fits = True
        for source in range(dim):
            shown, squares = voxels[row, source], 0.0
            for axis in range(dim):
                shown += linears[row, source, axis] * (centres[axis] - landings[row, axis])
                squares += (linears[row, source, axis] * halves[axis]) ** 2
            middle = (scan_shapes[row, source] - 1) / 2
            play = abs(middle - math.sqrt(squares))
            allowed = min(max(shown, middle - play), middle + play)
            fits &= allowed == shown
            offsets[source] = voxels[row, source] - allowed

        for axis in range(0 if fits else dim):
            offset = 0.0
            for source in range(dim):
                offset += inverses[row, axis, source] * offsets[source]
            moved = np.rint(centres[axis] + offset)
            if abs(moved - centres[axis]) > halves[axis]:
                reach = halves[axis] - min(margins[row, axis], math.floor(halves[axis]))
                moved = centres[axis] + math.copysign(reach, offset)
            landings[row, axis] = moved
    return landings
