import subprocess
import sys

import numpy as np
import pytest

from patchmill import __version__, commands
from patchmill.datasets import toy
from tests.datasets.files import write_image


def patchmill(*arguments):
    command = [sys.executable, "-m", "patchmill", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_demo_reports_and_draws(tmp_path):
    result = patchmill("demo", "--out", tmp_path, "--batches", 5)
    assert result.returncode == 0, result.stderr
    assert "patches per second" in result.stdout
    assert "achieved" in result.stdout
    assert (tmp_path / "batch.png").exists()


@pytest.mark.thorough
def test_from_files_to_a_preview_and_statistics(tmp_path):
    mask = np.pad(np.ones((3, 4, 5), np.uint8), 8)
    for folder in ("images", "labels"):
        write_image(tmp_path / folder / "a.nii", mask)
    (tmp_path / "flat.toml").write_text("dim = 2")
    store, pack = tmp_path / "store", tmp_path / "store.zip"
    for command in (
        [
            "prepare",
            "volumes",
            "--images",
            tmp_path / "images",
            "--labels",
            tmp_path / "labels",
            "--out",
            tmp_path / "first",
        ],
        ["pack", "--data", tmp_path / "first", "--out", pack],
        ["unpack", "--data", pack, "--out", store],
        [
            "preview",
            "volumes",
            "--data",
            store,
            "--config",
            tmp_path / "flat.toml",
            "--out",
            tmp_path / "a.png",
        ],
        ["stats", "volumes", "--data", store, "--out", tmp_path / "stats", "--batches", 2],
    ):
        result = patchmill(*command)
        assert result.returncode == 0, result.stderr
    assert (tmp_path / "a.png").exists()
    assert (tmp_path / "stats/class_counts.csv").read_text() == "class,all\nclass 1,1\n"


def test_broken_input_is_reported_without_a_traceback(tmp_path):
    (tmp_path / "a.nii").write_text("not an image")
    result = patchmill(
        "prepare", "volumes", "--images", tmp_path, "--healthy", "*", "--out", tmp_path / "store"
    )
    assert result.returncode == 1
    assert "a.nii is damaged" in result.stderr
    assert "Traceback" not in result.stderr


def test_the_version_is_printed():
    assert patchmill("--version").stdout == f"patchmill {__version__}\n"


def test_a_forgotten_fold_is_pointed_out(tmp_path, caplog):
    store = toy.prepare(tmp_path / "store", n_train=5, n_test=0, shape=(64, 64, 8), n_workers=1)
    boxes = store.objects.drop_duplicates("pid").assign(score=1)
    for rows, is_noted in ((boxes, False), (boxes[:1], True)):
        rows.to_csv(tmp_path / "a.csv", index=False)
        commands.evaluate("toy", store.root, None, tmp_path / "a.csv", tmp_path / "out", None, {})
        assert ("give --fold" in caplog.text) == is_noted


def test_ids_that_are_scored_as_classes_are_pointed_out(tmp_path, caplog):
    ids = np.arange(8, dtype=np.uint8).repeat(8).reshape(4, 4, 4)
    write_image(tmp_path / "truth/a.nii", ids)
    for found, is_noted in ((ids, False), (ids[::-1].copy(), True)):
        write_image(tmp_path / "found/a.nii", found)
        commands.score(tmp_path / "truth", tmp_path / "found", tmp_path / "out", {})
        assert ("--instances" in caplog.text) == is_noted
