import numpy as np
import pandas as pd
import pytest
from scipy import optimize

import riskcert as rc

COUNTS = np.array([[500, 30, 10], [40, 600, 20], [0, 50, 400]])
COSTS = np.array([[0, 1, 9], [2, 0, 1], [5, 3, 0]])
LABELS = ["cat", "dog", "fox"]


def build_ten_class_certificate(seed):
    rng = np.random.default_rng(seed)
    truth = np.eye(10) * 0.093 + rng.dirichlet(np.full(100, 0.5)).reshape(10, 10) * 0.07
    costs = rng.choice([1, 2, 5, 10], (10, 10)) * (1 - np.eye(10))
    return rng.multinomial(10_000, truth.ravel()).reshape(10, 10), costs


@pytest.mark.parametrize("sign", [1, -1])
def test_later_costs_match_a_linear_programme_over_the_claims(sign):
    cert = rc.certify_counts(COUNTS, only=["error", "cell"])
    mistakes = (1 - np.eye(3)).ravel()
    best = optimize.linprog(
        -sign * COSTS.ravel(),
        A_ub=[mistakes, -mistakes],
        b_ub=[cert.error().upper, -cert.error().lower],
        A_eq=[np.ones(9)],
        b_eq=[1],
        bounds=[cert.cell(*at)[::2] for at in np.ndindex(3, 3)],
    )
    assert -best.fun <= cert.risk(sign * COSTS).upper <= -best.fun + 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_later_costs_halve_the_slack_of_equation_3(seed):
    counts, costs = build_ten_class_certificate(seed)
    _, estimate, upper = rc.certify_counts(counts).risk(costs)
    radius = (rc.log_xi(10_000, 100) + np.log(20)) / 10_000
    assert rc.kl_inverse(counts.ravel(), radius, costs.ravel()) - estimate > 2 * (upper - estimate)


def test_declared_costs_are_tighter_than_later_ones_and_than_hoeffding():
    counts, costs = build_ten_class_certificate(0)
    declared = rc.certify_counts(counts, costs=costs, only=["risk"]).risk()
    assert declared.upper < rc.certify_counts(counts).risk(costs).upper
    assert 10 * np.sqrt(np.log(40) / 20_000) > 3 * (declared.upper - declared.estimate)


def test_costs_in_other_units_keep_the_declared_claim():
    cert = rc.certify_counts(COUNTS, costs=COSTS)
    assert cert.risk(COSTS) == cert.risk() == cert.risk("costs")
    assert cert.risk(1000 * COSTS + 7).upper == pytest.approx(1000 * cert.risk().upper + 7)
    assert cert.risk(np.full((3, 3), 4.0)) == (4, 4, 4)


def test_pruning_a_large_matrix_loses_little(monkeypatch):
    rng = np.random.default_rng(0)
    counts = np.eye(80, dtype=int) * 100 + (rng.random((80, 80)) < 0.1)
    costs = rng.random((80, 80)) * (1 - np.eye(80))
    pruned = rc.certify_counts(counts).risk(costs)
    monkeypatch.setattr("riskcert.bounds.confidence_set._MAX_UNOBSERVED_SEARCHED", 10**6)
    assert pruned == pytest.approx(rc.certify_counts(counts).risk(costs), rel=0.01)


def test_every_way_to_write_costs_gives_the_same_answer():
    cert = rc.certify_counts(COUNTS, LABELS)
    frame = pd.DataFrame(COSTS, LABELS, LABELS)
    pairs = {(t, p): frame.loc[t, p] for t in LABELS for p in LABELS if t != p}
    forms = [
        COSTS.tolist(),
        frame.iloc[[2, 0, 1], [1, 2, 0]],
        frame.to_dict("index"),
        pairs,
        {(t.upper(), f" {p}"): cost for (t, p), cost in pairs.items()},
    ]
    for costs in forms:
        assert cert.risk(costs) == cert.risk(COSTS)
        assert list(rc.certify_counts(COUNTS, LABELS, costs={"x": costs}).spec.costs) == ["x"]


def test_several_declared_costs_share_delta():
    cert = rc.certify_counts(COUNTS, costs={"now": COSTS, "later": COSTS.T}, only=["risk"])
    alone = rc.certify_counts(COUNTS, costs=COSTS.T, only=["risk"], delta=0.025)
    assert cert.risk("later") == pytest.approx(alone.risk())
    with pytest.raises(rc.InputError, match="'now', 'later'"):
        cert.risk("never")


@pytest.mark.parametrize(
    ("costs", "message"),
    [
        (np.ones((2, 2)), "shape"),
        (np.full((3, 3), np.nan), "finite"),
        ({("cat", "dog"): 1}, "no cost for true 'cat' predicted as 'fox'"),
        ({("cat", "emu"): 1}, "no label 'emu'"),
        ({("cat", "dog"): 1, ("Cat", "dog"): 2}, "two costs"),
        ({"cat": 1, "dog": 2, "fox": 3}, "Give costs as"),
        (pd.DataFrame(np.ones((2, 2)), LABELS[:2], LABELS[:2]), "'fox' appears nowhere"),
        (None, "No costs were declared"),
    ],
)
def test_bad_costs_are_refused(costs, message):
    with pytest.raises(rc.InputError, match=message):
        rc.certify_counts(COUNTS, LABELS).risk(costs)


def test_named_types_use_their_maximum_cost():
    types = {"grave": [("cat", "fox"), ("fox", "cat")]}
    cert = rc.certify_counts(COUNTS, LABELS, types=types, only=["rate"])
    assert cert.types == ("grave", "right", "other mistakes")
    assert cert.rate("grave").estimate == pytest.approx(10 / 1650)
    max_cost = {"grave": 9, "right": 0, "other mistakes": 3}
    assert cert.risk(COSTS).upper == pytest.approx(cert.risk(max_cost).upper)
    assert cert.cell("cat", "fox")[::2] == pytest.approx((0, cert.rate("grave").upper))


def test_types_are_built_from_a_function_or_right_wrong():
    off_by = rc.certify_counts(
        COUNTS, types=lambda true, predicted: f"off by {abs(true - predicted)}"
    )
    assert off_by.rate("off by 1").estimate == pytest.approx(140 / 1650)
    wrong = rc.certify_counts(COUNTS, types="right_wrong").rate("wrong")
    assert wrong.estimate == pytest.approx(150 / 1650)
    with pytest.raises(rc.InputError, match="two types"):
        rc.certify_counts(COUNTS, types={"a": [(0, 1)], "b": [(0, 1)]})
