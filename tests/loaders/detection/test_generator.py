import itertools
from collections import Counter

import numpy as np
import pytest
from scipy import stats

from patchmill.datasets import toy, volumes
from patchmill.engine import Draft
from patchmill.loaders import (
    MultiThreadedAugmenter,
    SingleThreadedAugmenter,
    Ticket,
    ValidationBatchGenerator,
)
from patchmill.loaders.patches import add_patches
from patchmill.transforms import Compose, MirrorTransform, SpatialTransform
from patchmill.utils.seeds import Seed
from patchmill.utils.store.scan import Scan, Truth
from tests.support import assert_same, boxes_scan, store_of

CUBE = np.s_[20:24, 30:33, 10:14]
ANY_TURN = {f"angle_{axis}": (0, 7) for axis in "xyz"} | {"scale": (0.7, 1.3)}


def generator_for(path, scans=None, class_names=None, kind=volumes.BatchGenerator, **settings):
    cf = volumes.Config(data_dir=store_of(path, scans, class_names) if scans else path, **settings)
    return kind(cf, volumes.Dataset(cf))


def augmented(generator, count):
    stream = SingleThreadedAugmenter(generator, generator.cf.pipeline(augment=True))
    return itertools.islice(stream, count)


@pytest.mark.thorough
@pytest.mark.parametrize("patch", [(16, 16), (16, 16, 8)])
def test_classes_at_100_to_1_are_forced_equally_and_stay_in_view(tmp_path, patch):
    spots = [
        np.s_[y : y + 1, x : x + 1, 5:6]
        for y, x in itertools.product([0, 9, 30, 47], [0, 8, 20, 30, 39])
    ]
    scans = {
        f"common{n}": boxes_scan((48, 40, 12), [(1, spot) for spot in spots]) for n in range(10)
    }
    scans |= {f"rare{n}": boxes_scan((48, 40, 12), [(2, spots[7 * n])]) for n in range(2)}
    elastic = {"do_elastic_deform": True, "alpha": (0, 100), "sigma": (4, 6)}
    generator = generator_for(
        tmp_path,
        scans,
        patch_size=patch,
        batch_size=8,
        observables_rois=["roi_id"],
        da_kwargs=ANY_TURN | elastic,
    )
    forced = Counter()
    for batch in augmented(generator, 500):
        for wanted, present, classes in zip(
            batch["forced_roi"], batch["roi_id"], batch["class_targets"]
        ):
            if wanted:
                assert wanted in present
                forced[classes[present == wanted][0]] += 1
    share = forced[2] / forced.total()
    assert share == pytest.approx(0.5, abs=0.03)
    table = generator.shares().loc["class 2"]
    assert table[["objects", "achieved"]].tolist() == pytest.approx([2 / 202, share])
    assert table["expected"] == pytest.approx(share, abs=0.02)


@pytest.mark.parametrize("augment", [False, True])
@pytest.mark.parametrize("pre_crop", [(16, 24), (31, 36)])
def test_the_anchor_lands_uniformly_within_the_margin(tmp_path, augment, pre_crop):
    scans = {"a": boxes_scan((200, 200, 1), [(1, np.s_[99:100, 99:100, :])])}
    settings = {"patch_size": (16, 24), "pre_crop_size": pre_crop, "p_fg": 1}
    generator = generator_for(
        tmp_path, scans, da_kwargs={"angle_x": (0, 7), "scale": (1.5, 2)}, **settings
    )
    assert next(generator)["data"].shape == (20, 1, *pre_crop)
    stream = SingleThreadedAugmenter(generator, generator.cf.pipeline(augment))
    places = np.concatenate([np.concatenate(next(stream)["bb_target"]) for _ in range(100)])
    for axis, allowed in enumerate([range(2, 14), range(3, 21)]):
        counts = Counter(places[:, axis].tolist())
        assert sorted(counts) == list(allowed)
        assert stats.chisquare(list(counts.values())).pvalue > 1e-3


def test_at_the_border_the_margin_gives_way_and_nothing_is_padded(tmp_path):
    scans = {"a": boxes_scan((40, 30, 20), [(1, np.s_[0:1, 29:30, 19:20])])}
    batch = next(generator_for(tmp_path, scans, patch_size=(16, 16, 8), p_fg=1))
    assert (batch["seg"][:, 0, 0, -1, -1] == 1).all()
    assert batch["data"].min() == 1


def test_a_turned_patch_has_real_voxels_in_its_corners(tmp_path):
    scans = {"a": boxes_scan((90, 90, 1), [(1, np.s_[45:46, 45:46, :])])}
    generator = generator_for(tmp_path, scans, patch_size=(24, 24), p_fg=1, da_kwargs=ANY_TURN)
    assert min(batch["data"].min() for batch in augmented(generator, 5)) > 0.999


def test_exact_steps_behind_a_generator_equal_those_on_its_arrays(toy_store):
    cf = toy.Config(data_dir=toy_store, patch_size=(32, 40, 8))
    generator = toy.BatchGenerator(cf, toy.Dataset(cf))
    fused = SingleThreadedAugmenter(generator, Compose([Compose([]), MirrorTransform()])).batch(0)
    stepwise = SingleThreadedAugmenter(
        generator, Compose([lambda **b: b, MirrorTransform()])
    ).batch(0)
    assert_same(fused, stepwise)


@pytest.mark.parametrize("patch", [(40, 48), (40, 48, 6)])
@pytest.mark.parametrize("mode", ["constant", "reflect"])
def test_stored_masks_warp_like_the_image_they_match(tmp_path, patch, mode):
    objects = [(1, np.s_[0:4, 0:5, 0:3]), (1, CUBE), (2, np.s_[50:60, 44:50, 15:20])]
    generator = generator_for(tmp_path, {"a": boxes_scan((60, 50, 20), objects)}, patch_size=patch)
    borders = {"border_mode_data": mode, "border_mode_seg": mode, "border_cval_data": 1}
    stream = SingleThreadedAugmenter(
        generator, SpatialTransform(patch, 10, order_data=0, **borders)
    )
    for batch in itertools.islice(stream, 20):
        assert np.mean(batch["data"] - 1 != batch["seg"]) < 1e-4


def test_half_of_the_slots_are_forced_with_the_cap_off(tmp_path):
    scans = {"a": boxes_scan((60, 50, 20), [(1, CUBE)])}
    generator = generator_for(
        tmp_path, scans, patch_size=(4, 4), batch_size=50, empty_samples_max_ratio=1
    )
    forced = [next(generator)["forced_roi"] > 0 for _ in range(200)]
    assert np.mean(forced) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("patch", [(8, 8), (8, 8, 8)])
def test_empty_patches_are_capped_and_counts_describe_the_patches(tmp_path, patch):
    scans = {"a": boxes_scan((60, 50, 20), [(1, CUBE), (2, np.s_[25:27, 30:33, 10:14])])}
    generator = generator_for(tmp_path, scans, patch_size=patch, batch_size=10, p_fg=0)
    for batch in [*itertools.islice(generator, 20), *augmented(generator, 20)]:
        present = [np.unique(seg[seg > 0]) for seg in batch["seg"]]
        assert batch["empty_samples_count"] == sum(not len(ids) for ids in present)
        assert batch["empty_samples_count"] <= (6 if "bb_target" not in batch else 7)
        assert batch["roi_counts"].tolist() == [sum(n in ids for ids in present) for n in (1, 2)]


def numbered_slices(labels):
    image = np.broadcast_to(np.arange(labels.shape[2], dtype=float), (1, *labels.shape))
    return Scan(image, {"default": Truth(labels)})


def test_a_free_patch_takes_any_slice_and_not_only_the_empty_one(tmp_path):
    labels = np.zeros((8, 8, 10), np.int8)
    labels[2:5, 2:5, 1:] = 1
    settings = {"patch_size": (8, 8), "batch_size": 50, "p_fg": 0}
    generator = generator_for(tmp_path, {"a": numbered_slices(labels)}, **settings)
    slices = np.concatenate([next(generator)["data"][:, 0, 0, 0] for _ in range(20)])
    counts = np.bincount(slices.round().astype(int), minlength=10)
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("patch", [(8, 8), (8, 8, 3)])
def test_no_patch_is_spent_on_what_is_ignored(tmp_path, patch):
    unlabelled = np.full((8, 8, 30), -1, np.int8)
    sparse = unlabelled.copy()
    sparse[..., [0, 11, 20]] = 0
    sparse[3, 3, 20], sparse[0, 0, 11] = 1, -1
    scans = {"a": numbered_slices(sparse), "b": numbered_slices(unlabelled)}
    settings = {"patch_size": patch, "batch_size": 60, "p_fg": 0, "empty_samples_max_ratio": 1}
    batch = next(generator_for(tmp_path, scans, **settings))
    assert all((seg >= 0).any() for seg in batch["seg"])
    assert np.unique(batch["data"][batch["seg"] >= 0].round()).tolist() == [0, 11, 20]


def test_a_class_of_many_specks_is_forced_no_more_often_than_another(tmp_path):
    labels = np.zeros((40, 40, 1), np.int8)
    labels[:20:2, ::2], labels[30:, 30:] = 1, 2
    settings = {"patch_size": (4, 4), "batch_size": 400, "p_fg": 1, "batch_random_ratio": 1}
    batch = next(generator_for(tmp_path, {"a": numbered_slices(labels)}, **settings))
    assert batch["forced_bin"].mean() == pytest.approx(0.5, abs=0.08)


def test_single_picks_say_what_the_arrays_do(tmp_path):
    scans = {"a": boxes_scan((60, 50, 20), [(1, CUBE)])}
    generator = generator_for(tmp_path, scans, patch_size=(16, 16))
    picks, seg = generator.sampler.picks(Ticket(0, Seed(0))), []
    for own in (picks, list(picks)):
        add_patches(draft := Draft({}), generator.dataset, own)
        seg.append(draft.read("seg"))
    assert seg[0].any()
    np.testing.assert_array_equal(*seg)


def test_patients_repeat_only_when_they_must(tmp_path):
    scans = {f"p{n}": boxes_scan((60, 50, 20), [(1, CUBE)]) for n in range(8)}
    generator = generator_for(tmp_path, scans, patch_size=(8, 8, 8), batch_size=8)
    assert all(len(set(next(generator)["pid"])) == 8 for _ in range(50))


def test_absent_classes_give_one_note_and_a_full_batch(tmp_path):
    scans = {f"p{n}": boxes_scan((60, 50, 20), [(kind, CUBE)]) for n, kind in enumerate([2, 4, 4])}
    with pytest.warns(UserWarning, match="no a, c, e") as notes:
        batch = next(generator_for(tmp_path, scans, dict(enumerate("abcde", 1)), batch_size=8))
    assert (len(notes), len(batch["data"]), len(batch["roi_counts"])) == (1, 8, 5)


@pytest.mark.filterwarnings("ignore:these scans")
def test_only_healthy_scans_give_empty_targets(tmp_path):
    tasks = {
        "prediction_tasks": ["class", "regression"],
        "regression_columns": ["size"],
        "bin_edges": [1],
    }
    (batch,) = augmented(generator_for(tmp_path, {"a": boxes_scan((20, 20, 9), [])}, **tasks), 1)
    assert batch["empty_samples_count"] == 8
    assert [
        batch[key][0].shape for key in ("bb_target", "class_targets", "regression_targets")
    ] == [(0, 6), (0,), (0, 1)]


@pytest.mark.filterwarnings("ignore:these scans")
@pytest.mark.parametrize(("depth", "starts"), [(1, {1}), (31, {1}), (32, {1}), (33, {1, 2})])
def test_any_depth_gives_a_whole_patch(tmp_path, depth, starts):
    image = np.broadcast_to(np.arange(1.0, depth + 1), (1, 8, 8, depth))
    scan = Scan(image, {"default": Truth(np.zeros(image.shape[1:], int), [])})
    data = next(generator_for(tmp_path, {"a": scan}, patch_size=(8, 8, 32), batch_size=40))["data"]
    assert data.shape[-1] == 32
    assert (np.count_nonzero(data, axis=-1) == min(depth, 32)).all()
    assert {sample[sample > 0].min() for sample in data} == starts


def test_channels_and_the_background_for_plots(tmp_path):
    scans = {"a": boxes_scan((9, 9, 9), [], channels=4)}
    with pytest.warns(UserWarning, match="no object"):
        (batch,) = augmented(generator_for(tmp_path, scans, channels=[3, 0], plot_bg_chan=2), 1)
    assert batch["data"][0, :, 4, 4, 4].tolist() == pytest.approx([4, 1])
    assert batch["plot_bg"][0, :, 4, 4, 4].tolist() == pytest.approx([3])


def test_regression_bins_are_balanced_without_classes(tmp_path):
    objects = [(3, np.s_[n : n + 1, :2, :2]) for n in range(0, 20, 2)]
    tasks = {"prediction_tasks": ["regression"], "regression_columns": ["size"], "bin_edges": [15]}
    generator = generator_for(
        tmp_path, {"a": boxes_scan((60, 9, 9), objects)}, p_fg=1, batch_random_ratio=0, **tasks
    )
    batch = next(generator)
    assert Counter(batch["forced_bin"].tolist()) == {0: 4, 1: 4}
    assert batch["rg_bin_targets"][0].tolist() == [1] + [2] * 9
    assert batch["class_targets"][0].tolist() == [1] * 10


@pytest.mark.parametrize("workers", [0, 1, 4, 12])
def test_validation_visits_each_patient_once_in_every_pass(toy_store, workers):
    cf = toy.Config(data_dir=toy_store, batch_size=3, select_prototype_subset=10)
    sampler = ValidationBatchGenerator(cf, toy.Dataset(cf))
    with MultiThreadedAugmenter(sampler, None, workers) as stream:
        first = list(stream)
        next(iter(stream))
        assert len(first) == len(stream) == 4
        assert [pid for batch in first for pid in batch["pid"]] == sampler.dataset.pids
        assert_same(list(stream), first)
