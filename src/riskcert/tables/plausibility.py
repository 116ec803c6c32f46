"""Refusing input that parses but is probably not what it is taken for."""

import re
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from riskcert.error_types.labels import as_label, normalize_label
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Floats, Integers
from riskcert.tables.column import Column
from riskcert.tables.dataset import Dataset
from riskcert.tables.header import normalize_column_name
from riskcert.tables.spelling import build_overlap_error

COUNT_NAMES = frozenset({"count", "counts", "n", "freq", "frequency"})

_PADDING_LABELS: frozenset[Decimal | str] = frozenset(
    {Decimal(-100), Decimal(-999), Decimal(-9999), "[pad]", "<pad>"}
)
_COUNT = re.compile(r"\s*(\d+|[1-9]\d{0,2}([., ]\d{3})+)([.,]0+)?\s*|\d(\.\d+)?e\+\d+")
_MIN_OVERLAP_ROWS = 20
_MIN_SHARED_FRACTION = 0.2
_SAMPLE_ROW_COUNT = 20_000
_MAX_DIMENSIONS = 12
_MIN_IDENTIFIER_FRACTION = 0.9


def check_no_padding(column: Column, predicted: Column | None = None) -> None:
    """Refuses an undeclared label that conventionally marks rows to ignore.

    -1 and 255 are also ordinary classes. They count as padding only if they are outside the
    range of the other classes and `predicted` never holds them.
    """
    labels = dict(zip(_normalize_labels(column), column.values, strict=True))
    padding = set(_PADDING_LABELS)
    if predicted is not None:
        others = labels.keys() - {-1, 255}
        if len(others) > 1 and all(isinstance(key, Decimal) and 0 <= key < 200 for key in others):
            conventional = {Decimal(255), Decimal(-1)} if len(others) > 2 else {Decimal(255)}
            padding |= conventional - set(_normalize_labels(predicted))
    for key in padding & labels.keys():
        raise InputError(
            f"{column.name} holds {format_value(labels[key])}, which usually marks padding or an "
            "unlabelled row, and would count as a class. Remove those rows or, if it is a class, "
            f"list every class in {column.format_option('labels')}."
        )


def check_label_overlap(true: Column, predicted: Column, repeats: Integers | None) -> None:
    """Refuses columns that share too few labels to use the same classes.

    A constant prediction passes, because it is a common baseline.
    """
    true_keys, predicted_keys = _normalize_labels(true), _normalize_labels(predicted)
    shared = set(true_keys) & set(predicted_keys)
    row_count = len(true) if repeats is None else repeats.sum()
    if (
        set(true_keys) == set(predicted_keys)
        or len(predicted_keys) == 1
        or row_count < _MIN_OVERLAP_ROWS
    ):
        return
    fractions = []
    for column, keys in ((true, true_keys), (predicted, predicted_keys)):
        counts = np.bincount(column.codes, repeats, len(keys))
        fractions.append(float(counts[[key in shared for key in keys]].sum() / row_count))
    is_correctness = (
        set(predicted_keys) == {0, 1} and len(true_keys) - len(shared) > 1 and fractions[0] < 2 / 3
    )
    if is_correctness or min(fractions) < _MIN_SHARED_FRACTION:
        option = "--value" if true.in_file else "certify_mean"
        hint = f"If it says whether each answer is right, use {option}. " * is_correctness
        problem = f"barely share labels: only {min(fractions):.0%} of one occur in the other"
        raise build_overlap_error(problem, true, predicted, hint)


def check_not_class_indices(values: Floats) -> None:
    """Refuses rows of distinct non-negative integers, such as the indices that `topk` returns."""
    is_index = (values >= 0) & (values == np.floor(values))
    if is_index.all() and values.max(initial=0) > 1 and np.diff(np.sort(values)).all():
        raise InputError(
            f"The predictions look like top-{values.shape[1]} class indices, such as "
            f"{format_values(map(int, values[0].clip(max=2**53)))}, and not probabilities. Give "
            "the first column for the top-1 error or, if they are scores, the argmax of each row."
        )


def list_count_columns(columns: Sequence[str]) -> list[str]:
    return [name for name in columns if normalize_column_name(name) in COUNT_NAMES]


def check_no_count_column(dataset: Dataset, keys: Sequence[str], numbers: Sequence[str]) -> None:
    """Refuses a table in which a row may stand for several examples.

    `keys` and `numbers` are the columns in use. Another column is taken for counts if it has such
    a name and such values, and the table has no further column or looks like a GROUP BY result.
    """
    unused = [name for name in dataset.columns if name not in (*keys, *numbers)]
    for name in list_count_columns(unused):
        others = [other for other in unused if other != name]
        if _holds_counts(dataset, name) and (
            not others or (not numbers and _has_distinct_rows(dataset, keys, others))
        ):
            remedies = (
                "give --matrix. If each row is one example, give --no-matrix."
                if dataset.in_file
                else "give the counts to certify_counts. If each row is one example, drop it."
            )
            raise InputError(
                f"If column {format_value(name)} says how many examples each row stands for, "
                f"{remedies}"
            )


def _normalize_labels(column: Column) -> list[Decimal | str]:
    return [normalize_label(as_label(value)) for value in column.values]


def _holds_counts(dataset: Dataset, name: str) -> bool:
    try:
        values = _sample_columns(dataset, [name])[0].values
    except InputError:  # The column holds lists.
        return False
    texts = [str(value) for value in values if value is not None]
    return all(map(_COUNT.fullmatch, texts)) and any(normalize_label(text) != 1 for text in texts)


def _sample_columns(dataset: Dataset, names: Sequence[str]) -> list[Column]:
    aliases = {f"key{index}": name for index, name in enumerate(names)}
    sample = dataset.aggregate(
        keys=aliases, nullable=aliases, query=lambda rows: rows.head(_SAMPLE_ROW_COUNT)
    )
    return [sample.keys[alias] for alias in aliases]


def _has_distinct_rows(dataset: Dataset, keys: Sequence[str], others: Sequence[str]) -> bool:
    """Whether the first rows all differ, even without the `others` that identify a row."""
    try:
        columns = _sample_columns(
            dataset, [*keys, *others] if len(others) <= _MAX_DIMENSIONS else keys
        )
    except InputError:  # A column of lists is no dimension.
        columns = _sample_columns(dataset, keys)
    row_count = len(columns[0])
    dimensions = [
        column.codes
        for index, column in enumerate(columns)
        if index < len(keys) or len(column.values) < _MIN_IDENTIFIER_FRACTION * row_count
    ]
    return len(np.unique(np.column_stack(dimensions), axis=0)) == row_count
