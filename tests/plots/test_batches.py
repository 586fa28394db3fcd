import sys

import matplotlib
import numpy as np
import pytest

from patchmill.datasets import toy
from patchmill.plots import view_batch


def texts(figure):
    return [text.get_text() for axes in figure.axes for text in [axes.title, *axes.texts]]


def test_a_volume_is_cut_through_its_objects_with_predictions_below(tmp_path):
    seg = np.zeros((2, 1, 20, 30, 40), np.uint8)
    seg[0, 0, 2:6, 10:19, 30:33] = 2
    boxes = [np.array([[2, 10, 6, 19, 30, 33]]), np.empty((0, 6))]
    batch = {"data": seg.astype("f4"), "seg": seg, "bb_target": boxes, "pid": ["a", "b"]}
    batch |= {
        "class_targets": [[2], []],
        "regression_targets": [[[7.5]], []],
        "class_names": {2: "cyst"},
    }
    figure = view_batch(
        batch, {"boxes": boxes, "classes": [[2], []], "scores": [[0.9], []]}, out=tmp_path / "a.png"
    )
    assert {"a  z=31", "cyst 7.5", "cyst 0.9"} < set(texts(figure))
    assert figure.axes[1].patches[0].get_bbox().bounds == (9.5, 1.5, 9, 4)
    np.testing.assert_array_equal(
        figure.axes[1].images[1].get_array()[..., 3] > 0, seg[0, 0, ..., 31] > 0
    )
    assert (tmp_path / "a.png").stat().st_size > 0


@pytest.mark.parametrize(("channels", "scale", "panels"), [(3, 1, 1), (3, 9, 3), (2, 1, 2)])
def test_colour_and_several_channels(channels, scale, panels):
    assert (
        len(view_batch({"data": scale * np.random.default_rng(0).random((1, channels, 9, 9))}).axes)
        == panels
    )


def test_names_stay_text_and_matplotlib_is_left_alone(tmp_path):
    before, had_pyplot = dict(dict.items(matplotlib.rcParams)), "matplotlib.pyplot" in sys.modules
    figure = view_batch(
        {"data": np.zeros((1, 1, 4, 4)), "pid": [r"$\nonsense{$"]}, out=tmp_path / "a.png"
    )
    assert texts(figure) == [r"\$\nonsense{\$"]
    assert (dict(dict.items(matplotlib.rcParams)), "matplotlib.pyplot" in sys.modules) == (
        before,
        had_pyplot,
    )


def test_a_patient_is_shown_whole(toy_store):
    cf = toy.Config(data_dir=toy_store, patch_size=(32, 32))
    figure = view_batch(next(toy.PatientBatchIterator(cf, toy.Dataset(cf))))
    assert figure.axes[0].images[0].get_array().shape == (96, 80)
    assert figure.axes[1].patches
