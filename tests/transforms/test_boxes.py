import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from patchmill.transforms import (
    AffineTransform,
    CenterCropTransform,
    Compose,
    DownsampleSegForDSTransform,
    GaussianNoiseTransform,
    MirrorTransform,
    PadTransform,
    SpatialTransform,
)
from patchmill.transforms import ConvertSegToBoundingBoxCoordinates as ToBoxes
from patchmill.utils.boxes import corners


@given(seed=st.integers(0, 999), dim=st.sampled_from([2, 3]), most=st.sampled_from([1, 12, 900]))
def test_boxes_and_classes_match_scipy(seed, dim, most):
    rng = np.random.default_rng(seed)
    coarse = rng.integers(-1, most + 1, rng.integers(1, 13, dim))
    seg = np.kron(
        coarse * (rng.random(coarse.shape) < 0.6), np.ones(rng.choice([1, 3, 20], dim), int)
    )
    classes = rng.integers(1, 400, most)
    convert = ToBoxes(dim, ["class_targets"], class_specific_seg=True)
    result = convert(seg=seg[None, None], class_targets=[classes])

    expected = {n: box for n, box in enumerate(ndimage.find_objects(seg.clip(0))) if box}
    assert [tuple(map(slice, *ends)) for ends in zip(*corners(result["bb_target"][0]))] == [
        *expected.values()
    ]
    np.testing.assert_array_equal(result["class_targets"][0], classes[[*expected]])
    np.testing.assert_array_equal(
        result["seg"][0, 0], np.where(seg > 0, classes[seg.clip(1) - 1], seg)
    )


def test_empty_single_and_touching_objects_share_a_batch():
    seg = np.zeros((3, 1, 5, 14), np.uint8)
    seg[1, 0, 1:3, 2:7], seg[2, 0, 0, :12] = 1, np.arange(1, 13)
    result = ToBoxes(2, ["size"], roi_masks=True)(
        seg=seg, size=[np.empty((0, 2)), np.ones((1, 2)), np.ones((12, 2))]
    )
    assert [boxes.shape for boxes in result["bb_target"]] == [(0, 4), (1, 4), (12, 4)]
    assert [size.shape for size in result["size"]] == [(0, 2), (1, 2), (12, 2)]
    assert result["bb_target"][1].tolist() == [[1, 2, 3, 7]]
    np.testing.assert_array_equal(result["roi_masks"][2][4], seg[2] == 5)
    np.testing.assert_array_equal(result["seg"], seg > 0)


@pytest.mark.parametrize("crop_first", [True, False])
def test_items_stay_aligned_when_a_crop_loses_an_object(crop_first):
    seg = np.zeros((1, 1, 10, 20), np.uint8)
    seg[..., 4, 8], seg[..., 0, 0], seg[..., 5, 10] = 3, 7, 40
    steps = [CenterCropTransform(6), ToBoxes(2, ["class_targets", "name"], roi_masks=True)]
    items = {"class_targets": [np.arange(1, 41)], "name": [np.arange(1, 41).astype(str)]}
    result = Compose(steps if crop_first else steps[::-1])(data=seg, seg=seg, **items)
    assert result["class_targets"][0].tolist() == [3, 40]
    assert result["name"][0].tolist() == ["3", "40"]
    assert result["bb_target"][0].tolist() == [[2, 1, 3, 2], [3, 3, 4, 4]]
    assert np.argwhere(result["roi_masks"][0]).tolist() == [[0, 0, 2, 1], [1, 0, 3, 3]]


def test_a_mirrored_box_is_the_box_of_the_mirrored_mask():
    batch = {"data": np.zeros((20, 1, 10, 7)), "bb_target": [np.array([[2, 0, 5, 1]])] * 20}
    boxes = MirrorTransform(axes=(0,)).run(batch, 0)["bb_target"]
    assert {tuple(box[0]) for box in boxes} == {(2, 0, 5, 1), (5, 0, 8, 1)}


def test_huge_ids_neither_wrap_nor_cost_memory():
    seg = np.zeros((1, 1, 4, 4), np.int64)
    seg[..., 0, 0], seg[..., 3, 3] = 2**60, 2**32
    assert ToBoxes(2, [])(seg=seg)["bb_target"][0].tolist() == [[3, 3, 4, 4], [0, 0, 1, 1]]


def test_large_classes_widen_the_mask():
    convert = ToBoxes(2, [], class_specific_seg=True)
    assert convert(seg=np.ones((1, 1, 2, 2), "u1"), class_targets=[[300]])["seg"].max() == 300


def test_components_of_classes_become_objects():
    seg = np.zeros((1, 1, 6, 9), np.int16)
    seg[..., 0, :2], seg[..., 0, 2:4], seg[..., 4, :2], seg[..., 5, 8] = 2, 5, 2, -1
    result = ToBoxes(2, ["age"], True, True)(seg=seg, age=[61])
    assert result["bb_target"][0].tolist() == [[0, 0, 1, 2], [0, 2, 1, 4], [4, 0, 5, 2]]
    assert result["class_targets"][0].tolist() == [2, 5, 2]
    assert result["age"][0].tolist() == [61] * 3
    np.testing.assert_array_equal(result["seg"], seg)


def test_whole_floats_are_accepted_and_fractions_refused():
    assert ToBoxes(2, [])(seg=np.full((1, 1, 2, 3), 2.0))["bb_target"][0].tolist() == [[0, 0, 2, 3]]
    with pytest.raises(ValueError, match=r"0\.5.*nearest neighbour"):
        ToBoxes(2, [])(seg=np.full((1, 1, 2, 3), 0.5))


def test_an_id_without_an_entry_names_the_patient():
    with pytest.raises(ValueError, match=r"patient p7.*id 3.*'class_targets'"):
        ToBoxes(2, ["class_targets"])(seg=np.full((1, 1, 2, 2), 3), class_targets=[[1]], pid=["p7"])


def test_a_reflected_instance_gets_a_box_for_each_appearance():
    seg = np.zeros((1, 1, 8, 12), np.uint16)
    seg[0, 0, 2:5, 2:4] = 300
    batch = PadTransform((8, 24), "reflect", "reflect")(data=seg, seg=seg)
    result = ToBoxes(2, (), by_piece=True)(**batch)
    assert result["bb_target"][0].tolist() == [[2, 3, 5, 5], [2, 8, 5, 10]]
    assert result["roi_ids"][0].tolist() == [300, 300]
    assert (result["seg"] == batch["seg"]).all()


@pytest.mark.parametrize("dtype", [int, float])
def test_a_disc_keeps_its_box_when_it_is_rotated(dtype):
    boxes = [np.array([[10, 10, 30, 30]], dtype)]
    result = AffineTransform(rotation=(45, 45))(data=np.ones((1, 1, 40, 40)), bb_target=boxes)
    np.testing.assert_allclose(result["bb_target"][0], boxes[0])


@pytest.mark.parametrize("alpha", [0, 150])
@pytest.mark.parametrize("radii", [(14, 6), (12, 5, 8)])
def test_a_carried_box_is_that_of_the_warped_ellipsoid(radii, alpha):
    dim = len(radii)
    offsets = np.moveaxis(np.indices((48,) * dim), 0, -1) - 23.5
    seg = np.tile(((offsets / radii) ** 2).sum(axis=-1) <= 1, (6, 1, *[1] * dim)).astype(np.uint8)
    batch = ToBoxes(dim)(data=seg, seg=seg, spacing=(1, 1.2, 1.3)[:dim])
    warp = SpatialTransform(None, alpha=(0, alpha), random_crop=False, order_data=1)
    carried = warp.run(batch, 0)
    np.testing.assert_allclose(carried["bb_target"], ToBoxes(dim)(**carried)["bb_target"], atol=1)


def test_a_box_of_one_voxel_survives_shrinking():
    boxes = [np.array([[at, at, at + 1, at + 1] for at in range(20)])]
    result = AffineTransform(zoom=(0.4, 0.4))(data=np.ones((1, 1, 20, 20)), bb_target=boxes)
    lower, upper = corners(result["bb_target"][0])
    assert (upper - lower).tolist() == [[1, 1]] * 20


NUMPY_MODES = ["reflect", "symmetric", "wrap"]


@given(seed=st.integers(0, 999), mode=st.sampled_from(NUMPY_MODES), by_piece=st.booleans())
def test_each_copy_of_an_object_has_its_own_box(seed, mode, by_piece):
    """Copies are numbered by counting the places where the padding changes direction or jumps."""
    rng = np.random.default_rng(seed)
    shape = rng.integers(3, 7, 2)
    seg = np.zeros(shape, np.uint8)
    seg[*(slice(*sorted(rng.choice(side + 1, 2, replace=False))) for side in shape)] = 2
    margins = rng.integers(0, 14, 2)
    padded, parts = np.pad(seg, [(n, n) for n in margins], mode), []
    for side, margin in zip(shape, margins):
        step = side - (mode == "reflect")
        cuts = [*range(margin, 0, -step), *range(margin + side, 2 * margin + side, step)]
        parts.append(np.split(np.arange(2 * margin + side), sorted(cuts)))
    expected = []
    for rows, columns in itertools.product(*parts):
        y, x = np.nonzero(padded[np.ix_(rows, columns)])
        if len(y):
            expected.append(
                [rows[y.min()], columns[x.min()], rows[y.max()] + 1, columns[x.max()] + 1]
            )

    steps = [PadTransform(padded.shape, mode, mode), ToBoxes(2, ["name"], by_piece=by_piece)]
    result = Compose(steps)(data=seg[None, None], seg=seg[None, None], name=[["a", "b"]])
    assert sorted(result["bb_target"][0].tolist()) == sorted(expected)
    assert result["name"][0].tolist() == ["b"] * len(expected)
    assert "seg_copies" not in result


@pytest.mark.parametrize("mode", ["reflect", "mirror", "wrap", "grid-wrap", "grid-mirror"])
@pytest.mark.parametrize("start", [0, 3])
@pytest.mark.parametrize("alpha", [0, 30])
def test_no_warp_lets_a_box_span_a_reflection(mode, start, alpha):
    seg = np.zeros((6, 1, 20, 20), np.uint8)
    seg[..., start : start + 6, start : start + 6] = 1
    fixed = {"do_scale": False, "random_crop": False, "order_data": 0}
    warp = SpatialTransform((50, 50), alpha=(0, alpha), border_mode_seg=mode, **fixed)
    # The noise ends the first pass, so the copies must come through a second.
    steps = [warp, GaussianNoiseTransform(), MirrorTransform(), ToBoxes(2, roi_masks=True)]
    result = Compose(steps).run({"data": seg, "seg": seg}, 0)
    lower, upper = corners(np.concatenate(result["bb_target"]))
    assert len(lower) >= 6 * 4
    assert (upper - lower).max() <= 10
    assert (result["roi_masks"][0].sum(axis=0) == result["seg"][0]).all()


def test_a_foreign_step_that_moves_the_mask_cuts_no_object_in_two():
    seg = np.pad(np.ones((1, 1, 2, 6), np.uint8), [(0, 0), (0, 0), (3, 3), (3, 3)])

    def shift(**batch):
        return batch | {"seg": np.roll(batch["seg"], -5, axis=3)}

    steps = [PadTransform((8, 16), "reflect", "reflect"), shift, ToBoxes(2)]
    assert Compose(steps)(data=seg, seg=seg)["bb_target"][0].tolist() == [[3, 0, 5, 6]]


@pytest.mark.parametrize("by_piece", [False, True])
def test_slivers_are_ignored_and_get_no_box(by_piece):
    seg = np.zeros((2, 1, 8, 12), np.uint8)
    seg[0, :, :2, 1:9], seg[0, :, 4:6, 5:7], seg[0, :, 3:7, 9:], seg[0, :, 4:6, :1] = 1, 2, 3, 4
    steps = [
        DownsampleSegForDSTransform([0.5]),
        ToBoxes(2, ["name"], sliver_width=2, by_piece=by_piece),
    ]
    result = Compose(steps)(seg=seg, name=[list("abcd")] * 2)
    assert sorted(result["name"][0]) == ["b", "c"]
    assert sorted(result["bb_target"][0].tolist()) == [[3, 9, 7, 12], [4, 5, 6, 7]]
    np.testing.assert_array_equal(result["seg"] == -1, np.isin(seg, (1, 4)))
    np.testing.assert_array_equal(result["seg_scales"][0] < 0, result["seg"][..., 1::2, 1::2] < 0)
