import itertools

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from patchmill import transforms
from patchmill.datasets import salt
from patchmill.loaders import SingleThreadedAugmenter
from patchmill.utils.errors import InputError
from tests.datasets.files import write_picture
from tests.support import assert_same

Y, X = np.indices((101, 101))


def folder_of(root, masks, images=None):
    for n, mask in enumerate(masks):
        write_picture(root / f"masks/t{n}.png", mask.astype("u1") * 255)
        write_picture(
            root / f"images/t{n}.png", mask.astype("u1") * 255 if images is None else images[n]
        )
    return root


@pytest.fixture(scope="module")
def wedges(tmp_path_factory):
    return folder_of(tmp_path_factory.mktemp("salt"), [20 + 15 * n > X + Y for n in range(10)])


def stream_of(root, **settings):
    cf = salt.Config(data_dir=root, **settings)
    return SingleThreadedAugmenter(
        salt.BatchGenerator(cf, salt.Dataset(cf)), cf.pipeline(cf.do_aug)
    )


def test_folds_are_stratified_by_coverage_and_lengths_are_true(wedges):
    generators = salt.get_train_generators(
        salt.Config(data_dir=wedges, idx_kfold=1, batch_size=3, n_workers=0)
    )
    (batch,) = generators["evaluation"]
    assert batch["pid"] == ["t1.png", "t6.png"]
    assert batch["path"][0] == str(wedges / "images/t1.png")
    assert ("weight" in batch, generators["n_train"], generators["n_val"]) == (False, 3, 1)
    pids = [pid for batch in itertools.islice(generators["train"], 8) for pid in batch["pid"]]
    passes = [pids[start : start + 8] for start in (0, 8, 16)]
    assert all(sorted(one) == [f"t{n}.png" for n in (0, 2, 3, 4, 5, 7, 8, 9)] for one in passes)
    assert passes[0] != passes[1]


@pytest.mark.parametrize("adjust", ["reflect", "symmetric", "constant"])
def test_padding_its_weight_and_its_inverse(wedges, adjust):
    stream = stream_of(wedges, adjust=adjust, do_aug=False)
    batch = next(stream)
    tile = np.asarray(Image.open(wedges / "images" / batch["pid"][0])) / 255
    for key in ("data", "seg"):
        np.testing.assert_allclose(batch[key][0, 0], np.pad(tile, (13, 14), adjust), atol=1e-6)
    np.testing.assert_allclose(
        salt.restore(stream.generator.cf, batch["data"][0], (101, 101))[0], tile, atol=1e-6
    )
    assert batch["weight"][0].sum() == 10201
    weight = next(
        stream_of(wedges, adjust=adjust, do_aug=False, mask_padding=False, weight_fg=3, weight_bg=2)
    )["weight"][0, 0]
    np.testing.assert_array_equal(weight, np.pad(2 + tile, (13, 14), constant_values=1))


def test_straight_boundaries_are_filtered(tmp_path):
    root = folder_of(tmp_path, [X < 50, Y < 50, X < 0, X >= 0, X < Y])
    assert set(next(stream_of(root))["pid"]) == {"t2.png", "t3.png", "t4.png"}
    assert len(set(next(stream_of(root, filter_vert_hori=False))["pid"])) == 5


def test_depth_channels_are_exempt_from_brightness(wedges):
    still = {
        "horizontal_flip": False,
        "vertical_flip": False,
        "zoom_range": None,
        "random_erase": "none",
    }
    data = next(
        stream_of(
            wedges,
            with_depth=True,
            adjust="never",
            brightness_range=0.3,
            gradation_range=0.3,
            **still,
        )
    )["data"]
    np.testing.assert_allclose(data[:, 1, [0, -1], 7], [[0, 1]] * 32)
    np.testing.assert_allclose(data[:, 2, 7, [0, 50, -1]], [[0, 0.25, 0]] * 32)
    assert len(np.unique(data[:, 0, -1, -1])) == 32


@pytest.mark.parametrize("fill_mode", ["reflect", "symmetric", "constant", "nearest", "wrap"])
def test_augmented_masks_stay_binary_and_aligned_where_they_count(wedges, fill_mode):
    moves = {
        "rotation_range": 30,
        "height_shift_range": 0.2,
        "width_shift_range": 0.1,
        "random_erase": "pixel",
    }
    batch = next(
        stream_of(
            wedges,
            fill_mode=fill_mode,
            weight_fg=3,
            weight_bg=0.5,
            deep_supervised=True,
            pack_target=True,
            **moves,
        )
    )
    counts = batch["weight"] > 0
    assert set(np.unique(batch["seg"])) == {0, 1}
    assert set(np.unique(batch["weight"])) == {0, 0.5, 3}
    assert np.mean((batch["data"] > 0.5)[counts] != batch["seg"][counts]) < 0.01
    assert not batch["seg"][~counts].any()
    assert_same(batch["output_pixel"], np.concatenate([batch["seg"], batch["weight"]], axis=1))
    assert batch["output_image"].tolist() == batch["seg"].any(axis=(1, 2, 3)).tolist()


def test_the_label_is_lost_with_the_last_foreground_pixel(tmp_path):
    batch = next(
        stream_of(
            folder_of(tmp_path, [np.hypot(X - 50, Y - 50) < 2]), deep_supervised=True, batch_size=64
        )
    )
    assert set(batch["label"]) == {0, 1}


def test_mixup_halves_a_pass_with_an_odd_one_left(tmp_path):
    stream = stream_of(
        folder_of(tmp_path, [X < 0, X >= 0, X >= 0]), mixup=5, do_aug=False, batch_size=8
    )
    batch = next(stream)
    assert (stream.generator.samples_per_pass, len(batch["data"]), len(batch["pid"])) == (2, 8, 8)
    np.testing.assert_allclose(batch["data"], batch["seg"], atol=1e-6)
    assert np.isin(batch["seg"][1::2], (0, 1)).all()
    assert not np.isin(batch["seg"][::2], (0, 1)).all()


@pytest.mark.parametrize("form", ["L", "LA", "RGB", "RGBA", "P", "16", "16 colour", "tif"])
def test_every_usual_kind_of_picture_reads_alike(tmp_path, form):
    grey = ((X + 2 * Y) % 256).astype("u1")
    path = tmp_path / ("images/a.TIF" if form == "tif" else "images/a.PNG")
    write_picture(
        path,
        grey * np.uint16(257)
        if form in ("16", "tif")
        else Image.fromarray(grey).convert(form if len(form) < 5 else "L"),
    )
    if form == "16 colour":
        sitk.WriteImage(
            sitk.GetImageFromArray(np.dstack([grey * np.uint16(257)] * 3), isVector=True), path
        )
    write_picture(tmp_path / "masks/a.png", Image.fromarray((X < Y).astype("u1")).convert("P"))
    (tmp_path / "images/.DS_Store").touch()
    (tmp_path / "masks/Thumbs.db").touch()
    batch = next(stream_of(tmp_path, adjust="never", do_aug=False))
    np.testing.assert_allclose(batch["data"][0, -1], grey / 255, atol=1e-6)
    np.testing.assert_array_equal(batch["seg"][0, 0], X < Y)


def test_faulty_files_are_named_in_one_error(tmp_path):
    folder_of(tmp_path, [X < Y] * 5)
    (tmp_path / "masks/t0.png").unlink()
    (tmp_path / "images/t1.png").write_bytes(b"junk")
    write_picture(tmp_path / "masks/t2.png", np.zeros((9, 9), "u1"))
    write_picture(tmp_path / "masks/t3.png", X.astype("u1"))
    with pytest.raises(
        InputError,
        match=r"(?s)t0.png has no mask.*t1.png: it cannot.*t2.png: .*\(9, 9\).*t3.*hold",
    ):
        salt.Dataset(salt.Config(data_dir=tmp_path))


def test_a_test_set_needs_no_masks_and_large_tiles_cannot_be_padded(tmp_path):
    for name in "cab":
        write_picture(tmp_path / f"images/{name}.png", X.astype("u1"))
    test = salt.get_test_generator(salt.Config(data_dir=tmp_path, batch_size=2, with_path=False))
    assert ([batch["pid"] for batch in test["test"]], test["n_test"]) == (
        [["a.png", "b.png"], ["c.png"]],
        2,
    )
    with pytest.raises(InputError, match=r"(?s)only pads.*a\.png"):
        salt.get_test_generator(
            salt.Config(data_dir=tmp_path, adjust="reflect", patch_size=(64, 64))
        )


def test_every_loader_shows_a_picture_at_the_scale_of_training(tmp_path):
    square = np.zeros((64, 64), np.uint8)
    square[8:24, 8:24] = 255
    for name in ("images", "masks"):
        for number in range(5):
            write_picture(tmp_path / name / f"{number}.png", square)
    cf = salt.Config(data_dir=tmp_path, patch_size=(16, 16), n_workers=0, do_aug=False)
    generators = salt.get_train_generators(cf) | salt.get_test_generator(cf)
    for name in ("train", "val_sampling", "evaluation", "val_patient", "test"):
        assert next(iter(generators[name]))["seg"][0].sum() == 16, name


def test_real_nuclei(sample_data):
    generators = salt.get_train_generators(
        salt.Config(data_dir=sample_data / "dsb2018_png", n_workers=2)
    )
    with generators["train"] as stream:
        assert next(stream)["data"].shape == (32, 3, 128, 128)
    whole = next(generators["val_patient"])
    assert whole["patient_seg"].shape[2:] == whole["original_img_shape"][2:]


def test_next_goes_on_past_the_end_of_a_validation_pass(wedges):
    generators = salt.get_train_generators(salt.Config(data_dir=wedges, batch_size=1, n_workers=0))
    pids = [next(generators["val_sampling"])["pid"][0] for _ in range(2 * generators["n_val"])]
    assert pids == ["t0.png", "t5.png"] * 2


def test_weights_take_any_labels():
    seg = np.zeros((2, 1, 10, 100), int)
    seg[0, 0, 0, :4] = 1, 2, 5, -1
    seg[1, 0, :2], seg[1, 0, 2:4] = 1, -1
    steps = transforms.Compose(
        [transforms.LossWeightTransform(), transforms.IgnoreTinyMasksTransform()]
    )
    weights = steps(seg=seg)["weight"]
    np.testing.assert_array_equal(weights[0], seg[0] == 0)
    np.testing.assert_array_equal(weights[1], seg[1] >= 0)
