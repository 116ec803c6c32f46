"""Files that already hold counts: a confusion matrix, or rows of true, predicted and count."""

import re
from dataclasses import replace

import numpy as np

from riskcert.assumptions import Assumption
from riskcert.error_types.labels import Label, validate_labels
from riskcert.errors import InputError, format_values
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.checks import MAX_EXAMPLES
from riskcert.numerics.sparse import SparseCounts
from riskcert.tables.column import Column
from riskcert.tables.grid import DelimitedGrid, Grid
from riskcert.tables.groups import get_group_column, get_group_keys
from riskcert.tables.header import normalize_column_name
from riskcert.tables.outcomes import clean_class_column
from riskcert.tables.plausibility import list_count_columns
from riskcert.tables.selection import Selection, resolve_columns
from riskcert.tables.spelling import resolve_labels
from riskcert.tables.square import (
    MAX_MATRIX_ROWS,
    Layout,
    Matrix,
    find_layout,
    find_only_grid,
    list_matrix_grids,
    read_matrix,
    read_trimmed_rows,
)
from riskcert.tables.table import Table
from riskcert.tables.tally import Tally, encode_pairs, tally_outcomes

ASSUMED_ORIENTATION = Assumption("matrix-orientation")

_TOTAL_NAMES = frozenset({"all", "total", "totals", "sum", "grand_total", "__all__", "support"})
_R_ROW = re.compile(r'"[^"]*"[,;\t ]\d')  # R quotes names, and only names.


def count_matrix(table: Table, selection: Selection) -> tuple[Tally, Selection]:
    """The counts in a file that the user declares to hold counts."""
    names_columns = selection.true or selection.pred or selection.by
    match = None if names_columns else find_only_grid(_list_grids(table), _find_grid_layout)
    if match is None:
        return _count_listed_cells(table, selection)
    return _tally_matrix(*match, selection, table.is_format_1), selection


def count_unambiguous_matrix(table: Table, selection: Selection) -> Tally | None:
    """The counts if the file can only be a matrix: labeled on both sides, or on neither."""
    try:
        short_grids = [grid for grid in _list_grids(table) if len(grid.head) <= 2 * grid.width + 20]
        match = find_only_grid(short_grids, _find_grid_layout)
    except InputError:
        return None
    if match is None or (match[1].row_names is None) != (match[1].column_names is None):
        return None
    tally = _tally_matrix(*match, selection, table.is_format_1)
    could_be_examples = match[1].row_names is None and tally.counts.max() < len(tally.labels)
    return None if could_be_examples else tally


def is_total(name: str, rows: Floats) -> bool:
    """Whether the last of `rows` holds totals. `All` may be a class, whose row is not maximal."""
    is_maximal = len(rows) > 1 and bool((rows[-1] >= rows).all())
    return normalize_column_name(name) in (_TOTAL_NAMES if is_maximal else ("total", "grand_total"))


def _list_grids(table: Table) -> list[Grid]:
    if len(table.sources) > 1 or table.sources[0].format not in ("text", "workbook"):
        return []
    return list_matrix_grids(table.sources[0], table.is_format_1)


def _find_grid_layout(grid: Grid) -> Layout | None:
    return find_layout(read_trimmed_rows(grid, MAX_MATRIX_ROWS))


def _count_listed_cells(table: Table, selection: Selection) -> tuple[Tally, Selection]:
    try:
        count_columns = list_count_columns(table.columns)
    except InputError:
        if not _list_grids(table):
            raise
        count_columns = []  # Text without a header is no list of cells either.
    if len(count_columns) != 1 or selection.rows is not None:
        raise InputError(
            f"{table.name} is not a matrix of counts. Give a square of integers, with or without "
            "the class names along the top and the side, or (without --rows) the columns true, "
            "predicted and count."
        )
    resolved = resolve_columns(table, selection)
    keys = {"true": str(resolved.true), "pred": str(resolved.pred)} | get_group_keys(resolved.by)
    rows = table.aggregate(
        keys=keys, numbers={"n": count_columns[0]}, query=lambda rows: rows, max_rows=None
    )
    repeats = _validate_counts(rows.values["n"], table.name)
    true, predicted = rows.keys["true"], rows.keys["pred"]
    if not table.is_format_1:
        true, predicted = (
            clean_class_column(selection.labels, column) for column in (true, predicted)
        )
    outcomes = encode_pairs(true, predicted, selection.labels, repeats, table.is_format_1)
    return tally_outcomes(outcomes, get_group_column(rows), repeats=repeats), resolved


def _validate_counts(values: Floats, name: str) -> Integers:
    invalid = values[~((values >= 0) & (values == np.floor(values)))]
    if invalid.size:
        raise InputError(
            f"The counts in {name} must be integers of at least 0, not "
            f"{format_values(invalid[:3].tolist())}. Give counts, not rates or weights."
        )
    if not 0 < values.clip(max=MAX_EXAMPLES + 1).sum() <= MAX_EXAMPLES:
        raise InputError(f"The counts in {name} must add up to between 1 and {MAX_EXAMPLES:,}.")
    return values.astype(np.int64)


def _drop_totals(matrix: Matrix, name: str) -> Matrix:
    values, true, predicted = matrix.values.clip(-1e300, 1e300), matrix.true, matrix.predicted
    has_sum_row = len(values) > 1 and np.array_equal(values[-1], values[:-1].sum(axis=0))
    has_sum_column = np.array_equal(values[:, -1], values[:, :-1].sum(axis=1))
    if true and has_sum_row and normalize_column_name(true[-1]) in _TOTAL_NAMES:
        values, true, has_sum_row = values[:-1], true[:-1], False
    if predicted and has_sum_column and normalize_column_name(predicted[-1]) in _TOTAL_NAMES:
        values, predicted, has_sum_column = values[:, :-1], predicted[:-1], False
    has_named_total = any(
        is_total(names[-1], rows)
        for names, rows in ((true, values), (predicted, values.T))
        if names
    )
    if has_named_total or (has_sum_row and has_sum_column and len(values) > 2 and values.any()):
        raise InputError(f"The last row or column of {name} looks like totals. Delete the totals.")
    return replace(matrix, values=values, true=true, predicted=predicted)


def _tally_matrix(grid: Grid, layout: Layout, selection: Selection, is_format_1: bool) -> Tally:
    matrix = _drop_totals(read_matrix(grid, layout, selection.rows), grid.name)
    labels, counts = _align_axes(matrix, grid.name, selection.labels)
    is_assumed = matrix.is_orientation_assumed and not np.array_equal(counts, counts.T)
    if is_assumed and not is_format_1 and _is_written_by_r(grid, layout):
        raise InputError(
            f"{grid.name} has no axis titles and looks like a table from R, where caret and "
            "yardstick put the predictions in the rows. Give --rows true or --rows predicted."
        )
    return Tally(
        labels,
        SparseCounts.from_dense(counts),
        selection.labels is None,
        assumptions=(ASSUMED_ORIENTATION,) * is_assumed,
    )


def _is_written_by_r(grid: Grid, layout: Layout) -> bool:
    if not isinstance(grid, DelimitedGrid) or layout.row_names is None:
        return False
    return bool(_R_ROW.match(grid.read_line(layout.body[0].number)))


def _align_axes(
    matrix: Matrix, name: str, declared: tuple[Label, ...] | None
) -> tuple[tuple[Label, ...], Integers]:
    """The labels, and the counts with both axes in their order."""
    counts = _validate_counts(matrix.values, name)
    if matrix.true is None or matrix.predicted is None:
        if declared is not None and len(declared) != len(counts):
            raise InputError(
                f"The matrix has {len(counts):,} classes, but --labels lists {len(declared):,}. "
                "List one label for each row, in order."
            )
        return declared or validate_labels(range(len(counts))), counts
    axes = [
        Column(f"The {axis} axis", list(validate_labels(names)), np.arange(len(names)), True)
        for axis, names in (("true", matrix.true), ("predicted", matrix.predicted))
    ]
    labels, (rows, columns) = resolve_labels(axes, declared)
    if declared is None and len(rows) == len(columns) < len(labels):
        unmatched = format_values(labels[index] for index in np.setxor1d(rows, columns))
        raise InputError(
            f"Only one side of the matrix in {name} has {unmatched}. Spell the classes alike "
            "along the top and the side, or list them all in --labels."
        )
    if declared is None:  # The file's own order, which an unlabeled cost matrix would follow.
        file_order = dict.fromkeys([*rows, *columns])
        labels, (rows, columns) = resolve_labels(axes, [labels[index] for index in file_order])
    aligned = np.zeros((len(labels), len(labels)), np.int64)
    aligned[np.ix_(rows, columns)] = counts
    return labels, aligned
