"""What holds for every transform."""

import copy
import dataclasses
import inspect
import pickle
import random

import numpy as np
import pytest
from batchgenerators.transforms.abstract_transforms import AbstractTransform
from scipy import ndimage

from patchmill import transforms as t
from patchmill.utils.boxes import corners
from patchmill.utils.seeds import Seed
from tests.support import assert_same
from tests.transforms.examples import EXAMPLES, example_batch

TARGET_MAKERS = (
    t.BorderWeightTransform,
    t.ConvertClassesToRegions,
    t.ConvertIdsToClasses,
    t.HeatMapTransform,
    t.InstanceTargetsTransform,
    t.BinaryTargetsTransform,
    t.ConvertSegToBoundingBoxCoordinates,
    t.DownsampleSegForDSTransform,
    t.IgnoreTinyMasksTransform,
    t.LossWeightTransform,
    t.ReduceFrameRateTransform,
)

each_example = pytest.mark.parametrize(
    ("transform", "dim"), EXAMPLES, ids=[f"{type(step).__name__}-{dim}d" for step, dim in EXAMPLES]
)


def test_every_public_transform_has_an_example():
    public = {getattr(t, name) for name in t.__all__}
    concrete = {
        c
        for c in public
        if inspect.isclass(c) and issubclass(c, t.Transform) and not inspect.isabstract(c)
    }
    assert concrete == {type(transform) for transform, _ in EXAMPLES}


@each_example
def test_it_changes_its_input(transform, dim):
    batch = example_batch(transform, dim)
    # A mirror may leave all samples of one batch as they are.
    changed = [
        key
        for seed in range(3)
        for key, value in transform.run(batch, seed).items()
        if key not in batch
        or np.shape(value) != np.shape(batch[key])
        or (isinstance(value, np.ndarray) and np.abs(value - batch[key]).max() > 1e-3)
    ]
    assert changed if isinstance(transform, TARGET_MAKERS) else "data" in changed


@each_example
def test_the_seed_decides_the_result_also_after_pickling(transform, dim):
    batch, twin = example_batch(transform, dim), pickle.loads(pickle.dumps(transform))
    assert isinstance(transform, AbstractTransform)
    assert_same(transform.run(batch, 1), twin.run(batch, 1))
    np.random.seed(2)
    first = transform(**batch)
    np.random.seed(2)
    assert_same(first, twin(**batch))


@each_example
def test_input_and_global_generators_stay_untouched(transform, dim):
    batch = example_batch(transform, dim) | {"unknown": (unknown := object())}
    before, states = (
        copy.deepcopy(batch) | {"unknown": unknown},
        (np.random.get_state(), random.getstate()),
    )
    result = transform.run(batch, 0)
    assert result["unknown"] is unknown
    assert result["data"].dtype == np.float32
    assert np.isfinite(result["data"]).all()
    assert_same(batch, before)
    assert_same(states, (np.random.get_state(), random.getstate()))


@each_example
def test_a_marked_voxel_its_mask_and_its_box_agree(transform, dim):
    batch = example_batch(transform, dim)
    if "seg" not in batch:
        pytest.skip("this transform makes no use of masks")
    mark = [np.array([ndimage.center_of_mass(mask)]) for mask in batch["seg"][:, 0]]
    batch |= {"marker": batch["seg"].astype("f4"), "mark": mark}
    batch["kinds"] = {"marker": "continuous", "mark": "points"}
    if isinstance(transform, t.CutMixTransform | t.MixupTransform | t.MisalignmentTransform):
        # These move parts of samples, so they must refuse points and keep the arrays together.
        with pytest.raises(ValueError, match="'mark' cannot follow"):
            transform.run(batch, 0)
        result = transform.run(batch | {"mark": None}, 0)
        assert np.mean((result["marker"] > 0.5) != (result["seg"] > 0.5)) < 0.01
        return
    pipeline = t.Compose([transform, t.ConvertSegToBoundingBoxCoordinates(dim, [])])
    checked = 0
    for seed in range(5):
        result = pipeline.run(batch, seed)
        for marker, seg, boxes, points in zip(
            *map(result.get, ("marker", "seg", "bb_target", "mark"))
        ):
            assert np.mean((marker > 0.5) != (seg > 0)) < 0.01
            if seg.any():
                (box,) = ndimage.find_objects((seg[0] > 0).astype("u1"))
                assert [*zip(*corners(boxes[0]))] == [(part.start, part.stop) for part in box]
            for point in np.rint(points).astype(int):
                assert seg[0][*point] > 0
                checked += 1
    assert checked


@each_example
@pytest.mark.parametrize("value", [0, -3])
def test_flat_and_negative_images_stay_finite(transform, dim, value):
    batch = example_batch(transform, dim)
    assert np.isfinite(
        transform.run(batch | {"data": np.full_like(batch["data"], value)}, 0)["data"]
    ).all()
    assert np.isfinite(transform.run(batch | {"data": batch["data"] + value}, 0)["data"]).all()


@each_example
def test_other_dtypes_and_strides_give_the_same(transform, dim):
    batch = example_batch(transform, dim)
    other = batch | {"data": np.asfortranarray(batch["data"], float)}
    np.testing.assert_allclose(
        transform.run(other, 0)["data"], transform.run(batch, 0)["data"], atol=1e-4
    )


@each_example
@pytest.mark.parametrize("extension", [".toml", ".json"])
def test_it_comes_back_from_a_file(transform, dim, extension, tmp_path):
    t.save_pipeline(transform, path := tmp_path / f"pipeline{extension}")
    assert t.load_pipeline(path) == transform


@each_example
def test_a_record_replays_without_its_seed(transform, dim):
    batch, pipeline = example_batch(transform, dim), t.Compose([transform], record=True)
    first = pipeline.run(batch, 0)
    record = pickle.loads(pickle.dumps(first.pop("record")))
    again = t.replay(pipeline, dataclasses.replace(record, seed=Seed(1)), batch)
    assert_same(first, {key: again[key] for key in first})
