"""Boxes from a table stay as they were given, and rotate as the ellipsoids within them."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from patchmill.datasets import detection, volumes
from patchmill.utils.boxes import BOX_COLUMNS, from_corners
from patchmill.utils.store.objects import paint_ellipsoids
from tests.datasets.files import write_image

OVERLAPPING = [
    [2, 4, 11, 16, 18, 5, 10],
    [1, 5, 5, 15, 15, 5, 10],
    [1, 20, 20, 25, 25, 2, 4],
    [2, 20, 20, 25, 25, 2, 4],
]


def prepare(root, image, rows, direction=None, **options):
    write_image(root / "i/a.nii", image.transpose(2, 0, 1), (1, 1, 1), direction=direction)
    pd.DataFrame(rows, columns=["class", *BOX_COLUMNS]).assign(pid="a").to_csv(
        root / "t.csv", index=False
    )
    return volumes.prepare(root / "i", None, root / "s", root / "t.csv", **options)


def listed(classes, boxes):
    return np.column_stack([classes, boxes]).tolist()


def test_overlapping_and_equal_boxes_reach_every_kind_of_batch(tmp_path):
    store = prepare(tmp_path, np.zeros((32, 32, 12)), OVERLAPPING)
    assert store.objects[["class", *BOX_COLUMNS]].to_numpy().tolist() == OVERLAPPING
    cf = volumes.Config(data_dir=store.root, patch_size=(32, 32, 12), do_aug=False, n_workers=0)
    batch = next(detection.training_batches(volumes.Dataset(cf.replace(roi_masks=True))))
    assert listed(batch["class_targets"][0], batch["bb_target"][0]) == OVERLAPPING
    assert batch["roi_masks"][0].sum(axis=(1, 2, 3, 4)).tolist() == [420, 500, 50, 50]
    assert batch["roi_counts"].tolist() == [16, 16]

    cf = cf.replace(patch_size=(32, 32))
    patient = next(volumes.PatientBatchIterator(cf, volumes.Dataset(cf)))
    for prefix, suffix in (("", ""), ("patient_", "_2d")):
        classes, boxes = (patient[prefix + key + suffix] for key in ("class_targets", "bb_target"))
        for z in range(12):
            expected = [row[:5] for row in OVERLAPPING if row[5] <= z < row[6]]
            assert listed(classes[z], boxes[z]) == expected


def test_boxes_follow_a_reorientation_and_a_new_spacing(tmp_path):
    flipped = (-1, 0, 0, 0, 1, 0, 0, 0, 1)
    store = prepare(tmp_path, np.zeros((32, 32, 12)), OVERLAPPING, flipped, spacing=(0.5, 1, 12))
    expected = [
        [c, 2 * y1, 32 - x2, 2 * y2, 32 - x1, 0, 1] for c, y1, x1, y2, x2, *_ in OVERLAPPING
    ]
    assert store.objects[["class", *BOX_COLUMNS]].to_numpy().tolist() == expected


@pytest.mark.parametrize("warp", [{}, {"angle_z": (-3, 3), "angle_x": (-3, 3)}])
def test_augmented_boxes_fit_the_ball_that_they_show(tmp_path, warp):
    ball = sum((axis - 23.5) ** 2 for axis in np.ogrid[:48, :48, :48]) <= 100
    store = prepare(tmp_path, ball * 1.0, [[1, 14, 14, 34, 34, 14, 34]], normalisation="none")
    cf = volumes.Config(data_dir=store.root, patch_size=48, n_workers=0, da_kwargs=warp)
    for batch in itertools.islice(detection.training_batches(volumes.Dataset(cf)), 2):
        for image, boxes in zip(batch["data"], batch["bb_target"], strict=True):
            inside = np.argwhere(image[0] > 0.5)
            shown = from_corners(inside.min(axis=0), inside.max(axis=0) + 1)
            np.testing.assert_allclose(boxes, [shown], atol=1)


@given(st.tuples(*[st.integers(1, 21)] * 3))
def test_the_mask_of_a_box_is_round_and_reaches_all_its_faces(size):
    lower = np.array([1, 2, 3])
    mask = paint_ellipsoids(from_corners(lower, lower + size)[None], (24, 25, 26))
    inside = np.argwhere(mask.transpose(1, 2, 0))
    assert (inside.min(axis=0).tolist(), tuple(np.ptp(inside, axis=0) + 1)) == ([1, 2, 3], size)
    if min(size) > 12:
        assert len(inside) / np.prod(size) == pytest.approx(np.pi / 6, abs=0.04)


def test_each_reflection_of_a_given_box_has_a_box(tmp_path):
    store = prepare(tmp_path, np.zeros((20, 20, 8)), [[1, 6, 6, 14, 14, 2, 6]])
    warp = {"border_mode_data": "reflect", "do_rotation": False}
    cf = volumes.Config(data_dir=store.root, patch_size=(20, 70, 8), n_workers=0, da_kwargs=warp)
    batch = next(detection.training_batches(volumes.Dataset(cf)))
    pieces = [ndimage.label(seg[0], np.ones((3, 3, 3)))[1] for seg in batch["seg"]]
    assert min(pieces) > 2
    assert list(map(len, batch["bb_target"])) == list(map(len, batch["class_targets"])) == pieces


def test_a_sphere_keeps_its_size_when_thick_slices_are_resampled(tmp_path):
    write_image(tmp_path / "i/a.nii", np.zeros((12, 30, 30)), (1, 1, 3), (0, 0, 0))
    spheres = pd.DataFrame({"coord_z": np.arange(9, 12, 0.5), "coord_x": 15, "coord_y": 15})
    spheres.assign(pid="a", diameter_mm=8.2).to_csv(tmp_path / "t.csv", index=False)
    store = volumes.prepare(
        tmp_path / "i", None, tmp_path / "s", tmp_path / "t.csv", spacing=(1, 1, 1)
    )
    assert set(store.objects["z2"] - store.objects["z1"]) == {8, 9}
