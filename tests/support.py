"""Small stores, loaders and checks that many tests share."""

import os
import signal
import subprocess
import sys
import textwrap
import time
import uuid
from pathlib import Path

import numpy as np

from patchmill.loaders import IndexedLoader
from patchmill.utils.grid import Grid
from patchmill.utils.store.scan import Scan, Truth
from patchmill.utils.store.writer import Source, build_store

ROOT = Path(__file__).parents[1]


def boxes_scan(shape, objects, spacing=(1, 1, 1), channels=1, **attributes):
    """A scan whose channel c holds (c + 1) × (1 + the id). `objects` are (class, box slices)."""
    labels = np.zeros(shape, np.int32)
    for label, (_, box) in enumerate(objects, start=1):
        labels[box] = label
    image = np.stack([(labels + 1.0) * (c + 1) for c in range(channels)])
    rows = [{"class": kind, "size": 10.0 * n} for n, (kind, _) in enumerate(objects, start=1)]
    grid = Grid((shape[1], shape[0], shape[2]), (spacing[1], spacing[0], spacing[2]))
    return Scan(image, {"default": Truth(labels, rows)}, grid, attributes=attributes)


def store_of(path, scans, class_names=None):
    """Build a store from scans by pid."""
    sources = [Source(pid, lambda scan=scan: scan) for pid, scan in scans.items()]
    build_store(path, sources, kind="volumes", class_names=class_names)
    return path


def assert_same(first, second):
    """Two batches, or any nesting of containers and arrays, hold the same."""
    if isinstance(first, dict):
        assert first.keys() == second.keys()
        for key in first:
            assert_same(first[key], second[key])
    elif isinstance(first, list | tuple):
        assert len(first) == len(second)
        for pair in zip(first, second):
            assert_same(*pair)
    else:
        np.testing.assert_array_equal(first, second)
        assert getattr(first, "dtype", None) == getattr(second, "dtype", None)


class Numbered(IndexedLoader):
    """Batches of several megabytes, since small ones hide hangs, that say which they are."""

    def __init__(self, megabytes=4, **options):
        super().__init__(1, **options)
        self.side = int((megabytes * 2**18) ** 0.5)

    def fill(self, draft, ticket):
        data = draft.allocate((1, 1, self.side, self.side), np.dtype("f4"))
        data[...] = ticket.rng().random()
        draft.put("data", data)
        draft.batch |= {"number": ticket.number, "pid": [f"patient{ticket.number}"]}


def fingerprint(batch):
    """Tells `Numbered` batches apart, and torn ones from whole ones."""
    return batch["number"], float(batch["data"].min()), float(batch["data"].max())


def start_script(folder, source, *launcher, arguments=()):
    """Start Python on some source in its own process group, with the tests importable."""
    path = Path(folder, f"script_{uuid.uuid4().hex}.py")
    path.write_text(textwrap.dedent(source))
    return subprocess.Popen(
        [sys.executable, *launcher, str(path), *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, timeout=60):
    """The exit code and both outputs. The process group never outlives this call."""
    try:
        out, errors = process.communicate(timeout=timeout)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        raise
    return process.returncode, out, errors


def wait_until(condition, seconds):
    """Whether a condition comes true in time."""
    deadline = time.monotonic() + seconds
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()
