"""Seconds-long runs of the experiment scripts."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from patchmill.datasets import lidc
from tests.datasets.files import write_dicom, write_picture
from tests.datasets.test_lidc import READERS, xml
from tests.support import ROOT, boxes_scan, store_of, wait_until

torch = pytest.importorskip("torch")


def command(name, data, out, steps=3, *flags):
    options = ["--data", data, "--exp-dir", out, "--steps", steps, *flags]
    return [sys.executable, ROOT / f"experiments/{name}.py", *map(str, options)]


def run(*arguments):
    result = subprocess.run(command(*arguments), capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return arguments[2] / "fold_0"


@pytest.fixture
def small_scans(tmp_path):
    scans = {f"p{n}": boxes_scan((20, 18, 16), [(1, np.s_[n : n + 6, 3:9, 4:9])]) for n in range(5)}
    return store_of(tmp_path / "store", scans)


def test_toy(toy_store, tmp_path):
    out = run("toy", toy_store, tmp_path)
    assert json.loads((out / "test/metrics.json").read_text())["scans"] == 4
    assert {"batch.png", "loss.png", "checkpoint.pt", "val"} < {path.name for path in out.iterdir()}


@pytest.mark.thorough
def test_lidc(tmp_path):
    for n in range(3):
        write_dicom(
            tmp_path / f"raw/{n}", np.zeros((6, 32, 34)), series=f"1.2.{n}", patient=f"P{n}"
        )
        (tmp_path / f"raw/{n}/marks.xml").write_text(xml(*READERS, series=f"1.2.{n}"))
    out = run("lidc", lidc.prepare(tmp_path / "raw", tmp_path / "store").root, tmp_path / "run")
    assert json.loads((out / "test/metrics.json").read_text())["objects"] == 2


@pytest.mark.thorough
def test_five_scans_train_and_the_others_test(inputs, tmp_path):
    for name, folder in (("images", "scans"), ("labels", "scan_masks")):
        shutil.copytree(inputs / folder, tmp_path / "task" / name)
    out = run("augmentation", tmp_path / "task", tmp_path / "run")
    assert json.loads((out / "test/metrics.json").read_text())["scans"] == 5


@pytest.mark.thorough
def test_an_interrupted_training_ends_with_the_same_weights(small_scans, tmp_path):
    steady = run("volumes", small_scans, tmp_path / "steady", 60)
    assert json.loads((steady / "test/metrics.json").read_text())["mean_dice"] > 0.8

    checkpoint = tmp_path / "broken/fold_0/checkpoint.pt"
    with subprocess.Popen(command("volumes", small_scans, tmp_path / "broken", 60)) as first:
        assert wait_until(checkpoint.exists, 120)
        first.kill()
    assert len(torch.load(checkpoint)["losses"]) < 60
    run("volumes", small_scans, tmp_path / "broken", 60, "--workers", 2)
    resumed, expected = (
        torch.load(path)["model"] for path in (checkpoint, steady / "checkpoint.pt")
    )
    assert all(torch.equal(resumed[name], expected[name]) for name in expected)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "metric"),
    [
        ("salt", "mean_dice"),
        ("microscopy", "mean_psnr"),
        ("video", "mean_psnr"),
        ("burst", "mean_psnr"),
    ],
)
def test_scripts_on_folders(tmp_path, name, metric):
    rng = np.random.default_rng(0)
    for n in range(18):
        write_picture(tmp_path / f"images/{n}.png", picture := rng.integers(0, 256, (84, 84), "u1"))
        write_picture(tmp_path / f"masks/{n}.png", (picture > 127).astype("u1"))
    data = {"salt": tmp_path, "microscopy": tmp_path / "images/0.png"}.get(
        name, tmp_path / "images"
    )
    out = run(
        name, data, tmp_path / "run", 3, *(["--test-data", data] * (name in ("video", "burst")))
    )
    results = out / ("val" if name == "salt" else "test")
    assert json.loads((results / "metrics.json").read_text())[metric] > 0
    assert (out / "batch.png").exists()
