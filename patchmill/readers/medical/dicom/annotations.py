"""The structures in DICOM SEG and RTSTRUCT files."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom import Dataset

from patchmill.readers.medical.dicom.headers import Frame, frames_of, open_dicom
from patchmill.readers.medical.dicom.pixels import stored_values
from patchmill.readers.medical.dicom.stacks import SAME_POSITION, plane_axes
from patchmill.readers.medical.grids import ROUNDING, align_mask
from patchmill.readers.medical.images import (
    Image,
    Placement,
    axes_of,
    check_size,
    grid_of,
    naming_errors,
)
from patchmill.readers.medical.polygons import fill_polygons
from patchmill.utils.errors import InputError
from patchmill.utils.types import Array

_CLOSED = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
# The share of a step by which a contour or frame may miss its slice.
_OFF_SLICE = 0.25


class Annotation(NamedTuple):
    """What a SEG or RTSTRUCT holds, and which images it says that it was drawn on."""

    path: Path
    names: dict[int, str]
    """By the structures' numbers. Points and lines are not among them."""
    series: set[str]
    frames_of_reference: set[str]
    patient: str


def read_annotation(path: Path) -> Annotation:
    """List a file's structures, without rasterising them."""
    dataset = open_dicom(path)
    with naming_errors(path):
        references = list(dataset.get("ReferencedSeriesSequence", []))
        frames = [dataset, *dataset.get("ReferencedFrameOfReferenceSequence", [])]
        for frame in frames:
            for study in frame.get("RTReferencedStudySequence", []):
                references += study.get("RTReferencedSeriesSequence", [])
        return Annotation(
            path,
            _segment_names(dataset) if "SegmentSequence" in dataset else _roi_names(dataset),
            {str(item.get("SeriesInstanceUID") or "") for item in references} - {""},
            {str(item.get("FrameOfReferenceUID") or "") for item in frames} - {""},
            str(dataset.get("PatientID") or ""),
        )


def rasterise_annotation(
    path: Path, numbers: Collection[int], scan: Placement, notes: list[str]
) -> Iterator[tuple[int, Array]]:
    """Each of these structures with its mask (z, y, x) on the scan's grid, one at a time."""
    dataset = open_dicom(path)
    with naming_errors(path):
        rasterise = _rasterise_segments if "SegmentSequence" in dataset else _rasterise_rois
        yield from rasterise(dataset, path, numbers, scan, notes)


def _segment_names(dataset: Dataset) -> dict[int, str]:
    # Label maps describe their background too.
    is_label_map = dataset.SegmentationType == "LABELMAP"
    background = dataset.get("PixelPaddingValue", 0) if is_label_map else None
    return {
        segment.SegmentNumber: segment.get("SegmentLabel") or f"segment {segment.SegmentNumber}"
        for segment in dataset.SegmentSequence
        if segment.SegmentNumber != background
    }


def _rasterise_segments(
    dataset: Dataset, path: Path, numbers: Collection[int], scan: Placement, notes: list[str]
) -> Iterator[tuple[int, Array]]:
    frames = frames_of(dataset, path)
    stored = stored_values(dataset)[..., 0]
    if any(frame.position is None for frame in frames):
        raise InputError(f"{path} gives no position for its frames: export it as NRRD or NIfTI")
    is_label_map = dataset.SegmentationType == "LABELMAP"
    threshold = (dataset.get("MaximumFractionalValue") or 1) / 2
    owners = [] if is_label_map else _segment_of_each_frame(dataset)
    is_on_scan = all(_lies_on_voxels(frame, scan) for frame in frames)
    placement = scan if is_on_scan else _own_placement(frames, path)
    for number in numbers:
        mask = _empty_stack(placement)
        for index, (frame, plane) in enumerate(zip(frames, stored, strict=True)):
            if is_label_map or owners[index] == number:
                inside = plane == number if is_label_map else plane >= threshold
                _paste(inside, frame, placement, mask)
        if is_on_scan:
            yield number, scan.restack(mask)
        else:
            yield number, align_mask(Image(mask, placement), scan, str(path), notes)


def _segment_of_each_frame(dataset: Dataset) -> list[int]:
    shared = list(dataset.get("SharedFunctionalGroupsSequence") or [])
    return [
        next(
            group.SegmentIdentificationSequence[0].ReferencedSegmentNumber
            for group in [own, *shared]
            if "SegmentIdentificationSequence" in group
        )
        for own in dataset.PerFrameFunctionalGroupsSequence
    ]


def _empty_stack(placement: Placement) -> Array:
    return np.zeros((len(placement.slice_depths), *placement.grid.shape[:2]), np.uint8)


def _in_voxels(frame: Frame, placement: Placement) -> tuple[Array, Array]:
    """A frame's steps along its x and y, as columns, and its start, in a grid's (x, y, z)."""
    inverse = np.linalg.inv(axes_of(placement.grid))
    start = inverse @ np.subtract(frame.position or 0, placement.grid.origin)
    return inverse @ plane_axes(frame)[:, :2], start


def _lies_on_voxels(frame: Frame, scan: Placement) -> bool:
    """Whether a frame's pixels are voxels of one of the scan's slices."""
    steps, start = _in_voxels(frame, scan)
    whole = np.rint(steps)
    is_parallel = np.array_equal(whole[:2] @ whole[:2].T, np.eye(2)) and not whole[2].any()
    drift = np.abs(steps - whole) @ frame.size
    misses = [*np.abs(start[:2] - np.rint(start[:2])), np.abs(scan.slice_depths - start[2]).min()]
    # Frames that are declared further apart stand for several slices each.
    is_thin = scan.depths is not None or frame.spacing[2] < 1.5 * scan.grid.spacing[2]
    return bool(is_parallel and is_thin and drift.max() < 0.5 and max(misses) < _OFF_SLICE)


def _own_placement(frames: list[Frame], path: Path) -> Placement:
    """The grid of frames that do not lie on the scan's. Empty frames may have been left out."""
    axes = plane_axes(frames[0])
    positions = np.array([frame.position for frame in frames])
    depths = positions @ axes[:, 2]
    distances = np.diff(np.sort(depths))
    nearest = distances[distances > SAME_POSITION].min(initial=np.inf)
    for step in (frames[0].spacing[2] or frames[0].thickness, nearest):
        slices = (depths - depths.min()) / step
        if step < nearest * (1 + ROUNDING) and np.abs(slices - np.rint(slices)).max() < _OFF_SLICE:
            size = (*frames[0].size, round(slices.max()) + 1)
            check_size(size, str(path))
            return Placement.of(grid_of(axes * [1, 1, step], positions[depths.argmin()], size))
    raise InputError(
        f"the frames of {path} lie neither on the scan's slices nor evenly: add the series that "
        "it was drawn on"
    )


def _paste(inside: Array, frame: Frame, placement: Placement, mask: Array) -> None:
    steps, start = _in_voxels(frame, placement)
    rows, columns = np.nonzero(inside)
    pixels = np.rint(steps[:2]).astype(int) @ [columns, rows] + np.rint(start[:2, None]).astype(int)
    if (pixels < 0).any() or (placement.grid.size[:2] <= pixels.T).any():
        raise InputError(f"segments in {frame.path} lie outside the image: is it the right file?")
    mask[np.abs(placement.slice_depths - start[2]).argmin(), pixels[1], pixels[0]] = 1


def _closed_contours(dataset: Dataset) -> dict[int, list[Dataset]]:
    contours = defaultdict(list)
    for roi in dataset.ROIContourSequence:
        for contour in roi.get("ContourSequence") or []:
            if contour.ContourGeometricType in _CLOSED:
                contours[int(roi.ReferencedROINumber)].append(contour)
    return contours


def _roi_names(dataset: Dataset) -> dict[int, str]:
    contours = _closed_contours(dataset)
    return {
        int(roi.ROINumber): roi.get("ROIName") or f"ROI {roi.ROINumber}"
        for roi in dataset.StructureSetROISequence
        if int(roi.ROINumber) in contours
    }


def _rasterise_rois(
    dataset: Dataset, path: Path, numbers: Collection[int], scan: Placement, notes: list[str]
) -> Iterator[tuple[int, Array]]:
    contours = _closed_contours(dataset)
    names = _roi_names(dataset)
    depths = scan.slice_depths
    for number in numbers:
        # As text, since pydicom would make an object of each of a million numbers.
        texts = {contour.get_item("ContourData").value for contour in contours[number]}
        on_slice, beyond = defaultdict(list), 0
        for text in filter(None, texts):
            world = np.array(text.strip(b" \0").split(b"\\"), float).reshape(-1, 3)
            points = scan.grid.to_voxels(world)
            z = np.abs(depths - points[:, 2].mean()).argmin()
            if np.abs(points[:, 2] - depths[z]).max() <= _OFF_SLICE:
                on_slice[z].append(points[:, :2])
            elif points[:, 2].max() < depths.min() or points[:, 2].min() > depths.max():
                beyond += 1
            else:
                raise InputError(
                    f"the contours of {names[number]!r} in {path} do not lie on the scan's slices: "
                    "add the series that they were drawn on"
                )
        mask = _empty_stack(scan)
        for z, polygons in on_slice.items():
            mask[z] = fill_polygons(polygons, mask.shape[1:])
        if beyond:
            notes.append(f"{beyond} contours of {names[number]!r} lie beyond the scan's slices")
        elif not any(mask[z].any() for z in on_slice):
            notes.append(f"the contours of {names[number]!r} enclose no voxel of the scan")
        yield number, scan.restack(mask)
