"""In each data set, a predictor that returns the annotation gives it back, with perfect scores."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
import tifffile
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from patchmill.datasets import burst, microscopy, salt, video
from patchmill.readers.video import decode_video
from patchmill.utils.colours import from_srgb
from patchmill.utils.errors import InputError
from patchmill.validation import images, predict_all, predict_patient, validate
from tests.datasets.files import write_picture
from tests.samples import configure
from tests.validation.support import one_hot, picture

PERFECT_MASKS = {"mean_dice": 1, "mean_hd95": 0, "mean_nsd": 1, "mean_ap": 1, "false_alarms": 0}
PERFECT_IMAGES = {"mean_psnr": np.inf, "mean_ssim": 1}


def scores(result, expected):
    return {name: result.metrics[name] for name in expected}


def the_target(chunk):
    return chunk["target"]


@pytest.mark.parametrize("setup", ["toy", "volumes", "slices", "lidc"])
def test_scans(inputs, tmp_path, setup):
    module, cf = configure(setup, inputs)
    patients = module.get_test_generator(cf)["test"]
    predict = one_hot(patients)
    result = validate(patients, predict, tmp_path / "scored", resamples=0, test_aug=False)
    assert scores(result, PERFECT_MASKS) == PERFECT_MASKS
    for pid, path in predict_all(patients, predict, tmp_path / "new", test_aug=False).items():
        expected = patients.annotation(pid)["seg"][0, 0].transpose(2, 0, 1)
        if module.__name__.endswith("volumes"):
            expected = sitk.GetArrayFromImage(sitk.ReadImage(inputs / f"scan_masks/{pid}.nii"))
        for saved in (path, tmp_path / "scored/masks" / path.name):
            np.testing.assert_array_equal(sitk.GetArrayFromImage(sitk.ReadImage(saved)), expected)


@pytest.mark.parametrize(
    ("setup", "changes", "stream"),
    [
        ("microscopy", {}, "val_patient"),
        ("salt", {"patch_size": (48, 48), "adjust": "reflect"}, "val_patient"),
        ("salt", {"patch_size": (48, 48), "adjust": "reflect"}, "evaluation"),
        ("salt", {"patch_size": (60, 72)}, "val_patient"),
    ],
)
def test_pictures(inputs, tmp_path, setup, changes, stream):
    module, cf = configure(setup, inputs, **changes)
    result = validate(module.get_train_generators(cf)[stream], lambda c: c["seg"], tmp_path)
    assert scores(result, PERFECT_MASKS) == PERFECT_MASKS
    paths = list(tmp_path.glob("masks/*"))
    assert len(paths) == result.metrics["scans"]
    for path in paths:
        assert (255 * picture(path) == picture(inputs / "pictures/masks" / path.name)).all()


def test_salt_gives_back_its_table_of_run_lengths(tmp_path):
    rows = {"a": "2 3 9 6 30 1", "b": "", "c": "1 30"}
    for name in rows:
        write_picture(tmp_path / f"images/{name}.png", np.zeros((5, 6), np.uint8))
    pd.DataFrame(rows.items(), columns=["id", "rle_mask"]).to_csv(
        tmp_path / "train.csv", index=False
    )
    cf = salt.Config(data_dir=tmp_path, patch_size=(8, 8), adjust="constant")
    patients = salt.patients.ordered_batches(cf, salt.Dataset(cf))
    for _ in range(2):  # the second run skips all
        predict_all(patients, lambda chunk: chunk["seg"], tmp_path / "out")
        assert (tmp_path / "out/masks.csv").read_text() == (tmp_path / "train.csv").read_text()


@pytest.mark.parametrize("normalisation", ["robust", "div", "zscore"])
def test_restored_pictures_of_another_type_than_their_inputs(tmp_path, normalisation):
    target = np.random.default_rng(0).integers(60_000, size=(30, 26), dtype=np.uint16)
    write_picture(tmp_path / "images/a.png", (target // 300).astype(np.uint8))
    write_picture(tmp_path / "masks/a.png", target)
    settings = {"workflow": "image_to_image", "normalisation": normalisation}
    cf = microscopy.Config(
        data_dir=tmp_path, test_data_dir=tmp_path, patch_size=(16, 16), **settings
    )
    result = validate(microscopy.get_test_generator(cf)["test"], the_target, tmp_path / "out")
    assert scores(result, PERFECT_IMAGES) == PERFECT_IMAGES
    np.testing.assert_array_equal(picture(tmp_path / "out/images/a.png"), target)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {"normalisation": "zscore"},
        {"normalisation": "robust", "application_mode": "image"},
        {"normalisation": "percentile", "percentiles": (10, 80)},
        {"normalisation": "percentile", "percentiles": (10, 80), "application_mode": "dataset"},
    ],
)
def test_a_network_that_has_learnt_its_targets_gives_them_back(tmp_path, settings, channels):
    rng = np.random.default_rng(0)
    image = rng.integers(40, 90, size=(16, 16, channels), dtype=np.uint8).squeeze()
    target = rng.integers(60_000, size=(16, 16), dtype=np.uint16)
    for name in ("data/images/a.png", "new/a.png"):
        write_picture(tmp_path / name, image)
    write_picture(tmp_path / "data/masks/a.png", target)
    folders = {"data_dir": tmp_path / "data", "test_data_dir": tmp_path / "new"}
    options = {"workflow": "image_to_image", "patch_size": (16, 16), "val_fraction": 0}
    cf = microscopy.Config(**folders, **options, **settings)
    learnt = next(microscopy.BatchGenerator(cf, microscopy.Dataset(cf)))["target"][:1]
    files = predict_all(microscopy.get_test_generator(cf)["test"], lambda _: learnt, tmp_path / "o")
    np.testing.assert_array_equal(picture(files["a.png"]), target, strict=True)


def test_a_targets_own_statistics_do_not_flatter_the_score(tmp_path):
    image = np.random.default_rng(0).integers(100, size=(16, 16), dtype=np.uint8)
    write_picture(tmp_path / "images/a.png", image)
    write_picture(tmp_path / "masks/a.png", 2 * image + 40)
    settings = {"workflow": "image_to_image", "normalisation": "zscore", "patch_size": (16, 16)}
    cf = microscopy.Config(data_dir=tmp_path, **settings)
    patients = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
    psnr = validate(patients, lambda chunk: chunk["data"]).metrics["mean_psnr"]
    assert psnr == pytest.approx(peak_signal_noise_ratio(2 * image + 40, image))


@pytest.mark.parametrize("shape", [(23, 18), (19, 12, 14), (1, 12, 14), (4, 12, 14)])
def test_scores_by_bands_are_scikit_images(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(images, "_VALUES_AT_ONCE", 50)
    rng = np.random.default_rng(0)
    target = rng.normal(size=shape).astype(np.float32)
    image = target + 0.3 * rng.standard_normal(shape, np.float32)
    for folder, values in (("images", image), ("masks", target)):
        (tmp_path / folder).mkdir()
        np.save(tmp_path / folder / "a.npy", values)
    settings = {"workflow": "image_to_image", "normalisation": "none"}
    cf = microscopy.Config(data_dir=tmp_path, patch_size=(8,) * len(shape), **settings)
    patients = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
    metrics = validate(patients, lambda chunk: chunk["data"]).metrics
    pair, span = (target.squeeze(), image.squeeze()), np.ptp(target)
    ssim = structural_similarity(*pair, data_range=span, win_size=3 if shape[0] == 4 else 7)
    assert metrics["mean_psnr"] == pytest.approx(peak_signal_noise_ratio(*pair, data_range=span))
    assert metrics["mean_ssim"] == pytest.approx(ssim, abs=1e-5)


def write_clip(path, frames, rate):
    av = pytest.importorskip("av")
    is_deep = frames.dtype == np.uint16
    with av.open(str(path), "w") as container:
        stream = container.add_stream("ffv1" if is_deep else "libx264rgb", rate, {"qp": "0"})
        stream.height, stream.width = frames.shape[1:3]
        stream.pix_fmt = "gbrp16le" if is_deep else "rgb24"
        for frame in frames:
            kind = "rgb48le" if is_deep else "rgb24"
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, kind)))
        container.mux(stream.encode())


def read_clip(path):
    with pytest.importorskip("av").open(str(path)) as container:
        rate = container.streams.video[0].average_rate
    return np.stack([frame.pixels for frame in decode_video(path)]).transpose(0, 2, 3, 1), rate


def repeat_frames(chunk):
    return chunk["data"].repeat(2, axis=2)


@pytest.mark.parametrize(("name", "dtype"), [("clip.mp4", "u1"), ("clip.mkv", "u2")])
def test_video(tmp_path, name, dtype):
    frames = np.random.default_rng(0).integers(np.iinfo(dtype).max, size=(13, 17, 20, 3))
    frames, rate = frames.astype(dtype), Fraction(30_000, 1001)
    write_clip(tmp_path / name, frames, rate)
    cf = video.Config(data_dir=tmp_path / name, tile_size=(4, 16, 16))
    patients = video.get_test_generator(cf)["test"]

    result = validate(patients, the_target, tmp_path / "scored")
    assert scores(result, PERFECT_IMAGES) == PERFECT_IMAGES
    saved, saved_rate = read_clip(tmp_path / "scored/images" / name)
    np.testing.assert_array_equal(saved, frames[:12])
    assert saved_rate == pytest.approx(rate, rel=1e-3)

    saved, saved_rate = read_clip(predict_all(patients, repeat_frames, tmp_path / "new")[name])
    np.testing.assert_array_equal(saved, frames.repeat(2, axis=0))
    assert saved_rate == pytest.approx(2 * rate, rel=1e-3)


def test_a_video_can_be_small(tmp_path):
    ramp = np.add.outer(8 * np.arange(6), np.add.outer(4 * np.arange(16), 2 * np.arange(32)))
    frames = np.stack([ramp, ramp // 2, 255 - ramp], axis=-1).astype(np.uint8)
    write_clip(tmp_path / "clip.mp4", frames, 25)
    patients = video.get_test_generator(video.Config(data_dir=tmp_path / "clip.mp4"))["test"]
    saved, rate = read_clip(
        predict_all(patients, repeat_frames, tmp_path, video_crf=18)["clip.mp4"]
    )
    assert rate == 50
    assert 30 < peak_signal_noise_ratio(frames.repeat(2, axis=0), saved) < np.inf


@pytest.mark.parametrize("relation", [0, 1])
def test_a_clip_is_scored_frame_by_frame_from_trainings_lower_rate(inputs, tmp_path, relation):
    _, cf = configure("video", inputs, hr_lr_relation=relation)
    metrics = validate(video.get_test_generator(cf)["test"], repeat_frames, tmp_path).metrics
    frames = np.stack([picture(inputs / f"frames/{n}.bmp") for n in range(24)])
    saved = np.stack([picture(tmp_path / f"images/frames/{n:02}.png") for n in range(24)])
    given = cf.reduction().run({"target": frames.transpose(3, 0, 1, 2)[None]}, 0)["data"][0]
    np.testing.assert_allclose(saved, given.repeat(2, axis=1).transpose(1, 2, 3, 0), atol=0.501)
    ssim = [structural_similarity(*pair, channel_axis=2) for pair in zip(frames, saved)]
    assert metrics["mean_psnr"] == pytest.approx(peak_signal_noise_ratio(frames, saved))
    assert metrics["mean_ssim"] == pytest.approx(np.mean(ssim), abs=1e-5)


def test_a_stack_of_frames_stays_a_stack(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(5, 9, 11, 3), dtype=np.uint8)
    tifffile.imwrite(tmp_path / "clip.tif", frames)
    patients = video.get_test_generator(video.Config(data_dir=tmp_path / "clip.tif"))["test"]
    saved = tifffile.imread(predict_all(patients, repeat_frames, tmp_path)["clip.tif"])
    np.testing.assert_array_equal(saved, frames.repeat(2, axis=0))


@pytest.mark.parametrize("changes", [{}, {"down_sample": 2, "patch_size": 8, "big_jitter": 3}])
def test_burst(tmp_path, changes):
    photo = np.random.default_rng(0).integers(256, size=(43, 50, 3), dtype=np.uint8)
    write_picture(tmp_path / "photos/a.png", photo)
    _, cf = configure("burst", tmp_path, test_data_dir=tmp_path / "photos", **changes)
    patients = burst.get_test_generator(cf)["test"]
    result = validate(patients, the_target, tmp_path / "out", test_aug=True)
    assert scores(result, PERFECT_IMAGES) == PERFECT_IMAGES
    step = cf.down_sample
    expected = photo[::step, ::step][: 43 // step]
    np.testing.assert_array_equal(picture(tmp_path / "out/images/a.png"), expected)


def reference_frame(chunk):
    return chunk["data"][:, :, 0]


def test_whole_bursts_are_like_those_of_training(inputs):
    _, cf = configure("burst", inputs, val_fraction=0.2, append_noise_map=True)
    generators = burst.get_train_generators(cf)
    batch, patients = next(generators["train"]), generators["val_patient"]
    whole = next(patients)
    for key in ("data", "target", "noise_map"):
        assert whole[key].shape[1:] == batch[key].shape[1:]
    np.testing.assert_array_equal(whole["data"][:, :, -1], whole["noise_map"])
    first, second = (validate(patients, reference_frame).metrics["mean_psnr"] for _ in range(2))
    assert 10 < first == second < 50

    clean = cf.replace(shot_noise=0, read_noise=0, use_log_uniform=False)
    stages = ["quantize", "demosaick", "use_median_denoise", "denoise", "use_unsharp_mask"]
    clean = clean.replace(jpeg_compression=False, **dict.fromkeys(stages, False))
    patients = burst.get_train_generators(clean)["val_patient"]
    assert validate(patients, reference_frame).metrics["mean_psnr"] == np.inf


def test_real_bursts(tmp_path, caplog):
    frames = np.random.default_rng(0).integers(256, size=(4, 21, 30, 3), dtype=np.uint8)
    for name, frame in zip((2, 9, 10, 11), frames):
        write_picture(tmp_path / f"night/{name}.png", frame)
    _, cf = configure("burst", tmp_path, test_data_dir=tmp_path)
    patients = burst.get_test_generator(cf)["test"]
    assert "has 4 frames, of which the first burst_length=3" in caplog.text
    files = predict_all(patients, lambda chunk: chunk["data"][:, :, 2], tmp_path / "out")
    assert files == {"night": tmp_path / "out/images/night.png"}
    np.testing.assert_array_equal(picture(files["night"]), frames[2])

    with pytest.raises(InputError, match="holds real bursts, which have no clean target"):
        validate(patients, reference_frame)
    with pytest.raises(InputError, match="4 frames, but the network takes burst_length=5"):
        burst.get_test_generator(cf.replace(burst_length=5))
    with pytest.raises(InputError, match="needs the noise_levels"):
        burst.get_test_generator(cf.replace(append_noise_map=True))
    informed = cf.replace(append_noise_map=True, noise_levels=(0.1, 0.2))
    patients = burst.get_test_generator(informed)["test"]
    noise = predict_patient(patients, "night", lambda chunk: chunk["data"][:, :, 3]).probabilities
    expected = np.sqrt(0.01 + 0.04 * from_srgb(frames[0] / 255))
    np.testing.assert_allclose(noise.transpose(1, 2, 0), expected, atol=1e-5)

    Image.new("RGB", (5, 5)).save(tmp_path / "night/9.png")
    with pytest.raises(InputError, match=r"night: 9\.png is uint8 of shape \(3, 5, 5\)"):
        burst.get_test_generator(cf)


def test_the_folder_of_one_burst_is_told_from_one_of_photos(inputs, tmp_path):
    rng = np.random.default_rng(0)
    scene = np.kron(picture(inputs / "photos/0.bmp"), np.ones((4, 4, 1)))
    shaken = [scene[y : y + 150, x : x + 160] for y, x in [(3, 3), (0, 5), (6, 2)]]
    frames = rng.normal(0.2 * np.array(shaken), 20).clip(0, 255).astype(np.uint8)
    for number, frame in enumerate(frames):
        write_picture(tmp_path / f"night/{number}.png", frame)
    _, cf = configure("burst", inputs, test_data_dir=tmp_path / "night")
    files = predict_all(burst.get_test_generator(cf)["test"], reference_frame, tmp_path / "out")
    assert list(files) == ["night"]
    np.testing.assert_array_equal(picture(files["night"]), frames[0])

    def cases(**changes):
        return len(burst.get_test_generator(cf.replace(batch_size=1, **changes))["test"])

    assert cases(real_bursts=False) == 3
    assert cases(test_data_dir=inputs / "photos") == 6
    assert cases(test_data_dir=inputs / "photos", real_bursts=True) == 1


def test_real_mosaics_are_demosaicked(tmp_path):
    for name in range(3):
        write_picture(tmp_path / f"raw/{name}.png", np.tile(np.uint16([[2, 9], [5, 2]]), (9, 10)))
    _, cf = configure("burst", tmp_path, test_data_dir=tmp_path, demosaicked_input=False)
    files = predict_all(burst.get_test_generator(cf)["test"], reference_frame, tmp_path / "out")
    assert np.unique(tifffile.imread(files["raw"]).reshape(-1, 3), axis=0).tolist() == [[9, 2, 5]]
