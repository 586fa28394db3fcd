"""Put the settings of batchgeneratorsv2's steps in our terms, or raise ValueError."""

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from batchgeneratorsv2.transforms.intensity.contrast import BGContrast

from patchmill.utils.generators import call_seeded


def require(condition: bool) -> None:
    """Give up on a step unless a condition holds."""
    if not condition:
        raise ValueError("the step has a setting that ours lacks")


def as_range(setting: Any) -> tuple[float, float]:
    """A number, or the bounds of a uniform distribution."""
    require(not callable(setting))
    low, high = np.broadcast_to(setting, 2).tolist()
    return low, high


def range_or_function(setting: Any) -> Any:
    """As `as_range`, for a step of ours that calls a function as theirs does."""
    return setting if callable(setting) else as_range(setting)


def whole_range(setting: Any) -> tuple[int, int]:
    """A number, or bounds without the upper one, as bounds that include both."""
    low, high = map(int, as_range(setting))
    return (low, high) if np.isscalar(setting) else (low, high - 1)


def range_around_one(setting: Any) -> tuple[float, float]:
    """The bounds of a factor that, if they span 1, lies on each side of it equally often."""
    if type(setting) is BGContrast:
        low, high = as_range(setting.contrast_range)
        require(high >= 1)
    else:
        low, high = as_range(setting)
        require(not low < 1 <= high)
    return low, high


def uniform_function(setting: Any) -> Callable[[], float]:
    """A function that samples from all of a range alike."""
    return functools.partial(_sample_uniformly, *as_range(setting))


def _sample_uniformly(low: float, high: float) -> float:
    return np.random.uniform(low, high)


def without_arrays(function: Callable[[Any, Any], float]) -> Callable[[], float]:
    """A function of an image and a kernel that needs neither, since our steps sample first."""
    blind = functools.partial(function, object(), object())
    try:
        call_seeded(blind, np.random.default_rng(0))
    except Exception as error:
        raise ValueError("the function looks at the image") from error
    return blind


def certainty(probability: float) -> bool:
    """A probability of 0 or 1."""
    require(probability in (0, 1))
    return bool(probability)


def as_axes(axes: Iterable[Any]) -> tuple[int, ...]:
    """A set of axes."""
    return tuple(sorted(map(int, axes)))


def channel_settings(step: Any) -> dict[str, Any]:
    """Which channels a step changes, and whether they share their parameters."""
    return {"per_channel": not step.synchronize_channels, "p_per_channel": step.p_per_channel}


def spot_settings(step: Any) -> dict[str, Any]:
    """Those that the local steps have in common."""
    return {
        "sigma": range_or_function(step.scale),
        "centre": range_or_function(step.loc),
        "per_channel": not step.same_for_all_channels,
        "p_per_channel": step.p_per_channel,
    }
