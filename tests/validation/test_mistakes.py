"""Outputs and settings that would give a wrong score in silence, or a misleading error."""

import numpy as np
import pytest
import tifffile
from scipy.special import expit, log_softmax

from patchmill import commands
from patchmill.datasets import microscopy, salt, video
from patchmill.utils.errors import InputError
from patchmill.validation import evaluate_scans, predict_all, score, validate
from patchmill.validation.tables import box_table
from tests.datasets.files import write_picture
from tests.samples import configure
from tests.support import boxes_scan, store_of
from tests.validation.support import array_patients, one_hot, patients_of

SQUARE = np.pad(np.ones((4, 4), np.uint8), 6)
CLASSES = SQUARE + 2 * np.roll(SQUARE, 5, axis=1)


def folder_patients(root, image, mask, **settings):
    write_picture(root / "images/a.png", image)
    write_picture(root / "masks/a.png", mask)
    cf = microscopy.Config(data_dir=root, patch_size=(16, 16), **settings)
    return microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))


def new_pictures(root, image, target, new, **settings):
    for name in "ab":
        write_picture(root / f"data/images/{name}.png", image)
        write_picture(root / f"data/masks/{name}.png", target)
    write_picture(root / "new/c.png", new)
    folders = {"data_dir": root / "data", "test_data_dir": root / "new", "exp_dir": root / "run"}
    cf = microscopy.Config(patch_size=(16, 16), n_workers=0, **folders, **settings)
    microscopy.get_train_generators(cf)
    return microscopy.get_test_generator(cf)["test"]


def test_the_tolerance_follows_microscopic_voxels(tmp_path):
    patients = folder_patients(tmp_path, SQUARE, SQUARE, resolution=(0.2, 0.2))

    def shifted(by, **options):
        return validate(patients, lambda c: np.roll(c["seg"], by, 3), test_aug=False, **options)

    assert [shifted(by).metrics["mean_nsd"] for by in (2, 6)] == [1, 0]
    assert shifted(6, tolerance=1).metrics["mean_nsd"] == 1
    assert str(shifted(2)).count("0.000400") == 2

    sizes = {"axes": "YX", "PhysicalSizeX": 0.2, "PhysicalSizeY": 0.2}
    for name, mask in (("truth", SQUARE), ("found", np.roll(SQUARE, 6, 1))):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", mask, ome=True, metadata=sizes)
    assert score(tmp_path / "truth", tmp_path / "found").metrics["mean_nsd"] == 0


@pytest.mark.parametrize(
    "annotated",
    [
        np.uint8([0, 128, 255])[CLASSES],
        np.uint8([[0, 0, 0], [0, 255, 0], [255, 0, 0]])[CLASSES],
        np.where(np.arange(16) < 2, np.uint8(255), CLASSES),
    ],
)
def test_score_reads_annotations_as_the_data_set_does(tmp_path, annotated):
    patients = folder_patients(tmp_path, CLASSES, annotated, n_classes=3)
    predict_all(patients, one_hot(patients), tmp_path / "out")
    metrics = score(tmp_path / "masks", tmp_path / "out", resamples=0).metrics
    assert metrics["dice"] == {"class 1": 1, "class 2": 1}


def test_score_keeps_levels_that_are_predicted_and_refuses_other_classes(tmp_path):
    write_picture(tmp_path / "truth/a.png", np.uint8([0, 128, 255])[CLASSES])
    write_picture(tmp_path / "found/a.png", 128 * SQUARE)
    assert score(tmp_path / "truth", tmp_path / "found", resamples=0).metrics["mean_dice"] == 0.5
    write_picture(tmp_path / "found/a.png", 7 * SQUARE)
    with pytest.raises(InputError, match=r"class 255, but .*found class 7"):
        score(tmp_path / "truth", tmp_path / "found")


@pytest.mark.parametrize("finish", [np.asarray, lambda logits: log_softmax(logits, axis=1)])
def test_logits_of_classes_go_through_a_softmax(finish):
    def predict(chunk):
        return finish(np.where(chunk["seg"] == np.reshape([0, 1], (2, 1, 1)), 0.4, -3))

    result = validate(array_patients([SQUARE]), predict, resamples=0)
    assert (result.metrics["mean_dice"], result.metrics["hits"]) == (1, 1)
    assert result.tables["detections"]["score"].tolist() == pytest.approx([expit(3.4)])


def test_one_case_gives_no_interval():
    for count, is_given in ((1, False), (2, True)):
        result = validate(array_patients([SQUARE] * count), lambda chunk: chunk["seg"], resamples=9)
        assert np.isfinite(result.metrics["intervals"]["mean_dice"]).all() == is_given
        assert ("interval" in str(result)) == is_given


def test_logits_of_regions_are_refused():
    patients = array_patients([CLASSES], regions={"both": (1, 2)})
    with pytest.raises(InputError, match="sigmoid"):
        validate(patients, lambda chunk: np.where(chunk["seg"], 0.4, -3))


def test_logits_of_one_label_go_through_a_softmax(inputs):
    cf = microscopy.Config(
        data_dir=inputs / "classes", workflow="classification", patch_size=(16, 16)
    )
    patients = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
    labels = validate(patients, lambda _: np.array([[-1.0, 2.0]]), resamples=0).tables["labels"]
    np.testing.assert_allclose(labels["probability_1"], expit(3), rtol=1e-5)
    with pytest.raises(InputError, match="sigmoid"):
        validate(patients, lambda _: np.array([[-1.0]]))


def boxes_of_class(label):
    return lambda _: {"boxes": [[[1, 1, 4, 4]]], "classes": [[label]]}


@pytest.mark.parametrize(
    ("predict", "options", "message"),
    [
        (lambda c: np.where(c["seg"], 0.4, -3), {}, "from -3 to 0.4.*sigmoid.*softmax"),
        (lambda c: c["seg"] * 255.0, {}, "from 0 to 255"),
        (lambda c: c["seg"] - 0.6, {"outputs": "instances"}, "sigmoid"),
        (lambda c: c["seg"].repeat(3, axis=1), {}, "return 2, the probability"),
        (lambda c: [c["seg"], c["seg"][..., ::2, ::2]], {}, "deep supervision"),
        (lambda c: None, {}, "returned None"),
        (boxes_of_class(9), {}, "class 9, but the data set's classes only go up to 1"),
        (boxes_of_class(1), {"class_of_interest": 7}, "class_of_interest=7 is no class"),
        (boxes_of_class(1), {"test_aug": (0, 1)}, r"\[\(0,\), \(1,\)\].*\[\(0, 1\)\]"),
    ],
)
def test_a_mistake_is_named(tmp_path, predict, options, message):
    with pytest.raises(ValueError, match=message):
        validate(folder_patients(tmp_path, SQUARE, SQUARE), predict, **options)


@pytest.mark.parametrize("channels", [1, 3])
def test_heat_maps_are_not_taken_for_masks(tmp_path, channels):
    write_picture(tmp_path / "images/a.png", SQUARE)
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/a.csv").write_text("y,x,class\n3,3,1\n11,11,2\n")
    cf = microscopy.Config(data_dir=tmp_path, workflow="detection", n_classes=3, patch_size=(8, 8))
    patients = microscopy.PatientBatchIterator(cf, microscopy.Dataset(cf))
    with pytest.raises(InputError, match="a heat map for each, and none for the background"):
        validate(patients, lambda chunk: chunk["heat_maps"][:, :1].repeat(channels, axis=1))


def test_new_images_must_be_like_the_trainings_targets(tmp_path):
    settings = {"workflow": "super_resolution", "random_crop_scale": (2, 1)}
    patients = new_pictures(tmp_path, CLASSES, CLASSES.repeat(2, 0), CLASSES, **settings)
    with pytest.raises(InputError, match=r"\(1, 16, 16\), but its target \(1, 32, 16\)"):
        predict_all(patients, lambda chunk: chunk["data"], tmp_path / "out")
    with pytest.raises(InputError, match=r"\(3, 32, 16\), but its target \(1, 32, 16\)"):
        predict_all(patients, lambda c: np.tile(c["data"], (1, 3, 2, 1)), tmp_path / "out")


def test_pooled_statistics_refuse_another_type(tmp_path):
    deeper = CLASSES * np.uint16(257)
    with pytest.raises(InputError, match=r"c\.png holds uint16.*in uint8"):
        new_pictures(tmp_path, CLASSES, CLASSES, deeper, workflow="image_to_image")


def test_boxes_outside_their_scan_are_refused(tmp_path):
    dataset = patients_of(store_of(tmp_path, {"a": boxes_scan((8, 12, 2), [])})).dataset
    boxes = box_table(np.array([[7, 11, 20, 20, -3, 1], [8, 0, 9, 4, 0, 1]]), 1).assign(pid="a")
    assert evaluate_scans(boxes[:1], dataset, "default", resamples=0).metrics["false_alarms"] == 1
    with pytest.raises(InputError, match="boxes of a lie wholly outside"):
        evaluate_scans(boxes, dataset, "default")


def test_a_fold_is_explained_as_its_test_part(tmp_path):
    store = store_of(tmp_path / "store", {pid: boxes_scan((8, 8, 2), []) for pid in "abcdefgh"})
    boxes = box_table(np.tile([0, 0, 4, 4], (8, 1)), 1).assign(pid=list("abcdefgh"))
    boxes.drop(columns="class").to_csv(tmp_path / "boxes.csv", index=False)
    with pytest.raises(InputError, match="--fold means the fold's test part"):
        commands.evaluate("volumes", store, None, tmp_path / "boxes.csv", tmp_path / "out", 0, {})


def test_salt_takes_a_plain_folder_of_new_pictures(inputs, tmp_path):
    write_picture(tmp_path / "a.png", SQUARE)
    _, cf = configure("salt", inputs, test_data_dir=tmp_path)
    assert salt.get_test_generator(cf)["test"].dataset.pids == ["a.png"]


def test_a_stack_of_frames_keeps_its_colours_last(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(5, 9, 11, 3), dtype=np.uint8)
    np.save(tmp_path / "clip.npy", frames)
    patients = video.get_test_generator(video.Config(data_dir=tmp_path / "clip.npy"))["test"]
    files = predict_all(patients, lambda chunk: chunk["data"].repeat(2, axis=2), tmp_path / "out")
    np.testing.assert_array_equal(np.load(files["clip.npy"]), frames.repeat(2, axis=0))
