"""The checker's own functions, against sums taken term by term."""

import math
from fractions import Fraction

import mpmath
import pytest
from flint import arb, ctx
from hypothesis import given
from hypothesis import strategies as st

from riskcert.audit import exact


@pytest.fixture(autouse=True, scope="module")
def _precision():
    with ctx.workprec(exact.PRECISION), mpmath.workdps(50):
        yield


def is_decided(k, n, p, tail):
    def within(factor):
        return exact.is_binomial_tail_within(k, n, arb(p), 1 - arb(p), tail * factor)

    return within(1 + 1e-12) and not within(1 - 1e-12)


@given(st.integers(1, 300), st.floats(0, 1), st.floats(0.001, 0.999))
def test_binomial_tail_matches_the_exact_sum(n, share, proximity):
    k = max(1, round(share * n))
    p = Fraction(proximity * k / n)
    a, b = p.numerator, p.denominator
    tail = sum(math.comb(n, i) * a**i * (b - a) ** (n - i) for i in range(k, n + 1))
    assert is_decided(k, n, float(p), arb(tail) / b**n)


@pytest.mark.parametrize(("k", "n"), [(3, 10**12), (10**8, 10**9), (5 * 10**11, 10**12)])
@pytest.mark.parametrize("distance", [0.02, 1.5])
def test_binomial_tail_matches_the_incomplete_beta_function(k, n, distance):
    p = (k - distance * math.sqrt(k)) / n
    with ctx.workprec(128):
        tail = arb(p).beta_lower(k, n - k + 1, regularized=True)
    assert is_decided(k, n, p, tail)


@pytest.mark.parametrize(("k", "p"), [(0, 0.1), (5, 0.5), (5, 0.9), (10, 1.0)])
def test_limit_on_the_wrong_side_of_the_estimate_is_refused(k, p):
    assert not exact.is_binomial_tail_within(k, 10, arb(p), 1 - arb(p), arb(0.499))


@pytest.mark.parametrize("lam", [1.0, 0.7, 0.015, 1e-9])
@pytest.mark.parametrize("n_types", [2, 3, 9, 25 * 10**6])
@pytest.mark.parametrize("m", [1, 2, 300])
def test_log_g_matches_its_sum(m, n_types, lam):
    term = whole = mpmath.mpf(1)
    for j in range(m):
        term *= mpmath.mpf(lam) * (m - j) * (j + n_types - 1) / (m * (j + 1))
        whole += term
    assert 0 <= mpmath.mpf(exact.compute_log_g(m, n_types, lam).upper()) - mpmath.log(whole) < 1e-17


@pytest.mark.parametrize("n_types", [1, 2, 100, 25 * 10**6])
def test_log_g_obeys_the_recurrence_at_the_largest_size(n_types):
    m = 10**12
    first, second, third = (exact.compute_log_g(m, n_types + step).exp() for step in range(3))
    assert abs((second + first * m / n_types) / third - 1) < 1e-16


def test_ball_maximum_at_the_best_nu_is_the_known_inverse():
    losses = [(arb(0), 98), (arb(1), 1), (arb(3), 1)]
    bounds = [
        exact.maximize_over_ball(losses, arb(3), [0.01], [2.9 + nu / 50]) for nu in range(150)
    ]
    assert bounds[0] == 3
    assert 0.1044 < min(map(exact.round_ball_up, bounds)) < 0.1046


@given(st.fractions())
def test_above_and_below_are_the_nearest_floats(x):
    ball = arb(x.numerator) / x.denominator
    low, high = exact.round_ball_down(ball), exact.round_ball_up(ball)
    assert low <= x <= high <= math.nextafter(low, math.inf)


def test_nan_rounds_to_infinity():
    assert (exact.round_ball_down(arb.nan()), exact.round_ball_up(arb(1) / 0)) == (
        -math.inf,
        math.inf,
    )
