"""Write each frame of a target beside the input frame that covers it."""

from pathlib import Path

import numpy as np
from PIL import Image

from patchmill.plots.frames import held_frames
from patchmill.utils.files import new_folder
from patchmill.utils.types import Batch


def write_frames(batch: Batch, out: str | Path) -> None:
    """Write each frame of a batch to `SAMPLE_FRAME.png`: the input left, and the target right.

    Parameters
    ----------
    batch
        A training batch, whose `data` and `target` are `(b, 3, frames, y, x)` from 0 to 1.
    out
        The folder, which must be new or empty.

    Examples
    --------
    >>> write_frames({"data": np.ones((1, 3, 1, 8, 8)), "target": np.ones((1, 3, 2, 8, 8))}, "out")
    >>> sorted(path.name for path in Path("out").glob("*.png"))
    ['000_000.png', '000_001.png']
    """
    folder = new_folder(Path(out))
    for sample, (data, target) in enumerate(zip(batch["data"], batch["target"], strict=True)):
        pairs = np.concatenate([held_frames(data, target.shape[1]), target], axis=-1)
        frames = np.rint(255 * pairs.clip(0, 1)).astype(np.uint8).transpose(1, 2, 3, 0)
        for number, frame in enumerate(frames):
            Image.fromarray(frame).save(folder / f"{sample:03}_{number:03}.png")
