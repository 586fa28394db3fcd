import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st

from patchmill.datasets import arrays, burst, microscopy, salt
from patchmill.utils.distributions import Moments, Sketch
from patchmill.utils.errors import InputError
from tests.datasets.files import write_picture

RNG = np.random.default_rng(0)
TEXTURE = np.kron(RNG.integers(10, 236, (16, 16)), np.ones((8, 8), int))


def delivered(folder, image, **settings):
    axes = "CYX"[-image.ndim :]
    folder.mkdir(exist_ok=True)
    tifffile.imwrite(folder / "a.tif", image, metadata={"axes": axes}, photometric="minisblack")
    settings = {"workflow": "masked_autoencoding", "patch_size": image.shape[-2:]} | settings
    cf = microscopy.Config(data_dir=folder, batch_size=1, **settings)
    batch = next(microscopy.BatchGenerator(cf, microscopy.Dataset(cf)))
    return batch["data"][0], batch["normalisation"][0]


def stretched(values):
    low, high = np.percentile(values, (1, 99.8), method="inverted_cdf")
    return (values - float(low)) / float(high - low)


@pytest.mark.parametrize("dtype", ["u1", "u2", "i4", "f4"])
def test_a_picture_gets_one_range_whatever_its_dtype(tmp_path, dtype):
    data, _ = delivered(tmp_path, TEXTURE.astype(dtype))
    np.testing.assert_allclose(data[0], stretched(TEXTURE), atol=1e-5)


def test_a_hot_pixel_does_not_dim_the_rest(tmp_path):
    image = TEXTURE.astype("u2")
    image[5, 5] = 65535
    assert np.median(delivered(tmp_path, image)[0]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("noise", [0, 3])
@pytest.mark.parametrize(("ground", "spot"), [(100, 3000), (3000, 100)])
def test_sparse_spots_set_the_range(tmp_path, noise, ground, spot):
    image = np.full((128, 128), ground)
    image[20:23, 40:43] = spot
    data, _ = delivered(tmp_path, (image + RNG.normal(0, noise, image.shape)).astype("u2"))
    np.testing.assert_allclose(data[0], image == 3000, atol=0.02)


def test_equal_percentiles_do_not_blank_a_sparse_picture(tmp_path):
    image = np.pad([[900]], 30).astype("u2")
    data, _ = delivered(tmp_path, image, normalisation="percentile", percentiles=(1, 99))
    np.testing.assert_allclose(data[0], image / 900, atol=1e-6)


def test_each_channel_has_its_own_range_and_can_be_restored(tmp_path):
    image = np.stack([TEXTURE, 200 * TEXTURE.T]).astype("u2")
    data, (offset, spread) = delivered(tmp_path, image)
    np.testing.assert_allclose(data, [stretched(TEXTURE), stretched(TEXTURE.T)], atol=1e-5)
    np.testing.assert_allclose(data * spread + offset, image, rtol=1e-5)


def test_a_colour_picture_keeps_its_hues(tmp_path):
    image = np.stack([TEXTURE, TEXTURE // 2, TEXTURE // 4]).astype("u1")
    np.testing.assert_allclose(delivered(tmp_path, image)[0], stretched(image), atol=0.01)


def test_each_channel_can_have_its_own_rule(tmp_path):
    image = np.stack([TEXTURE, 50 * TEXTURE, TEXTURE]).astype("i2")
    data, _ = delivered(tmp_path, image, normalisation=[(50, 150), "zscore", "none"])
    scores = (TEXTURE - TEXTURE.mean()) / TEXTURE.std()
    expected = [(TEXTURE.clip(50, 150) - 50) / 100, scores, TEXTURE]
    np.testing.assert_allclose(data, expected, atol=1e-5)
    data, _ = delivered(tmp_path, image, normalisation="zscore", mean=(1, 2, 3), std=2)
    np.testing.assert_allclose(data, (image - [[[1]], [[2]], [[3]]]) / 2)
    with pytest.raises(InputError, match="3 channels, but the normalisation is given for 2"):
        delivered(tmp_path, image, normalisation=["zscore", "none"])


def test_image_targets_are_in_units_that_a_new_image_can_know(tmp_path):
    for gain in (1, 2):
        write_picture(tmp_path / f"images/{gain}.png", (gain * TEXTURE).astype("u2"))
        write_picture(tmp_path / f"masks/{gain}.png", (gain * 100 * TEXTURE).astype("u2"))
    cf = microscopy.Config(data_dir=tmp_path, workflow="image_to_image", patch_size=128)
    batch = next(microscopy.BatchGenerator(cf, microscopy.Dataset(cf)))
    assert len({*batch["pid"]}) == 2
    assert len(np.unique(batch["target_normalisation"], axis=0)) == 1
    assert batch["target"].max() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize(("dtype", "expected"), [("u1", TEXTURE / 255), ("u2", stretched(TEXTURE))])
def test_salt_stretches_only_pictures_that_use_little_of_their_range(tmp_path, dtype, expected):
    write_picture(tmp_path / "images/a.png", TEXTURE.astype(dtype))
    write_picture(tmp_path / "masks/a.png", (TEXTURE > 99).astype("u1"))
    case = salt.Dataset(salt.Config(data_dir=tmp_path))["a.png"]
    np.testing.assert_allclose(case["data"][0], expected, atol=1e-5)


def test_a_users_array_with_nan_is_named():
    images = {"good": np.ones((4, 4)), "bad": np.full((4, 4), np.nan)}
    masks = dict.fromkeys(images, np.ones((4, 4), int))
    with pytest.raises(InputError, match="bad: its image holds NaN"):
        arrays.Dataset(arrays.Config(patch_size=(4, 4)), images, masks, "yx")


def test_a_side_and_a_number_of_folds_mean_the_same_everywhere(tmp_path):
    assert arrays.Config(patch_size=16).patch_size == (16, 16, 16)
    assert arrays.Config(patch_size=16, dim=2).patch_size == (16, 16)
    for module in (microscopy, salt):
        assert module.Config(data_dir=tmp_path, patch_size=16).patch_size == (16, 16)
    for module in (microscopy, salt, burst):
        assert module.Config(data_dir=tmp_path, n_cv_splits=3).fold == 0


@given(st.lists(st.integers(1, 3000), min_size=1, max_size=5), st.integers(0, 99))
def test_pooled_summaries_are_those_of_all_values(sizes, seed):
    rng = np.random.default_rng(seed)
    parts = [rng.normal(rng.normal(0, 3), 1, size) for size in sizes]
    values, moments = np.concatenate(parts), Moments.pooled(map(Moments.of, parts))
    assert (moments.mean, moments.deviation) == pytest.approx((values.mean(), values.std()))
    (found,) = Sketch.pooled(Sketch.of(part, 500) for part in parts).percentiles([90])
    assert np.mean(values < found) <= 0.902
    assert np.mean(values <= found) >= 0.898


@pytest.mark.parametrize("switch", ["gamma_contrast", "gaussian_noise", "poisson_noise"])
def test_intensity_steps_do_not_cut_the_brightest_spots(tmp_path, switch):
    image = TEXTURE.astype("u2")
    image[60:63, 60:63] = 900
    plain, _ = delivered(tmp_path, image)
    settings = {"workflow": "denoising", "patch_size": 128, "da_prob": 1, switch: True}
    cf = microscopy.Config(data_dir=tmp_path, **settings)
    changed = cf.own_augmentation()[0](data=plain[None])["data"]
    assert plain.max() > 3
    assert changed.max() == pytest.approx(plain.max(), abs=0.3)


@pytest.mark.parametrize("dtype", ["f8", "u4"])
@pytest.mark.parametrize("rule", ["robust", "zscore"])
def test_an_offset_far_from_zero_costs_no_levels(tmp_path, dtype, rule):
    near, _ = delivered(tmp_path, TEXTURE.astype(dtype), normalisation=rule)
    far, _ = delivered(tmp_path, (TEXTURE + 10**9).astype(dtype), normalisation=rule)
    np.testing.assert_allclose(far, near, atol=1e-5)
