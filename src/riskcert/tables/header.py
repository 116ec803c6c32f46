"""Finding the header row, which may be below title rows."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import pairwise

from riskcert.errors import InputError, format_values
from riskcert.tables.grid import Grid, Row
from riskcert.tables.numbers import is_number
from riskcert.tables.workbook import Sheet

ExpectedColumns = Sequence[Collection[str]]
"""For each expected column, the names that it may have."""


def normalize_column_name(name: str) -> str:
    """The name without its case and spacing: `True Label` and `true_label` are one name."""
    return re.sub(r"[\s_]+", "_", unicodedata.normalize("NFC", name).casefold().strip())


def normalize_expected_columns(expected_columns: ExpectedColumns) -> list[set[str]]:
    return [{normalize_column_name(name) for name in names} for names in expected_columns]


def find_header(grids: list[Grid], expected_columns: ExpectedColumns) -> tuple[Grid, Row]:
    """The row with the most expected names, or else the first row that spans the table."""
    expected = normalize_expected_columns(expected_columns)
    candidates = [(grid, *_find_best_row(grid, expected)) for grid in grids]
    best_score = max(score for _, _, score in candidates)
    tied = [(grid, row) for grid, row, score in candidates if score == best_score]
    sheets = [grid for grid, _ in tied if isinstance(grid, Sheet) and grid.width > 1]
    if best_score and len(sheets) > 1:
        raise build_ambiguous_sheet_error(sheets)
    _check_no_example_above(*tied[0], set().union(*expected))
    return tied[0]


def build_ambiguous_sheet_error(sheets: Sequence[Grid]) -> InputError:
    titles = format_values(sheet.title for sheet in sheets if isinstance(sheet, Sheet))
    return InputError(
        f"Several sheets of {sheets[0].source.name} could be the table: {titles}. "
        "Hide the others, or save the intended sheet as a separate file."
    )


def check_header_is_present(grid: Grid, header: Row, expected_columns: ExpectedColumns) -> None:
    """Refuses a first row that is an example: using it as the header would drop that example."""
    body = [row.cells for row in grid.head if row.number > header.number]
    is_value = [
        _resembles_column(cell, [cells[index] for cells in body if index < len(cells)])
        for index, cell in enumerate(header.cells)
    ]
    if not expected_columns or 2 * sum(is_value) <= header.extent:
        return
    expected = set().union(*normalize_expected_columns(expected_columns))
    matches = [
        index for index, cell in enumerate(header.cells) if normalize_column_name(cell) in expected
    ]
    numbers = [cell for cell in header.cells if is_number(cell)]
    # Columns may be numbered, or named after years, wavelengths or classes.
    is_plausible = not numbers or (
        _is_increasing(numbers) and all(is_number(header.cells[index]) for index in matches)
    )
    if not matches or (all(is_value[index] for index in matches) and not is_plausible):
        raise InputError(
            f"The header of {grid.name} is missing: row {header.number} looks like an example "
            f"({format_values(header.cells)}). Add a first row that names the columns or, for a "
            "matrix of counts, give --matrix."
        )


def _resembles_column(cell: str, column: list[str]) -> bool:
    if is_number(cell):
        return 2 * sum(map(is_number, column)) > len(column)
    return bool(cell.strip()) and cell in column


def _is_increasing(numbers: list[str]) -> bool:
    texts = [number.strip() for number in numbers]
    return all((len(left), left) < (len(right), right) for left, right in pairwise(texts))


def _check_no_example_above(grid: Grid, header: Row, expected: set[str]) -> None:
    """Sorting a file moves its header down, and the examples above it would be read as titles."""
    indices = [
        index for index, name in enumerate(header.cells) if normalize_column_name(name) in expected
    ]
    if not indices or header is grid.head[0]:
        return
    full_rows = [row for row in grid.head if row.extent >= header.extent and row is not header]
    counts = Counter(cell for row in full_rows for cell in {row.cells[index] for index in indices})
    for row in full_rows:
        cells = [row.cells[index] for index in indices]
        if row.number < header.number and all(cell.strip() and counts[cell] > 1 for cell in cells):
            raise InputError(
                f"Row {row.number} of {grid.name} looks like an example, but the header is below "
                f"it, in row {header.number}. Move the header to the top."
            )


def _find_best_row(grid: Grid, expected: list[set[str]]) -> tuple[Row, int]:
    """The most likely header, and how many expected columns it names."""
    spanning = [row for row in grid.head if row.extent >= min(grid.width, max(2, grid.width - 1))]
    first_full = next(index for index, row in enumerate(spanning) if row.extent >= grid.width)
    # A full row with numbers is an example, below a header whose last column has no name.
    is_example = first_full > 0 and any(map(is_number, spanning[first_full].cells))
    best_row, best_score = spanning[first_full - is_example], (0, True)
    all_names = set().union(*expected)
    for row in grid.head:
        found = {
            key: cell for cell in row.cells if (key := normalize_column_name(cell)) in all_names
        }
        score = sum(not names.isdisjoint(found) for names in expected), row in spanning
        others = [other for other in spanning if other.cells != row.cells]
        is_first = row.number <= spanning[0].number
        if score > best_score and (
            is_first or any(_is_column_name(cell, others) for cell in found.values())
        ):
            best_row, best_score = row, score
        if best_score == (len(expected), True):
            break
    return best_row, best_score[0]


def _is_column_name(cell: str, other_rows: list[Row]) -> bool:
    """False for a value: using an example as the header would drop the examples above it."""
    return not is_number(cell) and not any(cell in row.cells for row in other_rows)
