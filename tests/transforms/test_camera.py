import io

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import restoration

from patchmill import transforms as t
from patchmill.utils import colours

PHOTO = ndimage.gaussian_filter(
    np.random.default_rng(0).random((1, 3, 40, 46), np.float32), (0, 0, 1, 1)
)


def develop(*stages, data=PHOTO):
    return t.Compose(list(stages)).run({"data": data}, 0)["data"]


def test_colour_spaces_round_trip():
    values = np.random.default_rng(0).random((3, 999), np.float32) ** 3
    np.testing.assert_allclose(colours.from_srgb(colours.to_srgb(values)), values, atol=1e-5)
    np.testing.assert_allclose(colours.from_yuv(colours.to_yuv(values)), values, atol=1e-5)
    assert colours.to_srgb(np.array(0.18)) == pytest.approx(0.4614, abs=1e-4)


@pytest.mark.parametrize(
    "stage",
    [
        *(
            t.WhiteBalanceTransform(6504),
            t.ChromaticAberrationTransform(1),
            t.CameraShakeTransform(0),
        ),
        *(
            t.SaturationTransform(1),
            t.UnsharpMaskTransform(0),
            t.ToneZonesTransform(),
            t.ToneMapTransform(),
        ),
        *(
            t.WaveletDenoiseTransform(threshold=0, guide=guide)
            for guide in ("log", "sqrt", "none", 0.3)
        ),
    ],
    ids=repr,
)
def test_identities(stage):
    np.testing.assert_allclose(develop(stage), PHOTO, atol=1e-5)


@pytest.mark.parametrize(
    ("stage", "grey", "expected"),
    [
        (t.ToneZonesTransform([0, 0.4, 0]), 0.5, 0.6),
        (t.ToneMapTransform("s_curve", 0.5), 0.25, 0.15),
        (t.ToneMapTransform("grey_gamma", 2), 0.18, 0.18),
        (t.ToneMapTransform("inverse_gamma", 2), 0.25, 0.5),
        (t.QuantiseTransform(2), 0.74, 0.5),
        (t.ExposureTransform(-2), 0.8, 0.2),
    ],
    ids=repr,
)
def test_greys_map_as_stated(stage, grey, expected):
    np.testing.assert_allclose(
        develop(stage, data=np.full((1, 3, 4, 4), grey)), expected, atol=1e-6
    )


def test_noise_has_its_variance_and_frames_do_not_share_it():
    noisy = develop(t.SensorNoiseTransform(0.2, 0.05), data=np.full((1, 1, 2, 300, 300), 0.4))[0, 0]
    assert noisy.var() == pytest.approx(0.05**2 + 0.2**2 * 0.4, rel=0.02)
    assert abs(np.corrcoef(noisy.reshape(2, -1))[0, 1]) < 0.015
    with pytest.raises(ValueError, match="shot is log-uniform"):
        t.SensorNoiseTransform((0, 1))


@pytest.mark.parametrize("method", ["ahd", "bilinear"])
@pytest.mark.parametrize("shape", [(2, 2), (9, 14)])
def test_a_flat_colour_survives_the_mosaic_up_to_the_borders(method, shape):
    flat = np.reshape([0.8, 0.3, 0.1], (1, 3, 1, 1)) * np.ones(shape)
    np.testing.assert_allclose(
        develop(t.MosaicTransform(), data=flat)[0, 0, :2, :2], [[0.3, 0.8], [0.1, 0.3]]
    )
    np.testing.assert_allclose(
        develop(t.MosaicTransform(), t.DemosaicTransform(method, refinements=1), data=flat),
        flat,
        atol=1e-6,
    )


@pytest.mark.parametrize("axis", [2, 3])
def test_ahd_follows_an_edge_either_way(axis):
    edge = np.full((1, 3, 20, 20), 0.2)
    edge.swapaxes(axis, 3)[..., 9:] = 0.8
    np.testing.assert_allclose(
        develop(t.MosaicTransform(), t.DemosaicTransform(), data=edge), edge, atol=1e-6
    )


def test_ahd_beats_bilinear_on_real_photos(sample_data):
    for path in (sample_data / "photos").iterdir():
        photo = np.asarray(Image.open(path).convert("RGB")).transpose(2, 0, 1)[None] / 255
        errors = [
            np.mean((develop(t.MosaicTransform(), t.DemosaicTransform(m), data=photo) - photo) ** 2)
            for m in ("ahd", "bilinear")
        ]
        assert 10 * np.log10(errors[1] / errors[0]) > 1, path.name


def test_camera_shake_keeps_an_impulses_sum_and_centroid():
    impulse = np.pad(np.full((1, 3, 1, 1), 0.9), [(0, 0), (0, 0), (25, 25), (25, 25)])
    blurred = develop(t.CameraShakeTransform(6, 3), data=impulse)[0, 0]
    assert (blurred.sum(), *ndimage.center_of_mass(blurred)) == pytest.approx(
        (0.9, 25, 25), abs=1e-4
    )
    assert np.count_nonzero(blurred) > 6
    assert develop(t.CameraShakeTransform(6, 3, threshold=0.5, boost=2), data=impulse)[
        0, 0
    ].sum() == pytest.approx(2.7)


def test_aberration_scales_red_and_blue_apart():
    ramp = np.broadcast_to(np.arange(-10.0, 11), (1, 3, 5, 21))
    np.testing.assert_allclose(
        develop(t.ChromaticAberrationTransform(1.25), data=ramp)[0, :, 2, 14],
        [5, 4, 3.2],
        atol=1e-5,
    )


def test_white_points_lie_on_the_locus():
    # CIE illuminant A, a black body of 2856 K, in linear sRGB.
    np.testing.assert_allclose(colours.white_point(2856), [1.845, 0.826, 0.233], atol=0.01)
    assert not np.allclose(colours.white_point(5000, 0.05), colours.white_point(5000), atol=0.01)


def test_hot_pixels_are_repaired_within_their_sub_plane():
    mosaic = develop(
        t.MosaicTransform(), data=np.reshape([0.9, 0.1, 0.5], (1, 3, 1, 1)) * np.ones((12, 12))
    )
    broken = mosaic.copy()
    broken[..., 4, 4] = 1
    np.testing.assert_array_equal(develop(t.RepairPixelsTransform(), data=broken), mosaic)


@pytest.mark.parametrize(("cap", "gain"), [(None, 5), (1.5, 1.5), (-1, 1.6)])
def test_autolevel_stretches_up_to_its_cap(cap, gain):
    ramp = np.broadcast_to(np.linspace(0.2, 0.4, 50), (1, 3, 2, 50))
    np.testing.assert_allclose(
        develop(t.AutoLevelTransform((0, 100), cap), data=ramp), (ramp - 0.2) * gain, atol=1e-5
    )


@pytest.mark.parametrize("method", ["BayesShrink", "VisuShrink"])
def test_wavelet_shrinkage_matches_scikit_image(method):
    grey = PHOTO[:, :1].repeat(3, axis=1)
    expected = restoration.denoise_wavelet(
        grey[0, 0], 0.02, "db2", method=method, rescale_sigma=False
    )
    np.testing.assert_allclose(
        develop(t.WaveletDenoiseTransform(0.02, method=method, guide="none"), data=grey)[0, 1],
        expected,
        atol=1e-5,
    )


def test_median_bilateral_and_unsharp_match_scipy():
    yuv = colours.to_yuv(PHOTO[0])
    cross = ndimage.median_filter(
        yuv, footprint=[ndimage.generate_binary_structure(2, 1)], mode="mirror"
    )
    np.testing.assert_allclose(
        develop(t.MedianDenoiseTransform())[0], colours.from_yuv(cross), atol=1e-6
    )
    # With a vast range sigma, the bilateral filter is a Gaussian one.
    smooth = develop(t.BilateralDenoiseTransform(1, 1e4, 1.5, 1, guide="none"))[0]
    expected = [
        ndimage.gaussian_filter(plane, sigma, mode="mirror")
        for plane, sigma in zip(yuv, (1, 1.5, 1.5))
    ]
    np.testing.assert_allclose(colours.to_yuv(smooth), expected, atol=3e-3)
    detail = PHOTO - ndimage.gaussian_filter(PHOTO, 4, radius=4, axes=(2, 3), mode="mirror")
    expected = (PHOTO + 0.5 * detail * (np.abs(detail) > 3 / 255)).clip(0, 1)
    np.testing.assert_allclose(develop(t.UnsharpMaskTransform(0.5)), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("stage", "settings"),
    [
        (t.JpegTransform(6), {"quality": 66, "subsampling": 2}),
        (t.JpegTransform(7), {"quality": 57, "subsampling": 0}),
        (t.JpegTransform(quality=9), {"quality": 9}),
        (t.JpegTransform(tables=[[9] * 64]), {"qtables": [[9] * 64], "subsampling": 0}),
    ],
)
def test_jpeg_levels_qualities_and_tables(stage, settings):
    encoded = np.rint(255 * colours.to_srgb(PHOTO[0].transpose(1, 2, 0))).astype("u1")
    Image.fromarray(encoded).save(file := io.BytesIO(), "JPEG", **settings)
    np.testing.assert_allclose(
        develop(stage)[0].transpose(1, 2, 0),
        colours.from_srgb(np.asarray(Image.open(file)) / 255),
        atol=1e-5,
    )
