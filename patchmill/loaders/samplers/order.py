"""The order in which a loader goes through a list of samples."""

import functools
from collections.abc import Iterable

from patchmill.loaders.base import Ticket
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Array

# Below a batch's seed, 0 is for its sampling and 1 for its transforms.
_SHUFFLING = 2


def shuffled(pass_seed: Seed, count: int, positions: Iterable[int], stream: int = 0) -> list[int]:
    """Positions in an endless run of permutations of `count` samples, one after the other."""
    places = [divmod(position, count) for position in positions]
    runs = {run for run, _ in places}
    orders = {run: _permutation(pass_seed.child(run, _SHUFFLING, stream), count) for run in runs}
    return [orders[run].item(at) for run, at in places]


def positions_of(ticket: Ticket, batch_size: int, count: int | None = None) -> range:
    """The positions that a batch covers. With a `count`, the last batch may be short."""
    start = ticket.number * batch_size
    return range(start, start + batch_size if count is None else min(start + batch_size, count))


@functools.lru_cache(64)
def _permutation(seed: Seed, count: int) -> Array:
    return seed.rng().permutation(count)
