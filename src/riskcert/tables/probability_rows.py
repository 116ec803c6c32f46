"""Class probabilities held in memory, to which decision rules are applied."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from riskcert.assumptions import Assumption
from riskcert.certificate.schema import CertificateFile
from riskcert.certificate.schema.arrays import decode_array
from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.decision_rules.scoring import apply_rule
from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Floats, Integers
from riskcert.output import PathLike
from riskcert.tables.column import (
    Column,
    RowLocator,
    check_lengths,
    format_array_index,
    read_column,
)
from riskcert.tables.dependence import check_independence
from riskcert.tables.groups import list_group_columns, read_groups
from riskcert.tables.outcomes import check_not_empty, clean_class_column, parse_measurements
from riskcert.tables.plausibility import check_no_count_column
from riskcert.tables.probabilities import (
    ProbabilityColumns,
    match_probability_columns,
    normalize_probabilities,
    read_probabilities,
)
from riskcert.tables.selection import (
    Selection,
    find_probability_columns,
    list_expected_columns,
    resolve_columns,
)
from riskcert.tables.table import Table
from riskcert.tables.tally import Outcomes, Tally, tally_outcomes


@dataclass(frozen=True, eq=False)
class ProbabilityRows:
    """`probabilities` has one column for each of `classes.labels`, in that order."""

    classes: ProbabilityColumns
    probabilities: Floats
    column_names: Sequence[Any] | None
    groups: Column | None
    units: Column | None
    selection: Selection | None = None
    assumptions: tuple[Assumption, ...] = ()

    def count_outcomes(self, rule: DecisionRuleRecord, costs: Mapping[str, Floats]) -> Tally:
        classes, size = self.classes, len(self.classes.labels)
        cells = classes.true_indices * size + apply_rule(rule, self.probabilities, costs)
        outcomes = Outcomes((size, size), cells, classes.labels, classes.labels_inferred)
        return tally_outcomes(outcomes, self.groups, self.units)

    def list_columns(self) -> tuple[tuple[str, int], ...]:
        """The `columns` of a rule."""
        names = () if self.column_names is None else map(str, self.column_names)
        return tuple(zip(names, self.classes.column_indices.tolist(), strict=False))


def read_probability_arrays(
    y_true: Any, probabilities: Any, labels: Iterable[Any] | None, groups: Any, units: Any
) -> ProbabilityRows:
    return _build_rows(
        read_column(y_true, "y_true"),
        *read_probabilities(probabilities),
        labels,
        None if groups is None else read_groups(groups),
        None if units is None else read_column(units, "units"),
    )


def read_probability_file(path: PathLike, selection: Selection) -> ProbabilityRows:
    with Table(path, list_expected_columns(selection)) as table:
        # Only soft counts make probability columns obligatory when the file also has predictions.
        selection = resolve_columns(table, msgspec.structs.replace(selection, soft=True))
        selection = msgspec.structs.replace(selection, soft=False)
        true, names, unit = str(selection.true), selection.probabilities or (), selection.unit
        by = list_group_columns(selection.by)
        keys = [true, *by, *filter(None, [unit])]
        check_no_count_column(table, keys, list(names))
        assumptions = check_independence(
            table,
            used_columns=[true, *names],
            unit=unit,
            assume_independent=selection.assume_independent,
        )
        table.load_columns([*keys, *names])
        rows = _build_rows(
            clean_class_column(selection.labels, table.read_column(true)),
            _read_matrix(table, names),
            names,
            selection.labels,
            read_groups({name: table.read_column(name) for name in by}) if by else None,
            None if unit is None else table.read_column(unit),
            table.format_row_location,
        )
    return replace(rows, selection=selection, assumptions=assumptions)


def decode_selection(stored_selection: Any) -> Selection:
    try:
        return msgspec.convert(stored_selection, Selection)
    except msgspec.ValidationError as error:
        raise InputError(f"The certificate's provenance.selection is damaged: {error}.") from error


def recount_rule(path: PathLike, file: CertificateFile, rule: DecisionRuleRecord) -> Tally:
    """Applies the rule that `file` stores to the probabilities that it was tuned on."""
    rows = read_probability_file(path, decode_selection(file.provenance.selection))
    outcomes = file.terms.outcomes
    if (rows.list_columns(), list(rows.classes.labels)) != (rule.columns, outcomes.get_labels()):
        raise InputError(f"The rule's columns or labels do not match {path}.")
    shape = outcomes.get_shape()
    costs = {name: decode_array(own, shape) for name, own in file.terms.costs.items()}
    return rows.count_outcomes(rule, costs)


def read_new_probabilities(
    probabilities: Any, rule: DecisionRuleRecord, labels: Sequence[Label]
) -> Floats:
    """Columns in label order. An array's columns are in the order that the rule was tuned on."""
    names = getattr(probabilities, "column_names", getattr(probabilities, "columns", ()))
    by_text = {str(name): name for name in names}
    if rule.columns and all(name in by_text for name, _ in rule.columns):
        probabilities = np.column_stack([probabilities[by_text[name]] for name, _ in rule.columns])
    return _align_new_columns(*read_probabilities(probabilities), rule, labels, format_array_index)


def read_new_probability_table(
    table: Table, rule: DecisionRuleRecord, labels: Sequence[Label]
) -> Floats:
    """Columns in label order, by the names that the rule was tuned on, or by conventional ones."""
    if rule.columns:
        values, names = _read_matrix(table, [name for name, _ in rule.columns]), None
    else:
        names = find_probability_columns(table, None) or tuple(map(str, labels))
        values = _read_matrix(table, names)
    return _align_new_columns(values, names, rule, labels, table.format_row_location)


def _read_matrix(table: Table, names: Sequence[str]) -> Floats:
    values = np.column_stack([parse_measurements(table, table.find_column(x)) for x in names])
    check_not_empty(table, len(values))
    return values


def _build_rows(
    true: Column,
    values: Floats,
    names: Sequence[Any] | None,
    labels: Iterable[Any] | None,
    groups: Column | None,
    units: Column | None,
    locate: RowLocator = format_array_index,
) -> ProbabilityRows:
    lengths = {column.name: len(column) for column in (true, groups, units) if column is not None}
    check_lengths(lengths | {"probabilities": len(values)})
    classes = match_probability_columns(true, names, values.shape[1], labels)
    aligned = _align_columns(values, classes.column_indices, len(classes.labels), locate)
    return ProbabilityRows(classes, aligned, names, groups, units)


def _align_new_columns(
    values: Floats,
    names: Sequence[Any] | None,
    rule: DecisionRuleRecord,
    labels: Sequence[Label],
    locate: RowLocator,
) -> Floats:
    indices = np.array([index for _, index in rule.columns] or range(len(labels)), np.int64)
    if values.shape[1] != len(indices):
        expected = [name for name, _ in rule.columns] or labels
        raise InputError(
            f"The rule needs {len(indices):,} columns of probabilities, for "
            f"{format_values(expected)}, not the shape {format_value(values.shape)}."
        )
    if names is not None:
        classes = Column("The rule's labels", list(labels), np.arange(len(labels)))
        indices = match_probability_columns(classes, names, len(names), labels).column_indices
    return _align_columns(values, indices, len(labels), locate)


def _align_columns(values: Floats, indices: Integers, size: int, locate: RowLocator) -> Floats:
    """A copy in label order. A class that has no column has probability 0."""
    normalize_probabilities(values, locate)  # validates only: dividing would perturb ties
    aligned = np.zeros((len(values), size))
    aligned[:, indices] = values
    return aligned
