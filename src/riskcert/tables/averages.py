"""Histograms of per-row values, or of their averages within each unit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.histogram import (
    MAX_GROUP_BINS,
    MAX_KEY_BITS,
    HistogramBuilder,
    Histograms,
    divide_outward,
    sort_rows,
)

MAX_UNIT_ROWS = 2**29
"""Above this, a unit's sum of fixed-point values could overflow int64."""

_FRACTION_BITS = 33


@dataclass(frozen=True)
class FixedPoint:
    """Values as integers `value / step - offset`, whose sums do not depend on their order."""

    value_range: tuple[float, float]
    step: float
    offset: float

    @classmethod
    def for_range(cls, value_range: tuple[float, float]) -> Self:
        lower, upper = value_range
        step = 2.0 ** (math.frexp(upper - lower)[1] - _FRACTION_BITS)
        return cls(value_range, step, float(math.floor(lower / step)))

    def encode(self, values: Any) -> tuple[Any, Any]:
        """Whole floats below and above each value, for an array or a Narwhals expression."""
        scaled = values / self.step
        if isinstance(values, np.ndarray):
            return np.floor(scaled) - self.offset, np.ceil(scaled) - self.offset
        return scaled.floor() - self.offset, scaled.ceil() - self.offset

    def average(self, lower: Integers, upper: Integers, sizes: Integers) -> tuple[Floats, Floats]:
        """Limits on each mean, from the sums of `sizes` encoded lower and upper values."""
        if sizes.max(initial=0) > MAX_UNIT_ROWS:
            raise InputError(f"A unit has more than {MAX_UNIT_ROWS:,} rows. Subsample its rows.")
        low, high = divide_outward(lower, sizes)[0], divide_outward(upper, sizes)[1]
        if self.offset:
            low, high = self._add_offset(low, -np.inf), self._add_offset(high, np.inf)
        return (low * self.step).clip(*self.value_range), (high * self.step).clip(*self.value_range)

    def _add_offset(self, values: Floats, direction: float) -> Floats:
        sums = values + self.offset
        is_exact = (values % 1 == 0) & (abs(sums) < 2**53)
        return np.where(is_exact, sums, np.nextafter(sums, direction))


class ValueSummary:
    """Accumulates the histogram of all observations, and one for each group.

    An observation is a row or, given `units`, a unit's average. A group's observations are the
    averages of each unit's rows within that group. A unit must not span two batches.
    """

    def __init__(
        self,
        value_range: tuple[float, float],
        column_count: int = 1,
        group_key_bits: int = MAX_KEY_BITS,
    ) -> None:
        self.fixed_point = FixedPoint.for_range(value_range)
        self.overall = HistogramBuilder(value_range, column_count)
        self.by_group = HistogramBuilder(value_range, column_count, MAX_GROUP_BINS, group_key_bits)

    def add(
        self,
        columns: Sequence[Floats],
        *,
        units: Integers | None = None,
        groups: Integers | None = None,
        repeats: Integers | None = None,
    ) -> None:
        """Adds rows whose values lie in the range. Row i stands for `repeats[i]` equal rows."""
        values = np.column_stack(columns).astype(np.float64, copy=False)
        lower, upper = self.fixed_point.value_range
        if not ((lower <= values) & (values <= upper)).all():
            raise InputError(f"Every value must lie in the range [{lower}, {upper}].")
        counts = np.ones(len(values), np.int64) if repeats is None else repeats
        if units is not None:
            low, high = (
                x.astype(np.int64) * counts[:, None] for x in self.fixed_point.encode(values)
            )
            self.add_sums(low, high, counts, units, groups)
            return
        self.overall.add(np.zeros(len(values), np.int64), values, values, counts)
        if groups is not None:
            self.by_group.add(groups, values, values, counts)

    def add_sums(
        self,
        lower: Integers,
        upper: Integers,
        sizes: Integers,
        units: Integers,
        groups: Integers | None,
    ) -> None:
        """Adds partial sums: row i totals the fixed-point values of `sizes[i]` rows of a unit."""
        for builder, members in ((self.overall, np.zeros_like(units)), (self.by_group, groups)):
            if members is not None:
                order, starts = sort_rows([members, units])
                sums = (np.add.reduceat(x[order], starts) for x in (lower, upper, sizes[:, None]))
                low, high = self.fixed_point.average(*sums)
                builder.add(members[order[starts]], low, high, np.ones(len(starts), np.int64))

    def build(self) -> tuple[Histograms, Histograms]:
        """The overall histogram, and those whose members are the groups' indices."""
        return self.overall.build(), self.by_group.build()


def summarize_values(
    columns: Sequence[Floats],
    value_range: tuple[float, float],
    *,
    units: Integers | None = None,
    groups: Integers | None = None,
    repeats: Integers | None = None,
) -> tuple[Histograms, Histograms]:
    """`ValueSummary` for one batch. `columns` is the values, or numerators and denominators."""
    summary = ValueSummary(value_range, len(columns))
    summary.add(columns, units=units, groups=groups, repeats=repeats)
    return summary.build()
