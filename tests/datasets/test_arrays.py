import itertools
import pickle
import tracemalloc

import h5py
import numpy as np
import pandas as pd
import pytest
import zarr
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from patchmill.datasets import arrays
from patchmill.loaders import MultiThreadedAugmenter
from patchmill.plots import view_batch
from patchmill.readers.objects import index_objects
from patchmill.transforms import recipes
from patchmill.utils import volume
from patchmill.utils.boxes import from_corners
from patchmill.utils.errors import InputError
from patchmill.validation import predict_patient, validate
from tests.support import assert_same


def phantoms(count=5):
    """Masks (z, y, x) with a large class 1 and a small class 3, and images just like them."""
    masks = np.zeros((count, 10, 24, 30), np.int16)
    for n, mask in enumerate(masks):
        mask[1:8, 2:14, 3 + n : 18], mask[8:10, 20:22, 25:28] = 1, 3
    return masks.astype(np.float32), masks


def as_classes(chunk):
    return np.concatenate([chunk["data"] == label for label in range(4)], axis=1).astype("f4")


def dataset_of(images, masks, axes="zyx", patch_size=(4, 8, 8), about={}, **settings):  # noqa: B006
    cf = arrays.Config(patch_size=patch_size, n_workers=0, **settings)
    return arrays.Dataset(cf, images, masks, axes, **about)


def test_classes_are_balanced_and_delivered_as_they_are():
    nearest = {"order_data": 0}
    dataset = dataset_of(*phantoms(), p_fg=1, batch_random_ratio=0, da_kwargs=nearest)
    for batch in itertools.islice(arrays.train_generators(dataset)["train"], 20):
        assert sorted(batch["forced_roi"]) == [1] * 4 + [3] * 4
        assert all(label in seg for label, seg in zip(batch["forced_roi"], batch["seg"]))
        assert np.mean(batch["data"] != batch["seg"]) < 1e-3
        assert batch["roi_counts"].tolist() == [sum(n in s for s in batch["seg"]) for n in (1, 3)]
        assert "class_targets" not in batch


@pytest.mark.thorough
def test_every_container_gives_the_same_batches(tmp_path):
    images, masks = phantoms()
    expected = next(arrays.train_generators(dataset_of(images, masks))["train"])
    np.save(tmp_path / "images.npy", images.astype(">f4"))
    chunked = [
        zarr.create_array(tmp_path / f"{n}.zarr", data=m, chunks=(4, 8, 8))
        for n, m in enumerate(masks)
    ]
    stream = arrays.train_generators(dataset_of(np.load(tmp_path / "images.npy", "r"), chunked))[
        "train"
    ]
    with MultiThreadedAugmenter(stream.generator, stream.transform, 1, start_method="spawn") as far:
        assert_same(next(far), expected)
    mapped = dataset_of(np.load(tmp_path / "images.npy", "r"), chunked)
    assert (
        len(pickle.dumps(dataset_of(images, chunked)))
        > len(pickle.dumps(mapped)) + images.nbytes / 2
    )
    stacked = zarr.create_array(tmp_path / "all.zarr", data=images, chunks=(1, 4, 8, 8))
    assert_same(next(arrays.train_generators(dataset_of(stacked, masks))["train"]), expected)
    with h5py.File(tmp_path / "all.h5", "w") as file:
        held = {n: file.create_dataset(str(n), data=image) for n, image in enumerate(images)}
        assert_same(next(arrays.train_generators(dataset_of(held, masks))["train"]), expected)


@pytest.mark.thorough
@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("axes", ["zyx", "yxz", "xyz", "yzx"])
def test_a_perfect_prediction_scores_perfectly_in_any_axis_order(axes, dim, tmp_path):
    order = [0, *("zyx".index(axis) + 1 for axis in axes)]
    images, masks = (array.transpose(order) for array in phantoms())
    dataset = dataset_of(images, masks, axes, (8, 12, 8)[:dim])
    generators = arrays.train_generators(dataset)
    batch = next(generators["train"])
    assert batch["axes"] == (axes if dim == 3 else axes.replace("z", ""))
    assert all(label in seg for label, seg in zip(batch["forced_roi"], batch["seg"]) if label)

    patients = generators["val_patient"]
    result = validate(patients, as_classes, tmp_path, resamples=0)
    assert (result.metrics["mean_dice"], result.metrics["mean_ap"]) == (1, 1)
    (pid,) = patients.pids
    np.testing.assert_array_equal(np.load(tmp_path / f"masks/{pid}.npy"), masks[int(pid)])
    for table in (result.tables["objects"], result.tables["detections"]):
        small = table[table["class"] == 3][["y1", "x1", "y2", "x2", "z1", "z2"]]
        assert small.to_numpy().tolist() == [[20, 25, 22, 28, 8, 10]]
    shown = view_batch(next(patients)).axes[0].images[0].get_array()
    assert shown.shape == (24, 30)


@pytest.mark.parametrize("dim", [2, 3])
def test_predicted_boxes_follow_the_arrays_and_tables_name_their_axes(dim):
    dataset = dataset_of(*phantoms(), patch_size=(10, 24, 30)[-dim:])
    patients = arrays.train_generators(dataset)["val_patient"]

    def box_of(voxels):
        if not len(voxels):
            return []
        return [from_corners(voxels.min(axis=0), voxels.max(axis=0) + 1)]

    def detect(chunk):
        return {"boxes": [box_of(np.argwhere(tile[0] == 3)) for tile in chunk["data"]]}

    prediction = predict_patient(patients, patients.pids[0], detect)
    box = prediction.boxes[["y1", "x1", "y2", "x2", "z1", "z2"]].to_numpy()
    np.testing.assert_allclose(box, [[20, 25, 22, 28, 8, 10]])
    np.testing.assert_allclose(prediction.for_plot()["boxes"][0], [[8, 20, 10, 22, 25, 28]])


def test_instances_keep_their_classes_whatever_their_ids():
    masks = np.zeros((5, 20, 20), np.int32)
    masks[:, 2:6, 2:7], masks[:, 6:9, 2:7], masks[:, 15:, 15:] = 7, 90_000, -1
    rows = [(pid, *row) for pid in "abcde" for row in [(90_000, "live", 0.5), (7, "dead", 1.5)]]
    about = {
        "objects": pd.DataFrame(rows, columns=["pid", "roi_id", "class", "grade"]),
        "class_names": {1: "live", 2: "dead"},
        "spacing": (0.5, 0.25),
    }
    images = dict(zip("abcde", np.ones((5, 20, 20, 3), "u1") * np.uint8([1, 2, 3])))
    settings = {"mask_kind": "instance", "do_aug": False, "observables_rois": ["grade", "roi_id"]}
    dataset = dataset_of(images, masks, "yxc", (20, 20), about, channels=[2, 0], **settings)
    batch = next(arrays.train_generators(dataset)["train"])
    assert batch["data"][0, :, 0, 0].tolist() == [3, 1]
    assert batch["bb_target"][0].tolist() == [[2, 2, 6, 7], [6, 2, 9, 7]]
    assert [batch[key][0].tolist() for key in ("class_targets", "grade", "roi_id")] == [
        [2, 1],
        [1.5, 0.5],
        [7, 90_000],
    ]
    assert batch["seg"][0, 0, [3, 7, 16, 0], [3, 3, 16, 0]].tolist() == [2, 1, -1, 0]
    assert batch["spacing"][0].tolist() == [0.5, 0.25]
    whole = next(arrays.testing_generator(dataset)["test"])
    assert_same(whole["patient_seg"][0], batch["seg"][0])


def test_semantic_masks_give_a_box_for_each_component():
    masks = np.zeros((5, 16, 16), np.uint8)
    masks[:, 1:3, 1:4] = masks[:, 8:12, 9:11] = 255
    settings = {"create_bounding_box_targets": True, "do_aug": False}
    batch = next(
        arrays.train_generators(dataset_of(masks, masks, "yx", (16, 16), **settings))["train"]
    )
    assert batch["bb_target"][0].tolist() == [[1, 1, 3, 4], [8, 9, 12, 11]]
    assert (batch["class_targets"][0].tolist(), batch["seg"].max()) == ([1, 1], 1)


@given(seed=st.integers(0, 999), block=st.integers(20, 3000))
def test_the_index_does_not_depend_on_the_blocks(seed, block):
    rng = np.random.default_rng(seed)
    labels = rng.choice([-1, 0, 2, 9], (7, 12, 14), p=[0.1, 0.3, 0.58, 0.02]).astype("i1")
    labels[rng.integers(7)] = 0
    labels[rng.integers(7)] = -1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(volume, "_BLOCK_VALUES", block)
        objects = index_objects(volume.Volume(labels[None]), "zyx", False)
    for row, label in enumerate(objects.ids):
        z, y, x = ndimage.find_objects((labels == label).astype(int))[0]
        assert objects.boxes[row].tolist() == [z.start, y.start, z.stop, y.stop, x.start, x.stop]
        anchors = objects.anchors_of(row)
        assert (labels[*anchors.T] == label).all()
        assert abs(anchors[:, 0].mean() - np.nonzero(labels == label)[0].mean()) < 0.1
    assert objects.ids.tolist() == np.unique(labels[labels > 0]).tolist()
    assert objects.ignored_slices == np.flatnonzero((labels < 0).all(axis=(1, 2))).tolist()


@pytest.mark.thorough
def test_a_large_zarr_array_is_never_held_whole(tmp_path, monkeypatch):
    monkeypatch.setattr(volume, "_BLOCK_VALUES", 2**20)
    mask = zarr.create_array(
        tmp_path / "a", shape=(64, 1024, 512), chunks=(32, 128, 128), dtype="u1"
    )
    mask[30:40, 500:520, 120:140] = 1
    next(arrays.train_generators(dataset_of(*phantoms()))["train"])
    tracemalloc.start()
    dataset = dataset_of([mask], [mask], p_fg=1, normalisation="zscore")
    batch = next(arrays.BatchGenerator(dataset.cf, dataset))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert batch["seg"].any(axis=(1, 2, 3, 4)).all()
    assert peak < mask.nbytes / 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"axes": "yx", "images": phantoms()[0][0], "masks": phantoms()[1][0]}, "more axes than"),
        ({"axes": "yx"}, r"0: its image has shape \(10, 24, 30\)"),
        ({"axes": "abc"}, "must name"),
        ({"masks": phantoms(4)[1]}, "masks has 4 entries, but there are 5"),
        ({"masks": phantoms()[1][:, :9]}, r"4: its image has the size \(10, 24, 30\), but"),
        ({"masks": phantoms()[0] / 2}, "0: the mask holds values such as 0.5"),
        ({"about": {"spacing": (1, 1)}}, "spacing"),
        ({"about": {"class_names": {1: "a"}}}, "class_names lacks 3"),
        ({"about": {"groups": {"0": "a"}}}, "images and groups must have the same ids"),
        ({"images": phantoms()[0][0]}, r"write \[image\]"),
        ({"masks": None}, "masks needs an entry for each case"),
        ({"augmentation": recipes.nnunet}, r"call it, as in nnunet\(...\)"),
        ({"normalization": "div"}, "Did you mean normalisation"),
        ({"test_data_dir": "x"}, "arrays have no test_data_dir"),
    ],
)
def test_unfit_arrays_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        dataset_of(**dict(zip(("images", "masks"), phantoms())) | changes)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f8", "?"])
def test_data_is_float32_everywhere(dtype):
    images, masks = phantoms()
    generators = arrays.train_generators(dataset_of(images.astype(dtype), masks, do_aug=False))
    for name in ("train", "val_sampling", "val_patient"):
        batch = next(generators[name])
        assert_same(batch["data"], batch["seg"].astype(dtype).astype("f4"))


def test_only_delivered_channels_are_measured():
    images, masks = phantoms()
    settings = {"channels": [1], "normalisation": "zscore"}
    data = dataset_of(np.stack([images + 1000, images], 1), masks, "czyx", **settings)["0"]["data"]
    assert (data.mean(), data.std()) == pytest.approx((0, 1), abs=1e-4)


def test_white_is_the_foreground_or_ignored_unless_it_is_named():
    images, masks = phantoms()
    binary = (masks > 0) * np.array([1, 255, 255, 255, 255], "u1").reshape(-1, 1, 1, 1)
    for mask, case in zip(masks, dataset_of(images, binary).values()):
        np.testing.assert_array_equal(case["seg"][0], mask > 0)
    masks[:, 0] = 255
    dataset = dataset_of(images, masks, about={"class_names": ["background", "a", "b", "c"]})
    assert (dataset["0"]["seg"][0, 0].max(), dataset.class_names[3]) == (-1, "c")
    named = dataset_of(images, masks, about={"class_names": {1: "a", 3: "b", 255: "c"}})
    assert named["0"]["seg"].max() == 255


@pytest.mark.parametrize("as_boxes", [False, True])
def test_what_is_found_in_an_ignored_region_counts_neither_way(as_boxes):
    masks = np.zeros((5, 20, 20), "i1")
    masks[:, 2:6, 2:7], masks[:, 12:] = 1, -1
    images = 0.6 * (masks == 1)
    images[:, 14:18, 5:9] = 0.9

    def predict(chunk):
        found = {"boxes": [[[2, 2, 6, 7], [14, 5, 18, 9]]], "scores": [[0.6, 0.9]]}
        return found if as_boxes else chunk["data"]

    patients = arrays.train_generators(dataset_of(images, masks, "yx", (20, 20)))["val_patient"]
    metrics = validate(patients, predict, test_aug=False, resamples=0).metrics
    assert (metrics["mean_ap"], metrics["false_alarms"]) == (1, 0)


def test_a_label_map_is_not_scored_as_probabilities():
    patients = arrays.train_generators(dataset_of(*phantoms()))["val_patient"]
    with pytest.raises(InputError, match="1 channels, but the classes go up to 3"):
        validate(patients, lambda chunk: chunk["seg"])


def test_by_default_some_samples_are_warped_and_some_stay_sharp():
    image = np.indices((40, 40)).sum(axis=0) % 2
    cf = arrays.Config(patch_size=(16, 16), batch_size=300, n_workers=0)
    dataset = arrays.Dataset(cf, [image], [image], "yx")
    data = cf.pipeline(augment=True)(**next(arrays.BatchGenerator(cf, dataset)))["data"]
    is_sharp = np.isin(data, (0, 1)).all(axis=(1, 2, 3))
    assert 0.3 < is_sharp.mean() < 0.6
