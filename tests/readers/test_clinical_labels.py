import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.path import Path as Outline
from pydicom import uid
from pydicom.sr.codedict import codes

from patchmill.datasets import volumes
from patchmill.readers.medical.polygons import fill_polygons
from patchmill.utils.errors import InputError
from tests.readers.clinic import AXIAL, box_contours, write_series, write_structure_set
from tests.readers.scans import affines, assert_in_place, read

ORGAN, TUMOUR = np.s_[0:4, 1:9, 2:12], np.s_[1:3, 3:5, 4:7]
LABELS = np.zeros((6, 11, 13), np.uint8)
LABELS[ORGAN], LABELS[TUMOUR] = 1, 2
IMAGE = 100 * LABELS.astype("i2")
PERSON = dict.fromkeys(["PatientName", "PatientBirthDate", "PatientSex", "AccessionNumber"], "")
PERSON |= dict.fromkeys(["StudyID", "StudyDate", "StudyTime"], "") | {"SliceThickness": 2}
PERSON["PatientName"] = "A^B"


def write_seg(path, sources, masks, kind="BINARY", **options):
    """A SEG as highdicom writes it, from names and their masks."""
    descriptions = [
        highdicom.seg.SegmentDescription(number, name, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL")
        for number, name in enumerate(masks, start=1)
    ]
    path.parent.mkdir(exist_ok=True)
    highdicom.seg.Segmentation(
        sources,
        np.stack([*masks.values()], axis=-1).astype("f4" if kind == "FRACTIONAL" else "u1"),
        kind,
        descriptions,
        *(uid.generate_uid(), 9, uid.generate_uid(), 1, "maker", "model", "1", "1"),
        **options,
    ).save_as(path)


def both_structures(affine=AXIAL, depths=None):
    return {
        "Tumour": box_contours(TUMOUR, affine, depths),
        "isocentre": [[(1, 1, 2)]],
        "Organ": box_contours(ORGAN, affine, depths),
    }


def assert_labels_fit_image(source, labels=None):
    scan, found, names = read(source, labels, classes=["organ", "tumour"])
    np.testing.assert_array_equal(100.0 * found, scan.channels[0].values)
    assert found.max() == 2
    return scan, found, names


@settings(max_examples=15)
@given(affines(shear=False), st.sampled_from(["BINARY", "FRACTIONAL", "LABELMAP"]))
def test_seg_comes_back_in_world_coordinates(tmp_path_factory, affine, kind):
    folder = tmp_path_factory.mktemp("scan")
    sources = write_series(folder, IMAGE, affine, **PERSON)
    organ = LABELS == 1 if kind == "LABELMAP" else LABELS > 0
    masks = {"tumour": LABELS == 2, "organ": organ}
    if kind == "FRACTIONAL":
        masks = {name: np.where(mask, 0.6, 0.4) for name, mask in masks.items()}
    write_seg(folder / "seg.dcm", sources, masks, kind)
    scan, labels, _ = assert_labels_fit_image(folder)
    assert_in_place(scan.channels[0]._replace(values=labels), LABELS, affine)


@settings(max_examples=15)
@given(affines())
def test_rtstruct_comes_back_in_world_coordinates(tmp_path_factory, affine):
    folder = tmp_path_factory.mktemp("scan")
    write_series(folder, IMAGE, affine)
    write_structure_set(folder / "rs.dcm", both_structures(affine))
    scan, labels, _ = assert_labels_fit_image(folder)
    assert_in_place(scan.channels[0]._replace(values=labels), LABELS, affine)


@given(st.integers(0, 2**16), st.integers(1, 3))
def test_polygons_are_filled_as_matplotlib_sees_them(seed, count):
    polygons = list(np.random.default_rng(seed).uniform(-5, 25, (count, 7, 2)))
    pixels = np.argwhere(np.ones((17, 21)))
    inside = sum(Outline(polygon).contains_points(pixels) for polygon in polygons) % 2
    starts, ends = np.concatenate(polygons), np.concatenate(np.roll(polygons, 1, axis=1))
    edges, offsets = ends - starts, pixels[:, None] - starts
    share = ((offsets * edges).sum(-1) / (edges**2).sum(-1)).clip(0, 1)
    is_clear = np.linalg.norm(offsets - share[..., None] * edges, axis=-1).min(axis=1) > 0.02
    np.testing.assert_array_equal(
        fill_polygons(polygons, (17, 21)).ravel()[is_clear], inside[is_clear]
    )


def test_pixels_on_a_contour_belong_to_it_also_around_a_hole():
    ring = np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    expected = np.ones((7, 7))
    expected[3, 3] = 0
    np.testing.assert_array_equal(fill_polygons([6.0 * ring, 2.0 + 2 * ring], (7, 7)), expected)


@pytest.mark.parametrize("kind", ["seg", "rtstruct"])
def test_labels_follow_uneven_slices(tmp_path, kind):
    depths = np.array([0, 1, 2, 3, 3.4, 4.4])
    sources = write_series(tmp_path, IMAGE, depths=depths, **PERSON)
    if kind == "seg":
        write_seg(tmp_path / "x.dcm", sources, {"organ": LABELS > 0, "tumour": LABELS == 2})
    else:
        write_structure_set(tmp_path / "x.dcm", both_structures(depths=depths))
    assert_labels_fit_image(tmp_path)


@pytest.mark.parametrize("kind", ["seg", "rtstruct"])
@pytest.mark.parametrize("scan", ["converted", "finer series"])
def test_labels_reach_another_image_of_the_patient(tmp_path, kind, scan):
    sources = write_series(tmp_path / "scans/a/ct", IMAGE, **PERSON)
    path = tmp_path / "masks/a.dcm"
    if kind == "seg":
        write_seg(path, sources, {"organ": LABELS > 0, "tumour": LABELS == 2})
    else:
        write_structure_set(path, both_structures())
    if scan == "converted":
        files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "scans/a/ct")
        sitk.WriteImage(sitk.DICOMOrient(sitk.ReadImage(files), "RAI"), tmp_path / "a.nii")
        assert_labels_fit_image(tmp_path / "{id}.nii", tmp_path / "masks")
    else:
        depths, tags = (np.arange(18) - 1) / 3, {"Modality": "MR", "SeriesInstanceUID": "1.5"}
        write_series(tmp_path / "scans/a/mr", IMAGE.repeat(3, 0), depths=depths, **tags)
        choices = {"channels": ["MR"], "classes": ["organ", "tumour"]}
        labels = read(tmp_path / "scans", tmp_path / "masks", **choices)[1]
        np.testing.assert_array_equal(labels, LABELS.repeat(3, 0))
        assert read(tmp_path / "scans", tmp_path / "masks")[0].channels[0].modality == "CT"


def test_a_segment_on_one_of_overlapping_slices_stays_on_it(tmp_path):
    sources = write_series(tmp_path, IMAGE, **PERSON | {"SliceThickness": 6})
    mask = np.zeros_like(LABELS)
    mask[2] = LABELS[2] == 2
    write_seg(tmp_path / "seg.dcm", sources, {"tumour": mask})
    seg = pydicom.dcmread(tmp_path / "seg.dcm")
    seg.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop("SpacingBetweenSlices", None)
    seg.save_as(tmp_path / "seg.dcm")
    np.testing.assert_array_equal(read(tmp_path)[1], mask)


@pytest.fixture
def clinic(tmp_path):
    """Two patients whose structure sets lie apart from them, under names that say nothing."""
    boxes = box_contours(ORGAN), box_contours(TUMOUR)
    for number, names in enumerate([("Lung_L", "GTV-1"), ("lung l", "GTVp")]):
        ids = f"1.2.{number}", f"1.3.{number}"
        tags = {"SeriesInstanceUID": ids[0], "FrameOfReferenceUID": ids[1]}
        write_series(tmp_path / f"scans/p{number}", IMAGE, **tags)
        structures = dict([*zip(names, boxes)][:: 1 - 2 * number])
        write_structure_set(tmp_path / f"scans/sets/{1 - number}.dcm", structures, *ids)
    return lambda **options: volumes.prepare(tmp_path / "scans", None, tmp_path / "s", **options)


def sizes(store):
    named = store.objects.assign(name=store.objects["class"].map(store.class_names))
    return named.groupby(["pid", "name"])["voxels"].sum().to_dict()


def test_classes_are_matched_by_name_across_patients(clinic, caplog):
    lungs = {("p0", "Lung_L"): 308, ("p1", "Lung_L"): 308}
    assert sizes(clinic()) == lungs | {("p0", "GTV-1"): 12, ("p1", "GTVp"): 12}
    assert "GTVp takes 12 voxels from Lung_L" in caplog.text
    assert sizes(clinic(classes=["tumour=gtv*"])) == {("p0", "tumour"): 12, ("p1", "tumour"): 12}


def test_a_patient_without_any_class_is_not_taken_for_healthy(clinic):
    with pytest.raises(InputError, match="p0: its masks hold GTV-1, Lung_L, and none of the"):
        clinic(classes=["GTVp"])
    assert sizes(clinic(classes=["GTVp"], healthy=["p0"])) == {("p1", "GTVp"): 12}
    with pytest.raises(InputError, match=r"no structure is called 'PTV'\. There are GTV-1"):
        clinic(classes=["PTV"])


def test_faulty_annotations_are_all_named(tmp_path):
    for name in ("between", "cut", "foreign", "twice"):
        write_series(tmp_path / "scans" / name, IMAGE)
        write_structure_set(tmp_path / "scans" / name / "rs.dcm", both_structures())
    write_structure_set(
        tmp_path / "scans/between/rs.dcm", both_structures(depths=np.arange(6) + 0.5)
    )
    write_structure_set(tmp_path / "scans/foreign/rs.dcm", both_structures(), "4.5", "4.6")
    write_structure_set(tmp_path / "scans/twice/second.dcm", both_structures())
    cut = tmp_path / "scans/cut/rs.dcm"
    cut.write_bytes(cut.read_bytes()[:-60])
    with pytest.raises(InputError) as caught:
        volumes.prepare(tmp_path / "scans", None, tmp_path / "store")
    causes = ["do not lie on the scan's slices", "cut short", "belongs to no scan", "each hold"]
    for line, cause in zip(str(caught.value).splitlines()[1:], causes, strict=True):
        assert cause in line
    assert "healthy" not in str(caught.value)


def test_an_empty_file_among_the_labels_is_no_healthy_scan(tmp_path):
    write_series(tmp_path / "scans/a", IMAGE)
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/a.dcm").touch()
    with pytest.raises(InputError, match=r"a: .*a\.dcm is damaged"):
        volumes.prepare(tmp_path / "scans", tmp_path / "masks", tmp_path / "s", healthy=["*"])


def test_the_real_seg_equals_its_nrrd(sample_data, tmp_path):
    root = sample_data / "dicom_seg"
    assert sizes(volumes.prepare(root, None, tmp_path)) == {("ct", "Liver"): 107_098}
    scan, labels, _ = read(root)
    assert [mask.path.name for mask in scan.files.masks] == ["liver.dcm"]
    np.testing.assert_array_equal(labels, read(root / "ct", root / "liver_seg.nrrd")[1])


def test_the_real_rtstruct_is_a_square_with_a_hole(sample_data):
    scan, labels, names = read(sample_data / "dicom_rtstruct")
    area = labels[0].sum() * scan.placement.grid.spacing[0] ** 2
    assert (names, area) == ({1: "ROI-1"}, pytest.approx(24**2 - 15**2, rel=0.05))


def test_the_real_totalsegmentator_case_keeps_each_structure(sample_data, tmp_path):
    store = volumes.prepare(sample_data / "totalsegmentator", None, tmp_path)
    expected = {}
    for path in sample_data.glob("totalsegmentator/s0001/segmentations/*"):
        if voxels := sitk.GetArrayFromImage(sitk.ReadImage(path)).sum():
            expected["s0001", path.name.removesuffix(".nii.gz")] = voxels
    assert (sizes(store), len(expected), len(store.class_names)) == (expected, 40, 117)
