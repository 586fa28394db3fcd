import sys

import matplotlib
import numpy as np
import pandas as pd
import pytest

from patchmill import transforms as t
from patchmill.datasets import toy, volumes
from patchmill.datasets.previews import view_example
from patchmill.plots import plot_bars, plot_curves, plot_sizes, view_batch, view_frames
from patchmill.utils.errors import InputError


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


def legend(figure):
    return [text.get_text() for legend in figure.legends for text in legend.get_texts()]


def captions(figure):
    return [text.get_text() for text in figure.texts]


def tints(axes):
    return axes.images[1].get_array()


def letters(axes):
    """Each side's letter, with its place as shares of the panel from its bottom left."""
    return {text.get_text(): np.round(text.xy, 2).tolist() for text in axes.texts}


@pytest.fixture
def organs():
    """117 classes in squares of 8 × 8 pixels, with their boxes."""
    seg = np.kron(np.arange(1, 118).reshape(9, 13), np.ones((8, 8), int))[None, None]
    names = {label: f"organ_{label}" for label in range(1, 118)}
    batch = {"data": seg.astype("f4"), "seg": seg, "mask_kind": "semantic", "class_names": names}
    return batch | {"bb_target": [np.array([[0, 0, 8, 8]])], "class_targets": [[1]]}


def test_many_organs_have_their_own_colours_numbers_and_names_but_no_boxes(organs):
    figure = view_batch(organs)
    axes = figure.axes[1]
    shown = tints(axes)[::8, ::8, :3].reshape(117, 3)
    assert len(np.unique(shown, axis=0)) == 117
    swatches = [swatch.get_facecolor()[:3] for swatch in figure.legends[0].legend_handles]
    np.testing.assert_allclose(swatches, shown)
    assert legend(figure) == [f"{label} organ_{label}" for label in range(1, 118)]
    for text in axes.texts:
        x, y = text.get_position()
        assert organs["seg"][0, 0, y, x] == int(text.get_text())
    assert (len(axes.texts), len(axes.patches)) == (117, 0)
    box = figure.legends[0].get_window_extent()
    assert figure.bbox.contains(*box.p0)
    assert figure.bbox.contains(*box.p1)


def test_boxes_can_be_asked_for_on_a_semantic_mask(organs):
    organs["seg"] = organs["seg"].clip(max=2)
    assert len(view_batch(organs, boxes=True).axes[1].patches) == 1


@pytest.mark.parametrize(
    ("keys", "expected", "colours"),
    [
        ({"seg_holds": "ids", "class_targets": [[5, 5, 4]]}, ["4 cyst", "label 5"], 2),
        (
            {"seg_holds": "ids", "class_targets": [[4, 4, 4, 4]], "roi_ids": [[3, 1, 1, 2]]},
            ["4 cyst"],
            1,
        ),
        ({"mask_kind": "instance"}, ["colours only tell objects apart"], 3),
        ({"seg_holds": "classes"}, ["label 1", "label 2", "label 3"], 3),
    ],
)
def test_ids_are_coloured_by_class_where_that_is_known(keys, expected, colours):
    seg = np.array([[[[1, 2, 3]]]])
    figure = view_batch({"data": seg, "seg": seg, "class_names": {4: "cyst"}} | keys)
    assert legend(figure) == expected
    assert len(np.unique(tints(figure.axes[1])[0], axis=0)) == colours


def test_foreground_is_not_named_after_class_1():
    seg = np.array([[[[0, 1]]]])
    batch = {"data": seg, "seg": seg, "bb_target": [[[0, 1, 1, 2]]], "class_targets": [[2]]}
    figure = view_batch(batch, class_names={1: "benign", 2: "malignant"})
    assert legend(figure) == ["2 malignant", "foreground of any class"]


def test_predicted_regions_are_shown_as_their_classes():
    seg = np.array([[[[0, 1, 2, 3]]]])
    regions = {"whole": (1, 2, 3), "core": (2, 3), "enhancing": (3,)}
    chances = np.array([[[[0.1, 0.9, 0.9, 0.6]], [[0, 0.2, 0.8, 0.7]], [[0, 0, 0.4, 0.9]]]])
    figure = view_batch({"data": seg, "seg": seg, "regions": regions}, {"probabilities": chances})
    np.testing.assert_array_equal(tints(figure.axes[2]), tints(figure.axes[1]))


def test_a_softmax_is_not_taken_for_as_many_regions():
    seg = np.array([[[[0, 1, 2]]]])
    batch = {"data": seg, "seg": seg, "regions": {"both": (1, 2), "one": (1,), "two": (2,)}}
    figure = view_batch(batch, {"probabilities": np.eye(3)[None, :, None]})
    np.testing.assert_array_equal(tints(figure.axes[2]), tints(figure.axes[1]))


def test_exactly_the_ignored_pixels_are_hatched():
    seg = -np.random.default_rng(0).integers(2, size=(1, 1, 6, 7))
    figure = view_batch({"data": seg, "seg": seg})
    (hatched,) = figure.axes[1].patches
    centres = np.indices((6, 7))[::-1].reshape(2, -1).T
    inside = hatched.get_path().contains_points(centres).reshape(6, 7)
    np.testing.assert_array_equal(inside, seg[0, 0] < 0)
    assert hatched.get_hatch()
    assert legend(figure) == ["ignored"]


def test_all_samples_share_a_printed_window_so_an_empty_one_looks_empty():
    data = np.random.default_rng(0).uniform(0, 1, (2, 1, 20, 20))
    data[0, :, :10], data[0, 0, -1, -1], data[1, 0, 0, 0] = 100, 0, np.nan
    figure = view_batch({"data": data})
    ((low, high),) = {axes.images[0].get_clim() for axes in figure.axes}
    assert (low < 0.1, high) == (True, 100)
    text = f"data: window {low:.4g} to 100, values 0 to 100, and 1 that are not finite, in red"
    assert captions(figure) == [text]
    assert view_batch({"data": data}, samples=[1]).axes[0].images[0].get_clim() == (low, high)


@pytest.mark.parametrize(("gain", "offset"), [(1, 0), (0.002, 0.7)])
def test_organs_in_a_ct_get_a_soft_tissue_window(gain, offset):
    # Air, fat, muscle, two organs and bone.
    tissues = np.repeat([-1000, -100, 50, 60, 140, 900], [35, 20, 15, 15, 10, 5])
    hounsfield = np.random.default_rng(0).normal(tissues, 15, (1, 1, 50, 100))
    seg = np.broadcast_to((tissues == 60) + 2 * (tissues == 140), hounsfield.shape)
    figure = view_batch({"data": gain * hounsfield + offset, "seg": seg})
    low, high = (np.array(figure.axes[0].images[0].get_clim()) - offset) / gain
    assert -400 < low < -100
    assert 170 < high < 450


def test_a_small_bright_object_and_its_dark_surroundings_both_stay_visible():
    seg = np.zeros((1, 1, 200, 200), int)
    seg[..., :8, :8] = 1
    data = np.random.default_rng(0).normal(10 * seg, 0.1)
    low, high = view_batch({"data": data, "seg": seg}).axes[0].images[0].get_clim()
    assert low < -0.1
    assert high > 10


def test_users_choose_samples_slices_the_axis_and_windows():
    data = np.random.default_rng(0).random((3, 2, 4, 5, 6))
    batch = {"data": data, "axes": "yxz", "spacing": [1, 2, 5], "orientation": "PLS"}
    figure = view_batch(batch, samples=[2], slices=[0, -1], axis="y", window=[(0, 1), (2, 3)])
    assert [axes.get_title() for axes in figure.axes[::2]] == ["2  y=0", "2  y=3"]
    last = figure.axes[-1]
    np.testing.assert_allclose(last.images[0].get_array(), data[2, 1, 3].T, rtol=1e-6)
    assert (last.images[0].get_clim(), last.get_aspect()) == ((2, 3), 2.5)
    assert last.get_ylim() == (-0.5, 5.5)  # the head is at the top
    assert captions(figure)[-1] == "1 of 3 samples are shown"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": [2]}, r"samples=\[2\] must be whole numbers from 0 to 1"),
        ({"samples": []}, "must be whole numbers"),
        ({"slices": [6]}, "from 0 to 5"),
        ({"slices": [0] * 200}, "256 views, not 400"),
        ({"axis": "t"}, "one of y, x, z"),
        ({"window": (1, 0)}, "low under high"),
    ],
)
def test_impossible_choices_are_named(options, message):
    with pytest.raises(InputError, match=message):
        view_batch({"data": np.zeros((2, 1, 4, 5, 6))}, **options)


@pytest.mark.parametrize("seed", range(4))
def test_sides_follow_mirrors_and_rotations(seed):
    # A spot to the patient's left of the centre, and a fainter one behind it.
    data = np.zeros((1, 1, 41, 81), np.float32)
    data[0, 0, 19:22, 62:67], data[0, 0, 31:34, 38:43] = 2, 1
    steps = [
        t.MirrorTransform(),
        t.SpatialTransform(None, do_elastic_deform=False, order_data=0, random_crop=False),
    ]
    scan = {"data": data, "orientation": "PL", "spacing": [2, 1]}
    assert not view_batch(t.Compose(steps).run(scan, seed)).axes[0].texts
    batch = t.Compose(steps).run(scan | {"scan_directions": np.eye(2)[None]}, seed)
    assert not view_batch(batch, sides=False).axes[0].texts
    places = letters(view_batch(batch).axes[0])
    for letter, value in (("L", 2), ("P", 1)):
        down, right = (np.argwhere(batch["data"][0, 0] == value).mean(axis=0) - (20, 40)) * (2, 1)
        x, y = np.subtract(places[letter], 0.5)
        assert np.dot([x, y], [right, -down]) / np.hypot(x, y) / np.hypot(right, down) > 0.99


def test_left_and_right_are_not_marked_where_partners_have_changed_places():
    seg = np.array([[[[1, 0, 2]] * 3]])
    scan = {"data": seg, "seg": seg, "orientation": "PL", "partners": [(1, 2)]}
    batch = t.Compose([t.MirrorTransform((1,), p_per_axis=1)])(
        **scan, scan_directions=np.eye(2)[None]
    )
    axes = view_batch(batch).axes[0]
    assert letters(axes) == {"P": [0.5, 0], "A": [0.5, 1]}
    assert axes.get_title() == "0  mirrored"


def test_a_patient_keeps_the_sides_and_the_aspect_of_its_flat_tiles():
    tiles = {"data": np.zeros((3, 1, 4, 4)), "axes": "yx", "orientation": "PL"}
    tiles |= {"spacing": np.array([[3, 1]] * 3)}
    patient = tiles | {"patient_data": np.zeros((1, 1, 4, 4, 3)), "patient_axes": "yxz"}
    axes = view_batch(patient, slices=[1]).axes[0]
    assert letters(axes) == {"P": [0.5, 0], "A": [0.5, 1], "L": [1, 0.5], "R": [0, 0.5]}
    assert axes.get_aspect() == 3
    assert "not to scale" in captions(view_batch(patient, axis="y", slices=[1]))[-1]


def test_a_loaders_batches_have_their_sides_until_samples_are_mixed(inputs):
    cf = volumes.Config(data_dir=inputs / "volumes", patch_size=(8, 8), n_workers=0)
    batch = next(volumes.get_train_generators(cf)["val_sampling"])
    assert letters(view_batch(batch, samples=[0]).axes[0])["L"] == [1, 0.5]
    mirror = t.MirrorTransform((1,), p_per_axis=1)
    assert letters(view_batch(mirror(**batch), samples=[0]).axes[0])["L"] == [0, 0.5]
    images = {key: batch[key] for key in ("data", "orientation", "scan_directions")}
    assert not view_batch(t.Compose([t.MixupTransform(), mirror])(**images)).axes[0].texts


def test_a_preview_marks_no_sides_behind_a_third_party_step(inputs):
    def flip(**batch):
        return batch | {key: batch[key][..., ::-1] for key in ("data", "seg")}

    counts = []
    for step in (t.MirrorTransform(), flip):
        cf = volumes.Config(data_dir=inputs / "volumes", patch_size=(8, 8), augmentation=[step])
        figure = view_example(volumes.BatchGenerator(cf, volumes.Dataset(cf)), samples=[0])
        counts.append(len(figure.axes[0].texts))
    assert counts == [4, 0]


@pytest.mark.parametrize("name", [r"$\nonsense{$", "_hidden"])
def test_names_stay_text_in_every_plot(name):
    seg = np.ones((1, 1, 4, 4), int)
    table = pd.DataFrame({name: [1.0]}, [name])
    figures = [
        view_batch(
            {"data": seg, "seg": seg, name: seg, "kinds": {name: "image"}}, class_names={1: name}
        ),
        plot_bars(table, name),
        plot_curves({name: table}, name, name),
        plot_sizes(pd.DataFrame({"class": [name], "diameter_mm": [1.0]})),
    ]
    for figure in figures:
        figure.draw_without_rendering()
        assert legend(figure)[0].endswith(name.replace("$", r"\$"))


def test_large_frames_keep_their_pixels():
    (axes,) = view_frames([("photo", np.zeros((1, 1, 400, 400)))]).axes
    assert axes.get_window_extent().size == pytest.approx([400, 400])


def test_bars_and_sizes_name_each_of_117_classes():
    names = [f"organ {number}" for number in range(117)]
    bars = plot_bars(pd.DataFrame({"all": range(117)}, names), "objects")
    sizes = plot_sizes(pd.DataFrame({"class": names, "diameter_mm": range(117)}))
    for figure in (bars, sizes):
        assert [label.get_text() for label in figure.axes[0].get_yticklabels()] == names


def test_only_images_are_colours_and_hidden_channels_are_counted():
    values = np.random.default_rng(0).random((1, 6, 4, 4))
    batch = {"data": values[:, :3], "target": values[:, 3:], "maps": values[:, :3], "many": values}
    figure = view_batch(batch | {"kinds": dict.fromkeys(["target", "maps", "many"], "continuous")})
    assert [axes.images[0].get_array().ndim for axes in figure.axes] == [3, 3] + [2] * 7
    assert captions(figure)[-1] == "4 of 6 channels of many are shown"
