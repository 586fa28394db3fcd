"""nnU-Net's steps on `seg`, which are not random."""

from dataclasses import dataclass

import numpy as np

from patchmill.engine.draft import Draft
from patchmill.transforms.base import Transform
from patchmill.utils.seeds import Seed


@dataclass(repr=False)
class FillOutsideMask(Transform):
    """Give some channels of the image a value wherever a channel of `seg` is negative."""

    channels: tuple[int, ...]
    seg_channel: int
    value: float

    def process(self, draft: Draft, seed: Seed) -> None:
        is_outside, data = draft.read("seg")[:, self.seg_channel] < 0, draft.writable("data")
        for channel in self.channels:
            np.copyto(data[:, channel], self.value, where=is_outside)


@dataclass(repr=False)
class ReplaceLabel(Transform):
    """Replace one label, in some channels of `seg` or in all."""

    old: int
    new: int
    channels: tuple[int, ...] | None = None

    def process(self, draft: Draft, seed: Seed) -> None:
        for sample in draft.writable("seg"):
            for channel in range(len(sample)) if self.channels is None else self.channels:
                labels = sample[channel]
                if labels.min() <= self.old:
                    np.copyto(labels, self.new, where=labels == self.old)


@dataclass(repr=False)
class AppendOneHot(Transform):
    """Append a channel to the image for each of some labels in a channel of `seg`."""

    seg_channel: int
    labels: tuple[int, ...]
    removes_channel: bool

    def process(self, draft: Draft, seed: Seed) -> None:
        images, seg = draft.read("data"), draft.read("seg")
        count, first = images.shape[:2]
        data = draft.allocate((count, first + len(self.labels), *images.shape[2:]), images.dtype)
        data[:, :first] = images
        for channel, label in enumerate(self.labels, first):
            data[:, channel] = seg[:, self.seg_channel] == label
        draft.put("data", data)
        if self.removes_channel:
            kept = [channel for channel in range(seg.shape[1]) if channel != self.seg_channel]
            draft.put("seg", seg.take(kept, axis=1))


@dataclass(repr=False)
class LabelsToRegions(Transform):
    """Turn a channel of `seg` into a boolean channel for each region, which is some labels."""

    seg_channel: int
    regions: tuple[tuple[int, ...], ...]

    def process(self, draft: Draft, seed: Seed) -> None:
        labels = draft.read("seg")[:, self.seg_channel]
        masks = draft.allocate((len(labels), len(self.regions), *labels.shape[1:]), np.dtype(bool))
        masks[...] = False
        for channel, region in enumerate(self.regions):
            for label in region:
                masks[:, channel] |= labels == label
        draft.put("seg", masks)
