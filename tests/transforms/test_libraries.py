"""Other libraries' transforms in our pipelines, and ours in their data sets."""

import importlib
import os

import numpy as np
import pytest
from batchgenerators.transforms import noise_transforms, spatial_transforms

from patchmill import transforms as t
from patchmill.loaders import IndexedLoader, MultiThreadedAugmenter
from tests.support import assert_same

# albumentations would otherwise ask the internet for its latest version.
os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"

LIBRARIES = ["torchio", "monai", "batchgeneratorsv2", "albumentations"]
KEYS = ["image", "label"]


def steps_of(library, dim):
    """Its flip of the last axis, its random rotation with noise, and its noise alone."""
    module = pytest.importorskip(library)
    if library == "torchio":
        noise = module.RandomNoise(std=(0.02, 0.02))
        rotate = module.RandomAffine(0, (0, 0, 0, 0, -60, 60), default_pad_value=0)
        return module.Flip(dim - 1), module.Compose([rotate, noise]), noise
    if library == "monai":
        m = module.transforms
        noise = m.RandGaussianNoised("image", 1, std=0.02)
        rotate = m.RandRotated(KEYS, 1, prob=1, mode=["bilinear", "nearest"])
        return m.Flipd(["data", "seg"], dim - 1), m.Compose([rotate, noise]), noise
    if library == "albumentations":
        noise = module.GaussNoise((0.02, 0.02), p=1)
        return module.HorizontalFlip(1), module.Compose([module.Rotate(p=1), noise], seed=0), noise

    def load(path, name):
        return getattr(importlib.import_module(f"{library}.transforms.{path}"), name)

    class Flip(load("spatial.mirroring", "MirrorTransform")):
        def get_parameters(self, **sample):
            return {"axes": [dim - 1]}

    noise = load("intensity.gaussian_noise", "GaussianNoiseTransform")(0.02)
    rotate = load("spatial.spatial", "SpatialTransform")(
        (20, 24, 22)[-dim:], 0, False, p_rotation=1
    )
    sometimes = load("utils.random", "RandomTransform")(noise, 1)
    return Flip(()), load("utils.compose", "ComposeTransforms")([rotate, noise]), sometimes


def batch_of(dim):
    seg = np.zeros((2, 1, *(20, 24, 22)[-dim:]), np.uint8)
    seg[:, :, *np.s_[5:14, 6:15, 8:18][-dim:]] = 3
    data = np.repeat(seg / np.float32(4), 2, axis=1)
    return {"data": data, "seg": seg, "pid": ["a", "b"]}


class Same(IndexedLoader):
    def fill(self, draft, ticket):
        draft.batch |= batch_of(2)


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("library", LIBRARIES)
def test_images_and_labels_move_together_and_the_input_stays(library, dim):
    flip, warp, _ = steps_of(library, dim)
    batch = batch_of(dim) | {"kinds": {"t2": "image", "parts": "label"}, "spacing": [1.0] * dim}
    batch |= {"t2": batch["data"][:, :1] / 2, "parts": batch["seg"].astype("i2") - 1}
    flipped = {key: batch[key][..., ::-1] for key in ("data", "seg", "t2", "parts")}
    assert_same(t.Compose([flip])(**batch), batch | flipped)

    result = t.Compose([warp]).run(batch_of(dim), 0)
    assert (result["seg"].dtype, np.unique(result["seg"]).tolist()) == (np.uint8, [0, 3])
    assert np.mean((result["data"] > 0.375) != (result["seg"] > 0)) < 0.01
    assert np.mean(result["seg"][0] != result["seg"][1]) > 0.005
    assert_same({key: batch[key] for key in ("data", "seg", "pid")}, batch_of(dim))


@pytest.mark.parametrize("library", LIBRARIES)
def test_their_randomness_is_ours_on_any_workers_and_after_resuming(library):
    _, warp, _ = steps_of(library, 2)
    local = MultiThreadedAugmenter(Same(2, length=2), warp, 0)
    expected = list(local)
    state = local.state_dict()
    expected += local
    assert len({sample.tobytes() for batch in expected for sample in batch["data"]}) == 8
    with MultiThreadedAugmenter(Same(2, length=2), warp, 2) as stream:
        assert_same([*stream, *stream], expected)
        stream.load_state_dict(state)
        assert_same(list(stream), expected[2:])


@pytest.mark.parametrize("library", LIBRARIES)
def test_boxes_pass_their_noise_but_not_their_geometry(library):
    _, warp, noise = steps_of(library, 2)
    batch = batch_of(2) | {"bb_target": [np.array([[6, 8, 15, 18]])] * 2}
    result = t.Compose([noise]).run(batch, 0)
    assert 0.001 < np.std(result.pop("data") - batch["data"]) < 0.03
    assert_same(result, {key: batch[key] for key in ("seg", "pid", "bb_target")})
    with pytest.raises(ValueError, match="'bb_target' cannot follow"):
        t.Compose([warp])(**batch)


@pytest.mark.parametrize("library", [*LIBRARIES, "batchgenerators"])
def test_their_geometry_behind_a_box_step_is_refused_at_construction(library):
    if library == "batchgenerators":
        warp, noise = (
            spatial_transforms.MirrorTransform(),
            noise_transforms.GaussianNoiseTransform(),
        )
    else:
        _, warp, noise = steps_of(library, 2)
    boxes = t.ConvertSegToBoundingBoxCoordinates(2)
    for steps in (
        [boxes, warp],
        [t.Compose([boxes, t.GammaTransform()]), noise, t.Compose([warp])],
        [boxes, t.OneOf([noise, warp], per_sample=False)],
    ):
        with pytest.raises(ValueError, match=r"boxes cannot follow .* put it before"):
            t.Compose(steps)

    def without_boxes(bb_target, **batch):
        return batch

    assert len(t.Compose([warp, boxes, noise])(**batch_of(2))["bb_target"][0]) == 1
    assert "bb_target" not in t.Compose([boxes, without_boxes, warp])(**batch_of(2))


@pytest.mark.parametrize("library", LIBRARIES)
def test_ids_that_floats_cannot_tell_apart_stay_apart(library):
    seg = np.full((1, 1, 20, 24), -1, np.int32)
    seg[..., :6] = [0, 7, 2**24, 2**24 + 1, 2**25 + 1, 2**25 + 2]
    flip = t.Compose([steps_of(library, 2)[0]])
    assert_same(flip(data=np.zeros(seg.shape, "f4"), seg=seg)["seg"], seg[..., ::-1])


@pytest.mark.parametrize("orientation", ["PLS", "SPL", "LSP"])
def test_torchio_finds_left_and_right_by_the_orientation(orientation):
    flip = pytest.importorskip("torchio").RandomFlip("LR", 1)
    batch = batch_of(3) | {"axes": "yxz", "orientation": orientation}
    expected = np.flip(batch["seg"], 2 + orientation.index("L"))
    assert_same(t.Compose([flip])(**batch)["seg"], expected)


def test_what_would_spoil_labels_in_monai_is_refused():
    m = pytest.importorskip("monai").transforms
    for step, message in [
        (m.RandFlip(1), "RandFlip would move the image or its labels alone"),
        (m.Compose([m.Flipd("image")]), "Flipd would move"),
        (m.Rotated(KEYS, 0.3), "blended the labels in 'seg'"),
        (m.RandSpatialCropSamplesd(KEYS, 8, 2), "num_samples=1"),
    ]:
        with pytest.raises(ValueError, match=message):
            t.Compose([step])(**batch_of(2))
    shifted = t.Compose([m.ShiftIntensity(1)])(**batch_of(2))
    np.testing.assert_array_equal(shifted["data"], batch_of(2)["data"] + 1)


def test_spacing_and_the_names_of_axes_reach_them():
    torchio, monai, albumentations = map(pytest.importorskip, [*LIBRARIES[:2], LIBRARIES[3]])
    batch = batch_of(3) | {"axes": "yxz", "spacing": [1, 1, 2]}
    for step in (torchio.RandomFlip("LR", 1), albumentations.HorizontalFlip(1)):
        assert_same(t.Compose([step])(**batch)["seg"], batch["seg"][:, :, :, ::-1])
    for step in (torchio.Resample(2), monai.transforms.Spacingd(KEYS, [2] * 3, mode="nearest")):
        result = t.Compose([step])(**batch)
        np.testing.assert_allclose(result["spacing"], [[2, 2, 2]] * 2)
        assert result["seg"].shape[2:] == pytest.approx((10, 12, 22), abs=1)


@pytest.mark.parametrize("dim", [2, 3])
def test_one_sample_gets_what_a_batch_of_one_gets(dim):
    boxes = t.ConvertSegToBoundingBoxCoordinates(dim, ["class_targets"])
    pipeline = t.Compose([t.recipes.nnunet([16] * dim), boxes, t.DownsampleSegForDSTransform()])
    image, seg = batch_of(dim)["data"][0], batch_of(dim)["seg"][0]
    extras = {"spacing": [2, 1, 1][-dim:], "names": ["x"]}
    sample = {"image": image, "label": seg[0], "class_targets": [4, 5, 6]} | extras
    batch = {"data": image[None], "seg": seg[None], "class_targets": [np.array([4, 5, 6])]}
    for seed in range(4):
        found = t.OnSample(pipeline, "image", "label")(sample, seed)
        whole = t.Compose([pipeline]).run(batch | extras, seed)
        expected = {"image": whole["data"][0], "label": whole["seg"][0, 0]} | extras
        expected |= {key: whole[key][0] for key in ("bb_target", "class_targets")}
        assert_same(found, expected | {"seg_scales": [level[0] for level in whole["seg_scales"]]})


def test_a_pipeline_runs_in_a_map_style_dataset_and_never_repeats():
    torch, monai = map(pytest.importorskip, ["torch", "monai"])
    sample = {"image": torch.zeros(1, 4, 6, 5), "label": torch.ones(1, 4, 6, 5, dtype=torch.uint8)}
    step = t.OnSample(t.Compose([t.MirrorTransform(), t.GaussianNoiseTransform()]), *KEYS)
    assert step(sample)["label"].dtype == torch.uint8
    loader = torch.utils.data.DataLoader(monai.data.Dataset([sample] * 4, step), 2, num_workers=2)
    images = torch.cat([batch["image"] for _ in range(2) for batch in loader])
    assert images.unique(dim=0).shape == (8, 1, 4, 6, 5)
    assert not sample["image"].any()


def test_albumentations_gets_values_in_a_range_that_it_keeps():
    library = pytest.importorskip("albumentations")
    brighten = library.RandomBrightnessContrast((0.2, 0.2), (0, 0), p=1)
    picture = np.random.default_rng(0).integers(0, 256, (1, 3, 8, 8), np.uint8)
    expected = np.clip(picture + 51.0, 0, 255)
    for steps in ([brighten], [t.CenterCropTransform(8), brighten]):
        assert t.Compose(steps)(data=picture)["data"] == pytest.approx(expected, abs=1)
    with pytest.raises(ValueError, match=r"bytes or values in \[0, 1\], but these go from -"):
        t.Compose([brighten])(data=picture - 100.0)
    flipped = t.Compose([library.HorizontalFlip(1)])(data=picture - 100.0)["data"]
    assert (flipped == picture[..., ::-1] - 100.0).all()


def test_a_sample_keeps_its_class_and_loses_no_mask():
    image, crop = np.ones((1, 8, 6)), t.CenterCropTransform(4)
    assert t.OnSample(crop, "image", "label")({"image": image, "label": 3})["label"] == 3
    with pytest.raises(ValueError, match="set label_key='label'"):
        t.OnSample(crop, "image")({"image": image, "label": image[0]})
    with pytest.raises(TypeError, match="a sample is a dict"):
        t.OnSample(crop)(image)
