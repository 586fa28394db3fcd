"""The base of every data set's settings."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from patchmill.utils.errors import InputError
from patchmill.utils.settings import explain


class Settings(BaseModel):
    """Immutable settings that are checked when they are built."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, defer_build=True)

    synonyms: ClassVar[dict[str, str]] = {}
    """The setting that each name from another system stands for."""

    def __init__(self, /, **values: Any) -> None:
        values = self.in_own_words(values)
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(explain(error, values) + self._hints(values)) from None

    @classmethod
    def from_toml(cls, path: str | Path, **overrides: Any) -> Self:
        """Read settings from a TOML file."""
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


def refuse_any(faults: Mapping[str, object]) -> None:
    """Raise one error with every message whose condition holds."""
    if found := [message for message, holds in faults.items() if holds]:
        raise ValueError("; ".join(found))
