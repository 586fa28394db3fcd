"""Look at what the augmentation does."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tifffile

from patchmill.datasets.microscopy.loaders import BatchGenerator
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.plots import view_batch
from patchmill.utils.files import new_folder
from patchmill.utils.types import Batch, to_numpy

_GRID_LINES = 6


def save_examples(
    generator: BatchGenerator, out: str | Path, count: int = 10, grid: bool = False
) -> None:
    """Save pictures of samples before and after augmentation, in a new folder.

    With `grid`, lines are drawn on the samples first, to show the warps.
    """
    cf, folder = generator.cf, new_folder(Path(out))
    stream = SingleThreadedAugmenter(generator, None)
    for number in range(count):
        position, sample = divmod(number, cf.batch_size)
        before = stream.batch(position)
        if grid:
            data, step = before["data"], max(min(cf.patch_size[-2:]) // _GRID_LINES, 2)
            data[..., ::step, :] = data[..., ::step] = data.max()
        pair = before, cf.pipeline(augment=True).run(before, position)
        shown = {
            key: np.stack([batch[key][sample] for batch in pair])
            for key in ("data", "seg")
            if key in before
        }
        view_batch(
            shown | {"pid": ["before", "after"], "slice_axis": 0}, out=folder / f"{number:03}.png"
        )


def export_tiff(batches: Iterable[Batch], out: str | Path) -> int:
    """Write each sample of a pass to `KEY/NUMBER.tif` in a new folder, and return their number."""
    folder, numbers = new_folder(Path(out)), itertools.count()
    for batch in batches:
        keys = [key for key in ("data", "seg", *batch.get("kinds", ())) if key in batch]
        for sample, number in zip(range(len(batch["data"])), numbers, strict=False):
            for key in keys:
                values = to_numpy(batch[key][sample])
                (folder / key).mkdir(exist_ok=True)
                axes = {"axes": "CYX" if values.ndim == 3 else "CZYX"}
                tifffile.imwrite(
                    folder / key / f"{number:06}.tif",
                    values,
                    photometric="minisblack",
                    metadata=axes,
                )
    return next(numbers)
