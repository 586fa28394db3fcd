"""Every kernel against scipy, over layouts, dtypes, orders and border modes."""

from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from patchmill.engine.cpu.padding import PAD_MODES
from patchmill.engine.cpu.render import render
from patchmill.engine.field import Field
from patchmill.engine.plan import BorderMode, Plan, Resampling, Sampling
from patchmill.utils.regions import overlap
from patchmill.utils.seeds import new_seed
from patchmill.utils.volume import Volume

seeds = st.integers(0, 2**32)
MAPS = ["2d", "3d", "columns", "stack"]


def scrambled(rng, array):
    """The same values in a random memory layout."""
    order = rng.permutation(array.ndim)
    steps = tuple(slice(None, None, rng.choice([1, 1, 1, -1, 2])) for _ in order)
    room = np.empty([array.shape[a] * abs(s.step) for a, s in zip(order, steps)], array.dtype)
    view = room[steps].transpose(np.argsort(order))
    view[...] = array
    return view


def random_case(rng, kind):
    dim = 2 if kind == "2d" else 3
    source, shape = (tuple(rng.choice([1, 2, 5, 17, 24, 37], dim).tolist()) for _ in range(2))
    linear = rng.normal(size=(dim, dim)) * rng.choice([0.2, 0.7])
    centre, axes = rng.uniform(-2, np.add(source, 2)), list(range(dim))
    if kind in ("columns", "stack"):
        row, column = rng.integers(3), 2 if kind == "columns" else rng.integers(2)
        linear[row], linear[:, column] = 0, 0
        linear[row, column] = rng.uniform(-1.5, 1.5)
        axes.remove(column)
        if kind == "stack":
            shape = tuple(source[row] if a == column else n for a, n in enumerate(shape))
            linear[row, column], centre[row] = rng.choice([-1, 1]), (source[row] - 1) / 2
    field = Field.elastic(new_seed(rng), shape, 20, 4, axes) if rng.random() < 0.5 else None
    return source, Plan.about(centre, linear, shape, Resampling(), field)


def positions_of(plan):
    voxels = np.indices(plan.shape).reshape(len(plan.shape), -1).T
    return plan.to_input(voxels.astype(float)).T.reshape(-1, *plan.shape)


def expected_and_stable(array, plan, sampling):
    """scipy's result, and where it does not jump under float32's rounding of the positions."""
    results = [
        ndimage.map_coordinates(
            array.astype(float),
            positions_of(plan) + nudge,
            order=sampling.order,
            mode=sampling.mode,
            cval=sampling.fill,
        )
        for nudge in (0, -2e-3, 2e-3)
    ]
    return results[0], np.ptp(results, axis=0) < 0.05


@pytest.mark.parametrize("kind", MAPS)
@pytest.mark.parametrize("order", [0, 1, 3])
@given(seed=seeds, mode=st.sampled_from(get_args(BorderMode)))
def test_images_match_scipy(kind, order, seed, mode):
    rng = np.random.default_rng(seed)
    source, plan = random_case(rng, kind)
    if order == 3 and "reflect" in mode.replace("grid-mirror", "reflect") and min(source) < 17:
        mode = "mirror"  # scipy's own prefilter is inexact for short reflected axes
    image = rng.normal(size=(2, *source)).astype(np.float32)
    sampling, out = Sampling(order, mode, 1.5), np.empty((2, *plan.shape), np.float32)
    render(Volume(scrambled(rng, image)), plan, sampling, out)
    expected, stable = expected_and_stable(image[1], plan, sampling)
    np.testing.assert_allclose(out[1][stable], expected[stable], atol=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("dtype", ["u1", "i2", "f2", "f8", ">f4", "?"])
@pytest.mark.parametrize("kind", ["3d", "columns"])
def test_any_usual_dtype(dtype, kind):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        source, plan = random_case(rng, kind)
        image = rng.integers(0, 2 if dtype == "?" else 4, (1, *source)).astype(dtype)
        sampling, out = Sampling(1, "nearest"), np.empty((1, *plan.shape), np.float32)
        render(Volume(image), plan, sampling, out)
        np.testing.assert_allclose(
            out[0], expected_and_stable(image[0], plan, sampling)[0], atol=1e-3
        )


@pytest.mark.parametrize("kind", MAPS)
@given(seed=seeds, order=st.sampled_from([1, 3]), mode=st.sampled_from(["constant", "grid-wrap"]))
def test_coded_values_are_decoded(kind, seed, order, mode):
    rng = np.random.default_rng(seed)
    source, plan = random_case(rng, kind)
    stored = rng.integers(-3000, 3000, (3, *source), np.int16)
    rescaling = np.array([[1, 0], [1, 0], [1e-3, 2]], np.float32)
    sampling, out = Sampling(order, mode, -1), np.empty((2, *plan.shape), np.float32)
    render(Volume(scrambled(rng, stored), rescaling, [2, 0]), plan, sampling, out)
    expected, stable = expected_and_stable(stored[2] * 1e-3 + 2, plan, sampling)
    np.testing.assert_allclose(out[0][stable], expected[stable], atol=1e-3)


class Sparse(Volume):
    """Zeros but for a box, as the volume itself knows."""

    def __init__(self, array, box):
        super().__init__(array)
        self.in_memory = None
        self.rimmed = tuple(slice(part.start - 1, part.stop + 1) for part in box)

    def support(self, region):
        return overlap(region, self.rimmed)


@pytest.mark.parametrize("kind", ["2d", "3d", "columns"])
@given(seed=seeds, order=st.sampled_from([0, 1]))
def test_a_small_object_is_found_wherever_it_shows(kind, seed, order):
    rng, dim = np.random.default_rng(seed), 2 if kind == "2d" else 3
    source, shape = (70, 64, 20)[:dim], (50, 75, 17)[:dim]
    corner = rng.integers(np.subtract(source, 5))
    box = tuple(map(slice, corner.tolist(), (corner + 6).tolist()))
    image = np.zeros((1, *source), np.float32)
    image[0][box] = 1
    linear = np.linalg.qr(rng.normal(size=(dim, dim)))[0] * rng.uniform(0.6, 1.3)
    if kind == "columns":
        linear[2], linear[:, 2] = 0, [0, 0, 0.9]
    axes = range(3 if kind == "3d" else 2)
    field = Field.elastic(seed, shape, 400, 8, axes) if seed % 2 else None
    plan = Plan.about(np.divide(source, 2), linear, shape, Resampling(), field)
    found, expected = np.full((2, 1, *shape), np.nan, np.float32)
    render(Sparse(image, box), plan, Sampling(order), found)
    render(Volume(image), plan, Sampling(order), expected)
    assert np.count_nonzero(~np.isclose(found, expected, atol=1e-3)) <= 1


@given(seed=seeds, dim=st.sampled_from([2, 3]), mode=st.sampled_from(list(PAD_MODES)))
def test_exact_plans_equal_numpy(seed, dim, mode):
    rng = np.random.default_rng(seed)
    source, size = (tuple(rng.choice([1, 3, 16, 21, 40], dim).tolist()) for _ in range(2))
    image = rng.integers(-999, 999, (2, *source)).astype(rng.choice(["i2", "f4", "f2"]))
    corner, axes = rng.integers(-9, 9, dim), rng.permutation(dim).tolist()
    flips = np.flatnonzero(rng.random(dim) < 0.5).tolist()
    plan = Plan.crop(corner, size).then(Plan.reorient(size, axes, flips))
    out = np.empty((2, *plan.shape), image.dtype)
    render(Volume(scrambled(rng, image)), plan, Sampling(mode=mode), out)

    padded = np.pad(image[1], 50, PAD_MODES[mode])
    cropped = padded[tuple(slice(50 + at, 50 + at + n) for at, n in zip(corner, size))]
    np.testing.assert_array_equal(out[1], np.flip(cropped, flips).transpose(axes))


def test_absurd_positions_read_nothing_out_of_bounds():
    field = Field.elastic(0, (8, 8), 1e30, 2, (0, 1))
    plan = Plan.about((3, 3), np.eye(2), (8, 8), Resampling(), field)
    out = np.empty((1, 8, 8), np.float32)
    render(Volume(np.ones((1, 8, 8), np.float32)), plan, Sampling(1, "mirror"), out)
    np.testing.assert_allclose(out, 1)
