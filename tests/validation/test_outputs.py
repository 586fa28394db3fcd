"""Regions, instances and points: the way back undoes the targets."""

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree

from patchmill import transforms as t
from patchmill.datasets import microscopy
from patchmill.utils.errors import InputError
from patchmill.utils.label_scheme import LabelScheme
from patchmill.validation import instance_table, predict_all, validate
from patchmill.validation.outputs import blocks, instances
from tests.datasets.files import write_picture
from tests.validation.support import array_patients, one_hot

TUMOUR = {"whole": (1, 2, 3), "core": (2, 3), "enhancing": (3,)}


def with_regions(monkeypatch, mask, regions):
    patients = array_patients([mask], patch_size=(8, 8))
    scheme = LabelScheme("semantic", patients.dataset.class_names, regions)
    monkeypatch.setattr(patients.dataset, "labels", scheme)
    return patients, lambda chunk: np.concatenate(scheme.region_masks(chunk["seg"]), axis=1) > 0


def nested_squares():
    mask = np.zeros((20, 20), np.int8)
    mask[2:18, 2:18], mask[5:15, 5:15], mask[8:12, 8:12], mask[0] = 1, 2, 3, -1
    return mask


@pytest.mark.parametrize(
    "regions",
    [
        TUMOUR,
        {"a": (1, 2), "b": (2, 3)},
        {"outer": (1, 2), "inner": (3,)},
        {"a": (1,), "b": (2,), "c": (3,), "all": (1, 2, 3)},
    ],
)
def test_regions_are_saved_as_a_label_map_that_gives_them_back(tmp_path, monkeypatch, regions):
    mask = nested_squares()
    patients, predict = with_regions(monkeypatch, mask, regions)
    metrics = validate(patients, predict, tmp_path, resamples=0).metrics
    assert metrics["region_dice"] == dict.fromkeys(regions, 1)
    assert [metrics["mean_dice"], metrics["mean_region_hd95"], metrics["false_alarms"]] == [1, 0, 0]
    saved = np.load(tmp_path / "masks/0.npy")
    for members in regions.values():
        np.testing.assert_array_equal(np.isin(saved, members), np.isin(mask, members))


def test_a_network_for_classes_is_scored_by_region_too(monkeypatch):
    patients, _ = with_regions(monkeypatch, nested_squares(), TUMOUR)

    def without_enhancing(chunk):
        return np.concatenate([chunk["seg"].clip(0, 2) == n for n in range(4)], axis=1)

    metrics = validate(patients, without_enhancing, resamples=0).metrics
    assert metrics["region_dice"] == {"whole": 1, "core": 1, "enhancing": 0}
    assert list(metrics["dice"].values()) == pytest.approx([1, 2 * 84 / 184, 0])
    with pytest.raises(InputError, match=r"2 channels.*or of each of the 3 regions"):
        validate(patients, lambda chunk: without_enhancing(chunk)[:, :2])


def test_a_softmax_is_not_taken_for_as_many_regions(monkeypatch):
    patients, _ = with_regions(monkeypatch, nested_squares().clip(0), TUMOUR | {"rim": (1,)})
    assert validate(patients, one_hot(patients), resamples=0).metrics["mean_region_dice"] == 1


def test_regions_that_contradict_each_other_give_the_likeliest_class(tmp_path, monkeypatch):
    patients, _ = with_regions(monkeypatch, nested_squares(), TUMOUR)
    for number, (chances, label) in enumerate([((0.4, 0.9, 0.1), 2), ((0.1, 0.2, 0.6), 0)]):
        output = np.reshape(chances, (3, 1, 1))
        files = predict_all(patients, lambda c, p=output: 0 * c["data"] + p, tmp_path / str(number))
        assert np.unique(np.load(files["0"])).tolist() == [label]


def cells(seed, shape, radius=7):
    """Balls that press against each other, with ids far apart."""
    rng = np.random.default_rng(seed)
    centres = np.argwhere(np.ones(np.floor_divide(shape, 10), bool)) * 10 + 5
    centres = centres + rng.uniform(-2, 2, centres.shape)
    distances, nearest = KDTree(centres).query(np.argwhere(np.ones(shape, bool)))
    return (7 * (nearest + 1) * (distances < radius)).reshape(shape).astype(np.uint16)


def instance_patients(root, mask, **settings):
    for folder in ("images", "masks"):
        (root / folder).mkdir(parents=True)
        tifffile.imwrite(root / folder / "a.tif", mask, photometric="minisblack")
    settings = {"patch_size": (24,) * mask.ndim, "workflow": "instance"} | settings
    cf = microscopy.Config(data_dir=root, **settings)
    return microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))


def targets_of(*channels):
    step = t.InstanceTargetsTransform(*filter(None, [channels]))
    return lambda chunk: step.run(chunk, 0)["instance_targets"]


def agreement(saved, mask):
    """The share of the foreground that has the id which most of its object has."""
    np.testing.assert_array_equal(saved > 0, mask > 0)
    counts = pd.crosstab(saved[mask > 0], mask[mask > 0]).to_numpy()
    assert counts.shape[0] == counts.shape[1]
    return counts.max(axis=0).sum() / counts.sum()


@pytest.mark.parametrize(
    ("channels", "least"),
    [((), 0.995), (("contour", "foreground"), 0.995), (("foreground", "distance"), 0.95)],
)
@pytest.mark.parametrize("shape", [(50, 60), (20, 30, 30)])
def test_watershed_parts_objects_that_touch(tmp_path, shape, channels, least):
    mask = cells(0, shape)
    patients = instance_patients(tmp_path, mask)
    options = {"instance_channels": channels or None, "resamples": 0, "tolerance": None}
    metrics = validate(patients, targets_of(*channels), tmp_path / "out", **options).metrics
    assert [metrics[name] for name in ("instance_f1", "mean_dice", "mean_ap")] == [1, 1, 1]
    assert agreement(tifffile.imread(tmp_path / "out/masks/a.tif"), mask) > least


def test_boxes_and_specks_come_back_exactly(tmp_path):
    mask = np.zeros((30, 40), np.uint16)
    mask[2:20, 3:12], mask[2:20, 12:33], mask[20:26, 3:33] = 5, 900, 6
    mask[28, 2], mask[27:29, 20:30] = 1, 2
    patients = instance_patients(tmp_path, mask)
    assert validate(patients, targets_of(), tmp_path / "all").metrics["instance_ap"] == 1
    assert agreement(tifffile.imread(tmp_path / "all/masks/a.tif"), mask) == 1
    files = predict_all(patients, targets_of(), tmp_path / "large", min_voxels=2, run_lengths=True)
    assert agreement(tifffile.imread(files["a.tif"]), mask * (mask != 1)) == 1
    assert len(pd.read_csv(tmp_path / "large/masks.csv")) == 4


@pytest.mark.thorough
@settings(max_examples=6)
@given(seed=st.integers(0, 99), shape=st.sampled_from([(50, 60), (20, 30, 20)]))
def test_blocks_give_the_objects_of_one_watershed(tmp_path_factory, seed, shape):
    root, mask = tmp_path_factory.mktemp("cells"), cells(seed, shape)
    mask[:4] = 0
    mask[:3] = 9999  # far longer than a block and its margins
    patients = instance_patients(root, mask, patch_size=shape)
    whole = tifffile.imread(predict_all(patients, targets_of(), root / "whole")["a.tif"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "BLOCK_SIDES", {2: 13, 3: 13})
        patch.setattr(instances, "_MARGINS", {2: 6, 3: 6})
        parted = tifffile.imread(predict_all(patients, targets_of(), root / "parted")["a.tif"])
    assert agreement(parted, whole) > 0.999


def test_the_pipeline_names_the_channels(tmp_path):
    step = t.InstanceTargetsTransform(("distance", "contour", "foreground"))
    patients = instance_patients(tmp_path, cells(1, (30, 30)), augmentation=step)
    assert validate(patients, targets_of(*step.channels)).metrics["instance_f1"] == 1
    with pytest.raises(InputError, match=r"2 channels, where .* name them in instance_channels"):
        validate(patients, targets_of("foreground", "contour"))


def test_channels_of_an_unusual_meaning_are_asked_about(tmp_path):
    patients = instance_patients(tmp_path, np.eye(24, dtype=np.uint8))

    def softmax(chunk):
        return np.concatenate([chunk["seg"] == label for label in range(3)], axis=1)

    for predict in (softmax, targets_of("foreground", "contour")):
        with pytest.raises(InputError, match="channels, of unknown meaning"):
            validate(patients, predict)
    assert validate(patients, lambda chunk: softmax(chunk)[:, :2]).metrics["instance_f1"] == 1


@pytest.mark.thorough
def test_real_nuclei_come_back(sample_data, tmp_path):
    mask = tifffile.imread(sample_data / "stardist_2d/mask2d.tif")
    patients = instance_patients(tmp_path, mask, patch_size=(128, 128))
    saved = tifffile.imread(predict_all(patients, targets_of(), tmp_path / "out")["a.tif"])
    hits, misses, false_alarms = instance_table(saved, mask, [0.9]).iloc[0, 1:]
    assert hits / (hits + misses + false_alarms) > 0.97


@pytest.mark.parametrize("side", [17, 1000])
@pytest.mark.parametrize("shape", [(40, 50), (20, 30, 30)])
def test_peaks_of_heat_maps_are_the_points(tmp_path, monkeypatch, shape, side):
    monkeypatch.setattr(blocks, "BLOCK_SIDES", {2: side, 3: side})
    rng, dim = np.random.default_rng(0), len(shape)
    points = np.argwhere(np.ones(np.floor_divide(shape, 10), bool)) * 10 + 5
    points = points + rng.uniform(-2, 2, points.shape)
    points[0], points[1, -1] = 0.2, 16.5
    classes = 1 + np.arange(len(points)) % 2
    step = t.HeatMapTransform(classes_key="classes", n_classes=2)
    batch = {"data": np.ones((1, 1, *shape)), "points": [points], "classes": [classes]}
    mask = np.zeros(shape, np.uint8)
    mask[*np.rint(points).astype(int).T] = classes
    axes, heat_maps = "zyx"[-dim:], step(**batch)["heat_maps"]
    patients = array_patients([mask], heat_maps, f"c{axes}", patch_size=(16,) * dim)

    metrics = validate(patients, lambda c: c["data"], tmp_path, outputs="points").metrics
    assert [metrics["point_f1"], metrics["mean_ap"], metrics["hits"]] == [1, 1, len(points)]
    saved = pd.read_csv(tmp_path / "masks/0.csv")
    distances, rows = KDTree(saved[list(axes)]).query(points)
    assert distances.max() < 0.02
    np.testing.assert_array_equal(saved["class"][rows], classes)


def test_each_point_is_hit_once_and_within_the_tolerance():
    mask, peaks = np.zeros((2, 16, 16), np.uint8)
    mask[4, 4], mask[12, 4] = 1, 1
    peaks[4, 2], peaks[4, 6], peaks[12, 8] = 1, 1, 1
    patients = array_patients([mask], [peaks])
    for tolerance, counts in ((3, [1, 1, 2]), (4.5, [2, 0, 1])):
        result = validate(
            patients, lambda c: c["data"], outputs="points", point_tolerance=tolerance
        )
        assert result.tables["points"].iloc[0, 1:].tolist() == counts
    assert result.metrics["point_f1"] == pytest.approx(0.8)


def test_tables_of_points_come_back_also_for_new_pictures(tmp_path):
    # The balls of the first two touch.
    points = pd.DataFrame({"y": [5.25, 5.25, 20, 9], "x": [4, 8, 30.5, 58], "class": [1, 1, 2, 1]})
    for folder in ("data/images", "new"):
        write_picture(tmp_path / folder / "a.png", np.zeros((24, 64), np.uint8))
    (tmp_path / "data/masks").mkdir()
    points.to_csv(tmp_path / "data/masks/a.csv", index=False)
    settings = {"workflow": "detection", "n_classes": 3, "patch_size": (16, 16)}
    cf = microscopy.Config(data_dir=tmp_path / "data", exp_dir=tmp_path / "run", **settings)
    whole = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
    part = microscopy.get_train_generators(cf)["val_patient"]
    for patients, count in ((part, 1), (whole, 4)):
        metrics = validate(patients, lambda chunk: chunk["heat_maps"], tmp_path / "out").metrics
        assert [metrics["point_f1"], metrics["mean_ap"], metrics["objects"]] == [1, 1, count]
    saved = pd.read_csv(tmp_path / "out/masks/a.csv").sort_values("x")
    np.testing.assert_allclose(saved[["y", "x", "class"]], points, atol=0.01)

    new = microscopy.get_test_generator(cf.replace(test_data_dir=tmp_path / "new"))["test"]
    files = predict_all(new, lambda chunk: chunk["data"].repeat(2, axis=1), tmp_path / "none")
    assert files["a.png"].read_text() == "y,x,class,score\n"
