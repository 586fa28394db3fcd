"""Resampling and normalising a scan slab by slab gives what doing it at once would."""

import tracemalloc

import numpy as np
import pytest
from scipy import ndimage
from typer.testing import CliRunner

from patchmill.cli import app
from patchmill.readers.medical.assembly import assemble, numbered
from patchmill.readers.medical.images import Image, Placement
from patchmill.readers.medical.raw import RawScan
from patchmill.utils.errors import InputError
from patchmill.utils.grid import Grid
from patchmill.utils.store import Store
from patchmill.utils.store.plan import ChannelPlan, PreparationPlan
from tests.datasets.files import write_image

VALUES = np.random.default_rng(0).normal(0, 400, (70, 14, 11))


def image_of(values, normalisation="zscore", window=None, **settings):
    image = Image(values, Placement(Grid(values.shape[::-1])))
    channel = ChannelPlan(method=normalisation, window=window)
    return assemble(RawScan([image], {}), PreparationPlan(channels=[channel], **settings)).image


def zoomed(values, order):
    """Twice as many voxels along each axis, as (y, x, z)."""
    result = ndimage.zoom(values, 2, float, order, mode="nearest", grid_mode=True)
    return result.clip(values.min(), values.max()).transpose(1, 2, 0)


@pytest.mark.parametrize(("interpolation", "order"), [("linear", 1), ("cubic", 3)])
@pytest.mark.parametrize(("dtype", "error"), [("i2", 0.55), ("f4", 0.05)])
@pytest.mark.parametrize("window", [None, (-300, 500), (-0.5, 700.25)])
def test_slabs_match_scipy(interpolation, order, dtype, error, window):
    values = VALUES.astype(dtype)
    expected = zoomed(values, order).clip(*window or (None, np.inf))
    settings = {"spacing": (0.5, 0.5, 0.5), "interpolation": interpolation, "window": window}
    found = image_of(values, normalisation="zscore", **settings).to_array()[0]
    np.testing.assert_allclose(found * expected.std() + expected.mean(), expected, atol=error)


@pytest.mark.parametrize("dtype", ["f8", "i4"])
@pytest.mark.parametrize("method", ["zscore", "cropped", "nonzero", "robust", "window"])
def test_an_offset_far_from_zero_costs_no_levels(method, dtype):
    found = []
    for offset in (1000, 10**9):
        values = np.pad((VALUES / 20 + offset + 0.5).astype(dtype), 3 * (method == "nonzero"))
        window = (offset - 30, offset + 30) if method == "window" else None
        found.append(image_of(values, method, window, spacing=(0.5, 0.5, 0.5)).to_array())
    np.testing.assert_allclose(*found, atol=0.02)


def test_a_ct_is_clipped_before_it_is_resampled():
    values = VALUES.astype(np.int16)
    found = image_of(values, "ct", (-100, 200), spacing=(0.5, 0.5, 0.5)).to_array()[0]
    np.testing.assert_allclose(found, zoomed(values.clip(-100, 200), 1), atol=0.2)


@pytest.mark.parametrize("interpolation", ["linear", "cubic"])
def test_nothing_rings_outside_the_nonzero_region(interpolation):
    values = np.pad(np.abs(VALUES) + 1, 4)
    settings = {"spacing": (0.5, 0.5, 0.5), "interpolation": interpolation}
    found = image_of(values, "nonzero", **settings).to_array()[0]
    is_inside = zoomed(1.0 * (values > 0), 1) >= 0.5
    scores = np.where(values > 0, values - values[values > 0].mean(), 0) / values[values > 0].std()
    expected = zoomed(scores, 3 if interpolation == "cubic" else 1)
    assert not found[~is_inside].any()
    np.testing.assert_allclose(found[is_inside], expected[is_inside], atol=1e-3)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_splines_take_the_nearest_of_very_thick_slices(axis):
    steps = [4 if own == axis else 1 for own in (2, 1, 0)]
    image = Image(VALUES, Placement(Grid(VALUES.shape[::-1], tuple(steps))))
    channels = [ChannelPlan(method="none")]
    plan = PreparationPlan(spacing=(0.5, 0.5, 0.5), interpolation="cubic", channels=channels)
    found = assemble(RawScan([image], {}), plan).image.to_array()[0].transpose(2, 0, 1)
    planes = [
        ndimage.zoom(plane, 2, order=3, mode="nearest", grid_mode=True)
        for plane in np.moveaxis(VALUES, axis, 0)
    ]
    expected = np.stack(planes, axis).repeat(8, axis).clip(VALUES.min(), VALUES.max())
    np.testing.assert_allclose(found, expected, atol=0.1)


def test_a_source_of_few_levels_keeps_the_values_between_them():
    values = (VALUES > 0).astype(np.uint8)
    found = image_of(values, spacing=(0.5, 0.5, 0.5), normalisation="none").to_array()[0]
    np.testing.assert_allclose(found, zoomed(values, 1), atol=1e-3)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_values_that_are_no_numbers_are_refused(bad):
    values = VALUES.copy()
    values[60, 3, 3] = bad
    with pytest.raises(InputError, match="NaN or infinite"):
        image_of(values, spacing=(0.5, 0.5, 0.5), interpolation="cubic")


def test_lost_pieces_are_reported_by_their_class():
    labels, notes = np.array([[[1, 0, 3]]], np.uint8), []
    objects = {label: {"class": 5 + label % 2} for label in (1, 2, 3, 4)}
    assert numbered(labels, objects, notes, is_semantic=True).labels.ravel().tolist() == [1, 0, 2]
    assert notes == ["2 small pieces of class 5 have no voxel left"]


def test_a_long_scan_is_never_held_as_floats():
    values = np.random.default_rng(0).integers(0, 2000, (1200, 40, 40), np.int16)
    settings = {"spacing": (0.9, 0.9, 0.9), "interpolation": "cubic"}
    image_of(values[:20], **settings)
    tracemalloc.start()
    image = image_of(values, **settings)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2.8 * np.prod(image.shape)


def test_the_command_line_offers_cubic_splines(tmp_path):
    write_image(tmp_path / "images/a.nii", VALUES.astype(np.float32), spacing=(1, 1, 1))
    command = ["prepare", "volumes", "--images", tmp_path / "images", "--out", tmp_path / "store"]
    options = "--healthy a --spacing .5 .5 .5 --normalisation none --interpolation cubic"
    assert CliRunner().invoke(app, [*map(str, command), *options.split()]).exit_code == 0
    found = Store(tmp_path / "store").open("a").image().to_array()[0]
    np.testing.assert_allclose(found, zoomed(VALUES, 3), atol=0.05)
