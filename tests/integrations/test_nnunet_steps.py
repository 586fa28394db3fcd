"""Each translated step against batchgeneratorsv2's: with the same parameters, and in its draws."""

import collections
import copy
import dataclasses

import numpy as np
import pytest
from scipy import ndimage, stats

pytest.importorskip("nnunetv2")

import torch
from batchgeneratorsv2.transforms.intensity import brightness, contrast, gamma, gaussian_noise
from batchgeneratorsv2.transforms.local.brightness_gradient import (
    BrightnessGradientAdditiveTransform,
)
from batchgeneratorsv2.transforms.local.local_gamma import LocalGammaTransform
from batchgeneratorsv2.transforms.nnunet import random_binary_operator as binary
from batchgeneratorsv2.transforms.nnunet import remove_connected_components as components
from batchgeneratorsv2.transforms.noise import (
    blank_rectangle,
    gaussian_blur,
    median_filter,
    sharpen,
)
from batchgeneratorsv2.transforms.spatial import (
    low_resolution,
    mirroring,
    rot90,
    spatial,
    transpose,
)
from batchgeneratorsv2.transforms.utils.compose import ComposeTransforms
from batchgeneratorsv2.transforms.utils.deep_supervision_downsampling import (
    DownsampleSegForDSTransform,
)
from batchgeneratorsv2.transforms.utils.random import OneOfTransform, RandomTransform
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.training.nnUNetTrainer.variants.data_augmentation import nnUNetTrainerDA5 as da5

from patchmill import transforms as t
from patchmill.engine import Draft
from patchmill.integrations.nnunet.translation import translate, untranslated_names
from patchmill.utils.generators import seeded
from patchmill.utils.seeds import Seed

pytestmark = pytest.mark.thorough
SHAPES = [(18, 20), (14, 18, 18)]
DRAWS = 2000
AROUND_ONE = contrast.BGContrast((0.7, 1.5))
SPOT = {
    "scale": da5._brightnessadditive_localgamma_transform_scale,
    "loc": (-0.5, 1.5),
    "p_per_channel": 0.5,
}


def batch_of(shape, count=1):
    rng = np.random.default_rng(0)
    smooth = ndimage.gaussian_filter(rng.normal(size=(2, *shape)), 1)
    data = (smooth / smooth.std()).astype("f4")
    seg = np.digitize(data[:1], [-1, 0.3, 1]).astype("i2") - 1
    return {"data": np.stack([data] * count), "seg": np.stack([seg] * count)}


def tensors_of(batch):
    return {"image": torch.tensor(batch["data"][0]), "segmentation": torch.tensor(batch["seg"][0])}


def translated(step, shape):
    pipeline = translate(step, shape)
    assert not untranslated_names(pipeline)
    return pipeline.transforms[0]


def run(ours, batch, seed=0):
    result = t.Compose([ours], record=True).run(batch, seed)
    return result, result["record"].steps[0].parameters


def assert_alike(first, second):
    """Two samples of numbers are of one distribution. Rounding lets equal values meet."""
    assert stats.ks_2samp(np.round(first, 3), np.round(second, 3), method="asymp").pvalue > 1e-4


def by_channel(name, value=float):
    """Parameters as most steps hold them: the channels to change, and a value for each of those."""

    def convert(step, drawn, shape):
        chosen = [channel for channel, own in enumerate(drawn) if own is not None]
        values = [value(drawn[channel]) for channel in chosen]
        return {"apply_to_channel": torch.tensor(chosen, dtype=int), name: torch.tensor(values)}

    return convert


def for_blur(step, drawn, shape):
    sigmas = [own for own in drawn if own]
    return {"apply_to_channel": torch.tensor([own is not None for own in drawn]), "sigmas": sigmas}


def for_low_resolution(step, drawn, shape):
    return by_channel("scales", lambda size: np.divide(size, shape).tolist())(step, drawn, shape)


def for_shift(step, drawn, shape):
    return by_channel("shift")(step, drawn, shape) | {
        "shift": torch.tensor([own or 0 for own in drawn])
    }


def for_gamma(step, drawn, shape):
    flags = {
        "retain_stats": torch.tensor([own.retains_stats for own in drawn]),
        "invert_image": torch.tensor([bool(step.p_invert_image)] * len(drawn)),
    }
    return by_channel("gamma", lambda own: own.gamma)(step, drawn, shape) | flags


def for_median(step, drawn, shape):
    return {"apply_channel": [own is not None for own in drawn], "filter_sizes": drawn}


def for_sharpening(step, drawn, shape):
    clamps = [bool(step.p_clamp_intensities)] * len(drawn)
    return {
        "apply_channel": [own is not None for own in drawn],
        "strengths": drawn,
        "clamp_intensities": clamps,
    }


def for_boxes(step, drawn, shape):
    def corners(box):
        return [part.start for part in box], [part.stop for part in box]

    rectangles = [[corners(blank.box) for blank in own or ()] for own in drawn]
    return {"apply_channel": [own is not None for own in drawn], "rectangles": rectangles}


def for_spots(step, drawn, shape):
    """The step makes its own kernels, from functions that give our numbers."""
    parameters = {}
    for spot in drawn:
        fixed = copy.copy(step)
        fixed.p_per_channel = float(spot is not None)
        if spot is not None:
            fixed.loc = lambda _, axis, spot=spot: spot.centre[axis]
            fixed.scale = lambda _, axis, spot=spot: spot.sigmas[axis]
            fixed.gamma = fixed.max_strength = spot.amount
        for key, values in fixed.get_parameters(image=torch.zeros(1, *shape)).items():
            parameters.setdefault(key, []).extend(values)
    return parameters


INTENSITY_STEPS = [
    (
        brightness.MultiplicativeBrightnessTransform(AROUND_ONE, False, 0.7),
        by_channel("multipliers"),
    ),
    (brightness.MultiplicativeBrightnessTransform((0.7, 1.5), True), by_channel("multipliers")),
    (brightness.BrightnessAdditiveTransform(0.1, 0.5, False), for_shift),
    (contrast.ContrastTransform(AROUND_ONE, True, False, 0.5), by_channel("multipliers")),
    (contrast.ContrastTransform((0.5, 2), False, True), by_channel("multipliers")),
    (gamma.GammaTransform(AROUND_ONE, 1, False, 1, 1), for_gamma),
    (gamma.GammaTransform((1, 2), 0, False, 1, 0), for_gamma),
    (gaussian_blur.GaussianBlurTransform((0.3, 1.5), p_per_channel=0.5), for_blur),
    (gaussian_blur.GaussianBlurTransform((0.5, 1), synchronize_axes=True), for_blur),
    (
        low_resolution.SimulateLowResolutionTransform((0.25, 1), False, True, (0,), None, 0.5),
        for_low_resolution,
    ),
    (
        low_resolution.SimulateLowResolutionTransform((0.5, 1), True, False, None, (1,)),
        for_low_resolution,
    ),
    (median_filter.MedianFilterTransform((2, 8)), for_median),
    (sharpen.SharpeningTransform((0.1, 1)), for_sharpening),
    (sharpen.SharpeningTransform((0.1, 1), 1, 1, 1), for_sharpening),
    (
        blank_rectangle.BlankRectangleTransform(
            [[1, 5], [3, 6], [2, 9]], torch.mean, (1, 5), False, 0.5
        ),
        for_boxes,
    ),
    (
        BrightnessGradientAdditiveTransform(
            max_strength=da5._brightness_gradient_additive_max_strength,
            same_for_all_channels=False,
            mean_centered=False,
            **SPOT,
        ),
        for_spots,
    ),
    (BrightnessGradientAdditiveTransform(max_strength=(1, 2), **SPOT), for_spots),
    (
        LocalGammaTransform(gamma=da5._local_gamma_gamma, same_for_all_channels=False, **SPOT),
        for_spots,
    ),
]
each_intensity_step = pytest.mark.parametrize(
    ("step", "convert"), INTENSITY_STEPS, ids=[type(step).__name__ for step, _ in INTENSITY_STEPS]
)


def for_shape(step, shape):
    step = copy.copy(step)
    if isinstance(step, blank_rectangle.BlankRectangleTransform):
        step.rectangle_size = step.rectangle_size[: len(shape)]
    return step


@pytest.mark.parametrize("shape", SHAPES)
@each_intensity_step
def test_an_intensity_step_gives_the_same_image(step, convert, shape):
    step, batch = for_shape(step, shape), batch_of(shape, 10)
    result, drawn = run(translated(step, shape), batch)
    assert any(drawn)
    for image, own in zip(result["data"], drawn):
        expected = step.apply(tensors_of(batch), **convert(step, own or (None, None), shape))
        np.testing.assert_allclose(image, expected["image"], atol=3e-4)


def numbers_in(value):
    if isinstance(value, list | tuple):
        return np.concatenate([[], *map(numbers_in, value)])
    return np.ravel([] if value is None else value).astype(float)


@each_intensity_step
def test_an_intensity_step_draws_the_same_parameters(step, convert):
    shape = SHAPES[0]
    step, batch = for_shape(step, shape), batch_of(shape, 400 if convert is for_spots else DRAWS)
    drawn = translated(step, shape).draw_batch(Draft(batch), np.random.default_rng(0))
    given = tensors_of(batch)
    with seeded(Seed(0)):
        ours = [convert(step, own or (None, None), shape) for own in drawn]
        theirs = [step.get_parameters(**given) for _ in drawn]
    if convert is for_low_resolution:
        for parameters in theirs:
            scales = parameters["scales"].reshape(-1, 2).numpy()
            parameters["scales"] = np.round(scales * shape) / shape
    for key in ours[0]:
        sides = [[numbers_in(parameters[key]) for parameters in side] for side in (ours, theirs)]
        # The spread within a sample tells whether channels and axes share their draws.
        for summary in (len, np.sum, lambda values: np.ptp(values) if len(values) else 0):
            assert_alike(*(list(map(summary, side)) for side in sides))


@pytest.mark.parametrize("is_shared", [False, True])
def test_noise_is_as_strong(is_shared):
    step, batch = (
        gaussian_noise.GaussianNoiseTransform((0, 0.1), 0.8, is_shared),
        batch_of(SHAPES[0], DRAWS),
    )
    ours = translated(step, SHAPES[0]).run(batch, 0)["data"]
    with seeded(Seed(0)):
        theirs = np.stack([step(**tensors_of(batch))["image"] for _ in range(DRAWS)])
    first, second = ((noisy - batch["data"]).std(axis=(2, 3)) for noisy in (ours, theirs))
    assert_alike(first[:, 0], second[:, 0])
    assert_alike(np.ptp(first, axis=1), np.ptp(second, axis=1))


def warp_of(size, **settings):
    usual = {"p_rotation": 0.6, "rotation": (-0.2, 0.9), "p_scaling": 0.6, "scaling": (0.7, 1.6)}
    return spatial.SpatialTransform(size, 0, False, **usual | settings)


@pytest.mark.parametrize(("shape", "size"), [((22, 25), (15, 20)), ((16, 21, 20), (12, 16, 15))])
@pytest.mark.parametrize(
    "settings",
    [
        {"border_mode_seg": "constant", "padding_value_seg": -1, "p_rot_per_axis": 0.5},
        {
            "p_synchronize_scaling_across_axes": 1,
            "padding_mode_image": "constant",
            "padding_value_image": 2,
        },
        {"mode_seg": "nearest", "mode_image": "nearest", "p_scaling": 1},
        {"border_mode_seg": "reflection", "padding_mode_image": "border"},
        {"border_mode_seg": "border", "padding_mode_image": "reflection"},
    ],
)
def test_a_warp_gives_the_same_image_and_labels(shape, size, settings):
    step, batch = warp_of(size, **settings), batch_of(shape, 12)
    result, warps = run(translated(step, shape), batch)
    (done,) = result["record"].passes
    for image, seg, warp, plan in zip(result["data"], result["seg"], warps, done.plans):
        fixed = copy.copy(step)
        fixed.p_rotation, fixed.p_scaling = bool(warp.angles), bool(warp.scales)
        fixed.p_rot_per_axis, fixed.p_synchronize_scaling_across_axes = 1, 0
        fixed.rotation = lambda image, dim, warp=warp: -warp.angles[dim % len(warp.angles)]
        fixed.scaling = lambda image, dim, warp=warp: warp.scales[dim]
        expected = fixed(**tensors_of(batch))
        # Where a position lies halfway between two voxels, rounding decides which is nearest.
        positions = plan.to_input(np.indices(size).reshape(len(size), -1).T)
        is_clear = (np.abs(positions % 1 - 0.5) > 1e-3).all(axis=1).reshape(size)
        errors = np.abs(image - expected["image"].numpy())
        errors *= is_clear if step.mode_image == "nearest" else 1
        assert errors.max() < (2e-4 if all(warp.angles or ()) else 3e-3)
        assert np.mean((seg != expected["segmentation"].numpy()) & is_clear) <= 0.004


def test_labels_halfway_between_voxels_go_to_either_side():
    step = warp_of((4, 4), p_rotation=1, p_rot_per_axis=0, p_scaling=0)
    seg = np.broadcast_to(np.arange(5), (200, 1, 5, 5))
    warped = translated(step, (5, 5)).run({"data": seg, "seg": seg}, 0)
    assert warped["seg"].mean() == pytest.approx(warped["data"].mean(), abs=0.1)


@pytest.mark.parametrize("shape", [(5, 6), (4, 5, 6)])
def test_a_warp_draws_the_same_matrices(shape):
    step = warp_of(shape, p_rot_per_axis=0.5, p_synchronize_scaling_across_axes=0.3)
    batch = batch_of(shape, DRAWS)
    (done,) = run(translated(step, shape), batch)[0]["record"].passes
    ours = np.array([plan.matrix[:-1, :-1] for plan in done.plans])
    with seeded(Seed(0)):
        drawn = [step.get_parameters(**tensors_of(batch))["affine"] for _ in range(DRAWS)]
    theirs = np.array([np.eye(len(shape)) if own is None else own for own in drawn])
    for entry in np.ndindex(ours.shape[1:]):
        assert_alike(ours[:, *entry], theirs[:, *entry])
    assert_alike(np.linalg.cond(ours), np.linalg.cond(theirs))


@pytest.mark.parametrize(("shape", "count"), [((48, 40), 1000), ((20, 24, 22), 200)])
def test_an_elastic_deformation_is_as_strong_and_as_smooth(shape, count):
    """The image holds each voxel's position, so the result shows where each has come from."""
    elastic = {"elastic_deform_scale": (0.05, 0.25), "elastic_deform_magnitude": (2, 6)}
    step = warp_of(
        shape,
        p_rotation=0,
        p_scaling=0,
        p_elastic_deform=1,
        p_synchronize_def_scale_across_axes=0.5,
        **elastic,
    )
    positions, inner = (
        np.indices([side + 24 for side in shape], "f4"),
        (..., *[slice(12, -12)] * len(shape)),
    )
    batch = {"data": np.broadcast_to(positions, (count, *positions.shape))}
    ours = translated(step, shape).run(batch, 0)["data"] - positions[inner]
    with seeded(Seed(0)):
        theirs = (
            np.stack([step(image=torch.tensor(positions))["image"] for _ in ours])
            - positions[inner]
        )
    ours, theirs = (moves.reshape(count, len(shape), -1, shape[-1]) for moves in (ours, theirs))
    for axis in range(len(shape)):
        for summary in (np.std, np.max, lambda moves: np.diff(moves).std()):
            assert_alike(*([summary(own[axis]) for own in side] for side in (ours, theirs)))
    assert np.abs(ours.mean(axis=(2, 3))).max() < 0.01


@pytest.mark.parametrize(
    "step",
    [
        mirroring.MirrorTransform((0, 2)),
        rot90.Rot90Transform(1, (0, 1, 2, 3), {0, 1, 2}),
        transpose.TransposeAxesTransform({0, 1, 2}),
        OneOfTransform(
            [
                RandomTransform(mirroring.MirrorTransform((1,)), 0.4),
                transpose.TransposeAxesTransform({1, 2}),
            ]
        ),
        RandomTransform(
            ComposeTransforms(
                [mirroring.MirrorTransform((0,)), rot90.Rot90Transform(1, (1,), {1, 2})]
            ),
            0.3,
        ),
    ],
    ids=lambda step: type(step).__name__,
)
def test_reorderings_come_up_equally_often(step):
    batch = batch_of((3, 3, 3), DRAWS)
    result = translated(step, (3, 3, 3)).run(batch, 0)
    with seeded(Seed(0)):
        theirs = [step(**tensors_of(batch)) for _ in range(DRAWS)]
    outcomes = [
        image.tobytes() + seg.tobytes() for image, seg in zip(result["data"], result["seg"])
    ]
    outcomes += [
        own["image"].numpy().tobytes() + own["segmentation"].numpy().tobytes() for own in theirs
    ]
    numbers = {outcome: number for number, outcome in enumerate(dict.fromkeys(outcomes))}
    counts = stats.contingency.crosstab(
        np.repeat([0, 1], DRAWS), [numbers[own] for own in outcomes]
    ).count
    assert counts.all()
    assert stats.chi2_contingency(counts).pvalue > 1e-4


def masks_of(shape, count):
    seg = batch_of(shape)["seg"][0, 0]
    return {
        "data": np.stack([[seg, seg == 1, seg == 2]] * count).astype("f4"),
        "seg": np.zeros((count, 1, *shape), "i2"),
    }


@pytest.mark.parametrize("shape", SHAPES)
def test_masks_are_reshaped_alike(shape):
    step, batch = (
        binary.ApplyRandomBinaryOperatorTransform([-2, -1], strel_size=(0.6, 4)),
        masks_of(shape, 12),
    )
    result, drawn = run(translated(step, shape), batch)
    for image, reshapings in zip(result["data"], drawn):
        channels, operations, radii = zip(*reshapings)
        operators = [getattr(binary, f"binary_{name}_torch") for name in operations]
        expected = step.apply(
            tensors_of(batch), apply_to_channels=channels, operators=operators, strel_size=radii
        )
        np.testing.assert_array_equal(image, expected["image"])


@pytest.mark.parametrize(
    "step",
    [
        binary.ApplyRandomBinaryOperatorTransform([-2, -1], strel_size=(1, 3), p_per_label=0.5),
        components.RemoveRandomConnectedComponentFromOneHotEncodingTransform(
            [-2, -1], 0.3, 0.05, 0.7
        ),
    ],
    ids=["reshaping", "removal"],
)
def test_masks_are_spoilt_as_much(step):
    batch = masks_of(SHAPES[0], 1000)
    ours = translated(step, SHAPES[0]).run(batch, 0)["data"]
    with seeded(Seed(0)):
        theirs = np.stack([step(**tensors_of(batch))["image"] for _ in ours])
    for channel in range(3):
        assert_alike(ours[:, channel].sum(axis=(1, 2)), theirs[:, channel].sum(axis=(1, 2)))
    if "Remove" in type(step).__name__:
        # One of our results is among theirs as often as one of theirs is among their others.
        counts = collections.Counter(map(bytes, theirs))
        repeated = np.mean([counts[bytes(image)] > 1 for image in theirs])
        assert repeated > 0.8
        assert np.mean([bytes(image) in counts for image in ours]) == pytest.approx(
            repeated, abs=0.04
        )


@pytest.mark.parametrize("shape", [(16, 24), (15, 21), (8, 16, 12), (9, 14, 11)])
@pytest.mark.parametrize("dtype", ["i2", bool])
def test_deep_supervision_picks_the_same_voxels(shape, dtype):
    step = DownsampleSegForDSTransform([1, 0.5, [1, 0.25, 0.25][-len(shape) :], 1 / 3])
    batch = batch_of(shape)
    batch["seg"] = batch["seg"].astype(dtype)
    levels = translated(step, shape).run(batch, 0)["seg_scales"]
    for level, expected in zip(levels, step(**tensors_of(batch))["segmentation"], strict=True):
        np.testing.assert_array_equal(level[0], expected.numpy(), strict=True)


class Louder(gaussian_noise.GaussianNoiseTransform):
    pass


@pytest.mark.parametrize(
    "step",
    [
        Louder(),
        gaussian_noise.GaussianNoiseTransform(lambda image: float(image.std())),
        gamma.GammaTransform((0.5, 2), 0, False, 1, 1),
        gamma.GammaTransform(AROUND_ONE, 0.5, False, 1, 1),
        median_filter.MedianFilterTransform(17),
        BrightnessGradientAdditiveTransform(
            5, max_strength=lambda image, kernel: float(image.max())
        ),
        spatial.SpatialTransform((8, 8), 4, random_crop=True),
        warp_of((8, 8), mode_image="bicubic"),
    ],
    ids=lambda step: type(step).__name__,
)
def test_a_step_or_a_setting_that_we_lack_runs_as_it_is(step):
    pipeline, batch = (
        translate(ComposeTransforms([RandomTransform(step)]), (18, 20)),
        batch_of((18, 20)),
    )
    assert untranslated_names(pipeline) == [type(step).__name__]
    with seeded(Seed(0).child(0)):
        expected = RandomTransform(step)(**tensors_of(batch))
    result = pipeline.run(batch, 0)
    np.testing.assert_array_equal(result["data"][0], expected["image"])
    np.testing.assert_array_equal(result["seg"][0], expected["segmentation"].numpy(), strict=True)


@pytest.mark.parametrize(
    ("size", "degrees", "is_flat"),
    [
        ((32, 32, 32), 30, False),
        ((8, 32, 32), 180, True),
        ((32, 32), 180, False),
        ((32, 64), 15, False),
    ],
)
def test_the_recipe_has_the_steps_of_the_default_trainer(size, degrees, is_flat):
    angles, axes, scales = (-np.radians(degrees), np.radians(degrees)), (0, 1, 2), (1, 0.5)
    theirs = nnUNetTrainer.get_training_transforms(size, angles, scales, axes, is_flat)
    warp, mirror, *intensities, _, levels = translate(theirs, size).transforms
    recipe = t.recipes.nnunet(size, axes, scales).transforms
    del recipe[-2]
    # The recipe pads with background at once, and finds a flat patch's slices in each batch.
    warp.border_cval_seg, intensities[4].ignore_axes = 0, None
    # It also knows of partners, which nnU-Net does not.
    mirror.before_any_rotation = degrees == 180
    if is_flat:
        warp.angle_y, warp.angle_z = recipe[1].angle_y, recipe[1].angle_z
    for step, expected in zip(recipe, [mirror, warp, *intensities, levels], strict=True):
        assert isinstance(step, type(expected))
        assert dataclasses.asdict(step) == dataclasses.asdict(expected)
