"""Work on whole batches, against numpy, scipy and the same work sample by sample."""

from dataclasses import dataclass
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats

from patchmill import transforms as t
from patchmill.engine import Anchor, Draft, Plan, Resampling, Sampling, Volume
from patchmill.engine.cpu.padding import PAD_MODES
from patchmill.engine.cpu.render import render
from patchmill.engine.field import Field
from patchmill.engine.plan import BorderMode
from patchmill.engine.plans import Plans
from patchmill.utils.boxes import corners
from patchmill.utils.seeds import Seed, new_seed
from tests.engine.test_render import Sparse, expected_and_stable, scrambled

# These compile the kernels for many dtypes.
pytestmark = pytest.mark.thorough

seeds = st.integers(0, 2**32)


def moved(array, plans, kind="image"):
    draft = Draft({"data": array})
    draft.move({"data": kind}, plans)
    return draft.read("data")


def random_warp(rng, shape, resampling, elastic=False):
    linear = np.eye(len(shape)) + rng.normal(0, 0.4, (len(shape),) * 2)
    field = Field.elastic(new_seed(rng), shape, 20, 4, range(len(shape))) if elastic else None
    return Plan.about(rng.uniform(0, 20, len(shape)), linear, shape, resampling, field)


@pytest.mark.parametrize("dim", [2, 3])
@given(seed=seeds, mode=st.sampled_from(list(PAD_MODES)))
def test_exact_plans_equal_numpy(dim, seed, mode):
    rng = np.random.default_rng(seed)
    sides = [1, 2, 3, 16, 21, 40] if dim == 2 else [1, 3, 17, 21]
    source, size = (tuple(rng.choice(sides, dim).tolist()) for _ in range(2))
    dtype = rng.choice(["?", "i2", "f2", "f4", ">f4", "i8"])
    images = rng.integers(-99, 99, (3, 2, *source)).astype(dtype)
    padding, axes = Resampling(Sampling(0, mode, -1)), rng.permutation(dim).tolist()
    keywords = {"constant_values": -1} if PAD_MODES[mode] == "constant" else {}

    plans, expected = [], []
    for image in images:
        corner = rng.integers(-20, 9, dim)
        flips = np.flatnonzero(rng.random(dim) < 0.5).tolist()
        plans.append(Plan.crop(corner, size, padding).then(Plan.reorient(size, axes, flips)))
        padded = np.pad(image[1].astype(float), (20, 50), PAD_MODES[mode], **keywords)
        cropped = padded[tuple(map(slice, corner + 20, corner + 20 + size))]
        expected.append(np.flip(cropped, flips).transpose(axes))
    np.testing.assert_array_equal(moved(scrambled(rng, images), plans)[:, 1], expected)


@pytest.mark.parametrize("order", [0, 1])
@given(seed=seeds, mode=st.sampled_from(get_args(BorderMode)))
def test_warps_of_planes_match_scipy(order, seed, mode):
    rng = np.random.default_rng(seed)
    source, shape = (tuple(rng.choice([1, 2, 17, 37], 2).tolist()) for _ in range(2))
    images = rng.integers(0, 4, (4, 2, *source)).astype(rng.choice(["u1", "f2", "f4"]))
    sampling = Sampling(order, mode, 1.5)
    resampling = Resampling(sampling, as_float=True)
    plans = [random_warp(rng, shape, resampling, elastic=sample == 2) for sample in range(4)]
    given_images = images if rng.random() < 0.6 else scrambled(rng, images)
    for image, plan, found in zip(images, plans, moved(given_images, plans)):
        expected, stable = expected_and_stable(image[1], plan, sampling)
        np.testing.assert_allclose(found[1][stable], expected[stable], atol=1e-3)


@given(seed=seeds, order=st.sampled_from([0, 1]), mode=st.sampled_from(["constant", "mirror"]))
def test_planes_that_are_read_by_region_match_scipy(seed, order, mode):
    rng, shape = np.random.default_rng(seed), (19, 37)
    sampling = Sampling(order, mode, rng.choice([0, -1]))
    volumes, plans = [], []
    for sample in range(6):
        stored = np.zeros((2, *rng.choice([1, 30, 150], 2)), rng.choice(["i2", "u2"]))
        box = tuple(slice(at, at + rng.integers(1, 90)) for at in rng.integers(stored.shape[1:]))
        stored[:, *box] = rng.integers(-3, 3, stored[:, *box].shape)
        volumes.append(Sparse(scrambled(rng, stored), box).rescaled(2**-15))
        plan = random_warp(rng, shape, Resampling(sampling, as_float=True), elastic=sample % 2)
        plan.matrix[:-1, -1] += rng.integers(stored.shape[1:]) - 10
        plans.append(plan)
    draft = Draft({})
    draft.defer({"data": volumes}, plans)
    for volume, plan, found in zip(volumes, plans, draft.read("data")):
        expected, stable = expected_and_stable(volume.to_array()[1], plan, sampling)
        np.testing.assert_allclose(found[1][stable], expected[stable], atol=1e-3)


@pytest.mark.parametrize("dim", [2, 3])
def test_a_patch_that_only_touches_the_rim_of_an_object_is_empty(dim):
    mask = np.zeros((1, *[60] * dim), np.uint8)
    mask[0, *[slice(30, 34)] * dim] = 1
    volume, shape = Sparse(mask, (slice(30, 34),) * dim), (20,) * dim
    linear = Resampling(label=Sampling(1, tiebreak="nearest"))
    for last in range(26, 30):
        plan = Plan.about([last - 19] + [30] * (dim - 1), 2 * np.eye(dim), shape, linear)
        draft = Draft({})
        draft.defer({"seg": [volume]}, [plan])
        assert not draft.read("seg").any()


@given(seed=seeds, order=st.sampled_from([0, 1]), mode=st.sampled_from(get_args(BorderMode)))
def test_labels_come_out_as_they_do_alone(seed, order, mode):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 5, (5, 1, 6, 7), np.uint8).repeat(4, axis=2).repeat(4, axis=3)
    resampling = Resampling(label=Sampling(order, mode, -1, "nearest"))
    plans = [random_warp(rng, (20, 19), resampling) for _ in range(4)]
    plans.insert(1, Plan.crop((-3, 12), (20, 19), resampling))
    together = moved(labels, plans, "label")
    alone = [moved(labels[[sample]], [plans[sample]], "label")[0] for sample in range(5)]
    assert together.dtype == np.int16
    assert np.mean(together != alone) < 2e-3


@pytest.mark.parametrize("rescalings", [[None, None, None], [1, 2, 3], [None, 2, 3]])
def test_small_volumes_are_read_with_their_own_rescalings(rescalings):
    rng = np.random.default_rng(0)
    volumes = [
        Volume(rng.integers(0, 255, (2, 18, 23), np.uint8), n and np.float32([[n, 1], [0.5, -n]]))
        for n in rescalings
    ]
    resampling = Resampling(Sampling(1, "mirror"), as_float=True)
    plans = [random_warp(rng, (9, 20), resampling) for _ in range(2)] + [Plan.crop((2, 1), (9, 20))]
    draft = Draft({})
    draft.defer({"data": volumes}, plans)
    for volume, plan, found in zip(volumes, plans, draft.read("data")):
        render(volume, plan, resampling.image, alone := np.empty_like(found))
        np.testing.assert_allclose(found, alone, atol=1e-3)


@given(seed=seeds)
def test_chained_plans_read_where_the_steps_do_in_turn(seed):
    rng, shape = np.random.default_rng(seed), (9, 12, 7)
    warps = [random_warp(rng, shape, Resampling(), elastic) for elastic in (True, False, True)]
    flips = [Plan.reorient(shape, (0, 1, 2), [axis]) for axis in range(3)]
    voxels = rng.uniform(0, 6, (5, 3))
    for firsts, seconds in ((warps, flips), (flips, warps)):
        chained = Plans.of(firsts).then(Plans.of(seconds))
        for both, first, second in zip(chained, firsts, seconds):
            expected = first.to_input(second.to_input(voxels))
            np.testing.assert_allclose(both.to_input(voxels), expected, atol=1e-5)
    assert Plans.of(warps).then(Plans.of(warps)) is None


@given(seed=seeds, dim=st.sampled_from([2, 3]))
def test_each_anchor_stays_in_its_own_patch(seed, dim):
    rng, size = np.random.default_rng(seed), (16, 12, 8)[:dim]
    volumes, anchors = [], []
    for sample in range(5):
        marked = np.zeros((1, *rng.integers(6, 40, dim)), np.uint8)
        voxel = rng.integers(marked.shape[1:]).tolist()
        marked[0, *voxel] = 1
        volumes.append(Volume(marked))
        anchor = Anchor(voxel, rng.random(dim), (2,) * dim, size, marked.shape[1:])
        anchors.append(None if sample == 1 else anchor)
    warp = t.SpatialTransform(
        size, alpha=(0, 90), order_data=1, random_crop=False, p_rot_per_sample=0.5
    )
    draft = Draft({})
    draft.defer({"data": volumes, "seg": volumes}, [Plan.crop((0,) * dim, size)] * 5, anchors)
    t.Compose([t.MirrorTransform(), warp, t.MirrorTransform()]).process(draft, Seed(seed))
    assert all(draft.read("seg")[sample].any() for sample in (0, 2, 3, 4))


def anchored_draft(rng, size, scan_shape, count=40):
    """Patches that must each show one marked voxel of a scan of ones, whatever follows."""
    masks, anchors = np.zeros((count, 1, *scan_shape), np.uint8), []
    for mask in masks:
        voxel = rng.integers(scan_shape).tolist()
        mask[0, *voxel] = 1
        anchors.append(Anchor(voxel, rng.random(len(size)), (1,) * len(size), size, scan_shape))
    sources = {"data": [Volume(np.ones((1, *scan_shape), "f4"))] * count}
    sources["seg"] = list(map(Volume, masks))
    draft = Draft({})
    draft.defer(sources, [Plan.crop((0,) * len(size), size)] * count, anchors)
    return draft


STRONG_ELASTIC = t.SpatialTransform(
    None, alpha=(300, 300), sigma=(5, 5), do_rotation=False, order_data=1, random_crop=False
)


@pytest.mark.parametrize("between", [t.BrightnessTransform(0, 1), lambda **batch: batch])
@pytest.mark.parametrize(
    "steps",
    [
        [t.AffineTransform(shift=(0.3, 0.4), mode="constant")],
        [t.MirrorTransform(), t.AffineTransform(rotation=(0, 90), shear=(30, 40), mode="constant")],
        [t.AffineTransform(zoom=(2, 2), p_per_sample=0.5), t.Rot90Transform(p_per_sample=1)],
        [t.ShiftTransform(0.9)],
        [t.RandomCropTransform(8), t.GammaTransform(), t.RandomCropTransform(3)],
        [STRONG_ELASTIC],
    ],
)
def test_anchors_stay_in_view_behind_a_step_that_ends_the_fusion(between, steps):
    draft = anchored_draft(np.random.default_rng(0), (24, 24), (60, 50))
    t.Compose([t.MirrorTransform(), between, *steps]).process(draft, Seed(0))
    assert draft.read("seg").any(axis=(1, 2, 3)).all()


def test_a_later_shift_stands_unless_it_would_lose_the_anchor():
    first = t.BrightnessTransform(0, 0)
    shift = t.AffineTransform(shift=(0.25, 0.25), mode="constant")
    drafts = [anchored_draft(np.random.default_rng(0), (24, 24), (60, 50)) for _ in range(2)]
    t.Compose([first, shift]).process(drafts[0], Seed(0))
    unanchored = t.Compose([first, shift]).run(drafts[1].resolve(), 0)
    was_kept = unanchored["seg"].any(axis=(1, 2, 3))
    assert 10 < was_kept.sum() < 35
    np.testing.assert_allclose(drafts[0].read("data")[was_kept], unanchored["data"][was_kept])


def test_a_crop_finds_the_anchor_where_a_deformation_has_put_it():
    draft = anchored_draft(np.random.default_rng(0), (24, 24), (90, 90))
    t.Compose([STRONG_ELASTIC, t.CenterCropTransform(12)]).process(draft, Seed(0))
    assert draft.read("seg").any(axis=(1, 2, 3)).all()


def test_an_anchor_in_the_outermost_slice_blanks_no_other_slice():
    draft = anchored_draft(np.random.default_rng(0), (3, 8, 8), (3, 40, 40))
    settings = {"order_data": 1, "border_mode_data": "constant", "random_crop": False}
    warp = t.SpatialTransform(None, do_elastic_deform=False, plane=(1, 2), **settings)
    warp.process(draft, Seed(0))
    assert draft.read("data").any(axis=(3, 4)).all()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (
            t.MirrorTransform(p_per_sample=0.8, p_per_axis=0.25),
            {"0123": 0.65, "2301": 0.15, "1032": 0.15, "3210": 0.05},
        ),
        (
            t.Rot90Transform((1, 1, 2), p_per_sample=0.6),
            {"0123": 0.4, "1302": 0.4, "3210": 0.2},
        ),
        (t.TransposeAxesTransform(p_per_sample=0.6), {"0123": 0.7, "0213": 0.3}),
        (
            t.ReorientTransform(p_flip=0.6, p_rotation=0.3),
            {"0123": 0.3, "2301": 0.16, "1032": 0.16, "3210": 0.18}
            | {"1302": 0.06, "2031": 0.06, "0213": 0.04, "3120": 0.04},
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_reorientations_drawn_together_have_the_documented_chances(step, expected):
    squares = np.broadcast_to(np.arange(4).reshape(2, 2), (8000, 1, 2, 2))
    results = step.run({"data": squares}, seed=0)["data"].reshape(-1, 4)
    orders, counts = np.unique(results, axis=0, return_counts=True)
    found = {"".join(map(str, order)): count / 8000 for order, count in zip(orders, counts)}
    assert found == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("step", [1, 2])
@pytest.mark.parametrize("width", [15, 16, 17, 40])
def test_crops_of_whole_rows_pad_the_other_axes(step, width):
    values = np.random.default_rng(0).random((2, 2, 4, 5, 43 * step), np.float32)[..., ::step]
    padded = np.pad(values, [(0, 0), (0, 0), (1, 1), (2, 2), (0, 0)])
    result = moved(values, [Plan.crop((-1, -2, 3), (6, 9, width))] * 2)
    np.testing.assert_array_equal(result, padded[..., 3 : 3 + width])


@pytest.mark.parametrize("view", [np.s_[..., 1], np.s_[..., :30, 1], np.s_[::-1, ..., 2]])
def test_one_colour_of_interleaved_pixels_is_copied_whole(view):
    values = np.random.default_rng(0).integers(0, 99, (3, 2, 50, 40, 3), np.int16)[view]
    np.testing.assert_array_equal(Draft({"data": values}).writable("data", np.float32), values)


@pytest.mark.parametrize("most", [3, 30, 400])
def test_boxes_stay_with_their_samples(most):
    rng = np.random.default_rng(0)
    seg = rng.integers(0, most + 1, (5, 1, 24, 20)).repeat(2, axis=3)
    seg[[0, 3]] = 0
    seg[4] %= 3
    classes = [rng.integers(1, 9, most) for _ in seg]
    convert = t.ConvertSegToBoundingBoxCoordinates(2, [], class_specific_seg=True)
    result = convert(seg=seg, class_targets=classes)
    for sample, labels in enumerate(seg[:, 0]):
        expected = [box for box in ndimage.find_objects(labels) if box]
        found = zip(*corners(result["bb_target"][sample]))
        assert [tuple(map(slice, *ends)) for ends in found] == expected
        np.testing.assert_array_equal(result["seg"][sample, 0], np.r_[0, classes[sample]][labels])


def test_a_subclass_keeps_its_own_plan():
    @dataclass
    class ShiftedAsWell(t.AffineTransform):
        def plan(self, parameters, shape, spacing):
            return Plan.crop((0, 2), shape).then(super().plan(parameters, shape, spacing))

    ramp = np.broadcast_to(np.arange(9.0), (3, 1, 4, 9))
    np.testing.assert_allclose(ShiftedAsWell()(data=ramp)["data"][..., :7], ramp[..., 2:])


def test_a_subclass_keeps_its_own_draws():
    @dataclass
    class TopLeft(t.RandomCropTransform):
        def draw(self, rng, shape):
            return (0, 0)

    @dataclass
    class Doubled(t.BrightnessTransform):
        def draw_value(self, rng, shape):
            return 2 * super().draw_value(rng, shape)

    @dataclass
    class FirstOnly(t.BrightnessTransform):
        def draw(self, rng, channels, shape):
            return super().draw(rng, channels, shape)[0], None

    ramp = np.broadcast_to(np.arange(9.0), (5, 2, 4, 9))
    result = t.Compose([TopLeft(2), Doubled(10, 0), FirstOnly(100, 0)])(data=ramp)["data"]
    assert result[:, :, 0, 0].tolist() == [[120, 20]] * 5


def test_warps_drawn_together_have_the_documented_distributions():
    chances = {"p_el_per_sample": 0.2, "p_rot_per_sample": 0.5, "p_scale_per_sample": 0.7}
    step = t.SpatialTransform(
        (8, 8, 8), (10, 4, 30), angle_y=(1, 3), scale=(0.5, 3), p_rot_per_axis=0.6, **chances
    )
    warps = step.draws(Seed(0).step_rng(), [(40, 12, 20)] * 6000)
    parts = np.array([[part is not None for part in warp[1:]] for warp in warps])
    np.testing.assert_allclose(parts.mean(axis=0), [*chances.values()], atol=0.025)
    np.testing.assert_allclose(np.corrcoef(parts.T), np.eye(3), atol=0.05)

    angles = np.array([warp.angles[1] for warp in warps if warp.angles])
    scales = np.array([warp.scales for warp in warps if warp.scales])
    centres = np.array([warp.centre for warp in warps])
    assert np.mean(angles > 0) == pytest.approx(0.6, abs=0.03)
    assert np.mean(scales < 1) == pytest.approx(0.5, abs=0.03)
    assert not np.ptp(scales, axis=1).any()
    for values, low, high in [
        (angles[angles > 0], 1, 3),
        (scales[scales[:, 0] > 1, 0], 1, 3),
        (centres[parts.any(axis=1), 0], 10, 30),
        ([warp.elastic.sigma for warp in warps if warp.elastic], 10, 13),
    ]:
        assert stats.kstest(values, "uniform", (low, high - low)).pvalue > 1e-3
    assert set(centres[:, 2]) == {9.5}
    assert set(centres[~parts.any(axis=1), 1]) == {3.5, 4.5, 5.5, 6.5, 7.5}


def test_the_generators_of_steps_are_repeatable_and_independent():
    seeds = [Seed(1, (2, 3)), Seed(12, (3,)), Seed(1, (23,)), Seed(1, (2, 3, 0))]
    rngs = [seed.step_rng() for seed in seeds] + seeds[0].step_rng().spawn(2)
    draws = np.array([rng.random(4000) for rng in rngs])
    np.testing.assert_allclose(np.corrcoef(draws), np.eye(6), atol=0.06)
    assert Seed(1, (np.int64(2), 3)).step_rng().random() == draws[0, 0]


@pytest.mark.parametrize(
    "step",
    [
        t.BrightnessTransform(0, 1, p_per_sample=0.7, p_per_channel=0.6),
        t.BrightnessMultiplicativeTransform(p_per_sample=0.7),
        t.ContrastAugmentationTransform(p_per_sample=0.7, p_per_channel=0.6),
        t.GammaTransform(per_channel=True, retain_stats=True, p_per_sample=0.7),
    ],
    ids=repr,
)
def test_each_channel_of_each_key_gets_its_own_value(step):
    images = np.random.default_rng(0).random((12, 3, 5, 7), np.float32)
    batch = {"data": images[:, :1], "more": images[:, 1:].copy(), "kinds": {"more": "image"}}
    result = t.Compose([step], record=True).run(batch, 0)
    found = np.hstack([result["data"], result["more"]])
    for sample, parameters in enumerate(result["record"].steps[0].parameters):
        for channel, value in enumerate(parameters or [None] * 3):
            expected = images[sample, [channel]]
            if value is not None:
                step.change(expected, expected, (value,), 0)
            np.testing.assert_array_equal(found[sample, channel], expected[0])
