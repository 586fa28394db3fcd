"""Left stays left through every step that only reorders voxels."""

import itertools

import numpy as np
import pytest

from patchmill import transforms as t

# A class is told by its size, and the place of the marker tells which axis runs from side to side.
SEG = np.zeros((8, 8, 8), np.uint8)
SEG[2:4, 0:2, 3:5], SEG[2:4, 5:8, 3:5], SEG[6, 3:5, 0] = 1, 2, 3
SCHEME = {"orientation": "PLS", "partners": ((1, 2),), "mask_kind": "semantic"}
STEPS = [
    t.MirrorTransform(),
    t.Rot90Transform(p_per_sample=0.8),
    t.TransposeAxesTransform(),
    t.ReorientTransform(0.7, 0.7, 0.5),
]


def batch_of(count=24, **keys):
    seg = np.tile(SEG, (count, 1, 1, 1, 1))
    return {"data": seg.astype(np.float32), "seg": seg, "axes": "yxz"} | SCHEME | keys


def offset_of_left(seg):
    return np.argwhere(seg == 2).mean(axis=0) - np.argwhere(seg == 1).mean(axis=0)


@pytest.mark.parametrize("steps", list(itertools.product(STEPS, repeat=2)))
def test_left_keeps_its_end_of_the_axis(steps):
    result = t.Compose(list(steps)).run(batch_of(), 0)
    for image, seg in zip(result["data"][:, 0], result["seg"][:, 0]):
        assert sorted(offset_of_left(seg)) == [0, 0, 5.5]
        assert ((image == 3) == (seg == 3)).all()
        assert ((image > 0) == (seg > 0)).all()


@pytest.mark.parametrize(
    ("keys", "settings", "is_exchanged"),
    [
        ({}, {}, True),
        ({"orientation": "PRS"}, {}, True),
        ({"orientation": "PSL"}, {}, False),
        ({"orientation": "PSL"}, {"swap_axis": 1}, True),
        ({}, {"swap_labels": ()}, False),
        ({"partners": ((1, 3),)}, {"swap_labels": [(1, 2)]}, True),
    ],
)
def test_the_orientation_decides_unless_the_step_does(keys, settings, is_exchanged):
    result = t.MirrorTransform((1,), p_per_axis=1, **settings)(**batch_of(1, **keys))
    assert (result["seg"] != result["data"]).any() == is_exchanged


def test_a_sagittal_slice_has_no_sides_and_an_unknown_orientation_is_refused():
    batch = {"data": SEG[None, None, ..., 3], "seg": SEG[None, None, ..., 3], "partners": [(1, 2)]}
    result = t.MirrorTransform(p_per_axis=1)(**batch, orientation="PS")
    assert (result["seg"] == result["data"]).all()
    with pytest.raises(ValueError, match="'orientation'"):
        t.MirrorTransform()(**batch)


def test_the_exchange_keeps_the_steps_fused():
    steps = [t.CenterCropTransform(4), t.MirrorTransform((1,), p_per_axis=1), t.MirrorTransform()]
    result = t.Compose(steps, record=True).run(batch_of(), 0)
    assert len(result["record"].passes) == 1


@pytest.mark.parametrize("size", [(8, 8, 8), (7, 9, 5)])
def test_coarse_labels_follow_a_later_mirror(size):
    steps = [t.CenterCropTransform(size), t.DownsampleSegForDSTransform((1, 0.5))]
    before = t.Compose(steps).run(batch_of(1), 0)
    after = t.MirrorTransform((1,), p_per_axis=1)(**before)
    for old, new in zip(before["seg_scales"], after["seg_scales"], strict=True):
        np.testing.assert_array_equal(new, np.array([0, 2, 1, 3])[old[:, :, :, ::-1]])


@pytest.mark.parametrize("recipe", [t.recipes.nnunet, t.recipes.regrcnn])
def test_under_any_rotation_left_stays_left_of_the_front(recipe):
    seg = np.zeros((48, 48), np.uint8)
    seg[24:30, 14:20], seg[24:30, 28:34], seg[12:18, 21:27] = 1, 2, 3
    segs = np.tile(seg, (40, 1, 1, 1))
    batch = {"data": segs * 1.0, "seg": segs, "axes": "yx"} | SCHEME | {"orientation": "PL"}
    for seg in recipe((48, 48)).run(batch, 0)["seg"][:, 0]:
        right, left, front = (np.argwhere(seg == label).mean(axis=0) for label in (1, 2, 3))
        assert np.linalg.det([right - front, left - front]) > 0
