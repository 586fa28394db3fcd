import numpy as np
import pytest

from patchmill import transforms as t
from patchmill.datasets import volumes
from patchmill.utils.label_scheme import LabelScheme
from patchmill.validation import PredictionOptions, predict_patient, validate
from patchmill.validation.views import views_of
from patchmill.validation.whole_cases import as_tiles
from tests.datasets.files import write_image
from tests.samples import configure
from tests.support import boxes_scan, store_of
from tests.validation.support import one_hot, patients_of, true_boxes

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
        ("slices", {"augmentation": t.MirrorTransform(swap_labels=[(1, 2)], swap_axis=1)}, PLANE),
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
    views = views_of(patients, patients.pids[0], PredictionOptions())
    assert [view.flips for view in views] == [*expected, ()]


def test_a_network_that_knows_left_from_right_keeps_its_score(tmp_path):
    sides = [(1, np.s_[2:6, 1:4, :]), (2, np.s_[2:6, 12:15, :])]
    store = store_of(tmp_path, {"a": boxes_scan((8, 16, 2), sides)})
    patients = patients_of(store, patch_size=(8, 16, 2), da_kwargs={"mirror": False})

    def network(chunk):
        is_organ, is_right = chunk["seg"] > 0, np.arange(16)[:, None] < 8
        return np.concatenate([~is_organ, is_organ & is_right, is_organ & ~is_right], axis=1)

    assert validate(patients, network, resamples=0).metrics["mean_dice"] == 1
    assert predict_patient(patients, "a", network, test_aug=True).probabilities[1:].max() == 0.5


@pytest.fixture(scope="module")
def kidneys(tmp_path_factory):
    root, mask = tmp_path_factory.mktemp("kidneys"), np.zeros((4, 8, 16), np.uint8)
    mask[1:3, 1:4, 1:4], mask[1:3, 2:6, 11:15], mask[:, 7, 6:9] = 1, 2, 3
    write_image(root / "images/a.nii", mask)
    write_image(root / "labels/a.nii", mask)
    names = ["kidney right", "kidney left", "spine"]
    folders = (root / name for name in ("images", "labels", "store"))
    return volumes.prepare(*folders, classes=names, n_workers=0).root


def by_position(chunk):
    """It names each kidney by its side, as any network does that learnt true labels."""
    is_kidney, is_right = np.isin(chunk["seg"], (1, 2)), np.arange(16)[:, None] < 8
    sides = [is_kidney & is_right, is_kidney & ~is_right]
    return np.concatenate([chunk["seg"] == 0, *sides, chunk["seg"] == 3], axis=1)


@pytest.mark.parametrize(("mirror", "test_aug", "views"), [(True, None, 8), (False, [(1,)], 2)])
def test_views_exchange_partners(kidneys, mirror, test_aug, views):
    patients = patients_of(kidneys, patch_size=(8, 16, 4), da_kwargs={"mirror": mirror})
    assert len(views_of(patients, "a", PredictionOptions(test_aug=test_aug))) == views
    expected = one_hot(patients)(patients.annotation("a"))[0]
    for network in (by_position, one_hot(patients)):
        found = predict_patient(patients, "a", network, test_aug=test_aug).probabilities
        np.testing.assert_allclose(found, expected, atol=1e-6)
    boxes = predict_patient(patients, "a", true_boxes, test_aug=test_aug).boxes.sort_values("x1")
    np.testing.assert_allclose(boxes[["class", "score"]], [[1, 1], [3, 1], [2, 1]])


def test_views_exchange_nothing_if_training_did_not(kidneys):
    mirror = t.MirrorTransform((1,), swap_labels=())
    patients = patients_of(kidneys, patch_size=(8, 16, 4), augmentation=mirror)
    assert [view.partners for view in views_of(patients, "a", PredictionOptions())] == [(), ()]


@pytest.mark.parametrize(
    ("regions", "views"),
    [({"left": (2,), "all": (1, 2, 3), "right": (1,)}, 2), ({"left": (2,), "all": (1, 2, 3)}, 1)],
)
def test_views_exchange_regions_or_are_left_out(kidneys, regions, views):
    patients = patients_of(kidneys, patch_size=(8, 16, 4), da_kwargs={"mirror_axes": (1,)})
    scheme = LabelScheme("semantic", patients.dataset.class_names, regions, ((1, 2),))
    patients.dataset.labels = scheme

    def network(chunk):
        return np.stack(scheme.region_masks(by_position(chunk).argmax(axis=1)), axis=1)

    assert len(views_of(patients, "a", PredictionOptions())) == views
    expected = scheme.region_masks(patients.annotation("a")["seg"][0, 0])
    found = predict_patient(patients, "a", network).probabilities
    np.testing.assert_allclose(found, expected, atol=1e-6)
