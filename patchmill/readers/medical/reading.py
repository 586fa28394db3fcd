"""Read image files through ITK."""

import gzip
import math
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import SimpleITK as sitk

from patchmill.utils.errors import InputError

MAX_VOXELS = 2**31 - 2**24
EXTENSIONS = (".nii.gz", ".nii", ".seg.nrrd", ".nrrd", ".nhdr", ".mha", ".mhd")


def stem(path: Path) -> str | None:
    """A file's name without its extension, or None unless it is an image file."""
    extension = next(filter(path.name.lower().endswith, EXTENSIONS), None)
    return extension and path.name[: -len(extension)]


def read_channels(path: Path) -> list[sitk.Image]:
    """Each channel of a file as a 3D image. A fourth axis or a vector holds channels."""
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with naming_errors(path):
        reader.ReadImageInformation()
        check_size(reader.GetSize(), path.name)
        if reader.HasMetaDataKey("vox_offset"):
            _check_nifti_length(path, reader)
        image = reader.Execute()
    if image.GetDimension() == 2:
        image = sitk.JoinSeries(image)
    components = image.GetNumberOfComponentsPerPixel()
    if image.GetDimension() == 4 and components == 1:
        return [image[:, :, :, index] for index in range(image.GetSize()[3])]
    if image.GetDimension() != 3:
        raise InputError(f"{path} has size {image.GetSize()}: only one axis of channels is allowed")
    if "vector" in image.GetPixelIDTypeAsString():
        return [sitk.VectorIndexSelectionCast(image, index) for index in range(components)]
    return [image]


def check_size(size: tuple[int, ...], name: str) -> None:
    """Refuse an image that is too large before any memory is taken."""
    if math.prod(size) > MAX_VOXELS:
        sides = " × ".join(map(str, size))
        raise InputError(f"{name} has {sides} voxels, over the limit of {MAX_VOXELS:,}")


def _check_nifti_length(path: Path, reader: sitk.ImageFileReader) -> None:
    """ITK fills a NIfTI file that was cut short with zeros, and says nothing."""
    values = math.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    needed = float(reader.GetMetaData("vox_offset")) + values
    try:
        with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
            is_whole = file.seek(0, os.SEEK_END) >= needed
    except (EOFError, OSError, zlib.error):
        is_whole = False
    if not is_whole:
        raise InputError(f"{path} is cut short or damaged: replace it")


@contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Turn ITK's many-line errors into one that names the file."""
    try:
        yield
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[-1].split("): ")[-1].removeprefix("sitk::ERROR: ")
        raise InputError(f"{path} is damaged or not an image ({reason}): replace it") from None
