"""Read tables as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from patchmill.utils.errors import InputError, some
from patchmill.utils.tables import unescape

MAX_BYTES = 2**29

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_GROUPED = r"[-+]?[1-9]\d{0,2}%s\d{3}"


def read_user_table(path: Path, key: str, aliases: Mapping[str, str] = {}) -> pd.DataFrame:
    """Read a CSV or Excel file as text, indexed by the row numbers that a spreadsheet shows.

    The header is the first row that names the `key` column. Names are put in lower case with
    underscores, and then replaced by their `aliases`. Empty rows and columns are dropped.
    """
    best: tuple[int, list[str], list[list[str]]] | None = None
    for rows in _candidates(path):
        for number, row in enumerate(rows[:_HEADER_WITHIN]):
            names = [aliases.get(name, name) for name in map(_plain_name, row)]
            if key in names and (best is None or sum(map(bool, names)) > sum(map(bool, best[1]))):
                best = number + 1, names, rows[number + 1 :]
    if best is None:
        raise InputError(f"{path} has no column {key!r}: name the columns in a header row")
    line, names, rows = best
    width = max(map(len, [names, *rows]))
    cells = [row + [""] * (width - len(row)) for row in rows]
    table = pd.DataFrame(cells, range(line + 1, line + 1 + len(rows)), range(width), dtype=str)
    table = table.apply(lambda column: column.str.strip())
    table = table[(table != "").any(axis=1)]
    named = [position for position, name in enumerate(names) if name]
    # pandas saves its index under an empty name, but other nameless cells mean a shifted row.
    strays = table.drop(columns=[0, *named]).ne("").any(axis=1)
    if strays.any():
        raise InputError(
            f"{path}, row {strays.idxmax()}: there are more cells than column names. Name every "
            "column, and quote cells that hold the separator"
        )
    table = table[named].set_axis([names[position] for position in named], axis=1)
    if table.columns.has_duplicates:
        raise InputError(
            f"{path} has the column {some(table.columns[table.columns.duplicated()])} twice"
        )
    # One name typed on two systems can differ in its code points. Keys must match file names.
    for name in {"class", "patient"} & {*table.columns}:
        table[name] = table[name].str.normalize("NFKC")
    return unescape(table)


def to_numbers(table: pd.DataFrame, columns: list[str], path: Path) -> pd.DataFrame:
    """These columns as floats, with NaN for cells that hold no number.

    Decimal commas are understood. A cell such as `1,234` is refused unless the other cells show
    which mark is the decimal one.
    """
    text = table[columns].apply(lambda column: column.str.normalize("NFKC").str.replace("−", "-"))
    cells = text.stack()
    is_decimal, doubtful = {}, {}
    for mark in ",.":
        marked = cells[cells.str.fullmatch(rf"[-+]?\d*{re.escape(mark)}\d+([eE][-+]?\d+)?")]
        doubtful[mark] = marked[marked.str.fullmatch(_GROUPED % re.escape(mark))]
        is_decimal[mark] = len(marked) > len(doubtful[mark])
    for mark in ",.":
        if len(doubtful[mark]) and not is_decimal[mark] and (mark == "," or is_decimal[","]):
            (row, column), value = next(iter(doubtful[mark].items()))
            raise InputError(
                f"{path}, row {row}: {column} is {value}, which may or may not have a thousands "
                "separator. Save numbers with a decimal point and no grouping"
            )
    numbers = text.apply(
        lambda column: pd.to_numeric(column.str.replace(",", "."), errors="coerce")
    )
    return numbers.astype(float)


def is_missing(column: pd.Series) -> pd.Series:
    """Which cells are empty or say so."""
    return column.str.lower().isin(_MISSING)


def _plain_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _candidates(path: Path) -> list[list[list[str]]]:
    """The rows of each sheet, or of the text under each separator."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES // 2**20} MB")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            sheets = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False)
            return [sheet.to_numpy().tolist() for sheet in sheets.values()]
        text = path.read_text(encoding="utf-8-sig")
        head = "\n".join(text.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN])
        separators = [mark for mark in _SEPARATORS if mark in head] or [","]
        return [
            list(csv.reader(io.StringIO(text), delimiter=mark, skipinitialspace=True))
            for mark in separators
        ]
    except UnicodeDecodeError:
        raise InputError(f'{path} is not UTF-8 text: save it as "CSV UTF-8" or .xlsx') from None
    except Exception as error:
        raise InputError(f"{path} cannot be read as a table: {error}") from None
