"""The rule class, its prior and the search, without certificates."""

import itertools
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import riskcert as rc
from riskcert.audit import rule_prior as checker
from riskcert.bounds.rule_prior import EXPONENTS, MAX_OFFSET, compute_prior_weight
from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.decision_rules import search
from riskcert.decision_rules.scoring import apply_rule

COSTS = {
    "by class": np.array([[0.0, 1, 1], [1, 0, 1], [10, 10, 0]]),
    "by cell": np.array([[0.0, 1, 7], [3, 0, 1], [10, 2, -1]]),
}


def sample_probabilities(row_count, class_count=3, seed=0):
    """Calibrated probabilities, and true classes drawn from them."""
    rng = np.random.default_rng(seed)
    probabilities = rng.dirichlet(np.full(class_count, 0.4), row_count)
    return (rng.random((row_count, 1)) > probabilities.cumsum(1)).sum(1), probabilities


@pytest.mark.parametrize(("class_count", "cost_count"), [(2, 0), (2, 2), (3, 1), (4, 3)])
def test_prior_weights_sum_to_at_most_one(class_count, cost_count):
    def get_weight(**fields):
        try:
            return compute_prior_weight(
                DecisionRuleRecord(**fields, cost_count=cost_count), class_count
            )
        except rc.InputError:
            return 0.0

    # The weight is a product, so each factor is summed with the others held fixed.
    base_weight = get_weight()
    costs_total = base_weight + cost_count * get_weight(costs="any")
    exponent_total = sum(get_weight(exponent=e) for e in np.arange(0, 20, 1 / 8).tolist())
    offset_total = sum(get_weight(offsets=((1, b),)) for b in range(-200, 201))
    offset_ratio = offset_total / get_weight(offsets=((1, 1),))
    support_total = sum(
        get_weight(offsets=tuple((index, 1) for index in indices)) * offset_ratio**size
        for size in range(class_count + 1)
        for indices in itertools.product(range(-1, class_count + 1), repeat=size)
    )
    assert 0.6 < costs_total * exponent_total * support_total / base_weight**2 <= 1


@given(
    st.sampled_from([None, "a"]),
    st.sampled_from(EXPONENTS),
    st.dictionaries(st.integers(1, 4999), st.integers(-MAX_OFFSET, MAX_OFFSET), max_size=12),
    st.sampled_from([2, 3, 100, 5000]),
)
def test_prior_weight_is_just_below_the_checkers(costs, exponent, offsets, class_count):
    pairs = tuple(sorted((k, b) for k, b in offsets.items() if b and k < class_count))
    rule = DecisionRuleRecord(costs, exponent, pairs, cost_count=2)
    exact = checker.compute_prior_weight(rule, class_count)
    assert float(exact) * (1 - 1e-8) < compute_prior_weight(rule, class_count) < exact


@pytest.mark.parametrize(
    ("fields", "class_count"),
    [
        ({"exponent": 0.6}, 3),
        ({"costs": "undeclared"}, 3),
        ({"offsets": ((0, 1),)}, 2),
        ({"offsets": ((1, 0),)}, 3),
        ({"offsets": ((1, MAX_OFFSET + 1),)}, 3),
        ({"offsets": ((3, 1),)}, 3),
        ({"offsets": ((-1, 1),)}, 3),
        ({"offsets": ((1, 1), (1, 2))}, 3),
        ({"offsets": ((2, 1), (1, 2))}, 3),
    ],
)
def test_rules_outside_the_class_have_no_weight(fields, class_count):
    rule = DecisionRuleRecord(**fields)
    assert checker.compute_prior_weight(rule, class_count) == 0
    with pytest.raises(rc.InputError, match="no prior weight"):
        compute_prior_weight(rule, class_count)


@pytest.mark.parametrize("exponent", EXPONENTS)
def test_predictions_match_the_documented_formulas(exponent):
    _, probabilities = sample_probabilities(2000)
    weights, factors = probabilities**exponent, 2 ** (np.array([0, -3, 2]) / 2)
    regrets = COSTS["by cell"] - COSTS["by cell"].min(1, keepdims=True)
    expected = {
        None: (weights * factors).argmax(1),
        "by class": (weights * [1, 1, 10] * factors).argmax(1),
        "by cell": (weights @ regrets / factors).argmin(1),
    }
    for costs, classes in expected.items():
        rule = DecisionRuleRecord(costs, exponent, ((1, -3), (2, 2)))
        assert (apply_rule(rule, probabilities, COSTS) == classes).all()


@pytest.mark.parametrize("name", COSTS)
def test_rule_without_offsets_minimises_expected_cost(name):
    _, probabilities = sample_probabilities(2000)
    expected = (probabilities @ COSTS[name]).argmin(1)
    assert (apply_rule(DecisionRuleRecord(name), probabilities, COSTS) == expected).all()


def test_tied_predictions_do_not_depend_on_the_batch():
    rng = np.random.default_rng(0)
    votes = rng.multinomial(10, np.full(20, 0.05), 300) / 10
    costs = {"costs": rng.integers(1, 4, (20, 20)) * (1 - np.eye(20)) / 10}
    rule = DecisionRuleRecord("costs", 0.75, ((3, 2),))
    one_by_one = [apply_rule(rule, row[None], costs).item() for row in votes]
    assert apply_rule(rule, votes, costs).tolist() == one_by_one


def test_offset_can_select_a_class_of_probability_zero():
    rule = DecisionRuleRecord(None, 1 / 8, ((1, 30),))
    assert apply_rule(rule, np.array([[1.0, 0.0]]), {}).tolist() == [1]


def build_problem(y_true, probabilities, costs):
    row_count = len(y_true)
    return search.SearchProblem(
        y_true, probabilities, np.ones(row_count), row_count, {}, costs, math.log(20)
    )


@pytest.mark.parametrize("max_cell_count", [10**7, 30_000])
def test_search_recovers_a_planted_class_bias(monkeypatch, max_cell_count):
    monkeypatch.setattr(search, "_MAX_SEARCH_CELL_COUNT", max_cell_count)
    y_true, probabilities = sample_probabilities(20_000, 5)
    biased = probabilities * [1, 1, 1 / 16, 1, 1]
    rule = search.search_rules(build_problem(y_true, biased, 1 - np.eye(5)))[0].rule
    assert (apply_rule(rule, biased, {}) == probabilities.argmax(1)).mean() > 0.93


def test_search_leaves_a_calibrated_model_unchanged():
    y_true, probabilities = sample_probabilities(500, 5)
    rule = search.search_rules(build_problem(y_true, probabilities, 1 - np.eye(5)))[0].rule
    assert rule == DecisionRuleRecord()
