import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from pydicom import uid

from patchmill.datasets import volumes
from patchmill.utils.errors import InputError
from tests.readers.clinic import AXIAL, item, save, write_enhanced, write_series
from tests.readers.scans import affines, assert_in_place, read, volume_of

VOLUME = volume_of("i2") // 16
SYNTAXES = [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian, uid.RLELossless]
SYNTAXES += [uid.DeflatedExplicitVRLittleEndian, uid.JPEGLSLossless]
CORONAL = AXIAL[[0, 2, 1, 3]]


def ramp(depths):
    """Slices whose value is 100 for each step of depth."""
    return (100 * np.reshape(depths, (-1, 1, 1)) * np.ones((1, 5, 6))).round().astype("i2")


@settings(max_examples=30)
@given(affines(), st.sampled_from(["u1", "i2", "u2"]), st.sampled_from(SYNTAXES), st.booleans())
def test_dicom_comes_back_in_world_coordinates(tmp_path_factory, affine, dtype, syntax, enhanced):
    folder, values = tmp_path_factory.mktemp("scan"), volume_of(dtype).repeat(4, 1).repeat(4, 2)
    write, path = (write_enhanced, folder / "a.dcm") if enhanced else (write_series, folder)
    rescale = [{"RescaleSlope": 1 + z / 2, "RescaleIntercept": -z} for z in range(4)]
    write(path, values, affine, each=rescale.__getitem__, syntax=syntax)
    z = np.arange(4).reshape(4, 1, 1)
    assert_in_place(*read(folder)[0].channels, values * (1 + z / 2) - z, affine)


@pytest.mark.parametrize(
    "depths",
    [
        [0, 1.2, 2.4, 3.6, 4.6, 5.6, 6.6, 7.6],
        [0, 0.5, 1, 1.5, 2, 2.5, 5, 7.5, 10],
        [0, 1, 2, 2.2, 3.2, 4.2, 5.2],
        [0, 1, 2, 2, 3],
        [0, 0.3, 0.6, 1.2, 1.5, 1.8],
    ],
    ids=["two steps", "thick part", "overlap", "double", "thin gap"],
)
@pytest.mark.parametrize("enhanced", [False, True])
def test_uneven_slices_are_resampled_by_position(tmp_path, depths, enhanced):
    write, path = (write_enhanced, tmp_path / "a.dcm") if enhanced else (write_series, tmp_path)
    write(path, ramp(depths), depths=depths)
    scan = read(tmp_path)[0]
    (image,) = scan.channels
    z = image.grid.origin[2] + image.grid.spacing[2] * np.arange(len(image.values))
    assert abs(z[-1] - 2 * depths[-1]) <= image.grid.spacing[2] / 2
    np.testing.assert_allclose(
        image.values[:, 0, 0], np.minimum(50 * z, 100 * depths[-1]), atol=0.1
    )
    assert len(scan.notes) == 1


def test_rounded_positions_are_even(tmp_path):
    depths = (np.arange(9) * 0.625).round(1) / 2
    write_series(tmp_path, ramp(range(9)), depths=depths)
    scan = read(tmp_path)[0]
    assert (scan.channels[0].values.tolist(), scan.notes) == (ramp(range(9)).tolist(), [])


def test_a_gap_is_named_with_advice_that_works(tmp_path):
    depths = [0, 1, 2, 4, 5, 6]
    write_series(tmp_path, ramp(depths), depths=depths)
    with pytest.raises(InputError, match=r"gap: .* 4 mm apart, but most slices 2 mm.*--max-gap 4"):
        read(tmp_path)
    np.testing.assert_array_equal(read(tmp_path, max_gap=4)[0].channels[0].values, ramp(range(7)))


@pytest.mark.parametrize(
    ("depths", "tilt"),
    [([0, 1, 2, 3, 4, 6, 8, 10], 0), (range(8), 0.75), ([0, 1, 1, *range(2, 7)], 0)],
)
def test_a_mask_drawn_on_itks_reading_stays_on_its_slices(tmp_path, depths, tilt):
    affine, mask = AXIAL.copy(), np.zeros((8, 12, 6), "i2")
    affine[1, 2], mask[4, 3:6, 1:3] = tilt, 1
    write_series(tmp_path / "a", 100 * mask, affine, depths)
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "a")
    files = sorted(files, key=lambda file: pydicom.dcmread(file).InstanceNumber)
    sitk.WriteImage(sitk.ReadImage(files) > 0, tmp_path / "a_mask.nrrd")
    scan, labels, _ = read(tmp_path)
    assert (scan.channels[0].values[labels > 0] >= 50).all()
    assert labels[scan.channels[0].values == 100].tolist() == [1] * 6


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"PixelSpacing": [0.9, 0.9]}, "pixel spacing"),
        ({"ImageOrientationPatient": [1, 0, 0, 0, 0.99, 0.141]}, "orientation"),
        ({"ImagePositionPatient": [9, 0, 4]}, "shifted within its plane"),
        ({"ImagePositionPatient": None}, "no position"),
    ],
)
def test_an_odd_slice_is_named(tmp_path, change, message):
    write_series(tmp_path, VOLUME, each=lambda z: change if z == 2 else {})
    with pytest.raises(InputError, match=rf"_1\.dcm .*{message}"):
        read(tmp_path)


@pytest.mark.parametrize("syntax", SYNTAXES)
def test_a_slice_that_is_cut_anywhere_is_refused(tmp_path, syntax):
    write_series(tmp_path, VOLUME.repeat(4, 1).repeat(4, 2), syntax=syntax)
    path = tmp_path / "_3.dcm"
    content = path.read_bytes()
    for length in [*range(0, len(content) - 12, 53), len(content) - 12]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"_3\.dcm is damaged or cut short"):
            read(tmp_path)


@pytest.mark.parametrize(
    ("stored", "value", "vr"),
    [(-2000, -2000, "SS"), (-2000, 63536, "US"), (3000, 3000, "SS"), (-1024, -2000, "SS")],
)
def test_padding_does_not_enter_statistics(tmp_path, stored, value, vr):
    values = np.abs(VOLUME)
    values[:, :2] = stored
    for dataset in write_series(tmp_path / "a", values, RescaleIntercept=-1024):
        dataset.add_new("PixelPaddingValue", vr, value)
        dataset.save_as(tmp_path / f"scans-{dataset.InstanceNumber}.dcm")
    store = volumes.prepare(tmp_path / "scans-0.dcm", None, tmp_path / "store", healthy=["*"])
    stored = store.open("scans-0").image().to_array()[0, ..., 0]
    measured = values[0, 2:]
    np.testing.assert_allclose(stored[2:], (measured - measured.mean()) / measured.std(), atol=1e-4)
    np.testing.assert_allclose(stored[:2], stored[2:].min(), atol=0.01)


def test_reports_localisers_doses_and_copies_do_not_stop_a_series(tmp_path):
    folder = tmp_path / "a"
    write_series(folder, VOLUME, SpacingBetweenSlices=0)
    (folder / "copy").write_bytes((folder / "_0.dcm").read_bytes())
    save(folder / "report.dcm", uid.EnhancedSRStorage, Modality="SR", SeriesInstanceUID="1.4")
    write_series(
        folder / "scout", VOLUME[:2], CORONAL, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"]
    )
    write_series(folder / "reference", VOLUME[:1], CORONAL)
    picture = VOLUME[0].astype("u1")
    save(
        folder / "shot.dcm",
        uid.SecondaryCaptureImageStorage,
        pixels=picture,
        SeriesInstanceUID="1.5",
    )
    save(
        folder / "dose.dcm",
        uid.RTDoseStorage,
        pixels=np.abs(VOLUME).astype("u2"),
        Modality="RTDOSE",
        SeriesInstanceUID="1.6",
        ImagePositionPatient=[0, 0, 0],
        PixelSpacing=[0.75, 0.5],
        GridFrameOffsetVector=[0, 2, 4, 6],
        DoseGridScaling=0.5,
    )
    assert_in_place(*read(tmp_path)[0].channels, VOLUME, AXIAL)
    assert_in_place(*read(tmp_path, channels=["rtdose"])[0].channels, np.abs(VOLUME) / 2, AXIAL)


def test_series_are_chosen_as_the_error_advises(tmp_path):
    for number, name in enumerate(["t1 tra", "T2 tra"], start=1):
        tags = {"SeriesInstanceUID": f"1.{number}", "SeriesNumber": number}
        write_series(
            tmp_path / f"a/study/s{number}", VOLUME * number, SeriesDescription=name, **tags
        )
    with pytest.raises(InputError, match=r"2 series .* 1 \(CT 't1 tra', 4 slices\).*--channel"):
        read(tmp_path)
    for channels in (["t2*", "t1*"], ["2", "s1"]):
        images = read(tmp_path, channels=channels)[0].channels
        assert [image.name for image in images] == ["T2 tra", "t1 tra"]
        np.testing.assert_array_equal([image.values for image in images], [2 * VOLUME, VOLUME])
    assert_in_place(*read(tmp_path / "*/study/{id}")[0].channels, VOLUME, AXIAL)


@pytest.mark.parametrize("enhanced", [False, True])
def test_echoes_become_channels_or_are_chosen(tmp_path, enhanced):
    write, path = (write_enhanced, tmp_path / "a.dcm") if enhanced else (write_series, tmp_path)
    tag = "EffectiveEchoTime" if enhanced else "EchoTime"
    both, depths = np.concatenate([-VOLUME, VOLUME]), [*range(4)] * 2
    write(path, both, depths=depths, each=lambda z: {tag: 80 if z < 4 else 9})
    np.testing.assert_array_equal([c.values for c in read(tmp_path)[0].channels], [VOLUME, -VOLUME])
    assert_in_place(*read(tmp_path, channels=["echo time 80*"])[0].channels, -VOLUME, AXIAL)
    write(path, both, depths=depths)
    with pytest.raises(InputError, match="most positions have several slices"):
        read(tmp_path)


def test_nuclear_medicine_places_its_frames_by_the_detector(tmp_path):
    detector = item(ImagePositionPatient=[0, 0, 6], ImageOrientationPatient=[1, 0, 0, 0, 1, 0])
    tags = {"PixelSpacing": [0.75, 0.5], "SpacingBetweenSlices": -2}
    pixels = VOLUME[::-1].copy()
    path = tmp_path / "a.dcm"
    save(
        path,
        uid.NuclearMedicineImageStorage,
        pixels=pixels,
        DetectorInformationSequence=[detector],
        **tags,
    )
    assert_in_place(*read(tmp_path)[0].channels, VOLUME, AXIAL)


def test_inverted_pixels_are_read_as_itk_reads_them(tmp_path):
    values = np.abs(VOLUME[:1]).astype("u2")
    write_series(
        tmp_path, values, PhotometricInterpretation="MONOCHROME1", BitsStored=12, HighBit=11
    )
    expected = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "_0.dcm"))
    np.testing.assert_array_equal(read(tmp_path)[0].channels[0].values, expected)


@pytest.mark.parametrize("interpretation", ["MONOCHROME1", "MONOCHROME2"])
def test_a_modality_table_stands_in_for_the_slope(tmp_path, interpretation):
    values = (np.arange(30) % 4 + 10).reshape(1, 5, 6).astype("u2")
    table = item()
    table.add_new("LUTDescriptor", "US", [4, 10, 16])
    table.add_new("LUTData", "US", [0, 100, 400, 900])
    write_series(
        tmp_path, values, ModalityLUTSequence=[table], PhotometricInterpretation=interpretation
    )
    expected = 100 * (values - 10) ** 2
    if interpretation == "MONOCHROME1":
        expected = 65535 - expected
    np.testing.assert_array_equal(read(tmp_path)[0].channels[0].values, expected)
