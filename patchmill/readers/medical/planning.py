"""Choose a data set's spacing and normalisation from its scans, by nnU-Net's rules."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import model_validator

from patchmill.readers.medical.grids import VERY_THICK
from patchmill.readers.medical.measurements import ChannelMeasurement, Distribution, Measurement
from patchmill.utils.choices import Interpolation, Method, Plane
from patchmill.utils.config import Settings
from patchmill.utils.distributions import Moments, Sketch
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.settings import Positive, Range
from patchmill.utils.store.plan import ORIENTATIONS, ChannelPlan, PreparationPlan

Choice = Method | Literal["auto"] | Range
"""A channel's method, or a window to map to 0 to 1."""

_CT_PERCENTILES = (0.5, 99.5)
_WIDE_WINDOW = 100
_LEAST_FILLED = 0.75
# Ratios of spacings: from which slices are thick, and up to which pixels are square.
_THICK, _SQUARE = 1.5, 1.25
_BY_MODALITY: dict[str, Choice] = {"CT": "ct", "picture": "robust"}
# In an nnU-Net task, a channel's name can be its normalisation.
_NAMED_CHOICES: dict[str, Choice] = {
    "nonorm": "none",
    "rescale_to_0_1": "robust",
    "rgb_to_0_1": (0, 255),
}


class Preprocessing(Settings):
    """How scans are resampled and normalised. What is left out is chosen from the data."""

    spacing: tuple[Positive, Positive, Positive] | Literal["own"] | None = None
    """Millimetres from front to back, from right to left and from foot to head, or "own" to keep
    each scan's. By default the median."""
    slices: Plane | None = None
    """The plane of the slices, which lie along z. By default the one that was acquired."""
    interpolation: Interpolation | None = None
    """How images are resampled. "cubic" is nnU-Net's way: splines, which blur less, but the nearest
    of very thick slices. It is the default if the spacing is planned, and else "linear" is."""
    crop: bool = False
    """Cut off the margins that hold neither labels nor anything but background."""
    window: Range | None = None
    """Clip to this range: the CT channels, or all if none is a CT."""
    normalisation: Choice | tuple[Choice, ...] | dict[int | str, Choice] = "auto"
    """A method or a window for all channels, a list with one for each, or a dict by the channels'
    names or numbers. By default each channel's follows from its modality."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if "window" in self.listed_choices() and self.window is None:
            raise ValueError("normalisation='window' needs a window")
        return self

    def listed_choices(self) -> list[Any]:
        """The entries of `normalisation`."""
        given: Any = self.normalisation
        if isinstance(given, dict):
            return list(given.values())
        is_one = isinstance(given, str) or isinstance(given[0], float)
        return [given] if is_one else list(given)

    def is_complete(self) -> bool:
        """Whether nothing is left to choose from the data."""
        # A dict may leave channels out, and the modalities decide where `window` applies.
        if isinstance(self.normalisation, dict) or self.window is not None:
            return False
        is_open = any(choice in ("auto", "ct") for choice in self.listed_choices())
        return not (is_open or self.spacing is None or self.slices is None)


def make_plan(
    scans: Sequence[Measurement], names: Sequence[str], settings: Preprocessing
) -> PreparationPlan:
    """The plan for scans with equally many channels, which may have `names`."""
    count = len(scans[0].channels)
    names = names if len(names) == count else [""] * count
    by_channel = [[scan.channels[number] for scan in scans] for number in range(count)]
    modalities = list(map(_modality, by_channel))
    channels = []
    for number, choice in enumerate(_choices(settings, names)):
        name, modality = names[number], modalities[number]
        window = settings.window if modality == "CT" or "CT" not in modalities else None
        if choice == "auto":
            choice = "window" if window else _default_choice(name, modality, by_channel[number])
        if choice == "window":
            window = settings.window
        elif not isinstance(choice, str):
            window, choice = choice, "window"
        about: dict[str, Any] = {"name": name, "modality": modality, "window": window}
        if choice == "ct":
            about |= _ct_statistics(by_channel[number], window)
        channels.append(ChannelPlan(method=choice, **about))

    plane = _acquired_plane(scans)
    slices = settings.slices or plane
    usual: Interpolation = "cubic" if settings.spacing is None else "linear"
    return PreparationPlan(
        spacing=_spacing(scans, plane, slices, settings),
        slices=slices,
        interpolation=settings.interpolation or usual,
        crop=settings.crop,
        channels=tuple(channels),
    )


def _modality(channel: Sequence[ChannelMeasurement]) -> str:
    """A CT that is cropped to an organ may show no air, so a third of the scans is enough."""
    votes = Counter(scan.modality for scan in channel if scan.modality)
    for modality, count in votes.most_common(1):
        if count >= len(channel) / 3:
            return modality
    return ""


def _default_choice(name: str, modality: str, channel: Sequence[ChannelMeasurement]) -> Choice:
    if name.casefold() in _NAMED_CHOICES:
        return _NAMED_CHOICES[name.casefold()]
    if modality in _BY_MODALITY and name.casefold() != "zscore":
        return _BY_MODALITY[modality]
    is_cut_away = np.median([scan.filled_share for scan in channel]) < _LEAST_FILLED
    return "nonzero" if is_cut_away else "cropped"


def _choices(settings: Preprocessing, names: Sequence[str]) -> list[Any]:
    if not isinstance(settings.normalisation, dict):
        listed = settings.listed_choices()
        if listed == ["window"]:
            # The window itself knows which channels it is for.
            listed = ["auto"]
        if len(listed) not in (1, len(names)):
            raise InputError(
                f"normalisation has {len(listed)} entries, but the scans have {len(names)} channels"
            )
        return listed * (len(names) // len(listed))
    numbers = {str(number): number for number in range(len(names))}
    numbers |= {name.casefold(): number for number, name in enumerate(names) if name}
    choices: list[Any] = ["auto"] * len(names)
    for key, choice in settings.normalisation.items():
        if str(key).casefold() not in numbers:
            raise InputError(f"normalisation names the channel {key!r}: use {shortlist(numbers)}")
        choices[numbers[str(key).casefold()]] = choice
    return choices


def _ct_statistics(channel: Sequence[ChannelMeasurement], window: Range | None) -> dict[str, Any]:
    """The window, mean and deviation of the foreground, or of the whole scans if it is flat."""
    foreground = [scan.foreground for scan in channel if scan.foreground]
    low, high = _ends(foreground) if foreground else (np.inf, -np.inf)
    source = foreground
    if low >= high:
        source = [scan.whole for scan in channel if scan.whole]
        lowest, highest = _ends(source)
        low, high = min(low, lowest), max(high, highest)
    moments = Moments.pooled(part.moments for part in source)
    std = moments.deviation or high - low or 1.0
    if high - low >= _WIDE_WINDOW:
        # Between whole ends, whole Hounsfield units stay whole, and take a third of the disk.
        low, high = round(low), round(high)
    return {"window": window or (low, high), "mean": moments.mean, "std": std}


def _ends(parts: Sequence[Distribution]) -> list[float]:
    return Sketch.pooled(part.sketch for part in parts).percentiles(_CT_PERCENTILES)


def _acquired_plane(scans: Sequence[Measurement]) -> Plane:
    """The plane in which most scans have square pixels and thick slices."""
    votes = Counter[Plane](dict.fromkeys(ORIENTATIONS, 0))
    votes.update(_plane_of(scan) or "axial" for scan in scans)
    return votes.most_common(1)[0][0]


def _plane_of(scan: Measurement) -> Plane | None:
    finest, middle, coarsest = sorted(scan.spacing)
    if coarsest < _THICK * middle or middle > _SQUARE * finest:
        return None
    planes: list[Plane] = ["coronal", "sagittal", "axial"]
    return planes[scan.spacing.index(coarsest)]


def _spacing(
    scans: Sequence[Measurement], acquired: Plane, slices: Plane, settings: Preprocessing
) -> tuple[float, float, float] | None:
    """Along the store's axes."""
    if settings.spacing == "own":
        return None
    # A median over scans of different planes would be coarse along two axes.
    alike = [scan for scan in scans if _plane_of(scan) in (acquired, None)]
    steps = dict(zip("PLS", settings.spacing or _median_spacing(alike), strict=True))
    y, x, z = (steps[side.replace("I", "S")] for side in ORIENTATIONS[slices])
    return y, x, z


def _median_spacing(scans: Sequence[Measurement]) -> list[float]:
    """Few and very thick slices take their tenth percentile, so that thinner ones lose less."""
    spacings = np.array([scan.spacing for scan in scans])
    median = np.median(spacings, axis=0)
    shape = np.median([scan.shape for scan in scans], axis=0)
    axis = median.argmax()
    pixel, side = np.delete(median, axis).max(), np.delete(shape, axis).min()
    if median[axis] > VERY_THICK * pixel and VERY_THICK * shape[axis] < side:
        median[axis] = max(np.percentile(spacings[:, axis], 10), pixel)
    # Headers hold float32.
    return [float(f"{step:.7g}") for step in median]
