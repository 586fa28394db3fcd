"""Write DICOM files with pydicom, as scanners and planning systems do."""

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid

AXIAL = np.diag([0.5, 0.75, 2.0, 1.0])


def item(**attributes):
    dataset = Dataset()
    dataset.update(attributes)
    return dataset


def save(path, sop_class, syntax=uid.ExplicitVRLittleEndian, pixels=None, **attributes):
    dataset = item(
        SOPClassUID=sop_class,
        SOPInstanceUID=uid.generate_uid(),
        StudyInstanceUID="1.2",
        SeriesInstanceUID="1.2.3",
        FrameOfReferenceUID="1.2.9",
        PatientID="P1",
        Modality="CT",
    )
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    if pixels is not None:
        bits = 8 * pixels.itemsize
        dataset.set_pixel_data(pixels, "MONOCHROME2", bits, generate_instance_uid=False)
    dataset.update(attributes)
    if syntax.is_compressed:
        dataset.compress(syntax, generate_instance_uid=False)
    else:
        dataset.file_meta.TransferSyntaxUID = syntax
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return dataset


def decimals(values):
    return [f"{value:.8g}" for value in np.ravel(values)]


def planes(affine, depths):
    """The tags of slices at some z of a matrix from (x, y, z) to LPS."""
    sizes = np.linalg.norm(affine[:3, :2], axis=0)
    return [
        {
            "ImagePositionPatient": decimals((affine @ [0, 0, z, 1])[:3]),
            "ImageOrientationPatient": decimals((affine[:3, :2] / sizes).T),
            "PixelSpacing": decimals(sizes[::-1]),
        }
        for z in depths
    ]


def write_series(folder, volume, affine=AXIAL, depths=None, each=lambda z: {}, **attributes):
    """A file for each slice of (z, y, x), under names in no order."""
    tags = planes(affine, range(len(volume)) if depths is None else depths)
    names = np.random.default_rng(0).permutation(len(volume))
    series = attributes.get("SeriesInstanceUID", "")
    return [
        save(
            folder / f"{series}_{names[z]}.dcm",
            uid.CTImageStorage,
            pixels=plane,
            **tags[z] | {"InstanceNumber": z} | attributes | each(z),
        )
        for z, plane in enumerate(volume)
    ]


def write_enhanced(path, volume, affine=AXIAL, depths=None, each=lambda z: {}, **attributes):
    """One file with the slices of (z, y, x) in no order."""
    tags = planes(affine, range(len(volume)) if depths is None else depths)
    order = np.random.default_rng(0).permutation(len(volume))
    shared = item(
        PixelMeasuresSequence=[item(PixelSpacing=tags[0]["PixelSpacing"])],
        PlaneOrientationSequence=[item(ImageOrientationPatient=tags[0]["ImageOrientationPatient"])],
    )
    groups = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=tags[z]["ImagePositionPatient"])],
            PixelValueTransformationSequence=[item(**each(z))],
            MREchoSequence=[item(**each(z))],
        )
        for z in order
    ]
    save(
        path,
        uid.EnhancedPETImageStorage,
        pixels=volume[order],
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=groups,
        **attributes,
    )


def box_contours(box, affine=AXIAL, depths=None):
    """Contours along the outer edges of the voxels in (z, y, x) slices."""
    z, y, x = box
    ring = [(x.start, y.start), (x.stop, y.start), (x.stop, y.stop), (x.start, y.stop)]
    return [
        [(affine @ [column - 0.5, row - 0.5, depth, 1])[:3] for column, row in ring]
        for depth in (range(z.start, z.stop) if depths is None else depths[z])
    ]


def write_structure_set(path, structures, series="1.2.3", frame="1.2.9", **attributes):
    """An RTSTRUCT of names and their contours, which are lists of points in LPS."""
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series)])
    save(
        path,
        uid.RTStructureSetStorage,
        uid.ImplicitVRLittleEndian,
        Modality="RTSTRUCT",
        SeriesInstanceUID="1.2.77",
        FrameOfReferenceUID=frame,
        ReferencedFrameOfReferenceSequence=[
            item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
        ],
        StructureSetROISequence=[
            item(ROINumber=number, ROIName=name) for number, name in enumerate(structures, start=1)
        ],
        ROIContourSequence=[
            item(
                ReferencedROINumber=number,
                ContourSequence=[
                    item(
                        ContourGeometricType="CLOSED_PLANAR" if len(points) > 1 else "POINT",
                        ContourData=decimals(points),
                    )
                    for points in contours
                ],
            )
            for number, contours in enumerate(structures.values(), start=1)
        ],
        **attributes,
    )
