"""Kernels that call another for each sample of a batch. Their arrays are C-contiguous."""

import numpy as np

from patchmill.engine.kernels.jit import kernel
from patchmill.engine.kernels.labels import fill_table, find_objects, relabel
from patchmill.engine.kernels.pointwise import apply_gamma, rescale, statistics
from patchmill.utils.types import Array

# Tables hold half as many objects as they have rows. Beyond these, each sample's table grows.
_TABLE_ROWS = 16, 256


def find_objects_in_batch(seg: Array) -> tuple[Array, Array, Array, Array]:
    """`find_objects` of all samples `(b, *spatial)`, after the sample that each object is in."""
    volumes = np.ascontiguousarray(seg).reshape(len(seg), -1, *seg.shape[-2:])
    for row_count in _TABLE_ROWS:
        tables = np.zeros((len(seg), row_count, 7), np.int64)
        if _fill_tables(volumes, tables):
            break
    else:
        ids, lower, upper = zip(*map(find_objects, seg), strict=True)
        samples = np.repeat(np.arange(len(seg)), list(map(len, ids)))
        return samples, np.concatenate(ids), np.concatenate(lower), np.concatenate(upper)
    samples, rows = tables[:, :, 0].nonzero()
    found = tables[samples, rows]
    found = found[np.lexsort((found[:, 0], samples))]
    dim = seg.ndim - 1
    return samples, found[:, 0], found[:, 4 - dim : 4], found[:, 7 - dim :]


@kernel
def _fill_tables(volumes: Array, tables: Array) -> bool:
    sample = 0
    while sample < len(volumes) and fill_table(volumes[sample], tables[sample]):
        sample += 1
    return sample == len(volumes)


@kernel
def relabel_samples(labels: Array, starts: Array, old: Array, new: Array, spans: Array) -> None:
    """`relabel` each row of `labels` by its part of the rest, from its start to that of the next.

    `spans` say from where to where in its row each of the `old` labels may lie.
    """
    for sample in range(len(labels)):
        part = slice(starts[sample], starts[sample + 1])
        first, stop = labels.shape[1], 0
        for at in range(part.start, part.stop):
            if old[at] != new[at]:
                first, stop = min(first, spans[at, 0]), max(stop, spans[at, 1])
        relabel(labels[sample, first:stop], old[part], new[part])


@kernel
def rescale_rows(sources: Array, out: Array, rows: Array, gains: Array, offsets: Array) -> None:
    """Give some `rows` each their gain and their offset."""
    for at, row in enumerate(rows):
        rescale(sources[row], out[row], gains[at], offsets[at], -np.inf, np.inf)


@kernel
def stretch_rows(sources: Array, out: Array, rows: Array, gains: Array, keeps_range: bool) -> None:
    """Stretch some `rows` about their means, and perhaps clip each to its old range."""
    for at, row in enumerate(rows):
        low, high, mean, _ = statistics(sources[row])
        if not keeps_range:
            low, high = -np.inf, np.inf
        rescale(sources[row], out[row], gains[at], mean * (1 - gains[at]), low, high)


@kernel
def gamma_rows(
    sources: Array, out: Array, rows: Array, gammas: Array, retains_stats: Array, inverts: bool
) -> None:
    """Raise some `rows` to a power between their extremes, and perhaps restore their statistics."""
    for at, row in enumerate(rows):
        low, high, mean, spread = statistics(sources[row])
        black, white = (high, low) if inverts else (low, high)
        apply_gamma(sources[row], out[row], black, white, gammas[at])
        if retains_stats[at]:
            _, _, new_mean, new_spread = statistics(out[row])
            gain = spread / new_spread if new_spread else 1.0
            rescale(out[row], out[row], gain, mean - gain * new_mean, -np.inf, np.inf)
