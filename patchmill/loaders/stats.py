"""Where an augmenter's time goes."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass
class Stats:
    """Totals since the first batch, which is left out since it includes the start of workers."""

    batches: int = 0
    stage_seconds: dict[str, float] = field(default_factory=dict)
    """Time in the workers. `resampling` is all fused geometry, and the reading that it does."""
    waited_seconds: float = 0.0
    elapsed_seconds: float = 0.0
    restarts: int = 0

    @property
    def wait_share(self) -> float:
        """The share of the trainer's time that it spent waiting for batches."""
        return self.waited_seconds / self.elapsed_seconds if self.batches else 0.0

    def add(self, stages: Mapping[str, float], waited: float, elapsed: float) -> None:
        """Count one batch."""
        self.batches += 1
        self.waited_seconds += waited
        self.elapsed_seconds += elapsed
        for stage, seconds in stages.items():
            self.stage_seconds[stage] = self.stage_seconds.get(stage, 0.0) + seconds

    def __str__(self) -> str:
        lines = [
            f"{self.batches} batches, the trainer waited {self.wait_share:.1%} of the time, "
            f"{self.restarts} worker restarts"
        ]
        for stage, seconds in sorted(self.stage_seconds.items(), key=lambda item: -item[1]):
            lines.append(f"{1000 * seconds / self.batches:9.2f} ms  {stage}")
        return "\n".join(lines)
