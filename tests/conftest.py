import os
from pathlib import Path

import pytest
from hypothesis import settings

from patchmill.datasets import toy
from tests.samples import write_inputs

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def sample_data():
    """The folder of public sample data that `docs/architecture.md` describes."""
    folder = os.environ.get("PATCHMILL_SAMPLE_DATA")
    if not folder or not Path(folder).is_dir():
        pytest.skip("PATCHMILL_SAMPLE_DATA is not set to a folder")
    return Path(folder)


@pytest.fixture(scope="session")
def toy_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("toy")
    toy.prepare(path, n_train=20, n_test=4, shape=(96, 80, 8), ambiguity=0.3)
    return path


@pytest.fixture(scope="session")
def inputs(tmp_path_factory):
    """The inputs of all setups in `tests/samples.py`. Tests leave them as they are."""
    return write_inputs(tmp_path_factory.mktemp("inputs"))
