"""Restore the colours of GRBG mosaics."""

import numpy as np

from patchmill.engine.kernels.jit import inline, kernel
from patchmill.engine.kernels.memory import load, store
from patchmill.engine.kernels.planar import Canvas
from patchmill.engine.kernels.simd import LANES, Lanes, floats, where
from patchmill.utils.colours import to_yuv
from patchmill.utils.types import Array

_RED, _GREEN, _BLUE = range(3)
PATTERN = np.array([[_GREEN, _RED], [_BLUE, _GREEN]])

_SPREAD = np.outer([0.5, 1, 0.5], [0.5, 1, 0.5])
_SPREAD_GREEN = np.array([[0, 1, 0], [1, 4, 1], [0, 1, 0]]) / 4
_GREEN_ALONG_ROW = np.array([[-1, 2, 2, 2, -1]]) / 4


def bilinear(mosaics: Array) -> Array:
    """Colours (3, ..., y, x) as the means of the nearest samples."""
    canvas = Canvas(mosaics.shape, 2)
    raw, sites = canvas.spread(mosaics), _sites(canvas, mosaics.shape)
    filters = _SPREAD, _SPREAD_GREEN, _SPREAD
    colours = []
    for site, weights in zip(sites, filters, strict=True):
        colours.append(canvas.crop(canvas.correlate(raw * site, weights)))
    return np.stack(colours)


def ahd(mosaics: Array, delta: int, sobel_size: int, average_size: int) -> Array:
    """Adaptive homogeneity-directed demosaicking (Hirakawa and Parks, 2005).

    Green is interpolated along rows and along columns, and each pixel takes the candidate in which
    more of its neighbours resemble it.
    """
    canvas = Canvas(mosaics.shape, 3 + max(delta, sobel_size // 2) + average_size // 2)
    raw, (red, green, blue) = canvas.spread(mosaics), _sites(canvas, mosaics.shape)
    candidates = []
    for weights in (_GREEN_ALONG_ROW, _GREEN_ALONG_ROW.T):
        greens = np.where(green, raw, canvas.correlate(raw, weights))
        reds = greens + canvas.correlate((raw - greens) * red, _SPREAD)
        blues = greens + canvas.correlate((raw - greens) * blue, _SPREAD)
        candidates.append(np.stack([reds, greens, blues]))

    y, x = np.indices((sobel_size,) * 2) - sobel_size // 2
    slope = x / np.maximum(x**2 + y**2, 1)
    disc = np.hypot(*(np.indices((2 * delta + 1,) * 2) - delta)) <= delta
    slopes = np.stack([canvas.offsets(slope), canvas.offsets(slope.T)])
    weights = np.stack([slope[slope != 0], slope.T[slope.T != 0]]).astype(np.float32)
    across, down = map(to_yuv, candidates)
    lead = canvas.blank()
    _compare_homogeneity(across, down, slopes, weights, canvas.offsets(disc), lead)
    rows_win = canvas.crop(canvas.correlate(lead, np.ones((average_size,) * 2))) > 0
    colours = []
    for by_rows, by_columns in zip(*candidates, strict=True):
        colours.append(np.where(rows_win, canvas.crop(by_rows), canvas.crop(by_columns)))
    return np.stack(colours)


def _sites(canvas: Canvas, shape: tuple[int, ...]) -> list[Array]:
    """For each colour, 1 where the mosaic samples it."""
    y, x = np.indices(shape[-2:]) % 2
    colours = canvas.spread(np.broadcast_to(PATTERN[y, x], shape))
    return [(colours == colour).astype(np.float32) for colour in range(3)]


@kernel
def _compare_homogeneity(
    across: Array, down: Array, slopes: Array, weights: Array, disc: Array, out: Array
) -> None:
    """How many more like neighbours a pixel has in the first YUV candidate than in the second."""
    reach = max(np.abs(slopes).max(), np.abs(disc).max())
    for at in range(reach, len(out) - reach - LANES, LANES):
        first = _gradient(across, at, slopes, weights, 0)
        second = _gradient(down, at, slopes, weights, 1)
        luma = where(first[0] < second[0], first[0], second[0])
        chroma = where(first[1] < second[1], first[1], second[1])
        lead = _alike(across, at, disc, luma, chroma) - _alike(down, at, disc, luma, chroma)
        store(out, at, lead, LANES)


@inline
def _gradient(yuv: Array, at: int, slopes: Array, weights: Array, axis: int) -> tuple[Lanes, Lanes]:
    """The squared slopes of luma and of chroma."""
    y = u = v = floats(0)
    for tap in range(slopes.shape[1]):
        start, weight = at + slopes[axis, tap], weights[axis, tap]
        y += load(yuv, start) * weight
        u += load(yuv, start + yuv.shape[1]) * weight
        v += load(yuv, start + 2 * yuv.shape[1]) * weight
    return y * y, u * u + v * v


@inline
def _alike(yuv: Array, at: int, disc: Array, luma: Lanes, chroma: Lanes) -> Lanes:
    count, plane = floats(0), yuv.shape[1]
    for tap in range(len(disc)):
        y = load(yuv, at + disc[tap]) - load(yuv, at)
        u = load(yuv, at + plane + disc[tap]) - load(yuv, at + plane)
        v = load(yuv, at + 2 * plane + disc[tap]) - load(yuv, at + 2 * plane)
        count += where((y * y <= luma) & (u * u + v * v <= chroma), 1, 0)
    return count
