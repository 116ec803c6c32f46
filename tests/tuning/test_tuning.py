"""Tuning a decision rule: its certificate, retuning, the file, the checker and the commands."""

import json
import math
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import confusion_matrix

import riskcert as rc
from riskcert.api.certificates import build_certificate
from riskcert.bounds.rule_prior import compute_prior_weight
from riskcert.certificate.schema import HeldOut
from riskcert.certificate.schema.rule import DecisionRuleRecord
from riskcert.error_types import Classes
from riskcert.evidence import spec as spec_module

from .test_rules import sample_probabilities

COLUMNS = ["p_dog", "p_bird", "p_cat"]
LABELS = ["bird", "cat", "dog"]
COSTS = np.array([[0, 1, 1], [1, 0, 1], [10, 10, 0]])
LATER_COSTS = np.array([[0, 20, 20], [1, 0, 1], [1, 1, 0]])


@pytest.fixture(scope="module")
def frame():
    """The columns are not in label order, and the model is biased against dogs."""
    true, probabilities = sample_probabilities(3000)
    probabilities = probabilities * [0.2, 1, 1]
    probabilities = (probabilities / probabilities.sum(1, keepdims=True)).round(4)
    return pd.DataFrame(probabilities, columns=COLUMNS).assign(
        label=np.take(["dog", "bird", "cat"], true),
        site=np.arange(3000) % 2,
        batch=np.arange(3000) // 3,
    )


@pytest.fixture(scope="module")
def tuned(frame):
    return rc.tune_decision_rule(frame.label, frame[COLUMNS], costs=COSTS)


@pytest.fixture
def files(run, frame):
    frame.to_csv("test.csv", index=False)
    pd.DataFrame(COSTS, LABELS, LABELS).to_csv("costs.csv")
    pd.DataFrame(LATER_COSTS, LABELS, LABELS).to_csv("later.csv")


def test_certificate_is_the_held_out_one_at_the_rules_prior_weight(frame, tuned):
    predictions, weight = tuned.predict(frame[COLUMNS]), compute_prior_weight(tuned.rule, 3)
    expected = rc.certify(frame.label, predictions, costs=COSTS, delta=0.05 * weight)
    assert weight < 0.05
    assert (tuned.certificate.counts == confusion_matrix(frame.label, predictions)).all()
    assert tuned.certificate.risk() == pytest.approx(expected.risk())
    assert tuned.certificate.recall("dog") == pytest.approx(expected.recall("dog"))
    untuned = rc.certify(frame.label, frame[COLUMNS], costs=COSTS)
    assert tuned.certificate.risk().upper < 0.4 * untuned.risk().upper


def test_without_costs_the_error_is_minimised(frame):
    result = rc.tune_decision_rule(frame.label, frame[COLUMNS], only=["error"])
    assert result.certificate.error().upper < rc.certify(frame.label, frame[COLUMNS]).error().upper


def test_predict_matches_columns_by_name_or_by_the_tuned_order(frame, tuned):
    expected = tuned.predict(frame[COLUMNS]).tolist()
    renamed = frame[COLUMNS[::-1]].rename(columns=lambda name: name.removeprefix("p_"))
    single_precision = frame[COLUMNS].to_numpy(np.float32)
    for probabilities in (frame, frame[COLUMNS[::-1]], renamed, single_precision):
        assert tuned.predict(probabilities).tolist() == expected


def test_retuning_keeps_the_declared_terms(frame, tuned):
    retuned = tuned.retune_rule(LATER_COSTS)
    before, after = tuned.certificate, retuned.certificate
    assert after.risk(LATER_COSTS).upper < 0.5 * before.risk(LATER_COSTS).upper
    assert list(after.spec.costs) == ["costs"]
    assert (after.spec.costs["costs"] == COSTS).all()
    ratio = compute_prior_weight(retuned.rule, 3) / compute_prior_weight(tuned.rule, 3)
    assert after.shares == pytest.approx({k: v * ratio for k, v in before.shares.items()}, abs=0)
    assert (after.counts == confusion_matrix(frame.label, retuned.predict(frame))).all()
    assert retuned.retune_rule("costs").rule == tuned.rule


def test_saved_rule_predicts_and_retunes_on_the_same_rows_only(frame, tuned, tmp_path):
    path = tmp_path / "rule.json"
    tuned.save(path)
    assert rc.verify(path)
    assert (rc.load_decision_rule(path).predict(frame) == tuned.predict(frame)).all()
    loaded = rc.load_decision_rule(path, frame.label, frame[COLUMNS].to_numpy())
    assert loaded.retune_rule(LATER_COSTS).rule == tuned.retune_rule(LATER_COSTS).rule
    with pytest.raises(rc.InputError, match="not the rows"):
        rc.load_decision_rule(path, frame.label[1:], frame[1:])
    with pytest.raises(rc.InputError, match="rows of the first tuning"):
        rc.load_decision_rule(path).retune_rule(LATER_COSTS)


def test_gate_pays_the_prior_weight_of_all_declared_costs(frame, tmp_path):
    costs = {"first": COSTS, "second": LATER_COSTS}
    result = rc.tune_decision_rule(frame.label, frame[COLUMNS], costs=costs)
    delta = 0.05 * compute_prior_weight(result.rule, 3)
    fixed = rc.certify(frame.label, result.predict(frame), costs=costs, delta=delta)
    requirements = ["risk[first] <= 1", "error <= 0.9"]
    actual, expected = (rc.check(x, requirements, afresh=True) for x in (result.certificate, fixed))
    assert [x.bound for x in actual.findings] == pytest.approx([x.bound for x in expected.findings])
    actual.save(tmp_path / "verdict.json")
    assert rc.verify(tmp_path / "verdict.json")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"offsets": [[0, 40], [1, 40], [2, 40]]}, "more than terms.delta"),
        ({"exponent": 0.9}, "no prior weight"),
        ({"offsets": [[0, 100]]}, "no prior weight"),
    ],
)
def test_checker_recomputes_the_prior_weight(tuned, tmp_path, change, message):
    path = tmp_path / "rule.json"
    tuned.save(path)
    content = json.loads(path.read_text())
    content["terms"]["rule"] |= change
    path.write_text(json.dumps(content))
    assert message in str(rc.verify(path))


@pytest.mark.parametrize("options", [[], ["--by", "site", "--unit", "batch"]])
def test_commands_tune_verify_predict_and_retune(run, files, frame, options):
    arguments = "test.csv", "--probabilities", "p_", "--costs", "costs.csv", *options
    first = run("tune", *arguments, "--out", "rule.json", "--json").json
    assert first["m"] == (1000 if options else 3000)
    assert "Decision rule" in run("query", "rule.json").out
    arguments = "test.csv", "--from", "rule.json", "--costs", "later.csv", "--out", "later.json"
    second = run("tune", *arguments, "--json").json
    assert second["risk"]["upper"] < rc.load("rule.json").risk(LATER_COSTS).upper
    frame[["batch", *COLUMNS[::-1]]].to_csv("new.csv", index=False)
    for path in ("rule.json", "later.json"):
        outcome = run("verify", path, "--data", "test.csv")
        assert (outcome.status, "same counts" in outcome.out) == (0, True)
        predictions = run("predict", path, "new.csv", "--json").json["predictions"]
        assert predictions == rc.load_decision_rule(path).predict(frame).tolist()


def test_recount_detects_a_rule_swapped_for_one_of_higher_weight(run, files):
    run("tune", "test.csv", "--costs", "costs.csv", "--out", "rule.json")
    content = json.loads(Path("rule.json").read_text())
    content["terms"]["rule"] |= {"offsets": [], "exponent": 1}
    Path("rule.json").write_text(json.dumps(content))
    assert "counts does not match" in str(rc.verify("rule.json", data="test.csv"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("test.csv --probabilities q_", "prefix"),
        ("test.csv --costs costs.csv --only error", "only must include risk"),
        ("test.csv --from rule.json", "--costs once"),
        ("test.csv --from rule.json --costs later.csv --delta 0.1", "stay as in"),
        ("other.csv --from rule.json --costs later.csv", "not the rows"),
        ("logits.csv", "softmax"),
        ("patients.csv", "--unit"),
        ("test.csv --out test.csv", "test.csv"),
    ],
)
def test_invalid_input_names_its_cause(run, files, frame, arguments, message):
    frame[1:].to_csv("other.csv", index=False)
    frame.assign(p_dog=frame.p_dog - 1).to_csv("logits.csv", index=False)
    frame.rename(columns={"batch": "patient_id"}).to_csv("patients.csv", index=False)
    if "--from" in arguments:
        run("tune", "test.csv", "--out", "rule.json")
    outcome = run("tune", *arguments.split())
    assert (outcome.status, outcome.out) == (2, "")
    assert message in outcome.err


def test_random_labels_certify_chance_level():
    rng, costs = np.random.default_rng(0), 1 - np.eye(12)
    for _ in range(4):
        true, probabilities = rng.integers(12, size=150), rng.dirichlet(np.ones(12), 150)
        result = rc.tune_decision_rule(true, probabilities, labels=range(12), costs=costs)
        assert result.certificate.risk().upper >= 11 / 12


def compute_any_rule_failure_probability(class_count=4, size=24, delta=0.1):
    """Uniform classes, and every constant rule: an adversary reports whichever one is wrong."""
    spec = spec_module.CertificateSpec.declare(
        Classes(tuple(range(class_count))), only=["error"], delta=delta
    )
    is_missed = np.zeros((class_count, size + 1), bool)
    for index, hits in product(range(class_count), range(size + 1)):
        counts = np.zeros((class_count, class_count))
        counts[index, index], counts[index - 1, index] = hits, size - hits
        rule = DecisionRuleRecord(offsets=((index, 1),))
        lower, _, upper = build_certificate(replace(spec, rule=rule), counts, HeldOut()).error()
        is_missed[index, hits] = not lower <= 1 - 1 / class_count <= upper
    heads = [n for n in product(range(size + 1), repeat=class_count - 1) if sum(n) <= size]
    samples = np.array([(*head, size - sum(head)) for head in heads])
    probabilities = stats.multinomial.pmf(samples, size, [1 / class_count] * class_count)
    assert math.isclose(probabilities.sum(), 1)
    return probabilities @ is_missed[np.arange(class_count), samples].any(1)


def test_all_rules_hold_at_once():
    assert 0 < compute_any_rule_failure_probability() <= 0.1


def test_coverage_detects_an_unpaid_prior_weight(monkeypatch):
    monkeypatch.setattr(spec_module, "compute_prior_weight", lambda *_: 1.0)
    assert compute_any_rule_failure_probability() > 0.1


def test_rounded_probabilities_are_accepted_in_single_precision():
    probabilities = np.tile([[0.75, 0.19, 0.05], [0.05, 0.75, 0.19], [0.19, 0.05, 0.75]], (20, 1))
    y_true = np.arange(60) % 3
    tuned = rc.tune_decision_rule(y_true, probabilities.astype(np.float32))
    assert (tuned.predict(probabilities) == y_true).all()
