"""From each unit's counts to sufficient statistics of bounded size.

A unit's counts, divided by its size, are one point of the simplex. The statistics are the sum of
those points, and the histogram over the points of each mean or ratio that a claim can be about.
All sums across units are of integers, so neither row order nor batching changes a bit.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.histogram import (
    MAX_BINS,
    MAX_GROUP_BINS,
    HistogramBuilder,
    Histograms,
    count_rows,
    divide_outward,
    sum_by_rows,
)
from riskcert.numerics.rounding import EPS
from riskcert.numerics.sparse import SparseCounts
from riskcert.tables.unit_counts import UnitBatch, UnitCounts

_LIMB = 2.0**30
_MAX_EXPANDED_ROWS = 1 << 21


@dataclass(frozen=True, eq=False)
class UnitQueries:
    """The histograms to compute, each under the name of its claim.

    `proportions` holds some of "rates", "error" and "exceedance". `class_ratios[name][r, c]` is the
    vector of coefficients on a class's (tp, fn, fp, tn) that gives its r-th member's numerator
    (c = 0) or, if there is one, denominator (c = 1). `partition` maps cells to named types.
    """

    shape: tuple[int, ...]
    partition: Integers | None
    type_count: int
    proportions: tuple[str, ...]
    class_ratios: Mapping[str, Integers]
    losses: Mapping[str, Floats]


class UnitStatistics(NamedTuple):
    """Of a matrix's cells, the members of "rates" are those observed and then one for the rest."""

    counts: SparseCounts
    histograms: dict[str, Histograms]


def summarize_units(
    batches: UnitCounts, queries: UnitQueries
) -> tuple[UnitStatistics, dict[str, UnitStatistics]]:
    """The statistics of all units, and those of each unit's rows within each group."""
    names = batches.group_names
    overall = _Accumulator(queries, 1, MAX_BINS)
    by_group = _Accumulator(queries, len(names), MAX_GROUP_BINS)
    for batch in batches:
        overall.add(batch._replace(groups=np.zeros_like(batch.groups)))
        if names:
            by_group.add(batch)
    return overall.build(0), {name: by_group.build(index) for index, name in enumerate(names)}


class _Points(NamedTuple):
    """A point is one unit within one group. Entries are sorted by point, and then by cell."""

    groups: Integers
    sizes: Integers
    starts: Integers
    entry_points: Integers
    cells: Integers
    weights: Integers

    def count_distinct(self, indices: Integers, *columns: Integers) -> list[Integers]:
        """The distinct (group, size, *columns) over the points at `indices`, then their counts."""
        rows, counts = count_rows([self.groups[indices], self.sizes[indices], *columns])
        return [*rows, counts]


class _Accumulator:
    def __init__(self, queries: UnitQueries, group_count: int, max_bins: int) -> None:
        self._queries, self._outcome_count = queries, math.prod(queries.shape)
        self._stride = 2 * max(self._outcome_count, queries.type_count)  # above any member count
        self._point_counts = np.zeros(group_count, np.int64)
        self._limbs = [np.zeros(0, np.int64)] * 3  # flat (group, cell), high limb, low limb
        column_counts = dict.fromkeys(queries.proportions, 1) | {
            name: coefficients.shape[1] for name, coefficients in queries.class_ratios.items()
        }
        self._builders = {
            name: HistogramBuilder((0.0, 1.0), column_count, max_bins)
            for name, column_count in column_counts.items()
        } | {
            name: HistogramBuilder((float(loss.min()), float(loss.max())), 1, max_bins)
            for name, loss in queries.losses.items()
        }

    def add(self, batch: UnitBatch) -> None:
        points, queries = _merge_entries(batch), self._queries
        self._point_counts += np.bincount(points.groups, minlength=len(self._point_counts))
        entries = points.count_distinct(points.entry_points, points.cells, points.weights)
        self._add_counts(*entries)
        for name in queries.proportions:
            for groups, sizes, members, hits, counts in self._list_hits(name, points, entries):
                self._add_fractions(name, groups, members, hits[:, None], sizes, counts)
        if queries.class_ratios:
            groups, sizes, classes, tp, fn, fp, counts = _count_quadrants(points, queries.shape[0])
            quadrants = np.column_stack([tp, fn, fp, sizes - tp - fn - fp])
            for name, coefficients in queries.class_ratios.items():
                for row, matrix in enumerate(coefficients):
                    members = row * queries.shape[0] + classes
                    self._add_fractions(name, groups, members, quadrants @ matrix.T, sizes, counts)
        for name, loss in queries.losses.items():
            self._add_loss(name, loss.ravel(), points)

    def build(self, group: int) -> UnitStatistics:
        keys, high, low = self._limbs
        first, size = group * self._outcome_count, int(self._point_counts[group])
        rows = slice(*np.searchsorted(keys, [first, first + self._outcome_count]))
        # A count that rounded to 0 would make its cell look unobserved.
        values = np.maximum((high[rows] + low[rows] / _LIMB) / _LIMB, math.ulp(size + 1.0))
        counts = SparseCounts(self._queries.shape, keys[rows] - first, values)
        histograms = {}
        for name, builder in self._builders.items():
            own = builder.build().select(group * self._stride, self._stride)
            histograms[name] = self._add_default_bins(name, own, counts, size)
        return UnitStatistics(counts, histograms)

    def _add_counts(
        self,
        groups: Integers,
        sizes: Integers,
        cells: Integers,
        weights: Integers,
        counts: Integers,
    ) -> None:
        fraction, whole = np.modf(weights / sizes * _LIMB)
        limbs = [counts * x.astype(np.int64) for x in (whole, np.rint(fraction * _LIMB))]
        new = groups * self._outcome_count + cells, *limbs
        keys, high, low = map(np.concatenate, zip(self._limbs, new, strict=True))
        (distinct,), high = sum_by_rows([keys], high)
        self._limbs = [distinct, high, sum_by_rows([keys], low)[1]]

    def _list_hits(
        self, name: str, points: _Points, entries: list[Integers]
    ) -> Iterator[list[Integers]]:
        """Columns of group, size, member, hits and count. Points with no hits may be left out."""
        partition = self._queries.partition
        if name == "exceedance":
            yield from _list_exceedances(points)
        elif name == "error":
            true, predicted = np.divmod(points.cells, self._queries.shape[0])
            hits = np.add.reduceat(points.weights * (true != predicted), points.starts)
            yield points.count_distinct(np.arange(len(hits)), np.zeros_like(hits), hits)
        elif partition is None:
            yield entries
        else:
            types = partition.ravel()[points.cells]
            (indices, members), hits = sum_by_rows([points.entry_points, types], points.weights)
            yield points.count_distinct(indices, members, hits)

    def _add_fractions(
        self,
        name: str,
        groups: Integers,
        members: Integers,
        numerators: Integers,
        sizes: Integers,
        counts: Integers,
    ) -> None:
        lower, upper = divide_outward(numerators, sizes[:, None])
        self._builders[name].add(groups * self._stride + members, lower, upper.clip(0, 1), counts)

    def _add_loss(self, name: str, loss: Floats, points: _Points) -> None:
        terms = points.weights / points.sizes[points.entry_points] * loss[points.cells]
        # bincount adds in the order of the cells, on every platform.
        means, magnitudes = (np.bincount(points.entry_points, x) for x in (terms, abs(terms)))
        term_counts = np.bincount(points.entry_points)
        errors = np.where(term_counts > 1, (term_counts + 4) * EPS * magnitudes, 0.0)
        ends = [(means + sign * errors).clip(loss.min(), loss.max())[:, None] for sign in (-1, 1)]
        counts = np.ones(len(means), np.int64)
        self._builders[name].add(points.groups * self._stride, ends[0], ends[1], counts)

    def _add_default_bins(
        self, name: str, histograms: Histograms, counts: SparseCounts, size: int
    ) -> Histograms:
        """Adds to each member the bin of the points that have no entry in it."""
        queries, members = self._queries, histograms.members
        member_count = {"rates": queries.type_count, "exceedance": queries.shape[0] - 1}.get(
            name, 1
        )
        if name == "rates" and len(queries.shape) == 2 and queries.partition is None:
            members = np.searchsorted(counts.indices, members)
            member_count = min(len(counts.indices) + 1, member_count)
        defaults: Floats = np.zeros((member_count, 1))
        if name in queries.class_ratios:  # Such a point holds only true negatives.
            defaults = np.repeat(
                queries.class_ratios[name][..., 3], queries.shape[0], axis=0
            ).astype(float)
        absent = size - np.bincount(members, histograms.counts, len(defaults)).astype(np.int64)
        added = np.flatnonzero(absent)
        members = np.append(added, members)
        order = np.argsort(members, kind="stable")
        return Histograms(
            members[order],
            np.concatenate((defaults[added], histograms.lower))[order],
            np.concatenate((defaults[added], histograms.upper))[order],
            np.append(absent[added], histograms.counts)[order],
        )


def _merge_entries(batch: UnitBatch) -> _Points:
    keys, weights = sum_by_rows([batch.groups, batch.units, batch.cells], batch.weights)
    groups, units, cells = keys
    is_start = np.append(True, (units[1:] != units[:-1]) | (groups[1:] != groups[:-1]))
    starts = np.flatnonzero(is_start)
    sizes = np.add.reduceat(weights, starts)
    return _Points(groups[starts], sizes, starts, is_start.cumsum() - 1, cells, weights)


def _count_quadrants(points: _Points, class_count: int) -> list[Integers]:
    """Columns of group, size, class, tp, fn, fp and count, over the classes that points involve."""
    true, predicted = np.divmod(points.cells, class_count)
    is_error = true != predicted
    columns = [
        np.append(points.entry_points, points.entry_points[is_error]),
        np.append(true, predicted[is_error]),
        np.append(is_error, np.full(np.count_nonzero(is_error), 2)),  # 0: tp, 1: fn, 2: fp
    ]
    weights = np.append(points.weights, points.weights[is_error])
    (indices, classes, kinds), sums = sum_by_rows(columns, weights)
    is_start = np.append(True, (indices[1:] != indices[:-1]) | (classes[1:] != classes[:-1]))
    quadrants = np.zeros((3, np.count_nonzero(is_start)), np.int64)
    quadrants[kinds, is_start.cumsum() - 1] = sums
    return points.count_distinct(indices[is_start], classes[is_start], *quadrants)


def _list_exceedances(points: _Points) -> Iterator[list[Integers]]:
    """At each edge from a point's previous band up to an entry's, the hits are the same."""
    first_edges = np.append(0, points.cells[:-1])
    first_edges[points.starts] = 0
    hits = points.sizes.cumsum()[points.entry_points] - points.weights.cumsum() + points.weights
    spans = points.cells - first_edges
    columns = points.count_distinct(points.entry_points, first_edges, spans, hits)
    height = max(1, _MAX_EXPANDED_ROWS // (int(spans.max()) + 1))
    for start in range(0, len(columns[0]), height):
        groups, sizes, first_edges, spans, hits, counts = (
            x[start : start + height] for x in columns
        )
        rows = np.repeat(np.arange(len(spans)), spans)
        edges = first_edges[rows] + np.arange(len(rows)) - (spans.cumsum() - spans)[rows]
        yield [groups[rows], sizes[rows], edges, hits[rows], counts[rows]]
