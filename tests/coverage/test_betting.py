"""False passes and false alarms with a look after every example, and the labels needed."""

import math

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from riskcert.audit import betting as audit
from riskcert.bounds import betting
from riskcert.bounds.betting import RatioSample

DELTA = 0.05
OUTCOMES = RatioSample(np.array([0.0, 1.0]), np.ones(2), np.ones(2))


def find_max_error_counts(limit, max_size):
    """For each sample size from 0, the largest error count that passes, or -1."""
    correct, wrong = betting.compute_log_factors(OUTCOMES, limit, betting.GATE_BETS)
    threshold, error_counts = betting.compute_log_threshold(DELTA), [-1]
    for size in range(1, max_size + 1):
        count = error_counts[-1] + 1
        log_products = (size - count) * correct + count * wrong
        passes = betting.mix_log_values(log_products, betting.GATE_WEIGHTS) >= threshold
        error_counts.append(count if passes else count - 1)
    return error_counts


def run_gate_exactly(max_error_counts, error_rate):
    """The probability of ever passing and the expected sample size, by recursion over counts."""
    running, expected_size = np.ones(1), 0.0
    for max_error_count in max_error_counts[1:]:
        expected_size += running.sum()
        running = np.convolve(running, [1 - error_rate, error_rate])
        running[: max_error_count + 1] = 0
    return 1 - running.sum(), expected_size


def simulate_monitor(error_rates, batch_size, limit, run_count=2000):
    """Each run's first alarm, or 0."""
    generator, bets = np.random.default_rng(0), betting.build_monitor_bets(1 - limit)
    wrong, correct = betting.compute_log_factors(OUTCOMES, 1 - limit, bets)
    log_wealth, alarms = None, np.zeros(run_count, int)
    for number, error_rate in enumerate(error_rates, 1):
        errors = generator.binomial(batch_size, error_rate, (run_count, 1))
        log_products = errors * wrong + (batch_size - errors) * correct
        log_wealth = betting.update_log_wealth(log_wealth, log_products, number)
        log_e_values = betting.mix_log_values(log_wealth, 1 / len(bets))
        alarms[(alarms == 0) & (log_e_values >= betting.compute_log_threshold(DELTA))] = number
    return alarms


@pytest.mark.parametrize("limit", [0.02, 0.1, 0.5, 0.9])
def test_gate_false_pass_probability_is_at_most_delta(limit):
    probability, _ = run_gate_exactly(find_max_error_counts(limit, 3000), limit)
    assert DELTA / 2 < probability <= DELTA


def test_rerunning_the_fixed_gate_exceeds_delta():
    max_error_counts = stats.binom.ppf(DELTA, np.arange(3001), 0.1).astype(int) - 1
    assert run_gate_exactly(max_error_counts, 0.1)[0] > 4 * DELTA


def test_sabotage_maximising_over_bets_exceeds_delta(monkeypatch):
    monkeypatch.setattr(betting, "mix_log_values", lambda log_values, _: log_values.max())
    assert run_gate_exactly(find_max_error_counts(0.1, 3000), 0.1)[0] > 2 * DELTA


def test_gate_needs_fewer_labels_than_a_fixed_plan_that_knows_the_rate():
    max_error_counts, sizes = find_max_error_counts(0.1, 5000), np.arange(1, 2000)
    allowed = stats.binom.ppf(DELTA, sizes, 0.1) - 1
    for error_rate in np.linspace(0.02, 0.07, 11):
        fixed_size = sizes[stats.binom.cdf(allowed, sizes, error_rate) >= 0.9][0]
        probability, expected_size = run_gate_exactly(max_error_counts, error_rate)
        assert probability > 0.9999
        assert expected_size <= fixed_size


def test_gate_false_pass_rate_for_a_skewed_ratio_of_unit_averages():
    numerators, denominators = np.array([0, 0, 0.1, 1]), np.array([0, 0.2, 1, 1])
    probabilities = np.array([0.3, 0.3, 0.38, 0.02])
    limit = probabilities @ numerators / (probabilities @ denominators)
    sample = RatioSample(numerators, denominators, np.ones(4))
    log_factors = betting.compute_log_factors(sample, limit, betting.GATE_BETS)
    draws = np.random.default_rng(0).choice(4, (1500, 400), p=probabilities)
    log_e_values = betting.mix_log_values(log_factors[draws].cumsum(1), betting.GATE_WEIGHTS)
    assert 0.01 < (log_e_values.max(1) >= -math.log(DELTA)).mean() <= DELTA


@pytest.mark.parametrize("batch_size", [1, 100])
def test_monitor_false_alarm_rate_is_at_most_delta(batch_size):
    assert 0.005 < (simulate_monitor([0.1] * 400, batch_size, 0.1) > 0).mean() <= DELTA


def test_sabotage_restarting_at_full_stake_exceeds_delta(monkeypatch):
    update = betting.update_log_wealth
    monkeypatch.setattr(betting, "update_log_wealth", lambda w, p, _: update(w, p, 1))
    assert (simulate_monitor([0.1] * 100, 100, 0.1, 500) > 0).mean() > 4 * DELTA


def test_monitor_delay_after_ten_good_batches():
    alarms = simulate_monitor([0.07] * 10 + [0.15] * 50, 100, 0.1)
    assert (alarms > 10).all()
    assert alarms.mean() - 10 < 8.5


ROWS = st.lists(
    st.tuples(st.floats(0, 1), st.floats(0, 1), st.integers(1, 10**9)), min_size=1, max_size=4
)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(ROWS, st.sampled_from([1e-100, 1e-8, 0.05, 0.5]))
def test_checker_confirms_the_bound_and_no_tighter_one(pairs, delta):
    rows = [(min(a, d), max(a, d), count) for a, d, count in pairs]
    bound = betting.bound_ratio_sequentially(RatioSample(*np.array(rows, float).T), delta)
    with ctx.workprec(256):
        assert audit.confirm_sequential_bound(rows, arb(bound), arb(delta))
        assert not audit.confirm_sequential_bound(rows, arb(bound) - 1e-6, arb(delta))


def test_monitor_wealth_matches_ball_arithmetic():
    batches = [[(0.0, 1.0, errors), (1.0, 1.0, 90), (0.25, 0.5, 3)] for errors in (3, 40, 0, 12)]
    bets, log_wealth = betting.build_monitor_bets(0.9), None
    for number, exact in enumerate(audit.replay_monitor(batches, arb(0.9)), 1):
        sample = RatioSample(*np.array(batches[number - 1]).T)
        log_products = betting.compute_log_products(sample, 0.9, bets)
        log_wealth = betting.update_log_wealth(log_wealth, log_products, number)
        assert log_wealth == pytest.approx([float(value.log()) for value in exact], abs=1e-9)
