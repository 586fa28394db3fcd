"""Give new data's classes the numbers that they had in training."""

from collections.abc import Mapping

from patchmill.datasets.volumes.table import Table
from patchmill.readers.medical.structures import Classes
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.names import class_key


def renumber_table(table: Table, trained: Mapping[int, str]) -> None:
    """Change the table's classes in place."""
    numbers = _numbers(table.class_names, trained)
    objects = [row for rows in (table.objects or {}).values() for row in rows]
    for row in [*table.scans.values(), *objects]:
        if "class" in row:
            row["class"] = numbers[row["class"]]


def renumbered_classes(classes: Classes, trained: Mapping[int, str]) -> Classes:
    """Structures take the numbers of their names. A label map's values must be right already."""
    ignored = {label: name for label, name in classes.names.items() if name == "ignore"}
    named = {label: name for label, name in classes.names.items() if label not in ignored}
    numbers = _numbers(named, trained)
    if classes.by_structure:
        numbers |= dict.fromkeys(ignored, max(trained) + 1)
        by_structure = {key: numbers[label] for key, label in classes.by_structure.items()}
        names = {numbers[label]: name for label, name in classes.names.items()}
        return Classes(names, by_structure)
    for label, number in numbers.items():
        if label != number:
            raise InputError(
                f"{named[label]!r} is label {label} here, but was {number} in training: number the "
                "masks alike"
            )
    return Classes({**trained, **ignored}, {})


def _numbers(names: Mapping[int, str], trained: Mapping[int, str]) -> dict[int, int]:
    """A class without a name on either side keeps its number."""
    known = {class_key(name): number for number, name in trained.items()}
    numbers = {}
    for label, name in names.items():
        is_unnamed = label in trained and f"class {label}" in (name, trained[label])
        if class_key(name) not in known and not is_unnamed:
            raise InputError(
                f"the training data have no class {name!r}, only {shortlist(trained.values())}: "
                "rename it, or choose the classes with --class"
            )
        numbers[label] = known.get(class_key(name), label)
    return numbers
