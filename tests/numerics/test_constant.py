import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numerics.exact import compositions, equation_3, mp
from scipy import special, stats

import riskcert as rc
from riskcert.numerics.constant import find_best_lam

REFERENCE = [
    (1, 2, 1, "0.6931471805599453094172"),
    (9, 9, 1, "6.767689150460310753279"),
    (3, 6, 1, "3.168751437685632099931"),
    (100, 1, 1, "0"),
    (30_000, 2, 1, "5.383336800741311650978"),
    (30_000, 3, 1, "10.31618470111819403297"),
    (30_000, 100, 1, "333.8986530215682283686"),
    (30_000, 400, 1, "1076.353066977303626681"),
    (30_000, 10_000, 1, "12400.88025384422800326"),
    (10_000, 100, 0.25, "28.42570919333512344376"),
    (50_000, 10**6, 1, "153344.6844925292513219"),
    (10**9, 2, 1, "10.58744109194327485478"),
    (10**9, 100, 0.5, "68.6215659254354164071"),
]


def compute_log_g(m, n_types, lam):
    term = total = mp.mpf(1)
    for j in range(m):
        term = term * lam * ((m - j) * (j + n_types - 1)) / (m * (j + 1))
        total += term
    return mp.log(total)


@pytest.mark.parametrize(("m", "n_types", "lam", "value"), REFERENCE)
def test_log_xi_matches_reference_values(m, n_types, lam, value):
    assert 0 <= rc.log_xi(m, n_types, lam) - mp.mpf(value) < 1e-7


@pytest.mark.parametrize("n_types", [2, 3, 4, 6])
@pytest.mark.parametrize("m", [1, 2, 3, 5, 9])
def test_log_xi_equals_equation_3(m, n_types):
    exact = equation_3(m, n_types)
    truth = mp.log(exact.numerator) - mp.log(exact.denominator)
    assert 0 <= rc.log_xi(m, n_types) - truth < 1e-9


@given(
    st.integers(1, 1500),
    st.floats(0.31, 7).map(lambda power: int(10**power)),
    st.one_of(st.just(1.0), st.floats(1e-9, 1)),
)
def test_log_xi_is_never_below_the_series(m, n_types, lam):
    assert 0 <= rc.log_xi(m, n_types, lam) - compute_log_g(m, n_types, lam) < 1e-8


@pytest.mark.parametrize("n_types", [1, 2, 99, 10_000, 10**6])
@pytest.mark.parametrize("m", [10, 10**5, 10**9])
def test_log_xi_obeys_the_recurrence(m, n_types):
    first, second, third = (rc.log_xi(m, n_types + extra) for extra in range(3))
    assert third == pytest.approx(np.logaddexp(second, first + math.log(m / n_types)), abs=1e-6)


@given(st.integers(1, 12), st.lists(st.floats(1e-4, 1), min_size=2, max_size=4), st.floats(0.01, 1))
def test_log_xi_bounds_the_exponential_moment(m, weights, lam):
    p = np.divide(weights, sum(weights))
    counts = np.array(list(compositions(m, len(p))))
    kl = special.rel_entr(counts / m, p).sum(-1)
    moment = special.logsumexp(stats.multinomial.logpmf(counts, m, p) + lam * m * kl)
    assert moment <= rc.log_xi(m, len(p), lam) + 1e-10


@pytest.mark.parametrize(
    ("m", "n_types", "nats"),
    [(1, 2, 3), (10, 400, 3), (10**4, 2, 3), (10**4, 100, 3), (10**4, 100, 5e4), (10**9, 10**6, 9)],
)
def test_best_lam_is_as_good_as_a_fine_search(m, n_types, nats):
    def cost(lam):
        return (rc.log_xi(m, n_types, lam) + nats) / lam

    searched = min(map(cost, [1.0, *special.expit(np.linspace(-14, 7, 100))]))
    assert cost(find_best_lam(m, n_types, nats)) <= searched * (1 + 1e-4)


@pytest.mark.parametrize(
    "arguments",
    [(0, 2), (2.5, 2), (10, 0), (math.nan, 2), ("10", 2), (10**13, 2), (10, 2, 0), (10, 2, 1.01)],
)
def test_invalid_arguments_are_refused(arguments):
    with pytest.raises(rc.InputError, match="must be"):
        rc.log_xi(*arguments)
