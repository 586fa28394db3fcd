"""MR artefacts against their physics, and against whole Fourier transforms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from patchmill import transforms as t
from patchmill.transforms.intensity.mri import Motion, Pose

shapes = st.lists(st.integers(1, 13), min_size=2, max_size=3).map(tuple)
seeds = st.integers(0, 1000)


def noise(shape):
    return np.random.default_rng(0).normal(size=shape).astype("f4")


def run(step, image, seed=0, **keys):
    """The changed image, and what was drawn for it."""
    result = t.Compose([step], record=True).run({"data": image[None, None], **keys}, seed)
    return result["data"][0, 0], result["record"].steps[0].parameters[0][0]


@pytest.mark.parametrize("axis", range(3))
def test_ghosts_lie_at_equal_shares_of_the_side_and_keep_the_mean(axis):
    image = noise((12, 20, 8))
    found, _ = run(t.GhostingTransform((4, 4), (0.6, 0.6), axes=(axis,)), image)
    copies = [np.roll(image, n * image.shape[axis] // 4, axis) for n in range(4)]
    expected = image - 0.6 * (np.mean(copies, axis=0) - image.mean(axis, keepdims=True))
    np.testing.assert_allclose(found, expected, atol=1e-5)


@given(shapes, seeds)
def test_ghosting_weakens_every_nth_line_and_no_other(shape, seed):
    found, ghosts = run(t.GhostingTransform((2, 5)), noise(shape), seed)
    side = shape[ghosts.axis]
    lines = np.rint(np.fft.fftfreq(side) * side)
    gains = np.where((lines % ghosts.period == 0) & (lines != 0), 1 - ghosts.intensity, 1)
    before, after = (np.moveaxis(np.fft.fftn(x), ghosts.axis, -1) for x in (noise(shape), found))
    np.testing.assert_allclose(after, gains * before, atol=1e-3)
    assert ghosts.axis >= len(shape) - 2


@given(shapes, seeds)
def test_spikes_are_single_points_of_k_space(shape, seed):
    image = 3 * noise(shape) - 2
    found, spikes = run(t.SpikeTransform((1, 3), axes=range(len(shape))), image, seed)
    spectrum = np.fft.fftn(image.astype(float))
    for cycles, phase, intensity in spikes:
        assert any(cycles)
        spectrum[cycles] += intensity * image.std() * image.size * np.exp(1j * phase)
    np.testing.assert_allclose(found, np.fft.ifftn(spectrum).real, atol=1e-4)
    assert spikes or image.size == 1


def test_an_edge_overshoots_by_nine_percent_and_rings_at_the_cut_frequency():
    image = np.zeros((2, 2048), "f4")
    image[:, 512:1536] = 1
    profile = run(t.GibbsRingingTransform((0.05, 0.05), axes=(1,)), image)[0][0]
    assert (profile.min(), profile.max()) == pytest.approx((-0.0895, 1.0895), abs=0.001)
    peaks = np.flatnonzero(profile == ndimage.maximum_filter1d(profile, 3))
    assert np.diff(peaks[(peaks > 512) & (peaks < 900)]).mean() == pytest.approx(40, abs=1)


@given(shapes, st.floats(0.05, 1), st.booleans())
def test_ringing_keeps_the_middle_of_k_space(shape, kept, on_all_axes):
    axes = range(0 if on_all_axes else len(shape) - 2, len(shape))
    step = t.GibbsRingingTransform((kept, kept), axes=axes if on_all_axes else None)
    spectrum = np.fft.fftn(noise(shape))
    for axis in axes:
        lines = np.rint(np.abs(np.fft.fftfreq(shape[axis]) * shape[axis]))
        np.moveaxis(spectrum, axis, 0)[2 * lines > kept * shape[axis]] = 0
    np.testing.assert_allclose(run(step, noise(shape))[0], np.fft.ifftn(spectrum).real, atol=1e-4)


@given(st.sampled_from([(21, 16), (9, 14, 11)]), seeds)
def test_each_line_of_k_space_is_that_of_the_pose_at_its_time(shape, seed):
    image, spacing = noise(shape), np.array([2, 1, 0.5][-len(shape) :])
    step = t.MotionArtefactTransform(0, 3, (1, 4), axes=range(len(shape)))
    found, motion = run(step, image, seed, spacing=spacing)
    scans = [ndimage.shift(image, p.shift / spacing, order=1, mode="nearest") for p in motion.poses]
    scans.insert(sum(time < 0.5 for time in motion.times), image)
    spectra = [np.fft.fftshift(np.fft.fftn(scan)).swapaxes(0, motion.axis) for scan in scans]
    side = shape[motion.axis]
    moments = 0.5 + (np.arange(side) - side // 2) / side
    lines = [spectra[sum(np.less(motion.times, now))][n] for n, now in enumerate(moments)]
    expected = np.fft.ifftn(np.fft.ifftshift(np.stack(lines).swapaxes(0, motion.axis))).real
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert found.mean() == pytest.approx(image.mean(), abs=1e-5)


def test_a_ball_that_rotates_in_thick_slices_leaves_no_artefact():
    spacing = np.array([3, 1, 1])
    millimetres = (np.moveaxis(np.indices((21, 61, 61)), 0, -1) - [10, 30, 30]) * spacing
    ball = np.exp(-(millimetres**2).sum(-1) / 128).astype("f4")

    def artefact(spacing):
        motion = Motion(1, (0.51,), (Pose((0.3, 0.4, 0.2), (0, 0, 0)),), spacing)
        t.MotionArtefactTransform().change_channel(ball, out := np.empty_like(ball), motion, 0)
        return np.abs(out - ball).max()

    assert artefact(spacing) < 0.02
    assert artefact((1, 1, 1)) > 0.1


def test_an_axis_that_the_batch_lacks_is_named():
    with pytest.raises(ValueError, match=r"axes=\(2,\) names an axis"):
        t.GhostingTransform(axes=(2,))(data=noise((1, 1, 8, 8)))
