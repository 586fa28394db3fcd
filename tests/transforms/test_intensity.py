import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from patchmill import transforms as t
from patchmill.engine.draft import Draft
from patchmill.engine.kernels.pointwise import apply_gamma, statistics
from patchmill.utils.seeds import Seed


def test_noise_is_gaussian_and_uncorrelated():
    noise = t.GaussianNoiseTransform((1, 1)).run(
        {"data": np.zeros((2, 2, 100, 100, 100), "f4")}, 0
    )["data"]
    flat = noise.ravel().astype(float)
    assert stats.kstest(flat, "norm").pvalue > 1e-3
    assert np.mean(np.abs(flat) > 4) == pytest.approx(2 * stats.norm.sf(4), rel=0.25)
    for values in (flat, flat**2 - 1):
        spectrum = np.abs(np.fft.rfft(values)) ** 2
        correlations = np.fft.irfft(spectrum)
        # Every lag at once, those between lanes, channels and samples included.
        assert np.abs(correlations[1:] / correlations[0]).max() < 6 / np.sqrt(len(values))


@pytest.mark.parametrize("signal", [0, 3])
def test_rician_noise_has_its_distribution(signal):
    noisy = t.RicianNoiseTransform((2, 2)).run({"data": np.full((1, 1, 300, 301), signal)}, 0)[
        "data"
    ]
    assert stats.kstest(noisy.ravel(), stats.rice(signal / 2, scale=2).cdf).pvalue > 1e-3


@given(seed=st.integers(0, 999), size=st.integers(1, 5000), gamma=st.floats(0.1, 8))
def test_kernels_match_numpy(seed, size, gamma):
    values = np.random.default_rng(seed).normal(1000, 3, size).astype("f4")
    exact = values.astype(float)
    assert statistics(values) == pytest.approx(
        (exact.min(), exact.max(), exact.mean(), exact.std()), rel=1e-5
    )
    shares = np.abs(values - 1000) / 20
    apply_gamma(shares, out := np.empty_like(shares), 0.0, 1.0, gamma)
    np.testing.assert_allclose(out, shares.astype(float) ** gamma, rtol=2e-5, atol=1e-30)


def test_a_bias_field_is_the_exponential_of_its_polynomial():
    field = t.BiasFieldTransform((0.2, 0.2), order=2)(data=np.ones((1, 1, 9, 20)))["data"][0, 0]
    y, x = np.meshgrid(np.linspace(-1, 1, 9), np.linspace(-1, 1, 20), indexing="ij")
    np.testing.assert_allclose(field, np.exp(0.2 * (1 + x + y + x * x + x * y + y * y)), rtol=1e-5)


def test_declared_images_change_but_targets_and_weights_only_move():
    image = np.random.default_rng(0).random((4, 1, 20, 24), np.float32)
    kinds = {"t2": "image", "distance": "continuous", "weight": "weight"}
    batch = dict.fromkeys(("data", "t2", "distance", "other"), image) | {
        "weight": np.ones_like(image),
        "kinds": kinds,
    }
    warp = t.SpatialTransform((30, 30), random_crop=False, order_data=1)
    moved = t.Compose([warp]).run(batch, 0)
    result = t.Compose([warp, t.GammaTransform(), t.GaussianNoiseTransform((0.01, 0.01))]).run(
        batch, 0
    )
    np.testing.assert_array_equal(result["distance"], moved["data"])
    assert np.std(result["t2"] - result["data"]) == pytest.approx(0.01 * 2**0.5, rel=0.05)
    assert set(np.unique(result["weight"])) == {0, 1}
    assert result["other"] is image


def test_a_pipeline_allocates_once_and_undrawn_samples_stay():
    allocated, data = [], np.random.default_rng(0).random((20, 1, 8, 8), np.float32)
    draft = Draft(
        {"data": data}, lambda shape, dtype: allocated.append(shape) or np.empty(shape, dtype)
    )
    steps = [
        kind(p_per_sample=0.2)
        for kind in (t.GammaTransform, t.GaussianBlurTransform, t.GaussianNoiseTransform)
    ]
    result = (t.Compose(steps, record=True).process(draft, Seed(0)), draft.resolve())[1]
    untouched = [
        all(step.parameters[n] is None for step in result["record"].steps) for n in range(20)
    ]
    assert len(allocated) == 1
    assert (result["data"] == data).all(axis=(1, 2, 3)).tolist() == untouched
    assert 0 < sum(untouched) < 20
