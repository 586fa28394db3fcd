"""A perfect prediction scores perfectly, or the error says why it does not fit."""

import numpy as np
import pytest

from patchmill.utils.errors import InputError
from patchmill.validation import validate
from tests.samples import configure
from tests.support import boxes_scan, store_of
from tests.validation.support import patients_of, true_boxes


def patients_with(folder, classes, **settings):
    places = np.s_[1:5, 1:5, :], np.s_[9:14, 8:12, :]
    store = store_of(folder, {"a": boxes_scan((16, 16, 2), list(zip(classes, places)))})
    return patients_of(store, patch_size=(16, 16, 2), **settings)


def one_channel(chunk):
    return chunk["seg"] > 0


def two_channels(chunk):
    return np.concatenate([chunk["seg"] == 0, chunk["seg"] > 0], axis=1)


def classes_from_image(chunk):
    return np.concatenate([np.rint(chunk["data"]) == label + 1 for label in range(3)], axis=1)


def boxes_and_foreground(chunk):
    return true_boxes(chunk) | {"probabilities": two_channels(chunk)}


@pytest.mark.parametrize(
    ("classes", "is_class_specific", "predict"),
    [
        ((1, 2), False, one_channel),
        ((1, 2), False, two_channels),
        ((1, 2), False, classes_from_image),
        ((1, 2), False, boxes_and_foreground),
        ((1, 2), True, lambda chunk: {"boxes": chunk["bb_target"]}),
        ((3, 3), True, one_channel),
        ((3, 3), False, two_channels),
    ],
)
def test_outputs_without_classes_score_perfectly(tmp_path, classes, is_class_specific, predict):
    patients = patients_with(tmp_path, classes, class_specific_seg=is_class_specific)
    metrics = validate(patients, predict, resamples=0).metrics
    assert [metrics["mean_ap"], metrics["hits"], metrics["false_alarms"]] == [1, 2, 0]
    assert [metrics.get("mean_dice", 1), metrics.get("mean_hd95", 0)] == [1, 0]


def test_classes_counted_from_zero_are_refused(tmp_path):
    def predict(chunk):
        return true_boxes(chunk) | {"classes": [labels - 1 for labels in chunk["class_targets"]]}

    with pytest.raises(InputError, match="class 0, but classes count from 1"):
        validate(patients_with(tmp_path, (1, 2)), predict)


def test_a_missing_background_channel_is_refused(tmp_path):
    with pytest.raises(InputError, match="2 channels, but the classes go up to 2"):
        validate(patients_with(tmp_path, (1, 2)), lambda chunk: classes_from_image(chunk)[:, 1:])


def test_more_channels_than_declared_classes_are_refused(inputs):
    module, cf = configure("weighted", inputs)
    patients = module.get_train_generators(cf)["val_patient"]
    with pytest.raises(InputError, match="3 channels, but the classes only go up to 1"):
        validate(patients, lambda chunk: chunk["data"].repeat(3, axis=1))
