"""Costs in the forms that people write them, matched to outcomes by name."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from riskcert.certificate.schema.layout import MAX_COST
from riskcert.error_types.labels import Label, LabelIndex, as_label, normalize_label, sort_labels
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Floats, Integers, to_numpy

_PREDICTED_TITLE = re.compile(r"(y_)?pred(s|icted|ictions?)?(\b|_)", re.IGNORECASE)


def get_nesting_depth(costs: Any) -> int:
    """How many keys or positions lead from `costs` to a number."""
    if isinstance(costs, Mapping) and costs:
        key, value = next(iter(costs.items()))
        return (len(key) if isinstance(key, tuple) else 1) + get_nesting_depth(value)
    if isinstance(costs, list | tuple) and costs:
        return 1 + get_nesting_depth(costs[0])
    return len(getattr(costs, "shape", ()))


def extend_labels(labels: Sequence[Label], costs: Any) -> tuple[Label, ...] | None:
    """Inferred `labels` and the further classes that labelled costs declare, if there are any."""
    if isinstance(costs, Mapping) and get_nesting_depth(costs) == 3:
        costs = next((own for own in costs.values() if _list_cost_labels(own)), None)
    declared = {normalize_label(label): label for label in _list_cost_labels(costs)}
    inferred = {normalize_label(label): label for label in labels}
    return (
        sort_labels((declared | inferred).values()) if inferred.keys() < declared.keys() else None
    )


def _list_cost_labels(costs: Any) -> list[Label]:
    """The true classes that a labelled cost matrix names."""
    if isinstance(costs, Mapping) and get_nesting_depth(costs) == 2:
        names = dict.fromkeys(key[0] if isinstance(key, tuple) else key for key in costs)
        return list(map(as_label, names))
    axes = get_axis_names(costs)
    return [] if axes is None else list(map(as_label, axes[0]))


def build_cost_vector(costs: Any, types: LabelIndex, noun: str = "costs") -> Floats:
    """One cost per type, from a list in the types' order or a mapping from their names."""
    if not hasattr(costs, "items"):
        return _validate_costs(costs, (len(types),), noun)
    named = dict(costs.items())
    vector = np.empty(len(types))
    indices = match_names(named, types, noun)
    vector[indices] = _validate_costs(list(named.values()), vector.shape, noun)
    return vector


def build_cost_matrix(costs: Any, labels: LabelIndex) -> Floats:
    """Rows are true and columns predicted. Names, where there are any, overrule the order."""
    shape = (len(labels), len(labels))
    if isinstance(costs, Mapping):
        return _build_from_pairs(_flatten_pairs(costs), labels)
    names = get_axis_names(costs)
    if names is None:
        return _validate_costs(costs, shape)
    rows, columns = (match_names(axis, labels) for axis in names)
    matrix = np.empty(shape)
    matrix[np.ix_(rows, columns)] = _validate_costs(costs, shape)
    return matrix


def get_axis_names(table: Any) -> tuple[list[Any], list[Any]] | None:
    """A frame's row and column names. An axis that was never named takes the other's names."""
    if not hasattr(table, "columns"):
        return None
    title = getattr(getattr(table, "index", None), "name", None)
    column_title = getattr(table.columns, "name", None)
    if _PREDICTED_TITLE.match(str(title)) and not _PREDICTED_TITLE.match(str(column_title)):
        raise InputError(
            f"The rows are titled {format_value(title)}, but rows must be the true classes and "
            "columns the predicted ones. Transpose the table with .T."
        )
    axes = [
        list(axis)
        for axis in (getattr(table, "index", None), table.columns)
        if axis is not None and not _is_unnamed(axis)
    ]
    return (axes[0], axes[-1]) if axes else None


def _is_unnamed(axis: Any) -> bool:
    """Whether pandas or Polars made these names up."""
    polars_names = [f"column_{number}" for number in range(len(axis))]
    return type(axis).__name__ == "RangeIndex" or list(axis) == polars_names


def match_names(names: Any, index: LabelIndex, noun: str = "costs") -> Integers:
    """Where each name belongs. Every label must be named exactly once."""
    indices = np.array([_find_index(name, index, noun) for name in names], dtype=np.int64)
    occurrences = np.bincount(indices, minlength=len(index))
    for problem, mask in (("twice", occurrences > 1), ("nowhere", occurrences == 0)):
        if mask.any():
            raise InputError(
                f"{format_values(index.labels[i] for i in np.flatnonzero(mask))} "
                f"appears {problem} in the {noun}. "
                f"Give exactly one value for each of {format_values(index.labels)}."
            )
    return indices


def _find_index(name: Any, index: LabelIndex, noun: str = "costs") -> int:
    try:
        return index.find(name)
    except InputError as error:
        remedy = " For a class that never occurs, certify with every class in labels= or --labels."
        raise InputError(
            f"The {noun} name {format_value(name)}. {error}{remedy * (index.noun == 'label')}"
        ) from error


def _flatten_pairs(costs: Mapping[Any, Any]) -> Mapping[Any, Any]:
    if all(isinstance(key, tuple) and len(key) == 2 for key in costs):
        return costs
    if all(isinstance(row, Mapping) for row in costs.values()):
        return {
            (true, predicted): cost
            for true, row in costs.items()
            for predicted, cost in row.items()
        }
    raise InputError(
        "Give costs as a matrix, as {(true, predicted): cost} or as {true: {predicted: cost}}."
    )


def _build_from_pairs(pairs: Mapping[Any, Any], labels: LabelIndex) -> Floats:
    indices = {
        name: _find_index(name, labels) for name in {name for pair in pairs for name in pair}
    }
    cells = np.array([indices[t] * len(labels) + indices[p] for t, p in pairs], dtype=np.int64)
    occurrences = np.bincount(cells, minlength=len(labels) ** 2).reshape(len(labels), -1)
    off_diagonal = ~np.eye(len(labels), dtype=bool)
    for problem, mask in (
        ("two costs", occurrences > 1),
        ("no cost", (occurrences == 0) & off_diagonal),
    ):
        if mask.any():
            true, predicted = (labels.labels[i] for i in np.argwhere(mask)[0])
            raise InputError(
                f"There is {problem} for true {format_value(true)} predicted as "
                f"{format_value(predicted)}. Give one cost for every mistake; right answers cost 0 "
                "unless listed."
            )
    matrix = np.zeros(occurrences.size)
    matrix[cells] = _validate_costs(list(pairs.values()), cells.shape)
    return matrix.reshape(occurrences.shape)


def _validate_costs(costs: Any, shape: tuple[int, ...], noun: str = "costs") -> Floats:
    values = to_numpy(costs, noun)
    if values.shape != shape:
        remedy = " If a class never occurs, declare the labels." if len(shape) == 2 else ""
        raise InputError(f"{noun} must have shape {shape}, not {values.shape}.{remedy}")
    if not (abs(values) <= MAX_COST).all():
        raise InputError(f"Every cost must be a number, finite and at most {MAX_COST} in size.")
    return values + 0.0  # a copy, so that the caller's array can change later
