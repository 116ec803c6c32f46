"""`select_threshold` and `select_cutoff`: what they choose, and what their files state."""

import json

import numpy as np
import pytest
from scipy import stats

import riskcert as rc
from riskcert.evidence import thresholds as threshold_evidence

COSTS = [[0, 1], [5, 0]]
GENERATOR = np.random.default_rng(0)
TRUE = (GENERATOR.random(1500) < 0.4).astype(int)
SCORES = 3 * TRUE + GENERATOR.normal(size=1500)
GROUPS = GENERATOR.choice(["north", "south", "west"], 1500)
UNITS = GENERATOR.integers(500, size=1500)
PROBABILITIES = GENERATOR.dirichlet([0.05] * 4, 1500)
CLASSES = (PROBABILITIES.cumsum(axis=1) < GENERATOR.random((1500, 1))).sum(axis=1)


def find_rank(size, level, delta):
    """The fewest hits whose Clopper-Pearson limit reaches `level`."""
    return int(np.argmax(stats.binom.sf(np.arange(size + 1) - 1, size, level) <= delta))


def get_positive_score(rows, level, delta):
    positives = np.sort(SCORES[rows & (TRUE == 1)])[::-1]
    return positives[find_rank(len(positives), level, delta) - 1]


def test_recall_takes_the_order_statistic_without_correction():
    selection = rc.select_threshold(TRUE, SCORES, "recall[1] >= 0.9")
    assert selection.threshold == get_positive_score(True, 0.9, 0.05)


def test_recall_in_every_group_takes_the_lowest_order_statistic():
    selection = rc.select_threshold(TRUE, SCORES, "sensitivity@* >= 90%", groups=GROUPS)
    expected = min(get_positive_score(name == GROUPS, 0.9, 0.05) for name in set(GROUPS))
    assert selection.threshold == expected


def test_opposite_requirements_take_half_of_delta_each():
    requirements = ["recall >= 0.9", "specificity >= 0.7"]
    selection = rc.select_threshold(TRUE, SCORES, requirements, maximize="specificity")
    assert selection.threshold == get_positive_score(True, 0.9, 0.025)


def test_requirements_on_all_rows_and_on_every_group_take_half_of_delta_each():
    requirements = ["recall >= 0.9", "recall@* >= 0.5"]
    selection = rc.select_threshold(TRUE, SCORES, requirements, groups=GROUPS)
    assert selection.threshold == get_positive_score(True, 0.9, 0.025)


@pytest.mark.parametrize("group_count", [1, 3])
def test_error_requirement_is_a_binomial_test_at_the_bracket_level(group_count):
    """400 rows a group give 22 brackets, and the groups divide delta."""
    tails = stats.binom.cdf(np.arange(400), 400, 0.3 * 21 / 22)
    max_error_count = int((tails <= 0.05 / 22 / group_count).sum()) - 1
    true, groups = np.tile([0, 1], 200 * group_count), np.repeat(range(group_count), 400)
    for error_count in (max_error_count, max_error_count + 1):
        scores = true ^ (np.arange(len(true)) < error_count)
        selection = rc.select_threshold(true, scores, "error@* <= 0.3", groups=groups)
        assert bool(selection) == (error_count == max_error_count)


def test_finding_states_no_more_than_the_certificate():
    for level in (0.7, 0.8, 0.85, 0.9):
        selection = rc.select_threshold(TRUE, SCORES, f"recall >= {level}")
        assert level < selection.findings[0].bound <= selection.certificate.recall(1).lower


def test_specificity_threshold_is_just_above_a_negative_score():
    negatives = np.sort(SCORES[TRUE == 0])
    excluded = negatives[find_rank(len(negatives), 0.95, 0.05) - 1]
    threshold = rc.select_threshold(TRUE, SCORES, "specificity >= 0.95").threshold
    assert excluded < threshold < SCORES[excluded < SCORES].min()
    assert np.float32(excluded) < np.float32(threshold)


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
def test_threshold_separates_tied_scores_in_any_precision(dtype):
    scores = np.repeat([1, 7, 9], 100) / (1 if dtype is np.int8 else 10)
    scores, true = scores.astype(dtype), np.repeat([0, 1, 1], 100)
    for requirement in ("specificity >= 0.9", "recall >= 0.9"):
        threshold = rc.select_threshold(true, scores, requirement).threshold
        for own in (scores, scores.astype(float), scores.astype(str).astype(float)):
            assert ((own >= threshold) == true).all()


@pytest.mark.parametrize(("size", "is_certified"), [(58, False), (59, True)])
def test_smallest_sample_that_certifies_recall(size, is_certified):
    selection = rc.select_threshold(
        [1] * size + [0] * 500, range(size + 500)[::-1], "recall >= 0.95"
    )
    assert bool(selection) == is_certified
    if not is_certified:
        assert selection.threshold is selection.certificate is None
        assert selection.findings[0].bound == pytest.approx(0.05 ** (1 / 58), abs=1e-4)
        assert "at least 0.949" in str(selection)


def test_objective_picks_the_best_sample_value_among_passing_thresholds():
    threshold = rc.select_threshold(TRUE, SCORES, "recall >= 0.6", costs=COSTS).threshold
    costs = [np.array(COSTS)[TRUE, (t <= SCORES).astype(int)].sum() for t in [threshold, *SCORES]]
    assert costs[0] == min(costs)


@pytest.mark.parametrize(
    ("requirements", "options"),
    [
        (["precision > 0.9"], {}),
        (["npv >= 0.95", "ppv@* >= 0.6"], {"groups": GROUPS}),
        (["recall[*] >= 0.85", "recall[1]@north >= 0.8"], {"groups": GROUPS, "maximize": "f1"}),
        (["cost <= 0.25", "error < 0.12", "f1[0] >= 0.85"], {"costs": COSTS}),
        (
            ["cost[b] <= -0.2"],
            {"costs": {"a": COSTS, "b": [[0, 1], [0, -1]]}, "minimize": "cost[b]"},
        ),
        (["selection_rate <= 0.3"], {"delta": 1e-8, "candidates": 5}),
        (["recall >= 0.8", "specificity >= 0.8"], {"by_class": True}),
        (["recall@* >= 0.8", "precision >= 0.75"], {"units": UNITS, "groups": GROUPS}),
        (["accuracy >= 0.85"], {"units": UNITS}),
        (["recall >= 0.8", "npv[1] >= 0.6"], {"labels": [1, 0]}),
    ],
)
def test_saved_selection_verifies_and_passes_its_own_gate(requirements, options, tmp_path):
    selection = rc.select_threshold(TRUE, SCORES, requirements, **options)
    selection.certificate.save(tmp_path / "saved.json")
    assert rc.verify(tmp_path / "saved.json").failures == ()
    loaded = rc.load(tmp_path / "saved.json")
    assert loaded.to_dict() == selection.certificate.to_dict()
    verdict = rc.check(tmp_path / "saved.json", loaded.to_dict()["requirements"])
    assert verdict
    verdict.save(tmp_path / "verdict.json")
    assert rc.verify(tmp_path / "verdict.json").failures == ()
    assert f"score >= {selection.threshold!r}" in str(loaded)


def test_selected_threshold_cannot_be_tested_afresh():
    certificate = rc.select_threshold(TRUE, SCORES, "recall >= 0.9").certificate
    assert not rc.check(certificate, "specificity[1] >= 0.1")
    for options in ({"afresh": True}, {"sequential": True}):
        with pytest.raises(rc.InputError):
            rc.check(certificate, "specificity[1] >= 0.1", **options)


def test_copies_of_a_unit_add_no_evidence_and_row_order_does_not_matter():
    expected = rc.select_threshold(TRUE, SCORES, "recall >= 0.9").threshold
    rows = GENERATOR.permutation(np.repeat(np.arange(1500), 3))
    selection = rc.select_threshold(TRUE[rows], SCORES[rows], "recall >= 0.9", units=rows)
    assert selection.threshold == expected
    assert "1,500 units" in selection.certificate.guarantee


@pytest.mark.parametrize(
    ("requirement", "options", "path", "value"),
    [
        ("recall >= 0.9", {}, ("source", "requirements", 0, "level"), "0.903"),
        ("precision >= 0.9", {}, ("source", "requirements", 0, "level"), "0.903"),
        ("precision >= 0.9", {}, ("overall", "claims", "requirements", "witnesses", 0), 0.04),
        ("error <= 0.1", {"maximize": "recall"}, ("source", "requirements", 0, "level"), "0.098"),
        ("ppv@* >= 0.8", {"groups": GROUPS}, ("source", "group_count"), 1),
        ("recall >= 0.9", {}, ("terms", "candidates"), 2),
        ("recall >= 0.9", {}, ("results", "specificity", "1", "lower"), 0.5),
    ],
)
def test_verify_refuses_an_edited_selection(requirement, options, path, value, tmp_path):
    saved = tmp_path / "saved.json"
    rc.select_threshold(TRUE, SCORES, requirement, **options).certificate.save(saved)
    parent = content = json.loads(saved.read_text())
    for key in path[:-1]:
        parent = parent[key]
    parent[path[-1]] = value
    saved.write_text(json.dumps(content))
    failures = rc.verify(saved).failures
    assert [text for text in failures if "results.requirements" not in text]


@pytest.mark.parametrize(
    ("requirements", "options"),
    [
        (["recall >= 0.9", "specificity >= 0.7"], {"maximize": "specificity"}),
        (["recall >= 0.9", "recall@* >= 0.5"], {"groups": GROUPS}),
        (["precision@* >= 0.8"], {"groups": GROUPS}),
        (["error <= 0.12"], {"maximize": "recall", "units": UNITS}),
    ],
)
def test_verify_refuses_tests_at_twice_their_delta(requirements, options, monkeypatch, tmp_path):
    monkeypatch.setattr(threshold_evidence, "round_down", lambda delta: 1.99 * delta)
    rc.select_threshold(TRUE, SCORES, requirements, **options).certificate.save(tmp_path / "t.json")
    monkeypatch.undo()
    assert "does not certify" in " ".join(rc.verify(tmp_path / "t.json").failures)


@pytest.mark.parametrize(("fraction", "message"), [(1 / 64, "not certify"), (1 / 4, "answered")])
def test_verify_refuses_another_split_of_a_cutoffs_delta(fraction, message, monkeypatch, tmp_path):
    monkeypatch.setattr(threshold_evidence, "_ANSWERED_FRACTION", fraction)
    rc.select_cutoff(CLASSES, PROBABILITIES, "error <= 0.06").certificate.save(tmp_path / "t.json")
    monkeypatch.undo()
    assert message in " ".join(rc.verify(tmp_path / "t.json").failures)


@pytest.mark.parametrize("options", [{}, {"units": UNITS}, {"groups": GROUPS}])
def test_cutoff_certifies_the_error_and_the_share_answered(options, tmp_path):
    requirements = ["error <= 0.06", *["accuracy@* >= 0.85"] * ("groups" in options)]
    selection = rc.select_cutoff(CLASSES, PROBABILITIES, requirements, **options)
    is_answered = PROBABILITIES.max(axis=1) >= selection.threshold
    errors = (PROBABILITIES.argmax(axis=1) != CLASSES)[is_answered]
    certificate, share = selection.certificate, is_answered.mean()
    assert errors.mean() < certificate.error().upper <= 0.06
    assert share - 0.1 < certificate.get_interval("answered").lower < share
    certificate.save(tmp_path / "saved.json")
    assert rc.verify(tmp_path / "saved.json").failures == ()
    assert "Share answered" in certificate.to_html()
    predicted, confidence = PROBABILITIES.argmax(axis=1), PROBABILITIES.max(axis=1)
    same = rc.select_cutoff(CLASSES, predicted, requirements, confidence=confidence, **options)
    assert same.threshold == selection.threshold


def test_share_answered_is_clopper_pearson_rounded_down_to_its_grid():
    is_right = np.arange(150) < 100
    selection = rc.select_cutoff(is_right, [True] * 150, "error <= 0.1", confidence=is_right * 1.0)
    expected = np.floor(100 * stats.beta.ppf(0.05 / 8 / 101, 100, 51)) / 100
    assert selection.certificate.get_interval("answered").lower == pytest.approx(expected)


@pytest.mark.parametrize("comparison", ["<=", ">="])
def test_cutoff_on_the_share_answered_alone_stays_near_its_level(comparison):
    selection = rc.select_cutoff(CLASSES, PROBABILITIES, f"answered {comparison} 0.5")
    assert selection.findings[0].estimate == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("requirement", "options", "message"),
    [
        ("kappa >= 0.5", {}, "can be chosen by"),
        ("precision <= 0.5", {}, "Reverse"),
        ("recall >= 0", {}, "restricts no threshold"),
        ("recall@* >= 0.5", {}, "needs groups"),
        ("gap(recall) <= 0.1", {"groups": GROUPS}, "gap"),
        ("cost <= 0.5", {}, "No costs"),
        ("precision >= 0.5", {"by_class": True}, "class by class"),
        ("recall >= 0.5", {"by_class": True, "maximize": "precision"}, "class by class"),
        ("recall >= 0.5", {"maximize": "error"}, "minimize"),
        ("recall >= 0.5", {"maximize": "recall[*]"}, "one number"),
        ("recall[2] >= 0.5", {}, "no label"),
    ],
)
def test_unsupported_request_is_refused(requirement, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.select_threshold(TRUE, SCORES, requirement, **options)
