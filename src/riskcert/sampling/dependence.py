"""Refusing rows that show signs of dependence. docs/independence.md states the rules."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.assumptions import Assumption
from riskcert.errors import DependentRowsError, format_value
from riskcert.numerics.arrays import Floats, Integers
from riskcert.sampling import dependence_columns as rules
from riskcert.sampling import dependence_statistics as statistics
from riskcert.sampling.dependence_columns import ColumnSummary

ASSERTED_INDEPENDENCE = Assumption("asserted-independence")
_BIRTH_WORDS = frozenset({"birth", "birthday", "birthdate", "dateofbirth", "born", "dob"})


def check_training_data(
    features: Mapping[str, Any] | NDArray[Any],
    target: Any,
    *,
    is_classification: bool,
    dates: Mapping[str, Floats] | None = None,
    units: Any = None,
    assume_independent: bool = False,
    command_line: bool = False,
) -> tuple[Assumption, ...]:
    """Refuse repeated identifiers, an autocorrelated target and unexplained copies.

    Args:
        features: One-dimensional columns by name, with NaN, None or "" for a missing value; or a
            numeric array with one example per row, which is checked for copies only.
        target: One class or value per row, or an array with one row per example.
        is_classification: Whether `target` holds classes.
        dates: Date columns as numbers, with NaN where missing. `datetime64` features are added.
        units: Each row's unit. Dependence within a unit is allowed.
        assume_independent: Skip the checks.
        command_line: Whether messages name options instead of keyword arguments.

    Returns:
        The assumptions that the certificate must record.

    Raises:
        DependentRowsError: The rows show signs of dependence.
    """
    if assume_independent:
        return (ASSERTED_INDEPENDENCE,)
    labels, target_codes = _encode_values(target)
    unit_codes = None if units is None else _encode_values(units)[1]
    if isinstance(features, Mapping):
        identifiers = list_identifier_columns(features)
        summaries = [_summarize_column(name, features[name], unit_codes) for name in identifiers]
        check_identifiers(summaries, has_units=units is not None, command_line=command_line)
        columns = _encode_columns(features[name] for name in features if name not in identifiers)
    else:
        # One pass over the array settles the usual case, in which no row repeats.
        has_copies = features.size and _encode_columns([features])
        columns = statistics.hash_array_blocks(features) if has_copies else []
    if columns:
        _check_copies(columns, labels, target_codes, is_classification, unit_codes, command_line)
    # Last, because copies of dated rows look autocorrelated too.
    if isinstance(features, Mapping) and np.ndim(target) == 1:
        series = target_codes if is_classification else np.asarray(target, np.float64)
        all_dates = {**_find_datetime_columns(features), **(dates or {})}
        _check_dates(all_dates, series, is_classification, unit_codes, command_line)
    return ()


def list_identifier_columns(columns: Mapping[str, Any]) -> list[str]:
    """The columns that identify entities, repeating or not. They must not become features."""
    return [
        name
        for name in columns
        if rules.classify_column_name(str(name))
        and rules.is_identifier(_summarize_column(name, columns[name]))
    ]


def check_identifiers(
    columns: Iterable[ColumnSummary], *, has_units: bool, command_line: bool
) -> None:
    """Refuse an identifier whose values repeat across rows or, with units, across units."""
    repeating = [column for column in columns if rules.has_repeated_identifiers(column, has_units)]
    if not repeating:
        return
    column = min(repeating, key=lambda column: column.distinct_count)
    name = format_value(column.name)
    option = f"--unit {shlex.quote(column.name)}" if command_line else f"column {name} as units="
    raise _build_error(
        f"{rules.format_repeats(column, 'units' if has_units else 'rows')} Rows that share an "
        "identifier are usually dependent, which makes the intervals too narrow.",
        f"Give {option} to treat them as one unit.",
        command_line,
    )


def check_folds(columns: Iterable[ColumnSummary], *, command_line: bool) -> None:
    """Refuse predictions that come from several cross-validation folds."""
    for column in filter(rules.is_fold_column, columns):
        raise _build_error(
            f"Column {format_value(column.name)} holds {column.distinct_count:,} cross-validation "
            "folds. Their predictions come from different models, each trained on the other "
            "folds' rows, so they are dependent and describe no single model.",
            "Certify one model on held-out rows, such as the rows of one fold.",
            command_line,
        )


def _check_dates(
    dates: Mapping[str, Floats],
    target: NDArray[Any],
    is_classification: bool,
    units: Integers | None,
    command_line: bool,
) -> None:
    rows = np.arange(len(target)) if units is None else np.unique(units, return_index=True)[1]
    for name, values in dates.items():
        if _BIRTH_WORDS.intersection(rules.split_words(str(name))):
            continue  # An attribute of the example, and not the time of its observation.
        correlation = statistics.find_autocorrelation(
            np.asarray(values, np.float64)[rows], target[rows], is_classification
        )
        if correlation is not None:
            raise _build_error(
                f"The target is autocorrelated along column {format_value(name)}: the lag-1 "
                f"correlation is {correlation:.2f} over {len(rows):,} rows. A random split of a "
                "time series understates the error on later rows.",
                f"Give {'--unit COL' if command_line else 'units='} with periods that are long "
                "enough to be independent of each other.",
                command_line,
            )


def _check_copies(
    columns: list[NDArray[Any]],
    labels: list[Any],
    target: Integers,
    is_classification: bool,
    units: Integers | None,
    command_line: bool,
) -> None:
    if units is not None:
        _, rows = np.unique(statistics.combine_codes([*columns, target, units]), return_index=True)
        columns, target = [codes[rows] for codes in columns], target[rows]
    copies = statistics.find_unexplained_copies(columns, target, is_classification)
    if copies is None:
        return
    scope = (
        "" if copies.class_code is None else f" of class {format_value(labels[copies.class_code])}"
    )
    raise _build_error(
        f"{copies.copy_count:,} of the {copies.row_count:,} rows{scope} "
        f"({copies.copy_count / copies.row_count:.1%}) are exact copies of other rows, which is "
        "more than chance explains. The model would be tested on rows that it was trained on.",
        "Remove the copies and do not oversample, or give "
        f"{'--unit COL' if command_line else 'units='} so that copies share a unit.",
        command_line,
    )


def _build_error(finding: str, remedy: str, command_line: bool) -> DependentRowsError:
    option = "--assume-independent" if command_line else "assume_independent=True"
    return DependentRowsError(
        f"{finding} {remedy} If the rows are independent, give {option}; the certificate "
        "records that as your assertion."
    )


def _find_datetime_columns(columns: Mapping[str, Any]) -> dict[str, Floats]:
    arrays = {name: np.asarray(values) for name, values in columns.items()}
    return {
        name: np.where(np.isnat(array), np.nan, array.astype(np.int64))
        for name, array in arrays.items()
        if array.dtype.kind == "M"
    }


def _summarize_column(name: str, values: Any, units: Integers | None = None) -> ColumnSummary:
    distinct, codes = _encode_values(values)
    if units is not None:
        codes = np.unique(units * len(distinct) + codes) % len(distinct)
    texts = np.array([str(value).strip() for value in distinct], dtype=object)
    is_present = np.array([text.casefold() not in rules.MISSING_VALUES for text in texts], bool)
    counts = np.bincount(codes, minlength=len(distinct))[is_present].astype(np.float64)
    examples = tuple(texts[is_present][: rules.EXAMPLE_COUNT])
    return ColumnSummary(str(name), int(counts.sum()), len(counts), counts @ counts, examples)


def _encode_columns(columns: Iterable[Any]) -> list[NDArray[Any]]:
    """Each column's codes, or none if one column has too few repeats for copies to matter."""
    encoded = []
    for values in columns:
        distinct, codes = _encode_values(values)
        if len(codes) - len(distinct) < statistics.MIN_COPY_COUNT:
            return []
        encoded.append(codes)
    return encoded


def _encode_values(values: Any) -> tuple[list[Any], Integers]:
    """The distinct values, and each row's index among them."""
    array = np.asarray(values)
    if array.ndim > 1:
        array = statistics.hash_array_rows(array)
    if array.dtype.kind == "O":
        indices: dict[str, int] = {}
        codes = [indices.setdefault(str(value), len(indices)) for value in array]
        return list(indices), np.array(codes, np.int64)
    distinct, inverse = np.unique(array, return_inverse=True)
    return distinct.tolist(), inverse
