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

_HEADING = "correct or remove these files"


def list_files(folder: Path, extensions: tuple[str, ...]) -> list[Path]:
    """The files of these kinds in a folder, sorted. All else is passed over."""
    return [path for path in visible_files(folder) if path.suffix.lower() in extensions]


def load_all(
    load: Callable[[Item], Result],
    items: Iterable[Item],
    problems: list[str],
    heading: str = _HEADING,
) -> list[Result]:
    """Load items in threads. One error lists the `problems` so far and each item that fails."""
    results = try_all(load, items, problems)
    refuse(problems, heading)
    return results


def refuse(problems: list[str], heading: str = _HEADING) -> None:
    """Raise one error for all problems, if there are any."""
    if problems:
        raise InputError.listing(heading, sorted(problems))


def try_all(
    load: Callable[[Item], Result], items: Iterable[Item], problems: list[str]
) -> list[Result]:
    """Load items in threads, and add each one that fails to `problems`."""

    def attempt(item: Item) -> Result | None:
        try:
            return load(item)
        except ImportError:
            raise
        except Exception as error:
            problems.append(f"{item}: {describe_failure(error)}")
            return None

    with ThreadPoolExecutor(usable_cpus()) as pool:
        results = list(pool.map(attempt, items))
    return [result for result in results if result is not None]


def describe_failure(error: Exception) -> str:
    """Why a file could not be loaded, in our words or a library's."""
    return str(error) if isinstance(error, InputError) else f"it cannot be read ({error})"
