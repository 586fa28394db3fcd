"""Cut the shaky, clean frames of a burst from a photo."""

import numpy as np

from patchmill.datasets.burst.config import Config
from patchmill.datasets.burst.dataset import linear_light
from patchmill.engine import stencils
from patchmill.engine.kernels.separable import apply_stencils
from patchmill.transforms import DemosaicTransform
from patchmill.transforms.camera.sensor import SUB_PLANES
from patchmill.utils.seeds import between
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

_BIG_JITTERS_PER_BURST = 1.5


def sample_jitters(cf: Config, rng: np.random.Generator) -> Array:
    """Each frame's offset (y, x) from the first, in the photo's pixels. Even ones suit a mosaic."""
    offsets = [[0, 0]]
    for _ in range(cf.burst_length - 1):
        probability = rng.poisson(_BIG_JITTERS_PER_BURST) / cf.burst_length
        jitter = cf.big_jitter if rng.random() < probability else cf.small_jitter
        most = jitter * cf.down_sample // 2
        offsets.append([2 * between(rng, (-most, most)) for _ in range(2)])
    return np.array(offsets)


def cut_frames(cf: Config, photo: Volume, corners: Array, burst: Array) -> None:
    """Fill `(c, frames, y, x)` with linear light from the windows that start at some corners."""
    height, width = (side * cf.down_sample for side in burst.shape[-2:])
    planes = [np.s_[...]] if cf.demosaicked_input else SUB_PLANES
    for frame, (y, x) in enumerate(corners.tolist()):
        window = photo.read((slice(y, y + height), slice(x, x + width)))
        for sites in planes:
            burst[:, frame][sites] = _shrunk(cf, window[sites])


def clean_targets(cf: Config, bursts: Array) -> Array:
    """The first frame of each burst, in colour."""
    targets: Array = bursts[:, :, 0].copy()
    if cf.demosaicked_input:
        return targets
    return np.asarray(DemosaicTransform().run({"data": targets}, 0)["data"])


def _shrunk(cf: Config, window: Array) -> Array:
    factor = cf.down_sample
    if cf.down_sample_method == "nearest":
        return linear_light(cf.linearise, window[:, ::factor, ::factor])
    light = np.ascontiguousarray(linear_light(cf.linearise, window))
    groupings = [stencils.grouping(side, factor, True) for side in window.shape[1:]]
    return apply_stencils(light, groupings)
