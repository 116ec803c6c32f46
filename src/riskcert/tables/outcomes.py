"""A file's true values and predictions, in which every row must count."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np

from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats
from riskcert.tables.column import Column, MissingValueError
from riskcert.tables.spelling import check_class_count
from riskcert.tables.table import Table

_DECIMAL_COMMA = re.compile(r"\s*[-+]?\d+,\d+([eE][-+]?\d+)?\s*")
_NOT_A_CLASS = re.compile(
    r"#(N/A|NAME\?|(DIV/0|VALUE|REF|NUM|NULL|SPILL|CALC)!)|(Grand )?Total:?|TOTAL:?"
)


def clean_class_column(labels: Sequence[Label] | None, column: Column) -> Column:
    """A file's column without a spreadsheet's artifacts. A frame's column is unchanged."""
    check_class_count(column)
    if not column.in_file:
        return column
    for value in column.values:
        if labels is None and _NOT_A_CLASS.fullmatch(value.strip()):
            raise InputError(
                f"{column.name} holds {format_value(value)}, which looks like a spreadsheet's "
                "error or total. Correct it or, if it is a class, list the classes in --labels."
            )
    return column.map_values(_normalize_cell)


def parse_measurements(table: Table, name: str) -> Floats:
    """A column of numbers with no missing value."""
    numbers = table.read_numbers(name)
    is_missing = np.isnan(numbers)
    if is_missing.any():
        location = table.format_row_location(int(is_missing.argmax()))
        raise MissingValueError(f"Column {format_value(name)}", location)
    return numbers


def check_not_empty(table: Table, row_count: int) -> None:
    if not row_count:
        raise InputError(f"{table.name} has a header but no rows. Give a row for each example.")


def _normalize_cell(text: str) -> str:
    if _DECIMAL_COMMA.fullmatch(text):
        return text.replace(",", ".")
    return unicodedata.normalize("NFC", text)
