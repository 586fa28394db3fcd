"""Recipes against the probabilities and ranges that their frameworks publish."""

import numpy as np
import pytest
from scipy import stats

from patchmill import transforms as t

SAMPLES = 1500
# A step, the chance that it changes a channel, a number from its parameters, and that one's range.
NOISE_TO_CONTRAST = [
    ("GaussianNoiseTransform", 0.1, lambda noise: noise.sigma, (0, 0.1)),
    ("Blur", 0.2 * 0.5, lambda sigmas: sigmas[0], (0.5, 1)),
    ("Brightness", 0.15, float, (0.75, 1.25)),
    ("ContrastAugmentationTransform", 0.15, float, (0.75, 1.25)),
]
LOW_RESOLUTION = [("NnUNetLowResolutionTransform", 0.25 * 0.5, lambda size: size[0], (6, 12))]
GAMMAS = [
    ("GammaTransform", 0.1, lambda drawn: drawn.gamma, (0.7, 1.5)),
    ("GammaTransform", 0.3, lambda drawn: drawn.gamma, (0.7, 1.5)),
]


def run(recipe, shape):
    data = np.random.default_rng(0).random((SAMPLES, 1, *shape), np.float32)
    return data, t.Compose([recipe], record=True).run({"data": data}, 0)


def assert_spread(values, chance, bounds):
    """The values came up as often as they should, and fill their range."""
    error = np.sqrt(chance * (1 - chance) / SAMPLES)
    assert len(values) / SAMPLES == pytest.approx(chance, abs=4 * error)
    assert (np.min(values), np.max(values)) == pytest.approx(bounds, abs=0.06 * np.ptp(bounds))


@pytest.mark.parametrize(
    ("recipe", "published"),
    [
        (t.recipes.nnunet, NOISE_TO_CONTRAST + LOW_RESOLUTION + GAMMAS),
        (t.recipes.nndetection, NOISE_TO_CONTRAST + GAMMAS),
    ],
)
def test_intensity_steps_fire_as_published(recipe, published):
    data, result = run(recipe((12, 12)), (12, 12))
    steps = result["record"].steps[2:]
    assert all(row[0] in drawn.step for drawn, row in zip(steps, published, strict=True))
    for drawn, (_, chance, number, bounds) in zip(steps, published):
        assert_spread([number(p[0]) for p in drawn.parameters if p], chance, bounds)

    geometry_alone = t.warp(result["record"], {"data": data})["data"]
    unchanged = (result["data"] == geometry_alone).all(axis=(1, 2, 3)).mean()
    assert unchanged == pytest.approx(np.prod([1 - row[1] for row in published]), abs=0.05)


@pytest.mark.parametrize(
    ("recipe", "shape", "chance", "degrees", "scales"),
    [
        (t.recipes.nnunet, (4, 4, 4), 0.2, (-30, 30), (0.7, 1.4)),
        (t.recipes.nnunet, (8, 4), 0.2, (-15, 15), (0.7, 1.4)),
        (t.recipes.nndetection, (4, 4), 0.2, (-180, 180), (0.7, 1.4)),
        (t.recipes.regrcnn, (4, 4, 2), 1, (0, 360), (0.8, 1.1)),
    ],
)
def test_geometry_is_as_published(recipe, shape, chance, degrees, scales):
    _, result = run(t.Compose(recipe(shape).transforms[:2]), shape)
    flips, warps = (drawn.parameters for drawn in result["record"].steps)
    for axis in range(len(shape)):
        assert np.mean([axis in (axes or ()) for axes in flips]) == pytest.approx(0.5, abs=0.05)
    assert_spread([np.degrees(w.angles[-1]) for w in warps if w.angles], chance, degrees)
    assert_spread([w.scales[0] for w in warps if w.scales], chance, scales)


@pytest.mark.parametrize(
    ("size", "axes", "is_flat"),
    [
        ((2, 8, 7), None, True),
        ((2, 8, 1), None, True),
        ((8, 2, 7), None, False),
        ((8, 7, 2), None, False),
        ((8, 7, 2), "yxz", True),
        ((2, 8, 7), "yxz", False),
    ],
)
def test_only_a_patch_that_is_flat_along_the_slice_axis_keeps_its_slices(size, axes, is_flat):
    batch = {"data": np.zeros((200, 1, *size), "f4"), "axes": axes}
    steps = t.Compose([t.recipes.nnunet(size, None)], record=True).run(batch, 0)["record"].steps
    angles = np.degrees([warp.angles for warp in steps[1].parameters if warp.angles])
    assert angles.shape[1] == (1 if is_flat else 3)
    assert np.abs(angles).max() == pytest.approx(180 if is_flat else 30, rel=0.15)
    axis = (axes or "z").index("z")
    depths = {small[0][axis] for small in steps[6].parameters if small}
    assert (depths == {size[axis]}) == is_flat
    assert not any(steps[0].parameters)


@pytest.mark.parametrize("recipe", [t.recipes.nnunet, t.recipes.nndetection, t.recipes.regrcnn])
@pytest.mark.parametrize("orientation", ["PLS", "RSA"])
def test_a_mirror_leaves_partners_on_their_sides(recipe, orientation):
    axis = orientation.replace("R", "L").index("L")
    seg = np.broadcast_to(1 + (np.indices((8, 8, 8))[axis] >= 4), (40, 1, 8, 8, 8))
    batch = {"data": seg, "seg": seg, "orientation": orientation, "partners": [(1, 2)]}
    mirror, warp, *_, to_classes = recipe((8, 8, 8)).transforms
    warp.do_rotation = warp.do_scale = False
    result = t.Compose([mirror, warp, to_classes]).run(batch, 0)
    assert (result["data"] != seg).any()
    np.testing.assert_array_equal(result["seg"], seg)


def test_nnunets_scales_are_uniform():
    _, result = run(t.recipes.nnunet((4, 4)).transforms[1], (4, 4))
    scales = [warp.scales[0] for warp in result["record"].steps[0].parameters if warp.scales]
    assert stats.kstest(scales, stats.uniform(0.7, 0.7).cdf).pvalue > 0.05
    assert np.mean(np.less(scales, 1)) < 0.47


def test_nnunets_warp_meets_the_border_as_in_batchgeneratorsv2():
    torch = pytest.importorskip("torch")
    spatial = pytest.importorskip("batchgeneratorsv2.transforms.spatial.spatial")
    data = np.random.default_rng(0).random((1, 1, 12, 14, 13), np.float32)
    ours = t.recipes.nnunet(data.shape[2:]).transforms[1]
    ours.scale, ours.p_scale_per_sample, ours.p_rot_per_sample = (1.3, 1.3), 1, 0
    theirs = spatial.SpatialTransform(data.shape[2:], 0, False, p_scaling=1, scaling=1.3)
    expected = theirs(image=torch.from_numpy(data[0]))["image"]
    np.testing.assert_allclose(ours(data=data)["data"][0], expected, atol=1e-4)
