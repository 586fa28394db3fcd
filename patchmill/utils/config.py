"""The base of every data set's settings."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from patchmill.utils.errors import InputError
from patchmill.utils.settings import explain


class Settings(BaseModel):
    """Immutable settings that are checked when they are built."""

    model_config = ConfigDict(frozen=True, extra="forbid", validate_default=True, defer_build=True)

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**values)
        except ValidationError as error:
            raise InputError(explain(error, values)) from None

    @classmethod
    def from_toml(cls, path: str | Path, **overrides: Any) -> Self:
        """Read settings from a TOML file."""
        try:
            values = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            return cls(**(values | overrides))
        except (OSError, ValueError) as error:
            raise InputError(f"{path}: {error}") from None

    def replace(self, **changes: Any) -> Self:
        """A checked copy with some settings changed. Defaults are derived anew."""
        return type(self)(
            **({name: getattr(self, name) for name in self.model_fields_set} | changes)
        )


def refuse_any(faults: Mapping[str, object]) -> None:
    """Raise one error with every message whose condition holds."""
    if found := [message for message, holds in faults.items() if holds]:
        raise ValueError("; ".join(found))
