"""CSV files in which text stays text, in pandas and in spreadsheets."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from patchmill.utils.files import atomic

# Spreadsheets run cells that start like a formula, unless an apostrophe comes first.
_FORMULA = r"^('*[=+\-@\t\r])"
_ESCAPED_FORMULA = r"^'('*[=+\-@\t\r])"


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Save a table atomically, without its index."""
    with atomic(path) as partial:
        _replace_in_text(table, _FORMULA, r"'\1").to_csv(partial, index=False, lineterminator="\n")


def read_csv(path: Path, text_columns: Iterable[str]) -> pd.DataFrame:
    """Load what `write_csv` saved. In `text_columns`, `007` stays `007`."""
    table = pd.read_csv(
        path,
        dtype=dict.fromkeys(text_columns, str),
        keep_default_na=False,
        na_values=[""],
    )
    return unescape(table)


def unescape(table: pd.DataFrame) -> pd.DataFrame:
    """Remove the apostrophes that `write_csv` added."""
    return _replace_in_text(table, _ESCAPED_FORMULA, r"\1")


def _replace_in_text(table: pd.DataFrame, pattern: str, replacement: str) -> pd.DataFrame:
    names = table.columns.astype(str).str.replace(pattern, replacement, regex=True)
    return table.replace(pattern, replacement, regex=True).set_axis(names, axis=1)
