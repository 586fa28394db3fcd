"""Patterns such as `{id}/{id}_{channel}.nii.gz`, and the files that they are tried on."""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from patchmill.utils.errors import InputError
from patchmill.utils.files import visible_files
from patchmill.utils.names import common_part

# Matching takes a power of a name's length, with the placeholders in the exponent.
MAX_PLACEHOLDERS = 6

_PLACEHOLDER = re.compile(r"(\{[^{}]*\}|\*+)")
_LONGEST_NAME = 255


def walk(folder: Path, depth: int | None = None, leaves: tuple[str, ...] = ()) -> Iterator[Path]:
    """The visible files and folders down to some depth. Links are followed, but not in circles.

    Folders that end in one of `leaves` are not entered.
    """

    def below(parent: Path, ancestors: list[Path]) -> Iterator[Path]:
        for path in visible_files(parent):
            yield path
            is_leaf = len(ancestors) == depth or path.name.lower().endswith(leaves)
            if not is_leaf and path.is_dir() and path.resolve() not in ancestors:
                yield from below(path, [*ancestors, path.resolve()])

    return below(folder, [folder.resolve()])


class FileTypes(NamedTuple):
    """What counts as an image or a mask."""

    extensions: tuple[str, ...]
    is_image_folder: Callable[[Path], bool] = lambda _: False
    """Whether a path is a folder that holds one image, as a DICOM series is."""

    def stem(self, name: str) -> str | None:
        """A name without its extension, or None if it has none of these."""
        lengths = [len(ending) for ending in self.extensions if name.lower().endswith(ending)]
        return name[: -max(lengths)] if lengths else None

    def list_below(self, root: Path, depth: int, folder_depth: int = 1) -> dict[Path, str]:
        """The images below `root`, each with its path from there, less the extension."""
        found = {}
        for path in walk(root, depth, self.extensions):
            relative = path.relative_to(root)
            if stem := self.stem(relative.as_posix()):
                found[path] = stem
            elif len(relative.parts) == folder_depth and self.is_image_folder(path):
                found[path] = relative.as_posix()
        return found


class Pattern:
    """A relative path with `{id}`, and perhaps `*` and one of `{channel}` and `{class}`.

    A placeholder stands for part of one name, and for the same text wherever it is repeated.

    >>> Pattern("{id}/{id}_{channel}").match("case_1/case_1_t2")
    ('case_1', 't2')
    """

    def __init__(self, text: str, part: str = "channel") -> None:
        self.text = text
        self.depth = text.count("/") + 1
        self._pieces = tuple(_PLACEHOLDER.split(text))
        literals, placeholders = self._pieces[::2], self._pieces[1::2]
        self.literal_length = len("".join(literals))
        allowed = {"{id}", f"{{{part}}}", "*"}
        if {*placeholders} - allowed or {"{", "}"} & {*"".join(literals)}:
            raise InputError(f"the pattern {text} may hold only {{id}}, {{{part}}} and single *")
        if "{id}" not in placeholders:
            raise InputError(f"the pattern {text} needs {{id}} where a case's name stands")
        if len(placeholders) > MAX_PLACEHOLDERS:
            raise InputError(f"the pattern {text} has over {MAX_PLACEHOLDERS} placeholders")
        if not all(literals[1:-1]):
            raise InputError(f"the pattern {text} needs some text between its placeholders")

    def match(self, name: str, known: Collection[str] = ()) -> tuple[str, str] | None:
        """The id in a name, and its channel or class, which may be empty.

        `a_left_lung` fits `{id}_{class}` in two ways. The longest id whose `common_part` is `known`
        is taken, or else the longest of all.
        """
        first = found = _compile(self._pieces, _LONGEST_NAME).fullmatch(name)
        while found and known and common_part(found["id"]) not in known:
            shorter = len(found["id"]) - 1
            found = _compile(self._pieces, shorter).fullmatch(name) if shorter else None
        if best := found or first:
            return best["id"], best.groupdict().get("part", "")
        return None


def split_pattern(path: Path) -> tuple[Path, str | None]:
    """The folder before the first placeholder, and the pattern from there on, if there is one."""
    if "\0" in str(path) or any(len(os.fsencode(name)) > _LONGEST_NAME for name in path.parts):
        raise InputError(f"{str(path)!r:.300} is no path: a name is too long, or holds a null")
    for index, name in enumerate(path.parts):
        if _PLACEHOLDER.search(name) and not Path(*path.parts[: index + 1]).exists():
            return Path(*path.parts[:index]), "/".join(path.parts[index:])
    return path, None


@functools.lru_cache(maxsize=1024)
def _compile(pieces: tuple[str, ...], longest_id: int) -> re.Pattern[str]:
    expression = ""
    for index, piece in enumerate(pieces):
        group = "id" if piece == "{id}" else "part"
        if index % 2 == 0:
            expression += re.escape(piece)
        elif piece == "*":
            expression += "[^/]*"
        elif piece in pieces[:index]:
            expression += f"(?P={group})"
        else:
            longest = longest_id if group == "id" else _LONGEST_NAME
            expression += f"(?P<{group}>[^/]{{1,{longest}}})"
    return re.compile(expression)
