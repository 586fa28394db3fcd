import json
import warnings

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from typer.testing import CliRunner

from patchmill.cli import app
from patchmill.utils.errors import InputError
from patchmill.validation import instance_table, mask_table, score
from tests.datasets.files import write_image, write_picture


def blobs(rng, shape, classes):
    fields = ndimage.gaussian_filter(rng.normal(size=(classes + 1, *shape)), [0] + [2] * len(shape))
    return fields.argmax(axis=0)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("case", ["near", "unrelated", "far speck", "far halves"])
@pytest.mark.parametrize(
    ("shape", "spacing"), [((18, 30, 26), (2.5, 0.7, 1.0)), ((50, 41), (1.0, 0.4))]
)
def test_surface_metrics_agree_with_monai(shape, spacing, case):
    metrics, torch = pytest.importorskip("monai.metrics"), pytest.importorskip("torch")
    rng = np.random.default_rng(0)
    truth = blobs(rng, shape, 3)
    predicted = blobs(rng, shape, 3) if case == "unrelated" else np.roll(truth, 2, axis=1)
    if case == "far speck":
        truth[8:], predicted[8:], predicted[-1, -1] = 0, 0, 2
    if case == "far halves":
        truth[:, 10:], predicted[:, :20] = 0, 0
    ours = mask_table(predicted.T, truth.T, spacing=spacing[::-1], tolerance=1.4)

    pair = [torch.tensor(np.equal.outer(range(4), labels)[None]) for labels in (predicted, truth)]
    expected = {
        "dice": metrics.compute_dice(*pair, include_background=False),
        "hd95": metrics.compute_hausdorff_distance(*pair, percentile=95, spacing=spacing),
        "nsd": metrics.compute_surface_dice(*pair, [1.4] * 3, spacing=spacing),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(ours[name], values[0], rtol=1e-5)


def test_empty_masks_are_scored_as_the_manual_says():
    predicted, truth = np.zeros((2, 3, 4), int)
    predicted[0, 0], truth[1, 1] = 1, 2
    table = mask_table(predicted, truth, [1, 2, 3], spacing=(2, 2))
    np.testing.assert_array_equal(
        table[["dice", "hd95", "nsd"]], [[0, 10, 0], [0, 10, 0], [np.nan] * 3]
    )


@given(seed=st.integers(0, 999))
def test_ignored_voxels_count_neither_way(seed):
    rng = np.random.default_rng(seed)
    truth = blobs(rng, (24, 20), 3) - 1
    predicted = np.where(truth < 0, rng.integers(4, size=truth.shape), truth)
    assert (mask_table(predicted, truth)[["dice", "hd95", "nsd"]] == [1, 0, 1]).all(axis=None)
    counts = instance_table(predicted, truth)
    assert not counts[["misses", "false_alarms"]].any(axis=None)


@given(seed=st.integers(0, 999), iou=st.sampled_from([0.1, 0.3, 0.5, 0.75]))
def test_instances_are_matched_as_by_the_best_assignment(seed, iou):
    """StarDist's rule: among all assignments, one with most pairs at or above the threshold."""
    rng = np.random.default_rng(seed)
    truth = ndimage.label(blobs(rng, (40, 40), 2) == 1)[0]
    predicted = 1000 * ndimage.label(np.roll(truth, 1, 0) * (blobs(rng, (40, 40), 5) > 0))[0]
    found, wanted = ([x == n for n in np.unique(x)[1:]] for x in (predicted, truth))
    fits = np.array([[(a & b).sum() / (a | b).sum() >= iou for b in wanted] for a in found])
    hits = fits[linear_sum_assignment(fits, maximize=True)].sum()
    row = instance_table(predicted, truth, [iou]).iloc[0]
    assert row.tolist() == [iou, hits, len(wanted) - hits, len(found) - hits]


@pytest.mark.thorough
@pytest.mark.parametrize("shape", [(60, 60), (20, 24, 24)])
def test_instances_agree_with_stardist(monkeypatch, shape):
    monkeypatch.setattr("warnings.formatwarning", warnings.formatwarning)  # its import sets this
    matching = pytest.importorskip("stardist.matching").matching
    for seed in range(10):
        rng = np.random.default_rng(seed)
        centres, voxels = rng.uniform(0, shape, (30, len(shape))), np.argwhere(np.ones(shape))
        masks = []
        for points in (centres[5:] + rng.normal(0, 1, centres[5:].shape), centres[:-3]):
            distances, nearest = KDTree(points).query(voxels)
            masks.append((3 * (nearest + 1) * (distances < 6)).reshape(shape))
        for iou, *counts in instance_table(*masks, [0.1, 0.3, 0.5, 0.7, 0.9]).to_numpy():
            theirs = matching(masks[1], masks[0], thresh=iou)
            assert counts == [theirs.tp, theirs.fn, theirs.fp]


def test_the_command_scores_scans_in_millimetres_by_their_headers(tmp_path):
    truth = np.zeros((12, 10, 10), np.uint8)
    truth[2:5, 2:8, 2:8], truth[11] = 1, 9
    write_image(tmp_path / "truth/a.nii.gz", truth)
    write_image(tmp_path / "truth/b.nii.gz", truth * 0)
    # One slice of 2 mm too far, and saved upside down.
    upside_down = {"origin": (5, -7, 33), "direction": (1, 0, 0, 0, 1, 0, 0, 0, -1)}
    shifted = np.roll(truth == 1, 1, axis=0).astype(np.float32)
    write_image(tmp_path / "found/a_seg.mha", shifted[::-1], **upside_down)
    write_image(tmp_path / "found/b.nii", truth * 0)
    folders = {"--truth": "truth", "--predictions": "found", "--out": "out"}
    arguments = [f"{option}={tmp_path / name}" for option, name in folders.items()]
    run = CliRunner().invoke(app, ["score", *arguments, "--tolerance=2", "--ignore=9"])
    assert run.exit_code == 0, run.exception
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    found = [metrics[name] for name in ("mean_dice", "mean_hd95", "mean_nsd", "scans")]
    assert found == pytest.approx([2 / 3, 2, 1, 2])


def test_pictures_are_scored_whatever_they_write_for_true(tmp_path):
    mask = np.pad(np.ones((4, 4), np.uint8), 3)
    for name, truth, found in [("a", 255 * mask, mask), ("b", 0 * mask, mask)]:
        write_picture(tmp_path / f"truth/{name}.png", truth)
        write_picture(tmp_path / f"found/{name}.tif", found)
    assert score(tmp_path / "truth", tmp_path / "found").metrics["dice"] == {"foreground": 0.5}

    (tmp_path / "found/b.tif").unlink()
    with pytest.raises(InputError, match=r"b\.png has no prediction"):
        score(tmp_path / "truth", tmp_path / "found")
    assert score(tmp_path / "truth", tmp_path / "found", partial=True).metrics["mean_dice"] == 1
    write_picture(tmp_path / "found/b.tif", mask[1:])
    with pytest.raises(InputError, match=r"b\.tif holds 1 of \(9, 10\)"):
        score(tmp_path / "truth", tmp_path / "found")


def test_stacks_of_instances_get_f1_and_ap(tmp_path):
    truth, found = np.zeros((2, 5, 10, 30), np.uint16)
    truth[:, :, :10], truth[:, :, 20:] = 300, 5
    found[:, :, :7], found[:, :, 12:15], found[:, :, 20:] = 1, 2, 3
    for name, labels in (("truth", truth), ("found", found)):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", labels)
    metrics = score(tmp_path / "truth", tmp_path / "found", instances=True).metrics
    # An IoU of 0.7 passes five of the ten thresholds.
    assert [metrics["instance_f1"], metrics["instance_ap"]] == pytest.approx([0.8, 11 / 24])
