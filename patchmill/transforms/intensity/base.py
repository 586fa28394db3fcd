"""The base classes of transforms that change values."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.engine.kernels.copy import copy
from patchmill.engine.kernels.pointwise import UNBOUNDED, rescale, statistics
from patchmill.engine.kinds import image_keys
from patchmill.transforms.base import Parameters, RandomTransform, goes_by_sample, only_where
from patchmill.utils.types import Array, Shape

Value = TypeVar("Value")


class IntensityTransform(RandomTransform[Parameters]):
    """The base class of transforms that change values and move nothing.

    It changes `data_key` and each key declared an image, as if those were further channels. In a
    pipeline it works in place, and samples that it skips cost nothing. A subclass is a dataclass
    with the fields `p_per_sample` and `data_key`, and implements `draw` and `change`.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> @dataclass(repr=False)
    ... class RandomSign(IntensityTransform[float]):
    ...     p_per_sample: float = 1
    ...     data_key: str = "data"
    ...
    ...     def draw(self, rng, channels, shape):
    ...         return float(rng.choice([-1, 1]))
    ...
    ...     def change(self, source, out, parameters, first_channel):
    ...         out[...] = parameters * source
    >>> signs = RandomSign().run({"data": np.ones((20, 1, 4, 4))}, seed=0)["data"]
    >>> np.unique(signs).tolist()
    [-1.0, 1.0]
    """

    p_per_sample: float

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Parameters | None]:
        channels = sum(map(draft.channel_count, image_keys(draft.batch, self.data_key)))
        shapes = self.shapes(draft)
        drawn: list[Parameters | None] = [None] * len(shapes)
        shares = rng.random(len(shapes)).tolist()
        chosen = [sample for sample, share in enumerate(shares) if share < self.p_per_sample]
        if chosen:
            by_sample = goes_by_sample(type(self), "draw", "draws")
            draws = IntensityTransform.draws if by_sample else type(self).draws
            found = draws(self, rng, channels, [shapes[sample] for sample in chosen])
            for sample, parameters in zip(chosen, found, strict=True):
                drawn[sample] = parameters
        return drawn

    def draws(
        self, rng: np.random.Generator, channels: int, shapes: Sequence[Shape]
    ) -> Sequence[Parameters | None]:
        """`draw` for several samples. Override it to do all of them at once."""
        return [self.draw(rng, channels, shape) for shape in shapes]

    def apply(self, draft: Draft, drawn: Sequence[Parameters | None]) -> None:
        changes_any = any(own is not None for own in drawn)
        first_channel = 0
        for key in image_keys(draft.batch, self.data_key):
            if changes_any or draft.read(key).dtype != np.float32:
                sources, outs = draft.rewrite(key)
                self.change_batch(sources, outs, drawn, first_channel)
            first_channel += draft.channel_count(key)

    @abstractmethod
    def draw(self, rng: np.random.Generator, channels: int, shape: Shape) -> Parameters | None:
        """Sample the random parameters for an image of these channels and this shape."""

    @abstractmethod
    def change(self, source: Array, out: Array, parameters: Parameters, first_channel: int) -> None:
        """Fill `out` from `source`. Both are contiguous float32 `(c, *spatial)`, or are one."""

    def change_batch(
        self, sources: Array, outs: Array, drawn: Sequence[Parameters | None], first_channel: int
    ) -> None:
        """`change` each sample that has parameters, and copy the others."""
        for sample, (source, parameters) in enumerate(zip(sources, drawn, strict=True)):
            out = source if sources is outs else outs[sample]
            if parameters is None:
                if out is not source:
                    out[...] = source
            elif self.transposition.order:
                self._change_transposed(source, out, parameters, first_channel)
            else:
                self.change(source, out, parameters, first_channel)

    def _change_transposed(
        self, source: Array, out: Array, parameters: Parameters, first_channel: int
    ) -> None:
        view = self.transposition.view(source)
        values = np.empty(view.shape, np.float32)
        copy(view, values)
        self.change(values, values, parameters, first_channel)
        copy(values, self.transposition.view(out))


class UnitRangeTransform(IntensityTransform[Parameters]):
    """For a formula that assumes values from 0 to 1.

    Other Parameters
    ----------------
    by_extremes
        Let each channel's minimum and maximum stand for 0 and 1. Use it for images of any other
        range, such as z-scores.
    keep_excess
        Let values above 1 keep what they have beyond it, so that the brightest spots are not cut.
    """

    by_extremes: bool
    keep_excess: bool = False

    def change(self, source: Array, out: Array, parameters: Parameters, first_channel: int) -> None:
        if self.by_extremes:
            self._change_between_extremes(source, out, parameters, first_channel)
            return
        if out is not source:
            out[...] = source
        if self.keep_excess:
            self._change_up_to_one(out, parameters, first_channel)
        else:
            self.change_unit_range(out, parameters, first_channel)

    def _change_between_extremes(
        self, source: Array, out: Array, parameters: Parameters, first_channel: int
    ) -> None:
        """Each channel has its own scale, or a bright one's noise would drown a dim one."""
        scales, out_rows = [], out.reshape(len(out), -1)
        for values, row in zip(source.reshape(out_rows.shape), out_rows, strict=True):
            low, high, _, _ = statistics(values)
            span = (high - low) or 1.0
            rescale(values, row, 1 / span, -low / span, *UNBOUNDED)
            scales.append((span, low))
        self.change_unit_range(out, parameters, first_channel)
        for row, (span, low) in zip(out_rows, scales, strict=True):
            rescale(row, row, span, low, *UNBOUNDED)

    def _change_up_to_one(self, values: Array, parameters: Parameters, first_channel: int) -> None:
        flat = values.ravel()
        (above,) = (flat > 1).nonzero()
        excess = flat[above] - 1
        flat[above] = 1
        self.change_unit_range(values, parameters, first_channel)
        flat[above] += excess

    @abstractmethod
    def change_unit_range(self, values: Array, parameters: Parameters, first_channel: int) -> None:
        """Change a sample in place."""


class InPlaceTransform(IntensityTransform[Parameters]):
    """For a change that touches part of a sample, or has no use for a separate source."""

    def change(self, source: Array, out: Array, parameters: Parameters, first_channel: int) -> None:
        if out is not source:
            out[...] = source
        self.change_in_place(out, parameters)

    @abstractmethod
    def change_in_place(self, values: Array, parameters: Parameters) -> None:
        """Change a sample."""


class ChannelwiseTransform(IntensityTransform[tuple[Value | None, ...]]):
    """Changes each channel with probability `p_per_channel`.

    With `per_channel` each has its own value, and otherwise they share one.
    """

    per_channel: bool
    p_per_channel: float

    def draw(
        self, rng: np.random.Generator, channels: int, shape: Shape
    ) -> tuple[Value | None, ...] | None:
        return self.draws(rng, channels, [shape])[0]

    def draws(
        self, rng: np.random.Generator, channels: int, shapes: Sequence[Shape]
    ) -> list[tuple[Value | None, ...] | None]:
        by_value = goes_by_sample(type(self), "draw_value", "draw_values")
        draw_values = ChannelwiseTransform.draw_values if by_value else type(self).draw_values
        if self.per_channel:
            values = draw_values(self, rng, [shape for shape in shapes for _ in range(channels)])
        else:
            values = [value for value in draw_values(self, rng, shapes) for _ in range(channels)]
        starts = range(0, len(values), channels)
        if self.p_per_channel == 1:
            return [tuple(values[start : start + channels]) for start in starts]
        changes = rng.random((len(shapes), channels)) < self.p_per_channel
        kept = only_where(changes.ravel(), values)
        samples = [tuple(kept[start : start + channels]) for start in starts]
        return only_where(np.asarray(changes.any(axis=1)), samples)

    @abstractmethod
    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Value:
        """Sample the random parameters of one channel."""

    def draw_values(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> Sequence[Value]:
        """`draw_value` for several channels. Override it to do all of them at once."""
        return [self.draw_value(rng, shape) for shape in shapes]


class VectorisedChannels(ChannelwiseTransform[Value]):
    """Samples the values of all channels of a batch at once."""

    def draw_value(self, rng: np.random.Generator, shape: Shape) -> Value:
        return self.draw_values(rng, [shape])[0]

    @abstractmethod
    def draw_values(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> Sequence[Value]:
        """Sample the random parameters of channels of these shapes."""


class NumberPerChannel(VectorisedChannels[float]):
    """Samples one number for each channel."""

    @abstractmethod
    def draw_numbers(self, rng: np.random.Generator, count: int) -> Array:
        """Sample the numbers of so many channels."""

    def draw_values(self, rng: np.random.Generator, shapes: Sequence[Shape]) -> list[float]:
        numbers: list[float] = self.draw_numbers(rng, len(shapes)).tolist()
        return numbers


class ChannelTransform(ChannelwiseTransform[Value]):
    """Changes each channel by itself."""

    def change(
        self, source: Array, out: Array, parameters: tuple[Value | None, ...], first_channel: int
    ) -> None:
        for channel, values in enumerate(source):
            target = values if source is out else out[channel]
            number = first_channel + channel
            if (value := parameters[number]) is not None:
                self.change_channel(values, target, value, number)
            elif source is not out:
                target[...] = values

    @abstractmethod
    def change_channel(self, source: Array, out: Array, value: Value, channel: int) -> None:
        """As `change`, for one channel."""


class RowTransform(IntensityTransform[tuple[Value | None, ...]]):
    """Changes a whole batch in one call, as the rows of a table.

    A sample's parameters hold a value for each channel, or a single one for all as one row.
    """

    def change(
        self, source: Array, out: Array, parameters: tuple[Value | None, ...], first_channel: int
    ) -> None:
        self.change_batch(source[None], out[None], [parameters], first_channel)

    def change_batch(
        self,
        sources: Array,
        outs: Array,
        drawn: Sequence[tuple[Value | None, ...] | None],
        first_channel: int,
    ) -> None:
        is_one_row = all(len(own) == 1 for own in drawn if own)
        part = slice(0, 1) if is_one_row else slice(first_channel, first_channel + len(outs[0]))
        skipped = (None,) * (part.stop - part.start)
        values = [value for own in drawn for value in (own[part] if own else skipped)]
        source_rows = sources.reshape(len(drawn) * len(skipped), -1)
        out_rows = outs.reshape(len(values), -1)
        changed = {row: value for row, value in enumerate(values) if value is not None}
        if changed:
            self.change_rows(source_rows, out_rows, np.array([*changed]), [*changed.values()])
        if sources is not outs and len(changed) < len(values):
            for row in range(len(values)):
                if row not in changed:
                    out_rows[row] = source_rows[row]

    @abstractmethod
    def change_rows(self, sources: Array, outs: Array, rows: Array, values: list[Value]) -> None:
        """Fill some `rows` of `outs` from those of `sources`, each by its value."""
