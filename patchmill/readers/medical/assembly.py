"""From images and instance masks on a file's grid to a scan for the store."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Self

import numpy as np
import SimpleITK as sitk
from pydantic import Field, model_validator

from patchmill.engine.kernels.labels import find_objects, relabel
from patchmill.engine.regrid import resample_image, resample_labels
from patchmill.readers.medical.grids import upright
from patchmill.utils.config import Settings
from patchmill.utils.errors import some
from patchmill.utils.grid import Grid
from patchmill.utils.settings import Positive, Range
from patchmill.utils.store.scan import Scan, Truth
from patchmill.utils.types import Array

Objects = Mapping[int, Mapping[str, Any]]
"""The attributes of each id in a mask."""


class Preprocessing(Settings):
    """How scans are resampled and normalised."""

    spacing: tuple[Positive, Positive, Positive] | None = None
    """Millimetres along (y, x, z). None keeps each scan's own."""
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
    channels: Sequence[sitk.Image],
    masks: Mapping[str, tuple[Array, Objects]],
    settings: Preprocessing,
    notes: list[str],
    attributes: Mapping[str, Any],
) -> Scan:
    """Reorient, resample and normalise. The masks are (z, y, x) on the first channel's grid."""
    source = Grid.of(channels[0])
    target = upright(source, settings.spacing)
    image = np.empty((len(channels), *target.size[::-1]), np.float32)
    steps = []
    for channel, out in zip(channels, image, strict=True):
        values = sitk.GetArrayViewFromImage(channel)
        resample_image(values, Grid.of(channel), target, out)
        gain = _normalise(out, settings)
        is_whole = all(np.array_equal(plane, np.rint(plane)) for plane in values)
        steps.append(gain if is_whole else 0.0)
    truths = {
        name: numbered(
            resample_labels(labels, source, target)
            if objects
            else np.zeros(image.shape[1:], np.uint8),
            objects,
            notes,
        )
        for name, (labels, objects) in masks.items()
    }
    resolution = steps if all(steps) else None
    return Scan(image.transpose(0, 2, 3, 1), truths, target, source, resolution, attributes, notes)


def numbered(labels: Array, objects: Objects, notes: list[str]) -> Truth:
    """Renumber a contiguous mask (z, y, x) from 1 in place. Objects keep their id as `roi_id`."""
    ids = find_objects(labels)[0]
    if lost := sorted(objects.keys() - set(ids.tolist())):
        notes.append(f"object {some(lost)} has no voxel left, and is dropped")
    relabel(labels.reshape(-1), ids, np.arange(1, len(ids) + 1))
    rows = [{"roi_id": label, **objects[label]} for label in ids.tolist()]
    return Truth(labels.transpose(1, 2, 0), rows)


def _normalise(values: Array, settings: Preprocessing) -> float:
    """Normalise in place, and return the factor by which values were multiplied."""
    if settings.window is not None:
        values.clip(*settings.window, out=values)
    if settings.normalisation == "none":
        return 1.0
    if settings.normalisation == "window":
        assert settings.window is not None
        centre, spread = settings.window[0], settings.window[1] - settings.window[0]
    else:
        # Plane by plane, since a float64 copy of a large scan would double the memory needed.
        with np.errstate(invalid="ignore"):
            centre = float(values.mean(dtype=np.float64))
            spread = (
                float(np.mean([np.square(p - centre, dtype=np.float64).mean() for p in values]))
                ** 0.5
            )
    gain = 1 / spread if spread > 0 else 1.0
    with np.errstate(invalid="ignore"):
        values -= centre
    values *= gain
    return gain
