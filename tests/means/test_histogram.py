"""Histograms of values and of unit averages."""

from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from flint import arb

from riskcert.audit.gaffke import confirm_histogram
from riskcert.audit.histograms import check_proportion_bounds
from riskcert.bounds.gaffke import bound_histogram, bound_mean, bound_ratio
from riskcert.numerics.histogram import HistogramBuilder, Histograms, count_rows, sum_by_rows
from riskcert.tables.averages import ValueSummary, summarize_values
from riskcert.tables.units import encode_units


@pytest.mark.parametrize("limits", [(1, 1, 1), (3, 2, 5), (4000, 9, 70), (2**40, 2**30, 2)])
@pytest.mark.parametrize("weight_range", [(0, 2), (1, 9), (2**50, 2**50 + 9)])
def test_rows_are_counted_and_summed_exactly(limits, weight_range):
    generator = np.random.default_rng(0)
    rows, weights = (
        generator.integers(limits, size=(300, 3)),
        generator.integers(*weight_range, 300),
    )
    counts, totals = Counter(), Counter()
    for row, weight in zip(map(tuple, rows.tolist()), weights.tolist(), strict=True):
        counts[row] += 1
        totals[row] += weight
    for (columns, values), expected in (
        (count_rows(list(rows.T)), counts),
        (sum_by_rows(list(rows.T), weights), totals),
    ):
        actual = zip(zip(*columns, strict=True), values.tolist(), strict=True)
        assert list(actual) == sorted(expected.items())


def test_cached_verdict_is_not_reused_at_a_smaller_tail():
    histogram = summarize_values([np.repeat([0.0, 0.5, 1.0], [40, 7, 3])], (0, 1))[0]
    bounds = tuple(bound_histogram(histogram, (0, 1), 0.025, side) for side in ("lower", "upper"))
    for tail, expected in ((0.025, True), (0.024, False), (0.025, True)):
        verdicts = check_proportion_bounds(histogram.encode(), (arb(tail), arb(tail)), bounds)
        assert [holds for *_, holds in verdicts] == [expected, expected]


def test_few_distinct_values_are_kept_exactly():
    overall, by_group = summarize_values(
        [np.array([0.7, 0.1, 0.7, 1.0])], (0, 1), groups=np.array([1, 0, 1, 1])
    )
    record = overall.encode()
    assert (record.lower, record.upper, record.counts) == ([[0.1, 0.7, 1.0]], None, [1, 2, 1])
    assert by_group.select(1).encode().lower == [[0.7, 1.0]]
    assert Histograms.decode(by_group.encode()).encode() == by_group.encode()


@pytest.mark.parametrize("value_range", [(0, 1), (-3, 7.3), (1e9, 1e9 + 1), (-1e-20, 0)])
def test_unit_averages_lie_in_their_bins(value_range):
    rng = np.random.default_rng(0)
    values, units = rng.uniform(*value_range, 60), np.arange(60) % 7
    histogram, _ = summarize_values([values], value_range, units=units)
    expected = sorted(np.mean([Fraction(x) for x in values[units == unit]]) for unit in range(7))
    for lower, mean, upper in zip(
        histogram.lower[:, 0], expected, histogram.upper[:, 0], strict=True
    ):
        assert Fraction(lower) <= mean <= Fraction(upper)
        assert upper - lower <= 1e-6 * (value_range[1] - value_range[0])


def test_summary_is_independent_of_row_order_and_batches():
    rng = np.random.default_rng(1)
    values, units, groups = rng.random(5000), rng.integers(0, 700, 5000), rng.integers(0, 3, 5000)
    expected = summarize_values([values], (0, 1), units=units, groups=groups)
    summary, order = ValueSummary((0, 1)), rng.permutation(5000)
    for remainder in range(3):
        rows = order[units[order] % 3 == remainder]
        summary.add([values[rows]], units=units[rows], groups=groups[rows])
    assert [x.encode() for x in summary.build()] == [x.encode() for x in expected]


@pytest.mark.parametrize("column_count", [1, 2])
def test_coarse_bins_widen_the_bound_and_ignore_batching(column_count):
    d, share = np.random.default_rng(2).random((2, 3000))
    points = np.column_stack([d * share, d][:column_count])
    records = []
    for batch_count in (1, 4):
        builder = HistogramBuilder((0, 1), column_count, max_bins=1500)
        for batch in np.array_split(points, batch_count):
            builder.add(np.zeros(len(batch), int), batch, batch, np.ones(len(batch), int))
        records.append(builder.build().encode())
    assert records[0] == records[1]
    assert len(records[0].counts) < sum(records[0].counts) == 3000
    for side, sign in (("upper", 1), ("lower", -1)):
        bound = bound_histogram(builder.build(), (0, 1), 0.025, side)
        if column_count == 1:
            exact = bound_mean(d * share, None, (0, 1), 0.025, side)
        else:
            exact = bound_ratio(d * share, d, None, 0.025, side)
        assert 0 < sign * (bound.value - exact.value) < 0.02
        assert confirm_histogram(records[0], (0, 1), 0.025, side, bound)
        assert not confirm_histogram(records[0], (0, 1), 0.025, side, exact)


def test_spellings_of_a_unit_share_a_code():
    codes = encode_units(["7", " 007", "7.0", "Patient-1", " patient-1", "patient-2"])
    assert codes.tolist() == [0, 0, 0, 1, 1, 2]
