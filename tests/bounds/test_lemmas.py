"""The lemmas behind the bounds. "Adams" and "Liao" are the two papers."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numerics.exact import compositions
from scipy import integrate, special, stats

import riskcert as rc

TOLERANCE = 1e-11

inner = st.floats(1e-6, 1 - 1e-6)
seeds = st.integers(0, 2**32).map(np.random.default_rng)


def kl(q, p):
    return special.rel_entr(q, p).sum(-1)


def binary_kl(q, p):
    return special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p)


def enumerate_binomial(m, p):
    """Each possible frequency, and the log of its probability."""
    counts = np.arange(m + 1)
    return counts / m, stats.binom.logpmf(counts, m, p)


def compute_expectation(f, points, probabilities, m):
    """E f(X_1, ..., X_m) for independent draws from a few points, by enumeration."""
    return sum(
        probabilities[list(draw)].prod() * f(points[list(draw)])
        for draw in itertools.product(range(len(points)), repeat=m)
    )


@given(seeds)
def test_adams_4_change_of_measure(rng):
    prior, posterior = rng.dirichlet(np.ones(5), 2)
    phi = rng.normal(0, 3, 5)
    log_moment = special.logsumexp(phi, b=prior)
    assert posterior @ phi <= kl(posterior, prior) + log_moment
    gibbs = prior * np.exp(phi - log_moment)
    assert gibbs @ phi == pytest.approx(kl(gibbs, prior) + log_moment)


@given(seeds, st.integers(1, 3))
def test_adams_5_hard_outcomes_are_the_worst_case(rng, m):
    points, probabilities = rng.dirichlet(np.ones(3), 4)[:3], rng.dirichlet(np.ones(3))
    planes = rng.normal(size=(6, m, 3))

    def evaluate_convex_function(draws):
        return (planes * draws).sum((1, 2)).max()

    hard = compute_expectation(evaluate_convex_function, np.eye(3), probabilities @ points, m)
    assert (
        compute_expectation(evaluate_convex_function, points, probabilities, m) <= hard + TOLERANCE
    )


@given(seeds, st.integers(1, 4))
def test_adams_6_soft_hypotheses_have_the_same_constant(rng, m):
    points, probabilities = rng.dirichlet(np.full(3, 0.3), 2), rng.dirichlet(np.ones(2))
    mean = probabilities @ points

    def moment(draws):
        return math.exp(m * kl(draws.mean(0), mean))

    hard = compute_expectation(moment, np.eye(3), mean, m)
    assert compute_expectation(moment, points, probabilities, m) <= hard
    assert math.log(hard) == pytest.approx(rc.log_xi(m, 3))


@given(st.integers(1, 5), st.integers(0, 14))
def test_adams_8_sum_of_inverse_roots(n_types, extra):
    counts = 1 + np.array(list(compositions(extra, n_types)))
    limit = math.pi ** (n_types / 2) * (n_types + extra) ** (n_types / 2 - 1)
    assert (counts.prod(-1) ** -0.5).sum() <= limit / math.gamma(n_types / 2) + TOLERANCE


@given(seeds)
def test_adams_9_one_type_against_the_rest(rng):
    q, p = rng.dirichlet(np.ones(4), 2)
    assert (binary_kl(q, p) <= kl(q, p) + TOLERANCE).all()
    p[1:] = q[1:] * (1 - p[0]) / (1 - q[0])
    assert binary_kl(q[0], p[0]) == pytest.approx(kl(q, p))


@given(st.floats(0, 1), inner)
def test_liao_1_1_and_1_2_quadratic_lower_bounds(p, q):
    assert binary_kl(p, q) >= 2 * (p - q) ** 2 - TOLERANCE
    assert binary_kl(min(p, q), q) >= (min(p, q) - q) ** 2 / (2 * q) - TOLERANCE


@given(inner, inner, inner)
def test_liao_1_3_convexity(a, b, other):
    middle = (a + b) / 2
    first = (binary_kl(a, other) + binary_kl(b, other)) / 2 - (a - b) ** 2 / 2
    assert binary_kl(middle, other) <= first + TOLERANCE
    assert binary_kl(other, middle) <= (binary_kl(other, a) + binary_kl(other, b)) / 2 + TOLERANCE


@given(st.integers(1, 200), inner)
def test_liao_1_4_and_2_1_tails(m, mean):
    q, log_mass = enumerate_binomial(m, mean)
    below, above = np.logaddexp.accumulate(log_mass), np.logaddexp.accumulate(log_mass[::-1])[::-1]
    assert (np.where(q < mean, below, above) <= -m * binary_kl(q, mean) + 1e-9).all()


@pytest.mark.parametrize("variable", [stats.gamma(2.5), stats.beta(2, 5), stats.lognorm(0.5)])
def test_liao_1_5_mean_from_the_tail(variable):
    assert integrate.quad(variable.sf, *variable.support())[0] == pytest.approx(variable.mean())


@given(st.integers(1, 200), inner)
def test_liao_1_6_and_1_7_moments(m, mean):
    q, log_mass = enumerate_binomial(m, mean)
    for deviation in (2 * (q - mean) ** 2, binary_kl(q, mean)):
        for side, limit in ((True, 2 * m), (q < mean, m), (q > mean, m)):
            moment = special.logsumexp(log_mass + (m - 1) * deviation * side)
            assert moment <= math.log(limit) + TOLERANCE


@given(seeds)
def test_liao_2_2_joint_convexity_of_kl_and_of_its_one_sided_form(rng):
    posterior, (p, q) = rng.dirichlet(np.ones(3)), rng.random((2, 3))
    for d in (binary_kl, lambda p, q: binary_kl(p, q) * (p < q)):
        assert d(posterior @ p, posterior @ q) <= posterior @ d(p, q) + TOLERANCE


def test_liao_remark_after_2_4_needs_two_root_m():
    m = np.array([*range(1, 200), 10**4, 10**9])
    xi = np.exp([rc.log_xi(size, 2) for size in m])
    assert ((np.sqrt(m) <= xi) & (xi <= 2 * np.sqrt(m) + TOLERANCE)).all()
    assert m[xi > np.sqrt(2 * m)].tolist() == list(range(1, 19))


@pytest.mark.parametrize("name", ["maurer", "langford_seeger_one_sided", "catoni", "chernoff"])
def test_model_selection_requires_kl_term(name):
    # All n models have a true risk of 0.3, so a posterior on the empirical minimiser has KL = ln n.
    m, n = 100, 1000
    q, _ = enumerate_binomial(m, 0.3)
    probability = -np.diff(stats.binom.sf(np.arange(-1, m + 1), m, 0.3) ** n)
    if name == "chernoff":
        assert probability[rc.bounds.chernoff(q, m) < 0.3].sum() > 0.9
    else:
        assert probability[getattr(rc.bounds, name)(q, math.log(n), m) < 0.3].sum() <= 0.05
