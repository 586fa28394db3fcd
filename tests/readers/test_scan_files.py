import gzip
import re
import zlib

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st

from patchmill.datasets import volumes
from patchmill.readers.medical.files import read_channels
from patchmill.utils.errors import InputError
from patchmill.validation import export_mask
from tests.readers.scans import RAS, affines, assert_in_place, read, volume_of

DTYPES = st.sampled_from(["u1", "i1", "<i2", ">i2", ">u2", "<i4", "<u4", "<i8", "<f4", ">f8"])
AFFINE = np.array([[0.7, 0, 0, 10], [0, 0.8, 0, 20], [0, 0, 2, 30], [0, 0, 0, 1]])
MASK = np.zeros((20, 24, 22), np.uint8)
MASK[7:10, 14:18, 13:16] = 1
IMAGE = 1000 * MASK.astype(np.int16)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("files")


def write_nifti(path, values, affine=AFFINE, qform=None, kind=nibabel.Nifti1Image):
    image = kind(values.T, RAS @ affine, dtype=values.dtype)
    if qform is not None:
        image.set_qform(RAS @ qform, 1, update_affine=False)
    path.parent.mkdir(exist_ok=True)
    image.to_filename(path)


def write_nrrd(path, values, affine=AFFINE, layers=False, **fields):
    axes = affine[:3, :3].T
    header = {"space": "left-posterior-superior", "space origin": affine[:3, 3]}
    header["space directions"] = np.vstack([[np.nan] * 3, axes]) if layers else axes
    header["kinds"] = ["list", "domain", "domain", "domain"][0 if layers else 1 :]
    path.parent.mkdir(exist_ok=True)
    nrrd.write(str(path), np.moveaxis(values.T, -1, 0) if layers else values.T, header | fields)


@given(affines(), DTYPES, st.data())
def test_nifti_comes_back_in_world_coordinates(folder, affine, dtype, data):
    kind = data.draw(st.sampled_from([nibabel.Nifti1Header, nibabel.Nifti2Header]))
    unit, size = data.draw(st.sampled_from([("mm", 1), ("micron", 1e-3), ("meter", 1e3)]))
    slope, intercept = data.draw(st.sampled_from([(1, 0), (0.5, -1024)]))
    values = volume_of(dtype, channels=2)
    header = kind(endianness=">" if dtype[0] == ">" else "<")
    header.set_data_dtype(dtype)
    header.set_data_shape(data.draw(st.sampled_from([(6, 5, 4, 2), (6, 5, 4, 1, 2)])))
    header.set_xyzt_units(unit)
    header.set_slope_inter(slope, intercept)
    header.set_data_offset(header.single_vox_offset)
    is_square = abs(affine[:3, 1] @ affine[:3, 2]) < 1e-9
    set_form = header.set_qform if is_square and data.draw(st.booleans()) else header.set_sform
    set_form(np.diag([1 / size] * 3 + [1]) @ RAS @ affine, 1)
    content = header.binaryblock + bytes(4) + values.tobytes()
    path = folder / data.draw(st.sampled_from(["a.nii", "a.NII.GZ"]))
    path.write_bytes(gzip.compress(content) if path.suffix == ".GZ" else content)
    for image, expected in zip(read_channels(path), values, strict=True):
        assert_in_place(image, expected.astype(float) * slope + intercept, affine)


@given(affines(), DTYPES, st.data())
def test_nrrd_comes_back_in_world_coordinates(folder, affine, dtype, data):
    spaces = {"left-posterior-superior": np.eye(4), "RAS": RAS, "LAS": np.diag([1, -1, 1, 1])}
    space = data.draw(st.sampled_from([*spaces]))
    unit, size = data.draw(st.sampled_from([("mm", 1), ("microns", 1e-3), ("cm", 10)]))
    stated = (spaces[space] @ affine)[:3] / size
    axis = data.draw(st.integers(0, 3))
    values = volume_of(dtype, channels=2)
    header = {
        "space": space,
        "space origin": stated[:, 3],
        "space directions": np.insert(stated[:, :3].T, axis, np.nan, axis=0),
        "kinds": ["list" if n == axis else "domain" for n in range(4)],
        "space units": [unit] * 3,
        "encoding": data.draw(st.sampled_from(["raw", "gzip", "bzip2", "ascii"])),
    }
    if data.draw(st.booleans()):
        del header["kinds"]
    path = folder / data.draw(st.sampled_from(["a.nrrd", "a.nhdr"]))
    nrrd.write(str(path), np.moveaxis(values.T, -1, axis), header)
    for image, expected in zip(read_channels(path), values, strict=True):
        assert_in_place(image, expected, affine)


@given(affines(), DTYPES, st.booleans(), st.booleans())
def test_metaimage_comes_back_in_world_coordinates(folder, affine, dtype, is_packed, is_detached):
    values, spacing = volume_of(dtype), np.linalg.norm(affine[:3, :3], axis=0)
    types = {"i1": "CHAR", "i2": "SHORT", "i4": "INT", "i8": "LONG_LONG", "f4": "FLOAT"}
    types |= {"u1": "UCHAR", "u2": "USHORT", "u4": "UINT", "f8": "DOUBLE"}
    voxels = zlib.compress(values.tobytes()) if is_packed else values.tobytes()
    fields = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": dtype[0] == ">",
        "CompressedData": is_packed,
        **({"CompressedDataSize": len(voxels)} if is_packed else {}),
        "TransformMatrix": " ".join(map(str, (affine[:3, :3] / spacing).T.ravel())),
        "Offset": " ".join(map(str, affine[:3, 3])),
        "ElementSpacing": " ".join(map(str, spacing)),
        "DimSize": "6 5 4",
        "ElementType": f"MET_{types[dtype[-2:]]}",
        "ElementDataFile": "voxels.bin" if is_detached else "LOCAL",
    }
    header = "".join(f"{name} = {value}\n" for name, value in fields.items()).encode()
    path = folder / ("a.mhd" if is_detached else "a.mha")
    path.write_bytes(header if is_detached else header + voxels)
    (folder / "voxels.bin").write_bytes(voxels)
    assert_in_place(*read_channels(path), values, affine)


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_a_converted_file_is_whole_and_a_cut_one_is_refused(tmp_path, name, is_packed):
    values = np.random.default_rng(0).integers(-999, 999, (8, 9, 10), np.int16)
    write_nifti(tmp_path / "source/a.nii.gz", values)
    sitk.WriteImage(sitk.ReadImage(tmp_path / "source/a.nii.gz"), tmp_path / name, is_packed)
    assert_in_place(*read_channels(tmp_path / name), values, AFFINE)
    (holder,) = [*tmp_path.glob("a.*raw*")] or [tmp_path / name]
    content = holder.read_bytes()
    for length in (0, 100, len(content) // 2, len(content) - 20):
        holder.write_bytes(content[:length])
        with pytest.raises(InputError, match=f"{name} is damaged or cut short"):
            read_channels(tmp_path / name)


@pytest.mark.parametrize("name", ["a.nii", "a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_a_cut_within_the_header_is_called_that(tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(IMAGE), path := tmp_path / name)
    content = path.read_bytes()
    end = 348 if name == "a.nii" else re.search(rb"DataFile =|data file:|\n\n", content).end()
    for length in [*range(0, end, 23), end - 1]:
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match=r"cut short \(its header is incomplete\)"):
            read_channels(path)


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("a.mha", b"DimSize = 22", b"DimSize = 23", "it lacks voxels that its header declares"),
        ("a.mha", b"DimSize", b"DimSiz_", "its header is malformed"),
        ("a.nii", IMAGE.tobytes(), IMAGE.tobytes()[:-2], "Expected 21120 bytes, got 21118"),
    ],
    ids=["voxels", "header", "nifti"],
)
def test_a_damaged_file_is_refused_with_its_own_fault(tmp_path, name, old, new, reason):
    sitk.WriteImage(sitk.GetImageFromArray(IMAGE), path := tmp_path / name)
    path.write_bytes(path.read_bytes().replace(old, new))
    with pytest.raises(InputError, match=reason):
        read_channels(path)


@pytest.mark.parametrize("name", ["a.mhd", "a.nhdr"])
def test_missing_voxels_are_named(tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(IMAGE), tmp_path / name)
    (tmp_path / "a.raw").unlink()
    with pytest.raises(InputError, match=r"a\.raw, which is missing"):
        read_channels(tmp_path / name)


def test_a_flipped_bit_in_gzip_is_found(tmp_path):
    write_nifti(tmp_path / "a.nii", IMAGE)
    content = bytearray(gzip.compress((tmp_path / "a.nii").read_bytes(), compresslevel=0))
    content[2000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(content)
    with pytest.raises(InputError, match="CRC check failed"):
        read_channels(tmp_path / "a.nii.gz")


def test_the_micro_sign_is_no_metre(tmp_path):
    write_nrrd(tmp_path / "a.nrrd", IMAGE, **{"space units": ["um"] * 3})
    content = (tmp_path / "a.nrrd").read_bytes()
    (tmp_path / "a.nrrd").write_bytes(content.replace(b'"um"', '"\u00b5m"'.encode()))
    spacing = read_channels(tmp_path / "a.nrrd")[0].grid.spacing
    assert spacing == pytest.approx([0.0007, 0.0008, 0.002])


@pytest.mark.parametrize("form", ["sform", "qform"])
@pytest.mark.parametrize("shift", [3.5, 1.2])
def test_a_mask_with_either_matrix_stays_on_its_object(tmp_path, form, shift):
    qform = AFFINE.copy()
    qform[0, 3] += shift
    write_nifti(tmp_path / "a.nii", IMAGE, qform=qform)
    mirror = np.diag([-1.0, 1, 1, 1])
    mirror[0, 3] = MASK.shape[2] - 1
    stated = (qform if form == "qform" else AFFINE) @ mirror
    write_nrrd(tmp_path / "a_mask.nrrd", MASK[..., ::-1], stated)
    np.testing.assert_array_equal(read(tmp_path)[1], MASK)


def test_a_mask_that_lost_its_scans_unit_stays_on_its_object(tmp_path):
    image = nibabel.Nifti1Image(IMAGE.T, AFFINE)
    image.header.set_xyzt_units("micron")
    image.to_filename(tmp_path / "a.nii")
    nibabel.Nifti1Image(MASK.T, AFFINE).to_filename(tmp_path / "a_mask.nii")
    np.testing.assert_array_equal(read(tmp_path)[1], MASK)


def test_nan_in_nifti_is_reported(tmp_path):
    write_nifti(tmp_path / "scans/a.nii", np.where(MASK, np.nan, 1))
    with pytest.raises(InputError, match=r"a: .*NaN"):
        volumes.prepare(tmp_path / "scans", None, tmp_path / "store", healthy=["a"])


def test_a_sheared_scan_is_stored_square_and_its_mask_goes_back(tmp_path):
    sheared = AFFINE.copy()
    sheared[1, 2] = 0.8
    write_nifti(tmp_path / "scans/a.nii", IMAGE, sheared)
    write_nifti(tmp_path / "scans/a_mask.nii", MASK, sheared)
    scan = volumes.prepare(tmp_path / "scans", None, tmp_path / "s", normalisation="none").open("a")
    labels = next(iter(scan.labels.values())).to_array()[0]
    np.testing.assert_allclose(scan.grid.direction, np.eye(3).ravel(), atol=1e-6)
    np.testing.assert_allclose(scan.image().to_array()[0], 1000.0 * labels, atol=0.1)
    centre = scan.grid.to_world(np.argwhere(labels).mean(axis=0))
    np.testing.assert_allclose(centre, (sheared @ [14, 15.5, 8, 1])[:3], atol=1e-4)
    export_mask(labels, scan, tmp_path / "back.nii.gz")
    back = nibabel.load(tmp_path / "back.nii.gz")
    np.testing.assert_allclose(back.affine, RAS @ sheared, atol=1e-5)
    np.testing.assert_array_equal(back.get_fdata().T, MASK)


def segments(*listed):
    return {
        f"Segment{number}_{field}": str(value)
        for number, segment in enumerate(listed)
        for field, value in zip(("Name", "LabelValue", "Layer"), segment)
    }


@pytest.mark.parametrize(
    "fields", [segments(("Tumour", 1, 0), ("liver", 1, 1)), segments(["tumour"], ["Liver"])]
)
def test_slicers_segments_are_told_apart_by_name_in_any_layer(tmp_path, fields):
    liver = np.zeros_like(MASK)
    liver[5:12, 10:20, 10:20] = 1
    for name in "ab":
        write_nifti(tmp_path / f"scans/{name}.nii", IMAGE)
    # Slicer crops to the segments.
    cropped = AFFINE @ np.block([[np.eye(3), np.full((3, 1), 4)], [np.eye(4)[3:]]])
    layers = np.stack([MASK, liver])[:, 4:, 4:, 4:]
    write_nrrd(tmp_path / "masks/a.seg.nrrd", layers, cropped, layers=True, **fields)
    write_nrrd(tmp_path / "masks/b.seg.nrrd", liver, **segments(("liver", 1, 0)))
    scan, labels, names = read(tmp_path / "scans", tmp_path / "masks")
    assert {label: name.lower() for label, name in names.items()} == {1: "liver", 2: "tumour"}
    np.testing.assert_array_equal(labels, liver + MASK)
    assert "umour takes 36 voxels from" in scan.notes[0]


@pytest.mark.parametrize("name", ["a.seg.nrrd", "a_label.seg.nrrd"])
def test_segments_keep_numbers_that_all_files_agree_on(tmp_path, name):
    write_nifti(tmp_path / "a.nii", IMAGE)
    write_nrrd(tmp_path / name, 5 * MASK, **segments(("z", 2, 0), ("a", 5, 0)))
    _, labels, names = read(tmp_path)
    assert (names, labels.max()) == ({2: "z", 5: "a"}, 5)


@given(st.lists(st.integers(0, 2**16), min_size=1, max_size=4, unique=True))
def test_the_smallest_structure_at_each_voxel_wins(tmp_path_factory, seeds):
    root = tmp_path_factory.mktemp("case")
    masks = [np.random.default_rng(seed).random((3, 4, 5)) < 0.5 for seed in seeds]
    write_nifti(root / "ct.nii", volume_of("i2")[:3, :4, :5])
    for number, mask in enumerate(masks):
        write_nifti(root / f"segmentations/part_{number}.nii", 255 * mask.astype("u1"))
    expected = np.zeros((3, 4, 5))
    for number in sorted(range(len(masks)), key=lambda number: -masks[number].sum()):
        expected[masks[number]] = number + 1
    np.testing.assert_array_equal(read(root)[1], expected)
