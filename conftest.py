"""Examples in docstrings may write files, so each runs in an empty folder."""

import pytest


@pytest.fixture(autouse=True)
def _examples_folder(request):
    if isinstance(request.node, pytest.DoctestItem):
        folder = request.getfixturevalue("tmp_path")
        request.getfixturevalue("monkeypatch").chdir(folder)
