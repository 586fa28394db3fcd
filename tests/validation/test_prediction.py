import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

from patchmill.datasets import toy, volumes
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.errors import InputError
from patchmill.utils.store.scan import Scan, Truth
from patchmill.validation import predict_patient, validate
from tests.datasets.files import write_image
from tests.samples import configure
from tests.support import boxes_scan, store_of
from tests.validation.support import patients_of, true_boxes, true_masks


@given(
    seed=st.integers(0, 999),
    dim=st.sampled_from([2, 3]),
    blend=st.sampled_from(["gaussian", "uniform"]),
)
def test_an_identity_returns_the_scan(tmp_path_factory, seed, dim, blend):
    rng = np.random.default_rng(seed)
    image = rng.normal(size=(2, *rng.integers(1, 40, 2), rng.integers(1, 20)))
    store = store_of(
        tmp_path_factory.mktemp("s"),
        {"a": Scan(image, {"default": Truth(np.zeros(image.shape[1:], int), [])})},
    )
    patients = patients_of(
        store, patch_size=rng.integers(7, 25, dim), min_overlap=int(rng.integers(9))
    )
    ensemble = [lambda chunk: 3 * chunk["data"], lambda chunk: {"probabilities": -chunk["data"]}]
    mirrors = [False, True, [(dim - 1,), (0, dim - 1)]][seed % 3]
    result = predict_patient(patients, "a", ensemble, blend=blend, test_aug=mirrors)
    np.testing.assert_allclose(result.probabilities, image, atol=1e-5)


def test_gaussian_blending_trusts_the_middle_of_tiles(tmp_path):
    patients = patients_of(
        store_of(tmp_path, {"a": boxes_scan((24, 16, 1), [])}), patch_size=(16, 16)
    )
    result = predict_patient(
        patients, "a", lambda chunk: chunk["data"] * np.reshape([0, 1], (2, 1, 1, 1))
    )
    first, second = np.exp(-0.5 * ((np.arange(8, 16) - [[7.5], [15.5]]) / 2) ** 2)
    np.testing.assert_allclose(
        result.probabilities[0, 8:16, 0, 0], second / (first + second), rtol=1e-5
    )


@pytest.mark.thorough
@pytest.mark.parametrize("clustering", ["wbc", "nms"])
@pytest.mark.parametrize(
    ("patch", "overlap"), [((32, 24, 8), 30), ((24, 40, 4), 0), ((40, 24), 8), ((128, 128), 30)]
)
def test_true_boxes_of_tiles_give_the_true_objects(toy_store, patch, overlap, clustering):
    tasks = {"prediction_tasks": ["class", "regression"], "val_against_exact_gt": True}
    patients = patients_of(
        toy_store, toy, patch_size=patch, min_overlap=overlap, select_prototype_subset=10, **tasks
    )
    result = validate(patients, true_boxes, clustering=clustering, test_aug=True, resamples=0)
    assert [
        result.metrics[key] for key in ("mean_ap", "false_alarms", "misses", "bin_accuracy")
    ] == [1, 0, 0, 1]
    assert result.metrics["regression_error"] < 1e-4
    found, wanted = (
        result.tables[name].round(0).sort_values(["pid", *BOX_COLUMNS])[BOX_COLUMNS]
        for name in ("detections", "objects")
    )
    np.testing.assert_allclose(found, wanted, atol=1)


@settings(max_examples=20)
@given(wall=st.integers(5, 55), overlap=st.sampled_from([0, 6, 12]))
def test_long_objects_become_one_box_and_touching_ones_stay_two(tmp_path_factory, wall, overlap):
    objects = [
        (1, np.s_[2:wall, 5:30, :]),
        (1, np.s_[wall:58, 5:30, :]),
        (1, np.s_[2:58, 30:33, :]),
    ]
    store = store_of(tmp_path_factory.mktemp("s"), {"a": boxes_scan((60, 40, 4), objects)})
    boxes = predict_patient(
        patients_of(store, patch_size=(24, 24, 4), min_overlap=overlap), "a", true_boxes
    ).boxes
    expected = [[2, 5, wall, 30, 0, 4], [2, 30, 58, 33, 0, 4], [wall, 5, 58, 30, 0, 4]]
    if overlap == 0 and wall in (18, 24, 36, 42):
        return  # objects that meet exactly at an edge cannot be told from one that is cut there
    assert sorted(boxes[BOX_COLUMNS].round(6).to_numpy().tolist()) == expected


@pytest.mark.parametrize("predict", [true_boxes, true_masks])
def test_slices_can_be_scored_one_by_one(toy_store, predict):
    patients = patients_of(
        toy_store, toy, patch_size=(64, 64), merge_2D_to_3D_preds=False, select_prototype_subset=4
    )
    result = validate(patients, predict, resamples=0)
    objects = patients.dataset.objects()
    assert (result.metrics["mean_ap"], result.metrics["hits"]) == (
        1,
        (objects["z2"] - objects["z1"]).sum(),
    )


def test_masks_and_boxes_go_back_to_the_original_grid(tmp_path):
    mask = np.zeros((10, 30, 24), np.uint8)
    mask[2:6, 4:16, 14:22] = 2
    header = {"spacing": (0.5, 0.5, 3), "direction": (0, -1, 0, 1, 0, 0, 0, 0, -1)}
    for folder in ("images", "labels"):
        write_image(tmp_path / folder / "=a.nii", mask, **header)
    store = volumes.prepare(
        tmp_path / "images", tmp_path / "labels", tmp_path / "store", spacing=(1, 1, 1)
    )
    result = validate(patients_of(store.root, patch_size=(8, 8, 16)), true_masks, tmp_path / "out")
    assert result.metrics["mean_ap"] == 1

    original, exported = (
        sitk.ReadImage(tmp_path / "labels/=a.nii"),
        sitk.ReadImage(tmp_path / "out/masks/=a.nii.gz"),
    )
    assert np.mean(sitk.GetArrayFromImage(exported) != mask) < 0.005
    for name in ("GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(exported, name)() == pytest.approx(getattr(original, name)())
    (row,) = pd.read_csv(tmp_path / "out/detections.csv").to_dict("records")
    assert [row[f"original_{name}"] for name in BOX_COLUMNS] == [4, 14, 16, 22, 2, 6]
    centre = original.TransformContinuousIndexToPhysicalPoint((17.5, 9.5, 3.5))
    assert (row["pid"], [row[f"world_{axis}"] for axis in "xyz"]) == ("'=a", pytest.approx(centre))


@pytest.mark.thorough
def test_memory_is_the_output_and_one_chunk(tmp_path):
    patients = patients_of(
        store_of(tmp_path, {"a": boxes_scan((128, 128, 96), [])}),
        patch_size=(32,) * 3,
        batch_size=2,
    )
    peaks = []
    for _ in range(2):  # the first run loads kernels
        tracemalloc.start()
        result = predict_patient(patients, "a", lambda chunk: chunk["data"])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < result.probabilities.nbytes + 2**21


@pytest.mark.parametrize(
    ("output", "message"),
    [
        (np.zeros((1, 8, 8)), "probabilities have shape"),
        ({"box": []}, "choose from"),
        ({"boxes": [[[5, 1, 2, 3]]]}, "reversed"),
        ({"boxes": [[[1, 1, 2, 3]]], "scores": [[np.nan]]}, "not a number"),
        ({"boxes": []}, "0 entries for a chunk of 1"),
    ],
)
def test_a_faulty_prediction_is_explained(tmp_path, output, message):
    patients = patients_of(store_of(tmp_path, {"a": boxes_scan((8, 8, 1), [])}), patch_size=(8, 8))
    with pytest.raises(ValueError, match=message):
        predict_patient(patients, "a", lambda chunk: output)


@pytest.mark.parametrize(
    ("dim", "predict"), list(itertools.product([2, 3], [true_boxes, true_masks]))
)
def test_only_healthy_scans_can_be_validated(tmp_path, dim, predict):
    patients = patients_of(store_of(tmp_path / "store", {"a": boxes_scan((8, 8, 2), [])}), dim=dim)
    result = validate(patients, predict, tmp_path / "out")
    assert '"mean_ap": null' in (tmp_path / "out/metrics.json").read_text()
    assert result.metrics["false_alarms"] == 0


@pytest.mark.parametrize(
    ("setup", "level"), [("microscopy", 0.505), ("salt", 0.43), ("stacks", 0.5)]
)
def test_picture_folders_are_validated_against_their_masks(inputs, tmp_path, setup, level):
    # Resizing would cost a perfect network some pixels.
    padding = {"adjust": "reflect", "patch_size": (40, 40)} if setup == "salt" else {}
    module, cf = configure(setup, inputs, **padding)
    patients = module.get_train_generators(cf)["val_patient"]
    result = validate(patients, lambda chunk: (chunk["data"] > level).astype("f4"), tmp_path)
    if setup == "stacks":
        # Only the brighter of two instances is found.
        saved = tifffile.imread(tmp_path / "masks/3.tif")
        np.testing.assert_array_equal(saved, tifffile.imread(inputs / "stacks/masks/3.tif") == 300)
        assert (result.metrics["hits"], result.metrics["misses"]) == (1, 1)
        assert result.metrics["instance_f1"] == pytest.approx(2 / 3)
        assert result.metrics["mean_dice"] == pytest.approx(2 * 224 / (2 * 224 + 105))
    else:
        assert (result.metrics["mean_dice"], result.metrics["mean_ap"]) == (1, 1)
        assert len(list(tmp_path.glob("masks/*"))) == len(patients)


def test_validation_without_masks_is_refused(inputs):
    module, cf = configure("microscopy", inputs, test_data_dir=inputs / "pictures/images")
    with pytest.raises(InputError, match=r"bmp has no mask, target or label.*predict_all"):
        validate(module.get_test_generator(cf)["test"], lambda chunk: chunk["data"])
