"""The manual's examples run, its links lead somewhere, and it leaves nothing out."""

import dataclasses
import importlib
import importlib.util
import json
import re
import shlex
import sys
import types
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from docs.examples import practice_data
from patchmill import cli, transforms
from patchmill.datasets import volumes
from patchmill.validation import validate
from tests.datasets.files import write_image, write_picture

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))
RELEASED = ROOT / "tests/released/manual"
BLOCK = re.compile(r"(?:<!-- needs (\w+) -->\n)?```(python|sh)\n(.*?)```", re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture
def users_folder(tmp_path, monkeypatch):
    """The files that the examples speak of."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "docs/examples")
    rng = np.random.default_rng(0)
    Path("archives").mkdir()
    Path("plants").mkdir()
    for n in range(10):
        mask, flat = np.zeros((36, 40, 44), np.uint8), np.zeros((101, 101), np.uint8)
        mask[8:16, 10 + n : 20 + n, 12:20], flat[20:60, 30 : 40 + n] = 1, 255
        write_image(Path(f"scans/case_{n}.nii"), 100 * mask.astype(np.int16))
        write_image(Path(f"masks/case_{n}.nii"), mask)
        np.savez(f"archives/{n}.npz", image=mask, instances=mask, classes=[1 + n % 2])
        write_picture(Path(f"pictures/images/{n}.png"), flat // 2)
        write_picture(Path(f"pictures/masks/{n}.png"), flat)
        for time in range(2):
            write_picture(Path(f"movies/images/{n}_t{time:03}.png"), flat // 2)
            write_picture(Path(f"movies/masks/{n}_t{time:03}.png"), flat)
            np.savez(f"plants/{n}_{time}.npz", image=np.dstack([flat] * 3), mask=flat // 255)
    np.save("images.npy", [100 * mask] * 5)
    np.save("masks.npy", [mask] * 5)
    for n in range(40):
        folder = "photos" if n < 4 else "frames"
        write_picture(Path(f"{folder}/{n}.png"), rng.integers(256, size=(72, 80, 3), dtype="u1"))
    Path("predictions.csv").write_text(
        "pid,class,score,y1,x1,y2,x2,z1,z2\ncase_0,1,0.9,10,12,20,20,8,16\n"
    )
    volumes.prepare("scans", "masks", "store", n_workers=1)


@pytest.mark.thorough
@pytest.mark.usefixtures("users_folder")
@pytest.mark.parametrize("page", [p for p in PAGES if BLOCK.search(read(p))], ids=lambda p: p.name)
def test_examples_run(page):
    run_examples(read(page))


@pytest.mark.thorough
@pytest.mark.usefixtures("users_folder")
@pytest.mark.parametrize("page", sorted(RELEASED.glob("[!_]*.txt")), ids=lambda page: page.stem)
def test_the_first_releases_examples_run(page, monkeypatch):
    spheroids = types.ModuleType("spheroids")
    exec(read(RELEASED / "_spheroids.txt"), vars(spheroids))
    monkeypatch.setitem(sys.modules, "spheroids", spheroids)
    run_examples(read(page))


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "data", "run", "metric"),
    [
        ("organs", "hippocampus", "organ-run", "mean_dice"),
        ("lesions", "luna16", "lesion-run", "froc_score"),
        ("nuclei", "nuclei", "nuclei-run", "instance_f1"),
    ],
)
def test_a_tutorial_ends_with_a_trained_network(name, data, run, metric, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT / "experiments")
    getattr(practice_data, data)()
    text = read(ROOT / f"docs/tutorials/{name}.md")
    shortened, count = re.subn(r"(?m)^steps = \d+$", "steps = 60", text)
    assert count == 1
    names = run_examples(shortened)
    assert all(path.exists() for path in names.get("files", {}).values())
    for scores in ("val", "test-scores"):
        assert json.loads(read(Path(run, scores, "metrics.json")))[metric] > 0.8


def run_examples(text):
    names = {"__name__": "__main__"}
    for needs, language, code in BLOCK.findall(text):
        if language == "sh":
            for command in re.findall(r"^patchmill (.*)", code.replace("\\\n", ""), re.MULTILINE):
                result = CliRunner().invoke(cli.app, shlex.split(command), catch_exceptions=False)
                assert result.exit_code == 0, result.output
        elif not needs or importlib.util.find_spec(needs):
            exec(compile(code, "example", "exec"), names)
    return names


@pytest.mark.usefixtures("users_folder")
def test_a_new_data_set_takes_under_50_lines():
    spheroids = importlib.import_module("spheroids")
    assert len(read(Path(spheroids.__file__)).splitlines()) < 50
    spheroids.prepare("archives", "new")
    cf = spheroids.Config(data_dir="new", n_workers=0, p_fg=1)
    batch = next(spheroids.get_train_generators(cf)["train"])
    assert [classes.tolist() for classes in batch["class_targets"]] == [
        [1 + int(pid) % 2] for pid in batch["pid"]
    ]
    for patient in spheroids.get_test_generator(cf)["test"]:
        n = int(patient["pid"][0])
        assert patient["patient_bb_target"][0].tolist() == [[8, 10 + n, 16, 20 + n, 12, 20]]


@pytest.mark.usefixtures("users_folder")
def test_a_new_2d_data_set_takes_under_50_lines():
    leaves = importlib.import_module("leaves")
    assert len(read(Path(leaves.__file__)).splitlines()) < 50
    cf = leaves.Config(data_dir="plants", n_workers=0, fold=1)
    batch = next(leaves.get_train_generators(cf)["train"])
    assert np.mean((batch["data"][:, :1] > 0.5) != batch["seg"]) < 0.01
    test = leaves.get_test_generator(cf)["test"]
    assert sorted(pid[-1] for pid in test.pids) == ["0", "0", "1", "1"]
    assert validate(test, lambda chunk: chunk["data"][:, :1]).metrics["mean_dice"] == 1


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", read(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", read(path), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_gallery_shows_every_transform():
    kinds = [getattr(transforms, name) for name in transforms.__all__]
    concrete = {k.__name__ for k in kinds if dataclasses.is_dataclass(k) and hasattr(k, "process")}
    assert set(re.findall(r"gallery/(\w+)\.png", read(ROOT / "docs/gallery.md"))) == concrete
