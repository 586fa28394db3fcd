"""Decode a DICOM file's pixels."""

import os
import tempfile
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.pixels.processing import apply_color_lut, apply_modality_lut
from pydicom.pixels.utils import pixel_array

from patchmill.readers.series import inverted
from patchmill.utils.types import Array

# Hounsfield units that nothing measured has.
_BELOW_AIR = -1500
_LAYOUT = (
    *("Rows", "Columns", "NumberOfFrames", "SamplesPerPixel", "PlanarConfiguration"),
    *("BitsAllocated", "BitsStored", "HighBit", "PixelRepresentation", "PixelData"),
)


def stored_values(dataset: Dataset) -> Array:
    """All frames as they are stored, before any slope: (frame, y, x, sample)."""
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    syntax = dataset.file_meta.TransferSyntaxUID
    needs_codec = syntax.is_compressed and syntax != uid.RLELossless
    values = _decode_with_itk(dataset) if needs_codec else pixel_array(dataset)
    return values.reshape(-1, dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel", 1))


def shown_values(dataset: Dataset, stored: Array) -> Array:
    """One frame (y, x, sample) with its lookup table applied, and high values bright."""
    interpretation = dataset.get("PhotometricInterpretation")
    if interpretation == "PALETTE COLOR":
        return apply_color_lut(stored[..., 0], dataset)
    values, bits = stored, dataset.get("BitsStored")
    if tables := dataset.get("ModalityLUTSequence"):
        # Some radiographs have a table in place of a slope and an intercept.
        values, bits = apply_modality_lut(stored, dataset), tables[0].LUTDescriptor[2]
    return inverted(values, bits) if interpretation == "MONOCHROME1" else values


def padding_of(dataset: Dataset, stored: Array, real: Array) -> Array | None:
    """Which of these stored values only fill the frame around what was measured."""
    ends = [dataset.get("PixelPaddingValue"), dataset.get("PixelPaddingRangeLimit")]
    # Many files give a negative value as if it had no sign.
    limits = np.array([end for end in ends if isinstance(end, int)]).astype(stored.dtype)
    if not len(limits):
        return None
    has_padded_corner = dataset.get("Modality") == "CT" and real.flat[0] < _BELOW_AIR
    if has_padded_corner and limits.max() < stored.min():
        # Archives, LIDC's among them, have clipped the padding and left the tag as it was.
        limits = stored.flat[:1]
    is_padding: Array = (stored >= limits.min()) & (stored <= limits.max())
    return is_padding


def _decode_with_itk(dataset: Dataset) -> Array:
    """ITK brings the JPEG codecs that pydicom lacks.

    It is shown the pixels alone, since it would apply one frame's slope to all.
    """
    bare = Dataset()
    bare.file_meta = FileMetaDataset()
    bare.file_meta.TransferSyntaxUID = dataset.file_meta.TransferSyntaxUID
    bare.SOPClassUID = uid.MultiFrameGrayscaleWordSecondaryCaptureImageStorage
    bare.SOPInstanceUID = "1.2"
    is_grey = dataset.get("SamplesPerPixel", 1) == 1
    bare.PhotometricInterpretation = "MONOCHROME2" if is_grey else dataset.PhotometricInterpretation
    for name in _LAYOUT:
        if name in dataset:
            bare.add(dataset[name])
    handle, name = tempfile.mkstemp(".dcm")
    try:
        with os.fdopen(handle, "wb") as file:
            bare.save_as(file, enforce_file_format=True)
        return np.asarray(sitk.GetArrayFromImage(sitk.ReadImage(name, imageIO="GDCMImageIO")))
    finally:
        Path(name).unlink()
