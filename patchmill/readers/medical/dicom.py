"""Read DICOM series, and refuse those that would give a distorted volume."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import SimpleITK as sitk

from patchmill.readers.medical.reading import check_size, naming_errors
from patchmill.utils.errors import InputError
from patchmill.utils.files import visible_files

_EXTENSIONS = (".dcm", ".ima", ".dicom")
_TAGS = {
    "series": "0020|000e",
    "instance": "0008|0018",
    "patient": "0010|0020",
    "modality": "0008|0060",
}
# Scanners round positions, often to a tenth of a millimetre.
_SPACING_TOLERANCE = 0.2


class Header(NamedTuple):
    """What one file says about itself."""

    path: Path
    origin: tuple[float, ...]
    direction: tuple[float, ...]
    size: tuple[int, ...]
    series: str
    instance: str
    patient: str
    modality: str


def dicom_files(folder: Path, pattern: str = "**/*") -> list[Path]:
    """The DICOM files in a folder: those named so, and those that start like one."""

    def is_dicom(path: Path) -> bool:
        if path.suffix.lower() in _EXTENSIONS:
            return True
        with path.open("rb") as file:
            return path.name != "DICOMDIR" and file.read(132)[128:] == b"DICM"

    return [path for path in visible_files(folder, pattern) if path.is_file() and is_dicom(path)]


def read_header(path: Path) -> Header:
    """Read a file's header only."""
    reader = sitk.ImageFileReader()
    reader.SetImageIO("GDCMImageIO")
    reader.SetFileName(str(path))
    with naming_errors(path):
        reader.ReadImageInformation()
    tags = (reader.GetMetaData(tag) if reader.HasMetaDataKey(tag) else "" for tag in _TAGS.values())
    texts = dict(zip(_TAGS, (tag.strip(" \0") for tag in tags), strict=True))
    return Header(path, reader.GetOrigin(), reader.GetDirection(), reader.GetSize(), **texts)


def read_series(files: list[Path]) -> tuple[sitk.Image, list[Header]]:
    """The volume, and its slices in order. Positions decide order and spacing, never names."""
    folder, headers = files[0].parent, [read_header(path) for path in files]
    if len(series := {header.series for header in headers}) > 1:
        raise InputError(f"{folder} holds {len(series)} series: give each a folder of its own")
    first = headers[0]
    check_size((*first.size, len(files)), str(folder))
    for header in headers:
        if header.size != first.size or not np.allclose(
            header.direction, first.direction, atol=1e-3
        ):
            raise InputError(f"{header.path} differs from {first.path.name} in size or orientation")
    axes = np.reshape(first.direction, (3, 3))
    positions = np.array([header.origin for header in headers]) @ axes
    order = np.argsort(positions[:, 2])
    headers, positions = [headers[index] for index in order], positions[order]

    with naming_errors(folder):
        if len(headers) == 1:
            return sitk.ReadImage(str(first.path), sitk.sitkFloat32, "GDCMImageIO"), headers
        spacing = _slice_spacing(positions[:, 2], headers)
        reader = sitk.ImageSeriesReader()
        reader.SetImageIO("GDCMImageIO")
        reader.SetFileNames([str(header.path) for header in headers])
        reader.SetOutputPixelType(sitk.sitkFloat32)
        # Its own check only warns, and about rounding too.
        reader.SetSpacingWarningRelThreshold(1)
        image = reader.Execute()
    if (np.ptp(positions[:, :2], axis=0) > np.divide(image.GetSpacing()[:2], 2)).any():
        raise InputError(
            f"the slices in {folder} are sheared by gantry tilt: convert with dcm2niix"
        )
    image.SetSpacing((*image.GetSpacing()[:2], spacing))
    image.SetDirection(first.direction)
    return image, headers


def _slice_spacing(depths: np.ndarray, headers: list[Header]) -> float:
    steps = np.diff(depths)
    usual = float(np.quantile(steps, 0.5, method="lower"))
    for index, step in enumerate(steps):
        pair = f"{headers[index].path} and {headers[index + 1].path.name}"
        if step < 1e-3:
            raise InputError(f"{pair} show the same slice: remove one of them")
        if usual >= 1e-3 and abs(step - usual) > _SPACING_TOLERANCE * usual:
            raise InputError(
                f"there is a gap: {pair} are {step:g} mm apart, but most slices {usual:g} mm. "
                "Add the missing files"
            )
    return float(steps.mean())
