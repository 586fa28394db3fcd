"""The user's table of scans or of objects."""

import logging
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from patchmill.readers.tables import is_faulty, is_missing, read_user_table, to_numbers
from patchmill.utils.boxes import BOX_COLUMNS
from patchmill.utils.errors import InputError, shortlist
from patchmill.utils.store import layout

SPHERE_COLUMNS = ["coord_x", "coord_y", "coord_z", "diameter_mm"]

_ALIASES = {"seriesuid": "pid", "coordx": "coord_x", "coordy": "coord_y", "coordz": "coord_z"}
_OF_SCANS = ["pid", "patient", "healthy"]
_RESERVED = {"truth", "scan", "voxels", "anchors", "first_anchor", "channels", "checksum", "folder"}
_YES, _NO = {"1", "true", "yes", "y", "x"}, {"", "0", "false", "no", "n"}
# Floats hold every whole number below this.
_EXACT = 2**53
# Signs, and marks within numbers, carry meaning: HER2+ and HER2-, or 1.5 and 15.
_PUNCTUATION = re.compile(r"(?<!\d)(?!-$)[^\w+<>=]|(?!-$)[^\w+<>=](?!\d)|_")

Row = dict[str, Any]


@dataclass
class Table:
    """What a table says about each scan, and about its objects if rows stand for objects."""

    scans: dict[str, Row] = field(default_factory=dict)
    objects: dict[str, list[Row]] | None = None
    class_names: dict[int, str] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)

    @property
    def shape_columns(self) -> list[str] | None:
        """The columns that give objects as boxes or spheres, in place of masks."""
        for columns in (BOX_COLUMNS, SPHERE_COLUMNS):
            if {*columns} <= {*self.columns}:
                return columns
        return None


def read_table(path: Path) -> Table:
    """Read and check a table. Nothing in the result depends on the order of its rows."""
    text = read_user_table(path, "pid", _ALIASES)
    table = Table(columns=text.columns.tolist())
    if taken := {*table.columns} & {*_RESERVED, *layout.SHAPE_COLUMNS, *layout.SPACING_COLUMNS}:
        raise InputError(f"{path}: the store uses the column name {shortlist(taken)}, so rename it")
    for group in (BOX_COLUMNS, SPHERE_COLUMNS[:3]):
        if {*group} & {*table.columns} and not table.shape_columns:
            raise InputError(
                f"{path}: objects need {shortlist(BOX_COLUMNS)}, or {shortlist(SPHERE_COLUMNS)}"
            )
    placing = table.shape_columns or text.columns.intersection(["roi_id"]).tolist()
    values = _typed(text, placing, path)
    if "class" in values:
        _check_class_names(values["class"], path)
        values["class"], table.class_names = _number_classes(values["class"])

    scan_columns = [column for column in values if column in _OF_SCANS or not placing]
    table.objects = {} if placing else None
    for number, cells in values.astype(object).to_dict("index").items():
        row = {column: value for column, value in cells.items() if pd.notna(value)}
        where = f"{path}, row {number}"
        if "pid" not in row:
            raise InputError(f"{where}: pid is empty")
        scan = table.scans.setdefault(row["pid"], {})
        for column in scan_columns:
            if column in row and scan.setdefault(column, row[column]) != row[column]:
                advice = (
                    "Make them agree" if placing else "If rows are objects, add a column roi_id"
                )
                raise InputError(
                    f"{where}: {row['pid']} has the {column} {text[column][number]!r}, but another "
                    f"in an earlier row. {advice}"
                )
        about_object = {column: row[column] for column in row if column not in scan_columns}
        if table.objects is not None and about_object:
            needed = {*placing} | ({"class", "roi_id"} & {*table.columns})
            if empty := [column for column in needed if column not in row]:
                cell = text[min(empty)][number]
                raise InputError(f"{where}: {min(empty)} is {repr(cell) if cell else 'empty'}")
            table.objects.setdefault(row["pid"], []).append(about_object)
    for rows in (table.objects or {}).values():
        rows.sort(key=lambda row: [row.get("roi_id", 0), *map(row.get, placing)])
    return table


def _typed(text: pd.DataFrame, numeric: list[str], path: Path) -> pd.DataFrame:
    """Numbers where a whole column holds them, and NaN for empty cells. Ids stay text."""
    values = text.mask(text == "")
    others = [column for column in text if column not in _OF_SCANS]
    numbers = to_numbers(text, others, path) if others and len(text) else text[[]]
    for column in numbers:
        cells, found = text[column], numbers[column]
        is_text = ~np.isfinite(found) & ~is_missing(cells)
        if column in (*numeric, "roi_id"):
            needs_whole = column in ("roi_id", *BOX_COLUMNS)
            is_unfit = (found % 1 > 0) | (found.abs() >= _EXACT)
            if (wrong := is_text | (needs_whole & is_unfit)).any():
                kind, row = "a whole number" if needs_whole else "a number", wrong.idxmax()
                raise InputError(f"{path}, row {row}: {column} is {cells[row]!r}, not {kind}")
        elif column != "class" and 0 < is_text.sum() <= np.isfinite(found).sum():
            # As a target it will be refused, and then only these cells must be to blame.
            row = is_text.idxmax()
            message = f"{path}, row {row}: {column} is {cells[row]!r}, so that column is text"
            logging.getLogger("patchmill").warning(message)
            is_local = found.notna() & pd.to_numeric(cells, errors="coerce").isna()
            values[column] = values[column].mask(is_local, found.astype(str))
            continue
        elif is_text.any() or cells.str.match(r"0\d").any():
            continue
        is_whole = ((found % 1 == 0) & (found.abs() < _EXACT) | found.isna()).all()
        values[column] = found.astype("Int64" if is_whole else float)
    if "healthy" in text:
        answers = text["healthy"].str.lower()
        if (wrong := ~answers.isin(_YES | _NO)).any():
            raise InputError(f"{path}, row {wrong.idxmax()}: healthy must be yes or no")
        values["healthy"] = answers.isin(_YES)
    return values


def _check_class_names(classes: pd.Series, path: Path) -> None:
    """Refuse cells that would become classes of their own by mistake."""
    if pd.api.types.is_numeric_dtype(classes):
        return
    names = classes.dropna().astype(str)
    is_number = names.str.fullmatch(r"\d+")
    # A few words among numbers are remarks. Grades such as 4a are not.
    is_remark = ~names.str.contains(r"\d") & (is_number.sum() >= len(names) / 2)
    if (wrong := is_faulty(names) | is_remark).any():
        raise InputError(
            f"{path}, row {wrong.idxmax()}: class is {names[wrong.idxmax()]!r}. Give all classes "
            "as numbers, or all as names"
        )
    first_rows: dict[str, int] = {}
    for row, name in names.drop_duplicates().items():
        other = first_rows.setdefault(_PUNCTUATION.sub("", name.casefold()) or name, row)
        if names[other].casefold() != name.casefold():
            raise InputError(
                f"{path}, rows {other} and {row}: are {names[other]!r} and {name!r} one class? "
                "Spell them alike, or let them differ in more than punctuation"
            )


def _number_classes(classes: pd.Series) -> tuple[pd.Series, dict[int, str]]:
    """Whole numbers from 1 stay. Anything else is a name, and names are numbered in order."""
    given = classes.dropna()
    if pd.api.types.is_integer_dtype(classes) and given.between(1, 2**31 - 1).all():
        return classes, {label: f"class {label}" for label in given.unique().tolist()}
    spellings = sorted(given.unique().tolist(), reverse=True)
    names = {str(spelling).casefold(): str(spelling) for spelling in spellings}
    is_text = not pd.api.types.is_numeric_dtype(classes)
    ordered = sorted(names, key=str if is_text else float)
    numbers = {key: number for number, key in enumerate(ordered, start=1)}
    numbered = given.astype(str).str.casefold().map(numbers).reindex(classes.index).astype("Int64")
    return numbered, {number: names[key] for key, number in numbers.items()}
