"""The labels that several columns share, however each column spells them."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from itertools import islice

import numpy as np

from riskcert.error_types.labels import (
    MAX_CLASSES,
    Label,
    LabelIndex,
    as_label,
    normalize_label,
    sort_labels,
    validate_labels,
)
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Integers
from riskcert.tables.column import Column

# Text such as 1.1 and 1.2 can name classes, if there are few and the columns agree on them.
_MAX_DECIMAL_CODES = 30

Spellings = dict[Decimal | str, Label]
"""Labels by their normal form."""


class MeasurementError(InputError):
    """Numbers where classes are expected. Its arguments are the finding and the remedies."""

    def __str__(self) -> str:
        return " ".join(self.args)


def resolve_labels(
    columns: Sequence[Column], labels: Iterable[object] | None
) -> tuple[tuple[Label, ...], list[Integers]]:
    """The labels, and for each column the label index of each of its distinct values."""
    for column in columns:
        check_class_count(column)
    if labels is not None:
        declared = LabelIndex(validate_labels(labels))
        return declared.labels, [_find_declared_indices(column, declared) for column in columns]
    spellings = [collect_spellings(column) for column in columns]
    _check_not_measurements(columns, spellings)
    _check_not_disjoint(columns, spellings)
    chosen: Spellings = {}
    for column, own in zip(columns, spellings, strict=True):
        for normalized, value in own.items():
            chosen.setdefault(normalized, str(value).strip() if column.in_file else value)
    if len(chosen) > MAX_CLASSES:
        names = " and ".join(column.name for column in columns)
        raise _build_class_count_error(names, chosen.values())
    ordered = sort_labels(chosen.values())
    indices = {normalize_label(label): index for index, label in enumerate(ordered)}
    return ordered, [np.array([indices[key] for key in own], np.int64) for own in spellings]


def check_class_count(column: Column) -> None:
    if len(column.values) > MAX_CLASSES:
        fraction = _find_fraction(column.values[:MAX_CLASSES])
        if fraction is not None:
            raise _build_measurement_error(column, fraction)
        raise _build_class_count_error(column.name, column.values)


def collect_spellings(column: Column, is_declarable: bool = True) -> Spellings:
    """Refuses two spellings of a label in one column, because they may be two classes."""
    spellings: Spellings = {}
    for value in _list_labels(column):
        normalized = normalize_label(value)
        if normalized in spellings:
            raise _build_spelling_error(column, spellings[normalized], value, is_declarable)
        spellings[normalized] = value
    return spellings


def _list_labels(column: Column) -> list[Label]:
    try:
        return [as_label(value) for value in column.values]
    except InputError as error:
        raise InputError(f"{column.name}: {error}") from error


def _find_declared_indices(column: Column, declared: LabelIndex) -> Integers:
    seen: dict[int, Label] = {}
    for value in _list_labels(column):
        try:
            index = declared.find(value)
        except InputError as error:
            if _find_fraction([value]) is not None and _find_fraction(declared.labels) is None:
                raise _build_measurement_error(column, value) from error
            raise InputError(
                f"{column.name} holds {format_value(value)}. {error} Correct it, or list every "
                f"class in {column.format_option('labels')}; no row is dropped."
            ) from error
        if index in seen:
            raise _build_spelling_error(column, seen[index], value, is_declarable=True)
        seen[index] = value
    return np.array(list(seen), np.int64)


def _is_fraction(normalized: Decimal | str) -> bool:
    return isinstance(normalized, Decimal) and normalized != normalized.to_integral_value()


def _find_fraction(values: Iterable[object]) -> Label | None:
    candidates = (value for value in values if isinstance(value, str | float))
    return next((value for value in candidates if _is_fraction(normalize_label(value))), None)


def _check_not_measurements(columns: Sequence[Column], spellings: list[Spellings]) -> None:
    fractions = [set(filter(_is_fraction, own)) for own in spellings]
    union, intersection = set().union(*fractions), fractions[0].intersection(*fractions)
    are_codes = len(columns) > 1 and len(union) <= min(2 * len(intersection), _MAX_DECIMAL_CODES)
    for column, own, own_fractions in reversed([*zip(columns, spellings, fractions, strict=True)]):
        if not own_fractions:
            continue
        example = own[min(own_fractions)]
        is_mostly_numeric = 2 * sum(isinstance(key, Decimal) for key in own) > len(own)
        if isinstance(example, float) or (is_mostly_numeric and not are_codes):
            raise _build_measurement_error(column, example)


def _check_not_disjoint(columns: Sequence[Column], spellings: list[Spellings]) -> None:
    for column, own in zip(columns[1:], spellings[1:], strict=True):
        if own.keys().isdisjoint(spellings[0]):
            raise build_overlap_error("share no label", columns[0], column)


def build_overlap_error(
    problem: str, true: Column, predicted: Column, hint: str = ""
) -> InputError:
    return InputError(
        f"The two columns {problem}. {true.name} holds {format_values(sort_labels(true.values))}. "
        f"{predicted.name} holds {format_values(sort_labels(predicted.values))}. {hint}Name the "
        "classes in the same way in both or, if these predictions really are wrong, list the "
        f"classes in {true.format_option('labels')}."
    )


def _build_spelling_error(
    column: Column, first: Label, second: Label, is_declarable: bool
) -> InputError:
    remedy = f", or list both in {column.format_option('labels')} if they are different classes"
    return InputError(
        f"{column.name} holds both {format_value(first)} and {format_value(second)}, and merging "
        f"them could hide errors. Spell them in one way{remedy if is_declarable else ''}."
    )


def _build_measurement_error(column: Column, example: Label) -> InputError:
    remedies = (
        "For a score, give --threshold and --positive; for one probability column per class, "
        "--probabilities; for regression, --bands."
        if column.in_file
        else "For a score, apply a threshold (score >= 0.5); for probability columns, take the "
        "argmax of each row; for regression, give bands as types=."
    )
    return MeasurementError(
        f"{column.name} holds probabilities or measurements, such as {format_value(example)}, "
        "where classes are expected.",
        remedies,
        f"If these are classes, list them in {column.format_option('labels')}.",
    )


def _build_class_count_error(name: str, values: Iterable[object]) -> InputError:
    return InputError(
        f"{name}: more than {MAX_CLASSES:,} different values, which is the limit on classes "
        f"(such as {format_values(islice(values, 3))}). Is this an ID or a measurement? "
        "Choose the column of classes."
    )
