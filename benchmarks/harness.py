"""Timing, and the rows of the report."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import ndimage

SECONDS_EACH = 3
LEAST_RUNS = 5
ROUNDS = 5
# A peer that takes this many times as long as another needs no second round.
OUT_OF_THE_RACE = 2.5


class Race(NamedTuple):
    """Our seconds and each peer's for the same work, and the ratios that we set ourselves."""

    name: str
    work: str
    ours: float
    peers: dict[str, float]
    required: float
    aim: float

    @property
    def fastest_peer(self) -> str:
        return min(self.peers, key=self.peers.__getitem__)

    @property
    def ratio(self) -> float:
        return self.peers[self.fastest_peer] / self.ours


class Reading(NamedTuple):
    """A figure without a peer."""

    work: str
    value: str
    target: str = ""


def median_seconds(
    run: Callable[[], object], seconds: float = SECONDS_EACH, least_runs: int = LEAST_RUNS
) -> float:
    """The median time of a call, after one to warm up."""
    run()
    times = []
    while len(times) < least_runs or sum(times) < seconds:
        started = time.perf_counter()
        run()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def take_turns(
    ours: Callable[[], object],
    peers: dict[str, Callable[[], object]],
    seconds: float = 1,
    least_calls: int = 1,
) -> tuple[float, dict[str, float]]:
    """The CPU time of a call on one thread, ours and each peer's. Warm them up by checking them.

    They take turns, so that a change in the machine's pace hits all alike. A result is the median
    over the rounds of a round's mean, since random steps cost more in some calls than in others.
    """
    our_rounds, peer_rounds = [], {peer: [] for peer in peers}
    contenders = list(peers)
    for _ in range(ROUNDS):
        our_rounds.append(_mean_seconds(ours, seconds / ROUNDS, least_calls))
        for peer in contenders:
            peer_rounds[peer].append(_mean_seconds(peers[peer], seconds / ROUNDS, least_calls))
        medians = {peer: statistics.median(times) for peer, times in peer_rounds.items()}
        limit = OUT_OF_THE_RACE * min(medians.values(), default=0)
        contenders = [peer for peer in peers if medians[peer] <= limit]
    return statistics.median(our_rounds), medians


def _mean_seconds(run: Callable[[], object], seconds: float, least_calls: int) -> float:
    started, calls = time.process_time(), 0
    while calls < least_calls or time.process_time() - started < seconds:
        run()
        calls += 1
    return (time.process_time() - started) / calls


def seconds_per_batch(batches: Iterator, warm_up: int = 12, group: int = 4) -> float:
    """Workers deliver in bursts, so the median is taken over groups of batches."""

    def take(count):
        for _ in itertools.islice(batches, count):
            pass

    take(warm_up)
    return median_seconds(lambda: take(group)) / group


def phantom(shape: tuple[int, ...], seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """A smooth float32 image, and the uint8 mask of where it exceeds 0.3."""
    coarse = np.random.default_rng(seed).normal(size=[size // 24 + 2 for size in shape])
    image = ndimage.zoom(coarse.astype("f4"), np.divide(shape, coarse.shape), order=1)
    return image, (image > 0.3).astype(np.uint8)


def correlation(first, second) -> float:
    return np.corrcoef(np.ravel(first), np.ravel(second))[0, 1]


def check_pair(image, mask, shape: tuple[int, ...]) -> None:
    """A warped phantom has the right shape and some content, and its mask still fits it."""
    image, mask = np.asarray(image).squeeze(), np.asarray(mask).squeeze()
    assert image.shape[-len(shape) :] == mask.shape[-len(shape) :] == shape, image.shape
    assert mask.mean() > 0.05
    assert np.mean((image > 0.3) == (mask > 0)) > 0.96
