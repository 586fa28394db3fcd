"""What a batch says of a phantom with known sides and classes must agree with what it shows."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest

from patchmill import transforms as t
from patchmill.datasets import arrays, detection, toy, volumes
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.validation.views import mirrored_views
from tests.datasets.files import write_image
from tests.support import boxes_scan, store_of

SIZE = (24, 24, 8)
NAMES = {1: "kidney_right", 2: "Kidney left", 3: "spine"}
# (z, y, x). The spine has two pieces and comes first, so ids differ from classes.
MASK = np.zeros((8, 24, 24), np.uint8)
MASK[1:3, 16:20, 10:14] = MASK[5:7, 16:20, 10:14] = 3
MASK[3:6, 8:14, 4:9], MASK[3:6, 8:14, 15:20] = 1, 2
STILL = {"do_rotation": False, "do_scale": False}


@pytest.fixture(scope="module")
def cf(tmp_path_factory):
    root = tmp_path_factory.mktemp("phantom")
    for name in "ab":
        write_image(root / f"imagesTr/{name}_0000.nii", MASK.astype(np.float32))
        write_image(root / f"labelsTr/{name}.nii", MASK)
    labels = {"background": 0} | {name: label for label, name in NAMES.items()}
    (root / "dataset.json").write_text(json.dumps({"channel_names": {"0": "MR"}, "labels": labels}))
    volumes.prepare(root, None, root / "store", normalisation="none", n_workers=1)
    return volumes.Config(data_dir=root / "store", patch_size=SIZE, n_workers=0, batch_size=16)


def first_batch(cf, steps):
    generator = volumes.BatchGenerator(cf, volumes.Dataset(cf))
    return next(SingleThreadedAugmenter(generator, t.Compose(steps)))


def is_mirrored(sample, x=1):
    return np.nonzero(sample[0] == 1)[x].mean() > np.nonzero(sample[0] == 2)[x].mean()


def test_several_semantic_classes_are_not_mirrored_unless_asked(cf):
    batch = next(detection.training_batches(volumes.Dataset(cf)))
    assert not any(map(is_mirrored, batch["seg"]))
    assert mirrored_views(None, cf, "yxz") == [()]


@pytest.mark.parametrize("asked", [{"mirror": True}, {"mirror_axes": (1,)}])
def test_a_mirror_exchanges_the_partners_that_names_show(cf, asked):
    batch = next(detection.training_batches(volumes.Dataset(cf.replace(da_kwargs=asked | STILL))))
    assert any(map(is_mirrored, batch["data"].round()))
    assert not any(map(is_mirrored, batch["seg"]))
    for boxes, classes in zip(batch["bb_target"], batch["class_targets"], strict=True):
        assert boxes[classes == 1][0, 1] < boxes[classes == 2][0, 1]


def test_arrays_exchange_named_partners():
    mirror = {"swap_labels": [(1, 2)], "swap_axis": 2} | STILL
    cf = arrays.Config(
        patch_size=MASK.shape, n_workers=0, batch_size=16, da_kwargs=mirror, normalisation="none"
    )
    batch = next(detection.training_batches(arrays.Dataset(cf, [MASK * 1.0], [MASK], "zyx")))
    assert not any(is_mirrored(seg, 2) for seg in batch["seg"])
    assert any(is_mirrored(image.round(), 2) for image in batch["data"])


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
@pytest.mark.parametrize("by_class", [True, False])
def test_targets_hold_classes_in_any_order_of_steps(cf, order, by_class):
    boxes = t.ConvertSegToBoundingBoxCoordinates(3, cf.roi_items, class_specific_seg=by_class)
    steps = [t.ConvertIdsToClasses(), t.DownsampleSegForDSTransform((1, 0.5)), boxes]
    batch = first_batch(cf, [steps[number] for number in order])
    expected = batch["data"].round().clip(max=3 if by_class else 1)
    assert (batch["seg"] == expected).all()
    assert (batch["seg_scales"][0] == expected).all()
    assert (batch["seg_scales"][1] == expected[..., 1::2, 1::2, 1::2]).all()
    assert sorted(batch["class_targets"][0]) == [1, 2, 3, 3]
    assert "seg_ids" not in batch


@pytest.mark.parametrize("position", [0, 1, 2])
def test_partners_change_places_wherever_the_mirror_stands(cf, position):
    steps = [t.ConvertIdsToClasses(), cf.box_step()]
    steps.insert(position, t.MirrorTransform((1,), p_per_axis=1))
    batch = first_batch(cf, steps)
    assert is_mirrored(batch["data"][0].round())
    assert not is_mirrored(batch["seg"][0])
    boxes, classes = batch["bb_target"][0], batch["class_targets"][0]
    assert boxes[classes == 1][0, 1] < boxes[classes == 2][0, 1]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3))))
def test_the_balance_counts_partners_as_they_are_delivered(order):
    right_only = np.where(MASK == 1, MASK, 0)
    cf = arrays.Config(patch_size=MASK.shape, p_fg=1, create_bounding_box_targets=True)
    dataset = arrays.Dataset(cf, [MASK * 1.0], [right_only], "zyx", class_names=NAMES)
    mirror = t.MirrorTransform((2,), p_per_axis=1, swap_labels=[(1, 2)], swap_axis=2)
    steps = [mirror, t.DownsampleSegForDSTransform((0.5,)), cf.box_step()]
    with pytest.warns(UserWarning, match="balancing the rest"):
        generator = arrays.BatchGenerator(cf, dataset)
    batch = next(SingleThreadedAugmenter(generator, t.Compose([steps[n] for n in order])))
    assert batch["roi_counts"].tolist() == [0, 8, 0]
    assert batch["forced_bin"].tolist() == [1] * 8
    assert np.concatenate(batch["class_targets"]).tolist() == [2] * 8
    assert np.unique(batch["seg"]).tolist() == np.unique(batch["seg_scales"][0]).tolist() == [0, 2]


@pytest.mark.parametrize("recipe", [t.recipes.nnunet, t.recipes.nndetection, t.recipes.regrcnn])
def test_a_recipe_alone_gives_classes(cf, recipe):
    batch = first_batch(cf, [recipe(SIZE)])
    assert batch["seg"].max() == 3
    for seg, ids, classes in zip(*map(batch.get, ("seg", "seg_ids", "class_targets")), strict=True):
        assert (seg[ids > 0] == classes[ids[ids > 0] - 1]).all()
    objects = sum(len(np.unique(ids[ids > 0])) for ids in batch["seg_ids"])
    assert batch["roi_counts"].sum() == objects


def test_the_settings_ask_for_a_mask_of_each_object(cf):
    batch = next(detection.training_batches(volumes.Dataset(cf.replace(roi_masks=True))))
    masks, classes = batch["roi_masks"][0], batch["class_targets"][0]
    assert (np.tensordot(classes, masks, 1) == batch["seg"][0]).all()


def test_by_default_a_size_to_regress_is_the_size_that_the_patch_shows():
    mask = np.pad(np.ones((20, 20), np.uint8), 14)
    sizes = pd.DataFrame({"pid": ["a"], "roi_id": [1], "class": [1], "area": [400.0]})
    regression = {"regression_columns": ("area",), "bin_edges": (380, 420)}
    regression |= {"prediction_tasks": ("class", "regression"), "mask_kind": "instance"}
    cf = arrays.Config(patch_size=(80, 80), n_workers=0, batch_size=16, **regression)
    dataset = arrays.Dataset(cf, {"a": mask * 1.0}, {"a": mask}, "yx", objects=sizes)
    batch = next(detection.training_batches(dataset))
    assert batch["seg"].sum(axis=(1, 2, 3), dtype=int) == pytest.approx(400, rel=0.03)


def test_generated_shapes_have_no_sides_of_the_body(toy_store):
    cf = toy.Config(data_dir=toy_store, patch_size=(32, 32), n_workers=0)
    assert "orientation" not in next(toy.BatchGenerator(cf, toy.Dataset(cf)))


@pytest.mark.parametrize(
    ("names", "mirror", "axis"),
    [
        ({1: "a", 2: "b"}, {"swap_labels": [(1, 2)], "swap_axis": 1}, 1),
        ({1: "left", 2: "right"}, {"swap_axis": 0}, 0),
        ({1: "left", 2: "right"}, {"mirror": True}, 1),
    ],
)
def test_a_self_built_store_exchanges_partners(tmp_path, names, mirror, axis):
    scan = boxes_scan(SIZE, [(1, np.s_[2:6, 2:6, 2:6]), (2, np.s_[16:20, 16:20, 2:6])])
    store = store_of(tmp_path / "store", {"a": scan}, names)
    cf = volumes.Config(
        data_dir=store, patch_size=SIZE, n_workers=0, batch_size=16, da_kwargs=mirror | STILL
    )
    batch = next(detection.training_batches(volumes.Dataset(cf)))
    assert any(is_mirrored(image.round() - 1, axis) for image in batch["data"])
    assert not any(is_mirrored(seg, axis) for seg in batch["seg"])


@pytest.mark.parametrize("axes", ["zyx", "yxz"])
def test_a_thin_scan_is_not_tilted_out_of_its_patch(axes):
    image = np.moveaxis(np.ones((4, 64, 64)), 0, axes.index("z"))
    cf = arrays.Config(patch_size=image.shape, n_workers=0, da_kwargs={"do_scale": False})
    batch = next(detection.training_batches(arrays.Dataset(cf, [image], [0 * image], axes)))
    assert batch["data"].mean(axis=(1, 2, 3, 4)).min() > 0.8
