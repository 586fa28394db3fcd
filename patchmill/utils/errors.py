"""Errors that users can put right."""

import importlib
from collections.abc import Collection
from types import ModuleType


class InputError(ValueError):
    """A file or setting cannot be used. The message says which, why, and what to do."""

    @classmethod
    def listing(cls, heading: str, problems: list[str]) -> "InputError":
        """One error for many problems."""
        return cls("\n  ".join([f"{heading}:", *problems]))


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import a module that needs one of the package's extras."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f'{error.name} is not installed: run pip install ".[{extra}]" in patchmill\'s folder'
        ) from None


def shortlist(names: Collection[object], most: int = 10) -> str:
    """List names for a message."""
    shown = ", ".join(sorted(map(str, names))[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def counted(count: int, noun: str) -> str:
    """`1 scan`, or `3 scans`."""
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"
