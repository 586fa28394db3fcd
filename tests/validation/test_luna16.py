import json

import numpy as np
import pandas as pd
import pytest

from patchmill import commands
from patchmill.datasets import volumes
from patchmill.utils.boxes import from_corners
from patchmill.utils.errors import InputError
from patchmill.validation import evaluate, evaluate_scans, read_findings, read_predictions
from patchmill.validation.tables import box_table
from tests.datasets.files import write_image
from tests.support import boxes_scan, store_of

PLACE = ["coordX", "coordY", "coordZ"]
# The last two nodules of a overlap, and b has none.
NODULES = pd.DataFrame(
    [
        ("a", -10.2, -20.1, 25.3, 3.4),
        ("a", -25.0, -30.0, 40.0, 9.0),
        ("a", -29.0, -30.0, 41.0, 7.0),
    ],
    columns=["seriesuid", *PLACE, "diameter_mm"],
)
EXCLUDED = pd.DataFrame(
    [("a", -12.0, -22.0, 27.0, -1), ("b", -20.0, -20.0, 30.0, 6), ("elsewhere", 0, 0, 0, 5)],
    columns=NODULES.columns,
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("luna")
    header = {"spacing": (0.7, 0.7, 2.5), "direction": (-1, 0, 0, 0, -1, 0, 0, 0, 1)}
    for pid in "ab":
        write_image(root / f"scans/{pid}.mha", np.zeros((20, 64, 64), np.int16), **header)
    NODULES.to_csv(root / "annotations.csv", index=False)
    EXCLUDED.to_csv(root / "excluded.csv", index=False)
    table = root / "annotations.csv"
    volumes.prepare(root / "scans", None, root / "store", table, healthy=["b"], n_workers=0)
    return root


def random_marks(seed, count):
    rng = np.random.default_rng(seed)
    near = pd.concat([NODULES, EXCLUDED[:2]]).sample(count, replace=True, random_state=seed)
    marks = near[["seriesuid", *PLACE]].reset_index(drop=True)
    marks[PLACE] += rng.normal(0, 3, (count, 3))
    return marks.assign(probability=rng.random(count))


def by_the_rule(marks):
    """Each nodule's score, and those of the false alarms."""
    marks = marks.sort_values("probability", ascending=False).groupby("seriesuid").head(100)

    def lie_within(finding):
        distances = np.linalg.norm(marks[PLACE] - finding[PLACE].astype(float), axis=1)
        diameter = 10 if finding["diameter_mm"] < 0 else finding["diameter_mm"]
        return (marks["seriesuid"] == finding["seriesuid"]) & (distances < diameter / 2)

    within = [lie_within(row) for _, row in pd.concat([NODULES, EXCLUDED]).iterrows()]
    scores = [marks["probability"][rows].max() for rows in within[: len(NODULES)]]
    return scores, marks["probability"][~np.any(within, axis=0)].tolist()


@pytest.mark.parametrize(("seed", "count"), [(0, 6), (1, 25), (2, 60), (3, 300)])
def test_a_submission_is_scored_by_the_rule(root, tmp_path, seed, count):
    marks = random_marks(seed, count)
    marks.to_csv(tmp_path / "marks.csv", index=False)
    dataset = volumes.Dataset(volumes.Config(data_dir=root / "store"))
    result = evaluate_scans(
        read_predictions(tmp_path / "marks.csv", dataset.pids, dataset.class_names),
        dataset,
        "default",
        excluded=read_findings(root / "excluded.csv", dataset),
        resamples=0,
    )
    scores, false_alarms = by_the_rule(marks)
    objects = result.tables["objects"].sort_values("coord_x", ascending=False)
    np.testing.assert_allclose(objects["score"], scores)
    found = result.tables["detections"].query("not hit and not ignored")
    assert found["score"].tolist() == pytest.approx(false_alarms)
    end = [len(false_alarms) / 2, np.isfinite(scores).mean()]
    assert result.tables["froc"].iloc[-1].tolist() == pytest.approx(end)


def test_the_command_takes_the_challenges_tables_by_series(root, tmp_path):
    scans = {f"P{uid}": boxes_scan((8, 8, 2), [], series=uid) for uid in "abc"}
    store = store_of(tmp_path / "store", scans)
    (tmp_path / "series.csv").write_text("a\nb\n")
    marks = pd.concat([NODULES, NODULES, EXCLUDED[:2]]).drop(columns="diameter_mm")
    marks.assign(probability=0.9).to_csv(tmp_path / "marks.csv", index=False)
    arguments = "volumes", store, None, tmp_path / "marks.csv", tmp_path / "out", None
    tables = root / "annotations.csv", root / "excluded.csv", tmp_path / "series.csv"
    commands.evaluate(*arguments, {}, *tables)
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert [metrics[name] for name in ("scans", "hits", "false_alarms")] == [2, 3, 0]
    assert metrics["froc_score"] == 1
    with pytest.raises(InputError, match="match them by distance"):
        commands.evaluate(*arguments, {"match": "iou"})


def test_a_hundred_marks_count_however_many_objects_a_scan_has(caplog):
    lower = np.column_stack([10 * np.arange(120), np.zeros((120, 2))])
    objects = box_table(from_corners(lower, lower + 4), 1).assign(pid="a")
    options = {"match": "distance", "resamples": 0}
    assert evaluate(objects, objects, ["a"], **options).metrics["hits"] == 120
    assert evaluate(objects, objects, ["a"], max_marks=100, **options).metrics["hits"] == 100
    assert evaluate(objects, objects, ["a"], max_marks=None, **options).metrics["hits"] == 120
