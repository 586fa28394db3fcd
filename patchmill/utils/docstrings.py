"""Complete what `help()` and the reference show of a class from its fields and its bases."""

import collections.abc
import dataclasses
import inspect
import re
import textwrap
import types
import typing
from abc import ABCMeta
from collections.abc import Mapping
from typing import Any

_ENTRY = re.compile(r"^(\S[^:\n]*).*\n((?:(?: .*)?\n)*)", re.MULTILINE)
_HEADING = r"^\w[\w ]*\n-{3,}\n"


class DocumentedType(ABCMeta):
    """The type of dataclasses whose annotations hold checks, which would bury their signatures.

    The signature keeps names and defaults, and the types move to the Parameters section. An
    argument without an entry there takes that of the nearest base, from its Parameters or its
    Other Parameters.
    """

    @property
    def __doc__(cls) -> str | None:
        return _completed(cls)

    @__doc__.setter
    def __doc__(cls, docstring: str | None) -> None:
        vars(type)["__doc__"].__set__(cls, docstring)

    def __setattr__(cls, name: str, value: Any) -> None:
        if name == "__init__" and inspect.isfunction(value):
            # This is `dataclass` at work. The fields keep their annotations.
            value.__annotations__ = {}
        super().__setattr__(name, value)


def entries(docstring: str | None, heading: str = "Parameters") -> dict[str, str]:
    """The description of each name in a section of a numpydoc docstring."""
    _, section, _ = _partition(docstring, heading)
    found = {}
    for names, body in _ENTRY.findall(section):
        description = textwrap.dedent(body).strip()
        if "," in names and description:
            # Under each of the names alone, it could not be understood.
            description = f"For {names.strip()}:\n{description}"
        for name in names.split(","):
            found[name.strip(" *")] = description
    return found


def with_parameters(
    docstring: str | None, signature: inspect.Signature, descriptions: Mapping[str, str]
) -> str:
    """A docstring whose Parameters give each argument's type, default and description."""
    before, _, after = _partition(docstring, "Parameters")
    lines = ["Parameters", "----------"]
    for name, parameter in signature.parameters.items():
        line = f"{name} : {_type_name(parameter.annotation)}"
        if parameter.default is not parameter.empty:
            line += f", default {parameter.default!r}"
        lines.append(line)
        if descriptions.get(name):
            lines.append(textwrap.indent(descriptions[name], "    "))
    return "\n\n".join([before.strip(), "\n".join(lines), after]).strip()


def _completed(cls: type) -> str | None:
    own: str | None = vars(cls).get("__doc__")
    if not own or not dataclasses.is_dataclass(cls):
        return own
    annotations = {field.name: field.type for field in dataclasses.fields(cls)}
    parameters = inspect.signature(cls).parameters
    if not parameters or not parameters.keys() <= annotations.keys():
        return own
    descriptions: dict[str, str] = {}
    for base in reversed(cls.__mro__):
        docstring = vars(base).get("__doc__")
        descriptions |= entries(docstring, "Other Parameters") | entries(docstring)
    typed = [given.replace(annotation=annotations[name]) for name, given in parameters.items()]
    return with_parameters(own, inspect.Signature(typed), descriptions)


def _partition(docstring: str | None, heading: str) -> tuple[str, str, str]:
    """The text before a section, its body, and the rest. A missing one would come first."""
    text = inspect.cleandoc(docstring or "") + "\n"
    next_section = rf"(?={_HEADING}|\Z)"
    flags = re.MULTILINE | re.DOTALL
    found = re.search(rf"^{heading}\n-+\n(.*?){next_section}", text, flags)
    found = found or re.search(rf"()(?=^>>> |{next_section})", text, flags)
    assert found is not None
    return text[: found.start()], found[1], text[found.end() :]


def _type_name(annotation: Any) -> str:
    """A type as one would write it, without its checks."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _type_name(arguments[0])
    if origin is typing.Literal:
        return " | ".join(map(repr, arguments))
    if origin in (typing.Union, types.UnionType):
        return " | ".join(dict.fromkeys(map(_type_name, arguments)))
    if origin is collections.abc.Callable:
        return "callable"
    if origin is not None:
        return f"{_type_name(origin)}[{', '.join(map(_type_name, arguments))}]"
    if annotation is types.NoneType:
        return "None"
    return "..." if annotation is ... else str(getattr(annotation, "__name__", annotation))
