"""Reading a proxy's label for every row and reference labels for some, from arrays and files."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from riskcert.certificate.schema.proxy import MAX_LABELLED_ROWS, ProxyCounts
from riskcert.error_types.labels import Label, normalize_label
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, Integers, to_numpy
from riskcert.output import PathLike
from riskcert.sampling.subset import check_random_subset
from riskcert.tables import selection as conventions
from riskcert.tables.column import Column, check_lengths, read_column
from riskcert.tables.dataset import Dataset, LazyRows, count_distinct_rows
from riskcert.tables.groups import (
    GroupColumns,
    get_group_column,
    get_group_keys,
    index_groups,
    list_group_columns,
    read_groups,
    resolve_group_columns,
)
from riskcert.tables.outcomes import clean_class_column
from riskcert.tables.spelling import resolve_labels
from riskcert.tables.table import Table
from riskcert.tables.units import encode_units

ValueRange = tuple[float, float]

# Any fixed function of a proxy is another proxy, so rounding its values needs no direction.
_PROXY_STEP_COUNT = 240
_MISSING_TEXT = frozenset(map(normalize_label, ("NA", "N/A", "NaN", "None", "null", "-", "?")))


class ProxySelection(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The columns of a file. The reference is `value` or, for classes, `true`."""

    proxy: str
    value: str | None = None
    true: str | None = None
    pred: str | None = None
    labels: tuple[Label, ...] | None = None
    by: GroupColumns = None
    unit: str | None = None
    assume_independent: bool = False

    def list_outcome_columns(self) -> list[str]:
        return list(filter(None, (self.proxy, self.value, self.true, self.pred)))


@dataclass(frozen=True)
class ProxyTally:
    overall: ProxyCounts
    groups: dict[str, ProxyCounts]
    labels: tuple[Label, ...] = ()
    has_units: bool = False


@dataclass(frozen=True)
class _Rows:
    """Row i stands for `counts[i]` rows. Its reference outcome is NaN if it has none."""

    references: Floats
    proxies: Floats
    counts: Floats

    def select(self, mask: Any) -> "_Rows":
        return _Rows(self.references[mask], self.proxies[mask], self.counts[mask])


def tally_class_arrays(
    y_true: Any, y_pred: Any, proxy: Any, labels: Iterable[Any] | None, groups: Any
) -> ProxyTally:
    true = read_column(y_true, "y_true", is_nullable=True)
    columns = true, read_column(y_pred, "y_pred"), read_column(proxy, "proxy")
    group_column = None if groups is None else read_groups(groups)
    check_lengths({own.name: len(own) for own in (*columns, group_column) if own is not None})
    return _tally_classes(*columns, labels, group_column, np.ones(len(true)))


def tally_value_arrays(
    values: Any, proxy: Any, value_range: ValueRange, units: Any, groups: Any
) -> ProxyTally:
    columns: dict[str, Any] = {"values": values, "proxy": proxy}
    for name, data in columns.items():
        column = read_column(data, name, is_nullable=name == "values")
        columns[name] = to_numpy(column.values, name)[column.codes]
    unit_codes = None if units is None else encode_units(units)
    group_column = None if groups is None else read_groups(groups)
    others = {"units": unit_codes, "groups": group_column}
    check_lengths({name: len(own) for name, own in (columns | others).items() if own is not None})
    steps = np.floor(_scale_proxy(columns["proxy"], value_range))
    rows = _Rows(columns["values"], steps, np.ones(len(steps)))
    _validate_ranges(rows, value_range, ("values", "proxy"), "lower= and upper=")
    return _tally_values(rows, value_range, unit_codes, group_column)


def open_proxy_table(path: PathLike, selection: ProxySelection) -> Table:
    names = [*selection.list_outcome_columns(), *list_group_columns(selection.by), selection.unit]
    return Table(path, [[name, *name.split(",")] for name in names if name])


def resolve_proxy_columns(dataset: Dataset, selection: ProxySelection) -> ProxySelection:
    """The selection with each column named exactly as the dataset names it."""
    given = {key: getattr(selection, key) for key in ("proxy", "value", "true", "pred", "unit")}
    named = {key: dataset.find_column(name) for key, name in given.items() if name is not None}
    by = resolve_group_columns(dataset, selection.by)
    roles = {
        "true": (conventions.TRUE_NAMES, "reference labels"),
        "pred": (conventions.PREDICTED_NAMES, "predictions"),
    }
    for key, (names, role) in roles.items():
        if key not in named and "value" not in named:
            used = [*named.values(), *list_group_columns(by)]
            named[key] = conventions.infer_column(dataset, names, used, f"--{key}", role)
    if len(set(named.values())) < len(named):
        raise InputError("--proxy, the reference and the predictions must be different columns.")
    return msgspec.structs.replace(selection, by=by, **named)


def tally_proxy_dataset(
    dataset: Dataset, selection: ProxySelection, value_range: ValueRange | None
) -> ProxyTally:
    """Counts in the dataset's engine. `selection` is resolved, and classes have no range."""
    keys = get_group_keys(selection.by)
    if value_range is None:
        names = {"true": str(selection.true), "pred": str(selection.pred), "proxy": selection.proxy}
        result = dataset.aggregate(keys=keys | names, nullable=["true"])
        true, pred, proxy = (result.keys[alias] for alias in names)
        counts = result.values["n"].astype(np.float64)
        return _tally_classes(true, pred, proxy, selection.labels, get_group_column(result), counts)

    def count_steps(rows: LazyRows) -> LazyRows:
        import narwhals as nw

        steps = _scale_proxy(nw.col("proxy"), value_range).floor()
        return count_distinct_rows(rows.with_columns(proxy=steps))

    numbers = {"value": str(selection.value), "proxy": selection.proxy}
    keys |= {"unit": selection.unit} if selection.unit else {}
    result = dataset.aggregate(keys=keys, numbers=numbers, nullable=["value"], query=count_steps)
    rows = _Rows(*(result.values[alias].astype(np.float64) for alias in (*numbers, "n")))
    descriptions = [f"Column {format_value(name)}" for name in numbers.values()]
    _validate_ranges(rows, value_range, descriptions, "--range LOW,HIGH")
    units = encode_units(result.keys["unit"]) if selection.unit else None
    return _tally_values(rows, value_range, units, get_group_column(result))


def recount_proxy_file(
    path: PathLike, stored_selection: Any, value_range: ValueRange | None
) -> ProxyTally:
    try:
        selection = msgspec.convert(stored_selection, ProxySelection)
    except msgspec.ValidationError as error:
        raise InputError(f"The certificate's provenance.selection is damaged: {error}.") from error
    with open_proxy_table(path, selection) as table:
        return tally_proxy_dataset(table, resolve_proxy_columns(table, selection), value_range)


def _tally_classes(
    true: Column, pred: Column, proxy: Column, labels: Any, groups: Column | None, counts: Floats
) -> ProxyTally:
    labels = None if labels is None else tuple(labels)
    pred, proxy = clean_class_column(labels, pred), clean_class_column(labels, proxy)
    is_missing = _find_missing_values(true, [*pred.values, *proxy.values], labels)
    is_labelled = ~is_missing[true.codes]
    _require_partial_labels(is_labelled)
    values = [value for value, missing in zip(true.values, is_missing, strict=True) if not missing]
    codes = ((~is_missing).cumsum() - 1)[true.codes[is_labelled]]
    columns = clean_class_column(labels, replace(true, values=values, codes=codes)), pred, proxy
    # The predictions come first, because they are compared with each of the other two.
    found, indices = resolve_labels([pred, proxy, columns[0]], labels)
    unmatched = np.setdiff1d(indices[2], np.append(*indices[:2]))
    if labels is None and len(unmatched):
        raise _build_placeholder_error(true, found[unmatched[0]])
    predicted, judged, references = (
        own[column.codes] for own, column in zip(indices, (pred, proxy, columns[0]), strict=True)
    )
    cells = np.full(len(counts), np.nan)
    cells[is_labelled] = references * len(found) + predicted[is_labelled]
    rows = _Rows(cells, (judged * len(found) + predicted).astype(np.float64), counts)

    names, group_indices = ([], None) if groups is None else index_groups(groups)
    categories = {
        "how often the proxy agrees with the prediction": (judged == predicted).astype(np.int64),
        "the proxy's labels": judged,
        "the predictions": predicted,
    }
    check_random_subset(is_labelled, counts, categories | _describe_groups(group_indices), {})
    by_group = {name: rows.select(group_indices == index) for index, name in enumerate(names)}
    return ProxyTally(
        _count_rows(rows), {k: _count_rows(own) for k, own in by_group.items()}, found
    )


def _find_missing_values(true: Column, others: list[Any], labels: tuple[Any, ...] | None) -> Any:
    """Which of the column's distinct values mean "no reference label"."""
    classes = set(map(normalize_label, others if labels is None else labels))
    placeholders = [
        value
        for value in true.values
        if isinstance(value, str) and normalize_label(value) in _MISSING_TEXT - classes
    ]
    if placeholders and labels is None:
        raise _build_placeholder_error(true, placeholders[0])
    return np.array([value is None or value in placeholders for value in true.values])


def _build_placeholder_error(true: Column, value: Any) -> InputError:
    return InputError(
        f"{true.name} holds {format_value(value)}, which neither the model nor the proxy gives. It "
        "may be a class or mean that a row has no reference label. Leave unlabelled rows empty, or "
        f"list the classes in {true.format_option('labels')}."
    )


def _scale_proxy(values: Any, value_range: ValueRange) -> Any:
    """Its floor is the nearest step. `values` is an array or a Narwhals expression."""
    lower, upper = value_range
    return (values - lower) * (_PROXY_STEP_COUNT / (upper - lower)) + 0.5


def _validate_ranges(
    rows: _Rows, value_range: ValueRange, names: Iterable[str], option: str
) -> None:
    lower, upper = value_range
    is_outside = (
        (rows.references < lower) | (rows.references > upper),
        ~((rows.proxies >= 0) & (rows.proxies <= _PROXY_STEP_COUNT)),
    )
    for name, mask in zip(names, is_outside, strict=True):
        if mask.any():
            raise InputError(
                f"{name} is outside the range [{lower:g}, {upper:g}] in {rows.counts @ mask:,.0f} "
                f"rows. The reference and the proxy need one scale: give its ends with {option}."
            )


def _tally_values(
    rows: _Rows, value_range: ValueRange, units: Integers | None, groups: Column | None
) -> ProxyTally:
    """`rows.proxies` are steps."""
    _require_partial_labels(~np.isnan(rows.references))

    def build_observations(mask: Any) -> _Rows:
        own = rows.select(mask)
        return own if units is None else _average_units(own, units[mask], value_range)

    def count_values(own: _Rows) -> ProxyCounts:
        lower, upper = value_range
        proxies = (lower + (upper - lower) * own.proxies / _PROXY_STEP_COUNT).clip(lower, upper)
        return _count_rows(replace(own, proxies=proxies))

    names, indices = ([], None) if groups is None else index_groups(groups)
    overall = build_observations(slice(None))
    check_random_subset(
        ~np.isnan(overall.references),
        overall.counts,
        _describe_groups(indices if units is None else None),
        {"the proxy's values": overall.proxies.astype(np.int64)},
    )
    by_group = {
        name: count_values(build_observations(indices == k)) for k, name in enumerate(names)
    }
    return ProxyTally(count_values(overall), by_group, has_units=units is not None)


def _average_units(rows: _Rows, units: Integers, value_range: ValueRange) -> _Rows:
    """Sums run over the sorted distinct values, so that they do not depend on the row order."""
    units = np.unique(units, return_inverse=True)[1]
    is_labelled = ~np.isnan(rows.references)
    sizes, labelled_sizes = (np.bincount(units, rows.counts * own) for own in (1, is_labelled))
    if partial_count := np.count_nonzero((labelled_sizes > 0) & (labelled_sizes < sizes)):
        raise InputError(
            f"{partial_count:,} units have reference labels on only some of their rows. Choose "
            "whole units at random, and label every row of each."
        )
    pairs, indices = np.unique(units + 1j * np.nan_to_num(rows.references), return_inverse=True)
    sums = np.bincount(pairs.real.astype(np.int64), pairs.imag * np.bincount(indices, rows.counts))
    references = np.where(labelled_sizes > 0, (sums / sizes).clip(*value_range), np.nan)
    steps = np.rint(np.bincount(units, rows.proxies * rows.counts) / sizes)
    return _Rows(references, steps, np.ones(len(sizes)))


def _describe_groups(indices: Integers | None) -> dict[str, Integers]:
    return {} if indices is None else {"their groups": indices}


def _require_partial_labels(is_labelled: Any) -> None:
    if is_labelled.all():
        raise InputError(
            "Every row has a reference label, so the proxy would be ignored. If a placeholder such "
            "as 0, -1 or TODO marks the unlabelled rows, leave those empty. Otherwise drop --proxy "
            "or proxy=."
        )
    if not is_labelled.any():
        raise InputError(
            "No row has a reference label, so only the proxy could be certified. Label a uniformly "
            "random subset of the rows: a few hundred are often enough."
        )


def _count_rows(rows: _Rows) -> ProxyCounts:
    is_labelled = ~np.isnan(rows.references)
    labelled, rest = rows.select(is_labelled), rows.select(~is_labelled)
    pairs = _sum_counts(labelled.references + 1j * labelled.proxies, labelled.counts)
    if len(pairs) > MAX_LABELLED_ROWS:
        raise InputError(
            f"The reference and the proxy have more than {MAX_LABELLED_ROWS:,} different pairs of "
            "values. With so many reference labels, certify the labelled rows without a proxy."
        )
    return ProxyCounts(
        [(pair.real, pair.imag, count) for pair, count in pairs],
        _sum_counts(rest.proxies, rest.counts),
    )


def _sum_counts(keys: Any, counts: Floats) -> list[tuple[Any, int]]:
    distinct, indices = np.unique(keys, return_inverse=True)
    return list(zip(distinct.tolist(), map(int, np.bincount(indices, counts)), strict=True))
