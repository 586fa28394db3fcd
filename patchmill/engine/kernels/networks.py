"""Sorting networks, written for any kind of value that a function can put in order in pairs."""

import functools
from collections.abc import Callable
from typing import Any

Exchange = Callable[[Any, Any], tuple[Any, Any]]
"""Gives the lower and the higher of two values."""


def sliding_medians(
    layer: Callable[[int], list[Any]], side: int, count: int, exchange: Exchange
) -> list[Any]:
    """The median of each of `count` windows of `side` layers, each a layer further than the last.

    Neighbouring windows have most layers in common. Those are sorted and merged once, and what can
    no longer be the median is dropped (Adams, 2021). Of two middle values the higher counts.
    """

    @functools.cache
    def sorted_layers(first: int, stop: int) -> list[Any]:
        if stop - first > 1:
            middle = (first + stop) // 2
            return _merge(sorted_layers(first, middle), sorted_layers(middle, stop), exchange)
        return sort(layer(first), exchange) if stop > first else []

    def medians(windows: range, candidates: list[Any], seen: range, dropped: int) -> list[Any]:
        """Merge in the layers that all these windows share, beyond those already seen."""
        shared = range(windows[-1], windows[0] + side)
        if not seen:
            added = sorted_layers(shared.start, shared.stop)
        elif shared.start < seen.start:
            added = sorted_layers(shared.start, seen.start)
        else:
            added = sorted_layers(seen.stop, shared.stop)
        candidates = _merge(candidates, added, exchange)
        if shared:
            layer_size = len(sorted_layers(shared.start, shared.start + 1))
            rank = side * layer_size // 2 - dropped
            # With n values still to come, only n + 1 candidates can end up as the median.
            too_low = max(rank - (side - len(shared)) * layer_size, 0)
            candidates = candidates[too_low : rank + 1]
            dropped += too_low
        if len(windows) == 1:
            return candidates
        half = len(windows) // 2
        earlier = medians(windows[:half], candidates, shared, dropped)
        return earlier + medians(windows[half:], candidates, shared, dropped)

    return medians(range(count), [], range(0), 0)


def sort(values: list[Any], exchange: Exchange) -> list[Any]:
    """Batcher's odd-even merge sort."""
    if len(values) == 1:
        return values
    half = len(values) // 2
    return _merge(sort(values[:half], exchange), sort(values[half:], exchange), exchange)


def _merge(first: list[Any], second: list[Any], exchange: Exchange) -> list[Any]:
    """Batcher's odd-even merge of two sorted lists."""
    if not first or not second:
        return first or second
    if len(first) == len(second) == 1:
        return list(exchange(first[0], second[0]))
    evens = _merge(first[::2], second[::2], exchange)
    odds = _merge(first[1::2], second[1::2], exchange)
    pairs = list(zip(odds, evens[1:], strict=False))
    exchanged = [value for pair in pairs for value in exchange(*pair)]
    return [evens[0], *exchanged, *odds[len(pairs) :], *evens[len(pairs) + 1 :]]
