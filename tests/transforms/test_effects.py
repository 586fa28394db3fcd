"""Transforms against a formula or a library, given the parameters in their record."""

import itertools
from collections import Counter

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, stats
from scipy.interpolate import RBFInterpolator
from skimage import color

from patchmill import transforms as t

RGB = np.random.default_rng(0).random((4, 3, 30, 26), np.float32)


def recorded(transform, data=RGB, **batch):
    """The result, and each sample's parameters."""
    result = t.Compose([transform], record=True).run({"data": data, **batch}, 0)
    return result, result["record"].steps[0].parameters


def test_grayscale_is_the_mean_of_three_channels():
    grey = t.GrayscaleTransform()(data=RGB)["data"]
    np.testing.assert_allclose(grey, RGB.mean(axis=1, keepdims=True).repeat(3, 1), atol=1e-6)
    np.testing.assert_array_equal(t.GrayscaleTransform()(data=RGB[:, :2])["data"], RGB[:, :2])


def test_all_orders_of_channels_are_equally_likely():
    data = np.broadcast_to(RGB[:1, :, :2, :2], (600, 3, 2, 2))
    shuffled = t.ChannelShuffleTransform().run({"data": data}, 0)["data"]
    orders = (shuffled[:, :, None] == data[:, None]).all(axis=(3, 4)).argmax(axis=2)
    np.testing.assert_array_equal(shuffled, data[0][orders])
    assert (np.sort(orders) == [0, 1, 2]).all()
    counts = np.unique(orders, axis=0, return_counts=True)[1]
    assert len(counts) == 6
    assert stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("factor", [0, 0.5, 1.8, 6])
def test_saturation_scales_the_chroma_of_scikit_image(factor):
    luma_and_chroma = color.rgb2ypbpr(RGB.astype(float), channel_axis=1)
    luma_and_chroma[:, 1:] = (factor * luma_and_chroma[:, 1:]).clip(-0.5, 0.5)
    expected = color.ypbpr2rgb(luma_and_chroma, channel_axis=1)
    np.testing.assert_allclose(t.SaturationTransform(factor)(data=RGB)["data"], expected, atol=1e-5)


@pytest.mark.parametrize(
    ("kelvin", "xy"),
    [(2856, (0.4476, 0.4074)), (4000, (0.3805, 0.3768)), (10000, (0.2807, 0.2884))],
)
def test_white_balance_gives_the_colour_of_a_black_body(kelvin, xy):
    def linear_rgb(x, y):
        return color.colorconv.rgb_from_xyz @ [x / y, 1, (1 - x - y) / y]

    gains = linear_rgb(*xy) / linear_rgb(0.3135, 0.3236)
    balanced = t.WhiteBalanceTransform(kelvin)(data=RGB)["data"]
    np.testing.assert_allclose(balanced, RGB * gains[:, None, None], atol=0.01)


def test_bilinear_demosaicking_averages_the_nearest_sites():
    mosaic = RGB[:1, :1]
    found = t.DemosaicTransform("bilinear")(data=mosaic)["data"][0]
    colour_at = np.tile([[1, 0], [2, 1]], (15, 13))
    for colour, plane in enumerate(found):
        is_site = colour_at == colour
        sums = ndimage.uniform_filter(mosaic[0, 0] * is_site, 3, mode="mirror")
        shares = ndimage.uniform_filter(is_site.astype(float), 3, mode="mirror")
        np.testing.assert_allclose(plane, np.where(is_site, mosaic[0, 0], sums / shares), atol=1e-5)


def test_median_blur_matches_scipy_at_each_odd_side():
    data = RGB.repeat(5, axis=0)
    result, sides = recorded(t.MedianBlurTransform((3, 7)), data)
    assert set(sides) == {3, 5, 7}
    for found, image, side in zip(result["data"], data, sides):
        expected = ndimage.median_filter(image, (1, side, side), mode="mirror")
        np.testing.assert_array_equal(found, expected)


def test_motion_blur_spreads_a_point_along_its_angle():
    impulses = np.pad(np.ones((8, 1, 1, 1)), [(0, 0), (0, 0), (20, 20), (20, 20)])
    result, streaks = recorded(t.MotionBlurTransform((21, 21)), impulses)
    for image, streak in zip(result["data"][:, 0], streaks):
        offsets = np.argwhere(image > 1e-6) - 20
        sin, cos = np.sin(streak.angle), np.cos(streak.angle)
        assert np.abs(offsets @ [cos, -sin]).max() < 0.71
        assert np.ptp(offsets @ [sin, cos]) == pytest.approx(20, abs=1.5)


def test_cutblur_matches_pillow_within_its_box():
    data = np.random.default_rng(0).random((3, 1, 80, 96), np.float32)
    result, patches = recorded(t.CutBlurTransform((0.5, 0.5), (4, 4)), data)
    for found, image, patch in zip(result["data"][:, 0], data[:, 0], patches):
        small = Image.fromarray(image[patch.box]).resize((12, 10), Image.Resampling.BILINEAR)
        expected = np.kron(small, np.ones((4, 4)))
        # Pillow cuts its kernel off at the edges, where we mirror.
        np.testing.assert_allclose(found[patch.box][4:-4, 4:-4], expected[4:-4, 4:-4], atol=1e-5)


def test_a_random_crop_reaches_every_corner_within_its_margins():
    positions = np.indices((9, 12))
    data = np.broadcast_to(positions, (400, 2, 9, 12))
    cropped = t.RandomCropTransform((4, 6), (1, 2)).run({"data": data}, 0)["data"]
    corners = cropped[:, :, 0, 0]
    assert {*map(tuple, corners.tolist())} == {(y, x) for y in range(1, 5) for x in range(2, 5)}
    np.testing.assert_array_equal(cropped, corners[..., None, None] + positions[:, :4, :6])


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect", "wrap"])
def test_a_shift_is_a_pad_and_a_crop(mode):
    seg = np.ones((4, 1, 30, 26), "u1")
    result, corners = recorded(t.ShiftTransform(0.4, mode), seg=seg)
    assert np.any(corners)
    for sample, (y, x) in enumerate(corners):
        for key, array, own_mode in (("data", RGB, mode), ("seg", seg, "constant")):
            padded = np.pad(array[sample], [(0, 0), (9, 9), (9, 9)], own_mode)
            expected = padded[:, 9 + y : 39 + y, 9 + x : 35 + x]
            np.testing.assert_array_equal(result[key][sample], expected)


def test_an_affine_rotation_matches_scipy():
    rotated = t.AffineTransform(rotation=(25, 25))(data=RGB)["data"]
    expected = ndimage.rotate(RGB, 25, (2, 3), reshape=False, order=1, mode="mirror")
    np.testing.assert_allclose(rotated, expected, atol=1e-4)


def test_a_thin_plate_warp_is_scipys_spline_through_its_grid():
    positions = np.indices((61, 46), float)
    warped = t.ThinPlateSplineTransform(0.05, mode="wrap").run({"data": positions[None]}, 0)["data"]
    moves = (warped[0] - positions)[:, 4:-4, 4:-4].reshape(2, -1).T
    assert 0.02 < np.abs(moves / [61, 46]).max() < 0.06
    grid = np.indices((4, 4)).reshape(2, -1).T / 3
    places = positions[:, 4:-4, 4:-4].reshape(2, -1).T / [60, 45]
    splines = RBFInterpolator(grid, np.eye(16))(places)
    np.testing.assert_allclose(splines @ np.linalg.lstsq(splines, moves)[0], moves, atol=0.03)


def test_a_misaligned_slice_is_rotated_as_by_scipy():
    volumes = RGB[:, None].repeat(2, axis=2)
    result, slips = recorded(t.MisalignmentTransform(6, rotate_ratio=1), volumes)
    for found, volume, slip in zip(result["data"][:, 0], volumes[:, 0], slips):
        expected, degrees = volume.copy(), np.degrees(slip.angle)
        expected[slip.part] = ndimage.rotate(
            volume[slip.part], degrees, (1, 2), reshape=False, order=1, mode="grid-constant"
        )
        assert degrees
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_loss_weights_by_class_and_on_padding():
    seg, weight = np.array([[[[0, 1, 0, 1]]]]), np.array([[[[1, 1, 0, 0]]]])
    result = t.LossWeightTransform(3, 2, 0.5)(seg=seg, weight=weight)
    assert result["weight"].ravel().tolist() == [2, 3, 0.5, 0.5]


def test_binary_targets_say_which_masks_have_foreground():
    seg, weight = np.zeros((3, 1, 30, 26), "i1"), RGB[:3, :1]
    seg[1, 0, 4, 5], seg[2] = 1, -1
    result = t.BinaryTargetsTransform(pack=True)(seg=seg, weight=weight)
    assert result["label"].tolist() == result["output_image"].tolist() == [0, 1, 0]
    for key in ("target", "output_final", "output_pixel"):
        np.testing.assert_array_equal(result[key], np.hstack([seg, weight]))


@pytest.mark.parametrize("correct", [False, True])
def test_burst_targets_follow_exposure_noise_and_phase(correct):
    frames = np.stack([RGB, 2 * RGB - 0.5], axis=2)
    step = t.BurstTargetsTransform(correct, append_noise_map=True, phase=2)
    levels = np.tile([0.03, 0.2], (4, 1))
    result = step(data=frames, target=RGB, exposure=np.ones(4), noise_levels=levels)

    divisor, crop = 2 if correct else 1, np.s_[..., 1:-1, :-2]
    noise_map = np.sqrt(0.03**2 + 0.2**2 * RGB) / divisor
    data = np.concatenate([(frames / divisor).clip(0, 1), noise_map[:, :, None]], axis=2)
    target = RGB if correct else (2 * RGB).clip(0, 1)
    for key, expected in (("data", data), ("target", target), ("noise_map", noise_map)):
        np.testing.assert_allclose(result[key], expected[crop], atol=1e-6)
    assert (result["vis_exposure"] == (0 if correct else -1)).all()


def test_reorient_flips_rotates_and_reverses_as_often_as_asked():
    block = np.arange(18, dtype="f4").reshape(2, 3, 3)
    expected = Counter()
    flips = {(): 0.7, (1,): 0.1, (2,): 0.1, (1, 2): 0.1}
    for axes, quarters, reverses in itertools.product(flips, range(4), (False, True)):
        shown = np.rot90(np.flip(block, axes), quarters, (1, 2))[:: -1 if reverses else 1]
        chance = flips[axes] * (0.2 if quarters else 0.4) * (0.25 if reverses else 0.75)
        expected[shown.tobytes()] += chance
    batch = {"data": np.broadcast_to(block, (4000, 1, 2, 3, 3))}
    found = Counter(s.tobytes() for s in t.ReorientTransform(0.3, 0.6, 0.25).run(batch, 0)["data"])
    assert {key: count / 4000 for key, count in found.items()} == pytest.approx(expected, abs=0.02)


def test_ignored_pixels_carry_no_weight_and_do_not_shrink_a_mask():
    seg = np.array([[[[1, 1, -1, -1, 0]]], [[[1, 0, 0, -1, 0]]]])
    assert t.LossWeightTransform(3, 2)(seg=seg)["weight"][0].ravel().tolist() == [3, 3, 0, 0, 2]
    weight = t.IgnoreTinyMasksTransform(0.3)(seg=seg, weight=np.ones(seg.shape))["weight"]
    assert weight.reshape(2, -1).tolist() == [[1, 1, 1, 1, 1], [0, 1, 1, 1, 1]]


def test_mixed_pairs_keep_one_spacing_each():
    spacing = np.array([[1, 2], [1, 2], [3, 4], [3, 4]])
    steps = t.Compose([t.MixupTransform(), t.MirrorTransform()])
    assert steps(data=np.ones((4, 1, 3, 3)), spacing=spacing)["spacing"].tolist() == [
        [1, 2],
        [3, 4],
    ]
