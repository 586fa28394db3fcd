"""From images and instance masks on a file's grid to a scan for the store."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from patchmill.engine.kernels.labels import find_objects, relabel
from patchmill.engine.kernels.runs import Runs
from patchmill.engine.plan import Order
from patchmill.engine.regrid import grid_plan, resample_labels, resample_planes
from patchmill.readers.medical.grids import upright
from patchmill.readers.medical.images import Image
from patchmill.utils.config import Settings
from patchmill.utils.distributions import Moments
from patchmill.utils.errors import shortlist
from patchmill.utils.grid import Grid
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.normalisation import Rule
from patchmill.utils.settings import Positive, Range
from patchmill.utils.store.quantisation import choose_levels, require_finite
from patchmill.utils.store.scan import OriginalMask, Scan, Truth
from patchmill.utils.types import Array
from patchmill.utils.volume import Volume

Objects = Mapping[int, Mapping[str, Any]]
"""The attributes of each id in a mask."""

_ORDERS: dict[str, Order] = {"linear": 1, "cubic": 3}


class Preprocessing(Settings):
    """How scans are resampled and normalised."""

    spacing: tuple[Positive, Positive, Positive] | None = None
    """Millimetres along (y, x, z). None keeps each scan's own."""
    interpolation: Literal["linear", "cubic"] = "linear"
    """How images are resampled. Cubic splines blur less."""
    window: Range | None = None
    """Values are clipped to this range first."""
    normalisation: Literal["zscore", "window", "none"] = Field(
        default_factory=lambda values: "zscore" if values["window"] is None else "window"
    )
    """Per scan and channel to mean 0 and deviation 1, or the window to [0, 1], or not at all."""

    @model_validator(mode="after")
    def _check_window(self) -> Self:
        if self.normalisation == "window" and self.window is None:
            raise ValueError("normalisation='window' needs a window")
        return self


def assemble(
    channels: Sequence[Image],
    masks: Mapping[str, tuple[Array, Objects]],
    settings: Preprocessing,
    notes: list[str],
    attributes: Mapping[str, Any],
    is_semantic: bool = False,
) -> Scan:
    """Reorient, resample and normalise. The masks are (z, y, x) on the first channel's grid."""
    source = channels[0].grid
    target = upright(source, settings.spacing)
    truths = {}
    for name, (labels, objects) in masks.items():
        if objects or labels.min(initial=0) == IGNORE:
            original, labels = labels, resample_labels(labels, source, target)
        else:
            original = np.zeros(source.size[::-1], np.uint8)
            labels = np.zeros(target.size[::-1], np.uint8)
        kept = None
        if not grid_plan(source, target).exact:
            kept = _original_mask(original, labels, objects)
        truths[name] = numbered(labels, objects, notes, is_semantic)
        truths[name].original = kept
    image = _resample_channels(channels, target, settings)
    return Scan(image, truths, target, source, attributes=attributes, notes=notes)


def numbered(labels: Array, objects: Objects, notes: list[str], is_semantic: bool = False) -> Truth:
    """Renumber a contiguous mask (z, y, x) from 1 in place. Objects keep their id as `roi_id`."""
    ids = find_objects(labels)[0]
    lost = sorted(objects.keys() - set(ids.tolist()))
    if lost and is_semantic:
        classes = shortlist({objects[label]["class"] for label in lost})
        notes.append(f"{len(lost)} small pieces of class {classes} have no voxel left")
    elif lost:
        notes.append(f"object {shortlist(lost)} has no voxel left, and is dropped")
    relabel(labels.reshape(-1), ids, np.arange(1, len(ids) + 1))
    rows = [{"roi_id": label, **objects[label]} for label in ids.tolist()]
    return Truth(labels.transpose(1, 2, 0), rows, is_semantic)


def _original_mask(labels: Array, resampled: Array, objects: Objects) -> OriginalMask:
    """The mask with the ids that `numbered` gives to its resampled copy."""
    runs, kept = Runs.of(labels), find_objects(resampled)[0]
    is_object = runs.values > 0
    lost = np.setdiff1d(runs.values[is_object], kept).astype(np.int64)
    numbers = np.argsort(np.concatenate([kept, lost])) + 1
    values = runs.values.astype(np.int64)
    values[is_object] = numbers[np.searchsorted(np.union1d(kept, lost), values[is_object])]
    lost_classes = [int(objects[label].get("class", 1)) for label in lost.tolist()]
    return OriginalMask(runs._replace(values=values), lost_classes)


def _resample_channels(channels: Sequence[Image], target: Grid, settings: Preprocessing) -> Volume:
    """Only a slab is ever held as floats. Values keep their units until they are rescaled."""
    sources = [channel.values for channel in channels]
    ranges = [_clipped_range(values, settings.window) for values in sources]
    steps = [_step(values, settings.window) for values in sources]
    is_exact = all(grid_plan(channel.grid, target).exact for channel in channels)
    levels = choose_levels(ranges, steps, is_interpolated=not is_exact)

    stored = np.empty((len(channels), *target.size[::-1]), np.int16 if levels else np.float32)
    bounds = settings.window if settings.normalisation == "window" else None
    rule = Rule(settings.normalisation, bounds)
    order, rescaling = _ORDERS[settings.interpolation], []
    for number, channel in enumerate(channels):
        moments = []
        planes = resample_planes(sources[number], channel.grid, target, order)
        for plane, out in zip(planes, stored[number], strict=True):
            is_measured = ... if channel.padding is None else plane > channel.padding + 0.5
            # This applies the window, and cuts back the overshoot of splines.
            plane.clip(*ranges[number], out=plane)
            if (measured := plane[is_measured]).size:
                moments.append(Moments.of(measured))
                require_finite(moments[-1])
            out[...] = levels[number].quantise(plane) if levels else plane
        centre, spread = (bounds[0], bounds[1] - bounds[0]) if bounds else (0.0, 1.0)
        if rule.is_measured and moments:
            centre, spread = Moments.pooled(moments).mean, Moments.pooled(moments).deviation
        spread = spread or 1.0
        step, origin = levels[number] if levels else (1.0, 0.0)
        rescaling.append((step / spread, (origin - centre) / spread))
    return Volume(stored.transpose(0, 2, 3, 1), np.array(rescaling, np.float32))


def _clipped_range(values: Array, window: Range | None) -> tuple[float, float]:
    low, high = np.clip([float(values.min()), float(values.max())], *window or (-np.inf, np.inf))
    return float(low), float(high)


def _step(values: Array, window: Range | None) -> float | None:
    """The step between a channel's values: 1 if they stay whole numbers under the window."""
    parts = [np.array(window or ()), *(values if values.dtype.kind == "f" else ())]
    return 1.0 if all(np.array_equal(part, np.rint(part)) for part in parts) else None
