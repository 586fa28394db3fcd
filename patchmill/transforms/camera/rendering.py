"""From linear colours to a finished picture."""

import io
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from PIL import Image
from pydantic import Field, FiniteFloat

from patchmill.engine import stencils
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.transforms.camera.base import CameraStage, NonNegativeSpan, OrOneValue, Span
from patchmill.utils.colours import LINEAR_BYTES, from_yuv, luma, to_srgb, to_yuv, white_point
from patchmill.utils.seeds import between, uniform
from patchmill.utils.settings import NonNegative, Ordered
from patchmill.utils.types import Array

ToneCurve = Literal["gamma", "inverse_gamma", "grey_gamma", "s_curve"]

_DAYLIGHT, _MIDDLE_GREY = 6504, 0.18
# Photoshop's levels 0 to 12. From 7 on it keeps full chroma, and quantises more coarsely at first.
_JPEG_QUALITIES = (17, 18, 27, 32, 40, 53, 66, 57, 76, 82, 90, 95, 98)
_LAST_SUBSAMPLED_LEVEL = 6

_Kelvin = Annotated[float, Field(ge=2000, le=15000)]
_Level = Annotated[int, Field(ge=0, le=12)]
_Quality = Annotated[int, Field(ge=1, le=100)]
_Percent = Annotated[float, Field(ge=0, le=100)]
_Table = Annotated[
    tuple[Annotated[int, Field(ge=1, le=255)], ...], Field(min_length=64, max_length=64)
]


@dataclass(repr=False)
class WhiteBalanceTransform(CameraStage[tuple[float, float]]):
    """Shift the white balance: multiply by a black body's colour over that of one at 6504 K.

    Parameters
    ----------
    kelvin
        The range of the colour temperature, in kelvin. Lower ones are redder.
    tint
        The range of the distance from the black-body locus, in CIE X and Z at Y = 1.

    Examples
    --------
    >>> red, green, blue = WhiteBalanceTransform(3000)(data=np.ones((1, 3, 1, 1)))["data"].ravel()
    >>> bool(red > green > blue)
    True
    """

    kelvin: Annotated[tuple[_Kelvin, _Kelvin], Ordered, OrOneValue] = (_DAYLIGHT, _DAYLIGHT)
    tint: Span = (0, 0)

    def draw(self, rng: np.random.Generator) -> tuple[float, float]:
        return self.from_range(rng, "kelvin"), self.from_range(rng, "tint")

    def develop(self, burst: Array, parameters: tuple[float, float]) -> Array:
        burst *= (white_point(*parameters) / white_point(_DAYLIGHT)).reshape(3, 1, 1, 1)
        return burst


@dataclass(repr=False)
class ToneMapTransform(CameraStage[float]):
    """Apply a tone curve.

    Parameters
    ----------
    curve
        "gamma" raises values to the power `amount`, and "inverse_gamma" to its reciprocal.
        "grey_gamma" is "gamma" with a gain that keeps 0.18. "s_curve" adds contrast to luma, and
        keeps 0, 0.5 and 1.
    amount
        The range of the exponent, or of the S-curve's strength, where 0 changes nothing.

    Examples
    --------
    >>> float(ToneMapTransform("inverse_gamma", 2)(data=np.full((1, 3, 1, 1), 0.25))["data"].max())
    0.5
    """

    curve: ToneCurve = "gamma"
    amount: Span = (1, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.curve != "s_curve" and self.amount[0] <= 0:
            raise ValueError(f"ToneMapTransform: amount={self.amount} must be positive for a gamma")

    def draw(self, rng: np.random.Generator) -> float:
        return self.from_range(rng, "amount")

    def develop(self, burst: Array, parameters: float) -> Array:
        if self.curve == "s_curve":
            y = luma(burst)
            # Adding to all three colours changes Y and leaves U and V.
            return np.asarray(burst - 32 * 0.2 * parameters / 3 * y * (2 * y - 1) * (y - 1))
        power = 1 / parameters if self.curve == "inverse_gamma" else parameters
        gain = _MIDDLE_GREY ** (1 - power) if self.curve == "grey_gamma" else 1
        return np.asarray(gain * burst.clip(0) ** power)


@dataclass(repr=False)
class AutoLevelTransform(CameraStage[tuple[()]]):
    """Stretch each frame so that two percentiles of its luma become 0 and 1, and clip it.

    Parameters
    ----------
    percentiles
        The low and the high one, in percent.
    cap
        The largest gain, or None for any. A negative number m stands for `4 · high ** -m`, kept
        between 1 and 4, where `high` is the luma at the high percentile.

    Examples
    --------
    >>> dull = np.tile([0.4, 0.5, 0.6], (1, 3, 1, 1))
    >>> print(AutoLevelTransform((0, 100), cap=None)(data=dull)["data"][0, 0, 0].round(2))
    [0.  0.5 1. ]
    """

    percentiles: Annotated[tuple[_Percent, _Percent], Ordered] = (1, 99)
    cap: FiniteFloat | None = 1.5

    def develop(self, burst: Array, parameters: tuple[()]) -> Array:
        low, high = np.percentile(luma(burst), self.percentiles, axis=(1, 2), keepdims=True)
        gain = 1 / np.maximum(high - low, 1e-6)
        if self.cap is not None:
            cap = self.cap if self.cap >= 0 else (4 * high.clip(0) ** -self.cap).clip(1, 4)
            gain = np.minimum(gain, cap)
        return np.asarray(((burst - low) * gain).clip(0, 1))


@dataclass(repr=False)
class ToneZonesTransform(CameraStage[tuple[float, ...]]):
    """Lift or lower zones of luma, such as shadows and highlights, by a piecewise linear curve.

    Parameters
    ----------
    offsets
        A range for each of n knots, which divide 0 to 1 evenly. An offset of 1 lifts its knot by
        the distance between knots, 1 / (n + 1).

    Examples
    --------
    >>> greys = np.tile([0.25, 0.5, 0.75], (1, 3, 1, 1))
    >>> print(ToneZonesTransform((0.2, 0, -0.2))(data=greys)["data"][0, 0, 0].round(2))
    [0.3 0.5 0.7]
    """

    offsets: tuple[Span, ...] = ((0, 0), (0, 0), (0, 0))

    def draw(self, rng: np.random.Generator) -> tuple[float, ...]:
        return tuple(uniform(rng, bounds) for bounds in self.offsets)

    def develop(self, burst: Array, parameters: tuple[float, ...]) -> Array:
        knots, y = np.linspace(0, 1, len(parameters) + 2), luma(burst)
        lifted = np.interp(y, knots, knots + np.array([0, *parameters, 0]) * knots[1])
        return np.asarray((burst + (lifted - y)).clip(0, 1))


@dataclass(repr=False)
class UnsharpMaskTransform(CameraStage[float]):
    """Sharpen by adding the difference from a Gaussian blur, and clip to [0, 1].

    Parameters
    ----------
    amount
        The range of the factor on that difference.
    radius
        The blur's standard deviation, and the distance at which it is cut off, in pixels.
    threshold
        Differences up to this are not added. In 1/255 of full scale.

    Examples
    --------
    >>> edge = np.tile([0.4, 0.4, 0.4, 0.6, 0.6, 0.6], (1, 1, 3, 1))
    >>> print(UnsharpMaskTransform(1, radius=1)(data=edge)["data"][0, 0, 0].round(2))
    [0.4  0.4  0.35 0.65 0.6  0.6 ]
    """

    amount: NonNegativeSpan = (0, 0.25)
    radius: Annotated[int, Field(ge=1, le=100)] = 4
    threshold: NonNegative = 3

    channels = ()

    def draw(self, rng: np.random.Generator) -> float:
        return self.from_range(rng, "amount")

    def develop(self, burst: Array, parameters: float) -> Array:
        blurs = [
            stencils.gaussian(side, self.radius, "reflect", self.radius) for side in burst.shape[2:]
        ]
        detail = burst - apply_stencils(burst, blurs)
        detail *= np.abs(detail) > self.threshold / 255
        return np.asarray((burst + parameters * detail).clip(0, 1))


@dataclass(repr=False)
class SaturationTransform(CameraStage[float]):
    """Change the saturation by scaling the chroma U and V, which stay within ±1.

    Parameters
    ----------
    factor
        The range of the factor. 0 gives grey.

    Examples
    --------
    >>> red = np.array([1.0, 0, 0]).reshape(1, 3, 1, 1)
    >>> print(SaturationTransform(0)(data=red)["data"].ravel().round(3))
    [0.299 0.299 0.299]
    """

    factor: NonNegativeSpan = (1, 1)

    def draw(self, rng: np.random.Generator) -> float:
        return self.from_range(rng, "factor")

    def develop(self, burst: Array, parameters: float) -> Array:
        yuv = to_yuv(burst)
        yuv[1:] = (yuv[1:] * parameters).clip(-1, 1)
        return from_yuv(yuv)


@dataclass(repr=False)
class JpegTransform(CameraStage[int]):
    """Add JPEG artefacts: encode as sRGB, compress, and decode to linear light again.

    Parameters
    ----------
    level
        The range of the quality on Photoshop's scale from 0 to 12. Up to 6, chroma is subsampled.
    quality
        In place of `level`, a range on the codec's scale from 1 to 100, with subsampled chroma.
    tables
        In place of both, quantisation tables of 64 numbers: one, or one for luma and one for
        chroma.

    Examples
    --------
    >>> image = np.random.default_rng(0).random((1, 3, 16, 16))
    >>> worst, best = (JpegTransform(level)(data=image)["data"] for level in (0, 12))
    >>> bool(np.abs(worst - image).mean() > 10 * np.abs(best - image).mean())
    True
    """

    level: Annotated[tuple[_Level, _Level], Ordered, OrOneValue] = (4, 7)
    quality: Annotated[tuple[_Quality, _Quality], Ordered, OrOneValue] | None = None
    tables: Annotated[tuple[_Table, ...], Field(min_length=1, max_length=2)] | None = None

    def draw(self, rng: np.random.Generator) -> int:
        return between(rng, self.quality or self.level)

    def develop(self, burst: Array, parameters: int) -> Array:
        settings: dict[str, object] = {"qtables": self.tables, "subsampling": "4:4:4"}
        if not self.tables:
            is_halved = self.quality or parameters <= _LAST_SUBSAMPLED_LEVEL
            quality = parameters if self.quality else _JPEG_QUALITIES[parameters]
            settings = {"quality": quality, "subsampling": "4:2:0" if is_halved else "4:4:4"}
        encoded = (to_srgb(burst.clip(0, 1)) * 255 + 0.5).astype(np.uint8)
        for number, planes in enumerate(encoded.swapaxes(0, 1)):
            picture = Image.merge("RGB", [Image.fromarray(plane) for plane in planes])
            file = io.BytesIO()
            picture.save(file, "JPEG", **settings)
            burst[:, number] = LINEAR_BYTES.take(np.asarray(Image.open(file))).transpose(2, 0, 1)
        return burst
