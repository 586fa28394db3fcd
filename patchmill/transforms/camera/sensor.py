"""From light to a raw image, and from that to colours."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from patchmill.engine.draft import Draft
from patchmill.engine.kernels import demosaic, planar
from patchmill.engine.kernels.noise import add_noise
from patchmill.transforms.camera.base import CameraStage, NonNegativeSpan
from patchmill.utils.seeds import new_seed
from patchmill.utils.settings import Natural, NonNegative
from patchmill.utils.types import Array

SUB_PLANES = [np.s_[..., y::2, x::2] for y, x in itertools.product((0, 1), repeat=2)]
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]])

_RING = 1 - np.diag([0, 1, 0])
_Odd = Literal[1, 3, 5, 7, 9]


@dataclass(repr=False)
class MosaicTransform(CameraStage[tuple[()]]):
    """Reduce three colours to one channel with the Bayer pattern GRBG.

    Even rows keep green and red, and odd rows blue and green.

    Examples
    --------
    >>> rgb = np.ones((1, 3, 2, 2)) * np.reshape([1, 2, 3], (3, 1, 1))
    >>> MosaicTransform()(data=rgb)["data"].tolist()
    [[[[2.0, 1.0], [3.0, 2.0]]]]
    """

    def develop(self, burst: Array, parameters: tuple[()]) -> Array:
        for sites, colour in zip(SUB_PLANES, demosaic.PATTERN.flat, strict=True):
            burst[1][sites] = burst[colour][sites]
        return burst[1:2]


class SensorNoise(NamedTuple):
    """The strengths of the two kinds of noise, and its seed."""

    shot: float
    read: float
    seed: int


@dataclass(repr=False)
class SensorNoiseTransform(CameraStage[SensorNoise]):
    """Add a sensor's noise, of variance `read² + shot² · x`, anew for each frame.

    The batch's `noise_levels` holds each sample's (read, shot).

    Parameters
    ----------
    shot
        The range of the shot noise's standard deviation at full scale.
    read
        The range of the read noise's standard deviation, as a fraction of full scale.
    use_log_uniform
        Sample both log-uniformly.

    Examples
    --------
    >>> noisy = SensorNoiseTransform(0.4, 0.3).run({"data": np.ones((1, 1, 99, 99))}, seed=0)
    >>> round(float(noisy["data"].std()), 1)
    0.5
    """

    shot: NonNegativeSpan = (0.02, 0.2)
    read: NonNegativeSpan = (0.002, 0.1)
    use_log_uniform: bool = True

    channels = ()
    log_ranges = ("shot", "read")

    def draw(self, rng: np.random.Generator) -> SensorNoise:
        shot, read = self.from_range(rng, "shot"), self.from_range(rng, "read")
        return SensorNoise(shot, read, new_seed(rng))

    def develop(self, burst: Array, parameters: SensorNoise) -> Array:
        shot, read, seed = parameters
        add_noise(burst.ravel(), burst.ravel(), 0.0, float(read**2), float(shot**2), seed)
        return burst

    def apply(self, draft: Draft, drawn: Sequence[SensorNoise | None]) -> None:
        super().apply(draft, drawn)
        levels = [(noise.read, noise.shot) if noise else (0, 0) for noise in drawn]
        draft.batch["noise_levels"] = np.array(levels, np.float32)


@dataclass(repr=False)
class QuantiseTransform(CameraStage[tuple[()]]):
    """Clip to [0, 1], and round down to the levels of a converter.

    Parameters
    ----------
    bits
        The bit depth. Levels are the multiples of `2 ** -bits`.

    Examples
    --------
    >>> QuantiseTransform(2)(data=np.array([[[[0.2, 0.3, 0.9]]]]))["data"].ravel().tolist()
    [0.0, 0.25, 0.75]
    """

    bits: Annotated[int, Field(ge=1, le=24)] = 14

    channels = ()

    def develop(self, burst: Array, parameters: tuple[()]) -> Array:
        return np.asarray(np.floor(burst.clip(0, 1) * 2**self.bits) / 2**self.bits)


@dataclass(repr=False)
class RepairPixelsTransform(CameraStage[tuple[()]]):
    """Replace hot and dead pixels by the median of their 3 × 3 neighbourhood.

    One channel is taken for a Bayer mosaic, whose four sub-planes are repaired apart.

    Parameters
    ----------
    threshold
        The distance from that median beyond which a value is replaced, as a fraction of full scale.

    Examples
    --------
    >>> raw = np.full((1, 1, 8, 8), 0.25)
    >>> raw[..., 4, 4] = 1
    >>> float(RepairPixelsTransform()(data=raw)["data"].max())
    0.25
    """

    threshold: NonNegative = 0.2

    channels = ()

    def develop(self, burst: Array, parameters: tuple[()]) -> Array:
        parts = [burst[sites] for sites in SUB_PLANES] if len(burst) == 1 else [burst]
        for planes in parts:
            medians = planar.median(planes, np.ones((3, 3)))
            np.copyto(planes, medians, where=np.abs(planes - medians) > self.threshold)
        return burst


@dataclass(repr=False)
class DemosaicTransform(CameraStage[tuple[()]]):
    """Restore three colours from a GRBG Bayer mosaic, and clip them to [0, 1].

    Parameters
    ----------
    method
        Adaptive homogeneity-directed (AHD) interpolation, or bilinear.
    delta
        For AHD, the radius in which similar neighbours are counted, in pixels.
    sobel_size
        For AHD, the side of the gradient filter that sets what is similar, in pixels.
    average_size
        For AHD, the side of the window over which the counts are averaged, in pixels.
    refinements
        Rounds of median filtering on the differences between colours.

    Examples
    --------
    >>> raw = np.tile([[0.5, 1], [0.25, 0.5]], (1, 1, 4, 4))
    >>> print(DemosaicTransform("bilinear")(data=raw)["data"][0, :, 4, 4])
    [1.   0.5  0.25]
    """

    method: Literal["ahd", "bilinear"] = "ahd"
    delta: Annotated[int, Field(ge=1, le=8)] = 2
    sobel_size: Literal[3, 5, 7] = 3
    average_size: _Odd = 3
    refinements: Natural = 0

    channels = (1,)

    def develop(self, burst: Array, parameters: tuple[()]) -> Array:
        if min(burst.shape[2:]) < 2:
            raise ValueError(f"a mosaic needs 2 × 2 pixels at least, not {burst.shape[2:]}")
        if self.method == "ahd":
            rgb = demosaic.ahd(burst[0], self.delta, self.sobel_size, self.average_size)
        else:
            rgb = demosaic.bilinear(burst[0])
        for _ in range(self.refinements):
            rgb[::2] = rgb[1] + planar.median(rgb[::2] - rgb[1], _RING)
            rgb[1] = (rgb[::2] + planar.median(rgb[1] - rgb[::2], CROSS * _RING)).mean(axis=0)
        return rgb.clip(0, 1)
