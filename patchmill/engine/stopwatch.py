"""Where the time of a batch goes."""

import time
from collections import defaultdict


class Stopwatch:
    """Adds up the `seconds` of each stage, less those of the stages within it.

    >>> stopwatch = Stopwatch()
    >>> with stopwatch.timing("loading"), stopwatch.timing("decoding"):
    ...     pass
    >>> sorted(stopwatch.seconds)
    ['decoding', 'loading']
    """

    def __init__(self) -> None:
        self.seconds: defaultdict[str, float] = defaultdict(float)
        self._stages: list[str] = []
        self._last_reading = 0.0

    def timing(self, stage: str) -> "Stopwatch":
        """Count the time of a `with` block towards a stage."""
        now = time.perf_counter()
        if self._stages:
            self.seconds[self._stages[-1]] += now - self._last_reading
        self._stages.append(stage)
        self._last_reading = now
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *_: object) -> None:
        now = time.perf_counter()
        self.seconds[self._stages.pop()] += now - self._last_reading
        self._last_reading = now
