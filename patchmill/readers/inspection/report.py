"""What an inspection found, and its text."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import numpy as np
from tqdm import tqdm

from patchmill.readers.folders import describe_failure
from patchmill.utils.errors import counted
from patchmill.utils.machine import usable_cpus
from patchmill.utils.types import Array

Item = TypeVar("Item")

# A large CT takes about a gigabyte.
_MOST_THREADS = 4
# Values without a name may be thousands of ids of objects.
_MOST_VALUES = 30
_MOST_SKIPPED = 30


@dataclass
class Findings:
    """What was read of one case."""

    rows: list[dict[str, str]] = field(default_factory=list)
    """One for each channel or image."""
    voxels: Counter[int] = field(default_factory=Counter)
    """For each value in its mask."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    skipped: dict[Path, str] = field(default_factory=dict)


@dataclass
class Report:
    """The cases of a source by their ids, and what concerns all of them."""

    heading: list[str]
    root: Path
    cases: dict[str, Findings]
    class_names: Mapping[int, str] = field(default_factory=dict)
    skipped: dict[Path, str] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)

    def __str__(self) -> str:
        cases = self.cases.items()
        rows = [{"id": name} | row for name, case in cases for row in case.rows]
        skipped = dict(self.skipped)
        for _, case in cases:
            skipped |= case.skipped
        reasons = [f"{relative(path, self.root)}: {why}" for path, why in sorted(skipped.items())]
        if len(reasons) > _MOST_SKIPPED:
            reasons[_MOST_SKIPPED:] = [f"and {len(reasons) - _MOST_SKIPPED} more"]
        problems = [f"{name}: {text}" for name, case in cases for text in case.problems]
        sections = {
            "Cases": _table(rows),
            "Classes": self._classes(),
            "Notes": [f"{name}: {note}" for name, case in cases for note in case.notes],
            "Skipped": reasons,
            "Problems": sorted([*self.problems, *problems]) or ["none"],
        }
        blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
        return "\n\n".join(["\n".join(self.heading), *blocks])

    def _classes(self) -> list[str]:
        voxels, holders = Counter[int](), Counter[int]()
        for case in self.cases.values():
            voxels.update(case.voxels)
            holders.update(case.voxels.keys())
        if len(voxels) > _MOST_VALUES and not self.class_names:
            most = max(len(case.voxels) for case in self.cases.values())
            return [
                f"{len(voxels)} values from {min(voxels)} to {max(voxels)}, up to {most} a mask"
            ]
        return _table(
            {
                "value": str(value),
                "name": self.class_names.get(value, ""),
                "cases": str(holders[value]),
                "voxels": f"{voxels[value]:,}",
            }
            for value in sorted({*voxels, *self.class_names})
        )


def read_all(
    read: Callable[[Item, Findings], None], items: Mapping[str, Item], limit: int | None
) -> dict[str, Findings]:
    """Fill in the findings of the first `limit` cases. What fails becomes a problem of its case."""

    def attempt(name: str) -> Findings:
        findings = Findings()
        try:
            read(items[name], findings)
        except ImportError:
            raise
        except Exception as error:
            findings.problems.append(describe_failure(error))
        return findings

    names = [*items][:limit]
    with ThreadPoolExecutor(min(usable_cpus(), _MOST_THREADS)) as pool:
        results = tqdm(pool.map(attempt, names), "reading", len(names), False, disable=None)
        return dict(zip(names, results, strict=True))


def value_range(blocks: Iterable[Array], findings: Findings) -> str:
    """The lowest and the highest value. Those that are not finite are a problem."""
    low, high, unfit = np.inf, -np.inf, 0
    for block in blocks:
        finite = block[np.isfinite(block)] if block.dtype.kind == "f" else block
        unfit += block.size - finite.size
        if finite.size:
            low, high = min(low, float(finite.min())), max(high, float(finite.max()))
    if unfit:
        findings.problems.append(f"{unfit:,} of its values are NaN or infinite: replace them")
    return f"{low:.6g} to {high:.6g}" if low <= high else "none"


def count_labels(blocks: Iterable[Array]) -> Counter[int]:
    """The voxels of each value but 0."""
    voxels = Counter[int]()
    for block in blocks:
        values, counts = np.unique(block[block != 0], return_counts=True)
        voxels.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    return voxels


def tally(count: int, noun: str, limit: int | None) -> str:
    """`3 scans`, and how many of them are read if not all."""
    text = counted(count, noun)
    return f"{text}, of which {limit} are read" if limit and limit < count else text


def sides(sizes: Sequence[float]) -> str:
    """A shape or a spacing."""
    return "×".join(str(size) if isinstance(size, int) else f"{size:.4g}" for size in sizes)


def relative(path: Path, root: Path) -> str:
    """A path as short as is clear."""
    return str(path.relative_to(root) if root in path.parents else path)


def _table(rows: Iterable[dict[str, str]]) -> list[str]:
    """Aligned lines, without the columns that are empty."""
    rows = list(rows)
    if not rows:
        return []
    names = dict.fromkeys(name for row in rows for name in row)
    columns = [name for name in names if any(row.get(name) for row in rows)]
    lines = [columns]
    lines += [[row.get(name, "") for name in columns] for row in rows]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in lines]
