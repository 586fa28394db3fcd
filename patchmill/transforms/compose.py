"""Pipelines of transforms."""

import textwrap
from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from patchmill.engine.draft import Draft
from patchmill.engine.kinds import require
from patchmill.engine.record import Record, RecordedStep
from patchmill.transforms.base import (
    RandomTransform,
    Transform,
    is_native,
    only_where,
    run_step,
    step_name,
)
from patchmill.transforms.fusion import fused_groups
from patchmill.transforms.libraries import library_of, moves_voxels
from patchmill.transforms.targets.boxes import ConvertSegToBoundingBoxCoordinates
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import NonNegative, Probability
from patchmill.utils.types import Batch

Step = Callable[..., Batch]


@dataclass(repr=False)
class Compose(Transform):
    """Run transforms in order. Neighbouring geometric ones touch the voxels only once.

    A step can also be one of batchgenerators' transforms or any function `f(**batch) -> batch`.
    Those see plain arrays, and random generators that are seeded for them. A transform of TorchIO,
    MONAI, batchgeneratorsv2 or albumentations is given one sample at a time.

    Parameters
    ----------
    transforms
        The steps.
    record
        Whether the batch gains a `record` of its parameters, for `replay`, `warp` and `invert`.

    Examples
    --------
    >>> from patchmill.transforms import CenterCropTransform, GammaTransform, MirrorTransform
    >>> pipeline = Compose([MirrorTransform(), CenterCropTransform(4), GammaTransform()])
    >>> pipeline(data=np.ones((2, 1, 6, 6)))["data"].shape
    (2, 1, 4, 4)
    >>> pipeline
    Compose([
        fused(
            MirrorTransform(),
            CenterCropTransform(crop_size=4),
        ),
        GammaTransform(),
    ])
    """

    transforms: list[Step]
    _: KW_ONLY
    record: bool = False

    def __post_init__(self) -> None:
        given = self.transforms
        super().__post_init__()
        # As in batchgenerators, steps that are appended to the list later run too.
        if isinstance(given, list):
            self.transforms = given
        _check_boxes_follow(self, has_boxes=False)

    @property
    def needs_copies(self) -> bool:
        """Whether a step must tell objects from their reflections beyond the border."""
        return any(getattr(step, "needs_copies", False) for step in self.transforms)

    def process(self, draft: Draft, seed: Seed) -> None:
        draft.notes_copies = draft.notes_copies or self.needs_copies
        recorder = draft.recorder
        is_recording = self.record and recorder.record is None
        if is_recording:
            recorder.record = Record(seed)
        for index, step in enumerate(self.transforms):
            run_step(step, draft, seed.child(index))
        if is_recording:
            draft.resolve()["record"] = recorder.record
            recorder.record = None

    def __repr__(self) -> str:
        """One step a line. Steps that share a pass over the voxels are bracketed."""
        lines = []
        for group in fused_groups(leaves(self)):
            steps = [f"{step!r}," for step in group]
            if len(steps) > 1:
                steps = ["fused(", *(f"    {step}" for step in steps), "),"]
            lines += steps
        body = textwrap.indent("\n".join(lines), "    ")
        record = ", record=True" if self.record else ""
        return f"Compose([\n{body}\n]{record})"


@dataclass(repr=False)
class OneOf(Transform):
    """Give each sample, with probability `p_per_sample`, to one of several transforms.

    Parameters
    ----------
    transforms
        The options. With `per_sample`, each is one of patchmill's random transforms, or a
        pipeline of them.
    weights
        The relative chance of each option. By default they are equally likely.
    per_sample
        Whether each sample gets its own option. Otherwise one serves the whole batch.
    choice_key
        A key that holds the number of each sample's option, or −1 for none. None is then sampled.

    Examples
    --------
    >>> from patchmill.transforms import BrightnessTransform
    >>> either = OneOf([BrightnessTransform(1, 0), BrightnessTransform(2, 0)], p_per_sample=0.8)
    >>> np.unique(either.run({"data": np.zeros((50, 1, 2, 2))}, seed=0)["data"]).tolist()
    [0.0, 1.0, 2.0]
    """

    transforms: Annotated[list[Step], Field(min_length=1)]
    weights: tuple[NonNegative, ...] | None = None
    p_per_sample: Probability = 1
    per_sample: bool = True
    data_key: str = "data"
    choice_key: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.weights and (len(self.weights) != len(self.transforms) or not sum(self.weights)):
            raise ValueError(f"OneOf: weights={self.weights} needs one for each option, not all 0")
        if not self.per_sample:
            return
        for step in leaves(Compose(self.transforms)):
            if not isinstance(step, RandomTransform | OneOf) or not is_native(step):
                raise ValueError(
                    f"OneOf: {step_name(step)} cannot skip samples: set per_sample=False"
                )

    def process(self, draft: Draft, seed: Seed) -> None:
        recorder = draft.recorder
        drawn = recorder.take("OneOf", lambda: self._draw(draft, seed))
        outer = recorder.chosen
        for option in drawn.shared:
            if self.per_sample:
                recorder.chosen = [choice == option for choice in drawn.parameters]
            run_step(self.transforms[option], draft, seed.child(option))
        recorder.chosen = outer

    def _draw(self, draft: Draft, seed: Seed) -> RecordedStep:
        """Each sample's option, and all that run: one sample's replay passes through those too."""
        choices = self._choose(draft, seed)
        options = sorted({choice for choice in choices if choice is not None})
        return RecordedStep("OneOf", choices if self.per_sample else [], options)

    def _choose(self, draft: Draft, seed: Seed) -> list[int | None]:
        if self.choice_key is not None:
            given = require(draft.batch, self.choice_key)
            return [None if choice == -1 else int(choice) for choice in given]
        rng = seed.step_rng()
        count = len(draft.shapes(self.data_key)) if self.per_sample else 1
        bounds = np.cumsum(self.weights or np.ones(len(self.transforms)))
        options = bounds.searchsorted(rng.random(count) * bounds[-1], "right").tolist()
        return only_where(rng.random(count) < self.p_per_sample, options)


def leaves(step: Any) -> Iterator[Any]:
    """The steps of a pipeline, with nested pipelines unfolded."""
    if isinstance(step, Compose):
        for inner in step.transforms:
            yield from leaves(inner)
    elif step is not None:
        yield step


def _check_boxes_follow(step: Any, has_boxes: bool) -> bool:
    """Refuse another library's geometry behind a box step. Return whether boxes are there now."""
    if isinstance(step, Compose):
        for inner in step.transforms:
            has_boxes = _check_boxes_follow(inner, has_boxes)
        return has_boxes
    if isinstance(step, OneOf):
        after_each = [_check_boxes_follow(option, has_boxes) for option in step.transforms]
        return any(after_each)
    if has_boxes and moves_voxels(step):
        raise ValueError(
            f"boxes cannot follow {step_name(step)}, which is another library's: put it before "
            "ConvertSegToBoundingBoxCoordinates, as the setting `augmentation` does, or use "
            "patchmill's geometric transforms"
        )
    if isinstance(step, ConvertSegToBoundingBoxCoordinates):
        return True
    # A step of the user's own may take the boxes out.
    is_batchgenerators = type(step).__module__.startswith("batchgenerators.")
    return has_boxes and bool(is_native(step) or is_batchgenerators or library_of(step))
