"""Histograms of the differences between models, from arrays, files and whole frames."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import replace

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.comparison import ComparisonRecord
from riskcert.error_types.comparison import Comparison, Member
from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Floats, Integers, to_numpy
from riskcert.numerics.histogram import Histograms, count_rows
from riskcert.output import PathLike
from riskcert.tables import values as value_readers
from riskcert.tables.averages import ValueSummary
from riskcert.tables.column import Column, check_lengths, read_column
from riskcert.tables.dataset import Aggregate, Dataset, count_distinct_rows
from riskcert.tables.groups import (
    get_group_column,
    get_group_keys,
    index_groups,
    read_groups,
    resolve_group_columns,
)
from riskcert.tables.outcomes import clean_class_column
from riskcert.tables.plausibility import (
    check_label_overlap,
    check_no_count_column,
    check_no_padding,
)
from riskcert.tables.selection import TRUE_NAMES, find_conventional_columns
from riskcert.tables.spelling import MeasurementError, resolve_labels
from riskcert.tables.table import Table
from riskcert.tables.tally import MAX_CELLS
from riskcert.tables.unit_batches import index_batch_groups, iterate_unit_batches
from riskcert.tables.units import encode_units

_SAMPLE_ROW_COUNT = 20_000

DeclareSpace = Callable[[tuple[Label, ...]], Comparison]
"""The comparison, given the labels that were declared or observed. Costs may add to those."""


class PairedSelection(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The columns of a comparison. Those in `models` hold classes or, without `true`, values."""

    models: tuple[str, ...]
    true: str | None = None
    labels: tuple[Label, ...] | None = None
    by: str | tuple[str, ...] | None = None
    unit: str | None = None
    assume_independent: bool = False


@dataclass(frozen=True)
class PairedTally:
    """One family of histograms for each compared metric, overall and for each group."""

    space: Comparison
    overall: dict[str, Histograms]
    groups: dict[str, dict[str, Histograms]]
    has_units: bool
    assumptions: tuple[Assumption, ...] = ()


class _Batch(NamedTuple):
    """Class indices, with the true class first. Row i stands for `repeats[i]` equal rows."""

    classes: Sequence[Integers]
    groups: Integers | None
    units: Integers | None
    repeats: Integers | None


def compare_class_arrays(
    y_true: Any,
    predictions: Mapping[str, Any],
    labels: Iterable[Any] | None,
    declare_space: DeclareSpace,
    units: Any,
    groups: Any,
) -> PairedTally:
    columns = [read_column(y_true, "y_true")]
    columns += [read_column(own, f"The predictions of {name}") for name, own in predictions.items()]
    group_names, group_indices = ([], None) if groups is None else index_groups(read_groups(groups))
    unit_codes = None if units is None else encode_units(units)
    others = {"groups": group_indices, "units": unit_codes}
    lengths = {name: len(codes) for name, codes in others.items() if codes is not None}
    check_lengths({column.name: len(column) for column in columns} | lengths)
    keys = [column.codes for column in columns] + [x for x in others.values() if x is not None]
    distinct, repeats = count_rows(keys)
    unit_codes = None if unit_codes is None else distinct.pop()
    group_indices = None if group_indices is None else distinct.pop()
    columns = [Column(c.name, c.values, codes) for c, codes in zip(columns, distinct, strict=True)]
    space = declare_space(_encode_classes(columns, labels, repeats)[0])
    classes = _encode_classes(columns, space.index.labels, repeats)[1]
    batch = _Batch(classes, group_indices, unit_codes, repeats)
    return _summarize_batches(space, [batch], group_names, units is not None)


def compare_value_arrays(
    space: Comparison, values: Sequence[Any], units: Any, groups: Any
) -> PairedTally:
    models = space.record.models
    for name, own in zip(models, values, strict=True):
        try:
            value_readers.summarize_array(own, space.value_range, None, None)
        except InputError as error:
            raise InputError(f"Model {format_value(name)}: {error}") from error
    arrays = [to_numpy(own, "values").reshape(-1) for own in values]
    check_lengths({name: len(array) for name, array in zip(models, arrays, strict=True)})
    difference_range = space.get_observation_range("mean")
    tallies = [
        value_readers.summarize_array(arrays[i] - arrays[j], difference_range, units, groups)
        for _, i, j in space.list_members("mean")
    ]
    return _stack_value_tallies(space, tallies)


def open_paired_table(path: PathLike, selection: PairedSelection) -> Table:
    names = [*selection.models, selection.true, selection.unit]
    return Table(path, [[name] for name in names if name])


def resolve_paired_columns(
    dataset: Dataset, selection: PairedSelection, *, has_classes: bool
) -> PairedSelection:
    """The selection with each column named exactly as the dataset names it."""
    models = tuple(map(dataset.find_column, selection.models))
    true, unit = (name and dataset.find_column(name) for name in (selection.true, selection.unit))
    if has_classes and true is None:
        unused = [name for name in dataset.columns if name not in (*models, unit)]
        matches = find_conventional_columns(unused, TRUE_NAMES)
        if len(matches) != 1:
            raise InputError(
                f"Name the column of true classes with --true: {dataset.name} has the columns "
                f"{format_values(dataset.columns)}. If the models' columns hold each example's "
                "value, such as its correctness or grade, give --values."
            )
        true = matches[0]
    if len({true, *models}) <= len(models):
        raise InputError("Give different columns for the truth and for each model's predictions.")
    by = resolve_group_columns(dataset, selection.by)
    return replace(selection, models=models, true=true, unit=unit, by=by)


def compare_class_columns(
    dataset: Dataset, selection: PairedSelection, declare_space: DeclareSpace
) -> PairedTally:
    """The engine counts the distinct rows. `selection` must be resolved."""
    names = [str(selection.true), *selection.models]
    class_keys = {f"class{index}": name for index, name in enumerate(names)}
    keys = class_keys | get_group_keys(selection.by)

    def encode_classes(result: Aggregate, labels: Any) -> tuple[tuple[Label, ...], list[Integers]]:
        columns = [result.keys[alias] for alias in class_keys]
        return _encode_classes(columns, labels, result.values["n"])

    # Scores in place of classes are refused from the first rows, before all rows are grouped.
    sample = dataset.aggregate(
        keys=class_keys, query=lambda rows: count_distinct_rows(rows.head(_SAMPLE_ROW_COUNT))
    )
    if any(len(column.values) > _SAMPLE_ROW_COUNT // 4 for column in sample.keys.values()):
        encode_classes(sample, selection.labels)
    check_no_count_column(dataset, [*keys.values(), *filter(None, [selection.unit])], [])
    result = dataset.aggregate(keys=keys, max_rows=MAX_CELLS)
    space = declare_space(encode_classes(result, selection.labels)[0])
    labels = space.index.labels
    groups = get_group_column(result)
    group_names, group_indices = ([], None) if groups is None else index_groups(groups)

    def iterate_batches() -> Iterator[_Batch]:
        if selection.unit is None:
            yield _Batch(encode_classes(result, labels)[1], group_indices, None, result.values["n"])
            return
        for rows, units in iterate_unit_batches(dataset, selection.unit, keys):
            indices = index_batch_groups(rows, group_names)
            yield _Batch(encode_classes(rows, labels)[1], indices, units, rows.values["n"])

    has_units = selection.unit is not None
    return _summarize_batches(space, iterate_batches(), group_names, has_units)


def compare_value_columns(
    dataset: Dataset, selection: PairedSelection, space: Comparison
) -> PairedTally:
    """The engine bins each pair's differences. `selection` must be resolved."""
    assumptions: list[Assumption] = []
    for name in selection.models:  # refuses a value outside the range
        column = value_readers.ValueSelection(name)
        assumptions += value_readers.summarize_dataset(
            dataset, column, space.value_range
        ).assumptions
    models, difference_range = selection.models, space.get_observation_range("mean")
    signed_error = value_readers.ValueSelection(
        cap=difference_range[1], measure="signed", by=selection.by, unit=selection.unit
    )
    tallies = [
        value_readers.summarize_dataset(
            dataset, replace(signed_error, pred=models[i], true=models[j]), difference_range
        )
        for _, i, j in space.list_members("mean")
    ]
    return _stack_value_tallies(space, tallies, tuple(dict.fromkeys(assumptions)))


def recount_comparison(
    path: PathLike, stored_selection: Any, record: ComparisonRecord
) -> PairedTally:
    try:
        selection = msgspec.convert(stored_selection, PairedSelection)
    except msgspec.ValidationError as error:
        raise InputError(f"The certificate's provenance.selection is damaged: {error}.") from error

    def declare_space(labels: tuple[Label, ...]) -> Comparison:
        is_extended = selection.labels is None and set(labels) < set(record.labels)
        matches = list(labels) == record.labels and record.inferred == (selection.labels is None)
        if not (matches or is_extended):
            raise InputError(f"The labels in terms.outcomes do not match {path}.")
        return Comparison(record)

    if list(selection.models) != record.models:
        raise InputError(
            "The certificate's provenance.selection names other models than its terms."
        )
    with open_paired_table(path, selection) as table:
        selection = resolve_paired_columns(table, selection, has_classes=record.values is None)
        if record.values is not None:
            return compare_value_columns(table, selection, Comparison(record))
        return compare_class_columns(table, selection, declare_space)


def _encode_classes(
    columns: Sequence[Column], labels: Any, repeats: Integers
) -> tuple[tuple[Label, ...], list[Integers]]:
    """The labels, and each column's class indices. The first column holds the true classes."""
    try:
        true, *predictions = columns = [clean_class_column(labels, column) for column in columns]
        resolved, indices = resolve_labels(columns, labels)
    except MeasurementError as error:
        values_option = "give --values" if columns[0].in_file else "call riskcert.compare_means"
        finding, _, labels_remedy = error.args
        raise InputError(
            f"{finding} A comparison needs each model's predicted class, so apply its threshold or "
            f"argmax first. To compare each example's value, such as a grade or a Brier score, "
            f"{values_option}. {labels_remedy}"
        ) from error
    for predicted in predictions if labels is None else ():
        check_no_padding(true, predicted)
        check_label_overlap(true, predicted, repeats)
    return resolved, [own[column.codes] for own, column in zip(indices, columns, strict=True)]


def _summarize_batches(
    space: Comparison, batches: Iterable[_Batch], group_names: list[str], has_units: bool
) -> PairedTally:
    summaries = {
        (metric, member): ValueSummary(
            space.get_observation_range(metric), 1 + (metric == "recall")
        )
        for metric in space.record.metrics
        for member in space.list_members(metric)
    }
    for batch in batches:
        for (metric, member), summary in summaries.items():
            columns = _compute_differences(space, metric, member, batch.classes)
            summary.add(columns, units=batch.units, groups=batch.groups, repeats=batch.repeats)
    built = [(metric, *summary.build()) for (metric, _), summary in summaries.items()]

    def stack(group_index: int | None) -> dict[str, Histograms]:
        return {
            name: _stack_histograms(
                overall if group_index is None else by_group.select(group_index)
                for metric, overall, by_group in built
                if metric == name
            )
            for name in space.record.metrics
        }

    groups = {name: stack(index) for index, name in enumerate(group_names)}
    return PairedTally(space, stack(None), groups, has_units)


def _compute_differences(
    space: Comparison, metric: str, member: Member, classes: Sequence[Integers]
) -> list[Floats]:
    true, first, second = classes[0], classes[1 + member.first], classes[1 + member.second]
    if metric == "risk":
        return [space.cost_matrix[true, first] - space.cost_matrix[true, second]]
    error_differences = to_numpy(first != true, "errors") - (second != true)
    if member.label is None:
        return [error_differences]
    is_in_class = to_numpy(true == space.index.find(member.label), "classes")
    return [is_in_class * (1 - error_differences) / 2, is_in_class]


def _stack_value_tallies(
    space: Comparison,
    tallies: Sequence[value_readers.ValueTally],
    assumptions: tuple[Assumption, ...] = (),
) -> PairedTally:
    groups = {
        name: {"mean": _stack_histograms(tally.groups[name] for tally in tallies)}
        for name in tallies[0].groups
    }
    overall = {"mean": _stack_histograms(tally.overall for tally in tallies)}
    return PairedTally(space, overall, groups, tallies[0].has_units, assumptions)


def _stack_histograms(histograms: Iterable[Histograms]) -> Histograms:
    """One family whose member i is the i-th of `histograms`."""
    rows = [(own.members + i, own.lower, own.upper, own.counts) for i, own in enumerate(histograms)]
    return Histograms(*map(np.concatenate, zip(*rows, strict=True)))
