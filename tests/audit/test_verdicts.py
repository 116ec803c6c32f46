"""A saved verdict is verified, and fails if it says more than its tests support."""

import json

import numpy as np
import pytest
from audit.kinds import COSTS, KINDS, MATRIX, REMOVED, write_modified

import riskcert as rc

CLASS_REQUIREMENTS = [
    *("error <= 0.2", "error <= 0.01", "accuracy >= 0.88", "recall[*] >= 0.8", "npv[0] > 0.5"),
    *("specificity[1] <= 0.5", "precision[1] >= 0.8", "f1[0] >= 0.5", "macro_f1 >= 0.7"),
    *("balanced_accuracy >= 0.99", "cell[0, 1] <= 0.2", "selection_rate[1] <= 0.9", "risk <= 1"),
]
GROUP_REQUIREMENTS = ["error@* <= 0.4", "gap(error) <= 0.3", "gap(recall[1]) >= 0.9"]
CASES = {
    "held-out": ["kappa >= 0.7", "mcc <= 0.5", "recall[cat] >= 0.8", "risk[costs] >= 3"],
    "soft": CLASS_REQUIREMENTS,
    "posterior": CLASS_REQUIREMENTS,
    "monte-carlo": CLASS_REQUIREMENTS,
    "single-draw": CLASS_REQUIREMENTS,
    "frequencies": CLASS_REQUIREMENTS,
    "only-cells": CLASS_REQUIREMENTS,
    "class-by-class": ["recall[*] >= 0.8", "balanced_accuracy >= 0.8"],
    "only-risk": ["risk[time] <= 0.2", "risk <= 0.1"],
    "types": ["rate[*] <= 0.5", "risk <= 1"],
    "groups": GROUP_REQUIREMENTS,
    "bands": ["quantile[0.8] <= 1", "quantile[0.99] <= 0.1", "gap(exceedance[0.4]) <= 0.1"],
}


def save_verdict(path, kind, requirements, afresh=True):
    verdict = rc.check(KINDS[kind](), requirements, afresh=afresh)
    verdict.save(path)
    return verdict


@pytest.mark.parametrize("afresh", [False, True])
@pytest.mark.parametrize("kind", CASES)
def test_saved_verdict_verifies_and_loads(tmp_path, kind, afresh):
    verdict = save_verdict(tmp_path / "verdict.json", kind, CASES[kind], afresh)
    assert rc.verify(tmp_path / "verdict.json").failures == ()
    assert rc.load_verdict(tmp_path / "verdict.json") == verdict


@pytest.mark.parametrize("kind", ["held-out", "groups"])
def test_tightened_bound_is_named(tmp_path, kind):
    save_verdict(tmp_path / "verdict.json", kind, CASES[kind])
    document = json.loads((tmp_path / "verdict.json").read_text())
    for index, finding in enumerate(document["verdict"]["findings"]):
        is_lower = (">" in finding["requirement"]["comparison"]) != ("fail" in finding["outcome"])
        bound = finding["bound"] + (1e-3 if is_lower else -1e-3)
        path = write_modified(
            document, ("verdict", "findings", index, "bound"), bound, tmp_path / "x"
        )
        assert f"verdict.findings[{index}].bound" in "".join(rc.verify(path).failures)


@pytest.mark.parametrize(
    ("path", "value", "expected"),
    [
        (("verdict", "passed"), True, "verdict.passed"),
        (("verdict", "findings", 1, "outcome"), "certified", "verdict.findings[1]"),
        (("verdict", "findings", 0, "requirement", "threshold"), "0.01", "findings[0].outcome"),
        (("verdict", "findings", 0), REMOVED, "has no test"),
        (("verdict", "tests", 0, "claims", "error", "delta"), 0.1, "more than terms.delta"),
        (("verdict", "tests", 0, "delta"), 0.1, "has no test"),
        (("verdict", "mode"), "certificate", "claims do not match"),
        (("terms", "candidates"), 2, "more than terms.delta"),
        (("results",), {"error": None}, "cannot also state results"),
    ],
)
def test_other_changes_are_named(tmp_path, path, value, expected):
    save_verdict(tmp_path / "verdict.json", "held-out", ["error <= 0.2", "error <= 0.01"])
    document = json.loads((tmp_path / "verdict.json").read_text())
    assert expected in "".join(
        rc.verify(write_modified(document, path, value, tmp_path / "x")).failures
    )


def test_verdict_tested_afresh_cannot_be_loaded_as_a_second_statement(tmp_path):
    save_verdict(tmp_path / "verdict.json", "held-out", "error <= 0.2")
    with pytest.raises(rc.InputError, match="load_verdict"):
        rc.load(tmp_path / "verdict.json")


def test_unobserved_cell_of_a_large_matrix_verifies(tmp_path):
    certificate = rc.certify_counts(np.eye(40) * 50)
    rc.check(certificate, "cell[0, 1] <= 0.01").save(tmp_path / "verdict.json")
    assert rc.verify(tmp_path / "verdict.json").failures == ()


def test_verdict_on_undeclared_costs_is_not_saved(tmp_path):
    verdict = rc.check(rc.certify_counts(MATRIX), "risk <= 2", costs=COSTS)
    with pytest.raises(rc.InputError, match="not declared"):
        verdict.save(tmp_path / "verdict.json")
