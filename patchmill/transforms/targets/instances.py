"""What networks learn in order to tell objects apart. Take it after all geometry."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from patchmill.engine.draft import Draft
from patchmill.engine.kernels.distances import divide_by_peaks, two_nearest
from patchmill.engine.kernels.runs import split_components
from patchmill.engine.kinds import declare
from patchmill.transforms.base import Transform, spacings_of
from patchmill.utils.label_scheme import IGNORE
from patchmill.utils.labels import as_labels
from patchmill.utils.seeds import Seed
from patchmill.utils.settings import Count, NonNegative, Positive
from patchmill.utils.types import Array

InstanceChannel = Literal["foreground", "contour", "distance"]

# Slices more than this many times as far apart as pixels are thick.
_THICK = 2
# Beyond this many sigmas, a border's weight is under 0.0004 of its peak.
_SIGMAS = 4


@dataclass(repr=False)
class InstanceTargetsTransform(Transform):
    """Add `instance_targets`, float32 `(b, channels, *spatial)`, from the ids in `seg`.

    The batch names the channels in `instance_channels`. Each is −1 where `seg` is. Neither ignored
    voxels nor the patch's edge bound an object. Lengths count voxels along the finest axis of the
    batch's `spacing`. In a semantic mask, each connected piece is an object.

    Parameters
    ----------
    channels
        "foreground" is 1 within objects. "contour" is 1 on those of their voxels that share a face
        with another object or the background; across thick slices, only another object counts.
        "distance" runs from each of their voxels to the nearest one outside that object.
    contour_width
        A contour also takes the voxels up to this distance from outside their object.
    normalise_distance
        Divide each object's distances by their largest in the patch, so that they peak at 1.

    Examples
    --------
    >>> seg = np.array([[[[0, 5, 5, 5, 9, 9, -1]]]])
    >>> InstanceTargetsTransform()(seg=seg)["instance_targets"][0, :, 0].tolist()
    ... # doctest: +NORMALIZE_WHITESPACE
    [[0.0, 1.0, 1.0, 1.0, 1.0, 1.0, -1.0],
     [0.0, 1.0, 0.0, 1.0, 1.0, 0.0, -1.0],
     [0.0, 0.5, 1.0, 0.5, 0.5, 1.0, -1.0]]
    """

    channels: Annotated[tuple[InstanceChannel, ...], Field(min_length=1)] = (
        "foreground",
        "contour",
        "distance",
    )
    contour_width: Count = 1
    normalise_distance: bool = True

    def process(self, draft: Draft, seed: Seed) -> None:
        count, _, *shape = draft.read("seg").shape
        targets = draft.allocate((count, len(self.channels), *shape), np.dtype(np.float32))
        for sample, (labels, steps) in zip(targets, _objects_of(draft), strict=True):
            channels = sample.reshape(-1, *labels.shape)
            for name, channel in zip(self.channels, channels, strict=True):
                channel[...] = self._channel(name, labels, steps)
            if labels.min() < 0:
                np.copyto(channels, IGNORE, where=labels < 0)
        draft.put("instance_targets", targets)
        draft.batch["instance_channels"] = self.channels
        declare(draft.batch, instance_targets="continuous")

    def _channel(self, name: InstanceChannel, labels: Array, steps: Array) -> Array:
        if name == "foreground":
            return labels > 0
        if name == "contour":
            return _contours(labels, steps, self.contour_width)
        diagonal = math.hypot(*(steps * labels.shape))
        distances: Array = np.sqrt(two_nearest(labels, steps, diagonal, True)[2])
        if self.normalise_distance:
            divide_by_peaks(labels.ravel(), distances.ravel())
        return distances


@dataclass(repr=False)
class BorderWeightTransform(Transform):
    """Set `weight` to U-Net's map, which stresses the gaps and borders between close objects.

    It is 1 + `strength` · exp(−(d1 + d2)² / (2 `sigma`²)), with the distances d1 and d2 to the two
    nearest objects in `seg`, and 0 where that is −1. A `weight` that the batch has is multiplied.

    Parameters
    ----------
    strength
        The weight that is added where two objects are as close as can be.
    sigma
        In voxels along the finest axis of the batch's `spacing`.

    Examples
    --------
    >>> seg = np.array([[[[0, 1, 0, 2, -1]]]])
    >>> BorderWeightTransform(10, sigma=1)(seg=seg)["weight"].round().tolist()
    [[[[1.0, 2.0, 2.0, 2.0, 0.0]]]]
    """

    strength: NonNegative = 10
    sigma: Positive = 5

    def process(self, draft: Draft, seed: Seed) -> None:
        weights = draft.allocate(draft.read("seg").shape, np.dtype(np.float32))
        reach = _SIGMAS * float(self.sigma)
        for weight, (labels, steps) in zip(weights, _objects_of(draft), strict=True):
            _, first, second = two_nearest(labels, steps, reach, False)
            gaps = np.sqrt(first) + np.sqrt(second)
            extra = self.strength * np.exp(gaps**2 / (-2 * self.sigma**2)) * (gaps < reach)
            weight[...] = ((1 + extra) * (labels >= 0)).reshape(weight.shape)
        if draft.batch.get("weight") is not None:
            weights *= draft.read("weight")
        draft.put("weight", weights)
        declare(draft.batch, weight="weight")


def relative_spacings(draft: Draft, key: str) -> Array:
    """For each sample, the sides of its voxels over the shortest."""
    count, dim = len(draft.shapes(key)), draft.dim(key)
    spacings = spacings_of(draft.batch, count, dim)
    if spacings is None:
        return np.ones((count, dim))
    return np.asarray(spacings / spacings.min(axis=1, keepdims=True))


def _objects_of(draft: Draft) -> Iterator[tuple[Array, Array]]:
    """Each sample as a 3D int32 mask with small ids, and the sides of its voxels."""
    batch = draft.batch
    key = "seg_ids" if "seg_ids" in batch else "seg"
    masks = as_labels(draft.read(key), f"{key!r}")
    if masks.shape[1] != 1:
        raise ValueError(f"{key!r} has {masks.shape[1]} channels, but the ids of objects are one")
    is_semantic = batch.get("mask_kind") == "semantic"
    if key == "seg" and batch.get("seg_holds", "ids") != "ids" and not is_semantic:
        raise ValueError("'seg' has lost its ids: put this step before the one that takes boxes")
    for mask, steps in zip(masks[:, 0], relative_spacings(draft, key), strict=True):
        has_small_ids = not is_semantic and mask.max() <= max(mask.size, 2**16)
        labels = mask if has_small_ids else _numbered(mask, is_semantic)
        volume = np.array(labels, np.int32, order="C", ndmin=3)
        yield volume, np.concatenate([[1.0], steps])[-3:]


def _numbered(mask: Array, by_piece: bool) -> Array:
    numbers = split_components(mask)[0] if by_piece else np.unique(mask).searchsorted(mask) + 1
    return np.where(mask > 0, numbers, mask)


def _contours(labels: Array, steps: Array, width: int) -> Array:
    is_contour = np.zeros(labels.shape, bool)
    for axis, step in enumerate(steps):
        # Else an object of two thick slices would be all contour, and leave no seed.
        lowest = 1 if step > _THICK else 0
        lines, marks = labels.swapaxes(0, axis), is_contour.swapaxes(0, axis)
        differ = (lines[1:] != lines[:-1]) & (np.minimum(lines[1:], lines[:-1]) >= lowest)
        marks[1:] |= differ
        marks[:-1] |= differ
    if width > 1:
        is_contour |= two_nearest(labels, steps, width + 1.0, True)[2] <= width**2
    return np.asarray(is_contour & (labels > 0))
