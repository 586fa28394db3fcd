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
    """Blur along the path of a shaking camera, which is a chain of straight lines.

    Parameters
    ----------
    length
        The range of a line's length, in pixels. With 0, nothing changes.
    segments
        The range of the number of lines.
    direction
        The range of a line's angle, in degrees from the x axis toward the y axis.
    threshold
        The range of the luma above which a pixel is taken to have been clipped.
    boost
        Such pixels are multiplied by 1 + a number from this range before the blur, so that
        highlights leave bright trails.
    use_log_uniform
        Sample `boost` log-uniformly.

    Examples
    --------
    >>> point = np.zeros((1, 3, 7, 7))
    >>> point[..., 3, 3] = 0.9
    >>> shaken = CameraShakeTransform(length=2, segments=1, direction=0)(data=point)["data"]
    >>> print(shaken[0, 0, 3].round(2))
    [0.  0.  0.3 0.3 0.3 0.  0. ]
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
    """Add colour fringes by scaling red and blue about the centre, in opposite ways.

    Parameters
    ----------
    scale
        The range of the factor by which blue is magnified, and red shrunk.

    Examples
    --------
    >>> ramp = np.tile(np.arange(5.0), (1, 3, 5, 1))
    >>> fringed = ChromaticAberrationTransform(2)(data=ramp)["data"]
    >>> fringed[0, :, 2, 3].tolist()  # red, green and blue, one pixel off the centre
    [4.0, 3.0, 2.5]
    """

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
    """Change the exposure, and note each sample's stops in the batch's `exposure`.

    Parameters
    ----------
    stops
        The range of the change. One stop doubles the values.

    Examples
    --------
    >>> batch = ExposureTransform(-2)(data=np.ones((1, 3, 2, 2)))
    >>> float(batch["data"].max()), batch["exposure"].tolist()
    (0.25, [-2.0])
    """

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
    weights = np.zeros((2 * reach + 1, 2 * reach + 1))
    corners = np.floor(places).astype(int)
    for offset in itertools.product((0, 1), repeat=2):
        shares = (1 - np.abs(corners + offset - places)).prod(axis=1)
        np.add.at(weights, tuple((corners + offset + reach).T), shares / len(pixels))
    return weights
