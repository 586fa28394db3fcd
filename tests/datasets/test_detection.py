import json

import numpy as np
import pytest

from patchmill.datasets import detection, statistics, toy, volumes
from patchmill.utils.errors import InputError
from tests.support import boxes_scan, store_of

VISITS = {
    f"{person}-{visit}": boxes_scan(
        (8, 8, 8), [(1 + person % 2, np.s_[:2, :2, :2])], patient=f"p{person}"
    )
    for person in range(10)
    for visit in range(3)
}


def split_of(store, **settings):
    return detection.split(volumes.Dataset(volumes.Config(data_dir=store, **settings)))


@pytest.fixture(scope="module")
def visits(tmp_path_factory):
    return store_of(tmp_path_factory.mktemp("visits"), VISITS)


def test_folds_keep_people_together_and_classes_apart(visits, tmp_path):
    folds = [split_of(visits, fold=fold) for fold in range(5)]
    for number, fold in enumerate(folds):
        people = [{int(pid.split("-")[0]) for pid in subset} for subset in fold]
        assert sorted(person for subset in people for person in subset) == list(range(10))
        assert sorted(person % 2 for person in people[2]) == [0, 1]
        assert fold.val == folds[number - 1].test
    assert sorted(pid for fold in folds for pid in fold.test) == sorted(VISITS)
    assert split_of(store_of(tmp_path, dict(reversed(VISITS.items())))) == folds[0]
    assert split_of(visits, held_out_test_set=True).train == sorted(folds[0].train + folds[0].test)


def test_saved_splits_are_reused_and_checked(visits, tmp_path):
    assert (
        split_of(visits, exp_dir=tmp_path)
        == split_of(visits, exp_dir=tmp_path, seed=1)
        != split_of(visits, seed=1)
    )
    with pytest.raises(InputError, match="cases that the data lack: 9-2"):
        split_of(visits, exp_dir=tmp_path, select_prototype_subset=29)
    pids = sorted(VISITS)
    (own := tmp_path / "own.json").write_text(
        json.dumps({"parts": [pids[:3], pids[3:6], pids[6:]]})
    )
    assert split_of(visits, splits_file=own, n_cv_splits=3).test == pids[:3]
    own.write_text(json.dumps({"parts": [pids[:2], pids[2:6], pids[6:]]}))
    with pytest.raises(InputError, match="patients or groups in several parts: p0"):
        split_of(visits, splits_file=own, n_cv_splits=3)


@pytest.mark.parametrize(
    ("settings", "n_val"),
    [
        ({"batch_size": 4}, 2),
        ({"batch_size": 4, "num_val_batches": 1}, 1),
        ({"val_mode": "val_patient", "max_val_patients": 99}, 6),
        ({"val_mode": "val_patient", "max_val_patients": 2}, 2),
    ],
)
def test_validation_counts_are_capped_at_what_exists(visits, settings, n_val):
    cf = volumes.Config(data_dir=visits, n_workers=0, **settings)
    generators = volumes.get_train_generators(cf)
    assert generators["n_val"] == len(list(generators[cf.val_mode])) == n_val


def test_boxes_and_class_specific_masks_can_be_switched_off(visits):
    cf = volumes.Config(
        data_dir=visits, n_workers=0, create_bounding_box_targets=False, class_specific_seg=False
    )
    batch = next(volumes.get_train_generators(cf)["train"])
    assert ("bb_target" in batch, batch["seg"].max(), bool(batch["roi_counts"].all())) == (
        False,
        1,
        True,
    )


def test_toy_trains_on_the_noisy_truth_and_tests_on_the_exact_one(toy_store):
    cf = toy.Config(
        data_dir=toy_store, prediction_tasks=["class", "regression"], patch_size=(96, 80, 8)
    )
    dataset = toy.Dataset(cf)
    noisy, exact = dataset.objects(), dataset.objects("exact")
    assert 0.1 < np.mean(noisy["radius"] != exact["radius"]) < 0.5
    assert exact["pid"].nunique() == 18
    np.testing.assert_array_equal(exact["x2"] - exact["x1"] <= 2 * exact["radius"] + 1, True)
    cylinders = exact[exact["class"] == 1]
    area = cylinders["voxels"] / (cylinders["z2"] - cylinders["z1"])
    np.testing.assert_allclose(area, np.pi * cylinders["radius"] ** 2, rtol=0.1)
    test = toy.get_test_generator(cf)
    assert (test["n_test"], test["test"].truth, next(test["test"])["pid"]) == (
        4,
        "exact",
        ["test_0000"],
    )
    assert toy.get_train_generators(cf)["val_patient"].truth == "noisy"


def test_statistics_count_measure_and_plot(visits, tmp_path):
    tables = statistics.write_statistics(
        volumes.Dataset(volumes.Config(data_dir=visits)), tmp_path, 20
    )
    assert tables["class_counts"].loc["class 2"].to_dict() == {"train": 9, "val": 3, "test": 3}
    np.testing.assert_allclose(tables["object_sizes"]["volume_ml"], 0.008)
    np.testing.assert_allclose(tables["sampling_probabilities"], 1 / 18)
    np.testing.assert_allclose(tables["class_shares"], 0.5, atol=0.1)
    assert len(list(tmp_path.glob("*.png"))) == len(list(tmp_path.glob("*.csv"))) == 4
