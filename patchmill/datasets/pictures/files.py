"""Find and decode pictures."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np
import SimpleITK as sitk
import tifffile
from PIL import Image

from patchmill.utils.errors import InputError
from patchmill.utils.files import digest, visible_files
from patchmill.utils.machine import usable_cpus
from patchmill.utils.names import common_part, is_mask_name
from patchmill.utils.types import Array

Item = TypeVar("Item")
Result = TypeVar("Result")

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff")
STACKS = (".npy", ".h5", ".hdf5", ".hdf", ".zarr")

# Decoded files are kept up to this much in all, and beyond it are read when needed.
MEMORY_BUDGET = 2**31

_MODES = {"1": "L", "LA": "L", "P": "RGB", "PA": "RGB", "RGBA": "RGB", "CMYK": "RGB"}


def list_files(folder: Path, extensions: tuple[str, ...] = PICTURES) -> list[Path]:
    """The files of these kinds in a folder, sorted. All else is passed over."""
    return [path for path in visible_files(folder) if path.suffix.lower() in extensions]


def pair_files(images: list[Path], masks: list[Path], problems: list[str]) -> dict[Path, Path]:
    """Each image's mask. Where both lie in one folder, the masks' names must say so."""
    if images == masks:
        masks = [path for path in masks if is_mask_name(path.stem)]
        images = sorted({*images} - {*masks})
    is_exact = {path.stem for path in images} & {path.stem for path in masks}
    sides: list[dict[str, Path]] = [{}, {}]
    for found, paths in zip(sides, (images, masks), strict=True):
        for path in paths:
            other = found.setdefault(
                path.stem if path.stem in is_exact else common_part(path.stem), path
            )
            if other != path:
                problems.append(f"{path} and {other.name} have the same name: keep one")
    for found, others, partner in zip(sides, sides[::-1], ("mask or target", "image"), strict=True):
        problems += [f"{path} has no {partner}" for key, path in found.items() if key not in others]
    return {path: sides[1][key] for key, path in sides[0].items() if key in sides[1]}


def decode(path: Path, as_labels: bool = False) -> tuple[Array, str]:
    """A picture's values and its axes, such as "YXC". Alpha is dropped.

    A palette gives colours, or `as_labels` its indices. "?" marks an axis that a TIFF leaves open.
    """
    if path.suffix.lower() in (".tif", ".tiff"):
        return _decode_tiff(path, as_labels)
    with Image.open(path) as picture:
        # Pillow would cut 16-bit colour down to 8 bits.
        if picture.format == "PNG" and picture.tile[0][3] in ("RGB;16B", "RGBA;16B", "LA;16B"):
            values = sitk.GetArrayFromImage(sitk.ReadImage(str(path)))
            return values[..., : 3 if values.shape[2] > 2 else 1], "YXC"
        mode = (
            picture.mode
            if as_labels and picture.mode == "P"
            else _MODES.get(picture.mode, picture.mode)
        )
        values = np.array(picture if mode == picture.mode else picture.convert(mode))
    return values, "YXC"[: values.ndim]


def read_picture(path: Path, as_labels: bool = False) -> Array:
    """A flat picture as contiguous (c, y, x), with one channel or three."""
    values, axes = decode(path, as_labels)
    planes = {"YX": values[None], "CYX": values, "YXC": np.moveaxis(values, -1, 0)}.get(axes)
    if planes is None or len(planes) not in (1, 3):
        raise InputError(f"it has shape {values.shape}, but must be a grey or colour picture")
    return np.ascontiguousarray(planes, values.dtype.newbyteorder("="))


def full_scale(dtype: np.dtype) -> float:
    """The value that stands for white."""
    return float(np.iinfo(dtype).max) if dtype.kind in "iu" else 1.0


def load_all(
    load: Callable[[Item], Result], items: Iterable[Item], problems: list[str]
) -> list[Result]:
    """Load items in threads. One error lists the `problems` so far and each item that fails."""

    def attempt(item: Item) -> Result | None:
        try:
            return load(item)
        except ImportError:
            raise
        except Exception as error:
            reason = error if isinstance(error, InputError) else f"it cannot be read ({error})"
            problems.append(f"{item}: {reason}")
            return None

    with ThreadPoolExecutor(usable_cpus()) as pool:
        results = list(pool.map(attempt, items))
    if problems:
        raise InputError.listing("correct or remove these files", sorted(problems))
    return [result for result in results if result is not None]


def stamp(paths: Iterable[Path]) -> str:
    """A hash that changes when any of these files, or anything in these folders, does."""
    files = (
        file for path in paths for file in (sorted(path.rglob("*")) if path.is_dir() else [path])
    )
    return digest([(file.name, (s := file.stat()).st_size, s.st_mtime_ns) for file in files])


def _decode_tiff(path: Path, as_labels: bool) -> tuple[Array, str]:
    with tifffile.TiffFile(path) as file:
        series = file.series[0]
        values, axes, page = series.asarray(), series.axes, series.keyframe
        if (
            page.photometric == tifffile.PHOTOMETRIC.PALETTE
            and not as_labels
            and not file.is_imagej
        ):
            return (page.colormap.T[values] >> 8).astype(np.uint8), axes + "C"
        if page.photometric == tifffile.PHOTOMETRIC.RGB and "S" in axes and axes[-1] == "S":
            values = values[..., :3]
    colour = "?" if "C" in axes or not axes.endswith("S") else "C"
    return values, "".join(
        axis if axis in "TZCYX" else colour if axis == "S" else "?" for axis in axes
    )
