import re

import h5py
import numpy as np
import pytest
import tifffile
from pydicom import uid
from typer.testing import CliRunner

from patchmill import cli
from patchmill.utils.errors import InputError
from tests.datasets.files import write_image, write_picture
from tests.readers.clinic import box_contours, save, write_series, write_structure_set

IMAGE = np.arange(-10, 110, dtype="i2").reshape(4, 5, 6)
MASK = (IMAGE >= 100).astype("u1")


@pytest.fixture
def inspect(tmp_path, monkeypatch):
    """The command's lines, with one space between words. No file may change."""
    monkeypatch.chdir(tmp_path)

    def inspect(*arguments):
        before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
        result = CliRunner().invoke(cli.app, ["inspect", *arguments], catch_exceptions=False)
        assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before
        return [" ".join(line.split()) for line in result.stdout.splitlines()]

    return inspect


def test_scans_with_channels_structures_and_faults(inspect, tmp_path):
    for case in "abc":
        header = {"direction": (-1, 0, 0, 0, 1, 0, 0, 0, 1), "spacing": (0.5, 1, 2)}
        write_image(tmp_path / f"data/{case}/t1.nii", IMAGE, **header)
        second = np.where(MASK, np.nan, 1) if case == "b" else 2 * IMAGE
        write_image(tmp_path / f"data/{case}/t2.nii", second, **header)
        write_image(tmp_path / f"data/{case}/masks/cyst.nii", MASK, **header)
    write_image(tmp_path / "data/a/old/t1.nii", IMAGE)
    (tmp_path / "data/c/t1.nii").write_bytes(b"")
    lines = inspect("data")
    assert lines[:4] == [
        "3 scans; 3 with labels",
        "Images: data/{id}/{channel}",
        "Masks: data/{id}/*/{class}",
        "Channels: t1, t2",
    ]
    assert "a t1 6×5×4 RPS 0.5×1×2 -10 to 109 a/t1.nii a/masks/cyst.nii" in lines
    assert "a t2 6×5×4 RPS 0.5×1×2 -20 to 218 a/t2.nii" in lines
    assert {"1 cyst 2 20", "a/old/t1.nii: it is no part of the layout"} <= {*lines}
    assert re.match(r"b: 10 of its values are NaN.*c: .*t1\.nii is damaged", " ".join(lines[-2:]))
    assert inspect("data", "--limit", "1", "--channel", "t2")[-1] == "none"


def test_a_dicom_folder(inspect, tmp_path):
    write_series(tmp_path / "a", IMAGE)
    write_structure_set(tmp_path / "a/rs.dcm", {"GTV": box_contours(np.s_[0:2, 1:3, 1:4])})
    save(tmp_path / "a/plan.dcm", uid.RTPlanStorage, Modality="RTPLAN")
    lines = inspect("a")
    assert "a CT CT 6×5×4 LPS 0.5×0.75×2 -10 to 109 a rs.dcm" in lines
    assert {"1 GTV 1 12", "plan.dcm: it is RTPLAN, and not needed"} <= {*lines}


def test_pictures_and_their_masks(inspect, tmp_path):
    grey = IMAGE[3].astype("u1")
    for name in "ab":
        write_picture(tmp_path / f"data/images/{name}.png", grey)
    write_picture(tmp_path / "data/masks/a.png", MASK[3, ..., None] * np.uint8([255, 0, 0]))
    (tmp_path / "data/notes.txt").touch()
    lines = inspect("data")
    assert "a.png 5×6 YX uint8 80 to 109 masks/a.png" in lines
    assert any(line.endswith("the colour (255, 0, 0) 1 10") for line in lines)
    assert "notes.txt: it is not among the images and masks" in lines
    assert lines[-1] == "data/images/b.png has no mask or target"
    assert "a.png 5×6 YX uint8 80 to 109" in inspect("data/images/a.png")


def test_stacks_say_their_axes_and_keys(inspect, tmp_path):
    about = {"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "PhysicalSizeZ": 2}
    tifffile.imwrite(tmp_path / "a.ome.tif", IMAGE, photometric="minisblack", metadata=about)
    with h5py.File(tmp_path / "b.h5", "w") as file:
        file["volumes/raw"], file["volumes/label"], file["note"] = IMAGE, MASK, "text"
    text = "\n".join(inspect("."))
    assert re.search(r"a\.ome\.tif 4×5×6 ZYX .*Z 0\.002.* int16 -10 to 109", text)
    assert re.search(r"b\.h5 \S*raw 4×5×6 \?\?\? int16 -10 to 109", text)
    assert re.search(r"b\.h5 \S*label 4×5×6 \?\?\? uint8 0 to 1", text)


def test_a_real_clip(inspect, sample_data):
    path = sample_data / "video/car-detection.mp4"
    assert "car-detection.mp4 377×432×768×3 TYXS uint8 0 to 255" in inspect(str(path))


@pytest.mark.parametrize(("path", "message"), [("nowhere", "does not exist"), (".", "no pictures")])
def test_nothing_to_inspect_is_an_error(inspect, path, message):
    with pytest.raises(InputError, match=message):
        inspect(path)
