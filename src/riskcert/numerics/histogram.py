"""Histograms of bounded size, whose bins record the least and the greatest value that they hold.

A bound evaluated at each bin's worst corner is sound however the bins were chosen, and exact while
no bin holds two values. The result depends neither on the order of the observations nor on how
they were split into batches.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from riskcert.certificate.schema.witness import HistogramRecord
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.rounding import round_down, round_up

MAX_KEY_BITS = 20
MAX_BINS = 1 << 16
MAX_GROUP_BINS = 1 << 18
"""The limit for the histograms of all groups together."""

_MIN_KEY_BITS = 6
_MAX_ENTRIES_PER_ROW = 8


@dataclass(frozen=True, eq=False)
class Histograms:
    """One histogram for each member of a family. `lower` and `upper` have a row for each bin."""

    members: Integers
    lower: Floats
    upper: Floats
    counts: Integers

    @classmethod
    def decode(cls, record: HistogramRecord) -> Self:
        counts = np.array(record.counts, np.int64)
        members = np.array(record.members or np.zeros(len(counts)), np.int64)
        lower, upper = (np.array(x or record.lower, float).T for x in (record.lower, record.upper))
        return cls(members, lower, upper, counts)

    def encode(self) -> HistogramRecord:
        return HistogramRecord(
            self.counts.tolist(),
            self.lower.T.tolist(),
            None if np.array_equal(self.lower, self.upper) else self.upper.T.tolist(),
            self.members.tolist() if self.members.any() else None,
        )

    def select(self, member: int, member_count: int = 1) -> Self:
        """The histograms of `member_count` members from `member` on, renumbered from 0."""
        rows = slice(*np.searchsorted(self.members, [member, member + member_count]))
        members = self.members[rows] - member
        return type(self)(members, self.lower[rows], self.upper[rows], self.counts[rows])

    def resample(self, size: int, generator: np.random.Generator) -> Self:
        """`size` independent draws from each member's histogram."""
        parts = np.split(self.counts, np.flatnonzero(np.diff(self.members)) + 1)
        counts = np.concatenate([generator.multinomial(size, own / own.sum()) for own in parts])
        rows = np.flatnonzero(counts)
        return type(self)(self.members[rows], self.lower[rows], self.upper[rows], counts[rows])

    @property
    def max_bin_width(self) -> float:
        return float((self.upper - self.lower).max(initial=0))

    def compute_means(self) -> Floats:
        """The mean of each column, with every observation at the centre of its bin."""
        means: Floats = self.counts @ (self.lower + self.upper) / (2 * self.counts.sum())
        return means.clip(self.lower.min(0), self.upper.max(0))


class HistogramBuilder:
    """Accumulates `Histograms`, and halves their resolution whenever they exceed `max_bins`."""

    def __init__(
        self,
        value_range: tuple[float, float],
        column_count: int,
        max_bins: int = MAX_BINS,
        key_bits: int = MAX_KEY_BITS,
    ) -> None:
        self._value_range, self._max_bins, self._key_bits = value_range, max_bins, key_bits
        indices, values = np.zeros(0, np.int64), np.zeros((0, column_count))
        self._keys = np.zeros((0, column_count), np.int64)
        self._histograms = Histograms(indices, values, values, indices)

    def add(self, members: Integers, lower: Floats, upper: Floats, counts: Integers) -> None:
        """Adds `counts[i]` observations between the rows `lower[i]` and `upper[i]`."""
        old = self._histograms
        self._histograms = Histograms(
            np.concatenate((old.members, members)),
            np.concatenate((old.lower, lower + 0.0)),
            np.concatenate((old.upper, upper + 0.0)),
            np.concatenate((old.counts, counts)),
        )
        keys = compute_bin_key(lower, self._value_range, self._key_bits).astype(np.int64)
        self._keys = np.concatenate((self._keys, keys))
        if len(self._keys) > self._max_bins:
            self._reduce_resolution()
        self._merge_bins()

    def build(self) -> Histograms:
        return self._histograms

    def _reduce_resolution(self) -> None:
        """Sorts only the keys, which is several times faster than merging at each resolution."""
        (members, *keys), _ = count_rows([self._histograms.members, *self._keys.T])
        shift = 0
        while len(members) > self._max_bins and self._key_bits - shift > _MIN_KEY_BITS:
            (members, *keys), _ = count_rows([members, *(key >> 1 for key in keys)])
            shift += 1
        self._keys >>= shift
        self._key_bits -= shift

    def _merge_bins(self) -> None:
        old = self._histograms
        order, starts = sort_rows([old.members, *self._keys.T])
        self._keys = self._keys[order[starts]]
        self._histograms = Histograms(
            old.members[order[starts]],
            np.minimum.reduceat(old.lower[order], starts),
            np.maximum.reduceat(old.upper[order], starts),
            np.add.reduceat(old.counts[order], starts),
        )


def compute_bin_key(values: Any, value_range: tuple[float, float], key_bits: int) -> Any:
    """A number from 0 to 2^key_bits whose floor is the bin, for an array or a Narwhals expression.

    Bins narrow towards both ends of the range, as a mean's standard error does. Square roots are
    correctly rounded, so every platform and engine gives the same bins.
    """
    lower, upper = value_range
    sqrt = np.sqrt if isinstance(values, np.ndarray) else lambda expression: expression.sqrt()
    position = (values - lower) / ((upper - lower) or 1.0)
    return (sqrt(position) - sqrt(1 - position) + 1) * 2.0 ** (key_bits - 1)


def sort_rows(columns: Sequence[Integers]) -> tuple[Integers, Integers]:
    """The order that sorts rows of non-negative integers, and where each distinct row starts."""
    packed = _pack_rows(columns)
    order = np.lexsort(columns[::-1]) if packed is None else np.argsort(packed)
    return order, _find_starts([key[order] for key in (columns if packed is None else [packed])])


def count_rows(columns: Sequence[Integers]) -> tuple[list[Integers], Integers]:
    """The distinct rows of non-negative integers, as columns, and how often each occurs."""
    packed = _pack_rows(columns)
    if packed is None:
        order, starts = sort_rows(columns)
        return [column[order[starts]] for column in columns], np.diff(starts, append=len(order))
    if _is_dense(columns):
        return _unpack_nonzero(np.bincount(packed), columns)
    distinct, counts = np.unique(packed, return_counts=True)
    return _unpack_rows(distinct, columns), counts


def sum_by_rows(columns: Sequence[Integers], weights: Integers) -> tuple[list[Integers], Integers]:
    """The sorted distinct rows of non-negative integers, and the total weight of each."""
    if _is_dense(columns) and (weights > 0).all() and (packed := _pack_rows(columns)) is not None:
        totals = np.zeros(packed.max(initial=0) + 1, np.int64)
        np.add.at(totals, packed, weights)
        return _unpack_nonzero(totals, columns)
    # Sorting the weights along with the keys is several times faster than an indirect sort.
    (*keys, weights), counts = count_rows([*columns, weights])
    starts = _find_starts(keys)
    return [key[starts] for key in keys], np.add.reduceat(weights * counts, starts)


def divide_outward(numerators: Integers, denominators: Integers) -> tuple[Floats, Floats]:
    """Floats below and above each quotient. They are equal where it is plainly exact."""
    quotients = numerators / denominators
    is_dyadic = (denominators & (denominators - 1) == 0) | (numerators % denominators == 0)
    is_exact = is_dyadic & (np.maximum(abs(numerators), denominators) < 2**53)
    return (
        np.where(is_exact, quotients, round_down(quotients, 2)),
        np.where(is_exact, quotients, round_up(quotients, 2)),
    )


def _find_starts(sorted_columns: Sequence[Integers]) -> Integers:
    is_start = np.zeros(len(sorted_columns[0]), bool)
    is_start[:1] = True
    for column in sorted_columns:
        is_start[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(is_start)


def _get_bit_widths(columns: Sequence[Integers]) -> list[int]:
    return [int(column.max(initial=0)).bit_length() for column in columns]


def _is_dense(columns: Sequence[Integers]) -> bool:
    """Whether a table with an entry for every possible row is faster than sorting the rows."""
    return 1 << sum(_get_bit_widths(columns)) <= _MAX_ENTRIES_PER_ROW * len(columns[0])


def _unpack_nonzero(table: Integers, like: Sequence[Integers]) -> tuple[list[Integers], Integers]:
    packed = np.flatnonzero(table != 0)
    return _unpack_rows(packed, like), table[packed]


def _unpack_rows(packed: Integers, like: Sequence[Integers]) -> list[Integers]:
    """The inverse of `_pack_rows(like)`."""
    columns = []
    for width in reversed(_get_bit_widths(like)[1:]):
        columns.append(packed & ((1 << width) - 1))
        packed = packed >> width
    return [packed, *columns[::-1]]


def _pack_rows(columns: Sequence[Integers]) -> Integers | None:
    """One integer for each row, in the same order, or None if that would overflow."""
    widths = _get_bit_widths(columns)
    if sum(widths) > 63:
        return None
    packed = columns[0].astype(np.int64)
    for column, width in zip(columns[1:], widths[1:], strict=True):
        packed <<= width
        packed |= column
    return packed
