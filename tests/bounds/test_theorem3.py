import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from numerics.exact import binary_inverse, compositions, equation_3, mp
from scipy import special, stats

import riskcert as rc
from riskcert import bounds
from riskcert.bounds import KL, Catoni, Convex, Hellinger, TotalVariation, convex


def kl(q, p):
    return special.rel_entr(q, p).sum(-1)


def total_variation(q, p):
    return abs(q - p).sum(-1) / 2


def hellinger(q, p):
    return 1 - np.sqrt(q * p).sum(-1)


def catoni(C, loss):
    return lambda q, p: -np.log1p(math.expm1(-C) * (p @ loss)) - C * (q @ loss)


def squared(q, p):
    return ((q - p) ** 2).sum(-1)


def build_simplex_grid(steps, n_types):
    return np.array(list(compositions(steps, n_types))) / steps


def compute_grid_log_moment(d, m, n_types, beta):
    """ln I_d from below."""
    counts = np.array(list(compositions(m, n_types)))
    r = (
        build_simplex_grid({2: 2000, 3: 42, 4: 12}[n_types], n_types)[:, None]
        * (1 - n_types * 1e-12)
        + 1e-12
    )
    log_mass = stats.multinomial.logpmf(counts, m, r)
    return special.logsumexp(log_mass + beta * d(counts / m, r), axis=-1).max()


@given(st.integers(1, 10), st.integers(2, 4), st.floats(-1.5, 1), st.floats(0.01, 5))
@settings(max_examples=40)
def test_built_in_constants_are_never_below_enumeration(m, n_types, power, C):
    beta, loss = m * 10**power, np.linspace(0, 1, n_types)
    forms = [(TotalVariation(), total_variation), (Hellinger(), hellinger)]
    forms += [(Catoni(C, loss), catoni(C, loss)), *[(KL(), kl)] * (beta <= m)]
    for built_in, d in forms:
        grid_value = compute_grid_log_moment(d, m, n_types, beta)
        assert built_in.log_moment(m, n_types, beta) >= grid_value - 1e-10, built_in


@pytest.mark.parametrize("beta", [5, 20, 20.001, 30, 100])
def test_catonis_constant_is_exact(beta):
    grid_value = compute_grid_log_moment(catoni(0.7, np.array([0, 1])), 20, 2, beta)
    assert Catoni(0.7).log_moment(20, 2, beta) == pytest.approx(grid_value, abs=1e-5)


def test_kl_gives_equation_3():
    expected = (4 + math.log(equation_3(9, 4) / 0.05)) / 9
    assert 0 <= bounds.radius(KL(), 4, 9, 4) - expected < 1e-10
    u, loss = [6, 2, 1, 0], [0, 1, 2, 5]
    assert bounds.general(KL(), u, loss, 4, 9) == pytest.approx(rc.kl_inverse(u, expected, loss))


def test_two_types_give_the_scalar_bounds():
    u, m = [0.9, 0.1], 1000
    # Corollary 2 only replaces the exact constant by 2 sqrt(m).
    constant_gap = math.log(2 * math.sqrt(m) / equation_3(m, 2))
    assert bounds.general(KL(), u, [0, 1], 5 + constant_gap, m) == pytest.approx(
        bounds.maurer(0.1, 5, m)
    )
    assert bounds.general(Catoni(0.4), u, [0, 1], 5, m) == pytest.approx(
        bounds.catoni(0.1, 5, m, C=0.4), abs=1e-13
    )
    nats = 5 + math.log(2 / 0.05)
    assert bounds.general(
        TotalVariation(), u, [0, 1], 5, m, beta=math.sqrt(8 * m * nats)
    ) == pytest.approx(0.1 + math.sqrt(nats / (2 * m)))


def test_a_grid_of_betas_shares_delta():
    grid = [2500, 5000, 10_000]
    single_bounds = [bounds.radius(KL(), 3, 10_000, 100, 0.05 / 3, beta) for beta in grid]
    assert bounds.radius(KL(), 3, 10_000, 100, 0.05, grid) == pytest.approx(
        min(single_bounds), rel=1e-13
    )
    assert min(single_bounds) < bounds.radius(KL(), 3, 10_000, 100) / 2


@pytest.mark.parametrize("m", [100, 10**6])
def test_total_variation_is_within_ten_percent_of_pinsker(m):
    kls = np.array([0, 3, m / 10])
    pinsker = np.sqrt(bounds.radius(KL(), kls, m, 5) / 2)
    assert (bounds.radius(TotalVariation(), kls, m, 5) < 1.1 * pinsker).all()


def test_the_radius_is_differentiable():
    nats = torch.tensor([0.0, 7.0], requires_grad=True)
    bounds.radius(Hellinger(), nats, 50, 3).sum().backward()
    assert nats.grad.tolist() == pytest.approx([0.01, 0.01])


@given(
    st.lists(st.integers(0, 20), min_size=3, max_size=3).filter(any),
    st.floats(0.001, 1.2),
    st.lists(st.integers(-3, 3), min_size=3, max_size=3),
)
@settings(max_examples=25)
def test_inverses_match_grid_and_branch_and_bound(counts, c, loss):
    u, points = np.divide(counts, sum(counts)), build_simplex_grid(60, 3)
    for built_in, d in [(TotalVariation(), total_variation), (Hellinger(), hellinger)]:
        closed, searched = built_in.inverse(counts, c, loss), Convex(d).inverse(counts, c, loss)
        assert np.max(points @ loss, where=d(u, points) < c, initial=-3) <= closed + 1e-14
        assert closed - 1e-9 <= searched <= closed + 0.01


@given(st.floats(0, 1), st.floats(-14, -0.01))
def test_hellinger_inverse_matches_closed_form_for_two_types(risk, power):
    c = 10**power
    truth = mp.sin(min(mp.asin(mp.sqrt(risk)) + mp.acos(1 - mp.mpf(c)), mp.pi / 2)) ** 2
    assert 0 <= Hellinger().inverse([1 - risk, risk], c, [0, 1]) - truth < 1e-10


@pytest.mark.parametrize(
    ("d", "m", "n_types", "beta"),
    [
        (squared, 200, 2, 200),
        (lambda q, p: 2 * (q[..., 1] - p[..., 1]) ** 2, 30, 2, 29),  # Theorem 1
        (lambda q, p: p[..., 1] - q[..., 1] - 3, 30, 2, 100),
        (hellinger, 12, 3, 24),
        (total_variation, 12, 3, 20),
        (total_variation, 3, 4, 6),
    ],
)
def test_convex_constant_is_just_above_enumeration(d, m, n_types, beta):
    grid_value = compute_grid_log_moment(d, m, n_types, beta)
    assert grid_value <= Convex(d).log_moment(m, n_types, beta) < grid_value + 0.02


def test_convex_divergence_reproduces_catoni():
    actual = bounds.general(Convex(catoni(0.5, np.array([0, 1]))), [270, 30], [0, 1], 5, 300)
    assert 0 <= actual - bounds.catoni(0.1, 5, 300, C=0.5) < 1e-4


@pytest.mark.parametrize("terms", [1, 2_000, 50_000])
def test_early_termination_keeps_bound_valid(monkeypatch, terms):
    monkeypatch.setattr(convex, "_MAX_TERM_COUNT", terms)
    monkeypatch.setattr(convex, "_MAX_CELL_COUNT", terms // 100)
    assert compute_grid_log_moment(squared, 12, 3, 30) <= Convex(squared).log_moment(12, 3, 30) < 61
    u, loss = [5, 3, 1], [0, 1, 4]
    assert Convex(hellinger).inverse(u, 0.02, loss) >= Hellinger().inverse(u, 0.02, loss)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: bounds.radius(squared, 1, 10, 2), "Convex\\(function\\)"),
        (lambda: bounds.radius(KL(), 1, 10, 2, beta=11), "at most m"),
        (lambda: bounds.radius(KL(), 1, 10, 2, beta=0), "beta must be a positive"),
        (lambda: bounds.radius(KL(), 1, 10, 1), "n_types"),
        (lambda: bounds.radius(Catoni(1), 1, 10, 3), "each of the 3"),
        (lambda: bounds.radius(Convex(squared), 1, 5000, 2), "too many"),
        (lambda: bounds.radius(Convex(squared), 1, 10**12, 4), "too many"),
        (lambda: bounds.radius(Convex(squared), 1, 2, 10**9), "at most 4"),
        (lambda: bounds.radius(Convex(kl), 1, 10, 2), "use KL"),
        (lambda: bounds.radius(Convex(lambda q, p: squared(q, p) ** 0.25), 1, 9, 2), "convex"),
        (lambda: bounds.radius(Convex(lambda q, p: (q * p).sum(-1)), 1, 9, 3), "convex"),
        (lambda: bounds.radius(Convex(lambda q, p: np.sum(q - p)), 1, 9, 2), "one value per row"),
        (lambda: bounds.radius(Convex(lambda q, p: p[0] - q[0]), 1, 9, 2), "one value per row"),
        (lambda: bounds.general(Catoni(1), [9, 1], [1, 0], 1, 10), "only its own loss"),
        (lambda: bounds.general(KL(), [0, 0], [0, 1], 1, 10), "not all zero"),
        (lambda: bounds.general(KL(), [9, 1], [0, 1], 1, 1000), "sums to 10, .* m = 1,000"),
        (lambda: bounds.general(KL(), [900, 100], [0, 1], 1, 10), "Monte Carlo"),
        (lambda: bounds.general(KL(), [9, 1], [0, math.nan], 1, 10), "finite number for each"),
        (lambda: bounds.general(KL(), [9, 1], [0, 1], [1, 2], 10), "single numbers"),
        (lambda: Hellinger().inverse([9, 1], -1, [0, 1]), "must not be negative"),
        (lambda: Catoni(1, [0, 2]), "between 0 and 1"),
        (lambda: Convex("kl"), "needs a function"),
        (lambda: bounds.log_xi_stirling(3, 4), "m >= n_types"),
        (lambda: bounds.per_type(0.5, 0.1), "one entry per error type"),
        (lambda: bounds.per_type([2, -1], 0.1), "no negative entry"),
    ],
)
def test_invalid_arguments_are_rejected(call, message):
    with pytest.raises(rc.InputError, match=message):
        call()


@given(st.lists(st.integers(0, 1000), min_size=2, max_size=4).filter(any), st.floats(-9, 1))
@settings(max_examples=25)
def test_proposition_9_limits_are_those_of_the_whole_ball(counts, power):
    c, indicators = 10**power, np.eye(len(counts))
    lower, upper = bounds.per_type(counts, c)
    np.testing.assert_allclose(upper, rc.kl_inverse(counts, c, indicators), rtol=0, atol=1e-11)
    np.testing.assert_allclose(lower, -rc.kl_inverse(counts, c, -indicators), rtol=0, atol=1e-11)
    q = mp.mpf(counts[0]) / sum(counts)
    assert lower[0] <= 1 - binary_inverse(1 - q, c) <= binary_inverse(q, c) <= upper[0]


def test_proposition_9_takes_batches_of_tensors():
    u = torch.tensor([[0.9, 0.1, 0.0], [1.0, 0.0, 0.0]], requires_grad=True)
    lower, upper = bounds.per_type(u, [0.01, 0.1])
    np.testing.assert_allclose(upper[1].detach(), bounds.per_type([1, 0, 0], 0.1)[1])
    (upper - lower).sum().backward()
    assert u.grad.isfinite().all()


def compute_equation_4(m, n_types, base):
    terms = (
        mp.binomial(n_types, z) * mp.mpf(base) ** (z / 2) / mp.gamma((n_types - z) / 2)
        for z in range(n_types)
    )
    prefactor = mp.sqrt(mp.pi) * mp.exp(mp.mpf(1) / (12 * m)) * mp.mpf(m / 2) ** ((n_types - 1) / 2)
    return mp.log(prefactor * mp.fsum(terms))


@given(st.integers(1, 60), st.one_of(st.integers(0, 30), st.integers(0, 10**9)))
def test_corrected_equation_4_is_above_equation_3(n_types, extra):
    m = n_types + extra
    corrected = bounds.log_xi_stirling(m, n_types)
    assert 0 <= corrected - compute_equation_4(m, n_types, mp.mpf(2) / m) < 1e-10
    assert corrected >= rc.log_xi(m, n_types) - 1e-9


def test_equation_4_as_printed_is_not_a_bound():
    def compute_shortfall(m):
        return rc.log_xi(m, m) - compute_equation_4(m, m, 1 / (mp.pi * m))

    assert compute_shortfall(8) < 0 < compute_shortfall(9)
    assert compute_shortfall(10_000) > 100
    assert bounds.log_xi_stirling(10_000, 10_000) > rc.log_xi(10_000, 10_000)
