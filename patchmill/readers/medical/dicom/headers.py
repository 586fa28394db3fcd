"""Find DICOM files, and read what each says about itself and its frames."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement
from pydicom.filereader import read_partial

from patchmill.readers.layouts import walk
from patchmill.readers.medical.files import EXTENSIONS
from patchmill.readers.medical.images import check_size, naming_errors

# Anonymised files are full of ids that break the standard's rules. Cut files get an error here.
_HARMLESS = "Invalid value for VR|The value length|End of file reached"
warnings.filterwarnings("ignore", _HARMLESS, module="pydicom")

_EXTENSIONS = (".dcm", ".ima", ".dicom")
_LABEL_MAP_SEGMENTATION = "1.2.840.10008.5.1.4.1.1.66.7"
_ANNOTATIONS = (uid.SegmentationStorage, _LABEL_MAP_SEGMENTATION, uid.RTStructureSetStorage)
_PIXELS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_UNDEFINED_LENGTH = 0xFFFFFFFF
_SOP_CLASS_TAG = 0x00080016
# What tells frames at one position apart: its word, its functional group, and its attribute.
_VARIANTS = (
    ("echo", "", "EchoNumbers"),
    ("echo time", "MREchoSequence", "EffectiveEchoTime"),
    ("echo time", "", "EchoTime"),
    ("b", "MRDiffusionSequence", "DiffusionBValue"),
    ("time", "FrameContentSequence", "TemporalPositionIndex"),
    ("time", "", "TemporalPositionIdentifier"),
    ("part", "MRImageFrameTypeSequence", "ComplexImageComponent"),
    ("type", "", "ImageType"),
    ("acquisition", "", "AcquisitionNumber"),
    ("trigger", "", "TriggerTime"),
    ("frame time", "", "FrameReferenceTime"),
)


class Frame(NamedTuple):
    """One slice of a file."""

    path: Path
    index_in_file: int
    instance: str
    instance_number: float
    position: tuple[float, ...] | None
    orientation: tuple[float, ...]
    """The directions of a row and of a column."""
    size: tuple[int, int]
    spacing: tuple[float, float, float]
    """Along x and y, and between slices, or 0 if the file does not declare that."""
    thickness: float
    rescale: tuple[float, float]
    """Slope and intercept."""
    variants: tuple[str, ...]
    """Such as `echo 2`. Each attribute has its place, which is empty where it is not set."""


class Header(NamedTuple):
    """What one file says about itself."""

    path: Path
    kind: Literal["image", "annotation", "other"]
    series: str
    series_number: str
    description: str
    modality: str
    patient: str
    frame_of_reference: str
    image_type: list[str]
    frames: list[Frame]


def is_dicom(path: Path) -> bool:
    """Whether a file is named like a DICOM file, or starts like one."""
    name = path.name.lower()
    if name == "dicomdir" or name.endswith(EXTENSIONS) or path.is_dir():
        return False
    if name.endswith(_EXTENSIONS):
        return True
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM"


def dicom_files(source: Path, depth: int | None = None) -> Iterator[Path]:
    """The DICOM files below a folder, or a file itself.

    A file that is numbered like them counts too, so that a slice without a header is reported.
    """
    others, names = [], set()
    for path in walk(source, depth) if source.is_dir() else [source]:
        if is_dicom(path):
            names.add(_unnumbered(path))
            yield path
        elif path.is_file():
            others.append(path)
    yield from (path for path in others if _unnumbered(path) in names)


def _unnumbered(path: Path) -> tuple[Path, str]:
    return path.parent, re.sub(r"\d+", "0", path.name)


def is_annotation(path: Path) -> bool:
    """Whether a file is a SEG or an RTSTRUCT. Only its start is read."""
    with naming_errors(path), path.open("rb") as file:
        start = read_partial(file, lambda tag, *_: tag > _SOP_CLASS_TAG, force=True)
        if not _sop_class(start):
            raise ValueError("it has no DICOM header")
        return _sop_class(start) in _ANNOTATIONS


def open_dicom(path: Path) -> Dataset:
    """A file whose length has been checked. Its pixels are read when they are asked for."""
    with naming_errors(path):
        dataset = pydicom.dcmread(path, defer_size=2**14, force=True)
        last = dataset.get_item(max(dataset.keys()), keep_deferred=True) if len(dataset) else None
        if last is None or not _sop_class(dataset):
            raise ValueError("it has no DICOM header")
        syntax = dataset.file_meta.get("TransferSyntaxUID")
        if isinstance(last, RawDataElement) and syntax != uid.DeflatedExplicitVRLittleEndian:
            missing = last.value_tell + last.length - path.stat().st_size
            if missing > 0 and last.length != _UNDEFINED_LENGTH:
                raise EOFError(f"{missing} bytes are missing")
        needs_pixels = "Rows" in dataset or "Image Storage" in _sop_class(dataset).name
        if needs_pixels and not _has_pixels(dataset) and "SpectroscopyData" not in dataset:
            raise EOFError("it ends before its pixels do")
    return dataset


def read_header(path: Path) -> Header:
    """Read all of a file but its pixels."""
    dataset = open_dicom(path)
    with naming_errors(path):
        kind: Literal["image", "annotation", "other"] = "image" if _has_pixels(dataset) else "other"
        if _sop_class(dataset) in _ANNOTATIONS:
            kind = "annotation"
        return Header(
            path,
            kind,
            series=_text(dataset.get("SeriesInstanceUID")),
            series_number=_text(dataset.get("SeriesNumber")),
            description=_text(dataset.get("SeriesDescription")),
            modality=_text(dataset.get("Modality")),
            patient=_text(dataset.get("PatientID")),
            frame_of_reference=_text(dataset.get("FrameOfReferenceUID")),
            image_type=_text(dataset.get("ImageType")).split(),
            frames=frames_of(dataset, path) if kind == "image" else [],
        )


def frames_of(dataset: Dataset, path: Path) -> list[Frame]:
    """Each frame of a file, by its own functional groups, the shared ones, or the file's tags."""
    count = int(dataset.get("NumberOfFrames") or 1)
    check_size((dataset.Columns, dataset.Rows, count), str(path))
    if count > path.stat().st_size:
        raise EOFError(f"it cannot hold the {count} frames that it declares")
    shared = list(dataset.get("SharedFunctionalGroupsSequence") or [])
    if each := dataset.get("PerFrameFunctionalGroupsSequence"):
        if len(each) != count:
            raise ValueError(f"it describes {len(each)} of its {count} frames")
        return [_frame(dataset, [own, *shared], path, index) for index, own in enumerate(each)]

    # Older multi-frame files, of doses and nuclear medicine, place only their first frame.
    first = _frame(dataset, shared, path, 0)
    if count == 1:
        return [first]
    offsets = np.array(dataset.get("GridFrameOffsetVector") or [], float)
    if len(offsets) != count:
        offsets = np.arange(count) * float(dataset.get("SpacingBetweenSlices") or 0)
    normal = np.cross(first.orientation[:3], first.orientation[3:])
    is_placed = first.position is not None and offsets.any()
    positions = np.add(first.position or 0, np.outer(offsets - offsets[0], normal)).tolist()
    return [
        first._replace(index_in_file=index, position=tuple(position) if is_placed else None)
        for index, position in enumerate(positions)
    ]


def _frame(dataset: Dataset, groups: list[Dataset], path: Path, index: int) -> Frame:
    def get(sequence: str, attribute: str) -> Any:
        for group in groups:
            if sequence and (items := group.get(sequence)) and attribute in items[0]:
                return items[0].get(attribute)
        return dataset.get(attribute)

    position = get("PlanePositionSequence", "ImagePositionPatient")
    orientation = get("PlaneOrientationSequence", "ImageOrientationPatient")
    if not position and (detectors := dataset.get("DetectorInformationSequence")):
        position = detectors[0].get("ImagePositionPatient")
        orientation = detectors[0].get("ImageOrientationPatient")
    pixel = get("PixelMeasuresSequence", "PixelSpacing") or dataset.get("ImagerPixelSpacing")
    between_rows, between_columns = map(float, pixel or (1, 1))
    step = get("PixelMeasuresSequence", "SpacingBetweenSlices") or 0
    slope = get("PixelValueTransformationSequence", "RescaleSlope")
    slope = slope or dataset.get("DoseGridScaling") or 1
    intercept = get("PixelValueTransformationSequence", "RescaleIntercept") or 0
    variants = [(word, _text(get(sequence, name))) for word, sequence, name in _VARIANTS]
    frame = Frame(
        path,
        index,
        instance=_text(dataset.get("SOPInstanceUID")),
        instance_number=float(dataset.get("InstanceNumber") or 0),
        position=tuple(map(float, position)) if position else None,
        orientation=tuple(map(float, orientation or (1, 0, 0, 0, 1, 0))),
        size=(dataset.Columns, dataset.Rows),
        spacing=(between_columns, between_rows, abs(float(step))),
        thickness=abs(float(get("PixelMeasuresSequence", "SliceThickness") or 1)),
        rescale=(float(slope), float(intercept)),
        variants=tuple(value and f"{word} {value}" for word, value in variants),
    )
    numbers = [*(frame.position or (0, 0, 0)), *frame.orientation, *frame.spacing, *frame.rescale]
    if len(numbers) != 14 or not np.isfinite(numbers).all():
        raise ValueError("its position, orientation, spacing or slope is malformed")
    return frame


def _sop_class(dataset: Dataset) -> uid.UID:
    stated = dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID")
    return uid.UID(_text(stated))


def _has_pixels(dataset: Dataset) -> bool:
    return any(name in dataset for name in _PIXELS)


def _text(value: Any) -> str:
    if isinstance(value, pydicom.multival.MultiValue):
        return " ".join(map(str, value))
    return "" if value is None else str(value).strip(" \0")
