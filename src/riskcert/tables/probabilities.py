"""Matching probability columns to classes, and counting from them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.error_types.labels import (
    Label,
    LabelIndex,
    normalize_label,
    sort_labels,
    validate_labels,
)
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Floats, Integers, to_numpy
from riskcert.tables.column import (
    Column,
    MissingValueError,
    RowLocator,
    check_lengths,
    format_array_index,
    read_column,
)
from riskcert.tables.plausibility import check_no_padding, check_not_class_indices
from riskcert.tables.spelling import resolve_labels
from riskcert.tables.tally import Outcomes, Tally, tally_outcomes

SAMPLE_ROW_COUNT = 1_000
"""How many rows decide the precision of the probabilities, and whether they are class indices."""

_MIN_SUM_TOLERANCE = 0.01  # Enough for half-precision outputs.
_MAX_SUM_TOLERANCE = 0.1
_FLOAT32_ERROR = 1e-7  # of a probability, and of a row's sum


@dataclass(frozen=True)
class ProbabilityColumns:
    """The classes of a matrix of probabilities."""

    labels: tuple[Label, ...]
    labels_inferred: bool
    column_indices: Integers
    """The label index of each column."""
    true_indices: Integers
    """The label index of each row's true class."""

    def encode_argmax(self, argmax: Integers) -> Outcomes:
        """Each row's confusion cell, given the column of its highest probability."""
        size = len(self.labels)
        cells = self.true_indices * size + self.column_indices[argmax]
        return Outcomes((size, size), cells, self.labels, self.labels_inferred)

    def encode_soft(self, values: Floats) -> Outcomes:
        size = len(self.labels)
        mass = np.zeros((len(values), size))
        mass[:, self.column_indices] = values
        return Outcomes((size, size), self.true_indices, self.labels, self.labels_inferred, mass)


def count_probabilities(
    y_true: Any,
    probabilities: Any,
    labels: Iterable[object] | None = None,
    *,
    soft: bool,
    groups: Any = None,
    units: Any = None,
) -> Tally:
    """Sums each row's probabilities if `soft`, or else counts its first most probable class.

    A frame's column names say which class each column is for. An array's columns follow `labels`.
    """
    true = read_column(y_true, "y_true")
    values, names = read_probabilities(probabilities, allow_infinite=not soft)
    check_lengths({true.name: len(true), "probabilities": len(values)})
    columns = match_probability_columns(true, names, values.shape[1], labels)
    if soft:
        return tally_outcomes(columns.encode_soft(normalize_probabilities(values)), groups, units)
    return tally_outcomes(columns.encode_argmax(values.argmax(axis=1)), groups, units)


def read_probabilities(
    probabilities: Any, allow_infinite: bool = False
) -> tuple[Floats, list[Any] | None]:
    """A matrix with one column for each class, and the column names if it is a frame."""
    names = getattr(probabilities, "column_names", getattr(probabilities, "columns", None))
    values = to_numpy(probabilities, "probabilities")
    if values.ndim != 2 or values.shape[1] < 2:
        raise InputError(
            f"Give one column of probabilities for each class, not shape {values.shape}. "
            "For the probability p of one of two classes, give the columns 1 - p and p."
        )
    is_missing = (np.isnan(values) if allow_infinite else ~np.isfinite(values)).any(axis=1)
    if is_missing.any():
        location = format_array_index(int(is_missing.argmax()))
        raise MissingValueError("A column of probabilities", location)
    check_not_class_indices(values[:SAMPLE_ROW_COUNT])
    return values, None if names is None or type(names).__name__ == "RangeIndex" else list(names)


def match_probability_columns(
    true: Column, names: Sequence[Any] | None, width: int, labels: Iterable[object] | None
) -> ProbabilityColumns:
    """The class of each of `width` columns: by `names` or, without them, in label order."""
    declared = None if labels is None else validate_labels(labels)
    if names is None:
        classes = _infer_column_classes(true, width, declared)
    else:
        classes = _parse_column_classes(true, validate_labels(names), declared)
    resolved = sort_labels(classes) if declared is None else declared
    heading = Column("The probability columns' header", [*classes], np.arange(width), true.in_file)
    column_indices, true_indices = resolve_labels([heading, true], resolved)[1]
    return ProbabilityColumns(resolved, labels is None, column_indices, true_indices[true.codes])


def normalize_probabilities(values: Floats, locate: RowLocator = format_array_index) -> Floats:
    """The rows scaled to sum to 1. A row that is not a distribution is refused."""
    is_invalid = find_invalid_rows(values, compute_sum_tolerance(values))
    if is_invalid.any():
        row_index = int(is_invalid.argmax())
        raise build_distribution_error(values[row_index].tolist(), locate(row_index))
    return np.asarray(values / values.sum(axis=1, keepdims=True))


def find_invalid_rows(values: Floats, sum_tolerance: float) -> NDArray[np.bool_]:
    return np.asarray((np.abs(values.sum(axis=1) - 1) > sum_tolerance) | (values < 0).any(axis=1))


def build_distribution_error(row: Sequence[float], location: str) -> InputError:
    return InputError(
        f"Probabilities must be at least 0 and sum to 1, but {location} holds "
        f"{format_values(row)}, which sum to {sum(row):.6g}. "
        "Include every class, and apply softmax to logits."
    )


def compute_sum_tolerance(values: Floats) -> float:
    """How far from 1 a row can sum when each probability is rounded to a few decimals."""
    sample = values[:SAMPLE_ROW_COUNT].clip(0, 1)
    for decimals in range(2, 7):
        if np.allclose(sample, sample.round(decimals), rtol=0, atol=_FLOAT32_ERROR):
            rounding_error = values.shape[1] * 0.5 * 10.0**-decimals
            tolerance = np.clip(rounding_error, _MIN_SUM_TOLERANCE, _MAX_SUM_TOLERANCE)
            return float(tolerance) + _FLOAT32_ERROR
    return _MIN_SUM_TOLERANCE


def resolve_threshold_classes(
    true: Column, labels: Iterable[object] | None, positive: Label | None
) -> tuple[Label, Label]:
    """The classes that a low score and a high score predict."""
    classes = resolve_labels([true], labels)[0]
    if len(classes) == 1 and labels is None:
        classes += _infer_other_class(classes[0], positive)
    if len(classes) != 2:
        raise InputError(
            f"A threshold chooses between two classes, but there are {len(classes):,}: "
            f"{format_values(classes)}. Name both with {true.format_option('labels')} or, for "
            f"more classes, give {'--' * true.in_file}probabilities."
        )
    if positive is None and set(map(normalize_label, classes)) not in ({0, 1}, {-1, 1}):
        raise InputError(
            f"Say which class a high score predicts with {true.format_option('positive')}: "
            f"{format_values(classes)}."
        )
    positive_index = LabelIndex(classes).find(1 if positive is None else positive)
    return classes[1 - positive_index], classes[positive_index]


def _infer_other_class(only_class: Label, positive: Label | None) -> tuple[Label, ...]:
    if positive is not None and normalize_label(positive) != normalize_label(only_class):
        return (positive,)
    others: dict[Label, tuple[Label, ...]] = {"0": ("1",), "1": ("0",), 0: (1,), 1: (0,)}
    return others.get(only_class, ())


def _infer_column_classes(
    true: Column, width: int, declared: tuple[Label, ...] | None
) -> tuple[Label, ...]:
    if declared is not None:
        if len(declared) != width:
            raise InputError(
                f"There are {width:,} columns of probabilities for {len(declared):,} labels. "
                "List one label for each column, in the columns' order."
            )
        return declared
    observed = resolve_labels([true], None)[0]
    check_no_padding(true)
    # scikit-learn orders columns by Python's sort, which puts "10" before "2" and "B" before "a".
    texts = [label for label in observed if isinstance(label, str)]
    if len(observed) == width and texts == sorted(texts):
        return observed
    if 0 in observed and set(observed) <= set(range(width)):
        return tuple(range(width))
    raise InputError(
        f"It is not clear which class each of the {width:,} columns of probabilities is for: "
        f"y_true holds {format_values(observed)}. Give labels= in the columns' order "
        "(model.classes_)."
    )


def _parse_column_classes(
    true: Column, names: tuple[Label, ...], declared: tuple[Label, ...] | None
) -> tuple[Label, ...]:
    """The names, stripped of the shortest common prefix and suffix that leaves class labels."""
    known = resolve_labels([true], declared)[0]
    texts = [str(name) for name in names]
    prefix_length = _measure_common_prefix(texts)
    suffix_length = _measure_common_prefix([text[::-1] for text in texts])
    spellings = {normalize_label(label): label for label in known}
    for end in range(suffix_length + 1):
        for start in range(prefix_length + 1):
            stripped = [text[start : len(text) - end] for text in texts] if start or end else names
            keys = set(map(normalize_label, stripped))
            # The names must be among the declared labels, or else cover the observed ones.
            if declared is not None and keys <= spellings.keys():
                return tuple(stripped)
            if declared is None and keys >= spellings.keys() and len(keys) == len(stripped):
                return tuple(spellings.get(normalize_label(name), name) for name in stripped)
    if declared is None:
        check_no_padding(true)
    raise InputError(
        f"The probability columns {format_values(names)} do not match the classes "
        f"{format_values(known)}. Give one column for each class, named after it: "
        f"{format_value(str(known[0]))} or {format_value(f'p_{known[0]}')}."
    )


def _measure_common_prefix(texts: list[str]) -> int:
    columns = zip(*texts, strict=False)
    return sum(1 for _ in takewhile(lambda characters: len(set(characters)) == 1, columns))
