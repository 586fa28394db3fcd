"""The base of every data set's settings."""

import difflib
import inspect
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo

from patchmill.utils.docstrings import with_parameters
from patchmill.utils.errors import InputError
from patchmill.utils.settings import explain


class Settings(BaseModel):
    """Immutable settings that are checked when they are built.

    The string under a field describes it in `help()`. A subclass that only changes a default need
    not repeat that string. The docstring of a default's factory is added to it.
    """

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        validate_default=True,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    synonyms: ClassVar[dict[str, str]] = {}
    """The setting that each name from another system stands for."""

    def __init__(self, /, **values: Any) -> None:
        values = self.in_own_words(values)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(explain(error, values) + self._hints(values)) from None

    @classmethod
    def __pydantic_init_subclass__(cls, **options: Any) -> None:
        descriptions = {}
        for base in reversed(cls.__mro__):
            for name, field in vars(base).get("__pydantic_fields__", {}).items():
                if field.description:
                    descriptions[name] = field.description
        typed = []
        for name, field in cls.model_fields.items():
            field.description = descriptions.get(name)
            if inspect.isfunction(field.default_factory) and field.default_factory.__doc__:
                rule = inspect.cleandoc(field.default_factory.__doc__)
                descriptions[name] = f"{field.description}\n{rule}"
            typed.append(_parameter(name, field).replace(annotation=field.annotation))
        cls.__doc__ = with_parameters(cls.__doc__, inspect.Signature(typed), descriptions)
        cls.__pydantic_on_complete__()

    @classmethod
    def __pydantic_on_complete__(cls) -> None:
        # On first use, pydantic writes a signature that spells out every check.
        parameters = [_parameter(name, field) for name, field in cls.model_fields.items()]
        cls.__signature__ = inspect.Signature(parameters)

    @classmethod
    def from_toml(cls, path: str | Path, **overrides: Any) -> Self:
        """Read settings from a TOML file. Keyword arguments take the place of the file's."""
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            return cls(**cls.in_own_words(values) | cls.in_own_words(overrides))
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: {error}") from None

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some settings changed. Defaults are derived anew."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | self.in_own_words(changes))

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            if name in self.synonyms:
                return getattr(self, self.synonyms[name])
            return super().__getattr__(name)

    @classmethod
    def _hints(cls, values: dict[str, Any]) -> str:
        unknown = sorted(values.keys() - cls.model_fields.keys())
        similar = (difflib.get_close_matches(name, cls.model_fields, 1, 0.8) for name in unknown)
        return "".join(f". Did you mean {names[0]}?" for names in similar if names)

    @classmethod
    def in_own_words(cls, values: dict[str, Any]) -> dict[str, Any]:
        """A copy of some settings, without synonyms."""
        for synonym, name in cls.synonyms.items():
            if synonym in values and name in values and values[synonym] != values[name]:
                raise InputError(f"{synonym} is another name for {name}: give one of them")
        return {cls.synonyms.get(name, name): value for name, value in values.items()}


class _Derived:
    """In a signature, a default that depends on other settings or on the machine."""

    def __repr__(self) -> str:
        return "DERIVED"


def _parameter(name: str, field: FieldInfo) -> inspect.Parameter:
    parameter = inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY)
    if field.is_required():
        return parameter
    if field.default_factory is None or isinstance(field.default_factory, type):
        return parameter.replace(default=field.get_default(call_default_factory=True))
    return parameter.replace(default=_Derived())


def refuse_any(faults: Mapping[str, object]) -> None:
    """Raise one error with every message whose condition holds."""
    if found := [message for message, holds in faults.items() if holds]:
        raise ValueError("; ".join(found))
