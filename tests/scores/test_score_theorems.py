"""The theorems on scores, against exact references that share no code with them."""

import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx
from scipy import stats

from riskcert.audit import order_statistics as checker
from riskcert.bounds.convex_order import bound_dominated_mean
from riskcert.bounds.order_statistics import (
    compute_crossing_probability,
    compute_order_band,
    select_ranks,
)
from riskcert.bounds.precision import compute_precision_boundary
from riskcert.numerics.proportion import kl_lower


@pytest.fixture(autouse=True)
def high_precision():
    with ctx.workprec(256):
        yield


def compute_steck_coverage(lower, upper):
    """P(lower[i] <= U(i + 1) <= upper[i] for every i), by Steck's determinant in fractions."""
    minors = [Fraction(1)]
    for column in range(len(lower)):
        terms = (
            (-1) ** (column - row)
            * max(Fraction(upper[row]) - Fraction(lower[column]), 0) ** (column - row + 1)
            / math.factorial(column - row + 1)
            * minors[row]
            for row in range(column + 1)
        )
        minors.append(sum(terms))
    return math.factorial(len(lower)) * minors[-1]


@pytest.mark.parametrize("size", [1, 2, 7, 30])
@pytest.mark.parametrize("delta", [0.25, 0.0125, 1e-5])
def test_band_spends_nearly_all_of_delta_and_no_more(size, delta):
    band = compute_order_band(size, delta)
    failure = 1 - compute_steck_coverage(band.lower, band.upper)
    assert 0.95 * delta <= failure <= delta
    assert failure <= compute_crossing_probability(band) <= failure + 2e-8


def test_band_on_a_subset_of_ranks_fails_at_the_computed_rate():
    band = compute_order_band(1500, 0.2)
    uniforms = np.sort(np.random.default_rng(0).random((4000, 1500)))[:, band.ranks - 1]
    failures = ((uniforms < band.lower) | (uniforms > band.upper)).any(axis=1)
    assert failures.mean() == pytest.approx(0.198, abs=0.02)


def test_band_is_tighter_than_dkw_at_high_recall():
    lower, _ = compute_order_band(400, 0.025).get_limits(380, 380)
    assert math.sqrt(math.log(2 / 0.025) / 800) / (0.95 - lower) > 1.5


@pytest.mark.parametrize("size", [0, 1, 512, 513, 514, 10**4, 10**12])
def test_ranks_are_distinct_symmetric_and_known_to_the_checker(size):
    ranks = select_ranks(size)
    assert (np.diff(ranks) > 0).all()
    assert (ranks + ranks[::-1] == size + 1).all()
    assert ranks.tolist() == checker.list_ranks(size)


@pytest.mark.parametrize(
    ("size", "delta"), [(1, 0.05), (40, 0.4), (700, 0.01), (1001, 1e-9), (10**6, 1e-100)]
)
def test_checker_confirms_a_band_and_refuses_a_smaller_delta(size, delta):
    band = compute_order_band(size, delta)
    confirmed = checker.confirm_band(size, band.encode(), arb(delta))
    for count in {0, 1, size // 3, size - 1, size}:
        assert confirmed.get_limits(count, count) == band.get_limits(count, count)
    assert (
        checker.confirm_band(size, band.encode(), arb(delta) / (1.05 if delta > 1e-5 else 10))
        is None
    )


def test_checker_refuses_a_band_that_was_shaped_to_the_data():
    """Dropping some limits leaves a valid band, whose other limits could then be tightened."""
    record = compute_order_band(50, 0.05).encode()
    record.lower[:10] = [0] * 10
    assert checker.confirm_band(50, record, arb(0.05)) is None


def compute_walk_crossing(boundary, size, target):
    """The probability that `size` trials ever pass, one trial at a time."""
    survivors = np.ones(1)
    for trials in range(1, size + 1):
        survivors = np.convolve(survivors, [target, 1 - target])
        misses = np.arange(trials + 1)[:, None]
        passes = (trials - misses >= boundary.hits) & (misses <= boundary.misses)
        survivors[passes.any(axis=1)] = 0
    return 1 - survivors.sum()


@pytest.mark.parametrize(("size", "target"), [(800, "0.95"), (300, "0.5"), (200, "0.1")])
def test_precision_boundary_spends_most_of_delta_and_no_more(size, target):
    boundary = compute_precision_boundary(size, Fraction(target), 0.05)
    assert 0.04 <= compute_walk_crossing(boundary, size, float(target)) <= 0.05


@pytest.mark.parametrize(
    ("size", "target", "delta"),
    [(100, "0.95", 0.05), (3200, "0.9", 0.05), (10**5, "0.5", 0.01), (5000, "0.8", 1e-12)],
)
def test_checker_confirms_the_precision_boundary_and_nothing_below_it(size, target, delta):
    boundary = compute_precision_boundary(size, Fraction(target), delta)

    def confirm(hits, misses, level=boundary.local_level):
        return checker.confirm_precision(hits, misses, size, Fraction(target), level, arb(delta))

    for index in (0, -1):
        hits, misses = int(boundary.hits[index]), int(boundary.misses[index])
        assert confirm(hits, misses)
        assert not confirm(hits - 1, misses)
    assert not confirm(int(boundary.hits[0]) - 1, 0, level=0.2)


@pytest.mark.parametrize(
    ("estimate", "size"), [(0.95, 1000), (0.05, 1000), (1.0, 10), (0.5, 1), (0.9, 10**6)]
)
def test_dominated_mean_lies_between_kl_and_clopper_pearson(estimate, size):
    limit, hinge = bound_dominated_mean(estimate, size, 0.025)
    assert limit >= kl_lower(estimate, 1 - estimate, math.log(40) / size) - 1e-8
    assert stats.binom.sf(math.ceil(estimate * size) - 1, size, limit) <= 0.025
    total = arb(estimate) * size
    assert checker.confirm_dominated_mean(limit, total, size, hinge, arb(0.025))
    assert not checker.confirm_dominated_mean(limit * 1.001, total, size, hinge, arb(0.025))


def test_auc_limit_covers_by_enumeration_over_tied_scores():
    """Three score values, four positives and five negatives, over a grid of distributions."""
    wins = np.array([[0.5, 0, 0], [1, 0.5, 0], [1, 1, 0.5]])

    def list_counts(size):
        return np.array([c for c in itertools.product(range(size + 1), repeat=3) if sum(c) == size])

    positives, negatives = list_counts(4), list_counts(5)
    estimates = positives @ wins @ negatives.T / 20
    limits = {value: bound_dominated_mean(value, 4, 0.2)[0] for value in np.unique(estimates)}
    lower = np.vectorize(limits.get)(estimates)
    distributions = list_counts(6) / 6
    weights = [
        np.array([stats.multinomial.pmf(counts, size, p) for p in distributions])
        for counts, size in ((positives, 4), (negatives, 5))
    ]
    failures = [
        first @ (lower > p @ wins @ q) @ second
        for p, first in zip(distributions, weights[0], strict=True)
        for q, second in zip(distributions, weights[1], strict=True)
    ]
    assert 0.15 < max(failures) <= 0.2
