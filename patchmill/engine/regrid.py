"""Resample whole volumes, in (z, y, x) order, from one grid in the world to another."""

from collections.abc import Iterator

import numpy as np

from patchmill.engine.cpu.render import render
from patchmill.engine.kernels.labels import find_objects
from patchmill.engine.plan import Order, Plan, Sampling
from patchmill.utils.grid import Grid
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_SEARCH_RADIUS = 2
# Splines filter some slices beyond each slab too, which thinner slabs would spend their time on.
_SLAB_DEPTH = 48


def grid_plan(source: Grid, target: Grid) -> Plan:
    """The plan that shows the source on the target's grid."""
    probes = np.vstack([np.eye(3), np.zeros(3)])
    moved = source.to_voxels(target.to_world(probes[:, [1, 2, 0]]))[:, [2, 0, 1]]
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = (moved[:3] - moved[3]).T, moved[3]
    # Headers hold float32, whose rounding must not turn a flip into an interpolation.
    is_whole = np.abs(matrix - np.rint(matrix)) < [1e-6, 1e-6, 1e-6, 1e-3]
    matrix = np.where(is_whole, np.rint(matrix), matrix)
    magnitudes = np.abs(matrix[:3, :3])
    is_exact = (matrix == np.rint(matrix)).all() and (magnitudes.sum(axis=0) == 1).all()
    return Plan(matrix, tuple(target.size[::-1]), bool(is_exact))


def resample_planes(values: Array, source: Grid, target: Grid, order: Order) -> Iterator[Array]:
    """Interpolate a slab at a time, and yield its float32 planes. Later ones overwrite them."""
    plan, sampling = grid_plan(source, target), Sampling(order, "nearest")
    depth, height, width = plan.shape
    slab = np.empty((1, min(depth, _SLAB_DEPTH), height, width), np.float32)
    for z in range(0, depth, _SLAB_DEPTH):
        out = slab[:, : depth - z]
        part = plan.then(Plan.crop((z, 0, 0), out.shape[1:]))
        assert part is not None
        render(Volume(values[None]), part, sampling, out)
        yield from out[0]


def resample_labels(labels: Array, source: Grid, target: Grid) -> Array:
    """Resample labels smoothly. One that would vanish keeps a voxel, if one nearby is free."""
    plan = grid_plan(source, target)
    out = np.empty(plan.shape, labels.dtype)
    render(Volume(labels[None]), plan, Sampling(1, "grid-constant", 0, "nearest"), out[None])
    present = set(find_objects(out)[0].tolist())
    for label, lower, upper in zip(*find_objects(labels), strict=True):
        if label not in present:
            voxels = np.argwhere(labels[tuple(map(slice, lower, upper))] == label) + lower
            centre = plan.to_output(voxels[len(voxels) // 2][None].astype(float))[0]
            start = np.maximum(np.rint(centre).astype(int) - _SEARCH_RADIUS, 0)
            nearby = out[tuple(map(slice, start, start + 2 * _SEARCH_RADIUS + 1))]
            free = np.argwhere(nearby == 0)
            if len(free):
                distances = np.linalg.norm(free + start - centre, axis=1)
                nearby[*free[distances.argmin()]] = label
    return out
