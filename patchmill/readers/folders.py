"""Find files, and read many at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from patchmill.utils.errors import InputError
from patchmill.utils.files import visible_files
from patchmill.utils.machine import usable_cpus

Item = TypeVar("Item")
Result = TypeVar("Result")


def list_files(folder: Path, extensions: tuple[str, ...]) -> list[Path]:
    """The files of these kinds in a folder, sorted. All else is passed over."""
    return [path for path in visible_files(folder) if path.suffix.lower() in extensions]


def load_all(
    load: Callable[[Item], Result],
    items: Iterable[Item],
    problems: list[str],
    heading: str = "correct or remove these files",
) -> list[Result]:
    """Load items in threads. One error lists the `problems` so far and each item that fails."""

    def attempt(item: Item) -> Result | None:
        try:
            return load(item)
        except ImportError:
            raise
        except Exception as error:
            reason = error if isinstance(error, InputError) else f"it cannot be read ({error})"
            problems.append(f"{item}: {reason}")
            return None

    with ThreadPoolExecutor(usable_cpus()) as pool:
        results = list(pool.map(attempt, items))
    if problems:
        raise InputError.listing(heading, sorted(problems))
    return [result for result in results if result is not None]
