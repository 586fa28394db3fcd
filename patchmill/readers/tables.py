"""Read tables as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.tables import unescape

MAX_BYTES = 2**29

_SEPARATORS = ",;\t|"
_HEADER_WITHIN = 50
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
# Excel's, in any language, and LibreOffice's.
_ERROR_CELL = r"#[^\W\d][\w/ ]*[!?]|#n/?[avbd]|#{3,}|err:\d+"
_SUMMARY = (
    r"((grand|sub)[ -]?)?totals?|sums?|mean|average|avg|median|sd|st?d\.? ?(dev)?|min(imum)?|"
    r"max(imum)?|count|overall|gesamt\w*|summe|ergebnis|mittel(wert)?|totale|totaal|somm?[ae]|suma|"
    r"moyenne|m[eé]dia|promedio|итого|合计|总计|合計|平均"
)
_STATISTICS = ["sum", "mean", "median", "std", "min", "max", "count"]
# Spreadsheets may save a statistic as they show it, rounded to a whole number.
_ROUNDING = 0.5


def read_user_table(
    path: Path,
    key: str,
    aliases: Mapping[str, str] = {},
    advice: str = "name the columns in a header row",
    keeps_index: bool = False,
) -> pd.DataFrame:
    """Read a CSV or Excel file as text, indexed by the row numbers that a spreadsheet shows.

    The header is the fullest row that names the `key` column. Names are put in lower case with
    underscores, and then replaced by their `aliases`. Empty rows and columns are dropped, and so is
    a first column without a name, unless it `keeps_index`. `advice` is for a file without the key.
    """
    header = _split_header(path, key, aliases)
    if header is None:
        raise InputError(f"{path} has no column {key!r}: {advice}")
    line, names, rows = header
    width = max(map(len, [names, *rows]))
    cells = [row + [""] * (width - len(row)) for row in rows]
    table = pd.DataFrame(cells, range(line + 1, line + 1 + len(rows)), range(width), dtype=str)
    table = table.apply(lambda column: column.str.strip())
    table = table[(table != "").any(axis=1)]
    named = [position for position, name in enumerate(names) if name]
    # pandas saves its index under an empty name, but other nameless cells mean a shifted row.
    is_shifted = table.drop(columns=[0, *named]).ne("").any(axis=1)
    if is_shifted.any():
        raise InputError(
            f"{path}, row {is_shifted.idxmax()}: there are more cells than column names. Name "
            "every column, and quote cells that hold the separator"
        )
    kept = sorted({0, *named}) if keeps_index else named
    table = table[kept].set_axis([names[position] for position in kept], axis=1)
    if table.columns.has_duplicates:
        raise InputError(
            f"{path} has the column {shortlist(table.columns[table.columns.duplicated()])} twice"
        )
    # One name typed on two systems can differ in its code points. Keys must match file names.
    for name in {"class", "patient"} & {*table.columns}:
        table[name] = table[name].str.normalize("NFKC")
    return unescape(table)


def to_numbers(table: pd.DataFrame, columns: list[str], path: Path) -> pd.DataFrame:
    """These columns as floats, with NaN for cells that hold no number.

    `1,001.75`, `1.001,75` and `1 001,75` are understood. A cell such as `1,234` is refused unless
    its column, or else the table, shows what the comma means.
    """
    text = table[columns].apply(lambda column: column.str.normalize("NFKC").str.replace("−", "-"))
    if not any(text[column].str.contains(r"[, '\u2019]|\..*\.").any() for column in columns):
        return text.apply(pd.to_numeric, errors="coerce").astype(float)
    # A mark is surely decimal where only that reading gives a number, and else may group digits.
    parsed = {mark: text.apply(_read_numbers, mark=mark) for mark in ".,"}
    numbers = parsed["."].fillna(parsed[","])
    holds_mark = {mark: text.apply(_contains, mark=mark) & numbers.notna() for mark in ".,"}
    for mark, other in (".,", ",."):
        is_decimal = holds_mark[mark] & parsed[other].isna()
        is_grouping = holds_mark[mark] & parsed[mark].isna()
        is_ambiguous = holds_mark[mark] & ~is_decimal & ~is_grouping
        # Another column's 10.100.200 may be a code, but its 1.001,75 is a number.
        in_table = is_decimal.any(axis=None), (is_grouping & holds_mark[other]).any(axis=None)
        if mark == "." and not (holds_mark[","] & parsed["."].isna()).any(axis=None):
            in_table = True, False
        for column in is_ambiguous.columns[is_ambiguous.any()]:
            in_column = is_decimal[column].any(), is_grouping[column].any()
            marks_decimals, marks_groups = in_column if any(in_column) else in_table
            if marks_decimals == marks_groups:
                row = is_ambiguous[column].idxmax()
                raise InputError(
                    f"{path}, row {row}: {column} is {text[column][row]}, which may or may not "
                    "have a thousands separator. Save numbers with a decimal point and no grouping"
                )
            decimal_mark = mark if marks_decimals else other
            numbers.loc[is_ambiguous[column], column] = parsed[decimal_mark][column]
    return numbers


def without_summaries(text: pd.DataFrame, numbers: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Some columns' `numbers`, less the rows such as "Total" or "Mean" that sum up the others.

    This is for tables without ids, where nothing else gives such rows away. A row that may or may
    not be one is refused.
    """
    is_word = text.apply(_names_a_summary).astype(bool)
    is_named = is_word.any(axis=1)
    entries = numbers[~is_named]
    statistics = entries.where(np.isfinite(entries)).agg(_STATISTICS).fillna(0).to_numpy()
    for row, values in numbers[is_named].iterrows():
        is_statistic = (np.abs(statistics - values.to_numpy()) <= _ROUNDING).all(axis=1).any()
        if not is_statistic and values.notna().all():
            raise InputError(
                f"{path}, row {row}: {text.loc[row, is_word.loc[row].idxmax()]!r} is the name of "
                "a summary, but its numbers do not sum up the other rows. Delete or rename it"
            )
    if len(entries) > 3 and np.allclose(entries.iloc[:-1].sum(), entries.iloc[-1], rtol=1e-4):
        raise InputError(
            f"{path}, row {entries.index[-1]} is the sum of the rows above it: delete it, or move "
            "it up if it is no total"
        )
    return entries


def is_faulty(column: pd.Series) -> pd.Series:
    """Which cells are a spreadsheet's errors, NaN or infinite."""
    return column.str.fullmatch(rf"{_ERROR_CELL}|[-+]?(nan|inf|infinity|∞)", case=False)


def is_missing(column: pd.Series) -> pd.Series:
    """Which cells are empty or say so."""
    return column.str.lower().isin(_MISSING)


def _split_header(
    path: Path, key: str, aliases: Mapping[str, str]
) -> tuple[int, list[str], list[list[str]]] | None:
    """The header's row number, its names, and the rows below it, if there is a header."""
    headers = []
    for rows in _candidates(path):
        for number, row in enumerate(rows[:_HEADER_WITHIN], start=1):
            names = [aliases.get(name, name) for name in map(_plain_name, row)]
            if key in names:
                headers.append((number, names, rows))
    if not headers:
        return None
    number, names, rows = max(headers, key=lambda header: sum(map(bool, header[1])))
    return number, names, rows[number:]


def _names_a_summary(column: pd.Series) -> pd.Series:
    """A word that recurs is a kind of entry, as "max" may be. Only totals come several times."""
    recurs = column.duplicated(keep=False) & ~column.str.contains("total", case=False)
    return column.str.fullmatch(rf"({_SUMMARY})\W*", case=False) & ~recurs


def _contains(column: pd.Series, mark: str) -> pd.Series:
    return column.str.contains(mark, regex=False)


def _read_numbers(column: pd.Series, mark: str) -> pd.Series:
    """The cells that are numbers if `mark` is the decimal mark."""
    separators = ",.".replace(mark, "") + " '\u2019"
    group = f"[{separators}]"
    # India groups by two, but for the last three digits.
    forms = [rf"[1-9]\d{{0,2}}([{s}]\d{{3}})+|[1-9]\d?([{s}]\d\d)+[{s}]\d{{3}}" for s in separators]
    whole = "|".join([r"\d*", *forms])
    is_number = column.str.fullmatch(rf"[-+]?({whole})([{mark}]\d*)?([eE][-+]?\d+)?")
    plain = column.where(is_number).str.replace(group, "", regex=True).str.replace(",", ".")
    return pd.to_numeric(plain, errors="coerce").astype(float)


def _plain_name(cell: str) -> str:
    return re.sub(r"[\s-]+", "_", cell.strip().lower())


def _candidates(path: Path) -> list[list[list[str]]]:
    """The rows of each sheet, or of the text under each separator."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES // 2**20} MB")
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            sheets = pd.read_excel(path, None, header=None, dtype=str, keep_default_na=False)
            # pandas gives NaN for every kind of error cell.
            return [sheet.fillna("#ERROR!").to_numpy().tolist() for sheet in sheets.values()]
        text = path.read_text(encoding="utf-8-sig")
        # One cell can hold a whole mask as run lengths.
        csv.field_size_limit(max(csv.field_size_limit(), len(text)))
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
