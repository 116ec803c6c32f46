"""Every sample is listed and certified, so each chance of a miss here is exact.

Delta is large because a small one leaves nearly every interval at [0, 1] when m is this scenario.
"""

from functools import cache

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as reference

import riskcert as rc

from . import scenarios, truth
from .enumeration import (
    compute_max_probability,
    compute_probabilities,
    draw_distributions,
    enumerate_samples,
    is_later_cost_missed,
    is_missed,
    is_outside,
    list_interval_ends,
)

DELTA = 0.5
COSTS = {2: [[0, 1], [5, -0.5]], 3: [[0, 1, 5], [2, 0, 1], [9, 3, 0]]}
RATIOS = ["recall", "precision", "specificity", "f1", "npv", "selection_rate"]
QUERIES = ["error", "risk", "cell", *RATIOS, "balanced_accuracy", "macro_f1", "kappa", "mcc"]

# Each kind of evidence, at the size for single claims and at the size for whole certificates.
SCENARIOS = {
    "held out": (lambda m: scenarios.held_out(m), 12, 7),
    "three classes": (lambda m: scenarios.held_out(m, 3), 4, 2),
    "soft": (lambda m: scenarios.soft(m), 8, 5),
    "class by class": (lambda m: scenarios.class_by_class([m, m + 5], [0.85, 0.15]), 9, 6),
    "three by class": (lambda m: scenarios.class_by_class([1, m, 3], [0.7, 0.2, 0.1]), 2, 1),
    "posterior": (lambda m: scenarios.build_lookup_tables(m, 3, single_draw=False), 4, 3),
    "single draw": (lambda m: scenarios.build_lookup_tables(m, 2, single_draw=True), 4, 2),
    "memorising posterior": (lambda m: scenarios.build_memoriser(m, single_draw=False), 40, 20),
    "memorising draw": (lambda m: scenarios.build_memoriser(m, single_draw=True), 8, 4),
    "soft draw": (lambda m: scenarios.soft(m, log_ratio=0.0), 6, 3),
    "Monte Carlo": (lambda draws: scenarios.monte_carlo(10, draws), 5, 3),
}


@cache
def get_scenario(name, whole=False):
    make, *sizes = SCENARIOS[name]
    return make(sizes[whole])


def test_true_metrics_agree_with_scikit_learn():
    true, predicted = np.random.default_rng(0).choice(3, (2, 200), p=[0.6, 0.3, 0.1])
    ours = truth.compute_class_truths(reference.confusion_matrix(true, predicted, normalize="all"))
    assert ours["kappa",] == pytest.approx(reference.cohen_kappa_score(true, predicted))
    assert ours["mcc",] == pytest.approx(reference.matthews_corrcoef(true, predicted))
    assert ours["macro_f1",] == pytest.approx(reference.f1_score(true, predicted, average="macro"))
    assert ours["specificity", 1] == pytest.approx(
        reference.recall_score(true != 1, predicted != 1)
    )
    assert ours["precision", 2] == pytest.approx(
        reference.precision_score(true == 2, predicted == 2)
    )


@pytest.mark.parametrize("name", SCENARIOS)
def test_each_claim_covers(name):
    scenario = get_scenario(name)
    costs = COSTS[scenario.counts.shape[-1]]
    answered = rc.certify_counts(scenario.counts[0], **(scenario.evidence or [{}])[0]).metrics
    for metrics in [[query] for query in QUERIES[:10]] + [["macro_f1"], ["kappa", "mcc"]]:
        if metrics[0] in answered:
            assert scenario.miss(metrics, costs, delta=DELTA) <= DELTA, metrics


@pytest.mark.parametrize("name", SCENARIOS)
def test_whole_certificate_covers_later_costs(name):
    scenario = get_scenario(name, whole=True)
    costs = COSTS[scenario.counts.shape[-1]]
    certificates = scenario.certify(costs=costs, delta=DELTA)
    truths = truth.select_metrics(
        truth.compute_class_truths(scenario.p, costs), *certificates[0].metrics
    )
    wrong = is_missed(certificates, truths) | is_later_cost_missed(certificates, scenario.p, 2)
    assert compute_max_probability(scenario.chance, wrong) <= DELTA


@pytest.mark.parametrize("name", ["held out", "soft", "class by class"])
def test_each_end_keeps_to_its_own_share_of_a_small_delta(name):
    """A radius that is a little too short shows best far out in a tail, one end at a time."""
    scenario, delta = get_scenario(name), 1e-3
    truths = truth.compute_class_truths(scenario.p, COSTS[2])
    # The two recalls or F1s share delta. A held-out cost keeps 7/8 of it for its upper end.
    shares = {("error",): (1 / 2, 1 / 2), ("recall", 1): (1 / 4, 1 / 4)}
    if name != "class by class":
        shares |= {("risk",): (1 / 8, 7 / 8), ("f1", 0): (1 / 4, 1 / 4)}
    for query, (below, above) in shares.items():
        lower, upper = list_interval_ends(
            scenario.certify(costs=COSTS[2], only=query[:1], delta=delta), query
        )
        assert (
            compute_max_probability(scenario.chance, is_outside(truths[query], lower, np.inf))
            <= below * delta
        )
        assert (
            compute_max_probability(scenario.chance, is_outside(truths[query], -np.inf, upper))
            <= above * delta
        )


@pytest.mark.parametrize("single_draw", [False, True])
def test_memorising_posterior_is_covered(single_draw):
    """With so strong a lean, the divergence is nearly the whole radius and has no slack."""
    scenario = scenarios.build_memoriser(20 if single_draw else 60, single_draw, right=0.99)
    assert scenario.miss(["error"], delta=DELTA) <= DELTA


@pytest.mark.parametrize("delta", [0.05, 0.5, 0.9])
def test_error_alone_uses_most_of_delta(delta):
    assert 0.7 * delta < scenarios.held_out(10).miss(["error"], delta=delta) <= delta


def test_monte_carlo_step_alone_stays_within_its_eighth_of_delta():
    infinite_sample = scenarios.monte_carlo(None, 5)
    for metric in ["error", "risk", "recall", "f1"]:
        assert 0 < infinite_sample.miss([metric], COSTS[2], delta=0.96) <= 0.96 / 8


@pytest.mark.parametrize("delta", [0.9, 1e-6])
@pytest.mark.parametrize("source", [{}, {"kl": 0.0}, {"log_ratio": 0.0}])
@pytest.mark.parametrize(("m", "kinds"), [(40, 2), (16, 3), (3, 8)])
def test_ball_covers_the_distribution(m, kinds, source, delta):
    p, drawn = draw_distributions(kinds), enumerate_samples(m, kinds)
    claim = rc.certify_counts(drawn[0], only=["later_costs"], delta=delta, **source)
    divergence = special.rel_entr(drawn / m, p[:, None]).sum(-1)
    wrong = divergence > claim.claims["ball"].radius.value
    assert (
        0 < compute_max_probability(compute_probabilities(p, drawn), wrong) <= claim.shares["ball"]
    )


def test_later_costs_are_covered_in_every_direction():
    three = scenarios.build_mixture(10, np.eye(3))
    certificates = three.certify(costs=[0, 1, 4], only=["later_costs", "risk"], delta=DELTA)
    wrong = is_later_cost_missed(certificates, three.p, directions=6)
    assert 0 < compute_max_probability(three.chance, wrong) <= DELTA


def test_several_declared_costs_share_delta():
    three = scenarios.build_mixture(12, np.eye(3))
    costs = {str(k): row for k, row in enumerate([*np.eye(3), *-np.eye(3)])}
    certificates = three.certify(costs=costs, only=["risk"], delta=0.2)
    truths = {("risk", name): three.p @ row for name, row in costs.items()}
    assert 0 < compute_max_probability(three.chance, is_missed(certificates, truths)) <= 0.2


def test_named_types_with_unequal_costs_are_covered():
    scenario = scenarios.held_out(6)
    types = {"alarm": [(0, 1), (1, 1)], "miss": [(1, 0)]}
    certificates = scenario.certify(types=types, only=["rate", "later_costs"], delta=DELTA)
    truths = truth.select_metrics(truth.compute_class_truths(scenario.p), "cell")
    truths |= {("rate", "alarm"): scenario.p[:, :, 1].sum(1), ("rate", "miss"): scenario.p[:, 1, 0]}
    wrong = is_missed(certificates, {q: v for q, v in truths.items() if q[-1] != 1})
    wrong |= is_later_cost_missed(certificates, scenario.p, 1)
    assert 0 < compute_max_probability(scenario.chance, wrong) <= DELTA


@pytest.mark.parametrize(
    ("measure", "errors"), [("absolute", [0, 1, 1.001, 2.5, 50]), ("signed", [-9, -1, 0.2, 2.5, 9])]
)
def test_bands_quantiles_and_capped_mean_are_covered(measure, errors):
    errors, edges = np.array(errors, float), [1.0, 2.5] if measure == "absolute" else [-1.0, 2.5]
    p, drawn = draw_distributions(5), enumerate_samples(5, 5)
    truths = truth.compute_error_truths(p, errors, edges, cap=3.0)
    for only, metrics in [("exceedance", ["exceedance", "quantile"]), ("risk", ["mean_error"])]:
        certificates = [
            rc.certify(
                np.zeros(5),
                errors.repeat(n),
                types=rc.Bands(edges, measure),
                only=[only],
                delta=DELTA,
            )
            for n in drawn
        ]
        wrong = is_missed(certificates, truth.select_metrics(truths, *metrics))
        assert 0 < compute_max_probability(compute_probabilities(p, drawn), wrong) <= DELTA


def test_error_holds_when_labels_are_taken_from_the_data():
    pairs = np.array([(0, 0), (1, 1), (0, 1), (2, 3), (4, 4)])
    p, drawn = draw_distributions(5), enumerate_samples(6, 5)
    # Columns with no label in common are refused, and a refusal states nothing.
    stated = [bool(np.intersect1d(*pairs[n > 0].T).size) for n in drawn]
    certificates = [rc.certify(*pairs.repeat(n, 0).T, delta=0.9) for n in drawn[stated]]
    assert len({len(c.labels) for c in certificates}) == 5
    (share,) = {c.shares["error"] for c in certificates}
    wrong = np.zeros((len(p), len(drawn)), bool)
    wrong[:, stated] = is_missed(certificates, {("error",): p[:, 2] + p[:, 3]})
    assert 0 < compute_max_probability(compute_probabilities(p, drawn), wrong) <= share


def compute_group_miss_probability(m=7, delta=DELTA):
    """Three groups, of which a sample may show any. Gaps are among those that it shows."""
    group, mistake = np.divmod(np.arange(6), 2)
    p, drawn = draw_distributions(6, 600), enumerate_samples(m, 6)
    errors = truth.ratio(p[:, 1::2], p[:, ::2] + p[:, 1::2])
    wrong = []
    for n in drawn:
        certificate = rc.certify(
            np.zeros(m, int),
            mistake.repeat(n),
            [0, 1],
            only="error",
            delta=delta,
            groups=group.repeat(n),
        )
        shown = np.unique(group.repeat(n))
        truths = {("error",): p[:, 1::2].sum(1)}
        if len(shown) > 1:
            truths["gap", "error"] = np.ptp(errors[:, shown], axis=1)
        parts = [is_missed([certificate.group(g)], {("error",): errors[:, g]}) for g in shown]
        wrong.append(np.any([is_missed([certificate], truths), *parts], axis=0)[:, 0])
    return compute_max_probability(compute_probabilities(p, drawn), np.transpose(wrong))


def test_inferred_groups_are_covered():
    assert 0 < compute_group_miss_probability() <= DELTA


def test_candidates_cover_model_selection():
    one = scenarios.held_out(10).miss(["error"], delta=0.3, candidates=20)
    assert 0.1 < 1 - (1 - one) ** 20 <= 0.3


@pytest.mark.parametrize("costs", [None, COSTS[2]])
def test_paired_comparison_is_covered(costs):
    rows = np.array([(0, 0, 0), (0, 1, 0), (1, 0, 1), (1, 1, 0)])
    loss = 1 - np.eye(2) if costs is None else np.array(costs)
    p, drawn = draw_distributions(4), enumerate_samples(9, 4)
    difference = p @ (loss[rows[:, 0], rows[:, 1]] - loss[rows[:, 0], rows[:, 2]])
    lower, _, upper = np.transpose(
        [rc.compare(*rows.repeat(n, 0).T, [0, 1], costs, DELTA) for n in drawn]
    )
    for wrong in (difference[:, None] < lower, difference[:, None] > upper):
        assert (
            DELTA / 3 < compute_max_probability(compute_probabilities(p, drawn), wrong) <= DELTA / 2
        )
