"""Each data set's first batches are as noted, so that no change to them goes unseen.

After a change that is meant, note them again with `python -m tests.datasets.test_first_batches`.
"""

import json
import tempfile
from pathlib import Path

import pytest

from patchmill.loaders import MultiThreadedAugmenter
from tests.samples import SETUPS, configure, summary, write_inputs

NOTES = Path(__file__).with_name("first_batches.json")


def first_batches(setup, root):
    module, cf = configure(setup, root)
    generators = module.get_train_generators(cf)
    train = generators["train"]
    alone = MultiThreadedAugmenter(train.generator, None, 0)
    batches = {"train": train.batch(0), "later": train.batch(7), "alone": alone.batch(0)}
    for name in ("val_sampling", "val_patient"):
        if name in generators:
            batches[name] = next(iter(generators[name]))
    return {name: summary(batch) for name, batch in batches.items()}


@pytest.mark.parametrize("setup", SETUPS)
def test_first_batches_are_as_noted(setup, inputs):
    noted, found = json.loads(NOTES.read_text())[setup], first_batches(setup, inputs)
    assert found.keys() == noted.keys()
    for name, batch in noted.items():
        assert found[name].keys() == batch.keys()
        for key, values in batch.items():
            expected = values if key == "pid" else pytest.approx(values, abs=3e-3)
            assert found[name][key] == expected, f"{key} of {name}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        root = write_inputs(Path(folder))
        lines = [f' "{setup}": {json.dumps(first_batches(setup, root))}' for setup in SETUPS]
    NOTES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
