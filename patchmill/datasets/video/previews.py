"""Write each frame of a target beside the input frame that covers it."""

from pathlib import Path

import numpy as np
from PIL import Image

from patchmill.plots.frames import held_frames
from patchmill.utils.files import new_folder
from patchmill.utils.types import Batch


def write_frames(batch: Batch, out: str | Path) -> None:
    """Write `SAMPLE_FRAME.png` into a new folder: the input left, and the target right."""
    folder = new_folder(Path(out))
    for sample, (data, target) in enumerate(zip(batch["data"], batch["target"], strict=True)):
        pairs = np.concatenate([held_frames(data, target.shape[1]), target], axis=-1)
        for number, frame in enumerate(np.rint(255 * pairs).astype(np.uint8).transpose(1, 2, 3, 0)):
            Image.fromarray(frame).save(folder / f"{sample:03}_{number:03}.png")
