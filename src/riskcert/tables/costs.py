"""Reading a file of costs."""

import re
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import TypeVar

from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats
from riskcert.output import PathLike
from riskcert.tables.grid import Grid, Row
from riskcert.tables.header import normalize_column_name
from riskcert.tables.numbers import CURRENCY, is_missing_value, is_number
from riskcert.tables.paths import find_sources
from riskcert.tables.selection import PREDICTED_NAMES, TRUE_NAMES, find_conventional_columns
from riskcert.tables.sources import TemporaryWorkspace
from riskcert.tables.square import (
    MAX_TITLE_ROWS,
    Layout,
    find_layout,
    find_only_grid,
    list_matrix_grids,
    parse_cells,
    read_matrix,
    read_trimmed_rows,
)

Key = TypeVar("Key", bound=Hashable)
Costs = dict[tuple[str, str], float] | dict[str, float] | Floats

_COST_NAME = re.compile(r"(?<![a-z])(costs?|loss|penalty|price|value|weight)(?![a-z])", re.I)
MAX_COST_ROWS = 2_000_000


def read_costs(path: PathLike) -> Costs:
    """Costs by (true, predicted), by the name of a type or band, or as a matrix without labels."""
    workspace = TemporaryWorkspace()
    try:
        source, *others = find_sources(path, workspace)
        if others or source.format not in ("text", "workbook"):
            raise InputError(f"Give the costs as one CSV, TSV or xlsx file, which {path} is not.")
        match = find_only_grid(list_matrix_grids(source), _parse_costs)
    finally:
        workspace.close()
    if match is None:
        raise InputError(
            f"Cannot find costs in {source.name}. Give a square matrix with the true classes down "
            "the side and the predicted ones along the top; or the columns true, predicted and "
            f"cost (at most {MAX_COST_ROWS:,} rows); or the columns type and cost."
        )
    return match[1]


def _parse_costs(grid: Grid) -> Costs | None:
    rows = _strip_currency(read_trimmed_rows(grid, MAX_COST_ROWS))
    # From the bottom, because a title can look like a header.
    for index in reversed(range(min(MAX_TITLE_ROWS, len(rows) - 1))):
        columns = _find_list_columns(rows[index].cells, len(rows[-1].cells))
        if columns is not None:
            return _parse_list(grid, rows[index + 1 :], len(rows[index].cells), *columns)
    layout = find_layout(rows)
    if layout is None or _could_be_two_entries(layout):
        return _parse_unnamed_list(grid, rows)
    matrix = read_matrix(grid, _fill_blank_diagonal(layout))
    if matrix.true is None or matrix.predicted is None:
        return matrix.values
    cells = [(true, predicted) for true in matrix.true for predicted in matrix.predicted]
    return _build_cost_mapping(grid, cells, matrix.values)


def _strip_currency(rows: list[Row]) -> list[Row]:
    """Amounts as plain numbers, if they share one currency. The first column holds names."""
    amounts = {cell for row in rows for cell in row.cells} - {row.cells[0] for row in rows}
    stripped = {cell: CURRENCY.sub("", cell, 1) for cell in amounts if CURRENCY.search(cell)}
    stripped = {cell: number for cell, number in stripped.items() if is_number(number)}
    if len({sign.strip() for cell in stripped for sign in CURRENCY.findall(cell)}) != 1:
        return rows
    return [Row(row.number, [stripped.get(cell, cell) for cell in row.cells]) for row in rows]


def _fill_blank_diagonal(layout: Layout) -> Layout:
    """A blank diagonal cell costs 0, as an unlisted correct prediction does in a list."""
    if layout.row_names is None or layout.column_names is None:
        return layout
    column_indices = {name: index for index, name in enumerate(layout.column_names)}
    body = []
    for name, row in zip(layout.row_names, layout.body, strict=True):
        index = column_indices.get(name)
        cell = "".join(row.cells[index:][:1])
        is_in_row = index is not None and index <= len(row.cells)
        is_blank = is_in_row and is_missing_value(cell) and not cell.startswith("#")  # not #N/A
        cells = [*row.cells[:index], "0", *row.cells[index:][1:]] if is_blank else row.cells
        body.append(Row(row.number, cells))
    return replace(layout, body=body)


def _could_be_two_entries(layout: Layout) -> bool:
    return layout.column_names is None and layout.row_names == ["0", "1"]


def _find_list_columns(header: list[str], width: int) -> tuple[list[int], int] | None:
    """The columns of the names and of the cost, if `header` is that of a list of costs."""
    if any(map(is_number, header)):
        return None
    true, predicted = (
        find_conventional_columns(header, TRUE_NAMES),
        find_conventional_columns(header, PREDICTED_NAMES),
    )
    named = {*true, *predicted}
    others = [index for index, name in enumerate(header) if name and name not in named]
    costs = [index for index in others if _COST_NAME.search(header[index])]
    if len(true) == len(predicted) == 1 and len(costs or others) == 1:
        return [header.index(true[0]), header.index(predicted[0])], (costs or others)[0]
    if len(costs) != 1:
        return None
    if width <= len(header) == 2:
        return [1 - costs[0]], costs[0]
    types = [
        index
        for index in others
        if normalize_column_name(header[index]) in ("type", "error_type", "band")
    ]
    return (types, costs[0]) if len(types) == 1 else None


def _parse_unnamed_list(grid: Grid, rows: list[Row]) -> Costs | None:
    """Rows of true, predicted and cost, or of type and cost, in that order."""
    start = next((index for index, row in enumerate(rows) if _ends_in_cost(row)), None)
    if start is None or len(rows[start].cells) > 3:
        return None
    width = len(rows[start].cells)
    # A full row above the list is its header, unless it could be an entry without its cost.
    names = {cell for row in rows[start:] for cell in row.cells[:-1]}
    if any(names.intersection(row.cells) for row in rows[:start]):
        return None
    header = rows[start - 1].cells if start else []
    if len(header) == width == 3 and not _are_true_then_predicted(header):
        raise InputError(
            f"It is not clear which column of {grid.name} is which. "
            "Name the columns true, predicted and cost."
        )
    return _parse_list(grid, rows[start:], width, list(range(width - 1)), width - 1)


def _are_true_then_predicted(header: list[str]) -> bool:
    first, second = header[:1], header[1:2]
    if find_conventional_columns(first, PREDICTED_NAMES) or find_conventional_columns(
        second, TRUE_NAMES
    ):
        return False
    return bool(
        find_conventional_columns(first, TRUE_NAMES)
        or find_conventional_columns(second, PREDICTED_NAMES)
    )


def _ends_in_cost(row: Row) -> bool:
    return len(row.cells) > 1 and (is_number(row.cells[-1]) or is_missing_value(row.cells[-1]))


def _parse_list(grid: Grid, rows: list[Row], width: int, names: list[int], cost: int) -> Costs:
    for row in rows:
        if not max(*names, cost) < len(row.cells) <= width or not all(
            row.cells[index] for index in names
        ):
            raise InputError(
                f"Row {row.number} of {grid.name} has an empty or an extra cell. Give each row "
                f"{'a type' if len(names) == 1 else 'a true class, a predicted class'} and a cost."
            )
    values = parse_cells(grid, [Row(row.number, [row.cells[cost]]) for row in rows], 1)
    if len(names) == 1:
        return _build_cost_mapping(grid, [row.cells[names[0]] for row in rows], values)
    return _build_cost_mapping(
        grid, [(row.cells[names[0]], row.cells[names[1]]) for row in rows], values
    )


def _build_cost_mapping(grid: Grid, keys: Sequence[Key], values: Floats) -> dict[Key, float]:
    costs = dict(zip(keys, values.ravel().tolist(), strict=True))
    if len(costs) < len(keys):
        last = {key: index for index, key in enumerate(keys)}
        duplicate = next(key for index, key in enumerate(keys) if last[key] != index)
        raise InputError(
            f"{grid.name} gives the cost of {format_value(duplicate)} twice. Keep one."
        )
    return costs
