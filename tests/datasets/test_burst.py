import zlib

import numpy as np
import pytest

from patchmill.datasets import burst
from patchmill.utils.colours import from_srgb
from patchmill.utils.errors import InputError
from tests.datasets.files import write_picture
from tests.samples import configure
from tests.support import assert_same

PHOTO = np.random.default_rng(0).integers(0, 256, (84, 90, 3), np.uint8)
SMALL = {
    "patch_size": 16,
    "down_sample": 2,
    "big_jitter": 8,
    "small_jitter": 1,
    "burst_length": 3,
    "n_workers": 0,
}
OFF = dict.fromkeys(
    [
        "quantize",
        "demosaick",
        "use_median_denoise",
        "denoise",
        "use_unsharp_mask",
        "jpeg_compression",
    ],
    False,
)
CLEAN = OFF | {"shot_noise": 0, "read_noise": 0}
ON = dict.fromkeys(
    [
        "repair_hotdead_pixel",
        "white_balance",
        "pre_tone_map",
        "use_autolevel",
        "use_wavelet",
        "post_tone_map",
    ],
    True,
)
ON |= {
    "use_motion_blur": {"length": 3},
    "use_chromatic_aberration": {"scale": 1.01},
    "use_tone_curve3zones": True,
    "saturation": 1.2,
}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    root = tmp_path_factory.mktemp("photos")
    for name in ("ba", "ab", "c", "dd", "e"):
        write_picture(root / f"{name}.png", PHOTO)
    return root


def stream_of(root, **settings):
    return burst.get_train_generators(burst.Config(data_dir=root, **SMALL | settings))["train"]


@pytest.mark.parametrize("method", ["nearest", "area"])
@pytest.mark.parametrize("phase", [0, 1, 2])
def test_without_noise_or_jitter_every_frame_is_the_target(photos, method, phase):
    still = {"big_jitter": 0, "small_jitter": 0, "cropping": "center", "bayer_crop_phase": phase}
    batch = next(stream_of(photos, down_sample_method=method, **CLEAN, **still))
    window = from_srgb(PHOTO[24:60, 26:62].transpose(2, 0, 1) / 255).reshape(3, 18, 2, 18, 2)
    shrunk = window.mean(axis=(2, 4)) if method == "area" else window[:, :, 0, :, 0]
    np.testing.assert_allclose(
        batch["target"][0], shrunk[:, phase // 2 :, phase % 2 :][:, :16, :16], atol=1e-6
    )
    np.testing.assert_array_equal(batch["data"], batch["target"][:, :, None].repeat(3, axis=2))


def test_jitters_are_even_bounded_and_as_often_big_as_they_should_be(photos):
    batch = next(stream_of(photos, batch_size=700, burst_length=8, small_jitter=0, **CLEAN))
    jitter = batch["jitter"]
    assert (np.abs(jitter).max(), (jitter % 2).any(), jitter[:, 0].any()) == (16, False, False)
    assert jitter[:, 1:].any(axis=2).mean() == pytest.approx(0.1875, abs=0.025)
    sample, frame = np.argwhere((jitter > 0).all(axis=2))[0]
    y, x = jitter[sample, frame] // 2
    np.testing.assert_array_equal(
        batch["data"][sample, :, frame, :-y, :-x], batch["target"][sample, :, y:, x:]
    )


@pytest.mark.parametrize("corrected", [False, True])
def test_exposure_noise_map_and_target_agree(photos, corrected):
    settings = {"exposure": -1, "shot_noise": 0.01, "read_noise": 0.002, "append_noise_map": True}
    batch, gain = (
        next(stream_of(photos, exposure_correction=corrected, **OFF, **settings)),
        2 if corrected else 1,
    )
    reference = batch["data"][:, :, 0]
    assert (batch["data"].shape, batch["vis_exposure"].tolist()) == (
        (4, 3, 4, 16, 16),
        [[0 if corrected else 1]] * 4,
    )
    assert np.std((reference - batch["target"]) / batch["noise_map"]) == pytest.approx(1, abs=0.12)
    np.testing.assert_allclose(
        batch["noise_map"], gain * np.sqrt(0.002**2 + 1e-4 * reference / gain), rtol=0.03
    )
    np.testing.assert_array_equal(batch["data"][:, :, -1], batch["noise_map"])


@pytest.mark.parametrize(("level", "length"), [(0, 1), (128, 2), (255, 2)])
def test_flat_grey_photos_stay_finite_through_every_stage(tmp_path, level, length):
    write_picture(tmp_path / "a.png", np.full((80, 80), level, np.uint8))
    for noise in ({}, {"shot_noise": 0, "read_noise": 0}):
        batch = next(
            stream_of(
                tmp_path,
                burst_length=length,
                blind=True,
                denoise_guide_transform="log",
                **ON,
                **noise,
            )
        )
        assert (batch["data"].shape, "noise_map" in batch) == ((4, 3, length, 16, 16), False)
        assert np.isfinite(batch["data"]).all()


def test_stages_run_in_the_stated_order(photos):
    def names(**settings):
        return [
            type(step).__name__.removesuffix("Transform")
            for step in burst.Config(data_dir=photos, **settings).stages()
        ]

    assert names() == [
        "Exposure",
        "Mosaic",
        "SensorNoise",
        "Quantise",
        "Demosaic",
        "MedianDenoise",
        "BilateralDenoise",
        "UnsharpMask",
        "Jpeg",
    ]
    reordered = names(
        use_wavelet=True, wavelet_last=True, median_before_bilateral=False, jpeg_compression=False
    )
    assert reordered[-5:] == [
        "BilateralDenoise",
        "MedianDenoise",
        "WaveletDenoise",
        "UnsharpMask",
        "Quantise",
    ]
    generator = stream_of(photos).generator
    assert "SensorNoise(shot=" in burst.explain(generator)
    assert len(burst.view_example(generator, stages=True).axes) == 3 * 11


def test_a_16_bit_mosaic_is_linear_and_keeps_its_pattern(tmp_path):
    write_picture(
        tmp_path / "raw.png",
        np.tile(np.array([[20000, 50000], [5000, 20000]], np.uint16), (40, 40)),
    )
    batch = next(stream_of(tmp_path, demosaicked_input=False, **CLEAN | {"demosaick": True}))
    for colours in (batch["target"], batch["data"][:, :, 2]):
        np.testing.assert_allclose(
            colours.transpose(0, 2, 3, 1) * 65535,
            np.broadcast_to([50000, 20000, 5000], (4, 16, 16, 3)),
            atol=0.1,
        )


def test_epochs_are_topped_up_and_validation_is_in_checksum_order(photos):
    generators = burst.get_train_generators(
        burst.Config(data_dir=photos, val_data_dir=photos, **SMALL, **CLEAN)
    )
    pids = [pid for batch in generators["train"] for pid in batch["pid"]]
    assert (len(generators["train"]), len(pids), len(set(pids[:5]))) == (2, 8, 5)
    first = list(generators["val_sampling"])
    assert [pid for batch in first for pid in batch["pid"]] == sorted(
        set(pids), key=lambda name: zlib.adler32(name[:-4].encode())
    )
    assert_same(list(generators["val_sampling"]), first)
    assert next(generators["val_patient"])["patient_target"].shape == (1, 3, 42, 45)


def test_the_cache_freezes_heals_and_misses(photos, tmp_path):
    def epoch(**settings):
        (batch,) = stream_of(
            photos, batch_size=5, use_cache=True, **{"cache_dir": tmp_path} | settings
        )
        return dict(zip(batch["pid"], batch["data"]))

    first = epoch()
    files = list(tmp_path.rglob("*.npz"))
    files[0].write_bytes(files[0].read_bytes()[:99])
    written = files[1].stat().st_mtime_ns
    assert_same(epoch(), first)
    assert (len(files), files[0].stat().st_size > 99, files[1].stat().st_mtime_ns) == (
        5,
        True,
        written,
    )
    epoch(seed=1), epoch(quantize=False)
    assert len(list(tmp_path.rglob("*.npz"))) == 15
    with pytest.warns(UserWarning, match="cannot be cached"):
        assert_same(epoch(cache_dir=files[0]), first)


def test_small_photos_are_named_with_the_size_needed(photos):
    with pytest.raises(
        InputError, match=r"ab\.png: it has 84 × 90 pixels, but bursts need 648 × 648"
    ):
        burst.Dataset(burst.Config(data_dir=photos))


def test_real_photos(sample_data):
    with burst.get_train_generators(
        burst.Config(data_dir=sample_data / "photos", down_sample=1, n_workers=2)
    )["train"] as stream:
        batch = next(stream)
    assert batch["data"].shape == (4, 3, 8, 128, 128)
    assert np.abs(batch["data"][:, :, 0] - batch["target"]).mean() < 0.1


@pytest.mark.thorough
def test_each_frame_moves_far_on_its_own(inputs):
    settings = {"burst_length": 8, "patch_size": 2, "big_jitter": 18, "small_jitter": 0}
    _, cf = configure("burst", inputs, batch_size=1500, **settings)
    is_far = next(burst.BatchGenerator(cf, burst.Dataset(cf)))["jitter"].any(axis=2)
    assert np.mean(~is_far.any(axis=1)) == pytest.approx((1 - 1.5 / 8) ** 7, abs=0.03)
