"""What happens to light on its way to the sensor."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field
from skimage.draw import line

from patchmill.engine.cpu.render import render
from patchmill.engine.draft import Draft
from patchmill.engine.kernels import planar
from patchmill.engine.plan import Plan, Resampling, Sampling
from patchmill.transforms.camera.base import (
    CameraStage,
    NonNegativeSpan,
    OrOneValue,
    PositiveSpan,
    Span,
)
from patchmill.utils.colours import luma
from patchmill.utils.seeds import between
from patchmill.utils.settings import CountRange, Ordered
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_Length = Annotated[float, Field(ge=0, le=500)]


class Shake(NamedTuple):
    """The length and direction of each segment of a path, and how highlights are boosted."""

    segments: tuple[tuple[float, float], ...]
    threshold: float
    boost: float


@dataclass(repr=False)
class CameraShakeTransform(CameraStage[Shake]):
    """Blur along a chain of `segments` straight lines, each `length` pixels long.

    Pixels brighter than `threshold` were clipped, and are first multiplied by 1 + `boost`.
    """

    length: Annotated[tuple[_Length, _Length], Ordered, OrOneValue] = (0, 0)
    segments: Annotated[CountRange, OrOneValue] = (1, 3)
    direction: Span = (0, 360)
    threshold: Span = (0.99, 0.997)
    boost: NonNegativeSpan = (5, 100)
    use_log_uniform: bool = True

    log_ranges = ("boost",)

    def draw(self, rng: np.random.Generator) -> Shake:
        count = between(rng, self.segments)
        path = tuple(
            (self.from_range(rng, "length"), self.from_range(rng, "direction"))
            for _ in range(count)
        )
        return Shake(path, self.from_range(rng, "threshold"), self.from_range(rng, "boost"))

    def develop(self, burst: Array, parameters: Shake) -> Array:
        steps = [(0.0, 0.0)]
        for length, direction in parameters.segments:
            angle = math.radians(direction)
            steps.append((length * math.sin(angle), length * math.cos(angle)))
        joints = np.rint(np.cumsum(steps, axis=0)).astype(int)
        lines = [line(*start, *end) for start, end in itertools.pairwise(joints)]
        pixels = np.unique(np.hstack(lines), axis=1).T
        if len(pixels) == 1:
            return burst
        burst *= np.where(luma(burst) > parameters.threshold, 1 + parameters.boost, 1).astype("f4")
        return planar.correlate(burst, _centred(pixels)[::-1, ::-1]).clip(0, 1)


@dataclass(repr=False)
class ChromaticAberrationTransform(CameraStage[float]):
    """Sample red at `scale` times its offset from the centre, and blue at 1 / `scale` times."""

    scale: PositiveSpan = (1, 1)

    def draw(self, rng: np.random.Generator) -> float:
        return self.from_range(rng, "scale")

    def develop(self, burst: Array, parameters: float) -> Array:
        centre = [(side - 1) / 2 for side in burst.shape[2:]]
        for frames, scale in ((burst[0], parameters), (burst[2], 1 / parameters)):
            plan = Plan.about(centre, scale * np.eye(2), burst.shape[2:], Resampling())
            render(Volume(frames.copy()), plan, Sampling(1, "nearest"), frames)
        return burst


@dataclass(repr=False)
class ExposureTransform(CameraStage[float]):
    """Multiply by 2 to the power of `stops`, and note those in the batch's `exposure`."""

    stops: Span = (0, 0)

    channels = ()

    def draw(self, rng: np.random.Generator) -> float:
        return self.from_range(rng, "stops")

    def develop(self, burst: Array, parameters: float) -> Array:
        burst *= 2**parameters
        return burst

    def apply(self, draft: Draft, drawn: Sequence[float | None]) -> None:
        super().apply(draft, drawn)
        draft.batch["exposure"] = np.array([stops or 0 for stops in drawn], np.float32)


def _centred(pixels: Array) -> Array:
    """A kernel of these pixels that sums to 1. Each is shared out so that the centroid is exact."""
    places = pixels - pixels.mean(axis=0)
    reach = int(np.abs(places).max()) + 1
    weights, corners = np.zeros((2 * reach + 1,) * 2), np.floor(places).astype(int)
    for offset in itertools.product((0, 1), repeat=2):
        shares = (1 - np.abs(corners + offset - places)).prod(axis=1)
        np.add.at(weights, tuple((corners + offset + reach).T), shares / len(pixels))
    return weights
