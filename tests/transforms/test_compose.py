import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from patchmill import transforms as t
from patchmill.datasets import toy
from patchmill.engine import Draft, Plan, Volume
from patchmill.loaders import MultiThreadedAugmenter
from patchmill.utils.errors import InputError
from patchmill.utils.seeds import Seed
from patchmill.utils.volume import Converted
from tests.support import assert_same

TURN = t.SpatialTransform(
    None, do_elastic_deform=False, random_crop=False, order_data=1, scale=(0.9, 1.1)
)


@given(seed=st.integers(0, 9999), order=st.permutations(range(6)))
def test_fused_exact_steps_equal_the_steps_one_by_one(seed, order):
    steps = [t.MirrorTransform(), t.Rot90Transform(p_per_sample=1), t.TransposeAxesTransform()]
    steps += [
        t.RandomCropTransform(17),
        t.CenterCropTransform(20),
        t.PadTransform((25, 25, 25), "wrap"),
    ]
    steps, seg = (
        [steps[n] for n in order],
        np.random.default_rng(seed).integers(0, 99, (3, 1, 22, 22, 22)),
    )
    batch = {"data": seg.astype("f4"), "seg": seg, "spacing": np.array([1.0, 2, 3])}
    fused = t.Compose(steps).run(batch, seed)
    for index, step in enumerate(steps):
        batch = step.run(batch, Seed(seed).child(index))
    assert_same(fused, batch)


UNMOVED = {"do_elastic_deform": False, "do_rotation": False, "do_scale": False}


@pytest.mark.parametrize(
    "steps",
    [
        [t.ResizeTransform(8, order=1), t.ResizeTransform(32, order=1)],
        [t.ResizeTransform(8, order=1), t.MirrorTransform(), t.ResizeTransform(32, order=1)],
        [t.ResizeTransform(16), t.SpatialTransform((32, 32), random_crop=False, **UNMOVED)],
        [t.SpatialTransform((48, 48), random_crop=False, **UNMOVED), t.ResizeTransform(24)],
    ],
)
def test_a_resize_in_a_chain_does_what_it_does_alone(steps):
    seg = np.random.default_rng(0).integers(0, 3, (2, 1, 32, 32))
    batch = {"data": seg.astype("f4"), "seg": seg}
    chained = t.Compose(steps).run(batch, 0)
    for index, step in enumerate(steps):
        batch = step.run(batch, Seed(0).child(index))
    np.testing.assert_allclose(chained["data"], batch["data"], atol=1e-5)
    np.testing.assert_array_equal(chained["seg"], batch["seg"])


def test_cubic_labels_are_read_only_around_the_patch():
    sizes = []

    def noted(values):
        sizes.append(values.size)
        return values

    labels = np.random.default_rng(0).integers(0, 3, (1, 400, 400), "u1")
    step, results = t.SpatialTransform((8, 8), random_crop=False, order_seg=3, alpha=(0, 0)), []
    for source in (Converted(Volume(labels), noted, labels.dtype), Volume(labels)):
        draft = Draft({})
        draft.defer({"data": [Volume(labels)], "seg": [source]}, [Plan.crop((200, 200), (8, 8))])
        step.process(draft, Seed(0))
        results.append(draft.resolve()["seg"])
    assert 0 < max(sizes) < 100**2
    np.testing.assert_array_equal(*results)


def test_spacing_follows_the_grid():
    steps = t.Compose([t.Rot90Transform((1,), p_per_sample=1), t.ResizeTransform((4, 16))])
    assert steps(data=np.ones((1, 1, 8, 8)), spacing=(1, 3))["spacing"].tolist() == [[6, 0.5]]


def test_points_drop_out_with_their_items_but_landmarks_stay():
    points = np.array([[[1.0, 1], [5, 6]]])
    kinds = {"tips": "points", "names": "item of tips", "landmarks": "points"}
    batch = {
        "data": np.ones((1, 1, 10, 12)),
        "tips": list(points),
        "names": [["a", "b"]],
        "landmarks": points,
    }
    result = t.CenterCropTransform(4)(**batch, kinds=kinds)
    assert (result["tips"][0].tolist(), result["names"][0].tolist()) == ([[2, 2]], ["b"])
    assert result["landmarks"].tolist() == [[[-2, -3], [2, 2]]]


@pytest.mark.parametrize("with_classes", [False, True])
def test_mirroring_swaps_left_and_right(with_classes):
    seg = np.broadcast_to(np.array([1, 3, 2], "u1"), (30, 1, 2, 3))
    batch = {"data": seg, "seg": seg} | (
        {"class_targets": [np.array([1, 2, 3])] * 30} if with_classes else {}
    )
    steps = [t.MirrorTransform(swap_labels=[(1, 2)], swap_axis=1)]
    steps += [t.ConvertSegToBoundingBoxCoordinates(2, [], class_specific_seg=True)] * with_classes
    result = t.Compose(steps).run(batch, 0)
    assert (result["data"] != seg).any()
    np.testing.assert_array_equal(result["seg"], seg)


def test_deep_supervision_takes_the_nearest_labels():
    seg = np.random.default_rng(0).integers(0, 9, (2, 1, 16, 8, 4), np.int16)
    levels = t.DownsampleSegForDSTransform([1, (0.5, 0.25, 1)])(seg=seg)["seg_scales"]
    assert_same(levels, [seg, seg[:, :, 1::2, 2::4]])


def test_one_of_chooses_for_each_sample_by_weight():
    def add(amount):
        return t.BrightnessTransform(amount, 0)

    choice = t.OneOf(
        [add(1), t.Compose([add(2), t.OneOf([add(10), add(20)])])], (3, 1), p_per_sample=0.8
    )
    values, counts = np.unique(
        choice.run({"data": np.zeros((4000, 1, 1, 1))}, 0)["data"], return_counts=True
    )
    assert values.tolist() == [0, 1, 12, 22]
    np.testing.assert_allclose(counts / 4000, [0.2, 0.6, 0.1, 0.1], atol=0.03)
    with pytest.raises(ValueError, match="per_sample=False"):
        t.OneOf([lambda **batch: batch])


@pytest.mark.parametrize("per_sample", [True, False])
def test_each_sample_replays_alone_behind_one_of(per_sample):
    inner = t.OneOf([t.GaussianNoiseTransform(), t.BrightnessTransform(0, 1)])
    options = [TURN, t.Compose([t.GammaTransform(), inner]), t.MirrorTransform()]
    choice = t.OneOf(options, p_per_sample=0.8, per_sample=per_sample)
    pipeline = t.Compose([choice, t.ContrastAugmentationTransform()], record=True)
    data = np.random.default_rng(0).random((12, 2, 10, 14), np.float32)
    for seed in range(4):
        result = pipeline.run({"data": data}, seed)
        for sample in range(len(data)):
            again = t.replay(pipeline, result["record"][sample], {"data": data[[sample]]})
            np.testing.assert_array_equal(again["data"][0], result["data"][sample])


def test_a_replay_takes_its_parameters_from_the_record():
    batch = {"data": np.zeros((2, 1, 3, 3))}
    record = t.Compose([t.BrightnessTransform(5, 0)], record=True)(**batch)["record"]
    assert (t.replay(t.BrightnessTransform(-1, 0), record, batch)["data"] == 5).all()


def test_affine_geometry_inverts():
    image = ndimage.gaussian_filter(
        np.random.default_rng(0).normal(size=(3, 1, 60, 60)), (0, 0, 5, 5)
    )
    tips = np.array([[[25.0, 33]]] * 3)
    batch = {
        "data": image,
        "seg": (image > 0).astype("u1"),
        "tips": tips,
        "kinds": {"tips": "points"},
    }
    steps = [
        t.Rot90Transform(p_per_sample=1),
        TURN,
        t.BrightnessTransform(0, 0),
        t.CenterCropTransform(40),
    ]
    result = t.Compose(steps, record=True).run(batch, 0)
    back, middle = t.invert(result["record"], result), np.s_[..., 20:40, 20:40]
    np.testing.assert_allclose(back["data"][middle], image[middle], atol=3e-3)
    np.testing.assert_allclose(back["tips"], tips, atol=1e-4)
    assert np.mean(back["seg"][middle] != batch["seg"][middle]) < 0.03
    elastic = t.Compose([t.SpatialTransform(None)], record=True)(data=image)
    with pytest.raises(ValueError, match="elastic"):
        t.invert(elastic["record"], elastic)


def test_a_record_from_workers_cuts_the_same_patch_from_a_whole_scan(toy_store):
    cf = toy.Config(data_dir=toy_store, patch_size=(32, 32, 8), p_fg=1)
    dataset, pipeline = toy.Dataset(cf), t.Compose(cf.own_augmentation(), record=True)
    with MultiThreadedAugmenter(toy.BatchGenerator(cf, dataset), pipeline, 1) as stream:
        batch = next(stream)
    again = t.warp(batch["record"][3], {"data": dataset[batch["pid"][3]]["data"][None]})
    np.testing.assert_allclose(again["data"][0], batch["data"][3], atol=1e-5)
    assert "Warp(centre=" in repr(batch["record"])
    with pytest.raises(ValueError, match="another pipeline"):
        t.replay(t.GammaTransform(), batch["record"], batch)


def test_the_repr_brackets_two_steps_just_if_they_take_one_pass():
    warp = {"random_crop": False, "order_data": 1, "alpha": (9, 20)}
    steps = [
        t.MirrorTransform(p_per_axis=1),
        t.CenterCropTransform(12),
        t.RandomCropTransform((14, 10)),
        t.PadTransform((20, 20)),
        t.ShiftTransform(0.5),
        t.ResizeTransform(13, order=1, order_seg=0),
        t.SpatialTransform(None, **warp),
        t.SpatialTransform(None, do_elastic_deform=False, **warp),
        t.AffineTransform(rotation=(10, 20)),
        t.AffineTransform(zoom=(1, 2)),
        t.AffineTransform(zoom=(1, 2), mode="edge"),
        t.ThinPlateSplineTransform(),
    ]
    batch = {"data": np.ones((6, 1, 16, 16), np.float32)}
    for pair in itertools.product(steps, repeat=2):
        pipeline = t.Compose(list(pair), record=True)
        record = pipeline.run(batch, 0)["record"]
        if all(any(step.parameters) for step in record.steps):
            assert ("fused" in repr(pipeline)) == (len(record.passes) == 1), pipeline


def test_the_repr_shows_what_is_fused():
    pipeline = t.Compose(
        [t.MirrorTransform((0,)), t.CenterCropTransform(8), t.GammaTransform(), t.MirrorTransform()]
    )
    assert [line.strip() for line in repr(pipeline).splitlines()] == [
        *(
            "Compose([",
            "fused(",
            "MirrorTransform(axes=(0,)),",
            "CenterCropTransform(crop_size=8),",
            "),",
        ),
        *("GammaTransform(),", "MirrorTransform(),", "])"),
    ]


def test_thick_slices_are_warped_in_plane_only():
    depth = np.broadcast_to(np.arange(8)[:, None, None], (40, 1, 8, 32, 32))
    seg = t.recipes.nnunet((8, 32, 32), mirror_axes=()).run({"data": depth, "seg": depth}, 0)["seg"]
    assert (seg != depth).any()
    assert ((seg == depth) | (seg == 0)).all()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('type = "os.system"', "not one of patchmill's"),
        ('type = "save_pipeline"\npath = "x"', "not one of patchmill's"),
        ('[[transforms]]\ntype = "MirrorTransform"\naxis = 1', "axis"),
        ('type = "GammaTransform"\ngamma_range = [2, 1]', "gamma_range"),
        ("version = 2", "upgrade"),
    ],
)
def test_files_build_transforms_and_nothing_else(tmp_path, text, message):
    (path := tmp_path / "pipeline.toml").write_text(text)
    with pytest.raises(InputError, match=rf"pipeline\.toml.*{message}"):
        t.load_pipeline(path)
    with pytest.raises(InputError, match="print cannot be saved"):
        t.save_pipeline(t.Compose([print]), path)
