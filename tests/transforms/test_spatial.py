import math

import numpy as np
import pytest
from batchgenerators.augmentations.utils import elastic_deform_coordinates
from batchgenerators.transforms import spatial_transforms as reference
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from patchmill.engine.field import Field
from patchmill.transforms import (
    CenterCropTransform,
    Compose,
    ConvertSegToBoundingBoxCoordinates,
    MirrorTransform,
    SpatialTransform,
)
from patchmill.utils.seeds import Seed, new_seed

MODES = ["constant", "nearest", "reflect", "mirror", "wrap"]


def fixed(size, angles=(0, 0, 0), scale=1.0, **options):
    ranges = {f"angle_{axis}": (angle, angle) for axis, angle in zip("xyz", angles)}
    defaults = {"do_elastic_deform": False, "random_crop": False, "do_scale": scale != 1}
    return {"patch_size": size, "scale": (scale, scale), **ranges, **defaults, **options}


def blobs(rng, shape, labels=(1, 3, 9)):
    smooth = ndimage.gaussian_filter(
        rng.normal(size=(len(labels) + 1, *shape)), (0, *[2] * len(shape))
    )
    return np.array([0, *labels], np.uint8)[smooth.argmax(axis=0)][None, None]


@given(
    seed=st.integers(0, 999),
    dim=st.sampled_from([2, 3]),
    order=st.sampled_from([0, 1, 3]),
    mode=st.sampled_from(MODES),
)
def test_fixed_parameters_agree_with_batchgenerators(seed, dim, order, mode):
    rng = np.random.default_rng(seed)
    shape, size = (31, 24, 19)[:dim], (20, 27, 13)[:dim]
    batch = {"data": rng.normal(size=(1, 2, *shape)).astype("f4"), "seg": blobs(rng, shape)}
    options = fixed(
        size, rng.uniform(-3, 3, 3), rng.uniform(1.01, 1.5), order_data=order, order_seg=order
    )
    options |= {"border_mode_data": mode, "border_mode_seg": mode, "border_cval_data": 2}
    ours, theirs = (
        SpatialTransform(**options)(**batch),
        reference.SpatialTransform(**options)(**batch),
    )
    # A position within float32's rounding of a jump may fall on either side.
    assert np.mean(np.abs(ours["data"] - theirs["data"]) > 1e-3) < 2e-3
    assert np.mean(ours["seg"] != theirs["seg"]) < 2e-3


@pytest.mark.parametrize("tiebreak", ["nearest", "lowest", "highest"])
def test_ties_between_labels_go_as_in_batchgenerators(tiebreak):
    seg = blobs(np.random.default_rng(0), (20, 22, 18))
    options = fixed((15, 14, 12), order_seg=1, seg_tiebreak=tiebreak)
    batch = {"data": seg.astype("f4"), "seg": seg}
    ours, theirs = (
        SpatialTransform(**options)(**batch),
        reference.SpatialTransform(**options)(**batch),
    )
    np.testing.assert_array_equal(ours["seg"], theirs["seg"])


@pytest.mark.parametrize("size", [(9, 12), (30, 7)])
def test_with_nothing_drawn_it_crops_as_batchgenerators(size):
    data = np.random.default_rng(0).normal(size=(2, 1, 20, 15)).astype("f4")
    options = fixed(size, do_rotation=False)
    ours, theirs = (
        SpatialTransform(**options)(data=data),
        reference.SpatialTransform(**options)(data=data),
    )
    np.testing.assert_array_equal(ours["data"], theirs["data"])


def test_random_centres_and_scales_are_distributed_as_in_batchgenerators():
    ramp = np.broadcast_to(np.arange(60.0, dtype="f4"), (1500, 1, 50, 60))
    options = {
        "do_elastic_deform": False,
        "do_rotation": False,
        "scale": (0.5, 1.2),
        "order_data": 1,
    }
    np.random.seed(0)
    results = [
        kind((2, 2), 10, **options)(data=ramp)["data"][:, 0, 0]
        for kind in (SpatialTransform, reference.SpatialTransform)
    ]
    assert stats.ks_2samp(*(r.mean(axis=1) for r in results)).pvalue > 0.01
    assert stats.ks_2samp(*(r[:, 1] - r[:, 0] for r in results)).pvalue > 0.01


@pytest.mark.thorough
@pytest.mark.parametrize(("shape", "sigma"), [((96, 70), 6), ((96, 70), 40), ((30, 24, 20), 4)])
def test_elastic_fields_match_in_amplitude_and_smoothness(shape, sigma):
    np.random.seed(0)
    rng, dim = np.random.default_rng(0), len(shape)
    voxels = np.indices(shape, float).reshape(dim, -1).T
    count = 400 if sigma > 10 else 60
    ours = np.array(
        [
            Field.elastic(new_seed(rng), shape, 100, sigma, range(dim)).at(voxels).T
            for _ in range(count)
        ]
    )
    ours = ours.reshape(count, dim, *shape)
    theirs = np.array(
        [elastic_deform_coordinates(np.zeros((dim, *shape)), 100, sigma) for _ in range(count)]
    )
    for measure in (np.std, lambda f: np.diff(f, axis=2).std(), lambda f: f[:, :, 0].std()):
        assert measure(ours) == pytest.approx(measure(theirs), rel=0.12)
    drifts = ours.reshape(count, dim, -1).mean(axis=2)
    assert (stats.ttest_1samp(drifts, 0).pvalue > 0.001).all()


def test_a_disc_keeps_its_box_when_turned():
    y, x = np.ogrid[:40, :50]
    seg = ((y - 19.5) ** 2 + (x - 24.5) ** 2 <= 100)[None, None].astype("u1")
    turn = SpatialTransform(**fixed(None, [math.pi / 4], order_seg=1))
    box = Compose([turn, ConvertSegToBoundingBoxCoordinates(2, [])])(data=seg, seg=seg)[
        "bb_target"
    ][0]
    assert box.tolist() == [[10, 15, 30, 35]]


@pytest.mark.parametrize("shape", [(7, 300), (9, 12, 5)])
def test_a_half_turn_loses_no_label(shape):
    seg = np.random.default_rng(0).integers(1, 9, (1, 1, *shape))
    angles = (math.pi,) if len(shape) == 2 else (0, 0, math.pi)
    turned = SpatialTransform(**fixed(None, angles))(data=seg, seg=seg)["seg"]
    np.testing.assert_array_equal(turned, seg[:, :, ::-1, ::-1])


def test_a_range_of_one_value_gives_that_value():
    transform, rng = SpatialTransform(**fixed(None, scale=0.8)), np.random.default_rng(0)
    assert {transform.draw(rng, (9, 9)).scales for _ in range(50)} == {(0.8, 0.8)}


@pytest.mark.parametrize("angles", [(1, 0, 0), (0, 1, 0), (0, 0, 1), (0.4, 2, 1)])
def test_a_sphere_stays_a_sphere_on_an_anisotropic_grid(angles):
    offsets = np.indices((21, 61, 55)) - np.reshape([10, 30, 27], (3, 1, 1, 1))
    radius = np.sqrt(9 * offsets[0] ** 2 + offsets[1] ** 2 + offsets[2] ** 2)
    turned = SpatialTransform(**fixed(None, angles))(data=radius[None, None], spacing=(3, 1, 1))
    shell = (radius > 8) & (radius < 20)
    np.testing.assert_allclose(turned["data"][0, 0][shell], radius[shell], atol=0.05)


@pytest.mark.parametrize("order", [0, 1, 3])
@pytest.mark.parametrize(("fill", "dtype"), [(0, "u1"), (-1, "i2")])
def test_labels_gain_only_the_fill(order, fill, dtype):
    seg = blobs(np.random.default_rng(0), (20, 24, 18))
    warp = SpatialTransform((30, 30, 30), order_seg=order, border_cval_seg=fill)
    result = warp.run({"data": seg, "seg": seg}, 0)["seg"]
    assert set(np.unique(result)) == {fill, 0, 1, 3, 9}
    assert result.dtype == dtype


@pytest.mark.parametrize("plane", [(0, 1), (0, 2), (1, 2)])
def test_a_plane_warps_every_slice_alike(plane):
    (across,) = {0, 1, 2} - {*plane}
    picture = np.random.default_rng(0).random((40, 34), np.float32)
    volume = np.stack([picture + 10 * n for n in range(20)], across)[None, None]
    warp = SpatialTransform(None, 0, alpha=(50, 99), random_crop=False, plane=plane)
    warped = np.moveaxis(warp.run({"data": volume}, 0)["data"][0, 0], across, 0)
    assert np.abs(warped[0] - picture).mean() > 0.1
    np.testing.assert_allclose(warped, warped[:1] + 10 * np.arange(20)[:, None, None], atol=2e-3)


@given(seed=st.integers(0, 999))
def test_fused_steps_equal_the_steps_one_by_one(seed):
    rng = np.random.default_rng(seed)
    batch = {
        "data": rng.random((2, 1, 30, 27, 22), np.float32),
        "seg": blobs(rng, (30, 27, 22)).repeat(2, 0),
    }
    warp = SpatialTransform(
        (20, 17, 18), 10, order_data=1, p_rot_per_sample=0.7, p_el_per_sample=0.5
    )
    steps = [MirrorTransform(), warp, CenterCropTransform((15, 16, 9)), MirrorTransform()]
    fused = Compose(steps).run(batch, seed)
    for index, step in enumerate(steps):
        batch = step.run(batch, Seed(seed).child(index))
    np.testing.assert_allclose(fused["data"], batch["data"], atol=1e-4)
    assert np.mean(fused["seg"] != batch["seg"]) < 1e-3


def test_a_crop_larger_than_a_warp_pads_instead_of_showing_more():
    steps = Compose([SpatialTransform(**fixed((4, 4), [0.3])), CenterCropTransform(8)])
    np.testing.assert_allclose(
        steps(data=np.ones((1, 1, 30, 30)))["data"][0, 0], np.pad(np.ones((4, 4)), 2), atol=1e-5
    )


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda: SpatialTransform((8, 8), scale=(1.2, 0.8)), "scale"),
        (lambda: SpatialTransform((8, 0)), "patch_size"),
        (lambda: SpatialTransform((9999, 9999, 9999)), "voxels at most"),
        (lambda: SpatialTransform((8, 8), order_data=2), "order_data"),
        (lambda: SpatialTransform((8, 8), border_mode_seg="edge"), "border_mode_seg"),
        (lambda: SpatialTransform((8, 8), p_rot_per_sample=2), "p_rot_per_sample"),
        (lambda: MirrorTransform(axes=(2, 3)), "axes"),
        (lambda: SpatialTransform((8, 8, 8))(data=np.ones((1, 1, 9, 9))), "patch_size"),
        (lambda: SpatialTransform((8, 8))(data=np.ones((9, 9))), "'data' has shape"),
        (
            lambda: SpatialTransform((8, 8))(data=np.ones((1, 1, 9, 9)), seg=np.ones((1, 1, 9, 8))),
            "'seg'",
        ),
        (lambda: SpatialTransform((8, 8))(data=np.ones((1, 1, 9, 9)), spacing=(1, 0)), "spacing"),
    ],
)
def test_bad_input_is_named(build, named):
    with pytest.raises(ValueError, match=named):
        build()
