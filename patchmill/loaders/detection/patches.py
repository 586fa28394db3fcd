"""Turn places in scans into a batch whose voxels have yet to be read."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from patchmill.engine.anchor import Anchor
from patchmill.engine.draft import Draft
from patchmill.engine.plan import Plan
from patchmill.loaders.detection.dataset import DetectionDataset, ObjectIndex
from patchmill.utils.volume import Slice, Volume


class Patch(NamedTuple):
    """A scan by its position in the data set, its slice in 2D, and the plan that reads it."""

    scan: int
    depth: int | None
    plan: Plan
    anchor: Anchor | None = None


def add_patches(
    draft: Draft,
    dataset: DetectionDataset,
    truth: str,
    index: ObjectIndex,
    patches: Sequence[Patch],
) -> None:
    """Add `data`, the instance mask `seg`, and all ROI items of each patch's scan."""
    cf, batch = dataset.cf, draft.batch
    batch["pid"] = [dataset.pids[patch.scan] for patch in patches]
    scans = [dataset.store.open(pid) for pid in batch["pid"]]
    batch["spacing"] = np.array([scan.grid.steps[: cf.dim] for scan in scans])
    batch["class_names"] = dataset.class_names
    for name, values in index.items.items():
        batch[name] = [values[index.rows(patch.scan)].copy() for patch in patches]

    sources: dict[str, Sequence[Volume]] = {
        "data": [scan.image(cf.channels) for scan in scans],
        "seg": [scan.labels[truth] for scan in scans],
    }
    if cf.channels is None or cf.plot_bg_chan in cf.channels:
        batch["plot_bg_chan"] = (
            cf.channels.index(cf.plot_bg_chan) if cf.channels else cf.plot_bg_chan
        )
    else:
        sources["plot_bg"] = [scan.image([cf.plot_bg_chan]) for scan in scans]
        batch["kinds"] = {"plot_bg": "continuous"}
    for key, volumes in sources.items():
        sources[key] = [
            volume if patch.depth is None else Slice(volume, patch.depth)
            for volume, patch in zip(volumes, patches, strict=True)
        ]
    draft.defer(sources, [patch.plan for patch in patches], [patch.anchor for patch in patches])
