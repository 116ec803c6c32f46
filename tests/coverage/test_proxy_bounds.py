"""Coverage and width of the bounds from proxy labels."""

from itertools import product

import numpy as np
import pytest
from flint import arb
from scipy import stats

from riskcert.audit.proxy import Pairs, confirm_proxy_bound
from riskcert.bounds import proxy
from riskcert.bounds.betting import RatioSample
from riskcert.certificate.schema.witness import GaffkeBound

# Columns: the reference's numerator and denominator, then the proxy's.
ERROR_ROWS = np.array([[0, 1, 0, 1], [0, 1, 1, 1], [1, 1, 0, 1], [1, 1, 1, 1]], float)
RECALL_ROWS = np.array(
    [[1, 1, 1, 1], [1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 0, 0], [0, 0, 0, 1], [0] * 4],
    float,
)
SCENARIOS = {
    "accurate proxy": (ERROR_ROWS, [0.695, 0.005, 0.005, 0.295]),
    "lenient proxy": (ERROR_ROWS, [0.7, 0.0, 0.05, 0.25]),
    "recall": (RECALL_ROWS, [0.3, 0.01, 0.01, 0.15, 0.02, 0.01, 0.5]),
}


def draw_sample(rows, probabilities, labelled_count, unlabelled_count, generator):
    counts = generator.multinomial(labelled_count, probabilities).astype(float)
    unlabelled = generator.multinomial(unlabelled_count, probabilities).astype(float)
    a, d, proxy_a, proxy_d = rows.T
    return proxy.ProxySample(
        RatioSample(a, d, counts),
        RatioSample(proxy_a, proxy_d, counts),
        RatioSample(proxy_a, proxy_d, unlabelled),
    )


def measure_miss_rate(name, side, delta, run_count, size=20_000):
    rows, probabilities = SCENARIOS[name]
    truth = probabilities @ rows[:, 0] / (probabilities @ rows[:, 1])
    generator = np.random.default_rng(0)
    samples = [
        draw_sample(rows, probabilities, size, 2 * size, generator) for _ in range(run_count)
    ]
    bounds = np.array([proxy.bound_ratio_with_proxy(s, delta, side).value for s in samples])
    return (bounds < truth if side == "upper" else bounds > truth).mean()


@pytest.mark.parametrize(
    ("name", "side"), [("accurate proxy", "lower"), ("lenient proxy", "upper"), ("recall", "lower")]
)
def test_miss_rate_is_at_most_delta(name, side):
    assert 0 < measure_miss_rate(name, side, 0.2, 200) <= 0.2


def test_sabotage_pairing_the_loosest_levels_exceeds_delta(monkeypatch):
    allocate_levels = proxy.allocate_levels
    monkeypatch.setattr(proxy, "allocate_levels", lambda *a: [np.max(allocate_levels(*a), axis=0)])
    assert measure_miss_rate("accurate proxy", "upper", 0.02, 200) > 0.04


def test_sabotage_certifying_the_proxy_exceeds_delta(monkeypatch):
    monkeypatch.setattr(proxy, "_bound_residual", lambda *arguments: GaffkeBound(arguments[2]))
    assert measure_miss_rate("lenient proxy", "upper", 0.05, 100) > 0.5


@pytest.mark.parametrize("delta", [1e-30, 1e-3, 0.375])
@pytest.mark.parametrize("sizes", [(1, 2), (300, 600), (300, 19_700), (10, 10**9)])
def test_levels_leave_an_area_of_at_most_delta(delta, sizes):
    betas, alphas = np.array(proxy.allocate_levels(delta, *sizes)).T
    assert (np.diff(betas) > 0).all()
    assert 0.7 * delta < betas[0] + np.diff(betas, append=1) @ alphas <= delta


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("name", SCENARIOS)
def test_each_step_has_its_level_as_a_simulated_p_value(name, side):
    """G_0's weight is the largest residual over every corner of the two pairs."""
    generator, sign = np.random.default_rng(0), 1 if side == "upper" else -1
    sample = draw_sample(*SCENARIOS[name], 200, 19_800, generator)
    steps = proxy.bound_ratio_with_proxy(sample, 0.2, side).steps
    corners = np.reshape(list(product([(0, 0), (0, 1), (1, 1)], repeat=2)), (-1, 4))
    gammas = generator.gamma([*sample.reference.counts, 1], size=(50_000, len(sample[0][0]) + 1))
    levels = proxy.allocate_levels(0.15, 200, 19_800)
    for (proxy_bound, bound), (_, alpha) in zip(steps, levels, strict=True):
        slopes = sign * np.array([1, -bound.value, -0.7425, 0.7425 * proxy_bound.value])
        weights = np.append(SCENARIOS[name][0] @ slopes, (corners @ slopes).max())
        assert (gammas @ weights >= 0).mean() == pytest.approx(alpha, rel=0.05)


def test_accurate_proxy_is_worth_over_twice_the_labels():
    generator, probabilities = np.random.default_rng(0), [0.665, 0.035, 0.015, 0.285]
    widths = np.zeros(2)
    for _ in range(10):
        sample = draw_sample(ERROR_ROWS, probabilities, 300, 19_700, generator)
        upper, lower = (proxy.bound_ratio_with_proxy(sample, 0.025, s) for s in ("upper", "lower"))
        plain = stats.binomtest(int(sample.reference.counts[2:].sum()), 300).proportion_ci()
        widths += plain.high - plain.low, upper.value - lower.value
    assert (widths[0] / widths[1]) ** 2 > 2.3


@pytest.mark.parametrize("side", ["lower", "upper"])
@pytest.mark.parametrize("sizes", [(0, 50), (3, 100), (300, 0), (300, 20_000)])
@pytest.mark.parametrize("name", SCENARIOS)
def test_checker_confirms_the_bound_only_at_its_delta(name, sizes, side):
    sample = draw_sample(*SCENARIOS[name], *sizes, np.random.default_rng(1))
    bound = proxy.bound_ratio_with_proxy(sample, 0.01, side)
    pairs = tuple(Pairs(*part) for part in sample)
    assert confirm_proxy_bound(pairs, arb(0.01), side, *bound[1:]) == bound.value
    if 0 < bound.value < 1:
        assert confirm_proxy_bound(pairs, arb(0.009), side, *bound[1:]) is None
