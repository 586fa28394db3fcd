"""Look at what a data set delivers."""

import itertools
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import tifffile
from matplotlib.figure import Figure

from patchmill.loaders import PatchLoader, SingleThreadedAugmenter
from patchmill.plots import view_batch
from patchmill.utils.axes import plane_axes
from patchmill.utils.files import new_folder
from patchmill.utils.types import Array, Batch, to_numpy

_GRID_LINES = 6


def view_example(generator: PatchLoader) -> Figure:
    """The generator's first batch, after its pipeline."""
    return view_batch(SingleThreadedAugmenter(generator, generator.pipeline()).batch(0))


def save_examples(
    generator: PatchLoader, out: str | Path, count: int = 10, grid: bool = False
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
            _draw_grid(before["data"], before["axes"])
        after = cf.pipeline(augment=True).run(before, position)
        shown: Batch = {"pid": ["before", "after"], "axes": before["axes"]}
        for key in {"data", "seg"} & before.keys():
            shown[key] = np.stack([before[key][sample], after[key][sample]])
        view_batch(shown, out=folder / f"{number:03}.png")


def export_tiff(batches: Iterable[Batch], out: str | Path) -> int:
    """Write each sample of a pass to `KEY/NUMBER.tif` in a new folder, and return their number."""
    folder, numbers = new_folder(Path(out)), itertools.count()
    for batch in batches:
        keys = [key for key in ("data", "seg", *batch.get("kinds", ())) if key in batch]
        metadata = {"axes": "C" + batch["axes"].upper()}
        for sample, number in zip(range(len(batch["data"])), numbers, strict=False):
            for key in keys:
                (folder / key).mkdir(exist_ok=True)
                path, values = folder / key / f"{number:06}.tif", to_numpy(batch[key][sample])
                tifffile.imwrite(path, values, photometric="minisblack", metadata=metadata)
    return next(numbers)


def _draw_grid(data: Array, axes: str) -> None:
    plane = [axis + 2 for axis in plane_axes(axes, len(axes))]
    planes = np.moveaxis(data, plane, [-2, -1])
    step = max(min(planes.shape[-2:]) // _GRID_LINES, 2)
    planes[..., ::step, :] = planes[..., ::step] = data.max()
