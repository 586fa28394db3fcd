"""Classes, objects and the ignore label, from the mask to the batch."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.measure import label

from patchmill.datasets import detection, volumes
from patchmill.engine.kernels.runs import Runs
from patchmill.utils.boxes import BOX_COLUMNS, corners
from patchmill.utils.errors import InputError
from patchmill.utils.store import Scan, Store, Truth
from patchmill.utils.store.objects import split_classes
from tests.datasets.files import write_image
from tests.support import store_of


def random_classes(seed, share):
    rng = np.random.default_rng(seed)
    shape = rng.integers(2, 14, 3)
    return rng.choice([-1, 1, 1, 2, 300], shape) * (rng.random(shape) < share)


def scan_of(*truth):
    return Scan(np.zeros((1, *truth[0].shape)), {"default": Truth(*truth)})


def batches_of(root, count, **settings):
    cf = volumes.Config(data_dir=root, n_workers=0, min_overlap=2, **settings)
    stream = detection.training_batches(volumes.Dataset(cf))
    return [next(stream) for _ in range(count)]


@given(seed=st.integers(0, 9999), share=st.sampled_from([0, 0.1, 0.3, 1]))
def test_pieces_are_those_of_scikit_image(seed, share):
    classes = random_classes(seed, share)
    pieces = split_classes(Runs.of(classes))
    expected = np.where(classes < 0, -1, label(classes.clip(0)))
    np.testing.assert_array_equal(pieces.labels, expected)
    np.testing.assert_array_equal(np.r_[0, pieces.classes, -1][pieces.labels], classes)


@given(seed=st.integers(0, 9999), share=st.sampled_from([0, 0.01, 0.2, 1]))
def test_a_mask_of_classes_reads_back_with_a_true_index(tmp_path_factory, seed, share):
    classes = random_classes(seed, share)
    classes[..., seed % 20 :][..., :2] = -1
    store = Store(store_of(tmp_path_factory.mktemp("store"), {"a": scan_of(classes)}))
    scan = store.open("a")
    assert store.manifest["semantic_truths"] == ["default"]
    np.testing.assert_array_equal(scan.classes["default"].to_array()[0], classes)
    assert scan.ignored_slices["default"] == np.flatnonzero(classes.max((0, 1)) < 0).tolist()
    ids = scan.labels["default"].to_array()[0]
    boxes = [
        [y.start, x.start, y.stop, x.stop, z.start, z.stop]
        for y, x, z in ndimage.find_objects(ids.clip(0))
    ]
    assert store.objects[BOX_COLUMNS].to_numpy().tolist() == boxes
    for row in store.objects.to_dict("records"):
        anchors = scan.anchors[row["first_anchor"] :][: row["anchors"]]
        assert (ids == row["roi_id"]).sum() == row["voxels"]
        assert (ids[*anchors.T] == row["roi_id"]).all()
        assert (classes[*anchors.T] == row["class"]).all()


@pytest.mark.parametrize("objects", [None, [{"class": 2}]])
@pytest.mark.parametrize("patch_size", [(12, 12, 6), (12, 12)])
def test_the_ignore_label_reaches_batches_and_gets_no_box(tmp_path, objects, patch_size):
    mask = np.zeros((12, 12, 6), np.int8)
    mask[2:5, 3:7], mask[8:] = 1 if objects else 2, -1
    store_of(tmp_path, {"a": scan_of(mask, objects)})
    for batch in batches_of(tmp_path, 3, patch_size=patch_size):
        assert np.unique(batch["seg"]).tolist() == [-1, 0, 2]
        for seg, boxes in zip(batch["seg"][:, 0], batch["bb_target"]):
            assert len(boxes) == (seg == 2).any()
            for lower, upper in zip(*corners(boxes)):
                assert [*map(slice, lower, upper)] == [*ndimage.find_objects(seg.clip(0))[1]]
    cf = volumes.Config(data_dir=tmp_path, patch_size=patch_size, min_overlap=2)
    whole = next(iter(volumes.PatientBatchIterator(cf, volumes.Dataset(cf))))
    np.testing.assert_array_equal(whole["patient_seg"][0, 0], np.where(mask > 0, 2, mask))
    assert whole["patient_bb_target"][0].tolist() == [[2, 3, 5, 7, 0, 6]]


@pytest.mark.parametrize("kind", ["semantic", "binary", "instance"])
@pytest.mark.parametrize("has_object", [False, True])
def test_a_files_ignore_label_survives_resampling(tmp_path, kind, has_object):
    mask = np.zeros((6, 12, 10), np.int16)
    mask[:2], mask[3:5, 4:8, 2:6] = -1, has_object
    write_image(tmp_path / "images/a.nii", mask)
    write_image(tmp_path / "labels/a.nii", mask)
    folders = (tmp_path / name for name in ("images", "labels", "store"))
    store = volumes.prepare(*folders, spacing=(1, 1, 1), mask_kind=kind)
    stored = store.open("a").labels["default"].to_array()[0]
    np.testing.assert_array_equal(stored, mask.repeat(2, axis=0).transpose(1, 2, 0))
    assert len(store.objects) == has_object
    assert store.manifest["semantic_truths"] == (["default"] if kind == "semantic" else [])


def test_a_tasks_ignore_label_becomes_minus_one(tmp_path):
    mask = np.zeros((4, 8, 8), np.uint8)
    mask[0], mask[2, 2:4, 2:4] = 2, 1
    write_image(tmp_path / "task/imagesTr/a_0000.nii.gz", mask)
    write_image(tmp_path / "task/labelsTr/a.nii.gz", mask)
    labels = {"background": 0, "liver": 1, "ignore": 2}
    (tmp_path / "task/dataset.json").write_text(json.dumps({"labels": labels}))
    store = volumes.prepare(tmp_path / "task", None, tmp_path / "store")
    stored = store.open("a").classes["default"].to_array()[0].transpose(2, 0, 1)
    np.testing.assert_array_equal(stored, np.where(mask == 2, -1, mask.astype(int)))
    assert store.class_names == {1: "liver"}


def test_other_negative_labels_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"holds -1000.*only negative label is -1"):
        store_of(tmp_path, {"a": scan_of(np.full((2, 2, 2), -1000), [])})


def test_a_class_in_very_many_pieces_prepares_and_trains(tmp_path, caplog):
    mask = np.zeros((100, 100, 100), np.uint8)
    mask[::2, ::2, ::2] = 1
    mask[10:20, 10:20, 10:20] = mask[60:70, 60:70, 60:70] = 2
    write_image(tmp_path / "images/a.nii", mask)
    write_image(tmp_path / "labels/a.nii", mask)
    store = volumes.prepare(tmp_path / "images", tmp_path / "labels", tmp_path / "store")
    assert "class 1 has 124,750 pieces" in caplog.text
    assert store.objects[["class", "voxels"]].to_numpy().tolist() == [
        [1, 124_750],
        [2, 1000],
        [2, 1000],
    ]
    # The image is the mask, normalised.
    for batch in batches_of(store.root, 3, patch_size=(16, 16, 16), do_aug=False, p_fg=1):
        shown = np.rint(batch["data"] * mask.std() + mask.mean())
        is_inside = batch["data"] != 0
        np.testing.assert_array_equal(batch["seg"][is_inside], shown[is_inside])
        assert set(np.concatenate(batch["class_targets"])) == {1, 2}


@pytest.mark.parametrize(("is_semantic", "share"), [(True, 20 / 236), (False, 20 / 21)])
def test_a_class_is_sampled_by_voxel_and_instances_by_object(tmp_path, is_semantic, share):
    mask = np.zeros((40, 10, 8), np.uint8)
    mask[::2, 0, 0], mask[:6, 4:, 2:] = np.arange(2, 22), 1
    store_of(tmp_path, {"a": scan_of(mask, [{}] * 21, is_semantic)})
    settings = {"patch_size": (4, 4, 4), "batch_size": 100, "p_fg": 1, "batch_random_ratio": 0.5}
    forced = np.concatenate([batch["forced_roi"] for batch in batches_of(tmp_path, 8, **settings)])
    assert (forced > 1).mean() == pytest.approx(share, abs=0.03)
