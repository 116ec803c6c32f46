"""Certificates of unit averages and of soft predictions, against direct computation."""

import json

import numpy as np
import pytest

import riskcert as rc
from riskcert.api.certificates import encode_certificate
from riskcert.api.units import build_unit_certificate
from riskcert.bounds.gaffke import bound_mean, bound_ratio
from riskcert.error_types import build_space
from riskcert.evidence.spec import CertificateSpec
from riskcert.tables.unit_counts import UnitCounts

COSTS = np.array([[0, 1, 4], [2, 0, 1], [9, 3, 0]])


def draw_rows(seed=0, unit_count=80):
    rng = np.random.default_rng(seed)
    units = np.repeat(np.arange(unit_count), rng.integers(1, 9, unit_count))
    true = rng.integers(0, 3, len(units))
    is_wrong = rng.random(len(units)) < rng.beta(1, 4, unit_count)[units]
    return true, np.where(is_wrong, rng.integers(0, 3, len(units)), true), units


def certify_units(true, predicted, units, groups=None, types=None, **terms):
    spec = CertificateSpec.declare(build_space(types, [0, 1, 2]), **terms)
    names = () if groups is None else ("a", "b")
    return build_unit_certificate(
        spec, UnitCounts.from_rows(true * 3 + predicted, units, groups, names)
    )


def average_by_unit(values, units):
    _, codes = np.unique(units, return_inverse=True)
    return np.bincount(codes, values) / np.bincount(codes)


def verify_certificate(certificate, tmp_path):
    certificate.save(tmp_path / "certificate.json")
    assert not rc.verify(tmp_path / "certificate.json").failures
    assert rc.load(tmp_path / "certificate.json").to_dict() == certificate.to_dict()


RATIOS = {
    ("error",): (1, lambda y, p: (y != p, y >= 0)),
    ("cell", 2, 0): (9, lambda y, p: ((y == 2) & (p == 0), y >= 0)),
    ("recall", 1): (3, lambda y, p: ((y == 1) & (p == 1), y == 1)),
    ("precision", 2): (3, lambda y, p: ((y == 2) & (p == 2), p == 2)),
    ("specificity", 0): (3, lambda y, p: ((y != 0) & (p != 0), y != 0)),
    ("npv", 1): (3, lambda y, p: ((y != 1) & (p != 1), p != 1)),
    ("selection_rate", 2): (3, lambda y, p: (p == 2, y >= 0)),
}


@pytest.mark.parametrize("query", RATIOS)
def test_ratio_is_gaffke_bound_on_unit_averages(query, tmp_path):
    true, predicted, units = draw_rows()
    member_count, select = RATIOS[query]
    a, d = (average_by_unit(column, units) for column in select(true, predicted))
    lower, upper = (
        bound_ratio(a, d, None, 0.025 / member_count, side).value for side in ("lower", "upper")
    )
    certificate = certify_units(true, predicted, units, only=query[:1])
    assert certificate.m == 80
    assert certificate.get_interval(*query) == pytest.approx(
        (lower, a.sum() / d.sum(), upper), rel=1e-5
    )
    verify_certificate(certificate, tmp_path)


def test_declared_cost_is_gaffke_bound_on_unit_averages(tmp_path):
    true, predicted, units = draw_rows()
    costs = average_by_unit(COSTS[true, predicted], units)
    certificate = certify_units(true, predicted, units, costs=COSTS, only=["risk"])
    expected = bound_mean(costs, None, (0, 9), 0.05 * 7 / 8).value
    assert certificate.risk()[1:] == pytest.approx((costs.mean(), expected), rel=1e-6)
    verify_certificate(certificate, tmp_path)


def test_group_averages_each_unit_within_the_group(tmp_path):
    true, predicted, units = draw_rows()
    groups = np.random.default_rng(1).integers(0, 2, len(true))
    certificate = certify_units(true, predicted, units, groups, costs=COSTS)
    errors = average_by_unit((true != predicted)[groups == 1], units[groups == 1])
    assert certificate.group("b").m == len(errors)
    assert certificate.group("b").error().estimate == pytest.approx(errors.mean(), rel=1e-12)
    verify_certificate(certificate, tmp_path)


def test_certificate_is_independent_of_row_order_and_unit_codes():
    true, predicted, units = draw_rows()
    order = np.random.default_rng(2).permutation(len(true))
    shuffled = certify_units(true[order], predicted[order], 99 - units[order], costs=COSTS / 7)
    expected = certify_units(true, predicted, units, costs=COSTS / 7)
    assert encode_certificate(shuffled) == encode_certificate(expected)


def test_one_row_per_unit_gives_clopper_pearson():
    true, predicted, _ = draw_rows()
    certificate = certify_units(true, predicted, np.arange(len(true)), only=["precision"])
    expected = rc.certify(true, predicted, [0, 1, 2], only=["precision"]).precision(1)
    assert certificate.precision(1) == pytest.approx(expected, rel=1e-12)


def test_named_types_of_cells(tmp_path):
    true, predicted, units = draw_rows()
    certificate = certify_units(true, predicted, units, types={"grave": [(2, 0), (2, 1)]})
    expected = average_by_unit((true == 2) & (predicted < 2), units).mean()
    assert certificate.rate("grave").estimate == pytest.approx(expected)
    verify_certificate(certificate, tmp_path)


def test_exceedance_of_bands(tmp_path):
    bands, _, units = draw_rows()
    spec = CertificateSpec.declare(rc.Bands([1, 2, 3, 4, 5]), only=["exceedance"])
    certificate = build_unit_certificate(spec, UnitCounts.from_rows(bands * 2, units))
    for edge in range(1, 6):
        shares = average_by_unit(bands * 2 >= edge, units)
        expected = bound_mean(shares, None, (0, 1), 0.005).value
        assert certificate.exceedance(edge)[1:] == pytest.approx(
            (shares.mean(), expected), rel=1e-5
        )
    verify_certificate(certificate, tmp_path)


@pytest.mark.parametrize(
    "terms", [{"by_class": True}, {"frequencies": [0.7, 0.2, 0.1], "costs": COSTS}]
)
def test_units_drawn_class_by_class(terms, tmp_path):
    true, predicted, units = draw_rows()
    with pytest.raises(rc.InputError, match="same true class"):
        certify_units(true, predicted, units, **terms)
    predicted, true = (predicted - true + units) % 3, units % 3
    certificate = certify_units(true, predicted, units, units % 2, **terms)
    recalls = average_by_unit(predicted[true == 1] == 1, units[true == 1])
    expected = bound_mean(recalls, None, (0, 1), certificate.shares["recall"] / 6, "lower").value
    assert certificate.recall(1)[:2] == pytest.approx((expected, recalls.mean()), rel=1e-5)
    verify_certificate(certificate, tmp_path)


@pytest.mark.parametrize("has_units", [False, True])
def test_soft_predictions_are_tighter_than_their_sums(has_units, tmp_path):
    true, _, units = draw_rows()
    probabilities = (
        0.3 * np.random.default_rng(3).dirichlet([1, 1, 1], len(true)) + 0.7 * np.eye(3)[true]
    )
    spec = CertificateSpec.declare(build_space(None, [0, 1, 2]), costs=COSTS)
    counts = UnitCounts.from_probabilities(true, probabilities, units if has_units else None)
    certificate = build_unit_certificate(spec, counts)
    errors = 1 - probabilities[np.arange(len(true)), true]
    errors = average_by_unit(errors, units) if has_units else errors
    expected = bound_mean(errors, None, (0, 1), certificate.shares["error"] / 2).value
    assert certificate.error()[1:] == pytest.approx((errors.mean(), expected), rel=1e-6)
    verify_certificate(certificate, tmp_path)
    if not has_units:
        on_sums = rc.certify_counts(certificate.counts, soft=True, costs=COSTS)
        for query in [
            ("error",),
            ("risk",),
            ("precision", 0),
            ("balanced_accuracy",),
            ("cell", 0, 1),
        ]:
            own, other = certificate.get_interval(*query), on_sums.get_interval(*query)
            assert other.lower < own.lower < own.upper < other.upper


@pytest.mark.parametrize(
    ("path", "factor"),
    [
        (("claims", "recall", "bounds", 1, 0, "value"), 1.001),
        (("claims", "rates", "bounds", 2, 1, "value"), 0.999),
        (("claims", "risk[costs]", "bounds", 1, "value"), 0.999),
        (("statistics", "histograms", "error", "counts", 0), 2),
    ],
)
def test_checker_rejects_edited_claim_or_histogram(path, factor, tmp_path):
    document = json.loads(encode_certificate(certify_units(*draw_rows(), costs=COSTS)))
    node = document["overall"]
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] *= factor
    (tmp_path / "edited.json").write_text(json.dumps(document))
    assert any(
        f"overall.{path[0]}" in failure for failure in rc.verify(tmp_path / "edited.json").failures
    )


def test_gate_tests_any_metric_afresh_and_its_verdict_verifies(tmp_path):
    true, predicted, units = draw_rows()
    certificate = certify_units(true, predicted, units, units % 2, costs=COSTS, only=["error"])
    requirements = ["npv[0] >= 0.5", "risk <= 2", "balanced_accuracy >= 0.5", "cell[0,1] <= 0.2"]
    requirements += ["kappa >= 0.2", "gap(error) <= 0.5", "error <= 0.3"]
    verdict = rc.check(certificate, requirements, afresh=True)
    assert verdict
    expected = bound_mean(average_by_unit(true != predicted, units), None, (0, 1), 0.05).value
    assert verdict.findings[-1].bound == pytest.approx(expected, rel=1e-6)
    verdict.save(tmp_path / "verdict.json")
    assert not rc.verify(tmp_path / "verdict.json").failures


def test_plan_from_pilot_counts_units():
    pilot = certify_units(*draw_rows())
    plan = rc.plan(f"error <= {pilot.error().estimate + 0.3}", pilot)
    assert plan.counted == "units"
    assert 8 < plan.size < 16
