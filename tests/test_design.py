"""The rules of the package as a whole."""

import ast
import graphlib
import importlib
import subprocess
import sys
from pathlib import Path

import pytest

import patchmill

PACKAGE = Path(patchmill.__file__).parent
LAYERS = ["utils", "engine", "utils.store", "transforms", "readers", "loaders", "plots"]
LAYERS += ["validation", "datasets", "integrations", "commands", "cli"]
DATA_SETS = ["toy", "volumes", "lidc", "microscopy", "salt", "video", "burst"]


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)


def layer_of(module):
    return "utils.store" if list(module[:2]) == ["utils", "store"] else module[0]


def test_imports_point_one_way():
    edges = {
        (path, layer_of(path.relative_to(PACKAGE).with_suffix("").parts), layer_of(name[1:]))
        for path in PACKAGE.rglob("[!_]*.py")
        for name in imports_of(path)
        if name[0] == "patchmill"
    }
    assert edges
    assert not [edge for edge in edges if LAYERS.index(edge[2]) > LAYERS.index(edge[1])]


def test_no_modules_import_each_other_in_a_circle():
    paths = {
        path.relative_to(PACKAGE.parent).with_suffix("").parts: path
        for path in PACKAGE.rglob("*.py")
    }
    paths = {tuple(p for p in parts if p != "__init__"): path for parts, path in paths.items()}
    graph = {}
    for module, path in paths.items():
        named = (tuple(name) for name in imports_of(path) if name[0] == "patchmill")
        graph[module] = {name if name in paths else name[:-1] for name in named}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(paths)


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("loaders", {"torch", "matplotlib", "ray", "scipy.fft"}),
        ("cli", {"numpy", "pydantic", "numba"}),
    ],
)
def test_imports_stay_light(module, unwanted):
    script = f"import sys, patchmill.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not unwanted & {*loaded}


@pytest.mark.thorough
def test_training_from_a_store_imports_no_reader_of_files(toy_store):
    script = (
        "import sys; from patchmill.datasets import lidc, toy, volumes\n"
        "cf = toy.Config(data_dir=sys.argv[1], n_workers=0, patch_size=(16, 16))\n"
        "next(toy.get_train_generators(cf)['train']); print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, toy_store], text=True).split()
    readers = {"pydicom", "SimpleITK", "nibabel", "nrrd", "tifffile", "imagecodecs", "zarr"}
    assert not (readers | {"matplotlib", "scipy.ndimage", "sklearn"}) & {*loaded}


def test_names_that_load_on_first_use_are_listed_and_others_are_missing():
    volumes = importlib.import_module("patchmill.datasets.volumes")
    assert {*volumes.__all__} <= {*dir(volumes)}
    assert not hasattr(volumes, "preprare")


@pytest.mark.parametrize("name", DATA_SETS)
def test_data_sets_have_the_six_names(name):
    six = {"Config", "Dataset", "BatchGenerator", "PatientBatchIterator"}
    six |= {"get_train_generators", "get_test_generator"}
    assert six <= {*importlib.import_module(f"patchmill.datasets.{name}").__all__}
