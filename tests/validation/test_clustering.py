import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchmill.utils.boxes import box_iou, from_corners
from patchmill.validation import (
    boxes_from_segmentation,
    dice_table,
    merge_slices,
    non_max_suppression,
    weighted_box_clustering,
)
from patchmill.validation.tables import box_table, boxes_in


def test_a_cluster_is_averaged_and_silent_views_count_against_it():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 5], [0, 0, 10, 10], [50, 50, 60, 60]])
    table = box_table(boxes, [1, 1, 2, 1], [0.9, 0.6, 0.3, 0.2], np.array([[1.0], [4], [0], [0]]))
    merged = weighted_box_clustering(table.assign(view=[0, 1, 0, 0]), views=3)
    weights = np.array([1 * 100, 0.5 * 50])
    shares = weights * [0.9, 0.6] / (weights @ [0.9, 0.6])
    assert merged["score"].tolist() == pytest.approx(
        [weights @ [0.9, 0.6] / (1.5 * weights.sum()), 0.1, 0.2 / 3]
    )
    assert merged.loc[0, ["x2", "regression_1"]].tolist() == pytest.approx(
        [shares @ [10, 5], shares @ [1, 4]]
    )


def test_only_tiles_that_cover_a_box_count_and_central_ones_weigh_more():
    tiles = np.array([[0, 40, 0, 40], [20, 60, 0, 40]])
    boxes = np.array([[4, 18, 8, 22], [24, 2, 28, 6], [22, 18, 26, 22], [22, 18, 26, 22]])
    table = box_table(boxes, 1, [0.8, 0.6, 1, 0]).assign(tile=[0, 0, 0, 1])
    scores = weighted_box_clustering(table, tiles).sort_values(["y1", "x1"])["score"].tolist()
    assert (scores[0], scores[2]) == pytest.approx((0.8, 0.3))
    assert 0.5 < scores[1] < 0.6


@given(seed=st.integers(0, 999))
def test_suppression_equals_the_plain_algorithm(seed):
    rng = np.random.default_rng(seed)
    lower = rng.uniform(0, 60, (300, 3))
    boxes = from_corners(lower, lower + rng.lognormal(2, 0.7, (300, 3)))
    classes, scores, kept = rng.integers(1, 3, 300), rng.random(300), []
    clashes = (box_iou(boxes, boxes) > 0.1) & np.equal.outer(classes, classes)
    for index in np.argsort(-scores):
        if not clashes[index, kept].any():
            kept.append(index)
    np.testing.assert_array_equal(
        boxes_in(non_max_suppression(box_table(boxes, classes, scores))), boxes[kept]
    )


def test_slices_merge_on_unbroken_runs_only():
    boxes = [
        [0, 0, 9, 9, 1, 2],
        [1, 1, 10, 10, 2, 3],
        [4, 4, 5, 5, 3, 4],
        [0, 0, 9, 9, 5, 6],
        [20, 0, 29, 9, 2, 3],
    ]
    merged = merge_slices(box_table(np.array(boxes), 1, [0.5, 0.9, 0.4, 0.8, 0.7]))
    assert boxes_in(merged).tolist() == [[0, 0, 10, 10, 1, 4], boxes[3], boxes[4]]
    assert merged["score"].tolist() == [0.9, 0.8, 0.7]


@pytest.mark.parametrize(
    ("weak", "expected"),
    [
        ([0, 0, 50, 50], [[10, 10, 20, 20, 20, 24], [0, 0, 50, 50, 24, 25]]),
        ([0, 0, 30, 30], [[10, 10, 20, 20, 20, 25]]),
    ],
)
def test_a_weak_box_does_not_widen_a_confident_one(weak, expected):
    boxes = np.array([*([10, 10, 20, 20, z, z + 1] for z in range(20, 24)), [*weak, 24, 25]])
    assert boxes_in(merge_slices(box_table(boxes, 1, [0.95] * 4 + [0.02]))).tolist() == expected


@pytest.mark.parametrize(("scores", "count"), [([0.9, 0.5, 0.5], 2), ([0.9, 0.89, 0.88], 1)])
def test_only_boxes_as_good_as_the_best_may_lead_away_from_it(scores, count):
    boxes = np.array([[0, 6 * z, 10, 6 * z + 10, z, z + 1] for z in range(3)])
    assert len(merge_slices(box_table(boxes, 1, scores))) == count


def test_components_are_scored_by_their_class():
    chances = np.zeros((3, 5, 9))
    chances[1, 2, 3:6], chances[2, 2, 6] = [0.6, 0.7, 0.9], 0.8
    chances[0] = 1 - chances.sum(axis=0)
    assert boxes_from_segmentation(chances).to_numpy().tolist() == [
        [1, 0.9, 2, 3, 3, 6, 0, 1],
        [2, 0.8, 2, 6, 3, 7, 0, 1],
    ]
    whole = boxes_from_segmentation(chances, score="median", components="foreground")
    np.testing.assert_allclose(whole.to_numpy(), [[1, 0.65, 2, 3, 3, 7, 0, 1]])


def test_dice_ignores_negative_truth_and_leaves_empty_cases_apart():
    table = dice_table(np.array([1, 1, 0, 1, 3]), np.array([1, 0, 1, -1, 0]), [1, 2, 3])
    np.testing.assert_array_equal(table["dice"], [0.5, np.nan, 0])
