"""Counting predictions of which some are a declared abstention, which is not a class."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from riskcert.error_types.labels import Label, as_label, normalize_label
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Integers
from riskcert.tables.averages import summarize_values
from riskcert.tables.column import Column, check_lengths, read_column
from riskcert.tables.dataset import Dataset
from riskcert.tables.groups import get_group_column, index_groups, read_groups
from riskcert.tables.outcomes import clean_class_column
from riskcert.tables.selection import Selection
from riskcert.tables.tally import Outcomes, Tally, encode_pairs, tally_outcomes
from riskcert.tables.units import encode_units


def count_answers(
    y_true: Any,
    y_pred: Any,
    abstain: Label,
    labels: Iterable[object] | None,
    groups: Any = None,
    units: Any = None,
    repeats: Integers | None = None,
) -> Tally:
    """The tally of the answered rows, with `answers` set. Row i stands for `repeats[i]` rows."""
    true, predicted = read_column(y_true, "y_true"), read_column(y_pred, "y_pred")
    group_column = None if groups is None else read_groups(groups)
    unit_column = None if units is None else read_column(units, "units")
    columns = [own for own in (true, predicted, group_column, unit_column) if own is not None]
    check_lengths({column.name: len(column) for column in columns})
    key, labels = normalize_label(as_label(abstain)), None if labels is None else list(labels)
    if key in {normalize_label(as_label(label)) for label in (*true.values, *(labels or ()))}:
        raise InputError(
            f"The abstain label {format_value(abstain)} is also a true or a declared class. Every "
            "example needs a real class, even if the model abstains on it."
        )
    is_answer = [normalize_label(as_label(label)) != key for label in predicted.values]
    is_answered = np.array(is_answer)[predicted.codes]
    names, indices = ([], None) if group_column is None else index_groups(group_column)
    answer_counts = [is_answered.sum()] if indices is None else np.bincount(indices, is_answered)
    if not all(answer_counts):
        silent = [name for name, count in zip(names, answer_counts, strict=False) if not count]
        rows = f"every row of the groups {format_values(silent)}" if silent else "every row"
        raise InputError(f"The model abstains on {rows}, so there are no answers to certify.")

    # Abstentions keep their rows here, with a weight of 0, so that their true classes are labels.
    answer = predicted.values[is_answer.index(True)]
    is_answer_by_value = dict(zip(predicted.values, is_answer, strict=True))
    filled = predicted.map_values(lambda value: value if is_answer_by_value[value] else answer)
    weights = is_answered * (1 if repeats is None else repeats)
    outcomes = encode_pairs(true, filled, labels, weights)
    if labels is None and is_answered.all():
        _reject_undeclared_abstention(outcomes, abstain, predicted)
    outcomes = replace(outcomes, cells=outcomes.cells[is_answered])
    groups, units = (_select_rows(column, is_answered) for column in (group_column, unit_column))
    tally = tally_outcomes(
        outcomes, groups, units, None if repeats is None else repeats[is_answered]
    )

    codes = None if unit_column is None else encode_units(unit_column)
    overall, by_group = summarize_values(
        [is_answered.astype(float)], (0, 1), units=codes, groups=indices, repeats=repeats
    )
    answers = {None: overall} | {name: by_group.select(index) for index, name in enumerate(names)}
    return replace(tally, answers=answers)


def count_dataset_answers(dataset: Dataset, selection: Selection, keys: dict[str, str]) -> Tally:
    """`keys` are the true, the predicted and the group columns."""
    if selection.abstain is None or "pred" not in keys:
        raise InputError("An abstain label needs a column of predicted classes.")
    if selection.unit is None:
        result = dataset.aggregate(keys=keys)
    else:
        result = dataset.aggregate(
            keys=keys | {"unit": selection.unit}, query=lambda rows: rows, max_rows=None
        )
    true, predicted = (
        clean_class_column(selection.labels, result.keys[key]) for key in ("true", "pred")
    )
    groups, units, repeats = (
        get_group_column(result),
        result.keys.get("unit"),
        result.values.get("n"),
    )
    return count_answers(
        true, predicted, selection.abstain, selection.labels, groups, units, repeats
    )


def _reject_undeclared_abstention(outcomes: Outcomes, abstain: Label, predicted: Column) -> None:
    """With a misspelled `abstain`, every abstention would count as an answer."""
    true_indices, predicted_indices = np.divmod(np.unique(outcomes.cells), len(outcomes.labels))
    never_true = [outcomes.labels[i] for i in np.setdiff1d(predicted_indices, true_indices)]
    if never_true:
        raise InputError(
            f"No prediction is the abstain label {format_value(abstain)}, and these predictions "
            f"are not a true class: {format_values(never_true)}. If one is the abstention, give it "
            f"as {predicted.format_option('abstain')}. Otherwise list every class in "
            f"{predicted.format_option('labels')}."
        )


def _select_rows(column: Column | None, is_selected: np.ndarray) -> Column | None:
    if column is None:
        return None
    present, codes = np.unique(column.codes[is_selected], return_inverse=True)
    return replace(column, values=[column.values[code] for code in present], codes=codes)
