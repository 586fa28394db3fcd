"""The base class of camera stages."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import BeforeValidator

from patchmill.engine.draft import Draft
from patchmill.transforms.base import Parameters, RandomTransform
from patchmill.transforms.transposition import SLICES_FIRST
from patchmill.utils.seeds import log_uniform, uniform
from patchmill.utils.settings import NonNegativeRange, PositiveRange, Range
from patchmill.utils.types import Array

OrOneValue = BeforeValidator(
    lambda value: (value, value) if isinstance(value, int | float) else value
)
Span = Annotated[Range, OrOneValue]
PositiveSpan = Annotated[PositiveRange, OrOneValue]
NonNegativeSpan = Annotated[NonNegativeRange, OrOneValue]


@dataclass(repr=False, kw_only=True)
class CameraStage(RandomTransform[Parameters]):
    """A stage works on each sample as `(c, frames, y, x)`. One value may stand for a range.

    Other Parameters
    ----------------
    data_key
        The key of the images `(b, c, y, x)` or bursts `(b, c, frames, y, x)`, in linear light from
        0 to 1. The frames of a burst share their random parameters.
    guide
        The scale on which luma is filtered: a power of it, "sqrt", "log", or "none" for linear.
    black_point
        With the guide "log", the luma at which that scale starts.
    """

    data_key: str = "data"

    axis_order = SLICES_FIRST
    channels: ClassVar[tuple[int, ...]] = (3,)
    """The numbers of channels that the stage can take. Empty for any."""
    log_ranges: ClassVar[tuple[str, ...]] = ()
    """The fields that `use_log_uniform` applies to."""

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.log_ranges:
            low, high = getattr(self, name)
            if getattr(self, "use_log_uniform", False) and low == 0 < high:
                raise ValueError(
                    f"{type(self).__name__}: {name} is log-uniform, so it cannot start at 0"
                )

    def draw_batch(self, draft: Draft, rng: np.random.Generator) -> Sequence[Parameters | None]:
        return [self.draw(rng) for _ in draft.shapes(self.data_key)]

    def apply(self, draft: Draft, drawn: Sequence[Parameters | None]) -> None:
        data = draft.writable(self.data_key, np.float32)
        if self.channels and data.shape[1] not in self.channels:
            counts = " or ".join(map(str, self.channels))
            raise ValueError(f"{type(self).__name__} needs {counts} channels, not {data.shape[1]}")
        view = self.transposition.view(data)
        bursts = np.ascontiguousarray(view).reshape(*view.shape[:2], -1, *view.shape[-2:])
        results = [
            burst if parameters is None else self.develop(burst, parameters)
            for burst, parameters in zip(bursts, drawn, strict=True)
        ]
        if len(results[0]) != data.shape[1]:
            data = draft.allocate((len(data), len(results[0]), *data.shape[2:]), data.dtype)
            draft.put(self.data_key, data)
        for out, result in zip(self.transposition.view(data), results, strict=True):
            out[...] = result.reshape(out.shape)

    def from_range(self, rng: np.random.Generator, name: str) -> float:
        """Sample from the range in a field."""
        bounds = getattr(self, name)
        if name in self.log_ranges and getattr(self, "use_log_uniform", False):
            return log_uniform(rng, bounds)
        return uniform(rng, bounds)

    def draw(self, rng: np.random.Generator) -> Any:
        """Sample a burst's parameters. A stage without any need not override this."""
        return ()

    @abstractmethod
    def develop(self, burst: Array, parameters: Parameters) -> Array:
        """The burst after this stage. It may be the same array, changed."""
