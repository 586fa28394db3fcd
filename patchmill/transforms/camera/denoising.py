"""A camera's own denoisers. They work on Y, U and V."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple

import numpy as np
from pydantic import Field

from patchmill.engine.kernels import planar
from patchmill.engine.kernels.bilateral import bilateral
from patchmill.engine.kernels.median import median_of_squares
from patchmill.transforms.camera.base import CameraStage, NonNegativeSpan, PositiveSpan
from patchmill.transforms.camera.sensor import CROSS
from patchmill.utils.colours import from_yuv, to_yuv
from patchmill.utils.errors import import_extra
from patchmill.utils.settings import Count, NonNegative, Positive
from patchmill.utils.types import Array

Guide = Positive | Literal["sqrt", "log", "none"]
"""The scale on which Y is filtered: a power, or a logarithm from `black_point` up."""

BlackPoint = Annotated[float, Field(gt=0, lt=1)]

_MEDIAN_OF_ABSOLUTE_NORMAL = 0.6745
_POWERS = {"sqrt": 0.5, "none": 1.0}


@dataclass(repr=False)
class MedianDenoiseTransform(CameraStage[tuple[()]]):
    """Denoise as a camera does, with a median filter on luma and chroma.

    Parameters
    ----------
    size
        The side of the square for luma, in pixels, or −1 for a cross of five pixels on all three
        planes. An even side is raised by 1.
    chroma_ratio
        How many times as wide the square for chroma is.
    passes
        How often the filter is applied.

    Examples
    --------
    >>> hot_pixel = np.zeros((1, 3, 5, 5))
    >>> hot_pixel[..., 2, 2] = 1
    >>> float(MedianDenoiseTransform()(data=hot_pixel)["data"].max())
    0.0
    """

    size: Literal[-1] | Annotated[int, Field(ge=1, le=15)] = -1
    chroma_ratio: Annotated[float, Field(gt=0, le=4)] = 1
    passes: Count = 1

    def develop(self, burst: Array, parameters: tuple[()]) -> Array:
        yuv = to_yuv(burst)
        for planes, ratio in ((yuv[:1], 1), (yuv[1:], self.chroma_ratio)):
            for _ in range(self.passes):
                if self.size < 0:
                    planes[...] = planar.median(planes, CROSS)
                else:
                    median_of_squares(planes, round(self.size * ratio) | 1, planes)
        return from_yuv(yuv)


class Bilateral(NamedTuple):
    """The sigmas for Y, and how many times larger they are for U and V."""

    sigma_s: float
    sigma_r: float
    color_sigma_ratio: float
    color_range_ratio: float


@dataclass(repr=False)
class BilateralDenoiseTransform(CameraStage[Bilateral]):
    """Denoise as a camera does, with a bilateral filter on luma and chroma.

    Wide filters are approximated, with a PSNR of 45 dB or more against OpenCV's result.

    Parameters
    ----------
    sigma_s
        The range of the spatial standard deviation for luma, in pixels.
    sigma_r
        The range of the standard deviation in value for luma, in 1/32 of full scale.
    color_sigma_ratio, color_range_ratio
        The ranges of the factors from those two to the ones for chroma.
    passes
        How often the filter is applied.
    color_only
        Leave luma as it is.
    use_log_uniform
        Sample all four ranges log-uniformly.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.01, (1, 3, 16, 16))
    >>> denoised = BilateralDenoiseTransform(1, 1, 2, 1)(data=noisy)["data"]
    >>> bool(denoised.std() < noisy.std() / 2)
    True
    """

    sigma_s: PositiveSpan = (0.25, 1)
    sigma_r: PositiveSpan = (0.1, 1)
    color_sigma_ratio: PositiveSpan = (4, 32)
    color_range_ratio: PositiveSpan = (0.1, 0.5)
    passes: Count = 1
    color_only: bool = False
    guide: Guide = 0.5
    black_point: BlackPoint = 0.004
    use_log_uniform: bool = True

    log_ranges = Bilateral._fields

    def draw(self, rng: np.random.Generator) -> Bilateral:
        return Bilateral(*(self.from_range(rng, name) for name in Bilateral._fields))

    def develop(self, burst: Array, parameters: Bilateral) -> Array:
        def smooth(planes: Array, space: float, reach: float) -> Array:
            for _ in range(self.passes):
                planes = bilateral(planes, space, reach)
            return planes

        yuv = to_yuv(burst.clip(0, 1))
        space, reach = parameters.sigma_s, parameters.sigma_r / 32
        if not self.color_only:
            yuv[0] = _guided(
                lambda y: smooth(y, space, reach), yuv[0], self.guide, self.black_point
            )
        space *= parameters.color_sigma_ratio
        reach *= parameters.color_range_ratio
        for chroma in yuv[1:]:
            # U and V span twice the range of Y.
            chroma[...] = smooth(chroma, space, 2 * reach)
        return from_yuv(yuv).clip(0, 1)


@dataclass(repr=False)
class WaveletDenoiseTransform(CameraStage[float]):
    """Denoise as a camera does, by soft-thresholding the wavelet details of luma and chroma.

    It needs the `burst` extra.

    Parameters
    ----------
    sigma
        The range of the standard deviation that luma's noise is taken to have, on the scale of
        `guide`. That of chroma is estimated from the image.
    wavelet
        Any of PyWavelets' names.
    method
        The rule that derives thresholds from the noise.
    levels
        The number of scales. None stands for three short of the most there can be, and 1 at least.
    threshold
        In place of `method`: one threshold, or one for each level from the finest on.
    filter_chroma
        Whether chroma is denoised too.

    Examples
    --------
    >>> noisy = np.random.default_rng(0).normal(0.5, 0.01, (1, 3, 32, 32))
    >>> denoised = WaveletDenoiseTransform(0.01, levels=2)(data=noisy)["data"]
    >>> bool(denoised.std() < noisy.std() / 2)
    True
    """

    sigma: NonNegativeSpan = (0.003, 0.015)
    wavelet: str = "db2"
    method: Literal["BayesShrink", "VisuShrink"] = "BayesShrink"
    levels: Count | None = None
    threshold: NonNegative | Annotated[tuple[NonNegative, ...], Field(min_length=1)] | None = None
    filter_chroma: bool = True
    guide: Guide = 0.5
    black_point: BlackPoint = 0.004

    def draw(self, rng: np.random.Generator) -> float:
        return self.from_range(rng, "sigma")

    def develop(self, burst: Array, parameters: float) -> Array:
        yuv = to_yuv(burst.clip(0, 1))
        yuv[0] = _guided(
            lambda y: self._shrink(y, parameters), yuv[0], self.guide, self.black_point
        )
        if self.filter_chroma:
            yuv[1:] = self._shrink(yuv[1:], None)
        return from_yuv(yuv).clip(0, 1)

    def _shrink(self, planes: Array, sigma: float | Array | None) -> Array:
        pywt = import_extra("pywt", "burst")
        height, width = planes.shape[-2:]
        levels = self.levels or max(pywt.dwtn_max_level((height, width), self.wavelet) - 3, 1)
        coarse, *details = pywt.wavedec2(planes, self.wavelet, level=levels)
        if sigma is None:
            finest_diagonal = np.abs(details[-1][2])
            median = np.median(finest_diagonal, axis=(-2, -1), keepdims=True)
            sigma = median / _MEDIAN_OF_ABSOLUTE_NORMAL
        if isinstance(self.threshold, tuple) and len(self.threshold) != levels:
            raise ValueError(
                f"threshold={self.threshold} needs one number for each of {levels} levels"
            )
        for level, bands in enumerate(reversed(details)):
            for band in bands:
                limit = self._limit(band, sigma, level, height * width)
                band -= band.clip(-limit, limit)
        return np.asarray(pywt.waverec2([coarse, *details], self.wavelet)[..., :height, :width])

    def _limit(self, band: Array, sigma: float | Array, level: int, pixels: int) -> Array:
        if isinstance(self.threshold, tuple):
            return np.array(self.threshold[level])
        if self.threshold is not None:
            return np.array(self.threshold)
        if self.method == "VisuShrink":
            return np.multiply(sigma, math.sqrt(2 * math.log(pixels)))
        signal = np.mean(band**2, axis=(-2, -1), keepdims=True) - sigma**2
        return np.asarray(sigma**2 / np.sqrt(np.maximum(signal, np.finfo("f4").eps)))


def _guided(smooth: Callable[[Array], Array], y: Array, guide: Guide, black: float) -> Array:
    if guide == "log":
        from_black_to_white = 1 - np.log(np.maximum(y, black)) / math.log(black)
        return np.asarray(black ** (1 - smooth(from_black_to_white)))
    power = _POWERS[guide] if isinstance(guide, str) else guide
    return np.asarray(smooth(y**power).clip(0) ** (1 / power))
