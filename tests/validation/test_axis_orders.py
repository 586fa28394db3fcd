"""Masks are read, and results saved, in the order of their images' axes."""

import numpy as np
import pytest
import tifffile
import zarr

from patchmill.datasets import microscopy
from patchmill.validation import predict_all, score, validate
from patchmill.validation.writing import arrays
from tests.datasets.files import write_picture
from tests.validation.support import picture

WRITERS = {
    ".npy": np.save,
    ".png": write_picture,
    ".tif": lambda path, values: tifffile.imwrite(path, values, photometric="minisblack"),
    ".zarr": lambda path, values: zarr.create_array(path, data=values),
}
READERS = {
    ".npy": np.load,
    ".png": picture,
    ".tif": tifffile.imread,
    ".zarr": lambda path: zarr.open(path)[:],
}


def patients_in(root, suffix, image, mask, axes, **settings):
    for folder, values in (("images", image), ("masks", mask)):
        (root / folder).mkdir()
        WRITERS[suffix](root / folder / f"a{suffix}", values)
    size = (8,) * len(axes.replace("C", ""))
    cf = microscopy.Config(data_dir=root, axes=axes, patch_size=size, **settings)
    return microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))


@pytest.mark.parametrize(
    ("suffix", "axes", "shape"),
    [
        (".npy", "XY", (9, 9)),
        (".png", "XY", (9, 12)),
        (".tif", "XY", (9, 9)),
        (".npy", "XYZ", (9, 10, 9)),
        (".tif", "XYZ", (9, 10, 9)),
        (".zarr", "YZX", (9, 10, 11)),
        (".npy", "XCY", (9, 9)),
    ],
)
def test_masks_follow_their_images_there_and_back(tmp_path, suffix, axes, shape):
    mask = np.zeros(shape, np.uint8)
    mask[1:3, 2:8] = 1
    image = np.stack([mask, mask], axes.index("C")) if "C" in axes else mask
    patients = patients_in(tmp_path, suffix, image, mask, axes, normalisation="none")
    result = validate(patients, lambda chunk: chunk["data"][:, :1], resamples=0, tolerance=None)
    assert result.metrics["mean_dice"] == 1
    (path,) = predict_all(patients, lambda chunk: chunk["data"][:, :1], tmp_path / "o").values()
    np.testing.assert_array_equal(READERS[suffix](path), mask)
    assert score(tmp_path / "masks", path.parent, resamples=0).metrics["mean_dice"] == 1


def test_mask_axes_overrule_the_images(tmp_path):
    mask = np.triu(np.ones((9, 9), np.uint8))
    patients = patients_in(tmp_path, ".npy", mask.T.copy(), mask, "XY", mask_axes="YX")
    np.testing.assert_array_equal(patients.case("a.npy")["seg"][0], mask)


@pytest.mark.parametrize("axes", ["YXC", "CXY", "ZCYX", "XYZC"])
@pytest.mark.parametrize("kind", [".npy", ".zarr", ".tif", "tiles"])
def test_channels_stay_in_their_place(tmp_path, monkeypatch, kind, axes):
    suffix = ".tif" if kind == "tiles" else kind
    if kind == "tiles":
        monkeypatch.setattr(arrays, "_MOST_PIXELS_IN_STRIPS", 0)
        monkeypatch.setattr(arrays, "_TIFF_TILE", 16)
    shape = [{"C": 2, "Z": 5, "Y": 18, "X": 9}[axis] for axis in axes]
    image = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    settings = {"workflow": "image_to_image", "resolution": (2, 1, 0.5)[-len(axes) + 1 :]}
    patients = patients_in(tmp_path, suffix, image, image, axes, **settings)
    (path,) = predict_all(patients, lambda chunk: chunk["target"], tmp_path / "o").values()
    np.testing.assert_array_equal(READERS[suffix](path), image, strict=True)
