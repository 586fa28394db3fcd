from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from patchmill.datasets.volumes.table import read_table
from patchmill.readers.tables import to_numbers
from patchmill.utils.errors import InputError


def numbers_of(**columns):
    table = pd.DataFrame(columns, dtype=str)
    return to_numbers(table, [*columns], Path("t.csv")).to_dict("list")


@pytest.mark.parametrize("group_and_mark", [",.", ".,", " ,", "\u202f,", "\u00a0.", "'."])
@given(st.lists(st.integers(-(10**11), 10**11), min_size=1, max_size=4))
def test_numbers_come_back_however_they_are_grouped(group_and_mark, cents):
    marks = str.maketrans(",.", group_and_mark)
    cells = [f"{value / 100:,.2f}".translate(marks) for value in cents]
    assert numbers_of(a=cells)["a"] == [value / 100 for value in cents]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234", "2,5"], [1.234, 2.5]),
        (["1,234", "1,001.75"], [1234, 1001.75]),
        (["1.234", "1.001,75"], [1234, 1001.75]),
        (["-128,699", "-1 227,121"], [-128.699, -1227.121]),
        (["1.234", "1 000"], [1.234, 1000]),
        (["1,00,001.5", "1,2,3", "01.02.2024", "12 34"], [100001.5, np.nan, np.nan, np.nan]),
    ],
)
def test_the_other_cells_say_what_a_mark_means(cells, expected):
    np.testing.assert_array_equal(numbers_of(a=cells)["a"], expected)


def test_a_column_goes_before_its_table():
    assert numbers_of(a=["1,234", "2,5"], b=["1,234", "1,000,000"]) == {
        "a": [1.234, 2.5],
        "b": [1234, 1e6],
    }
    assert numbers_of(a=["5.651"], b=["1.001,75"])["a"] == [5651]
    assert numbers_of(a=["5.651"], code=["10.100.200"])["a"] == [5.651]


@pytest.mark.parametrize("cells", [["1,234", "2.5"], ["1.234", "2,5"], ["1,234", "2,5", "1,000.5"]])
def test_an_open_mark_is_asked_about(cells):
    with pytest.raises(InputError, match=r"row 0: a is 1.234, which may"):
        numbers_of(a=cells)


def table_of(folder, classes):
    path = folder / "t.xlsx"
    book = openpyxl.Workbook()
    for row in [("pid", "class"), *enumerate(classes)]:
        book.active.append(row)
    book.save(path)
    return read_table(path)


@pytest.mark.parametrize(
    "classes",
    [[1, "#DIV/0!"], ["cyst", "#N/A"], ["cyst", "NaN"], [1, "inf"], [1, "unsure", 2], [1, "?"]],
)
def test_a_class_that_is_none_is_refused_by_row(tmp_path, classes):
    with pytest.raises(InputError, match="row 3: class is"):
        table_of(tmp_path, classes)


@pytest.mark.parametrize("other", ["non small", "Non-small.", "nonsmall", "non_small"])
def test_classes_that_differ_by_punctuation_are_asked_about(tmp_path, other):
    with pytest.raises(InputError, match=r"rows 2 and 3: are 'non-small' and .* one class"):
        table_of(tmp_path, ["non-small", other])


@pytest.mark.parametrize(
    "classes", [["HER2", "HER2+", "HER2-"], ["T1-2", "T12"], ["3", "4a"], ["+", "-"], ["<5", ">5"]]
)
def test_signs_and_grades_are_classes(tmp_path, classes):
    assert [*table_of(tmp_path, classes).class_names.values()] == classes
