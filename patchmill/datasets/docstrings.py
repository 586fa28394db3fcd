"""The Parameters and Examples of the names that all data sets share, written once."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from patchmill.utils.docstrings import entries

Shared = TypeVar("Shared", bound=Callable[..., Any])

_ARGUMENTS = {
    "cf": "The data set's settings.",
    "dataset": "The cases, as the data set's `Dataset` has read them.",
    "root": "Where to read, if not from `cf.data_dir`.",
    "labelled": "Whether every case must have its annotation, where the data set has any.",
    "validating": "Give each case once and in order, the same in every pass.",
}

_PICTURES = """\
>>> from pathlib import Path
>>> from PIL import Image
>>> for folder in ("data/images", "data/masks"):
...     Path(folder).mkdir(parents=True)
...     for n in range(5):
...         Image.new("L", (32, 32), 255).save(f"{folder}/{n}.png")"""
_CLIP = """\
>>> import numpy as np
>>> np.save("clip.npy", np.random.default_rng(0).integers(256, size=(16, 32, 32), dtype="u1"))"""
_TOY = """\
>>> from patchmill.datasets import toy
>>> store = toy.prepare("store", n_train=5, n_test=1, shape=(32, 32, 4), n_workers=1)"""
_SCANS = """\
>>> import SimpleITK as sitk
>>> from patchmill.datasets import volumes
>>> scan = sitk.GaussianSource(size=[16, 16, 16], mean=[8, 8, 8], sigma=[4, 4, 4])
>>> for n in range(5):
...     sitk.WriteImage(scan, f"scan{n}.nii")
...     sitk.WriteImage(scan > 200, f"scan{n}_mask.nii")
>>> store = volumes.prepare(".", None, "store", n_workers=1)"""
_NODULES = """\
>>> import numpy as np
>>> from patchmill.utils.store import Scan, Source, Truth, build_store
>>> nodule = np.ones((8, 8, 8), int)
>>> annotation = Truth(nodule, [{"malignancy": 4.5, "rated_by": 2}])
>>> scan = Scan(np.zeros((1, 8, 8, 8)), {"merged": annotation})
>>> store = build_store("store", [Source(pid, lambda: scan) for pid in "abcde"], kind="lidc")"""


class _Setup(NamedTuple):
    """How a data set's examples begin, and what they then show."""

    files: str
    settings: str
    sample_shape: tuple[int, ...]
    cases: int = 5


_SETUPS = {
    "toy": _Setup(_TOY, 'data_dir="store", patch_size=(16, 16)', (1, 16, 16)),
    "volumes": _Setup(_SCANS, 'data_dir="store"', (1, 16, 16, 16)),
    "lidc": _Setup(_NODULES, 'data_dir="store", patch_size=(8, 8, 8), n_classes=1', (1, 8, 8, 8)),
    "microscopy": _Setup(_PICTURES, 'data_dir="data", patch_size=(16, 16), fold=0', (1, 16, 16)),
    "salt": _Setup(_PICTURES, 'data_dir="data", patch_size=(16, 16)', (1, 16, 16)),
    "video": _Setup(_CLIP, 'data_dir="clip.npy", patch_size=(4, 8, 8)', (3, 2, 8, 8), cases=1),
    "burst": _Setup(
        _PICTURES,
        'data_dir="data/images", patch_size=16, down_sample=1, big_jitter=2, fold=0',
        (3, 8, 16, 16),
    ),
}
_USES = {
    "Dataset": ">>> len({module}.Dataset(cf))\n{cases}",
    "BatchGenerator": (
        ">>> generator = {module}.BatchGenerator(cf, {module}.Dataset(cf))\n"
        '>>> generator.pipeline()(**next(generator))["data"].shape[1:]\n{sample_shape}'
    ),
    "PatientBatchIterator": (
        ">>> len({module}.PatientBatchIterator(cf, {module}.Dataset(cf)))\n{cases}"
    ),
    "get_train_generators": (
        '>>> next({module}.get_train_generators(cf)["train"])["data"].shape[1:]\n{sample_shape}'
    ),
    "get_test_generator": '>>> {module}.get_test_generator(cf)["n_test"]\n1',
}


def with_shared_sections(public: Shared) -> Shared:
    """Complete a data set's docstring with the Parameters it lacks, and with an example."""
    own = inspect.cleandoc(public.__doc__ or "")
    description = own.partition("\n\nParameters\n")[0]
    arguments = _ARGUMENTS | entries(own)
    lines = [description, "", "Parameters", "----------"]
    for name in inspect.signature(public).parameters:
        lines += [name, textwrap.indent(arguments.get(name, ""), "    ")]

    module = public.__module__.split(".")[2]
    setup = _SETUPS[module]
    lines += ["", "Examples", "--------", setup.files]
    if f"import {module}" not in setup.files:
        lines.append(f">>> from patchmill.datasets import {module}")
    lines.append(f">>> cf = {module}.Config({setup.settings}, n_workers=0)")
    lines.append(_USES[public.__name__].format(module=module, **setup._asdict()))
    public.__doc__ = "\n".join(lines)
    return public
