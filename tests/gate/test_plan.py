import numpy as np
import pytest
from scipy import stats

import riskcert as rc


def compute_power(n, limit, truth):
    """For `error <= limit`, by summing over every number of errors that passes."""
    errors = np.arange(n + 1)
    return stats.binom.pmf(errors, n, truth)[stats.binom.cdf(errors, n, limit) <= 0.05].sum()


def test_perfect_model_needs_59_for_95_percent():
    plan = rc.plan("recall[x] >= 0.95", expect=1.0)
    assert (plan.size, plan.mistakes, plan.counted) == (59, 0, "examples of that class")


@pytest.mark.parametrize(("limit", "truth"), [(0.1, 0.05), (0.05, 0.001), (0.5, 0.4), (0.9, 0.7)])
def test_plan_returns_minimum_sample_size(limit, truth):
    plan = rc.plan(f"error <= {limit}", truth, chance=0.9)
    chances = [compute_power(n, limit, truth) for n in range(plan.size - 1, plan.size + 100)]
    assert chances[0] < 0.9 <= min(chances[1:])
    assert plan.chance == pytest.approx(chances[1])


def test_gate_allows_the_planned_error_count():
    plan = rc.plan("f1[0] >= 0.8", 0.9)
    for mistakes, passes in ((plan.mistakes, True), (plan.mistakes + 1, False)):
        cert = rc.certify_counts([[plan.size - mistakes, mistakes], [0, 9]])
        assert bool(rc.check(cert, "f1[0] >= 0.8", afresh=True)) is passes


def test_pilot_agrees_with_the_exact_plan():
    pilot = rc.certify_counts([[45, 5], [5, 45]])
    exact = rc.plan("error <= 0.16", 0.1).size
    assert rc.plan("error <= 0.16", pilot).size == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize(
    ("requirement", "expect", "message"),
    [
        ("error <= 0.1", 0.1, "does not beat"),
        ("error <= 0.1", 0.0999999, "more than"),
        ("error <= 1e-12", 0, "more than"),
        ("error <= 0.1", 5, "from 0 to 1"),
        ("kappa >= 0.5", 0.7, "pilot"),
        ("recall[*] >= 0.5", 0.7, "pilot"),
        ("error@a <= 0.5", 0.1, "one group"),
    ],
)
def test_impossible_plans_are_refused(requirement, expect, message):
    with pytest.raises(rc.InputError, match=message):
        rc.plan(requirement, expect)
