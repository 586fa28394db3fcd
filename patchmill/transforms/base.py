"""The base classes of all transforms."""

import copy
import dataclasses
import functools
import typing
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
from batchgenerators.transforms.abstract_transforms import AbstractTransform
from pydantic import ConfigDict, TypeAdapter, ValidationError

from patchmill.engine.directions import DIRECTIONS
from patchmill.engine.draft import Draft
from patchmill.engine.kinds import COPIES
from patchmill.engine.record import RecordedStep
from patchmill.transforms.libraries import library_of, moves_voxels, run_on_samples
from patchmill.transforms.transposition import Transposition
from patchmill.utils.docstrings import DocumentedType
from patchmill.utils.generators import seeded
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import explain
from patchmill.utils.types import Array, Batch, Shape

Parameters = TypeVar("Parameters")


class Transform(AbstractTransform, metaclass=DocumentedType):  # type: ignore[misc]
    """A step from batch to batch that never changes its input.

    Subclasses are dataclasses, and their fields are checked against their annotations. The
    arguments below mean the same in each subclass that takes them, and its `help()` shows them.

    Other Parameters
    ----------------
    data_key
        The key of the images in the batch.
    label_key
        The key of the label maps in the batch, or None to leave them alone.
    p_per_sample
        The probability that a sample is transformed.
    p_per_channel
        The probability that a channel of such a sample is transformed.
    per_channel
        Whether each channel gets its own random parameters. Otherwise they share them.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(repr=False)
    ... class Negate(Transform):
    ...     data_key: str = "data"
    ...
    ...     def process(self, draft, seed):
    ...         draft.put(self.data_key, -draft.read(self.data_key))
    >>> Negate()(data=np.ones((1, 1, 1, 2)))["data"]
    array([[[[-1., -1.]]]])
    """

    def __post_init__(self) -> None:
        for name, adapter in _adapters(type(self)).items():
            value = getattr(self, name)
            try:
                setattr(self, name, adapter.validate_python(value))
            except ValidationError as error:
                reason = explain(error, {name: value}, name)
                raise ValueError(f"{type(self).__name__}: {reason}") from None

    def __repr__(self) -> str:
        arguments = ", ".join(f"{name}={value!r}" for name, value in self.settings().items())
        return f"{type(self).__name__}({arguments})"

    def settings(self) -> dict[str, Any]:
        """The arguments that differ from their defaults."""
        if not dataclasses.is_dataclass(self):
            return dict(vars(self))
        return {
            field.name: getattr(self, field.name)
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != field.default
        }

    def __call__(self, **batch: Any) -> Batch:
        """Transform a batch, with a seed from NumPy's global generator."""
        return self.run(batch)

    def run(self, batch: Batch, seed: int | Seed | None = None) -> Batch:
        """Transform a batch. The same seed gives the same result."""
        draft = Draft(batch)
        run_step(self, draft, Seed.of(seed), natively=True)
        return draft.resolve()

    @abstractmethod
    def process(self, draft: Draft, seed: Seed) -> None:
        """Add this step to a batch in the making."""


class RandomTransform(Transform, Generic[Parameters]):
    """A transform that first samples small, printable parameters, and then applies them."""

    data_key: str
    axis_order: str | None = None
    """The order of axes that the step is written for, such as "zyx". None takes any as it comes.

    If a batch's `axes` differ, the step sees shapes and arrays transposed to this order.
    """
    per_axis_settings: ClassVar[tuple[str, ...]] = ()
    """The settings that may hold a value for each axis of the array, and are transposed with it."""
    transposition = Transposition()
    """From the axes of the batch in hand to `axis_order`."""

    def process(self, draft: Draft, seed: Seed) -> None:
        step = self if self.axis_order is None else self._aligned_with(draft)
        recorder, name = draft.recorder, type(self).__name__
        if recorder.is_idle():
            step.apply(draft, step.draw_batch(draft, seed.step_rng()))
            return
        drawn = recorder.take(
            name, lambda: RecordedStep(name, step.draw_batch(draft, seed.step_rng()))
        )
        step.apply(draft, drawn.parameters)

    def shapes(self, draft: Draft) -> list[Shape]:
        """The spatial shape of each sample, as the step sees it."""
        shapes = draft.shapes(self.data_key)
        return list(map(self.transposition.permute, shapes)) if self.transposition.order else shapes

    def _aligned_with(self, draft: Draft) -> Self:
        """This step, or a copy that knows how the batch's axes lie."""
        axes = draft.batch.get("axes")
        if self.axis_order is None or axes is None:
            return self
        dim = draft.dim(self.data_key)
        transposition = Transposition.between(axes, self.axis_order, dim)
        if not transposition.order:
            return self
        aligned = copy.copy(self)
        aligned.transposition = transposition
        for name in self.per_axis_settings:
            values = getattr(self, name)
            if isinstance(values, tuple) and len(values) == dim:
                setattr(aligned, name, transposition.permute(values))
        return aligned

    @abstractmethod
    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Parameters | None]:
        """Sample the parameters of each image in the batch. None leaves one as it is."""

    @abstractmethod
    def apply(self, draft: Draft, drawn: Sequence[Parameters | None]) -> None:
        """Apply each sample's parameters."""


@functools.cache
def goes_by_sample(cls: type, for_sample: str, for_batch: str) -> bool:
    """Whether a class overrides a method for one sample, but inherits that for a whole batch."""
    nearest = next(own for own in map(vars, cls.__mro__) if for_sample in own or for_batch in own)
    return for_batch not in nearest


def check_within(name: str, axes: Shape | None, shape: Shape) -> None:
    """Refuse a setting that names an axis which a sample lacks."""
    if axes and max(axes) >= len(shape):
        raise ValueError(f"{name}={axes} names an axis that shape {shape} lacks")


def as_tuples(table: Array) -> list[tuple[Any, ...]]:
    """The rows of a table as printable parameters."""
    return list(map(tuple, table.tolist()))


def only_where(is_chosen: Array, drawn: Iterable[Parameters]) -> list[Parameters | None]:
    """Parameters for the chosen samples, and None for the others."""
    return [own if keep else None for own, keep in zip(drawn, is_chosen.tolist(), strict=True)]


def step_name(step: Any) -> str:
    """The name of a function, or of an object's class."""
    return str(getattr(step, "__name__", type(step).__name__))


def is_native(step: Any) -> bool:
    """Whether a step works on a draft. A subclass with a `__call__` of its own must be called."""
    return type(step).__call__ is Transform.__call__


def run_step(step: Any, draft: Draft, seed: Seed, natively: bool = False) -> None:
    """Run one of our transforms or a third-party one, time it, and name it in any error.

    `natively` passes over a subclass's `__call__`, which may be what is calling.
    """
    name = step_name(step)
    try:
        with draft.stopwatch.timing(name):
            if natively or is_native(step):
                step.process(draft, seed)
            else:
                _run_third_party(step, draft, seed)
    except Exception as error:
        error.add_note(f"in {name}")
        raise


def _run_third_party(step: Any, draft: Draft, seed: Seed) -> None:
    # batchgenerators' transforms work in place, which must not reach the caller's arrays.
    for key, value in draft.resolve().items():
        if isinstance(value, np.ndarray) and value.ndim > 1 and not draft.owns(key):
            draft.put(key, value.copy())
        elif isinstance(value, list):
            draft.batch[key] = [v.copy() if isinstance(v, np.ndarray) else v for v in value]
    seg = draft.batch["seg"].copy() if COPIES in draft.batch and not library_of(step) else None
    with seeded(seed, step):
        if library_of(step) and "data" in draft.batch:
            result = run_on_samples(step, draft.batch)
        else:
            result = step(**draft.batch)
    if not isinstance(result, dict):
        raise TypeError(f"a transform must return the batch as a dict, not {type(result).__name__}")
    draft.batch = dict(result)
    if not library_of(step) or moves_voxels(step):
        draft.batch.pop(DIRECTIONS, None)
    if seg is not None and not np.array_equal(seg, result.get("seg", ())):
        # The step may have moved the mask, and knows nothing of its copies.
        draft.batch.pop(COPIES, None)


def spacings_of(batch: Batch, count: int, dim: int) -> Array | None:
    """The batch's `spacing` with a row for each sample."""
    if batch.get("spacing") is None:
        return None
    spacing = np.asarray(batch["spacing"], float)
    if dim == 2 and spacing.shape in ((3,), (count, 3)):
        # Slices carry their scan's spacing, which does not tell the plane that they lie in.
        return None
    has_shape = spacing.shape in ((dim,), (count, dim))
    if not (has_shape and all(0 < size < np.inf for size in set(spacing.ravel().tolist()))):
        raise ValueError(
            f"'spacing' needs positive sizes of shape ({dim},) or ({count}, {dim}), "
            f"not {spacing.tolist()}"
        )
    return spacing if spacing.ndim == 2 else spacing[None].repeat(count, axis=0)


@functools.cache
def _adapters(cls: type) -> dict[str, TypeAdapter[Any]]:
    hints = typing.get_type_hints(cls, include_extras=True)
    config = ConfigDict(arbitrary_types_allowed=True)
    return {
        field.name: TypeAdapter(hints[field.name], config=config)
        for field in dataclasses.fields(cls)
    }
