"""Choose the values that a batch's pictures show as black and as white."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes

from patchmill.utils.errors import InputError
from patchmill.utils.types import Array, to_numpy

_MOST_VOXELS = 2**20
_PERCENTILES = (0.5, 99.5)
# Tukey's outer fences lie this many interquartile ranges beyond the quartiles.
_FENCE = 3
# Air and padding lie within this share of the range above its low end.
_AIR = 0.05
_LEAST_LABELLED = 32
_GREYS = colormaps["gray"].with_extremes(bad="red")


class Window(NamedTuple):
    """The values of black and white."""

    low: float
    high: float


class Layer(NamedTuple):
    """One grey channel of a batch's key, or three as colours, with their window."""

    name: str
    key: str
    channels: slice
    window: Window
    caption: str

    @property
    def is_rgb(self) -> bool:
        """Whether the layer is in colour."""
        return self.channels == slice(0, 3)


def layers_of(
    key: str,
    arrays: Any,
    seg: Any,
    rgb: bool | None,
    window: Any,
    most: int,
    names: Sequence[str] = (),
) -> list[Layer]:
    """How to show the first `most` channels of `arrays`, alike in all samples."""
    values = to_numpy(arrays)
    count = values.shape[1]
    given = _checked_windows(window, count)
    if count == 3 and (looks_like_colours(values) if rgb is None else rgb):
        chosen = given[0] or _window_of_colours(values)
        return [Layer(key, key, slice(0, 3), chosen, caption(f"{key} as RGB", values, chosen))]
    is_labelled = None
    if seg is not None and tuple(seg.shape) == (len(values), 1, *values.shape[2:]):
        is_labelled = _thinned(to_numpy(seg)) > 0
    layers = []
    for channel in range(min(count, most)):
        name = key if count == 1 else f"{key} {channel}"
        name = names[channel] if len(names) == count else name
        channels = slice(channel, channel + 1)
        chosen = given[channel] or find_window(values[:, channels], is_labelled)
        text = caption(name, values[:, channels], chosen)
        layers.append(Layer(name, key, channels, chosen, text))
    return layers


def show_picture(axes: Axes, picture: Array, window: Window, **options: Any) -> None:
    """Draw `(1 or 3, y, x)` through a window, with values that are not finite in red."""
    picture = picture.astype(np.float32)
    low, high = window
    if len(picture) == 1:
        axes.imshow(picture[0], _GREYS, vmin=low, vmax=high, **options)
        return
    colours = ((picture.transpose(1, 2, 0) - low) / (high - low)).clip(0, 1)
    colours[~np.isfinite(picture).all(axis=0)] = (1, 0, 0)
    axes.imshow(colours, **options)


def looks_like_colours(values: Array) -> bool:
    """Whether nearly all values lie from 0 to 1, or as little beyond as augmentation takes them."""
    low, high = _percentiles(_thinned(values))
    return low >= -0.5 and high <= 1.5


def find_window(values: Array, is_labelled: Array | None = None) -> Window:
    """Nearly all of one channel's values, narrowed to those that show what is labelled.

    Between air and bone, the soft tissue of a CT would otherwise be one shade of grey.
    """
    sampled = _thinned(values)
    low, high = _percentiles(sampled)
    if is_labelled is not None:
        low, high = _around_labels(sampled, is_labelled, Window(low, high))
    if low < high:
        return Window(low, high)
    low, high = _extremes(values)
    return Window(low, high) if low < high else Window(min(low, 0), max(high, 1))


def _around_labels(values: Array, is_labelled: Array, wide: Window) -> Window:
    labelled = values[is_labelled & np.isfinite(values)]
    if not labelled.size:
        return wide
    # Small objects may lie beyond the percentiles of the whole.
    darkest, first, third, brightest = np.percentile(labelled, [5, 25, 75, 95]).tolist()
    wide = Window(min(wide.low, darkest), max(wide.high, brightest))
    tissue = values[~is_labelled & (values > wide.low + _AIR * (wide.high - wide.low))]
    if labelled.size < _LEAST_LABELLED or first == third or not tissue.size:
        return wide
    # What surrounds the labels must stay visible, however much they differ from it.
    usual = float(np.median(tissue))
    margin = _FENCE * (third - first)
    low = max(min(first, usual) - margin, wide.low)
    high = min(max(third, usual) + margin, wide.high)
    return Window(low, high)


def _window_of_colours(values: Array) -> Window:
    low, high = _percentiles(_thinned(values))
    if looks_like_colours(values):
        return Window(0, 1)
    if low >= 0 and 16 < high <= 255:
        return Window(0, 255)
    return find_window(values)


def _checked_windows(window: Any, count: int) -> list[Window | None]:
    if window is None:
        return [None] * count
    pairs = np.asarray(window, float)
    has_shape = pairs.shape in ((2,), (count, 2))
    if not (has_shape and np.isfinite(pairs).all() and (pairs[..., 0] < pairs[..., 1]).all()):
        raise InputError(
            f"window={window} must be (low, high) with low under high, or one such pair for each "
            f"of the {count} channels"
        )
    return [Window(*pair) for pair in np.broadcast_to(pairs, (count, 2)).tolist()]


def caption(name: str, values: Array, window: Window) -> str:
    """A line that gives a window, and the range of the values that it shows."""
    low, high = _extremes(values)
    text = f"{name}: window {window.low:.4g} to {window.high:.4g}, values {low:.4g} to {high:.4g}"
    if bad := values.size - np.count_nonzero(np.isfinite(values)):
        text += f", and {bad:,} that are not finite, in red"
    return text


def _thinned(values: Array) -> Array:
    """Evenly spaced voxels of `(b, c, *spatial)`, as one vector."""
    excess = values[:, 0].size / _MOST_VOXELS
    step = max(math.ceil(excess ** (1 / (values.ndim - 2))), 1)
    steps = [slice(None, None, step)] * (values.ndim - 2)
    return values[:, :, *steps].astype(np.float32).ravel()


def _percentiles(values: Array) -> Window:
    finite = values[np.isfinite(values)]
    return Window(*np.percentile(finite, _PERCENTILES).tolist()) if finite.size else Window(0, 0)


def _extremes(values: Array) -> Window:
    low, high = float(values.min()), float(values.max())
    if math.isfinite(low) and math.isfinite(high):
        return Window(low, high)
    finite = values[np.isfinite(values)]
    return _extremes(finite) if finite.size else Window(0, 0)
