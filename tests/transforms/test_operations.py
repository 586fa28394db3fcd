"""The transforms that the microscopy, salt and video data sets are built from."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.interpolate import RBFInterpolator

from patchmill import transforms as t
from patchmill.engine import stencils
from patchmill.engine.field import Field
from patchmill.engine.kernels import planar
from patchmill.engine.kernels.separable import apply_stencils

NOISE = np.random.default_rng(0).random((4, 2, 60, 50), np.float32)


def changed(transform, data=NOISE, seed=0, **batch):
    return transform.run({"data": data, **batch}, seed)["data"]


@given(seed=st.integers(0, 999), side=st.sampled_from([1, 3, 5, 7, 9]))
def test_planar_filters_match_scipy(seed, side):
    rng = np.random.default_rng(seed)
    planes, weights = (
        rng.random((2, *rng.integers(5, 40, 2)), np.float32),
        rng.normal(size=(side, side)),
    )
    np.testing.assert_allclose(
        planar.correlate(planes, weights),
        ndimage.correlate(planes, weights[None], mode="mirror"),
        atol=1e-5,
    )
    np.testing.assert_array_equal(
        planar.median(planes, weights),
        ndimage.median_filter(planes, (1, side, side), mode="mirror"),
    )


@pytest.mark.parametrize("size", [12, 31, 90])
def test_cubic_resizing_matches_pillow_away_from_the_edges(size):
    ours = apply_stencils(NOISE[0, 0], [stencils.resizing(60, size, "cubic", True), None])
    theirs = np.asarray(Image.fromarray(NOISE[0, 0]).resize((50, size), Image.Resampling.BICUBIC))
    np.testing.assert_allclose(ours[3:-3], theirs[3:-3], atol=1e-5)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"zoom": (2, 2)}, [8, 12]),
        ({"shear": (45, 45)}, [4, 10]),
        ({"rotation": (90, 90)}, [-6, 4]),
    ],
)
def test_affine_parts_move_a_point_as_stated(settings, expected):
    centre = np.array([29.5, 24.5])
    batch = {"data": NOISE[:1], "tip": centre + np.array([[[4, 6]]]), "kinds": {"tip": "points"}}
    np.testing.assert_allclose(
        t.AffineTransform(**settings)(**batch)["tip"][0, 0] - centre, expected, atol=1e-6
    )


def test_shifts_have_their_size_and_either_sign():
    batch = {
        "data": np.zeros((200, 1, 60, 50)),
        "tip": np.zeros((200, 1, 2)),
        "kinds": {"tip": "points"},
    }
    shares = t.AffineTransform(shift=(0.1, 0.2)).run(batch, 0)["tip"][:, 0] / [60, 50]
    assert 0.1 <= np.abs(shares).min() <= np.abs(shares).max() <= 0.2
    assert len(np.unique(np.sign(shares), axis=0)) == 4
    assert set(t.ShiftTransform((0.1, 0)).run(batch, 0)["tip"][:, 0, 0]) == set(range(-3, 4))


@pytest.mark.parametrize("zoom", [0.75, 1.3])
def test_a_whole_pixel_zoom_is_a_resize_and_a_pad_or_crop(zoom):
    resized = changed(t.ResizeTransform((int(60 * zoom), int(50 * zoom)), order=1))[0, 0]
    zoomed = changed(t.AffineTransform((zoom, zoom), whole_pixels=True))[0, 0]
    if zoom < 1:
        np.testing.assert_allclose(zoomed[7:52, 6:43], resized, atol=1e-4)
    else:
        windows = np.lib.stride_tricks.sliding_window_view(resized, (60, 50))
        assert np.abs(windows - zoomed).max(axis=(2, 3)).min() < 1e-4


def test_the_thin_plate_field_matches_scipy_and_a_still_clip_stays_still():
    offsets = np.random.default_rng(0).uniform(-3, 3, (2, 4, 4))
    voxels = np.indices((61, 46), float).reshape(2, -1).T
    spline = RBFInterpolator(np.indices((4, 4)).reshape(2, -1).T / 3, offsets.reshape(2, -1).T)
    np.testing.assert_allclose(
        Field.thin_plate(offsets, (61, 46), (0, 1)).at(voxels), spline(voxels / [60, 45]), atol=0.03
    )
    np.testing.assert_allclose(changed(t.ThinPlateSplineTransform(0)), NOISE, atol=1e-6)
    clip = changed(t.ThinPlateSplineTransform(), NOISE[:, :, None].repeat(5, axis=2))
    assert (clip == clip[:, :, :1]).all()
    assert not np.allclose(clip[:, :, 0], NOISE)


def test_tones_follow_their_formula_per_slice_and_by_extremes():
    tone = t.ToneTransform((0.2, 0.2), (0.4, 0.4), (2, 2), (0.5, 0.5), clip=True, channels=[1])
    np.testing.assert_allclose(
        changed(tone)[:, 1], (1.2 * NOISE[:, 1] + 0.1).clip(0, 1) ** 2, atol=1e-5
    )
    np.testing.assert_array_equal(changed(tone)[:, 0], NOISE[:, 0])
    wide = np.linspace(-4, 6, 11).reshape(1, 1, 1, 11)
    np.testing.assert_allclose(
        changed(t.ToneTransform(gamma=(2, 2), by_extremes=True), wide),
        (wide + 4) ** 2 / 10 - 4,
        atol=1e-4,
    )
    assert (
        len(np.unique(changed(t.ToneTransform((0, 1), per_slice=True), np.zeros((1, 2, 7, 3, 3)))))
        == 7
    )


@pytest.mark.parametrize(
    "step",
    [
        t.ToneTransform(gamma=(1.5, 1.5), by_extremes=True),
        t.ToneTransform((0.1, 0.1), clip=True, by_extremes=True),
        t.ClippedNoiseTransform(variance=1e-3, by_extremes=True),
        t.ClippedNoiseTransform(like_image=True, by_extremes=True),
        t.PoissonNoiseTransform(by_extremes=True),
        t.SaltAndPepperTransform(by_extremes=True),
        t.CutNoiseTransform(),
    ],
    ids=repr,
)
def test_a_bright_channel_does_not_change_what_happens_to_a_dim_one(step):
    even = np.random.default_rng(0).integers(1, 9, (2, 2, 24, 24)).astype("f4")
    gains = np.array([1024, 1], "f4")[:, None, None]
    expected = step.run({"data": even}, seed=0)["data"]
    assert not np.allclose(expected, even)
    result = step.run({"data": even * gains}, seed=0)["data"]
    np.testing.assert_allclose(result / gains, expected, atol=1e-4)


def test_noise_like_the_image_goes_by_each_channel():
    channels = np.random.default_rng(0).random((1, 2, 99, 99)) * [[[0.5]], [[0.01]]]
    added = t.ClippedNoiseTransform(like_image=True).run({"data": channels}, 0)["data"] - channels
    np.testing.assert_allclose(added.std(axis=(2, 3)), channels.std(axis=(2, 3)), rtol=0.15)


def test_noises_have_their_strength():
    grey = np.full((1, 2, 300, 300), 0.5, "f4")
    noisy = changed(t.ClippedNoiseTransform(0.1, 0.01), grey)
    assert (noisy.mean(), noisy.var()) == pytest.approx((0.6, 0.01), rel=0.02)
    speckled = changed(t.SaltAndPepperTransform(0.1, 0.3), grey)
    assert (np.mean(speckled == 1), np.mean(speckled == 0)) == pytest.approx((0.03, 0.07), rel=0.05)
    dropped = changed(t.PixelDropoutTransform((0.2, 0.2)), grey)[0] == 0
    assert (dropped.mean(), (dropped[0] == dropped[1]).all()) == (
        pytest.approx(0.2, rel=0.03),
        True,
    )
    grey[0, 0, 0, :200] = np.linspace(0, 0.4, 200)
    assert changed(t.PoissonNoiseTransform(), grey)[0, 1].var() == pytest.approx(
        0.5 / 256, rel=0.03
    )


def test_gridmask_keeps_its_share():
    ones = np.ones((1, 1, 400, 400))
    assert changed(
        t.GridMaskTransform(d_range=(0.05, 0.05), rotate=0), ones
    ).mean() == pytest.approx(0.84)
    assert changed(
        t.GridMaskTransform(d_range=(0.05, 0.05), invert=True), ones
    ).mean() == pytest.approx(0.16, abs=0.01)
    assert (
        changed(t.GridMaskTransform(d_range=(0.5, 0.5)), np.ones((1, 1, 10, 40, 40))).min(
            axis=(0, 1, 3, 4)
        )
        == 0
    ).sum() == 5


def test_cutblur_blurs_a_box_or_all_else():
    shares = []
    for seed in range(12):
        blurred = changed(t.CutBlurTransform((0.4, 0.4), inside=False), NOISE[:1], seed)
        is_changed = blurred != NOISE[:1]
        assert blurred[is_changed].std() < 0.7 * NOISE.std()
        shares.append(round(is_changed.mean(), 2))
    assert set(shares) == {0.16, 0.84}


def test_cutnoise_is_shared_by_channels_and_scaled_by_the_maximum():
    added = (
        changed(
            t.CutNoiseTransform((1, 1), (0.5, 0.5), (0.1, 0.1)), np.full((1, 2, 100, 100), 3.0)
        )[0]
        - 3
    )
    np.testing.assert_array_equal(added[0], added[1])
    assert (np.mean(added != 0), added[added != 0].std()) == pytest.approx((0.25, 0.3), rel=0.05)


def test_cutmix_brings_labels_along_without_merging_instances():
    data = np.arange(3.0).reshape(3, 1, 1, 1) * np.ones((20, 30))
    result = t.CutMixTransform(instances=True).run(
        {"data": data, "seg": np.full(data.shape, 255, "u1")}, 0
    )
    pasted = result["data"] != data
    assert pasted.any(axis=(1, 2, 3)).all()
    np.testing.assert_array_equal(result["seg"], np.where(pasted, 510, 255))


@pytest.mark.parametrize("shape", [(40, 44), (9, 40, 44)])
def test_misalignment_shifts_later_rows_or_slices(shape):
    ramp = np.broadcast_to(np.arange(1, 45), (8, 1, *shape))
    result = t.MisalignmentTransform(6, rotate_ratio=0).run({"data": ramp, "seg": ramp}, 0)
    np.testing.assert_array_equal(result["data"], result["seg"])
    for moved in result["seg"][:, 0]:
        shifts = np.unique((moved - ramp[0, 0])[moved > 0])
        assert len(shifts) == 2
        assert np.abs(shifts).max() < 6
        assert (moved[0] == ramp[0, 0, 0]).all()


def test_missing_sections_join_opposite_edges_and_spare_two_slices():
    volume = np.random.default_rng(0).random((1, 1, 60, 40, 40), np.float32)
    torn = changed(t.MissingSectionsTransform((2, 2)), volume)[0, 0]
    (hit,) = (torn != volume[0, 0]).any(axis=(1, 2)).nonzero()
    assert len(hit) > 8
    assert np.diff(hit).min() == 3
    for z in hit:
        line = torn[z] != volume[0, 0, z]
        assert line.any(axis=0).all() or line.any(axis=1).all()
        np.testing.assert_allclose(torn[z][line], volume[0, 0, z].mean(), rtol=1e-5)


def test_motion_blur_keeps_the_sum_along_one_line():
    impulse = np.pad(np.ones((1, 1)), 10)[None, None]
    streak = changed(t.MotionBlurTransform((8, 8)), impulse)[0, 0]
    assert streak.sum() == pytest.approx(1)
    assert 6 <= np.count_nonzero(streak) <= 9


def test_erasing_reaches_every_position_and_nothing_else():
    ones = np.ones((300, 1, 10, 12), "f4")
    erase = t.EraseTransform((1, 1), (0.21, 0.21), (1, 1), "noise", erase_targets=True)
    result = erase.run(
        {"data": ones, "seg": ones.astype("u1"), "weight": ones, "kinds": {"weight": "weight"}}, 0
    )
    erased = result["data"] != 1
    assert (erased.sum(axis=(1, 2, 3)) == 25).all()
    assert erased.any(axis=0).all()
    np.testing.assert_array_equal(result["seg"], ~erased)
    np.testing.assert_array_equal(result["weight"], ~erased)
    thick = changed(
        t.EraseTransform((1, 1), (0.5, 0.5), resolution=(5, 1, 1)), np.ones((1, 1, 20, 20, 20))
    )
    assert (thick == 0).sum() == 2 * 10 * 10


def test_gradation_is_an_outer_product():
    result = t.Compose([t.GradationTransform(0.3)], record=True)(data=np.ones((1, 1, 5, 7)))
    left, right, top, bottom = result["record"].steps[0].parameters[0]
    np.testing.assert_allclose(
        result["data"][0, 0],
        np.outer(np.linspace(top, bottom, 5), np.linspace(left, right, 7)),
        rtol=1e-5,
    )


def test_mixup_mixes_image_and_mask_alike_and_leaves_the_odd_one():
    data = np.array([0.0, 1, 1]).reshape(3, 1, 1, 1) * np.ones((4, 4))
    result = t.MixupTransform(5).run(
        {"data": data, "seg": data.astype("u1"), "pid": ["a", "b", "c"]}, 0
    )
    np.testing.assert_array_equal(result["data"], result["seg"])
    assert 0 < result["data"][0].min() == result["data"][0].max() < 1
    assert (result["data"][1].min(), result["pid"]) == (1, ["a", "c"])


def test_tiny_masks_lose_their_foreground_weight():
    seg = np.zeros((2, 1, 10, 20), "u1")
    seg[0, 0, 0, :1], seg[1, 0, 0, :4] = 1, 1
    weight = t.Compose([t.LossWeightTransform(3, 2), t.IgnoreTinyMasksTransform(0.01)])(seg=seg)[
        "weight"
    ]
    np.testing.assert_array_equal(weight, np.where(seg, np.reshape([0, 3], (2, 1, 1, 1)), 2))


@pytest.mark.parametrize(("shape", "cell"), [((220, 330), 22), ((32, 48, 64), 8)])
def test_noise2void_picks_one_pixel_of_each_cell(shape, cell):
    data = np.random.default_rng(0).random((1, 2, *shape), np.float32)
    result = t.Noise2VoidTransform(manipulator="uniform_withoutCP").run({"data": data}, 0)
    cells = result["weight"][0, 0].reshape([n for size in shape for n in (size // cell, cell)])
    assert (cells.sum(axis=tuple(range(1, cells.ndim, 2))) == 1).all()
    assert result["weight"].mean() == pytest.approx(0.002, rel=0.05)
    np.testing.assert_array_equal(result["target"], data)
    np.testing.assert_array_equal(result["data"] != data, result["weight"])


@pytest.mark.parametrize(
    "name",
    [
        "uniform_withCP",
        "uniform_withoutCP",
        "mean",
        "median",
        "normal_withoutCP",
        "normal_additive",
        "normal_fitted",
        "identity",
    ],
)
def test_noise2void_replaces_from_the_unmodified_window(name):
    result = t.Noise2VoidTransform(30, name, radius=2).run({"data": NOISE[:1, :1]}, 0)
    image, picks, scores = NOISE[0, 0], np.argwhere(result["weight"][0, 0]), []
    for (y, x), value in zip(picks, result["data"][0, 0][*picks.T]):
        reach = 12 if name == "normal_withoutCP" else 2
        window = image[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1].ravel()
        others = window[window != image[y, x]]
        if name in ("mean", "median"):
            assert value == pytest.approx(getattr(np, name)(others))
        elif name.endswith("CP") or name == "identity":
            assert value in {"uniform_withCP": window, "identity": [image[y, x]]}.get(name, others)
        else:
            scores.append(
                (value - image[y, x]) / 2
                if name == "normal_additive"
                else (value - window.mean()) / window.std()
            )
    assert not scores or (np.mean(scores), np.std(scores)) == pytest.approx((0, 1), abs=0.12)


def test_structured_noise2void_overwrites_neighbours_along_x_only():
    result = t.Noise2VoidTransform(0.01, "identity", structured=True).run(
        {"data": np.full((1, 1, 9, 20, 20), 5.0)}, 0
    )
    ((z, y, x),) = np.argwhere(result["weight"][0, 0])
    expected = [[z, y, at] for at in range(max(x - 4, 0), min(x + 5, 20)) if at != x]
    assert np.argwhere(np.abs(result["data"][0, 0]) < 2).tolist() == expected


def test_frames_reduce_by_either_exposure():
    frames = np.reshape([0, 0.1, 0.2, 0.3, 0.4], (1, 1, 5, 1, 1))
    for full, expected in ((True, [0.05, 0.25]), (False, [0, 0.2])):
        np.testing.assert_allclose(
            t.ReduceFrameRateTransform(2, full)(target=frames)["data"].ravel(), expected
        )


@pytest.mark.parametrize("factors", [(2, 2), (1, 3)])
def test_a_finer_target_follows_crops_flips_and_warps(factors):
    def finer(array):
        return array.repeat(factors[0], axis=2).repeat(factors[1], axis=3)

    smooth = ndimage.gaussian_filter(NOISE, (0, 0, 4, 4))
    batch = {"data": smooth, "target": finer(smooth), "kinds": {"target": "continuous"}}
    result = t.Compose([t.RandomCropTransform(24), t.MirrorTransform()]).run(batch, 0)
    np.testing.assert_array_equal(result["target"], finer(result["data"]))
    result = t.SpatialTransform((24, 24), alpha=(50, 50), sigma=(6, 6), random_crop=False).run(
        batch, 0
    )
    coarse = result["target"].reshape(4, 2, 24, factors[0], 24, factors[1]).mean(axis=(3, 5))
    assert np.abs(coarse - result["data"]).mean() < 0.03 * smooth.std()
