"""The gate passes a bad model, or shows a good one to fail, with probability at most delta."""

import numpy as np
import pytest
from scipy import stats

import riskcert as rc

from . import scenarios, truth
from .enumeration import compute_max_misses, compute_max_probability, is_outside

DELTA = 0.2
COSTS = [[0, 1], [5, 0]]


def format_query(query):
    name, *arguments = query
    return f"{name}[{', '.join(map(str, arguments))}]" if arguments else name


def compute_false_pass_probabilities(scenario, truths, **terms):
    """Each requirement's worst chance of passing at a threshold that the truth just misses."""
    certificates = scenario.certify(delta=DELTA, **terms)
    truths = {query: truths[query] for query in truths if query[0] in certificates[0].metrics}
    # These are never shown to fail, so each finding holds the end that a pass would rest on.
    requirements = [
        format_query(query) + end
        for query in truths
        for end in (">= -9", "<= 9" if query[0] in ("risk", "quantile") else "<= 1")
    ]
    bounds = np.transpose(
        [[f.bound for f in rc.check(c, requirements, afresh=True).findings] for c in certificates]
    )
    compute_probabilities = {}
    for (query, value), lower, upper in zip(truths.items(), bounds[::2], bounds[1::2], strict=True):
        compute_probabilities[query, ">="] = compute_max_probability(
            scenario.chance, is_outside(value, lower, np.inf)
        )
        compute_probabilities[query, "<="] = compute_max_probability(
            scenario.chance, is_outside(value, -np.inf, upper)
        )
    return compute_probabilities


def compute_class_metrics(scenario, costs=None):
    metrics = truth.compute_class_truths(scenario.p, costs)
    return {query: metrics[query] for query in metrics if query[1:] in [(), (1,), (1, 0)]}


@pytest.mark.parametrize(
    "make",
    [
        lambda: scenarios.soft(5),
        lambda: scenarios.class_by_class([6, 9], [0.85, 0.15]),
        lambda: scenarios.build_memoriser(5, single_draw=True),
        lambda: scenarios.build_memoriser(30, single_draw=False),
        lambda: scenarios.monte_carlo(None, 3),
    ],
    ids=["soft", "class by class", "single draw", "posterior", "Monte Carlo"],
)
def test_each_requirement_passes_falsely_at_most_delta(make):
    scenario = make()
    assert (
        0
        < max(
            compute_false_pass_probabilities(
                scenario, compute_class_metrics(scenario, COSTS), costs=COSTS
            ).values()
        )
        <= DELTA
    )


def test_held_out_proportion_spends_all_of_delta_and_no_more():
    scenario = scenarios.held_out(8)
    for (query, _), chance in compute_false_pass_probabilities(
        scenario, compute_class_metrics(scenario, COSTS), costs=COSTS
    ).items():
        assert chance <= DELTA
        if query[0] in ("error", "cell", "recall", "precision", "specificity", "f1"):
            assert chance > 0.8 * DELTA


def test_gate_covers_three_classes_and_named_types():
    scenario = scenarios.held_out(3, classes=3)
    truths = truth.select_metrics(
        compute_class_metrics(scenario), "specificity", "balanced_accuracy", "macro_f1"
    )
    truths["rate", "bad"] = scenario.p[:, 1, 0] + scenario.p[:, 2, 0]
    types = {"bad": [(1, 0), (2, 0)]}
    assert (
        0.8 * DELTA
        < max(compute_false_pass_probabilities(scenario, truths, types=types).values())
        <= DELTA
    )


def test_gate_covers_a_cell_inside_a_named_type():
    scenario = scenarios.held_out(8)
    truths = truth.select_metrics(compute_class_metrics(scenario), "cell")
    assert (
        0
        < max(compute_false_pass_probabilities(scenario, truths, types="right_wrong").values())
        <= DELTA
    )


def test_gate_covers_exceedances_and_quantiles():
    scenario, edges = scenarios.build_mixture(12, np.eye(3)), [1.0, 2.0]
    truths = truth.compute_error_truths(scenario.p, np.array([1, 1.001, 7]), edges, cap=1)
    assert (
        0.8 * DELTA
        < max(compute_false_pass_probabilities(scenario, truths, types=rc.Bands(edges)).values())
        <= DELTA
    )


GROUPS = np.array([[[0.40, 0.05], [0.03, 0.12]], [[0.15, 0.05], [0.05, 0.15]]])


def simulate_verdicts(requirements, runs=250):
    rng = np.random.default_rng(0)
    for _ in range(runs):
        group, true, predicted = np.unravel_index(
            rng.choice(8, 400, p=GROUPS.ravel()), GROUPS.shape
        )
        certificate = rc.certify(true, predicted, [0, 1], groups=group, delta=DELTA)
        yield rc.check(certificate, requirements, afresh=True)


def test_false_failure_rate_is_at_most_delta():
    overall, first = (
        truth.compute_class_truths(GROUPS.sum(0)),
        truth.compute_class_truths(GROUPS[0] / 0.6),
    )
    met = [f"{format_query(q)} >= {overall[q]:.12f}" for q in overall if q[1:] == (1,)]
    met += [f"error <= {overall['error',]:.12f}", f"recall[0]@0 >= {first['recall', 0]:.12f}"]
    met += ["error@1 <= 0.25", f"gap(error) <= {0.25 - first['error',]:.12f}"]
    failed = sum(
        any(f.outcome == "shown to fail" for f in v.findings) for v in simulate_verdicts(met)
    )
    assert 0 < failed <= compute_max_misses(250, DELTA)


@pytest.mark.parametrize("unmet", ["error@* < 0.25", "gap(error) > 0.11667"])
def test_false_pass_rate_on_groups_is_at_most_delta(unmet):
    assert sum(map(bool, simulate_verdicts([unmet, "error <= 0.5"]))) <= compute_max_misses(
        250, DELTA
    )


@pytest.mark.parametrize(
    ("requirement", "expected", "error_rate", "matrix"),
    [
        ("error <= 0.1", 0.06, 0.06, lambda n, k: [[n - k, k], [0, 0]]),
        ("recall[1] >= 0.9", 0.96, 0.04, lambda n, k: [[70, 9], [k, n - k]]),
        ("precision[1] > 0.7", 0.8, 0.2, lambda n, k: [[70, k], [9, n - k]]),
        ("f1[1] >= 0.8", 6 / 7, 0.25, lambda n, k: [[70, k // 2], [k - k // 2, n - k]]),
    ],
)
def test_real_gate_passes_as_often_as_planned(requirement, expected, error_rate, matrix):
    def chance(n):
        allowed = 0
        while rc.check(rc.certify_counts(matrix(n, allowed)), requirement, afresh=True):
            allowed += 1
        return stats.binom.cdf(allowed - 1, n, error_rate)

    plan = rc.plan(requirement, expected)
    assert chance(plan.size) == pytest.approx(plan.chance)
    assert min(chance(plan.size + more) for more in range(0, 24, 3)) >= 0.8


def test_plan_from_a_pilot_passes_about_as_often_as_asked():
    pilot, requirements = np.array([[60, 5], [4, 31]]), ["error <= 0.15", "recall[1] >= 0.75"]
    size = rc.plan(requirements, rc.certify_counts(pilot)).size
    drawn = np.random.default_rng(1).multinomial(size, pilot.ravel() / 100, 600).reshape(-1, 2, 2)
    passed = [bool(rc.check(rc.certify_counts(n), requirements, afresh=True)) for n in drawn]
    assert np.mean(passed) == pytest.approx(0.8, abs=0.06)
