import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score, roc_curve

from patchmill import commands
from patchmill.datasets import toy
from patchmill.utils.boxes import BOX_COLUMNS, box_iou, convert_boxes, from_corners
from patchmill.utils.errors import InputError
from patchmill.validation import evaluate, mean_over_folds, read_predictions
from patchmill.validation.matching import match_by_overlap
from patchmill.validation.tables import box_table, boxes_in

PIDS = list("abcdefgh")


def random_tables(seed, dim):
    rng = np.random.default_rng(seed)
    lower = rng.uniform(0, 50, (40, dim))
    boxes = from_corners(lower, lower + rng.uniform(6, 15, (40, dim)))
    truth = box_table(boxes, rng.integers(1, 3, 40)).assign(pid=rng.choice(PIDS[:6], 40))
    picks = rng.integers(40, size=120)
    found = box_table(
        boxes[picks] + rng.uniform(-2.9, 2.9, (120, 2 * dim)),
        truth["class"][picks],
        rng.random(120),
    )
    return found.assign(
        pid=np.where(rng.random(120) < 0.7, truth["pid"][picks], rng.choice(PIDS, 120))
    ), truth


@pytest.mark.parametrize(("seed", "iou"), [(0, 0.1), (1, 0.5), (2, 0.3)])
def test_ap_agrees_with_pycocotools(seed, iou):
    coco, cocoeval = (pytest.importorskip(f"pycocotools.{name}") for name in ("coco", "cocoeval"))
    found, truth = random_tables(seed, 2)

    def records(table):
        return [
            {
                "id": n,
                "image_id": PIDS.index(row["pid"]),
                "category_id": row["class"],
                "score": row["score"],
                "iscrowd": 0,
                "area": 1,
            }
            | {"bbox": [row["x1"], row["y1"], row["x2"] - row["x1"], row["y2"] - row["y1"]]}
            for n, row in enumerate(table.to_dict("records"), start=1)
        ]

    reference = coco.COCO()
    reference.dataset = {
        "images": [{"id": n} for n in range(8)],
        "categories": [{"id": 1}, {"id": 2}],
        "annotations": records(truth),
        "info": {},
    }
    reference.createIndex()
    oracle = cocoeval.COCOeval(reference, reference.loadRes(records(found)), "bbox")
    oracle.params.iouThrs = np.array([iou])
    oracle.evaluate()
    oracle.accumulate()
    ours = evaluate(found, truth, PIDS, iou=iou, resamples=0).metrics["ap"]
    np.testing.assert_allclose(
        list(ours.values()), oracle.eval["precision"][0, :, :, 0, -1].mean(axis=0)
    )
    oracle.params.iouThrs = np.array([iou, 0.6, 0.75])
    oracle.evaluate()
    oracle.accumulate()
    metrics = evaluate(found, truth, PIDS, ious=[iou, 0.6, 0.75], resamples=0).metrics
    assert metrics["mean_ap_over_ious"] == pytest.approx(
        oracle.eval["precision"][..., 0, -1].mean()
    )


@pytest.mark.parametrize("seed", range(3))
def test_ap_agrees_with_monai_in_3d(seed):
    coco, matching = (
        pytest.importorskip(f"monai.apps.detection.metrics.{name}") for name in ("coco", "matching")
    )
    found, truth = random_tables(seed, 3)
    metric = coco.COCOMetric(["a", "b"], iou_list=[0.1], max_detection=[100], verbose=False)

    def per_scan(table, read):
        return [read(table[table["pid"] == pid]) for pid in PIDS]

    boxes = [
        per_scan(t, lambda rows: convert_boxes(boxes_in(rows), target="monai"))
        for t in (found, truth)
    ]
    classes = [per_scan(t, lambda rows: rows["class"].to_numpy() - 1) for t in (found, truth)]
    scores = per_scan(found, lambda rows: rows["score"].to_numpy())
    iou = pytest.importorskip("monai.data.box_utils").box_iou
    matches = matching.matching_batch(
        iou, metric.iou_thresholds, boxes[0], classes[0], scores, boxes[1], classes[1]
    )
    expected = metric(matches)[0]["AP_IoU_0.10_MaxDet_100"]
    assert evaluate(found, truth, PIDS, resamples=0).metrics["mean_ap"] == pytest.approx(expected)


def test_auc_counts_ordered_pairs_and_intervals_hold_the_value():
    found, truth = random_tables(3, 3)
    result = evaluate(found, truth, PIDS, class_of_interest=1)
    best = found[found["class"] == 1].groupby("pid")["score"].max().reindex(PIDS, fill_value=0)
    sick = best.index.isin(truth["pid"][truth["class"] == 1])
    assert result.metrics["patient_auc"] == pytest.approx(
        np.greater.outer(best[sick].values, best[~sick].values).mean()
    )
    for name in ("mean_ap", "froc_score"):
        low, high = result.metrics["intervals"][name]
        assert low < result.metrics[name] < high
    folds = mean_over_folds([result.metrics, result.metrics | {"mean_ap": 0}])
    assert folds.loc["mean_ap", "mean"] == result.metrics["mean_ap"] / 2


@given(seed=st.integers(0, 999))
def test_roc_agrees_with_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    boxes, scores = np.tile([0, 0, 5, 5], (8, 1)), rng.integers(1, 5, 8) / 4
    truth = box_table(boxes[:3], 1).assign(pid=PIDS[:3])
    result = evaluate(box_table(boxes, 1, scores).assign(pid=PIDS), truth, PIDS, resamples=0)
    rates = roc_curve(np.arange(8) < 3, scores, drop_intermediate=False)[:2]
    np.testing.assert_allclose(result.tables["roc"].to_numpy().T[1:], rates)
    assert result.metrics["patient_auc"] == pytest.approx(roc_auc_score(np.arange(8) < 3, scores))


@given(seed=st.integers(0, 999))
def test_matching_neighbours_equals_matching_all_pairs(seed):
    rng = np.random.default_rng(seed)
    lower = rng.integers(0, 40, (400, 3))
    boxes = from_corners(lower, lower + np.ceil(rng.lognormal(1.5, 1, (400, 3))))
    table = box_table(boxes, rng.integers(1, 3, 400)).assign(pid=rng.choice(PIDS[:2], 400))
    groups = (table["pid"] + table["class"].astype(str)).to_numpy()
    ious = box_iou(boxes[:300], boxes[300:]) * (groups[:300, None] == groups[300:])
    expected = np.full(100, -1)
    for row, overlaps in enumerate(ious):
        if (free := overlaps * (expected < 0)).max() >= 0.01:
            expected[free.argmax()] = row
    (matches,) = match_by_overlap(table[:300], table[300:], [0.01])
    np.testing.assert_array_equal(matches.found_by, expected)


def test_clean_scans_halve_the_rate_and_leave_the_sensitivity():
    boxes = np.array([[10 * n, 0, 10 * n + 5, 5] for n in range(6)])
    truth = box_table(boxes[:2], 1).assign(pid=["a", "b"])
    found = box_table(boxes, 1, [0.9, 0.1, 0.8, 0.7, 0.6, 0.55]).assign(pid=list("ababab"))
    two, four = (evaluate(found, truth, PIDS[:count]) for count in (2, 4))
    assert two.tables["froc"].iloc[-1].tolist() == [2, 1]
    assert four.tables["froc"].iloc[-1].tolist() == [1, 1]
    assert (two.metrics["froc_score"], four.metrics["froc_score"]) == pytest.approx(
        (5 / 7, 5.5 / 7)
    )
    assert [two.metrics[name] for name in ("hits", "misses", "false_alarms")] == [1, 1, 4]


def test_matching_by_distance_counts_millimetres():
    truth = box_table(np.array([[0, 0, 10, 10, 0, 2]] * 2), 1).assign(pid=["a", "b"], spacing_z=5)
    found = box_table(np.array([[8, 4, 10, 6, 0, 2], [4, 4, 6, 6, 2, 3]]), 1).assign(pid=["a", "b"])
    assert evaluate(found, truth, ["a", "b"], match="distance").tables["objects"][
        "hit"
    ].tolist() == [True, False]


def test_faulty_rows_are_named(tmp_path):
    rows = [
        "a,1,0.5,0,0,1,1,0,1",
        "z,1,0.5,0,0,1,1,0,1",
        "a,Cyst,0.5,3,0,1,1,0,1",
        "a,1,NaN,0,0,1,1,0,1",
        "a,7,1,0,0,1,1,0,1",
    ]
    (path := tmp_path / "p.csv").write_text(
        "\n".join(["pid,class,score," + ",".join(BOX_COLUMNS), *rows])
    )
    with pytest.raises(
        InputError,
        match=r"(?s)row 3 \(z\): the patient.*row 4.*reversed.*row 5.*score is not.*row 6.*class",
    ):
        read_predictions(path, ["a"], {1: "cyst"})


@pytest.mark.parametrize(("fold", "rows", "ap"), [(None, None, 1), (0, None, 1), (None, 0, 0)])
def test_the_command_scores_a_file(toy_store, tmp_path, fold, rows, ap):
    dataset = toy.Dataset(toy.Config(data_dir=toy_store if fold is None else toy_store / "test"))
    dataset.objects("exact").assign(score=0.9)[:rows].to_csv(
        tmp_path / "p.csv", sep=";", decimal=","
    )
    commands.evaluate("toy", toy_store, None, tmp_path / "p.csv", tmp_path / "out", fold, {})
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert (metrics["mean_ap"], metrics["froc_score"], metrics["scans"]) == (ap, ap, len(dataset))
    assert len(pd.read_csv(tmp_path / "out/objects.csv")) == metrics["objects"]
    assert (tmp_path / "out/froc.png").exists()
