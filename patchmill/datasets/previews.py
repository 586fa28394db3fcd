"""Look at what a data set delivers."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from matplotlib.figure import Figure

from patchmill.loaders import PatchLoader, SingleThreadedAugmenter
from patchmill.plots import view_batch
from patchmill.utils.axes import plane_axes
from patchmill.utils.files import new_folder
from patchmill.utils.label_scheme import LabelScheme
from patchmill.utils.types import Array, Batch, to_numpy

_GRID_LINES = 6


def view_example(generator: PatchLoader, **options: Any) -> Figure:
    """Plot a generator's first batch, after the pipeline that its settings give it.

    Parameters
    ----------
    generator
        Any data set's `BatchGenerator`.
    **options
        Keyword arguments of `view_batch`, such as `samples`, `slices` or `window`.

    Examples
    --------
    >>> from patchmill.datasets import toy
    >>> _ = toy.prepare("store", n_train=8, n_test=0, shape=(64, 64, 8), n_workers=1)
    >>> cf = toy.Config(data_dir="store", patch_size=(32, 32))
    >>> figure = view_example(toy.BatchGenerator(cf, toy.Dataset(cf)), samples=[0, 1, 2])
    >>> len(figure.axes)  # each sample, and its annotation
    6
    """
    batch = SingleThreadedAugmenter(generator, generator.pipeline()).batch(0)
    return view_batch(batch, **options)


def save_examples(
    generator: PatchLoader, out: str | Path, count: int = 10, grid: bool = False
) -> None:
    """Save pictures of samples before and after augmentation, in a new folder.

    Parameters
    ----------
    generator
        The `BatchGenerator` whose samples and settings to use.
    out
        The folder, which must be new or empty.
    count
        The number of samples, each of which gets a file.
    grid
        Draw lines on the samples first, to show the warps.

    Examples
    --------
    >>> from patchmill.datasets import microscopy
    >>> for folder in ("images", "masks"):
    ...     Path("cells", folder).mkdir(parents=True)
    ...     tifffile.imwrite(f"cells/{folder}/a.tif", np.eye(32, dtype=np.uint8))
    >>> cf = microscopy.Config(data_dir="cells", patch_size=(32, 32))
    >>> save_examples(microscopy.BatchGenerator(cf, microscopy.Dataset(cf)), "examples", count=1)
    >>> [path.name for path in Path("examples").glob("*.png")]
    ['000.png']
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
        if "mask_kind" in before:
            shown |= LabelScheme.of(before).batch_keys()
        if "spacing" in before:
            shown["spacing"] = np.stack([before["spacing"][sample], after["spacing"][sample]])
        for key in {"data", "seg"} & before.keys():
            shown[key] = np.stack([before[key][sample], after[key][sample]])
        view_batch(shown, out=folder / f"{number:03}.png")


def export_tiff(batches: Iterable[Batch], out: str | Path) -> int:
    """Write each sample of a pass to `KEY/NUMBER.tif`, and return the number of samples.

    Parameters
    ----------
    batches
        A finite stream of batches with `axes`. Their `data`, `seg` and declared keys are written.
    out
        The folder, which must be new or empty.

    Examples
    --------
    >>> export_tiff([{"data": np.ones((2, 1, 8, 8), np.float32), "axes": "yx"}], "patches")
    2
    >>> tifffile.imread("patches/data/000001.tif").shape
    (1, 8, 8)
    """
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
