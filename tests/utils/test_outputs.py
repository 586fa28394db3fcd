import pytest
from typer.testing import CliRunner

from patchmill.cli import app
from patchmill.utils.errors import InputError
from patchmill.utils.outputs import results_in


def write_results(out, text):
    with results_in(out) as folder:
        for name in ("a.csv", "b.csv"):
            (folder / name).write_text(text)


def test_results_replace_earlier_ones_unless_those_were_edited(tmp_path):
    for text in ("first", "second"):
        write_results(tmp_path, text)
    (tmp_path / "b.csv").write_text("with my notes")
    with pytest.raises(InputError, match=r"holds b\.csv, not as patchmill wrote it"):
        write_results(tmp_path, "third")
    assert [path.read_text() for path in sorted(tmp_path.glob("*.csv"))] == [
        "second",
        "with my notes",
    ]


@pytest.mark.parametrize(
    ("command", "out", "own"),
    [
        ("preview toy", "photo.png", "photo.png"),
        ("stats toy --batches 1", ".", "class_counts.csv"),
        ("evaluate toy --predictions boxes.csv", ".", "metrics.json"),
    ],
)
def test_no_command_overwrites_a_users_file(toy_store, tmp_path, monkeypatch, command, out, own):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "boxes.csv").write_text("pid,class,score,y1,x1,y2,x2,z1,z2\n")
    (tmp_path / "small.toml").write_text("patch_size = [32, 32]\nbatch_size = 1\nn_workers = 0")
    (tmp_path / own).write_text("mine")
    options = ["--data", str(toy_store), "--config", "small.toml", "--out", out]
    result = CliRunner().invoke(app, [*command.split(), *options])
    assert f"holds {own}" in str(result.exception)
    assert (tmp_path / own).read_text() == "mine"
