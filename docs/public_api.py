"""Which names are public, and the pages of the reference that show them."""

import importlib
import inspect
from pathlib import Path
from types import ModuleType

DATA_SETS = ["volumes", "arrays", "lidc", "microscopy", "salt", "video", "burst", "toy"]
MODULES = [
    "transforms",
    "transforms.recipes",
    "loaders",
    "loaders.pytorch",
    *(f"datasets.{name}" for name in DATA_SETS),
    "datasets.detection",
    "validation",
    "plots",
    "integrations.lightning",
    "integrations.nnunet",
    "engine",
    "utils.store",
    "utils.boxes",
    "utils.label_scheme",
]
INTRODUCTION = """These pages show what `help()` does. The examples assume `import numpy as np`.

A range is a pair `(low, high)`, and camera transforms also take one value for it. A setting whose
default is `DERIVED` gets it from other settings, the data or the machine.
"""


def public_names(module: ModuleType) -> dict[str, object]:
    """The classes and functions in a module's `__all__`, or else all that it defines."""
    members = {name: getattr(module, name) for name in getattr(module, "__all__", vars(module))}
    members = {
        name: member
        for name, member in members.items()
        if inspect.isclass(member) or inspect.isfunction(member)
    }
    if hasattr(module, "__all__"):
        return members
    return {
        name: member
        for name, member in members.items()
        if member.__module__ == module.__name__ and not name.startswith("_")
    }


def write_pages(folder: Path) -> None:
    """Write a page for each module. A name that several export is shown on the first one's."""
    folder.mkdir(exist_ok=True)
    homes: dict[object, str] = {}
    for name in MODULES:
        module = importlib.import_module(f"patchmill.{name}")
        title = module.__name__
        summary, details = [], []
        for public, member in public_names(module).items():
            if member in homes:
                details.append(f".. data:: {public}\n\n   The same as :obj:`{homes[member]}`.\n")
            else:
                homes[member] = f"{title}.{public}"
                directive = "autoclass" if inspect.isclass(member) else "autofunction"
                details.append(f".. {directive}:: {public}\n")
            summary.append(f"   {public}")
        lines = [name, "=" * len(name), "", f".. automodule:: {title}", "   :no-members:", ""]
        lines += [".. autosummary::", "   :nosignatures:", "", *summary, "", *details]
        (folder / f"{name}.rst").write_text("\n".join(lines), encoding="utf-8")
    index = ["Reference", "=========", "", INTRODUCTION, ".. toctree::", "   :maxdepth: 1", ""]
    index += [f"   {name}" for name in MODULES]
    (folder / "index.rst").write_text("\n".join(index) + "\n", encoding="utf-8")
