"""Show each frame of a target beside the input frame that covers it."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from patchmill.datasets.video.config import KINDS
from patchmill.datasets.video.loaders import BatchGenerator
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.plots import view_frames
from patchmill.utils.files import new_folder
from patchmill.utils.types import Array, Batch

_SAMPLES_SHOWN = 5


def view_example(generator: BatchGenerator) -> Figure:
    """The first batch's samples, each as a row of low frame rate above one of high."""
    batch = SingleThreadedAugmenter(generator, generator.cf.pipeline(generator.cf.do_aug)).batch(0)
    rows = []
    for low, high, kind in zip(
        _held(batch)[:_SAMPLES_SHOWN], batch["target"], batch["kind"], strict=False
    ):
        rows += [(KINDS[kind], low), ("target", high)]
    return view_frames(rows)


def write_frames(batch: Batch, out: str | Path) -> None:
    """Write `SAMPLE_FRAME.png` into a new folder: the input left, and the target right."""
    folder, pairs = new_folder(Path(out)), np.concatenate([_held(batch), batch["target"]], axis=-1)
    for sample, frames in enumerate(np.rint(255 * pairs).astype(np.uint8).transpose(0, 2, 3, 4, 1)):
        for number, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / f"{sample:03}_{number:03}.png")


def _held(batch: Batch) -> Array:
    """The input with each frame repeated for as long as it lasts."""
    return np.repeat(batch["data"], batch["target"].shape[2] // batch["data"].shape[2], axis=2)
