"""Wherever a certificate's claims are true, so is everything that it derives from them.

Small samples leave derived intervals too wide to catch a slip. So at a realistic size, an optimiser
that knows the claims looks for a distribution that meets them all and escapes a derived interval.
"""

import numpy as np
import pytest
from scipy import optimize, special

import riskcert as rc

from . import truth

MATRICES = {
    "good": [[500, 30, 4], [25, 200, 12], [0, 6, 23]],
    "even": [[90, 5, 5], [5, 90, 5], [5, 5, 90]],
    "perverse": [[20, 150], [90, 40]],
    "rare": [[400, 3], [2, 7]],
    "weak": [[210, 30], [36, 24]],
    "strong": [[1800, 90], [20, 390]],
}


def between(values, limits):
    return [np.ravel(values - limits.lower), np.ravel(limits.upper - values)]


def compute_claim_slack(certificate, p):
    """How far p is inside each claim. It meets them all where nothing is negative."""
    metrics, costs = truth.compute_class_truths(p), certificate.spec.costs.get("costs")
    by_row = p / p.sum(1, keepdims=True)
    parts = []
    for name, claim in certificate.claims.items():
        if name == "ball":
            observed = certificate.counts / certificate.m
            parts.append([claim.radius.value - special.rel_entr(observed, p).sum()])
            continue
        values = {
            "error": metrics["error",],
            "rates": by_row if certificate.spec.by_class else p,
            "recall": by_row.diagonal(),
            "precision": p.diagonal() / p.sum(0),
            "f1": p.diagonal() / (p.sum(0) + p.sum(1) - p.diagonal()),
            "margins": np.array([p.sum(1), p.sum(0)]),
            "risk[costs]": None if costs is None else np.vdot(p, costs),
        }[name]
        if name == "rates" and not certificate.spec.by_class:
            claim = certificate.analyzer.cells.to_dense()
        parts += between(values, claim)
    return np.concatenate(parts)


def find_extreme_value(certificate, compute_value, sign):
    """The most extreme value found among the distributions that meet the claims."""
    shares = certificate.spec.frequencies

    def matrix(x):
        x = x.reshape(certificate.counts.shape)
        return x / x.sum() if shares is None else shares[:, None] * x / x.sum(1, keepdims=True)

    start = (certificate.counts.ravel() + 1e-3) / certificate.m
    found = optimize.minimize(
        lambda x: -sign * compute_value(matrix(x)),
        start,
        method="SLSQP",
        bounds=[(1e-9, 2)] * len(start),
        constraints={"type": "ineq", "fun": lambda x: compute_claim_slack(certificate, matrix(x))},
        options={"maxiter": 25},
    ).x
    for shrinkage in np.geomspace(1e-6, 1, 20):
        p = matrix(found + shrinkage * (start - found))
        if compute_claim_slack(certificate, p).min() >= 0:
            return compute_value(p)
    raise AssertionError("The sample itself does not meet the claims.")


def assert_holds(certificate, interval, compute_value, reach):
    """`reach` is how much of the interval the search must span, to show that it searches."""
    minimum, maximum = (find_extreme_value(certificate, compute_value, sign) for sign in (-1, 1))
    assert interval.lower <= minimum <= maximum <= interval.upper
    assert maximum - minimum >= reach * (interval.upper - interval.lower)


def assert_query_holds(certificate, query, reach):
    def compute_value(p):
        return float(truth.compute_class_truths(p)[query])

    assert_holds(certificate, certificate.get_interval(*query), compute_value, reach)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("metric", ["kappa", "mcc"])
def test_agreement_follows_from_the_error_and_the_margins(name, metric):
    assert_query_holds(rc.certify_counts(MATRICES[name], only=[metric]), (metric,), reach=0.4)


@pytest.mark.parametrize("name", ["perverse", "rare", "weak", "strong"])
@pytest.mark.parametrize("metric", ["kappa", "mcc"])
def test_binary_agreement_follows_from_every_ratio(name, metric):
    certificate = rc.certify_counts(MATRICES[name], only=[metric, "f1", "cell"])
    assert_query_holds(certificate, (metric,), reach=0.6)


@pytest.mark.parametrize("name", ["good", "even"])
def test_npv_follows_from_recall_and_the_margins(name):
    assert_query_holds(rc.certify_counts(MATRICES[name], only=["kappa"]), ("npv", 1), reach=0.5)


@pytest.mark.parametrize("frequencies", [None, [0.2, 0.1, 0.7]])
@pytest.mark.parametrize(
    "metric", ["recall", "precision", "specificity", "f1", "npv", "selection_rate"]
)
def test_ratios_follow_from_the_cells(metric, frequencies):
    certificate = rc.certify_counts(MATRICES["good"], only=["cell"], frequencies=frequencies)
    assert_query_holds(certificate, (metric, 1), reach=0.5)


@pytest.mark.parametrize("name", MATRICES)
@pytest.mark.parametrize("evidence", ["held out", "posterior", "class by class"])
def test_later_costs_follow_from_any_split(name, evidence):
    classes, rng = len(MATRICES[name]), np.random.default_rng(0)
    declared = rng.choice([1.0, 2, 10], (classes, classes)) * (1 - np.eye(classes))
    source = {
        "held out": {},
        "posterior": {"kl": 3.0},
        "class by class": {"frequencies": rng.dirichlet(np.full(classes, 3))},
    }[evidence]
    only = ["risk", "later_costs", "error"]
    certificate = rc.certify_counts(MATRICES[name], costs=declared, only=only, **source)
    noise = rng.normal(size=declared.shape)
    for costs in (noise, 0.2 * noise - declared):
        assert_holds(certificate, certificate.risk(costs), lambda p, c=costs: np.vdot(p, c), 0.6)
