"""PSNR and SSIM of images as they are saved, a few planes at a time."""

import math
from collections.abc import Iterator

import numpy as np

from patchmill.loaders import TiledIterator
from patchmill.utils.regions import Region
from patchmill.utils.types import Array
from patchmill.utils.volume import Converted, Volume
from patchmill.validation.outputs.base import Findings
from patchmill.validation.outputs.spool import bands

_SSIM_WINDOW = 7
# SSIM holds some fifteen arrays of floats of this size.
_VALUES_AT_ONCE = 2**22


def image_scores(findings: Findings, patients: TiledIterator) -> dict[str, float]:
    """`psnr` and `ssim` over the range of the target's integer type, or else of its values."""
    image, case = findings.volume, patients.case(findings.pid)
    units = patients.image_units(findings.pid)
    target = Converted(case.volumes["target"], units.stored, units.dtype)
    assert image is not None
    squares, lowest, highest = 0.0, math.inf, -math.inf
    for region in bands(target, most_values=_VALUES_AT_ONCE):
        values = target.read(region)
        squares += np.square(np.subtract(image.read(region), values, dtype=float)).sum()
        lowest, highest = min(lowest, float(values.min())), max(highest, float(values.max()))
    if units.dtype.kind in "iu":
        lowest, highest = np.iinfo(units.dtype).min, np.iinfo(units.dtype).max
    data_range = highest - lowest or 1.0
    count = target.channel_count * math.prod(target.shape)
    psnr = 10 * math.log10(data_range**2 * count / squares) if squares else math.inf
    return {"psnr": psnr, "ssim": _ssim(image, target, data_range, case.axes.startswith("t"))}


def _ssim(image: Volume, target: Volume, data_range: float, by_frame: bool) -> float:
    """The mean over all windows, which lie within frames in a clip."""
    from skimage.metrics import structural_similarity  # a third of a second to import

    sides = [side for side in target.shape[1 if by_frame else 0 :] if side > 1]
    shortest = min([_SSIM_WINDOW, *sides])
    window = shortest - 1 + shortest % 2
    if window == 1 or not sides:
        return math.nan
    spans_planes = not by_frame and target.shape[0] > 1

    def pictures(volume: Volume, region: Region) -> Array:
        values = volume.read(region).astype(np.float32)
        if spans_planes:
            return values.reshape(-1, values.shape[1], *sides[1:])
        return values.reshape(-1, *sides)

    scores, weights = [], []
    for region, planes in _bands_of_windows(target, window if spans_planes else 1):
        pair = pictures(target, region), pictures(image, region)
        options = {"win_size": window, "data_range": data_range, "channel_axis": 0}
        scores.append(structural_similarity(*pair, **options))
        weights.append(planes)
    return float(np.average(scores, weights=weights))


def _bands_of_windows(volume: Volume, window: int) -> Iterator[tuple[Region, int]]:
    """Bands that hold each window once, and the number of planes on which their windows start."""
    last_start = volume.shape[0] - window
    plane = volume.channel_count * math.prod(volume.shape[1:])
    for planes, *others in bands(volume, most_values=max(_VALUES_AT_ONCE, window * plane)):
        count = min(planes.stop, last_start + 1) - planes.start
        if count > 0:
            yield (slice(planes.start, planes.start + count + window - 1), *others), count
