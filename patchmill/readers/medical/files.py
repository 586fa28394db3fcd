"""Read a scan's file: NIfTI through nibabel, and the other formats through ITK."""

import glob
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nrrd
import numpy as np
import SimpleITK as sitk

from patchmill.readers.medical.images import (
    Image,
    Placement,
    check_size,
    grid_of,
    naming_errors,
    spans_space,
)
from patchmill.readers.medical.nifti import read_nifti
from patchmill.readers.series import unit_length
from patchmill.readers.stacks import read_picture
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.types import Array

NIFTI = (".nii.gz", ".nii")
NRRD = (".nrrd", ".nhdr")
METAIMAGE = (".mha", ".mhd")
EXTENSIONS = (*NIFTI, *NRRD, *METAIMAGE)
# The formats of nnU-Net's 2D tasks.
FLAT = (".png", ".bmp")

_DATA_FILE = re.compile(r"^(?:ElementDataFile *=|data ?file:)(.*)", re.MULTILINE)
# The line that names the voxels' file, or the empty one before the voxels.
_HEADER_END = re.compile(rb"\s*(ElementDataFile\s*=|data ?file:)\s*\S|\r?\n", re.IGNORECASE)
_UNITLESS = ("", "pixel", "pixels", "voxel", "voxels")


def read_channels(path: Path, as_labels: bool = False) -> list[Image]:
    """Each channel of a file. A fourth axis or a vector holds channels.

    A picture is one slice. Its palette gives colours, or `as_labels` its indices.
    """
    with naming_errors(path):
        if path.name.lower().endswith(NIFTI):
            values, placement = read_nifti(path)
        elif path.name.lower().endswith(FLAT):
            values = read_picture(path, as_labels)[:, None]
            placement = Placement(Grid(values.shape[:0:-1]))
        else:
            values, placement = _read_with_itk(path)
    if values.dtype.kind not in "iuf":
        raise InputError(f"{path} holds {values.dtype} values: save the magnitudes, or each part")
    native = values.dtype.newbyteorder("=")
    modality = "picture" if path.name.lower().endswith(FLAT) else ""
    channels = (np.ascontiguousarray(channel, native) for channel in values)
    return [Image(channel, placement, modality=modality) for channel in channels]


def nrrd_header(path: Path) -> dict[str, Any]:
    """The fields of an NRRD file, or none for other formats."""
    if not path.name.lower().endswith(NRRD):
        return {}
    with naming_errors(path), path.open(encoding="utf-8", errors="replace") as file:
        # Given the file itself, pynrrd would drop the µ of µm. File names may follow the fields.
        lines = (line for line in file if ":" in line or line.startswith(("NRRD", "\n")))
        return dict(nrrd.read_header(lines))


def data_files(path: Path) -> list[Path]:
    """The files that hold the voxels of a detached header."""
    if path.suffix.lower() not in (".mhd", ".nhdr") or not path.is_file():
        return []
    with path.open(errors="replace") as file:
        found = _DATA_FILE.search(file.read(2**20))
    name = found[1].strip() if found else ""
    if name.upper() in ("", "LOCAL"):
        return []
    if "%" in name or name.startswith("LIST"):
        return sorted(path.parent.glob(f"{glob.escape(path.stem)}?*"))
    return [path.parent / name]


def _read_image(path: Path) -> sitk.Image:
    # ITK tells neither a missing file nor a cut header from an unknown format.
    with path.open("rb") as stream:
        if not any(map(_HEADER_END.match, stream)):
            raise EOFError("its header is incomplete")
    for file in data_files(path):
        if not os.access(file, os.R_OK):
            raise InputError(f"{path} has its voxels in {file}, which is missing or unreadable")
    header = nrrd_header(path)
    if header.get("dimension") == 4 and "kinds" not in header and "space directions" in header:
        return _read_nrrd_without_kinds(path, header)
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    with _metaimage_fails_with(path, "its header is malformed"):
        reader.ReadImageInformation()
    check_size((*reader.GetSize(), reader.GetNumberOfComponents()), str(path))
    with _metaimage_fails_with(path, "it lacks voxels that its header declares"):
        image: sitk.Image = reader.Execute()
    return image


@contextmanager
def _metaimage_fails_with(path: Path, reason: str) -> Iterator[None]:
    """ITK's own reason for these files is the system's last error, whatever had caused that."""
    try:
        yield
    except RuntimeError as error:
        if path.name.lower().endswith(METAIMAGE) and "allocate" not in str(error):
            raise ValueError(reason) from None
        raise


def _read_nrrd_without_kinds(path: Path, header: dict[str, Any]) -> sitk.Image:
    """The field is optional, but ITK finds the axis of channels by it alone."""
    check_size(tuple(header["sizes"].tolist()), str(path))
    is_spatial = np.isfinite(header["space directions"]).all(axis=1)
    fields = {name: header[name] for name in header if name.startswith("space")}
    fields |= {"kinds": np.where(is_spatial, "domain", "list").tolist(), "encoding": "raw"}
    with tempfile.TemporaryDirectory() as folder:
        nrrd.write(f"{folder}/copy.nrrd", nrrd.read(str(path))[0], fields)
        return sitk.ReadImage(f"{folder}/copy.nrrd")


class _Voxels:
    """Lends an image's memory to NumPy, and keeps the image alive meanwhile."""

    def __init__(self, image: sitk.Image) -> None:
        self._image = image
        view = sitk.GetArrayViewFromImage(image)
        self.__array_interface__ = view.__array_interface__ | {"data": (view.ctypes.data, False)}


def _read_with_itk(path: Path) -> tuple[Array, Placement]:
    image = _read_image(path)
    if image.GetDimension() == 2:
        image = sitk.JoinSeries(image)
    dimension = image.GetDimension()
    is_vector = image.GetNumberOfComponentsPerPixel() > 1
    if dimension + is_vector > 4:
        raise InputError(f"{path} has size {image.GetSize()}: only one axis of channels is allowed")
    values = np.asarray(_Voxels(image))
    if values.ndim > dimension:
        values = np.moveaxis(values, -1, 0)

    directions = np.reshape(image.GetDirection(), (dimension, dimension))
    axes = (directions * image.GetSpacing())[:3, :3]
    if not spans_space(axes):
        raise InputError(f"the first three axes of {path} do not span space: put channels last")
    size, origin = image.GetSize()[:3], image.GetOrigin()[:3]
    unit = _millimetres(path)
    grid = grid_of(axes * unit[:, None], np.multiply(origin, unit), size)
    # ITK passes over units, and so the masks that its programs save have none.
    unitless = [grid_of(axes, origin, size)] if (unit != 1).any() else []
    return values.reshape(-1, *size[::-1]), Placement.of(grid, *unitless)


def _millimetres(path: Path) -> Array:
    """The length of the file's unit along each axis of the world."""
    header = nrrd_header(path)
    units = header.get("space units") or [unit for unit in header.get("units", []) if unit][:3]
    lengths = [1.0 if unit.lower() in _UNITLESS else unit_length(unit) for unit in units]
    if None in lengths:
        unknown = units[lengths.index(None)]
        raise InputError(f"{path} measures in {unknown!r}: use m, cm, mm, um or nm")
    return np.array([*lengths, 1.0, 1.0, 1.0][:3])
