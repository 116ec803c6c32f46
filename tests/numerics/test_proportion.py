import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numerics.exact import binary_inverse, mp
from scipy import stats

from riskcert.numerics.proportion import clopper_pearson, kl_lower, kl_upper


def compute_binomial_cdf(hits, trials, p):
    """P(Binomial(trials, p) <= hits), for a mean above `hits`."""
    p = mp.mpf(p)
    term = total = mp.binomial(trials, hits) * p**hits * (1 - p) ** (trials - hits)
    while hits and term > 1e-20 * total:
        term = term * hits * (1 - p) / ((trials - hits + 1) * p)
        total, hits = total + term, hits - 1
    return total


def assert_limits(hits, trials, tail):
    lower, upper = map(float, clopper_pearson(hits, trials, tail))
    assert 0 <= lower <= hits / trials <= upper <= 1
    for count, limit in ((hits, mp.mpf(upper)), (trials - hits, mp.fsub(1, lower, exact=True))):
        if count == trials:
            assert limit == 1
            continue
        assert compute_binomial_cdf(count, trials, limit) <= tail
        inside = limit - 1e-6 * min(limit, 1 - limit) - 1e-14
        assert compute_binomial_cdf(count, trials, inside) > tail


@given(st.integers(1, 3000), st.floats(0, 1), st.floats(-30, -0.5))
def test_clopper_pearson_matches_binomial_sums(trials, share, power):
    assert_limits(round(share * trials), trials, 10**power)


@pytest.mark.parametrize("tail", [0.025, 1e-12, 1e-105])
@pytest.mark.parametrize(
    ("hits", "trials"),
    [(0, 10**12), (1, 10**12), (1000, 10**9), (999, 10**6), (10**5, 10**6), (3, 7), (5, 10**4)],
)
def test_clopper_pearson_holds_at_extreme_counts(hits, trials, tail):
    assert_limits(hits, trials, tail)


def test_zero_errors_in_2000_match_the_reference():
    assert clopper_pearson(0, 2000, 0.5e-8) == (0, pytest.approx(0.0095114, abs=1e-7))


def test_zero_trials_give_the_unit_interval():
    lower, upper = clopper_pearson([0, 5], [0, 5], 0.025)
    assert (lower[0], *upper) == (0, 1, 1)


def test_clopper_pearson_covers():
    counts = np.arange(41)
    lower, upper = clopper_pearson(counts, 40, 0.05)
    truth = np.linspace(0, 1, 2001)[:, None]
    chance = stats.binom.pmf(counts, 40, truth)
    for missed in (truth < lower, truth > upper):
        assert 0.045 < (chance * missed).sum(-1).max() <= 0.05


@given(st.integers(0, 10**9), st.integers(1, 10**9), st.booleans(), st.floats(-12, 2))
def test_kl_limits_match_bisection(hits, misses, swapped, power):
    hits, misses = (misses, hits) if swapped else (hits, misses)
    q, radius = mp.mpf(hits) / (hits + misses), 10**power
    assert -1e-20 <= kl_upper(hits, misses, radius) - binary_inverse(q, radius) < 1e-11
    assert -1e-20 <= 1 - binary_inverse(1 - q, radius) - kl_lower(hits, misses, radius) < 1e-11


def test_kl_limits_broadcast_and_stay_in_range():
    lower, upper = kl_lower([0, 3, 9], [9, 6, 0], 0.1), kl_upper([0, 3, 9], [9, 6, 0], 0.1)
    assert (str(lower[0]), upper[2]) == ("0.0", 1)
    assert (upper[0], lower[2]) == pytest.approx((1 - np.exp(-0.1), np.exp(-0.1)))
