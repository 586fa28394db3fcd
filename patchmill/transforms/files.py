"""Pipelines as TOML or JSON. Loading builds patchmill's own transforms, and runs nothing else."""

import dataclasses
import functools
import inspect
import json
import tomllib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from patchmill.transforms.base import Transform, step_name
from patchmill.utils.errors import InputError
from patchmill.utils.files import atomic

PIPELINE_VERSION = 1


class _Format(NamedTuple):
    loads: Callable[[str], Any]
    dumps: Callable[[Any], str]


_FORMATS = {
    ".toml": _Format(tomllib.loads, tomli_w.dumps),
    ".json": _Format(json.loads, lambda content: json.dumps(content, indent=2) + "\n"),
}
# TOML has no null, so an empty table stands for None.
_NONE: dict[str, Any] = {}


def save_pipeline(transform: Transform, path: str | Path) -> None:
    """Write a pipeline to a TOML or JSON file, with the arguments that differ from their defaults.

    Parameters
    ----------
    transform
        One of patchmill's transforms, or a `Compose` of them. Third-party steps, subclasses of your
        own and functions as arguments are refused.
    path
        The file, which ends in .toml or .json. An existing one is replaced.

    Examples
    --------
    >>> from patchmill.transforms import GammaTransform
    >>> save_pipeline(GammaTransform(p_per_sample=0.3), "gamma.toml")
    >>> print(Path("gamma.toml").read_text().strip())
    version = 1
    type = "GammaTransform"
    p_per_sample = 0.3
    """
    text = _format(Path(path)).dumps({"version": PIPELINE_VERSION, **_encode(transform)})
    with atomic(Path(path)) as partial:
        partial.write_text(text, encoding="utf-8")


def load_pipeline(path: str | Path) -> Transform:
    """Read a pipeline from a TOML or JSON file. No code in it is run.

    Parameters
    ----------
    path
        A file that `save_pipeline` wrote, or that was typed in its form.

    Examples
    --------
    >>> text = '{"transforms": [{"type": "MirrorTransform", "axes": [0]}]}'
    >>> _ = Path("pipeline.json").write_text(text)
    >>> load_pipeline("pipeline.json").transforms
    [MirrorTransform(axes=(0,))]
    """
    try:
        content = dict(_format(Path(path)).loads(Path(path).read_text(encoding="utf-8-sig")))
        if (version := content.pop("version", PIPELINE_VERSION)) != PIPELINE_VERSION:
            raise ValueError(f"it has version {version}: upgrade patchmill to read it")
        return _decode(content)
    except (OSError, RecursionError, TypeError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def _format(path: Path) -> _Format:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"a pipeline's file ends in .toml or .json, not {path.suffix!r}")
    return _FORMATS[path.suffix.lower()]


@functools.cache
def _own_transforms() -> dict[str, type[Any]]:
    """The package's transforms by name. Importing it has defined them all."""
    return {
        kind.__name__: kind
        for kind in _subclasses(Transform)
        if kind.__module__.startswith("patchmill.transforms.")
        and dataclasses.is_dataclass(kind)
        and not inspect.isabstract(kind)
    }


def _subclasses(base: type[Any]) -> Iterator[type[Any]]:
    for kind in base.__subclasses__():
        yield kind
        yield from _subclasses(kind)


def _encode(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if not callable(value):
        return _NONE if value is None else value
    if _own_transforms().get(type(value).__name__) is not type(value):
        raise InputError(
            f"{step_name(value)} cannot be saved: files hold only patchmill's transforms"
        )
    arguments = {name: _encode(argument) for name, argument in value.settings().items()}
    return {"type": type(value).__name__, **arguments}


def _decode(content: Any) -> Transform:
    arguments = {name: None if value == _NONE else value for name, value in dict(content).items()}
    name = arguments.pop("type", "Compose")
    if (kind := _own_transforms().get(str(name))) is None:
        raise ValueError(f"{name!r} is not one of patchmill's transforms")
    if "transforms" in arguments:
        arguments["transforms"] = [_decode(step) for step in arguments["transforms"] or ()]
    transform: Transform = kind(**arguments)
    return transform
