import numpy as np
import pytest
import SimpleITK as sitk

from patchmill.datasets import volumes
from patchmill.utils.grid import Grid
from patchmill.validation import score, validate
from tests.datasets.files import write_image
from tests.support import boxes_scan, store_of
from tests.validation.support import patients_of, true_masks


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


def test_masks_are_scored_as_they_are_saved(tmp_path):
    z, y, x = np.indices((20, 24, 28))
    mask = ((abs(y - 0.3 * x - 8) < 1.1) & (abs(z - 10) < 6)).astype(np.uint8)
    mask[2:9, 18:23, 3:12] = 2
    header = {"spacing": (0.8, 1, 1.2), "direction": (0, -1, 0, 1, 0, 0, 0, 0, -1)}
    for folder in ("images", "labels"):
        write_image(tmp_path / folder / "a.nii", mask, **header)
    store = volumes.prepare(
        tmp_path / "images", tmp_path / "labels", tmp_path / "s", spacing=(2.5,) * 3, n_workers=0
    )
    result = validate(patients_of(store.root), true_masks, tmp_path / "out", resamples=0)

    saved = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "out/masks/a.nii.gz"))
    pairs = [(saved == label, mask == label) for label in (1, 2)]
    dice = np.mean([2 * (a & b).sum() / (a.sum() + b.sum()) for a, b in pairs])
    assert result.metrics["mean_dice"] == pytest.approx(dice)
    assert dice < 0.9
    scored = score(tmp_path / "labels", tmp_path / "out/masks", resamples=0).metrics
    for name in ("mean_dice", "mean_hd95", "mean_nsd"):
        assert result.metrics[name] == pytest.approx(scored[name])


def test_a_store_without_its_original_masks_says_so(tmp_path, caplog):
    scan = boxes_scan((8, 8, 4), [(1, np.s_[2:6, 2:6, 1:3])])
    scan.original_grid = Grid((16, 16, 8), (0.5, 0.5, 0.5))
    result = validate(patients_of(store_of(tmp_path, {"a": scan})), true_masks, resamples=0)
    assert result.tables["dice"][["dice", "on_original_grid"]].to_numpy().tolist() == [[1, False]]
    assert "lacks the original masks of a" in caplog.text
