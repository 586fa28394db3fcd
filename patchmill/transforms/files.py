"""Pipelines as TOML or JSON. Loading builds patchmill's own transforms, and runs nothing else."""

import dataclasses
import inspect
import json
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

import patchmill.transforms
from patchmill.transforms.base import Transform, step_name
from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic

PIPELINE_VERSION = 1

_FORMATS: dict[str, Any] = {
    ".toml": (tomllib.loads, tomli_w.dumps),
    ".json": (json.loads, lambda content: json.dumps(content, indent=2) + "\n"),
}
# TOML has no null, so an empty table stands for None.
_NONE: dict[str, Any] = {}


def save_pipeline(transform: Transform, path: str | Path) -> None:
    """Write a pipeline. Foreign steps and functions as arguments are refused."""
    text = _format(Path(path))[1]({"version": PIPELINE_VERSION, **_encode(transform)})
    with atomic(Path(path)) as partial:
        partial.write_text(text, encoding="utf-8")


def load_pipeline(path: str | Path) -> Transform:
    """Read what `save_pipeline` wrote, or what was typed in its form."""
    try:
        content = dict(_format(Path(path))[0](Path(path).read_text(encoding="utf-8-sig")))
        if (version := content.pop("version", PIPELINE_VERSION)) != PIPELINE_VERSION:
            raise ValueError(f"it has version {version}: upgrade patchmill to read it")
        return _decode(content)
    except (OSError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def _format(path: Path) -> Any:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"a pipeline's file ends in .toml or .json, not {path.suffix!r}")
    return _FORMATS[path.suffix.lower()]


def _known(name: Any) -> Any:
    kind = getattr(patchmill.transforms, name) if name in patchmill.transforms.__all__ else None
    is_transform = inspect.isclass(kind) and issubclass(kind, Transform)
    return kind if is_transform and dataclasses.is_dataclass(kind) else None


def _encode(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if not callable(value):
        return _NONE if value is None else value
    if _known(type(value).__name__) is not type(value):
        raise InputError(
            f"{step_name(value)} cannot be saved: files hold only patchmill's transforms"
        )
    return {"type": type(value).__name__} | {k: _encode(v) for k, v in value.settings().items()}


def _decode(content: Any) -> Transform:
    arguments = {name: None if value == _NONE else value for name, value in dict(content).items()}
    name = arguments.pop("type", "Compose")
    if (kind := _known(name)) is None:
        raise ValueError(f"{name!r} is not one of patchmill's transforms")
    if "transforms" in arguments:
        arguments["transforms"] = [_decode(step) for step in arguments["transforms"] or ()]
    transform: Transform = kind(**arguments)
    return transform
