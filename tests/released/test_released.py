"""The files beside this one were written by release 0.1.0 from `tests/samples.py`, and stay."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk

from patchmill import transforms as t
from patchmill.datasets import lidc, microscopy, volumes
from patchmill.utils.errors import InputError
from tests.samples import SETUPS, configure
from tests.support import ROOT, assert_same

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    root = tmp_path_factory.mktemp("released")
    with zipfile.ZipFile(HERE / "stores.zip") as archive:
        archive.extractall(root)
    return root


def read_scan(path):
    return sitk.GetArrayFromImage(sitk.ReadImage(path)).transpose(1, 2, 0)


@pytest.mark.parametrize("packed", [False, True])
def test_stores_and_packs_hold_their_sources(stores, inputs, tmp_path, packed):
    where = {"data_dir": HERE / "pack.zip", "stage_dir": tmp_path}
    cf = volumes.Config(**where) if packed else volumes.Config(data_dir=stores / "volumes")
    patients = volumes.PatientBatchIterator(cf, volumes.Dataset(cf))
    assert len(patients) == 10
    for n, batch in enumerate(patients):
        image = read_scan(inputs / f"scans/case_{n}.nii")
        mask = read_scan(inputs / f"scan_masks/case_{n}.nii")
        normalised = (image - image.mean()) / image.std()
        np.testing.assert_allclose(batch["patient_data"][0, 0], normalised, atol=1e-4)
        np.testing.assert_array_equal(batch["patient_seg"][0, 0], mask)
        assert batch["patient_bb_target"][0][0].tolist() == [1 + n // 2, 2, 6 + n // 2, 6, 2, 5]
        assert batch["spacing"][0].tolist() == [1, 1, 2]


def test_a_store_keeps_every_readers_annotation(stores):
    _, cf = configure("lidc", stores, n_classes=5)
    for n, batch in enumerate(lidc.PatientBatchIterator(cf, lidc.Dataset(cf))):
        ratings = [classes.item() for classes in batch["patient_class_targets_by_rater"]]
        assert ratings == [1 + (n + reader) % 5 for reader in range(1, 5)]
        assert batch["patient_seg"].max() == 1 + n % 5


def test_saved_splits_decide_the_fold(stores, tmp_path):
    shutil.copy(HERE / "splits.json", tmp_path)
    _, cf = configure("volumes", stores, exp_dir=tmp_path)
    assert volumes.get_train_generators(cf)["val_patient"].pids == ["case_5", "case_8"]
    assert volumes.get_test_generator(cf)["test"].pids == ["case_6", "case_7"]


@pytest.mark.parametrize("setup", SETUPS)
def test_states_load_at_their_seed_and_position(setup, inputs):
    state = json.loads((HERE / "states.json").read_text())[setup]
    module, cf = configure(setup, inputs, seed=3)
    batches = module.get_train_generators(cf)["train"]
    batches.load_state_dict(state)
    assert_same(next(batches), batches.batch(3))
    with pytest.raises(InputError, match="another seed"):
        module.get_train_generators(cf.replace(seed=4))["train"].load_state_dict(state)


def test_pipelines_keep_every_argument(tmp_path):
    path = tmp_path / "pipeline.json"
    for line in (HERE / "pipelines.jsonl").read_text().splitlines():
        path.write_text(line)
        loaded, saved = t.load_pipeline(path), json.loads(line)
        assert type(loaded).__name__ == saved["type"]
        for name in saved.keys() - {"version", "type", "transforms"}:
            value = json.loads(json.dumps(getattr(loaded, name)))
            assert value == (None if saved[name] == {} else saved[name])
    mirror, warp, choice, *_ = t.load_pipeline(HERE / "pipeline.toml").transforms
    assert (mirror.axes, warp.patch_size, choice.weights) == ((0, 1), None, (1, 2))


def test_saved_statistics_normalise_the_test_images(inputs, tmp_path):
    shutil.copy(HERE / "normalisation.json", tmp_path)
    saved = json.loads((HERE / "normalisation.json").read_text())["scaling"]["data"]
    _, cf = configure("stacks", inputs, exp_dir=tmp_path, test_data_dir=inputs / "stacks")
    batch = next(microscopy.get_test_generator(cf)["test"])
    assert batch["normalisation"][0].tolist() == saved


def test_a_checkpoint_goes_on_training(inputs, tmp_path, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.syspath_prepend(ROOT / "experiments")
    from training import train
    from unet import UNet

    shutil.copy(HERE / "checkpoint.pt", tmp_path)
    module, cf = configure("salt", inputs)
    batches, seen = module.get_train_generators(cf)["train"], []

    def loss(output, batch):
        seen.append(batch["pid"])
        return output.mean()

    train(UNet(2, 1, 1, (2, 2)), batches, loss, 4, tmp_path)
    before, after = (torch.load(folder / "checkpoint.pt") for folder in (HERE, tmp_path))
    assert after["losses"][:3] == before["losses"]
    assert seen == [batches.batch(3)["pid"]]
