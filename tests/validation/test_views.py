import numpy as np
import pytest

from patchmill import transforms as t
from patchmill.validation import predict_patient, validate
from patchmill.validation.prediction import PredictionOptions, views_of
from patchmill.validation.whole_cases import as_tiles
from tests.samples import configure
from tests.support import boxes_scan, store_of
from tests.validation.support import patients_of

PLANE = [(0,), (0, 1), (1,)]
ONE_OF = t.OneOf([t.MirrorTransform((0,)), t.MirrorTransform((2,))])


@pytest.mark.parametrize(
    ("setup", "changes", "expected"),
    [
        ("volumes", {}, []),
        ("toy", {"dim": 2, "patch_size": (8, 8)}, PLANE),
        (
            "volumes",
            {"da_kwargs": {"mirror": True}},
            [(0,), (0, 1), (0, 1, 2), (0, 2), (1,), (1, 2), (2,)],
        ),
        ("slices", {"da_kwargs": {"mirror": True}}, PLANE),
        ("volumes", {"do_aug": False}, []),
        ("volumes", {"da_kwargs": {"mirror": False}}, []),
        ("volumes", {"da_kwargs": {"mirror_axes": (2,)}}, [(2,)]),
        ("volumes", {"augmentation": t.GammaTransform()}, []),
        ("volumes", {"augmentation": t.MirrorTransform(p_per_sample=0)}, []),
        ("volumes", {"augmentation": t.MirrorTransform((0, 1), p_per_axis=1)}, [(0, 1)]),
        ("volumes", {"augmentation": ONE_OF}, [(0,), (2,)]),
        ("slices", {"augmentation": t.MirrorTransform(swap_labels=[(1, 2)], swap_axis=1)}, [(0,)]),
        ("volumes", {"augmentation": t.ReorientTransform()}, PLANE),
        ("volumes", {"augmentation": t.ReorientTransform(0, p_reversal=0.5)}, [(2,)]),
        ("weighted", {}, []),
        ("stacks", {"hflip": True}, [(0,), (0, 2), (2,)]),
        ("salt", {"vertical_flip": False}, [(1,)]),
        ("video", {}, [(1,), (1, 2), (2,)]),
        ("burst", {}, []),
    ],
)
def test_the_views_are_the_mirrors_of_training(inputs, setup, changes, expected):
    module, cf = configure(setup, inputs, **changes)
    patients = as_tiles(module.PatientBatchIterator(cf, module.Dataset(cf)))
    assert views_of(patients, patients.pids[0], PredictionOptions()) == [*expected, ()]


def test_a_network_that_knows_left_from_right_keeps_its_score(tmp_path):
    sides = [(1, np.s_[2:6, 1:4, :]), (2, np.s_[2:6, 12:15, :])]
    store = store_of(tmp_path, {"a": boxes_scan((8, 16, 2), sides)})
    patients = patients_of(store, patch_size=(8, 16, 2), da_kwargs={"mirror": False})

    def network(chunk):
        is_organ, is_right = chunk["seg"] > 0, np.arange(16)[:, None] < 8
        return np.concatenate([~is_organ, is_organ & is_right, is_organ & ~is_right], axis=1)

    assert validate(patients, network, resamples=0).metrics["mean_dice"] == 1
    assert predict_patient(patients, "a", network, test_aug=True).probabilities[1:].max() == 0.5
