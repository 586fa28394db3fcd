"""Results are in their inputs' formats, and new pictures need only the saved plan."""

import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile
import zarr

from patchmill.datasets import microscopy
from patchmill.readers.stacks import File, StackReader
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.store import Store
from patchmill.validation import export_mask, predict_all
from patchmill.validation.writing import arrays
from tests.datasets.files import write_picture
from tests.samples import configure
from tests.support import boxes_scan, store_of
from tests.validation.support import picture

MICROMETRES = [2, 0.5, 0.25]


def write_zarr(path, values, version):
    names = list("czyx")
    about = {"element_size_um": MICROMETRES} | (
        {"_ARRAY_DIMENSIONS": names} if version == 2 else {}
    )
    named = {"dimension_names": names} if version == 3 else {}
    zarr.create_array(path, data=values, zarr_format=version, attributes=about, **named)


def write_ome_zarr(path, values, version):
    axes = [{"name": "c", "type": "channel"}]
    axes += [{"name": axis, "type": "space", "unit": "micrometer"} for axis in "zyx"]
    scale = [{"type": "scale", "scale": [1, *MICROMETRES]}]
    levels = [{"path": "s0", "coordinateTransformations": scale}]
    about = {"multiscales": [{"axes": axes, "datasets": levels}]}
    about = about if version == 2 else {"ome": about}
    zarr.create_group(path, zarr_format=version, attributes=about).create_array("s0", data=values)


def write_hdf5(path, values, _):
    with pytest.importorskip("h5py").File(path, "w") as file:
        file["raw"] = values
        file["raw"].attrs["element_size_um"] = MICROMETRES
        for dimension, axis in zip(file["raw"].dims, "czyx"):
            dimension.label = axis


def write_tiff(path, values, _):
    sizes = {f"PhysicalSize{axis}": size for axis, size in zip("ZYX", MICROMETRES)}
    tifffile.imwrite(
        path, values, ome=True, photometric="minisblack", metadata={"axes": "CZYX", **sizes}
    )


@pytest.mark.parametrize("channels", [1, 2])
@pytest.mark.parametrize(
    ("name", "write", "version"),
    [
        ("a.zarr", write_zarr, 2),
        ("a.zarr", write_zarr, 3),
        ("a.zarr", write_ome_zarr, 2),
        ("a.zarr", write_ome_zarr, 3),
        ("a.h5", write_hdf5, None),
        ("a.tif", write_tiff, "strips"),
        ("a.tif", write_tiff, "tiles"),
    ],
)
def test_stacks_keep_format_axes_and_units(tmp_path, monkeypatch, name, write, version, channels):
    if version == "tiles":
        monkeypatch.setattr(arrays, "_MOST_PIXELS_IN_STRIPS", 0)
        monkeypatch.setattr(arrays, "_TIFF_TILE", 16)
    values = np.random.default_rng(0).integers(9000, size=(channels, 5, 18, 11), dtype=np.uint16)
    (tmp_path / "images").mkdir()
    write(tmp_path / "images" / name, values, version)
    cf = microscopy.Config(data_dir=tmp_path, workflow="denoising", patch_size=(4, 12, 12))
    patients = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
    for blend in ("gaussian", "uniform"):  # the second replaces the first
        files = predict_all(patients, lambda c: c["data"].repeat(2, 4), tmp_path / "o", blend=blend)
    assert (
        list((tmp_path / "o/images").iterdir()) == [files[name]] == [tmp_path / "o/images" / name]
    )

    (sample,) = StackReader(3).samples(File(files[name])).values()
    np.testing.assert_array_equal(sample.volume.to_array(), values.repeat(2, axis=3), strict=True)
    assert sample.spacing == pytest.approx((0.002, 0.0005, 0.000125))
    if name == "a.zarr":
        saved = zarr.open(files[name])
        assert saved.metadata.zarr_format == version
        assert isinstance(saved, zarr.Group) == (write is write_ome_zarr)


def stack_patients(root, dim, **settings):
    options = {"workflow": "denoising", "patch_size": (4, 12, 12)[-dim:]} | settings
    cf = microscopy.Config(data_dir=root, **options)
    return microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf, labelled=False))


@pytest.mark.parametrize(
    ("name", "write", "version"),
    [("a.zarr", write_ome_zarr, 3), ("a.h5", write_hdf5, None), ("a.tif", write_tiff, None)],
)
def test_a_stack_that_is_predicted_by_slices_is_one_file(tmp_path, name, write, version):
    values = np.random.default_rng(0).integers(9000, size=(2, 5, 18, 11), dtype=np.uint16)
    (tmp_path / "images").mkdir()
    write(tmp_path / "images" / name, values, version)
    files = predict_all(stack_patients(tmp_path, 2), lambda c: c["data"], tmp_path / "o")
    (path,) = (tmp_path / "o/images").iterdir()
    assert files == {f"{name} z={z}": tmp_path / "o/images" / name for z in range(5)}
    (sample,) = StackReader(3).samples(File(path)).values()
    np.testing.assert_array_equal(sample.volume.to_array(), values, strict=True)
    assert sample.spacing == pytest.approx((0.002, 0.0005, 0.00025))


@pytest.mark.parametrize(
    ("name", "axes", "dim"),
    [
        ("a.npy", "TCZYX", 3),
        ("a.npy", "CZTYX", 2),
        ("a.npy", "XYZTC", 2),
        ("a.tif", "TZCYX", 2),
        ("a.tif", "TYX", 2),
        ("a.zarr", "TCZYX", 3),
        ("tiled.tif", "TZYX", 3),
    ],
)
def test_time_points_are_one_file_in_its_own_order(tmp_path, monkeypatch, name, axes, dim):
    if name == "tiled.tif":
        monkeypatch.setattr(arrays, "_MOST_PIXELS_IN_STRIPS", 0)
    shape = [{"T": 3, "C": 2, "Z": 4, "Y": 9, "X": 7}[axis] for axis in axes]
    values = np.random.default_rng(0).integers(200, size=shape, dtype=np.uint8)
    write, read = {
        ".npy": (np.save, np.load),
        ".tif": (partial(tifffile.imwrite, photometric="minisblack"), tifffile.imread),
        ".zarr": (lambda path, data: zarr.create_array(path, data=data), zarr.load),
    }[Path(name).suffix]
    (tmp_path / "images").mkdir()
    write(tmp_path / "images" / name, values)
    predict_all(stack_patients(tmp_path, dim, axes=axes), lambda c: c["data"], tmp_path / "o")
    np.testing.assert_array_equal(read(tmp_path / "o/images" / name), values, strict=True)


def test_a_stack_is_resumed_whole_and_a_part_of_one_is_saved_by_slices(tmp_path):
    mask, seen = np.random.default_rng(0).integers(2, size=(3, 8, 8), dtype=np.uint8), []
    (tmp_path / "images").mkdir()
    for name in "ab":
        np.save(tmp_path / f"images/{name}.npy", mask)
    settings = {"workflow": "semantic", "axes": "ZYX", "normalisation": "none"}
    patients = stack_patients(tmp_path, 2, **settings)

    def predict(chunk):
        seen.append(chunk["pid"][0][0])
        if len(seen) == 6:
            raise KeyboardInterrupt
        return chunk["data"]

    with pytest.raises(KeyboardInterrupt):
        predict_all(patients, predict, tmp_path / "o")
    for _ in range(2):
        predict_all(patients, predict, tmp_path / "o")
    assert "".join(seen) == "aaabbb" + "bbb"
    np.testing.assert_array_equal(np.load(tmp_path / "o/masks/b.npy"), mask)

    part = microscopy.PatientBatchIterator(patients.cf, patients.dataset.subset(["a.npy z=1"]))
    (path,) = predict_all(part, predict, tmp_path / "part").values()
    np.testing.assert_array_equal(np.load(path), mask[1])


@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd"])
def test_a_cropped_and_transposed_scan_goes_back_into_its_file(tmp_path, suffix):
    scan = boxes_scan((5, 6, 4), [])
    scan.grid = Grid((6, 5, 4), origin=(3, 1, 8), direction=(0, 0, 1, 1, 0, 0, 0, -1, 0))
    scan.original_grid = Grid((9, 10, 11))
    labels = np.random.default_rng(0).integers(1, 300, (5, 6, 4), dtype=np.uint16)
    export_mask(
        labels, Store(store_of(tmp_path / "s", {"a": scan})).open("a"), tmp_path / f"a{suffix}"
    )
    expected = np.zeros((11, 10, 9), np.uint16)
    expected[8:3:-1, 1:7, 3:7] = labels
    saved = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / f"a{suffix}"))
    np.testing.assert_array_equal(saved, expected, strict=True)


def trained(root, **settings):
    """The settings for `root/new`, once training has run and its files are gone."""
    folders = {"data_dir": root / "data", "test_data_dir": root / "new", "exp_dir": root / "run"}
    cf = microscopy.Config(patch_size=(16, 16), n_workers=0, **folders, **settings)
    generators = microscopy.get_train_generators(cf)
    shutil.rmtree(root / "data")
    return cf, generators


def test_new_pictures_get_the_trainings_channels_and_statistics(tmp_path):
    grey = np.random.default_rng(0).integers(200, size=(16, 16), dtype=np.uint8)
    for n in range(4):
        write_picture(tmp_path / f"data/images/{n}.png", np.dstack([grey, grey, grey + n]))
        write_picture(tmp_path / f"data/masks/{n}.png", grey // 100)
    write_picture(tmp_path / "new/a.png", grey // 2)
    cf, generators = trained(tmp_path, normalisation="zscore", application_mode="dataset")
    scaling = generators["val_patient"].dataset.statistics["data"]
    (batch,) = microscopy.get_test_generator(cf)["test"]
    np.testing.assert_allclose(scaling.restore(batch["data"][0]), [grey // 2] * 3, atol=1e-3)

    with pytest.raises(InputError, match="training had normalisation='zscore', not 'div'"):
        microscopy.get_test_generator(cf.replace(normalisation="div"))


def test_colours_are_refused_by_a_grey_training(inputs, tmp_path):
    write_picture(tmp_path / "a.png", np.full((20, 20, 3), 9, np.uint8))
    _, cf = configure("microscopy", inputs, test_data_dir=tmp_path)
    assert next(microscopy.get_test_generator(cf)["test"])["data"].shape[1] == 1
    shutil.copy(inputs / "photos/0.bmp", tmp_path)
    with pytest.raises(InputError, match=r"0\.bmp has 3 channels, but the training data had 1"):
        microscopy.get_test_generator(cf)


def test_new_pictures_get_the_trainings_class_names(inputs, tmp_path):
    shutil.copytree(inputs / "classes", tmp_path / "data")
    shutil.copytree(inputs / "classes/a", tmp_path / "new")
    cf, _ = trained(tmp_path, workflow="classification")
    patients = microscopy.get_test_generator(cf)["test"]
    predict_all(patients, lambda chunk: np.array([[0.1, 0.9]]), tmp_path / "out")
    assert set(pd.read_csv(tmp_path / "out/labels.csv")["predicted_name"]) == {"b"}


@pytest.mark.parametrize("normalisation", ["robust", "div"])
def test_new_pictures_are_restored_in_the_trainings_units(tmp_path, normalisation):
    image = np.random.default_rng(0).integers(200, size=(16, 16), dtype=np.uint8)
    for name in ("data/images/0.png", "data/images/1.png", "new/a.png"):
        write_picture(tmp_path / name, image)
    for n in range(2):
        write_picture(tmp_path / f"data/masks/{n}.png", image * np.uint16(257))
    cf, _ = trained(tmp_path, workflow="image_to_image", normalisation=normalisation)
    patients = microscopy.get_test_generator(cf)["test"]
    saved = picture(predict_all(patients, lambda chunk: chunk["data"], tmp_path / "out")["a.png"])
    np.testing.assert_array_equal(saved, image * np.uint16(257), strict=True)
