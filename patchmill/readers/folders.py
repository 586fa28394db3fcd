"""Find files, pair them, and read many at once."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from patchmill.utils.errors import InputError
from patchmill.utils.files import visible_files
from patchmill.utils.machine import usable_cpus
from patchmill.utils.names import common_part, is_mask_name

Item = TypeVar("Item")
Result = TypeVar("Result")


def list_files(folder: Path, extensions: tuple[str, ...]) -> list[Path]:
    """The files of these kinds in a folder, sorted. All else is passed over."""
    return [path for path in visible_files(folder) if path.suffix.lower() in extensions]


def pair_files(images: list[Path], masks: list[Path], problems: list[str]) -> dict[Path, Path]:
    """Each image's mask. Where both lie in one folder, the masks' names must say so."""
    if images == masks:
        masks = [path for path in masks if is_mask_name(path.stem)]
        images = sorted({*images} - {*masks})
    is_exact = {path.stem for path in images} & {path.stem for path in masks}
    sides: list[dict[str, Path]] = [{}, {}]
    for found, paths in zip(sides, (images, masks), strict=True):
        for path in paths:
            other = found.setdefault(
                path.stem if path.stem in is_exact else common_part(path.stem), path
            )
            if other != path:
                problems.append(f"{path} and {other.name} have the same name: keep one")
    for found, others, partner in zip(sides, sides[::-1], ("mask or target", "image"), strict=True):
        problems += [f"{path} has no {partner}" for key, path in found.items() if key not in others]
    return {path: sides[1][key] for key, path in sides[0].items() if key in sides[1]}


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
