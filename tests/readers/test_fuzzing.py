import json
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.thorough
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_mutated_files_give_only_clear_errors(tmp_path):
    command = [sys.executable, "-m", "tests.readers.fuzzing", tmp_path, "80"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], timeout=200)
    outcomes, faults = json.loads(output)
    assert faults == []
    assert [sorted(counts) for counts in outcomes.values()] == [["accepted", "refused"]] * 10
