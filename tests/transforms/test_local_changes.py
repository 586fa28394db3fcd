"""Filters, spots and blank boxes against SciPy and their formulas."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from patchmill import transforms as t

shapes = st.lists(st.integers(1, 19), min_size=2, max_size=3).map(tuple)


def changed(transform, shape):
    """A channel before and after, and its parameters. The step before it makes it work in place."""
    data = np.random.default_rng(0).normal(size=(1, 1, *shape)).astype("f4")
    result = t.Compose([transform], record=True).run({"data": data}, 0)
    parameters = result["record"].steps[0].parameters[0]
    in_place = data[0].copy()
    transform.change(in_place, in_place, parameters, 0)
    np.testing.assert_array_equal(in_place, result["data"][0])
    return data[0, 0], in_place[0], parameters[0]


def spot_weight(spot, shape):
    weight = np.ones(())
    for centre, sigma, size in zip(spot.centre, spot.sigmas, shape):
        gaussian, places = stats.norm(centre * size, sigma), np.arange(size)
        weight = weight[..., None] * (gaussian.cdf(places + 0.5) - gaussian.cdf(places - 0.5))
    return (weight - weight.min()) / (np.ptp(weight) or 1)


@given(shapes, st.integers(1, 8))
def test_the_box_median_is_scipys(shape, side):
    before, after, _ = changed(t.BoxMedianTransform((side, side)), shape)
    # SciPy's own reflection goes wrong where the filter is several times as large as the image.
    padded = np.pad(before, side, "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (side,) * len(shape))
    windows = windows[tuple(slice(side - side // 2, side - side // 2 + n) for n in shape)]
    np.testing.assert_array_equal(
        after, np.sort(windows.reshape(*shape, -1))[..., side ** len(shape) // 2]
    )
    if min(shape) >= side:
        np.testing.assert_array_equal(after, ndimage.median_filter(before, side))


@given(shapes, st.booleans())
def test_sharpening_subtracts_scipys_laplacian(shape, preserve_range):
    before, after, strength = changed(t.LaplacianSharpenTransform((0.1, 2), preserve_range), shape)
    expected = before - strength * ndimage.laplace(before, mode="nearest")
    if preserve_range:
        expected = expected.clip(before.min(), before.max())
    np.testing.assert_allclose(after, expected, atol=1e-4)


@given(shapes, st.booleans())
def test_a_brightness_spot_adds_its_weight(shape, keeps_mean):
    transform = t.BrightnessSpotTransform((1, 3), keeps_mean, sigma=(4, 9))
    before, after, spot = changed(transform, shape)
    weight = spot_weight(spot, shape)
    weight -= weight.mean() if keeps_mean else 0
    expected = before + spot.amount * weight / (np.abs(weight).max() or 1)
    np.testing.assert_allclose(after, expected, atol=1e-3)


@given(shapes)
def test_a_gamma_spot_blends_by_its_weight(shape):
    before, after, spot = changed(t.GammaSpotTransform(sigma=(4, 9)), shape)
    low, span = before.min(), np.ptp(before) or 1
    raised = ((before - low) / span) ** spot.amount * span + low
    expected = before + spot_weight(spot, shape) * (raised - before)
    np.testing.assert_allclose(after, expected, atol=1e-3)


def test_a_spot_too_far_away_to_vary_changes_nothing():
    before, after, _ = changed(t.BrightnessSpotTransform(sigma=(1, 1), centre=(50, 50)), (8, 9))
    np.testing.assert_array_equal(after, before)


def test_a_spot_asks_functions_with_the_shape_and_the_axis():
    transform = t.GammaSpotTransform(lambda: 2, sigma=lambda shape, axis: shape[axis] / 2)
    spot = changed(transform, (8, 12))[2]
    assert (spot.sigmas, spot.amount) == ((4, 6), 2)


@pytest.mark.parametrize("fill", ["mean", (5, 6)])
def test_blank_boxes_are_flat_and_of_the_given_sides(fill):
    transform = t.BlankBoxesTransform(((2, 3), (5, 6), (30, 40)), (1, 1), fill)
    before, after, _ = changed(transform, (12, 13, 14))
    (box,) = ndimage.find_objects((after != before).astype(int))
    assert after[box].shape in {(y, x, 14) for y in (2, 3) for x in (5, 6)}
    assert np.ptp(after[box]) == 0
    if fill == "mean":
        assert after[box].mean() == pytest.approx(before[box].mean(), abs=1e-6)
    else:
        assert 5 < after[box].mean() < 6
