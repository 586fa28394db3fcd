import numpy as np
import pytest

from patchmill.datasets import volumes
from tests.datasets.files import write_image


@pytest.mark.parametrize("is_healthy", [False, True])
def test_a_resampled_store_keeps_the_original_mask(tmp_path, is_healthy):
    mask = np.zeros((12, 16, 20), np.int16)
    if not is_healthy:
        # The speck is lost, since its neighbourhood has no free voxel.
        mask[:], mask[6, 8, 9], mask[:, :, 16:], mask[:3, :3] = 3, 2, 1, -1
    for folder in ("images", "labels"):
        write_image(tmp_path / folder / "a.nii", mask)
    store = volumes.prepare(
        tmp_path / "images", tmp_path / "labels", tmp_path / "store", spacing=(3, 3, 5), n_workers=0
    )
    scan = store.open("a")
    classes = np.array([0, *store.objects["class"], *scan.lost_classes["default"], -1])
    original = classes[scan.original_labels["default"].to_array()[0]]
    np.testing.assert_array_equal(original.transpose(2, 0, 1), mask)
    assert scan.lost_classes["default"] == ([] if is_healthy else [2])
