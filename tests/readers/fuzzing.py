"""Feed a parser mutations of a good file, under a cap on time and memory.

Run as `python -m tests.readers.fuzzing FOLDER ROUNDS [SEED]`, since the cap binds a whole process.
"""

import json
import logging
import random
import re
import resource
import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import psutil

from patchmill import transforms
from patchmill.datasets.lidc.annotations import read_marks, series_of
from patchmill.datasets.volumes.table import read_table
from patchmill.readers.layouts import FileTypes, find_layout
from patchmill.readers.layouts.tasks import find_task
from patchmill.readers.table_masks import Points, pair_runs
from patchmill.utils.errors import InputError
from patchmill.validation import read_predictions

MAX_SECONDS, MAX_BYTES = 2, 2**30

TOKENS = [
    *[
        "",
        "0",
        "-1",
        "1.5",
        "1,234",
        "1e999",
        "nan",
        "inf",
        "9" * 30,
        "9" * 5000,
        "\u00b2",
        "\u0663",
    ],
    *[
        "null",
        "true",
        "[]",
        "{}",
        '"',
        '""',
        "[[1]]",
        "[" * 3000,
        "\0",
        "\n",
        "\r",
        "\ufeff",
        "a" * 300,
    ],
    *[",", ";", "*", "/", "..", "{id}", "{class}", "{", "<", "&a;", "<a>" * 3000, "#N/A", "=1"],
]
POINT = "<edgeMap><xCoord>4</xCoord><yCoord>7</yCoord></edgeMap>"
XML = (
    '<?xml version="1.0" encoding="UTF-8"?><LidcReadMessage xmlns="http://www.nih.gov">'
    "<ResponseHeader><SeriesInstanceUid>1.2</SeriesInstanceUid></ResponseHeader><readingSession>"
    "<unblindedReadNodule><noduleID>n</noduleID><characteristics><malignancy>3</malignancy>"
    "</characteristics><roi><imageZposition>2.5</imageZposition><inclusion>TRUE</inclusion>"
    f"{POINT * 2}</roi></unblindedReadNodule></readingSession></LidcReadMessage>"
)
TASK = {
    "channel_names": {"0": "CT"},
    "labels": {"background": 0, "all": [1, 2], "2": "core", "ignore": 3},
    "dataset": {"a": {"images": ["a.nii"], "label": "b.nii"}},
}


def targets(folder):
    """By name: a good text, and what reads it."""

    def through(name, read):
        def run(text):
            (folder / name).write_text(text, encoding="utf-8")
            read(folder / name)

        return run

    def pipeline(name):
        steps = [transforms.MirrorTransform(), transforms.GaussianBlurTransform()]
        steps = [transforms.OneOf(steps), transforms.SpatialTransform((8, 8))]
        transforms.save_pipeline(transforms.Compose(steps), folder / name)
        return (folder / name).read_text(), through(name, transforms.load_pipeline)

    for name in ("a/a_t1.nii", "a/a_seg.nii", f"{'a_' * 60}/{'a_' * 120}.nii"):
        (folder / "scans" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "scans" / name).touch()

    def layout(text):
        # Whatever the text, only this folder is searched.
        images, _, labels = (part.lstrip("/") for part in text.replace("..", "_").partition(" "))
        find_layout(folder / "scans" / images, folder / "scans" / labels, FileTypes((".nii",)))

    def runs(path):
        for own in pair_runs([folder / "a.png"], path, False, []).values():
            own.mask((8, 8))

    return {
        "points": (
            "name,y,x,class\na,1,2.5,1\nb,3,4,2\nTotal,4,6.5,3\n",
            through("t.csv", lambda path: Points(path, 2).mask((8, 8)).to_array()),
        ),
        "runs": ("id,rle,class\na,1 3 10 4,1\na,20 2,2\n", through("t.csv", runs)),
        "table": (
            'pid,roi_id,class,size,healthy\na,1,cyst,"1,001.5",no\nb,2,mass,2.5,no\n',
            through("t.csv", read_table),
        ),
        "boxes": ("pid;y1;x1;y2;x2;z1;z2;class\na;1;2;3;4;5;6;1\n", through("t.csv", read_table)),
        "predictions": (
            "pid,class,score,y1,x1,y2,x2,z1,z2\na,1,0.5,1,2,3,4,5,6\n",
            through("t.csv", lambda path: read_predictions(path, ["a"], {1: "cyst"})),
        ),
        "xml": (XML, through("a.xml", lambda path: (series_of(path), read_marks(path)))),
        "pattern": ("{id}/{id}_{channel}.nii {id}/*_{class}.nii", layout),
        "task": (json.dumps(TASK), through("dataset.json", lambda _: find_task(folder, None))),
        "toml pipeline": pipeline("p.toml"),
        "json pipeline": pipeline("p.json"),
    }


def mutate(text, rng):
    parts = re.findall(r"\w+|.", text, re.DOTALL)
    for _ in range(rng.choice([1, 1, 2, 4])):
        start = rng.randrange(len(parts) + 1)
        span = parts[start : start + rng.choice([1, 1, 1, 3, 20])]
        options = [
            [rng.choice(TOKENS)],
            [rng.choice(TOKENS)],
            [rng.choice(parts or [""])],
            span * 3,
        ]
        parts[start : start + len(span)] = rng.choice(options)
    return "".join(parts)


def fuzz(folder, rounds, seed=0):
    """How often each parser accepted and refused, and all else that happened."""
    outcomes, faults = {}, []
    for name, (good, read) in targets(folder).items():
        read(good)
        rng, outcomes[name] = random.Random(seed), Counter()
        for _ in range(rounds):
            text, started = mutate(good, rng), time.process_time()
            try:
                read(text)
                outcomes[name]["accepted"] += 1
            except InputError:
                outcomes[name]["refused"] += 1
            except Exception as error:
                faults.append(f"{name}: {error!r:.150} for {text!r:.300}")
            if time.process_time() - started > MAX_SECONDS:
                faults.append(f"{name}: too slow for {text!r:.300}")
    return outcomes, faults


if __name__ == "__main__":
    logging.disable()
    warnings.simplefilter("ignore")
    limit = psutil.Process().memory_info().vms + MAX_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    print(json.dumps(fuzz(Path(sys.argv[1]), *map(int, sys.argv[2:]))))
