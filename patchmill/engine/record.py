"""A pipeline's random parameters for a batch, and the geometry that came of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from patchmill.engine.pending import PendingGeometry
from patchmill.engine.plan import Plan
from patchmill.utils.seeds import Seed
from patchmill.utils.types import Shape


class RecordedStep(NamedTuple):
    """One step's parameters for each sample. None stands for a sample that it left alone."""

    step: str
    parameters: Sequence[Any]
    shared: Any = None
    """What the step sampled for the batch as a whole."""

    def of_sample(self, sample: int) -> "RecordedStep":
        """The part that one sample needs."""
        return self._replace(parameters=[self.parameters[sample]] if self.parameters else [])


class Pass(NamedTuple):
    """The plans that were carried out together, and the shapes that they read."""

    plans: Sequence[Plan]
    shapes: Sequence[Shape]


@dataclass
class Record:
    """The `record` of a batch from `Compose(..., record=True)`. See `replay`, `warp`, `invert`.

    Parameters
    ----------
    seed
        The seed that the pipeline ran with.
    steps
        What each random step sampled for each sample.
    passes
        The plans of each pass over the voxels, and the shapes that they read.

    Examples
    --------
    >>> import numpy as np
    >>> from patchmill.transforms import CenterCropTransform, Compose
    >>> pipeline = Compose([CenterCropTransform(2)], record=True)
    >>> record = pipeline(data=np.ones((2, 1, 4, 6)))["record"]
    >>> record[1].steps[0].parameters
    [(1, 2)]
    """

    seed: Seed
    steps: list[RecordedStep] = field(default_factory=list)
    passes: list[Pass] = field(default_factory=list, repr=False)

    def __getitem__(self, sample: int) -> "Record":
        """The record of one sample alone."""
        return Record(
            self.seed,
            [drawn.of_sample(sample) for drawn in self.steps],
            [Pass([plans[sample]], [shapes[sample]]) for plans, shapes in self.passes],
        )


class Recorder:
    """Decides where the parameters of a batch's steps come from, and notes them if asked to."""

    def __init__(self) -> None:
        self.record: Record | None = None
        """Where to note what is sampled and carried out."""
        self.replayed: Iterator[RecordedStep] | None = None
        """What to use instead of sampling."""
        self.chosen: Sequence[bool] | None = None
        """The samples that steps may change, if not all."""

    def is_idle(self) -> bool:
        """Whether parameters are simply sampled and used."""
        return self.record is None and self.replayed is None and self.chosen is None

    def take(self, step: str, draw: Callable[[], RecordedStep]) -> RecordedStep:
        """A step's parameters, replayed or else new, with None for samples that must stay."""
        if self.replayed is None:
            drawn = draw()
        else:
            drawn = next(self.replayed, RecordedStep("no further step", []))
            if drawn.step != step:
                raise ValueError(f"the record has {drawn.step} here: it is of another pipeline")
        if self.chosen is not None and drawn.parameters:
            pairs = zip(drawn.parameters, self.chosen, strict=True)
            parameters = [own if is_chosen else None for own, is_chosen in pairs]
            drawn = drawn._replace(parameters=parameters)
        if self.record is not None:
            self.record.steps.append(drawn)
        return drawn

    def note_pass(self, geometry: PendingGeometry) -> None:
        """Note geometry that is about to be carried out."""
        if self.record is not None:
            self.record.passes.append(Pass(geometry.plans, geometry.input_shapes()))
