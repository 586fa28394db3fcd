"""What a pipeline drew for a batch, and the geometry that came of it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from patchmill.engine.plan import Plan
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Shape


class Drawn(NamedTuple):
    """One step's parameters for each sample. None stands for a sample that it left alone."""

    step: str
    parameters: Sequence[Any]


class Pass(NamedTuple):
    """The plans that were carried out together, and the shapes that they read."""

    plans: Sequence[Plan]
    shapes: Sequence[Shape]


@dataclass
class Record:
    """The `record` of a batch from `Compose(..., record=True)`. See `replay`, `warp`, `invert`."""

    seed: Seed
    steps: list[Drawn] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list, repr=False)

    def __getitem__(self, sample: int) -> "Record":
        """The record of one sample alone."""
        return Record(
            self.seed,
            [Drawn(step, [parameters[sample]]) for step, parameters in self.steps],
            [Pass([plans[sample]], [shapes[sample]]) for plans, shapes in self.passes],
        )
