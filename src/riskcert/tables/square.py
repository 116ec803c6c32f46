"""Finding a matrix of numbers among its titles and labels, with true classes in its rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import TypeVar

import numpy as np

from riskcert.error_types.labels import MAX_CLASSES, normalize_label
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats
from riskcert.tables.axes import collect_orientation_hints, strip_axis_prefix
from riskcert.tables.grid import Grid, Row, split_text
from riskcert.tables.header import build_ambiguous_sheet_error
from riskcert.tables.numbers import is_number, parse_numbers
from riskcert.tables.selection import Orientation
from riskcert.tables.sources import Source
from riskcert.tables.workbook import read_sheets

T = TypeVar("T")

MAX_TITLE_ROWS = 20
MAX_MATRIX_ROWS = MAX_CLASSES + MAX_TITLE_ROWS


@dataclass(frozen=True)
class Layout:
    """A matrix as the file stores it."""

    titles: list[Row]
    corner: str
    row_title: str
    column_names: list[str] | None
    row_names: list[str] | None
    body: list[Row]


@dataclass(frozen=True)
class Matrix:
    """`values` has the true classes in its rows."""

    values: Floats
    true: list[str] | None
    predicted: list[str] | None
    is_orientation_assumed: bool


def list_matrix_grids(source: Source, is_format_1: bool = False) -> list[Grid]:
    """Every sheet of a workbook, or the most likely way to split a text file."""
    if source.format == "workbook":
        return read_sheets(source, preserve_errors=not is_format_1)
    return split_text(source, allow_spaces=True)[:1]


def find_only_grid(grids: list[Grid], parse: Callable[[Grid], T | None]) -> tuple[Grid, T] | None:
    """The one grid for which `parse` has a result, and that result."""
    matches = [(grid, result) for grid in grids if (result := parse(grid)) is not None]
    if len(matches) > 1:
        raise build_ambiguous_sheet_error([grid for grid, _ in matches])
    return next(iter(matches), None)


def read_trimmed_rows(grid: Grid, max_count: int) -> list[Row]:
    """The rows without margins and padding; none if there are more than `max_count`."""
    rows = [
        Row(row.number, [cell.strip() for cell in row.cells[: row.extent]])
        for row in islice(grid.iterate_rows(), max_count + 1)
    ]
    if not 0 < len(rows) <= max_count:
        return []
    margin = min(next(index for index, cell in enumerate(row.cells) if cell) for row in rows)
    return [Row(row.number, row.cells[margin:]) for row in rows]


def parse_cells(grid: Grid, body: Sequence[Row], width: int) -> Floats:
    """The rows' cells as numbers. A missing value is refused."""
    for row in body:
        if len(row.cells) != width:
            raise InputError(
                f"Row {row.number} of {grid.name} should hold {width:,} numbers, not "
                f"{len(row.cells):,}. Give every cell a number, with 0 where there is nothing."
            )

    def locate(index: int) -> str:
        return f"row {body[index // width].number} of {grid.name}"

    numbers = parse_numbers([cell for row in body for cell in row.cells], grid.decimal_mark, locate)
    if np.isnan(numbers).any():
        raise InputError(f"A number is missing in {locate(int(np.isnan(numbers).argmax()))}.")
    return numbers.reshape(len(body), width)


def find_layout(rows: list[Row]) -> Layout | None:
    """Where the labels and the numbers are, or None if the rows are not a matrix."""
    if not 1 < len(rows) <= MAX_MATRIX_ROWS:
        return None
    return _find_labeled_layout(rows) or _find_indented_layout(rows) or _find_partial_layout(rows)


def read_matrix(grid: Grid, layout: Layout, rows: Orientation | None = None) -> Matrix:
    """The matrix, transposed if its titles or `rows` say that the rows are the predictions."""
    row_names, column_names = layout.row_names, layout.column_names
    values = parse_cells(grid, layout.body, len(column_names or layout.body))
    hints = collect_orientation_hints(
        layout.titles, layout.corner, layout.row_title, row_names, column_names
    )
    if rows is not None:
        if hints == {rows != "true"}:
            raise InputError(f"--rows {rows} contradicts the axis titles in {grid.name}. Drop it.")
        hints = {rows == "true"}
    if None in hints or len(hints) > 1:
        raise InputError(
            f"The titles in {grid.name} leave it unclear whether its rows are the true or the "
            "predicted classes. In the corner cell write true\\predicted if the rows are true, "
            "or predicted\\true if they are predicted, and remove any other axis titles. "
            "For a matrix of counts, --rows true or --rows predicted also serves."
        )
    side, top = (
        strip_axis_prefix(names) for names in (row_names or column_names, column_names or row_names)
    )
    if hints == {False}:
        return Matrix(values.T, top, side, False)
    return Matrix(values, side, top, not hints)


def _find_labeled_layout(rows: list[Row]) -> Layout | None:
    """A matrix with labels along the top and down the side."""
    for index, header in enumerate(rows[: min(MAX_TITLE_ROWS, len(rows) - 1)]):
        # pandas puts the name of its index on a row of its own, below the header.
        row_title = rows[index + 1].cells[0] if len(rows[index + 1].cells) == 1 else ""
        body = rows[index + 1 + bool(row_title) :]
        width = max((len(row.cells) for row in body), default=0)
        has_corner = len(header.cells) >= width
        corner, names = (header.cells[0], header.cells[1:]) if has_corner else ("", header.cells)
        numeric_count = sum(any(map(is_number, row.cells[1:2])) for row in body)
        if (
            not (body and names and all(names))
            or is_number(corner)
            or 2 * numeric_count < len(body)
        ):
            continue
        row_names = [row.cells[0] for row in body]
        shared = _normalize_labels(names) & _normalize_labels(row_names)
        if all(row_names) and 2 * len(shared) >= min(len(names), len(body)) and shared:
            if not has_corner and all(map(is_number, names)) and len(names) != len(body):
                continue
            numbers = [Row(row.number, row.cells[1:]) for row in body]
            return Layout(rows[:index], corner, row_title, names, row_names, numbers)
    return None


def _find_indented_layout(rows: list[Row]) -> Layout | None:
    """A labeled matrix whose first column holds only the title of its rows."""
    layout = _find_labeled_layout([Row(row.number, row.cells[1:]) for row in rows if row.cells[1:]])
    if layout is None:
        return None
    first_number = layout.body[0].number
    side_titles = {row.cells[0] for row in rows if row.number >= first_number} - {""}
    if len(side_titles) > 1 or any(map(is_number, side_titles)):
        return None
    header = [layout.corner, *(layout.column_names or ())]
    titles = [row for row in rows if row.number < first_number and row.cells[1:] != header]
    return replace(layout, titles=titles, row_title=next(iter(side_titles), layout.row_title))


def _find_partial_layout(rows: list[Row]) -> Layout | None:
    """A square of numbers with labels on one side only, or on neither."""
    start = next((index for index, row in enumerate(rows) if _holds_numbers(row)), len(rows))
    titles, body = rows[:start], rows[start:]
    if not body or start > MAX_TITLE_ROWS:
        return None
    width, first_cells = max(len(row.cells) for row in body), [row.cells[0] for row in body]
    if len(body) == width - 1 and (_is_range(first_cells) or not any(map(is_number, first_cells))):
        # Below a full row of other names, these are the columns of a list, not classes.
        is_list = not all(first_cells) or any(len(title.cells) >= width for title in titles)
        numbers = [Row(row.number, row.cells[1:]) for row in body]
        return None if is_list else Layout(titles, "", "", None, first_cells, numbers)
    if len(body) == width + 1 and _is_range(body[0].cells):
        return Layout(titles, "", "", body[0].cells, None, body[1:])
    if len(body) != width or not all(map(is_number, filter(None, first_cells))):
        return None
    if titles and len(titles[-1].cells) == width and titles[-1].number + 1 == body[0].number:
        names = titles[-1].cells
        return Layout(titles[:-1], "", "", names, None, body) if all(names) else None
    return Layout(titles, "", "", None, None, body)


def _holds_numbers(row: Row) -> bool:
    return len(row.cells) > 1 and all(is_number(cell) for cell in row.cells[1:4] if cell)


def _is_range(names: list[str]) -> bool:
    return any(names == [str(first + index) for index in range(len(names))] for first in (0, 1))


def _normalize_labels(names: list[str]) -> set[object]:
    return {normalize_label(name) for name in strip_axis_prefix(names) or () if name}
