"""Steps that work in a plane find it in the batch's `axes`."""

import dataclasses

import numpy as np
import pytest

from patchmill import transforms as t
from patchmill.transforms.camera.base import CameraStage
from tests.transforms.examples import EXAMPLES, example_batch

WITHIN_SLICES = (
    t.AffineTransform,
    t.ThinPlateSplineTransform,
    t.MedianBlurTransform,
    t.MotionBlurTransform,
    t.CutBlurTransform,
    t.GradationTransform,
    t.GridMaskTransform,
    t.MissingSectionsTransform,
    t.MisalignmentTransform,
    t.GhostingTransform,
    t.GibbsRingingTransform,
    CameraStage,
)
BY_NAME = (
    *WITHIN_SLICES,
    t.BurstTargetsTransform,
    t.EraseTransform,
    t.MotionArtefactTransform,
    t.Noise2VoidTransform,
    t.SpikeTransform,
    t.ReduceFrameRateTransform,
    t.ReorientTransform,
    t.ShiftTransform,
    t.ToneTransform,
)
VARIANTS = [
    t.EraseTransform(aspect=(2, 3), erase_targets=True),
    t.Noise2VoidTransform(1, "median", structured=True),
    t.ShiftTransform((0.3, 0.1)),
    t.MisalignmentTransform(5, rotate_ratio=1),
]


def each(cases):
    names = [f"{type(step).__name__}-{dim}d" for step, dim in cases]
    return pytest.mark.parametrize(("transform", "dim"), cases, ids=names)


def transposed(batch, axes):
    """The batch with all its images in another order of axes."""
    result = batch | {"axes": axes}
    for key, value in batch.items():
        if isinstance(value, np.ndarray) and value.ndim >= 4:
            names = "yx" if value.ndim == 4 else axes
            old, new = ([a for a in order if a in names] for order in (batch["axes"], axes))
            result[key] = value.transpose(0, 1, *[2 + old.index(name) for name in new]).copy()
    if "spacing" in batch:
        result["spacing"] = [batch["spacing"][batch["axes"].index(name)] for name in axes]
    return result


def assert_alike(found, expected):
    """Equal but for the rounding of positions, which can tip a nearest neighbour."""
    assert found.keys() == expected.keys()
    assert found["axes"] == expected["axes"]
    for key, value in expected.items():
        if isinstance(value, np.ndarray):
            assert found[key].shape == value.shape
            assert np.mean(~np.isclose(found[key], value, atol=1e-4)) < 2e-4, key


@each([case for case in EXAMPLES if isinstance(case[0], BY_NAME)] + [(v, 3) for v in VARIANTS])
def test_a_transposed_batch_gives_the_transposed_result(transform, dim):
    unnamed = example_batch(transform, dim) | {"spacing": [3, 1, 0.8][-dim:]}
    batch = unnamed | {"axes": "zyx"[-dim:]}
    expected = transform.run(unnamed, 1) | {"axes": batch["axes"]}
    for axes in ["zyx", "yxz", "xzy"] if dim == 3 else ["yx", "xy"]:
        assert_alike(transform.run(transposed(batch, axes), 1), transposed(expected, axes))


@each([case for case in EXAMPLES if not isinstance(case[0], (*BY_NAME, t.Compose))])
def test_other_steps_count_the_axes_of_the_array(transform, dim):
    batch, axes = example_batch(transform, dim), "xyz"[:dim]
    assert_alike(transform.run(batch | {"axes": axes}, 1), transform.run(batch, 1) | {"axes": axes})


@each([(step, dim) for step, dim in EXAMPLES if isinstance(step, WITHIN_SLICES) and dim == 3])
def test_nothing_leaks_between_slices(transform, dim):
    batch = example_batch(transform, dim) | {"axes": "yxz"}
    other = batch | {"data": batch["data"].copy()}
    other["data"][..., 10] = other["data"][:, :, ::-1, :, 3]
    differs = transform.run(batch, 0)["data"] != transform.run(other, 0)["data"]
    assert np.flatnonzero(differs.any(axis=(0, 1, 2, 3))).tolist() == [10]


@pytest.mark.parametrize("recipe", [t.recipes.nnunet, t.recipes.nndetection, t.recipes.regrcnn])
def test_the_warps_of_recipes_follow_the_names(recipe):
    data = np.random.default_rng(0).random((20, 1, 9, 36, 32), np.float32)
    batch = {"data": data, "seg": (data * 9).astype("u1"), "axes": "zyx"}
    expected = recipe((6, 28, 24)).transforms[1].run(batch, 0)
    found = recipe((28, 24, 6)).transforms[1].run(transposed(batch, "yxz"), 0)
    assert_alike(found, transposed(expected, "yxz"))


@pytest.mark.parametrize("axes", ["zyx", "yzx", "yxz"])
def test_a_flat_patch_keeps_the_named_slices_apart(axes):
    axis = axes.index("z")
    depth = np.moveaxis(np.broadcast_to(np.arange(1, 33), (32, 32, 32)), 2, axis)
    seg = np.broadcast_to(depth, (30, 1, 32, 32, 32))
    recipe = t.recipes.nnunet([8 if name == "z" else 32 for name in axes], mirror_axes=())
    warped = recipe.run({"data": seg, "seg": seg, "axes": axes}, 0)["seg"]
    assert ((warped == seg.take(range(12, 20), 2 + axis)) | (warped == 0)).all()
    assert (warped == 0).any()


def test_settings_for_each_axis_stay_with_the_array():
    batch = {"data": np.ones((1, 1, 20, 20, 20)), "axes": "yxz"}
    erased = t.EraseTransform((1, 1), (0.5, 0.5), resolution=(1, 1, 5))(**batch)["data"][0, 0] == 0
    assert np.ptp(np.argwhere(erased), axis=0).tolist() == [9, 9, 1]
    for room, still in [((0.5, 0.5, 0), 2), ((0, 0.5, 0.5), 0), ((0.5, 0.5), 2)]:
        tips = {"tip": np.zeros((30, 1, 3)), "kinds": {"tip": "points"}, "axes": "yxz"}
        moved = t.ShiftTransform(room).run({"data": np.ones((30, 1, 9, 9, 9)), **tips}, 0)["tip"]
        assert np.flatnonzero(~moved.any(axis=(0, 1))).tolist() == [still]


@pytest.mark.parametrize(
    ("step", "setting"),
    [
        (t.AffineTransform(rotation=(20, 40)), {"plane": (1, 2)}),
        (t.ThinPlateSplineTransform(), {"plane": (1, 2)}),
        (t.ReduceFrameRateTransform(input_key="data"), {"axis": 0}),
    ],
)
def test_an_explicit_axis_wins(step, setting):
    batch = example_batch(step, 3)
    found = dataclasses.replace(step, **setting).run(batch | {"axes": "yxz"}, 0)
    assert_alike(found, step.run(batch, 0) | {"axes": "yxz"})


@pytest.mark.parametrize("axes", ["yx", "czyx", "yyx", ["z", "y", "x"]])
def test_false_names_are_refused(axes):
    with pytest.raises(ValueError, match="must name 3 spatial axes"):
        t.MedianBlurTransform()(data=np.ones((1, 1, 4, 4, 4)), axes=axes)
