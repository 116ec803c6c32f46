"""Groups of examples: the values of one column, or the combinations of several."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from riskcert.error_types.labels import sort_labels
from riskcert.errors import InputError, format_value, format_values
from riskcert.numerics.arrays import Integers
from riskcert.tables.column import Column, as_array, check_lengths, read_column
from riskcert.tables.dataset import Aggregate, Dataset
from riskcert.tables.spelling import collect_spellings

MAX_GROUPS = 1_000
GROUP_SEPARATOR = "/"

GroupColumns = str | tuple[str, ...] | None


class _CrossedColumn(Column):
    """Its values are the names of crossed groups, already in order."""


def list_group_columns(by: str | Sequence[str] | None) -> tuple[str, ...]:
    return () if by is None else tuple(by) if isinstance(by, list | tuple) else (str(by),)


def resolve_group_columns(dataset: Dataset, by: str | Sequence[str] | None) -> GroupColumns:
    """The columns that `by` names. A name that is not a column is split at its commas."""
    names: list[str] = []
    for name in list_group_columns(by):
        try:
            names.append(dataset.find_column(name))
        except InputError:
            if "," not in str(name):
                raise
            names += map(dataset.find_column, name.split(","))
    distinct = tuple(dict.fromkeys(names))
    return distinct[0] if len(distinct) == 1 else distinct or None


def get_group_keys(by: str | Sequence[str] | None) -> dict[str, str]:
    """The `keys` of `Dataset.aggregate` for the group columns `by`."""
    return {f"group{index}": name for index, name in enumerate(list_group_columns(by))}


def get_group_column(result: Aggregate) -> Column | None:
    """The group of each row of a result that has the keys of `get_group_keys`."""
    aliases = (f"group{index}" for index in range(len(result.keys)))
    columns = [result.keys[alias] for alias in aliases if alias in result.keys]
    return _cross_columns(columns) if columns else None


def read_groups(groups: Any) -> Column:
    """One column, or the crossed columns of a list, dict, frame or two-dimensional array."""
    columns = _split_columns(groups)
    if columns is None:
        return _cross_columns([read_column(groups, "groups")])
    return _cross_columns([read_column(data, f"groups[{key!r}]") for key, data in columns.items()])


def index_groups(groups: Column) -> tuple[list[str], Integers]:
    """The group names in order, and the index of each row's group."""
    if isinstance(groups, _CrossedColumn):
        return groups.values, groups.codes
    check_group_count(groups)
    own = [unicodedata.normalize("NFC", str(value).strip()) for value in groups.values]
    names = [str(name) for name in sort_labels(set(own))]
    collect_spellings(replace(groups, values=names), is_declarable=False)
    indices = {name: index for index, name in enumerate(names)}
    return names, np.array([indices[name] for name in own], np.int64)[groups.codes]


def check_group_count(column: Column) -> None:
    if len(column.values) > MAX_GROUPS:
        unit_option = "--unit" if column.in_file else "units="
        raise InputError(
            f"{column.name}: more than {MAX_GROUPS:,} different values, which is the limit on "
            f"groups (such as {format_values(column.values[:3])}). If it is an ID, give it as "
            f"{unit_option}; if it is a measurement, bin it into ranges."
        )


def _split_columns(groups: Any) -> Mapping[Any, Any] | None:
    """The columns in `groups` by name or index, or None if it is itself one column."""
    if isinstance(groups, Mapping):
        return groups or None
    names = getattr(groups, "column_names", getattr(groups, "columns", None))
    if names is not None:
        return {name: groups[name] for name in names}
    if isinstance(groups, list | tuple) and groups and np.ndim(groups[0]) == 1:
        is_column_list = len(groups) <= len(groups[0]) and not isinstance(groups[0], tuple)
        return (
            dict(enumerate(groups))
            if is_column_list
            else _split_columns(as_array(groups, "groups"))
        )
    return dict(enumerate(groups.T)) if getattr(groups, "ndim", 1) == 2 else None


def _cross_columns(columns: list[Column]) -> Column:
    """One group for each combination that occurs, named like `York/female`."""
    check_group_count(first := columns[0])
    if len(columns) == 1:
        return first
    check_lengths({column.name: len(column) for column in columns})
    name = " crossed with ".join(column.name for column in columns)
    names, codes = index_groups(first)
    for column in columns[1:]:
        levels, level_codes = index_groups(column)
        combined = codes * len(levels) + level_codes
        is_present = np.bincount(combined) > 0
        pairs = (divmod(index, len(levels)) for index in np.flatnonzero(is_present).tolist())
        names = [f"{names[outer]}{GROUP_SEPARATOR}{levels[inner]}" for outer, inner in pairs]
        codes = (is_present.cumsum() - 1)[combined]
        if len(names) > MAX_GROUPS:
            raise InputError(
                f"{name}: {len(names):,} combinations, over the limit of {MAX_GROUPS:,} groups. "
                "Cross fewer columns, or merge their values."
            )
    if len(set(names)) < len(names):
        duplicate = next(group for group in names if names.count(group) > 1)
        raise InputError(
            f"{name}: two combinations would both be named {format_value(duplicate)}. "
            f"Replace the {GROUP_SEPARATOR!r} in their values."
        )
    return _CrossedColumn(name, names, codes, first.in_file)
