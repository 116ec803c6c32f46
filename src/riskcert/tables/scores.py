"""Rows with a score: of one of two classes, or the confidence of a prediction."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.scores import PatternStatistics
from riskcert.error_types.labels import Label, sort_labels, validate_labels
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Integers, to_numpy
from riskcert.numerics.histogram import count_rows
from riskcert.output import PathLike
from riskcert.tables.column import (
    Column,
    MissingValueError,
    as_array,
    check_lengths,
    format_array_index,
    read_column,
)
from riskcert.tables.dataset import Dataset
from riskcert.tables.dependence import check_independence
from riskcert.tables.groups import get_group_column, get_group_keys, index_groups, read_groups
from riskcert.tables.joining import open_selected_table
from riskcert.tables.outcomes import clean_class_column
from riskcert.tables.plausibility import check_no_count_column
from riskcert.tables.probabilities import (
    match_probability_columns,
    read_probabilities,
    resolve_threshold_classes,
)
from riskcert.tables.readers import ArgmaxReader
from riskcert.tables.selection import (
    SCORE_NAMES,
    Selection,
    find_conventional_columns,
    resolve_columns,
)
from riskcert.tables.spelling import resolve_labels
from riskcert.tables.tally import Outcomes, encode_pairs
from riskcert.tables.units import encode_units

MAX_FILE_ROWS = 200_000_000
MAX_SCORE = 1e300

Scores = NDArray[np.floating[Any]]
"""In float16, float32 or float64. A narrow float has the value of its shortest decimal form."""


class ScoreSelection(Selection, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """`pred` is the column of scores or, for a cut-off, of the predicted classes."""

    confidence: str | None = None
    exact_threshold: float | None = None
    """A threshold at which the statistics of scores hold exact counts."""

    @property
    def is_cutoff(self) -> bool:
        return self.confidence is not None or self.probabilities is not None


@dataclass(frozen=True, eq=False)
class ScoreRows:
    """High `scores` should go with `is_positive`: label number `positive`, or a right prediction.

    `units` are consecutive codes, and `groups` are indices into `group_names`.
    """

    is_positive: NDArray[np.bool_]
    scores: Scores
    labels: tuple[Label, ...] = ()
    positive: int = 1
    units: Integers | None = None
    groups: Integers | None = None
    group_names: tuple[str, ...] = ()
    assumptions: tuple[Assumption, ...] = ()

    def attach(self, groups: Column | None, units: Column | None) -> Self:
        columns = [column for column in (groups, units) if column is not None]
        lengths = {"y_true": len(self.is_positive), "the scores": len(self.scores)}
        check_lengths(lengths | {column.name: len(column) for column in columns})
        names, indices = ([], None) if groups is None else index_groups(groups)
        codes = None if units is None else encode_units(units)
        return replace(self, units=codes, groups=indices, group_names=tuple(names))

    def split_groups(self) -> Iterator[tuple[str, Self]]:
        if self.groups is None:
            return
        order = np.argsort(self.groups.astype(np.int16), kind="stable")
        parts = np.split(order, np.bincount(self.groups).cumsum()[:-1])
        for name, rows in zip(self.group_names, parts, strict=True):
            units = (
                None if self.units is None else np.unique(self.units[rows], return_inverse=True)[1]
            )
            yield name, type(self)(self.is_positive[rows], self.scores[rows], units=units)

    def count_patterns(self, threshold: float, group: str | None = None) -> PatternStatistics:
        with np.errstate(over="ignore"):
            is_selected = self.scores >= threshold
        patterns, repeats = count_cell_patterns(self.is_positive, is_selected, self.units)
        rows: Iterable[Any] = map(tuple, patterns.tolist())
        return PatternStatistics(list(rows), repeats.tolist(), group)


def count_cell_patterns(
    is_positive: NDArray[np.bool_], is_selected: NDArray[np.bool_], units: Integers | None
) -> tuple[Integers, Integers]:
    """The units' distinct counts of TN, FP, FN and TP, and how many units have each."""
    cells = 2 * is_positive.astype(np.int64) + is_selected
    if units is None:
        counts = np.bincount(cells, minlength=4)
        return np.eye(4, dtype=np.int64)[counts > 0], counts[counts > 0]
    by_unit = np.bincount(4 * units + cells, minlength=4 * (int(units.max()) + 1)).reshape(-1, 4)
    columns, repeats = count_rows(list(by_unit.T))
    return np.column_stack(columns), repeats


def read_scores(
    y_true: Any,
    y_score: Any,
    labels: Iterable[object] | None,
    positive: Label | None,
    groups: Any = None,
    units: Any = None,
) -> ScoreRows:
    """Two classes, and the score of the positive one."""
    rows = _match_classes(
        read_column(y_true, "y_true"), _read_numbers(y_score, "y_score"), labels, positive
    )
    return rows.attach(*_read_optional_columns(groups, units))


def read_confidences(
    y_true: Any,
    y_pred: Any,
    confidence: Any,
    labels: Iterable[object] | None,
    groups: Any = None,
    units: Any = None,
) -> ScoreRows:
    """Predicted classes with their `confidence` or, without it, one probability for each class."""
    true = read_column(y_true, "y_true")
    if confidence is not None:
        scores = _read_numbers(confidence, "confidence")
        outcomes = encode_pairs(true, read_column(y_pred, "y_pred"), labels)
    elif (matrix := as_array(y_pred, "y_pred")).ndim < 2:
        raise InputError("Give confidence=, or one column of probabilities per class as y_pred.")
    else:
        values, names = read_probabilities(y_pred)
        check_lengths({true.name: len(true), "y_pred": len(values)})
        columns = match_probability_columns(true, names, values.shape[1], labels)
        outcomes = columns.encode_argmax(values.argmax(axis=1))
        scores = (matrix if _is_narrow(matrix) else values).max(axis=1)
    return _mark_correct(outcomes, scores).attach(*_read_optional_columns(groups, units))


def read_score_file(path: PathLike, selection: ScoreSelection) -> tuple[ScoreRows, ScoreSelection]:
    """The file's rows, and the selection that reproduces them with nothing left to infer."""
    table, opened = open_selected_table(path, selection)
    with table:
        has_score = selection.pred or find_conventional_columns(table.columns, SCORE_NAMES)
        if not (has_score or selection.is_cutoff):
            raise InputError(
                f"{table.name} has no conventional name for the column of scores. Its columns are "
                f"{format_values(table.columns)}. Name it with --score or, for a confidence "
                "cut-off, give --confidence or --probabilities."
            )
        # A threshold makes `resolve_columns` look for a score, and not for a predicted class.
        lookup = msgspec.structs.replace(opened, threshold=None if selection.is_cutoff else 0.0)
        resolved: Any = resolve_columns(table, lookup)
        confidence = selection.confidence and table.find_column(selection.confidence)
        selection = msgspec.structs.replace(resolved, threshold=None, confidence=confidence)
        rows = _read_dataset(table, selection)
    positive = None if selection.is_cutoff else rows.labels[rows.positive]
    return rows, msgspec.structs.replace(selection, positive=positive)


def _read_dataset(dataset: Dataset, selection: ScoreSelection) -> ScoreRows:
    keys = {"true": str(selection.true)}
    if selection.confidence is not None and selection.probabilities is not None:
        raise InputError("--confidence needs a column of predicted classes. Name it with --pred.")
    if selection.confidence is not None:
        keys["pred"] = str(selection.pred)
    if selection.confidence in keys.values():
        raise InputError(
            f"Column {format_value(selection.confidence)} holds classes. Give --confidence another."
        )
    names = selection.probabilities or (selection.confidence or str(selection.pred),)
    assumptions = check_independence(
        dataset,
        used_columns=[*keys.values(), *names],
        unit=selection.unit,
        assume_independent=selection.assume_independent,
    )
    keys |= get_group_keys(selection.by) | ({"unit": selection.unit} if selection.unit else {})
    if selection.matrix is None:
        check_no_count_column(dataset, list(keys.values()), list(names))
    is_float32 = all(map(dataset.is_float32, names))
    reader = ArgmaxReader(dataset, selection) if selection.probabilities else None
    result = dataset.aggregate(
        keys=keys,
        numbers=reader.numbers if reader else {"maximum": names[0]},
        query=reader.find_maxima if reader else lambda rows: rows,
        max_rows=MAX_FILE_ROWS,
        widen_float32=is_float32,
    )
    scores = result.values["maximum"]
    if abs(scores).max() > MAX_SCORE:
        raise InputError(
            f"Column {format_value(names[0])} has a score beyond ±{MAX_SCORE}. Rescale it."
        )
    scores, labels = scores.astype(np.float32) if is_float32 else scores, selection.labels
    true = clean_class_column(labels, result.keys["true"])
    if reader:
        rows = _mark_correct(reader.decode_outcomes(result, labels), scores)
    elif selection.confidence is not None:
        predicted = clean_class_column(labels, result.keys["pred"])
        rows = _mark_correct(encode_pairs(true, predicted, labels), scores)
    else:
        rows = _match_classes(true, scores, labels, selection.positive)
    rows = rows.attach(get_group_column(result), result.keys.get("unit"))
    return replace(rows, assumptions=assumptions)


def _match_classes(
    true: Column, scores: Scores, labels: Iterable[object] | None, positive: Label | None
) -> ScoreRows:
    check_lengths({true.name: len(true), "y_score": len(scores)})
    declared = None if labels is None else validate_labels(labels)
    classes = resolve_threshold_classes(true, declared, positive)
    ordered, (indices,) = resolve_labels([true], declared or sort_labels(classes))
    positive_index = ordered.index(classes[1])
    return ScoreRows((indices == positive_index)[true.codes], scores, ordered, positive_index)


def _mark_correct(outcomes: Outcomes, confidences: Scores) -> ScoreRows:
    return ScoreRows(outcomes.cells % (outcomes.shape[0] + 1) == 0, confidences)


def _read_optional_columns(groups: Any, units: Any) -> tuple[Column | None, Column | None]:
    return (
        None if groups is None else read_groups(groups),
        None if units is None else read_column(units, "units"),
    )


def _is_narrow(array: NDArray[Any]) -> bool:
    return array.dtype in (np.float16, np.float32)


def _as_score_array(data: Any, name: str) -> NDArray[Any]:
    """A list of narrow floats keeps their dtype, in which they are compared with a threshold."""
    array = as_array(data, name)
    for dtype in (np.float16, np.float32):
        if array.dtype == object and all(type(value) is dtype for value in array.flat):
            return array.astype(dtype)
    return array


def _read_numbers(data: Any, name: str) -> Scores:
    array = _as_score_array(data, name)
    if array.ndim != 1 and array.shape[1:] != (1,):
        raise InputError(
            f"{name} must hold one number in each row, but its shape is {array.shape}. From "
            "predict_proba, give the positive class's column, such as probabilities[:, 1]."
        )
    scores: Scores = (array if _is_narrow(array) else to_numpy(array, name)).reshape(-1)
    if len(scores) and not -MAX_SCORE <= float(scores.min()) <= float(scores.max()) <= MAX_SCORE:
        index = int(np.argmin(abs(scores.astype(float)) <= MAX_SCORE))
        if np.isnan(scores[index]):
            raise MissingValueError(name, format_array_index(index))
        raise InputError(
            f"{name} is {scores[index]} in {format_array_index(index)}. Clip scores to a finite "
            "range that is fixed in advance."
        )
    return scores
