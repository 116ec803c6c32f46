"""Counting labels that are held in memory."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from riskcert.error_types.labels import Label
from riskcert.errors import InputError
from riskcert.numerics.arrays import Integers
from riskcert.tables.column import (
    Column,
    as_vector,
    check_lengths,
    find_integer_range,
    read_column,
    suggest_proxy,
)
from riskcert.tables.plausibility import check_no_padding
from riskcert.tables.spelling import resolve_labels
from riskcert.tables.tally import Outcomes, Tally, tally_outcomes, tally_pairs

_CHUNK_SIZE = 1 << 15  # The codes of this many rows fit in the processor's cache.


def count_pairs(
    y_true: Any,
    y_pred: Any,
    labels: Iterable[object] | None = None,
    *,
    groups: Any = None,
    units: Any = None,
) -> Tally:
    """The confusion matrix of two columns of classes, matched by position."""
    with suggest_proxy("y_true", in_file=False):
        if groups is None and units is None:
            true, predicted, repeats = read_pairs(y_true, y_pred)
            return tally_pairs(true, predicted, labels, repeats=repeats)
        true, predicted = read_column(y_true, "y_true"), read_column(y_pred, "y_pred")
    return tally_pairs(true, predicted, labels, groups, units)


def encode_labels(
    columns: Mapping[str, Any], labels: Iterable[object] | None = None
) -> tuple[tuple[Label, ...], list[Integers]]:
    """The labels that the named columns share, and each column as label indices."""
    parsed = [read_column(data, name) for name, data in columns.items()]
    check_lengths({column.name: len(column) for column in parsed})
    resolved, indices = resolve_labels(parsed, labels)
    if labels is None:
        check_no_padding(parsed[0])
    return resolved, [own[column.codes] for own, column in zip(indices, parsed, strict=True)]


def count_types(
    type_indices: Integers, type_count: int, *, groups: Any = None, units: Any = None
) -> Tally:
    """The number of rows of each type, given each row's type as an index below `type_count`."""
    indices = as_vector(type_indices, "The types")
    check_lengths({"the examples": len(indices)})
    if indices.dtype == object:
        indices = np.array(indices.tolist())
    if indices.dtype.kind not in "biu" or indices.min() < 0 or indices.max() >= type_count:
        raise InputError(f"Each row's type must be an integer from 0 to {type_count - 1}.")
    return tally_outcomes(
        Outcomes((type_count,), indices.astype(np.int64, copy=False)), groups, units
    )


def read_pairs(y_true: Any, y_pred: Any) -> tuple[Column, Column, Integers | None]:
    """Both columns. Long columns of small integers reduce to distinct pairs and their counts."""
    repeats = None
    if all(hasattr(data, "__array__") and _has_numeric_dtype(data) for data in (y_true, y_pred)):
        y_true, y_pred = as_vector(y_true, "y_true"), as_vector(y_pred, "y_pred")
        y_true, y_pred, repeats = _count_integer_pairs(y_true, y_pred) or (y_true, y_pred, None)
    return read_column(y_true, "y_true"), read_column(y_pred, "y_pred"), repeats


def _has_numeric_dtype(data: Any) -> bool:
    """False for pandas' text and categories, which are faster to factorize as they are."""
    return getattr(getattr(data, "dtype", None), "kind", "i") in "biuf"


def _count_integer_pairs(true: Any, predicted: Any) -> tuple[Any, Any, Integers] | None:
    if len(true) != len(predicted):
        return None
    true_range, predicted_range = find_integer_range(true), find_integer_range(predicted)
    if true_range is None or predicted_range is None:
        return None
    (rows, min_row, height), (columns, min_column, width) = true_range, predicted_range
    if height * width > len(true) or abs(min_row) > 2**31:
        return None
    counts = np.zeros(height * width, np.int64)
    for start in range(0, len(true), _CHUNK_SIZE):
        cells = np.multiply(rows[start : start + _CHUNK_SIZE], width, dtype=np.int64)
        np.add(cells, columns[start : start + _CHUNK_SIZE], out=cells, dtype=np.int64)
        if min_row or min_column:
            cells -= min_row * width + min_column
        np.add.at(counts, cells, 1)
    observed = np.flatnonzero(counts)
    row_offsets, column_offsets = np.divmod(observed, width)
    return (
        (row_offsets + min_row).astype(true.dtype),
        (column_offsets + min_column).astype(predicted.dtype),
        counts[observed],
    )
