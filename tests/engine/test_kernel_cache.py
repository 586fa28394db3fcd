"""Compiled code is kept between runs, and never outlives an edit."""

import os
import subprocess
import sys

import numpy as np
import pytest

from patchmill.engine.kernels.jit import kernel
from tests.support import ROOT

SOURCES = {
    "__init__.py": "",
    "constants.py": "GAIN = 2\n",
    "unrelated.py": "",
    "helpers.py": """
from patchmill.engine.kernels.jit import inline
from filters.constants import GAIN

@inline
def amplify(value):
    return GAIN * value
""",
    "kernels.py": """
from patchmill.engine.kernels.jit import kernel
from filters import helpers

@kernel
def apply(value):
    return helpers.amplify(value)
""",
}
PROGRAM = """
from filters.kernels import apply
print(apply(10), "loaded" if apply._dispatcher.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "filters"
    folder.mkdir()
    for name, source in SOURCES.items():
        (folder / name).write_text(source)
    return folder


def start(package, program=PROGRAM):
    settings = {"PYTHONPATH": str(ROOT), "NUMBA_CACHE_DIR": str(package.parent / "cache")}
    return subprocess.Popen(
        [sys.executable, "-B", "-c", program],
        cwd=package.parent,
        env=os.environ | settings,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


@pytest.mark.thorough
def test_only_the_first_run_says_that_it_compiles_and_edits_take_effect(package):
    first_runs = [start(package), start(package)]
    outputs, errors = zip(*(process.communicate() for process in first_runs))
    assert sorted(outputs) == ["20 compiled\n", "20 loaded\n"]
    assert "".join(errors).count("compiling kernels") == 1

    (package / "unrelated.py").write_text("GAIN = 5\n")
    assert start(package).communicate() == ("20 loaded\n", "")
    (package / "helpers.py").write_text(SOURCES["helpers.py"].replace("GAIN *", "GAIN +"))
    assert start(package).communicate() == ("12 compiled\n", "")
    (package / "constants.py").write_text("GAIN = 3\n")
    assert start(package).communicate() == ("13 compiled\n", "")


def test_layouts_share_a_compilation_but_numbers_keep_their_types():
    @kernel
    def shifted(values, offset):
        return values[0, 1] + offset

    values = np.arange(12).reshape(3, 4)
    layouts = [values, values.T, values[:, ::2], np.broadcast_to(values[1], (2, 4))]
    for _ in range(2):
        assert [shifted(layout, 10) for layout in layouts] == [11, 14, 12, 15]
    assert len(shifted._dispatcher.signatures) == 1
    assert shifted(values, 0.5) == 1.5


@pytest.mark.thorough
def test_an_edit_during_a_run_is_not_credited_with_the_old_code(package):
    edit = "import filters.kernels, pathlib\n"
    edit += "pathlib.Path('filters/constants.py').write_text('GAIN = 3')"
    assert start(package, edit + PROGRAM).communicate()[0] == "20 compiled\n"
    assert start(package).communicate()[0] == "30 compiled\n"
