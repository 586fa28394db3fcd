"""Filters, noise and copies against OpenCV, scipy and plain sums."""

import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage, stats

from patchmill import transforms as t
from patchmill.engine.kernels.bilateral import bilateral
from patchmill.engine.kernels.copy import copy
from patchmill.engine.kernels.frames import resize_blocks, stencil_table
from patchmill.engine.kernels.median import median_of_squares
from patchmill.engine.kernels.noise import count_photons, scatter
from patchmill.engine.kernels.separable import Stencil, apply_stencils
from patchmill.engine.plan import BORDER_MODES
from patchmill.engine.stencils import gaussian, resizing
from patchmill.utils import colours

seeds = st.integers(0, 2**32)
SIDES = [1, 2, 5, 15, 16, 17, 35, 70]


def opencv_bilateral(plane, space, value):
    return cv2.bilateralFilter(plane, max(5, 2 * math.ceil(3 * space) + 1), value, space)


def rms(differences):
    return np.sqrt(np.mean(np.square(differences)))


@given(seed=seeds, space=st.floats(0.2, 1.6), value=st.sampled_from([0.003, 0.05, 2]))
def test_narrow_bilateral_filters_are_exact(seed, space, value):
    rng = np.random.default_rng(seed)
    plane = rng.random(rng.choice(SIDES[2:], 2), np.float32)
    expected = opencv_bilateral(plane, space, value)
    np.testing.assert_allclose(bilateral(plane[None], space, value)[0], expected, atol=1e-4)


@pytest.mark.thorough
@given(seed=seeds, space=st.floats(1.6, 12), value=st.sampled_from([0.01, 0.05, 0.3]))
def test_wide_bilateral_filters_keep_their_bound_at_any_size(seed, space, value):
    rng = np.random.default_rng(seed)
    plane = rng.random(rng.choice(SIDES[:-1], 2), np.float32)
    expected = opencv_bilateral(plane, space, value)
    assert rms(bilateral(plane[None], space, value)[0] - expected) < value / 10


def test_bilateral_filters_keep_flat_planes_and_nan():
    plane = np.full((1, 40, 40), 0.3, np.float32)
    for value in (1e-30, 0.1):
        np.testing.assert_allclose(bilateral(plane, 4, value), plane, rtol=1e-6)
    plane[0, 0, 0] = np.nan
    result = bilateral(plane, 4, 0.1)[0]
    assert np.isnan(result[0, 0])
    assert result[-1, -1] == pytest.approx(0.3)


@pytest.mark.parametrize("noise", [0, 0.02, 0.1])
@pytest.mark.parametrize(("sigma_s", "sigma_r"), [(0.25, 1), (0.5, 0.1), (1, 1), (0.5, 30)])
def test_denoised_photos_are_within_45_db_of_opencv(sample_data, noise, sigma_s, sigma_r):
    rng = np.random.default_rng(0)
    stage = t.BilateralDenoiseTransform(sigma_s, sigma_r, 9, 0.5, color_only=True)
    for path in (sample_data / "photos").iterdir():
        stored = np.asarray(Image.open(path).convert("RGB"))[:300:6, :400:6]
        light = colours.LINEAR_BYTES[stored.transpose(2, 0, 1)]
        photo = (light + noise * rng.standard_normal(light.shape, np.float32)).clip(0, 1)
        yuv = colours.to_yuv(photo)
        for chroma in yuv[1:]:
            chroma[...] = 2 * opencv_bilateral((chroma + 1) / 2, 9 * sigma_s, sigma_r / 64) - 1
        expected = colours.from_yuv(yuv).clip(0, 1)
        error = rms(stage.run({"data": photo[None]}, 0)["data"][0] - expected)
        assert error < 10 ** (-45 / 20), path.name
        # Doing nothing can pass for 45 dB, so the error must also be small beside the effect.
        assert error < rms(photo - expected) / 3 + 1e-6, path.name


@given(seed=seeds, side=st.sampled_from([1, 3, 5, 7, 11]), in_place=st.booleans())
def test_medians_equal_numpy(seed, side, in_place):
    rng = np.random.default_rng(seed)
    planes = rng.integers(0, rng.choice([2, 999]), (2, *rng.choice(SIDES, 2))).astype(np.float32)
    padded = np.pad(planes, [(0, 0), *[(side // 2, side // 2)] * 2], "reflect")
    squares = np.lib.stride_tricks.sliding_window_view(padded, (side, side), (1, 2))
    out = planes if in_place else np.empty_like(planes)
    median_of_squares(planes, side, out)
    np.testing.assert_array_equal(out, np.median(squares, axis=(-2, -1)))


@given(seed=seeds, dim=st.integers(1, 3))
def test_stencils_equal_their_sums(seed, dim):
    rng = np.random.default_rng(seed)
    source = expected = rng.random((2, *rng.choice(SIDES, dim)), np.float32)
    stencils = [None] * dim
    for axis in np.flatnonzero(rng.random(dim) < 0.7):
        shape = rng.integers(1, 5), rng.choice(SIDES)
        indices, weights = rng.integers(source.shape[axis + 1], size=shape), rng.random(shape)
        stencils[axis] = Stencil.of(indices, weights)
        taps = np.moveaxis(expected, axis + 1, -1)[..., indices]
        expected = np.moveaxis((taps * weights).sum(axis=-2), -1, axis + 1)
    np.testing.assert_allclose(apply_stencils(source, stencils), expected, rtol=1e-5)


@given(seed=seeds, mode=st.sampled_from(["symmetric", "reflect", "wrap", "edge"]))
def test_gaussians_match_scipy_on_long_rows_too(seed, mode):
    rng = np.random.default_rng(seed)
    source = rng.random((3, rng.choice(SIDES[2:]), rng.choice([7, 40, 256, 301])), np.float32)
    sigmas = rng.choice([0, 0.6, 1.2, 4], 3).tolist()
    filters = [gaussian(side, sigma, mode) for side, sigma in zip(source.shape, sigmas)]
    expected = ndimage.gaussian_filter(source, sigmas, mode=BORDER_MODES[mode])
    np.testing.assert_allclose(apply_stencils(source, filters, source), expected, atol=1e-5)


@pytest.mark.parametrize("step", [-3, -1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_copies_follow_any_step(step, dtype):
    source = np.random.default_rng(0).integers(0, 255, (2, 120, 149)).astype(dtype)[..., ::step]
    copy(source, out := np.empty(source.shape, np.float32))
    np.testing.assert_array_equal(out, source)


@pytest.mark.parametrize(("down", "up"), [(0, 1), (1, 0), (1, 1)])
def test_low_resolution_in_one_pass_equals_two_zooms(down, up):
    image = np.random.default_rng(0).random((21, 35, 49), np.float32)
    transform = t.SimulateLowResolutionTransform((5 / 7, 5 / 7), False, 1, None, down, up)
    settings = {"mode": "nearest", "grid_mode": True}
    small = ndimage.zoom(image, 5 / 7, order=down, **settings)
    expected = ndimage.zoom(small, 7 / 5, order=up, **settings)
    result = transform(data=image[None, None])["data"][0, 0]
    np.testing.assert_allclose(result, expected, atol=1e-5)


@pytest.mark.parametrize("mean", [0.01, 1, 4, 9.99, 10, 30, 1000, 1e6])
def test_photon_counts_are_poisson(mean):
    # Other means in every second lane take the other way through the kernel.
    values = np.tile(np.float32([mean, 13 - min(mean, 12)]), 10**6)
    count_photons(values, values, 1.0, 7)
    counts, frequencies = np.unique(values[::2], return_counts=True)
    assert (counts == np.rint(counts)).all()
    distance = np.abs(frequencies.cumsum() / 10**6 - stats.poisson.cdf(counts, mean)).max()
    assert distance < 0.002
    assert stats.poisson.ppf(1e-9, mean) <= counts[0] <= counts[-1] <= stats.poisson.isf(1e-9, mean)
    assert abs(np.corrcoef(values[:-2:2], values[2::2])[0, 1]) < 0.005


@pytest.mark.parametrize("chance", [0, 1e-300, 0.001, 0.3, 1])
def test_scattered_hits_are_independent(chance):
    rows = np.full((2, 10**6), 0.5, np.float32)
    scatter(rows, float(chance), 0.25, 3)
    np.testing.assert_array_equal(*rows)
    hits = rows[0] != 0.5
    events = [(chance, hits), (chance**2, hits[::2] & hits[1::2]), (chance / 4, rows[0] == 1)]
    for probability, happened in events:
        low, high = stats.binom.interval(0.9999, happened.size, round(probability, 12))
        assert low <= happened.sum() <= high


def test_no_light_gives_no_photons_and_nan_stays():
    values = np.float32([0, -3, np.nan])
    count_photons(values, values, 256.0, 0)
    np.testing.assert_array_equal(values, [0, 0, np.nan])


@pytest.mark.parametrize(
    ("side", "size", "length"), [(7, 3, 1), (20, 16, 6), (57, 35, 3), (9, 9, 2)]
)
@pytest.mark.parametrize("averages", [False, True])
def test_blocks_of_a_clip_are_reduced_in_time_and_resized(side, size, length, averages):
    clip = np.random.default_rng(0).integers(0, 256, (3, 20, 64, 70), np.uint8)
    boxes = np.array([[(0, 1)] * 3, [(1, 1 + 3 * length), (2, 2 + side), (5, 5 + side)]])
    stencil = resizing(side, size, "cubic", True)
    out = np.zeros((2, 3, length, size, size), np.float32)
    table = stencil_table([None, stencil], size)
    resize_blocks(clip, np.array([1]), boxes, averages, np.arange(2), table, out)

    groups = clip[:, *map(slice, *boxes[1].T)].reshape(3, length, 3, side, side)
    frames = groups.mean(axis=2) if averages else groups[:, :, 0]
    matrix = np.eye(side)
    if stencil:
        matrix = (matrix[stencil.indices] * stencil.weights[..., None]).sum(axis=0)
    np.testing.assert_allclose(out[1], matrix @ frames @ matrix.T, atol=1e-3)
    assert not out[0].any()
