"""Counts of each outcome, overall and by group."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.assumptions import Assumption
from riskcert.error_types.labels import Label
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.histogram import Histograms
from riskcert.numerics.sparse import SparseCounts
from riskcert.tables.column import Column, check_lengths, read_column
from riskcert.tables.groups import index_groups, read_groups
from riskcert.tables.plausibility import check_label_overlap, check_no_padding
from riskcert.tables.spelling import resolve_labels
from riskcert.tables.unit_counts import MAX_SOFT_ENTRIES, UnitCounts
from riskcert.tables.units import encode_units

MAX_CELLS = 50_000_000

_MIN_DENSE_BINS = 1 << 16


@dataclass(frozen=True, eq=False)
class Tally:
    """How often each outcome occurred."""

    labels: tuple[Label, ...]
    """Empty if the outcomes are types or bands."""
    sparse_counts: SparseCounts
    """True classes in rows and predictions in columns, or one entry for each type."""
    labels_inferred: bool = False
    sparse_groups: dict[str, SparseCounts] = field(default_factory=dict)
    """The counts of each group, which sum to `sparse_counts`."""
    soft: bool = False
    """Whether the counts are float64 sums of probabilities, and not int64."""
    assumptions: tuple[Assumption, ...] = ()
    """What reading the input had to assume, for the certificate to state."""
    units: UnitCounts | None = None
    """Each unit's own counts, or each example's soft prediction. They are then the evidence."""
    answers: dict[str | None, Histograms] = field(default_factory=dict)
    """With an abstain label, each observation's share answered: by group, and None for all."""

    @property
    def counts(self) -> NDArray[Any]:
        """`sparse_counts` as a dense array."""
        return self.sparse_counts.to_dense()

    @property
    def groups(self) -> dict[str, NDArray[Any]]:
        """`sparse_groups` as dense arrays."""
        return {name: counts.to_dense() for name, counts in self.sparse_groups.items()}

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Tally) and all(
            getattr(self, name) == getattr(other, name)
            for name in ("labels", "labels_inferred", "soft", "sparse_counts", "sparse_groups")
        )


@dataclass(frozen=True)
class Outcomes:
    """The outcome of each row, as an index into a flattened array of counts."""

    shape: tuple[int, ...]
    cells: Integers
    """With `probabilities`, the index of the true class."""
    labels: tuple[Label, ...] = ()
    labels_inferred: bool = False
    probabilities: Floats | None = None
    """For soft counts, the mass that each row puts on each label."""


def encode_pairs(
    true: Column,
    predicted: Column,
    labels: Iterable[object] | None,
    repeats: Integers | None = None,
    is_format_1: bool = False,
) -> Outcomes:
    """The confusion cell of each row. Row `i` stands for `repeats[i]` examples."""
    check_lengths({true.name: len(true), predicted.name: len(predicted)})
    resolved, (true_indices, predicted_indices) = resolve_labels([true, predicted], labels)
    if labels is None and not is_format_1:
        check_no_padding(true, predicted)
        check_label_overlap(true, predicted, repeats)
    class_count = len(resolved)
    cells = (true_indices * class_count)[true.codes]
    cells += predicted_indices[predicted.codes]
    return Outcomes((class_count, class_count), cells, resolved, labels is None)


def tally_pairs(
    true: Column,
    predicted: Column,
    labels: Iterable[object] | None,
    groups: Any = None,
    units: Any = None,
    repeats: Integers | None = None,
) -> Tally:
    """Counts two columns in which row `i` stands for `repeats[i]` examples."""
    return tally_outcomes(encode_pairs(true, predicted, labels, repeats), groups, units, repeats)


def tally_outcomes(
    outcomes: Outcomes, groups: Any = None, units: Any = None, repeats: Integers | None = None
) -> Tally:
    """Sums the rows' outcomes, overall and by group."""
    group_column = None if groups is None else read_groups(groups)
    unit_column = None if units is None else read_column(units, "units")
    extra = [column for column in (group_column, unit_column) if column is not None]
    check_lengths(
        {"the data": len(outcomes.cells)} | {column.name: len(column) for column in extra}
    )
    is_soft, size = outcomes.probabilities is not None, math.prod(outcomes.shape)
    names, group_indices = ([], None) if group_column is None else index_groups(group_column)
    if len(names) * size > MAX_CELLS:
        raise InputError(
            f"{len(names):,} groups of {size:,} cells each exceed the limit of {MAX_CELLS:,} "
            "cells in all. Merge groups, or certify each separately."
        )
    keys, key_count = outcomes.cells, outcomes.shape[0] if is_soft else size
    if group_indices is not None:
        keys, key_count = keys + group_indices * key_count, len(names) * key_count
    indices, sums = _sum_by_key(keys, key_count, outcomes.probabilities if is_soft else repeats)
    ends = np.searchsorted(indices, size * np.arange(len(names) + 1))
    by_group = {
        name: SparseCounts(outcomes.shape, indices[start:end] % size, sums[start:end])
        for name, start, end in zip(names, ends, ends[1:], strict=False)
        if start < end
    }
    if names:
        indices, sums = _sum_by_key(indices % size, size, sums)
    total = SparseCounts(outcomes.shape, indices, sums)
    tally = Tally(outcomes.labels, total, outcomes.labels_inferred, by_group, is_soft)
    if repeats is not None:  # The rows are already sums.
        return tally
    codes = None if unit_column is None else encode_units(unit_column)
    return replace(tally, units=collect_units(outcomes, codes, group_indices, names))


def collect_units(
    outcomes: Outcomes, units: Integers | None, groups: Integers | None, group_names: list[str]
) -> UnitCounts | None:
    """Each unit's counts or, without `units`, each soft prediction. None if the sums suffice."""
    cells, probabilities = outcomes.cells, outcomes.probabilities
    if probabilities is None:
        return None if units is None else UnitCounts.from_rows(cells, units, groups, group_names)
    if units is None and probabilities.size > MAX_SOFT_ENTRIES:
        return None
    return UnitCounts.from_probabilities(cells, probabilities, units, groups, group_names)


def _sum_by_key(
    keys: Integers, key_count: int, weights: NDArray[Any] | None
) -> tuple[Integers, NDArray[Any]]:
    """The nonzero sums of `weights` (by default 1) for each key, and their flat indices.

    A row's weight may be a vector. Memory follows the number of rows, not `key_count`.
    """
    addends: Any = np.int64(1) if weights is None else weights
    width = math.prod(addends.shape[1:])
    if key_count <= max(len(keys), _MIN_DENSE_BINS // width):
        distinct, positions = np.arange(key_count), keys
    else:
        distinct, positions = np.unique(keys, return_inverse=True)
    sums = np.zeros((len(distinct), *addends.shape[1:]), addends.dtype)
    np.add.at(sums, positions, addends)
    nonzero = np.flatnonzero(sums)
    return distinct[nonzero // width] * width + nonzero % width, sums.ravel()[nonzero]
