import subprocess
import sys

import numpy as np
import pytest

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
