"""Reading one bounded value for each row, from arrays, files and whole frames."""

from dataclasses import dataclass
from typing import Any, Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from riskcert.assumptions import Assumption
from riskcert.certificate.schema.counts import format_edge
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Floats, to_numpy
from riskcert.numerics.histogram import MAX_KEY_BITS, HistogramBuilder, Histograms, compute_bin_key
from riskcert.output import PathLike
from riskcert.tables.averages import ValueSummary
from riskcert.tables.column import as_array, check_lengths, format_array_index, suggest_proxy
from riskcert.tables.dataset import Dataset, LazyRows, Query
from riskcert.tables.groups import (
    get_group_column,
    get_group_keys,
    index_groups,
    list_group_columns,
    read_groups,
    resolve_group_columns,
)
from riskcert.tables.plausibility import list_count_columns
from riskcert.tables.selection import (
    PREDICTED_NAMES,
    TRUE_NAMES,
    Selection,
    infer_column,
    list_expected_columns,
)
from riskcert.tables.table import Table
from riskcert.tables.unit_batches import index_batch_groups, iterate_unit_batches
from riskcert.tables.units import encode_units

ValueRange = tuple[float, float]

GRADE_SCALES = (
    {"C": 1.0, "P": 0.5, "I": 0.0, "N": 0.0},  # Inspect: correct, partial, incorrect, no answer
    {"correct": 1.0, "incorrect": 0.0},
    {"right": 1.0, "wrong": 0.0},
    {"pass": 1.0, "fail": 0.0},
    {"yes": 1.0, "no": 0.0},
)
"""The words that a column may hold in place of numbers, in any letter case."""

_MAX_GROUPED_KEY_BITS = 22  # so that an engine returns at most about 2^22 bins
_PEEK_ROW_COUNT = 100
_WHITESPACE = " \t\r\n\xa0"


class ValueSelection(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """How a file's rows become values: column `value` or, with `cap`, the error of `pred`."""

    value: str | None = None
    true: str | None = None
    pred: str | None = None
    cap: float | None = None
    measure: Literal["absolute", "signed", "relative"] = "absolute"
    by: str | tuple[str, ...] | None = None
    unit: str | None = None
    assume_independent: bool = False


@dataclass(frozen=True)
class ValueTally:
    overall: Histograms
    groups: dict[str, Histograms]
    has_units: bool
    name: str | None = None
    assumptions: tuple[Assumption, ...] = ()


def summarize_array(values: Any, value_range: ValueRange, units: Any, groups: Any) -> ValueTally:
    if hasattr(type(values), "columns") and len(values.columns) > 1:
        raise InputError("values is a whole frame. Name its column of values with column=.")
    array = to_numpy(as_array(values, "values"), "values")
    if array.ndim == 0 or array.size != len(array):
        raise InputError(
            f"values must hold one number for each row, but its shape is {array.shape}. For "
            "several values of each example, flatten them and give each one's example in units=."
        )
    array = array.reshape(-1)
    codes = None if units is None else encode_units(units)
    names, indices = ([], None) if groups is None else index_groups(read_groups(groups))
    columns = {"values": array, "units": codes, "groups": indices}
    check_lengths({name: len(column) for name, column in columns.items() if column is not None})
    if (is_missing := np.isnan(array)).any():
        raise InputError(
            f"values has no number in {format_array_index(int(is_missing.argmax()))}. Fill it in: "
            "leaving such rows out would bias the bound. If only a random subset has reference "
            "labels and a judge scored every row, give proxy=."
        )
    if (is_outside := (array < value_range[0]) | (array > value_range[1])).any():
        index = int(is_outside.argmax())
        location = format_array_index(index)
        raise _build_range_error("values", location, array, value_range, "lower= and upper=")
    summary = ValueSummary(value_range, group_key_bits=_get_group_key_bits(len(names)))
    summary.add([array], units=codes, groups=indices)
    return _build_tally(summary, names, units is not None)


def open_value_table(path: PathLike, selection: ValueSelection) -> Table:
    columns = Selection(
        selection.value or selection.true,
        selection.value or selection.pred,
        by=selection.by,
        unit=selection.unit,
    )
    return Table(path, list_expected_columns(columns)[selection.value is not None :])


def resolve_value_columns(dataset: Dataset, selection: ValueSelection) -> ValueSelection:
    """The selection with each column named exactly as the dataset names it."""
    given = {option: getattr(selection, option) for option in ("value", "true", "pred", "unit")}
    named = {key: dataset.find_column(name) for key, name in given.items() if name is not None}
    if selection.value is None:
        roles = ("true", TRUE_NAMES, "true values"), ("pred", PREDICTED_NAMES, "predictions")
        for key, conventions, role in roles:
            if key not in named:
                named[key] = infer_column(dataset, conventions, named.values(), f"--{key}", role)
    by = resolve_group_columns(dataset, selection.by)
    if len(set(named.values())) < len(named):
        raise InputError(f"{format_values(named)} must name different columns.")
    unused = set(dataset.columns) - {*named.values(), *list_group_columns(by)}
    if len(unused) == 1 and list_count_columns(list(unused)) and not selection.assume_independent:
        option = "--assume-independent" if dataset.in_file else "assume_independent=True"
        raise InputError(
            f"If column {format_values(unused)} says how many examples each row stands for, repeat "
            f"each row that many times. If each row is one example, give {option}."
        )
    return replace(selection, by=by, **named)


def summarize_dataset(
    dataset: Dataset, selection: ValueSelection, value_range: ValueRange
) -> ValueTally:
    """The histograms, computed in the dataset's engine. `selection` must be resolved."""
    reader = _ValueReader(dataset, selection, value_range)
    summary = ValueSummary(value_range, group_key_bits=reader.group_key_bits)
    with suggest_proxy(f"Column {format_value(selection.value)}", dataset.in_file):
        if selection.unit is not None:
            reader.add_units(summary, selection.unit)
        else:
            reader.add_rows(summary.overall, {}, MAX_KEY_BITS)
            if reader.group_keys:
                reader.add_rows(summary.by_group, reader.group_keys, reader.group_key_bits)
    tally = _build_tally(summary, reader.group_names, selection.unit is not None)
    name, assumptions = selection.value, tuple[Assumption, ...]()
    for scale in reader.scales.values():
        description = ", ".join(f"{word} = {value:g}" for word, value in scale.items())
        assumptions += (Assumption("grades", (description,)),)
    if selection.cap is not None:
        name = f"{selection.measure} error"
        assumptions += (
            Assumption("capped-error", (selection.measure, format_edge(selection.cap))),
        )
    return ValueTally(
        tally.overall, tally.groups, tally.has_units, name, (*dict.fromkeys(assumptions),)
    )


def recount_values(path: PathLike, stored_selection: Any, value_range: ValueRange) -> ValueTally:
    try:
        selection = msgspec.convert(stored_selection, ValueSelection)
    except msgspec.ValidationError as error:
        raise InputError(f"The certificate's provenance.selection is damaged: {error}.") from error
    with open_value_table(path, selection) as table:
        return summarize_dataset(table, resolve_value_columns(table, selection), value_range)


class _ValueReader:
    def __init__(
        self, dataset: Dataset, selection: ValueSelection, value_range: ValueRange
    ) -> None:
        self._dataset, self._selection, self._range = dataset, selection, value_range
        columns = {"value": selection.value, "true": selection.true, "pred": selection.pred}
        inputs = {alias: name for alias, name in columns.items() if name is not None}
        scales = {alias: _find_grade_scale(dataset, name) for alias, name in inputs.items()}
        self.scales = {alias: scale for alias, scale in scales.items() if scale}
        self._keys = {f"{alias}_grade": inputs[alias] for alias in self.scales}
        self._numbers = {alias: name for alias, name in inputs.items() if not scales[alias]}
        self.group_keys = get_group_keys(selection.by)
        groups = (
            get_group_column(dataset.aggregate(keys=self.group_keys)) if self.group_keys else None
        )
        self.group_names = [] if groups is None else index_groups(groups)[0]
        self.group_key_bits = _get_group_key_bits(len(self.group_names))

    def add_rows(
        self, builder: HistogramBuilder, group_keys: dict[str, str], key_bits: int
    ) -> None:
        import narwhals as nw

        value = nw.col("value")
        key = compute_bin_key(value.clip(*self._range), self._range, key_bits).floor()
        limits = value.min().alias("lower"), value.max().alias("upper"), nw.len().alias("n")
        result = self._dataset.aggregate(
            keys=self._keys | group_keys,
            numbers=self._numbers,
            query=lambda rows: (
                self._compute_values(rows)
                .with_columns(bin=key)
                .group_by("bin", *group_keys)
                .agg(*limits)
            ),
            max_rows=None,
        )
        lower, upper, counts = (result.values[name] for name in ("lower", "upper", "n"))
        self._validate_range(np.append(lower, upper))
        groups = index_batch_groups(result, self.group_names)
        members = np.zeros(len(counts), np.int64) if groups is None else groups
        builder.add(members, lower[:, None], upper[:, None], counts.astype(np.int64))

    def add_units(self, summary: ValueSummary, unit: str) -> None:
        import narwhals as nw

        value = nw.col("value")
        lower, upper = summary.fixed_point.encode(value.clip(*self._range))
        # A value outside the range is kept, as a grouped column, for the error message.
        invalid = nw.when(value.is_between(*self._range)).then(self._range[0]).otherwise(value)

        def prepare(rows: LazyRows) -> LazyRows:
            return self._compute_values(rows).with_columns(lower=lower, upper=upper, value=invalid)

        keys, sums = self._keys | self.group_keys, ("lower", "upper")
        batches = iterate_unit_batches(self._dataset, unit, keys, self._numbers, prepare, sums=sums)
        for result, units in batches:
            self._validate_range(result.values["value"])
            low, high, sizes = (result.values[name].astype(np.int64) for name in (*sums, "n"))
            groups = index_batch_groups(result, self.group_names)
            summary.add_sums(low[:, None], high[:, None], sizes, units, groups)

    def _compute_values(self, rows: LazyRows) -> LazyRows:
        """Replaces the input columns with one, named "value"."""
        import narwhals as nw

        for alias, scale in self.scales.items():
            grade = nw.col(key := f"{alias}_grade")
            words = grade.cast(nw.String).str.strip_chars(_WHITESPACE).str.to_lowercase()
            terms = [(grade == word.lower()).cast(nw.Float64) * x for word, x in scale.items()]
            rows = rows.with_columns(words).with_columns(nw.sum_horizontal(terms).alias(alias))
            rows = rows.drop(key)
        if self._selection.cap is None:
            return rows
        true, error = nw.col("true"), nw.col("pred") - nw.col("true")
        if self._selection.measure == "relative":  # Any miss of a true zero counts as the cap.
            missed = (error != 0).cast(nw.Float64) * self._selection.cap
            error = nw.when(true == 0).then(missed).otherwise(error / true)
        error = error if self._selection.measure == "signed" else error.abs()
        return rows.with_columns(value=error.clip(*self._range)).drop("true", "pred")

    def _validate_range(self, values: Floats) -> None:
        import narwhals as nw

        if self._range[0] <= values.min() and values.max() <= self._range[1]:
            return
        location, is_outside = "a row", ~nw.col("value").is_between(*self._range)
        if not self.scales:
            location, _ = self._dataset.find_first_row(
                self._numbers, lambda rows: rows.filter(is_outside)
            )
        option = "--range LOW,HIGH" if self._dataset.in_file else "lower= and upper="
        name = f"Column {format_value(self._selection.value)}"
        raise _build_range_error(name, location, values, self._range, option)


def _find_grade_scale(dataset: Dataset, name: str) -> dict[str, float]:
    """The one of `GRADE_SCALES` that the column uses. It is empty for a column of numbers."""

    def list_words(query: Query) -> set[str]:
        result = dataset.aggregate(keys={"value": name}, query=query)
        return {str(value).strip(_WHITESPACE).lower() for value in result.keys["value"].values}

    first_words = list_words(lambda rows: rows.head(_PEEK_ROW_COUNT))
    for scale in GRADE_SCALES:
        known_words = set(map(str.lower, scale))
        if first_words & known_words:
            words = list_words(lambda rows: rows.unique())
            if others := words - known_words:
                raise InputError(
                    f"Column {format_value(name)} must hold numbers, or only "
                    f"{format_values(scale)}, but it also holds {format_values(sorted(others))}. "
                    "Give a column of scores, not of answers."
                )
            if words - {"n"} == {"p"}:
                raise InputError(
                    f"In column {format_value(name)}, 'P' could mean pass, positive or partial "
                    "credit. Write the values as numbers."
                )
            return scale
    return {}


def _get_group_key_bits(group_count: int) -> int:
    return min(MAX_KEY_BITS, _MAX_GROUPED_KEY_BITS - group_count.bit_length())


def _build_tally(summary: ValueSummary, group_names: list[str], has_units: bool) -> ValueTally:
    overall, by_group = summary.build()
    groups = {name: by_group.select(index) for index, name in enumerate(group_names)}
    return ValueTally(overall, groups, has_units)


def _build_range_error(
    name: str, location: str, values: Floats, value_range: ValueRange, option: str
) -> InputError:
    lower, upper = value_range
    extreme = float(values.max() if values.max() > upper else values.min())
    return InputError(
        f"{name} is outside the range [{format_edge(lower)}, {format_edge(upper)}] in "
        f"{location}, and reaches {format_edge(extreme)}. Give the least and the greatest value "
        f"that could ever occur with {option}: the ends of the scale, not of this sample."
    )
