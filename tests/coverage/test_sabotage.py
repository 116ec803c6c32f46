"""The coverage tests can fail: each fault planted in the product makes one of them fail."""

from dataclasses import replace

import pytest

from riskcert.bounds import agreement, confidence_set, proportions, radii
from riskcert.evidence import held_out
from riskcert.evidence.analyzer import EvidenceAnalyzer
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.gate import bounding, checking
from riskcert.numerics.interval import Interval

from . import test_consequences as consequences
from . import test_exact as exact
from . import test_gate as gate


@pytest.fixture
def inject_fault(monkeypatch):
    """Replaces a function with one that is given the original first."""

    def inject_fault(owner, name, fault):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: fault(original, *a, **k))

    return inject_fault


def expect_coverage_failure():
    return pytest.raises(AssertionError, match="assert")


@pytest.mark.parametrize(("module", "name"), [(held_out, "held out"), (proportions, "soft")])
def test_detects_a_radius_reduced_by_5_percent(inject_fault, module, name):
    inject_fault(
        module, "compute_chernoff_radius", lambda original, *arguments: 0.95 * original(*arguments)
    )
    with expect_coverage_failure():
        exact.test_each_end_keeps_to_its_own_share_of_a_small_delta(name)


def test_detects_a_ball_radius_reduced_by_25_percent(inject_fault):
    inject_fault(radii, "compute_radius", lambda original, *arguments: 0.75 * original(*arguments))
    with expect_coverage_failure():
        exact.test_ball_covers_the_distribution(16, 3, {}, delta=1e-6)


def test_detects_a_ball_that_ignores_the_type_count(inject_fault):
    inject_fault(radii, "log_xi", lambda original, m, _, lam=1.0: original(m, 2, lam))
    with expect_coverage_failure():
        exact.test_ball_covers_the_distribution(3, 8, {"kl": 0.0}, delta=0.9)


@pytest.mark.parametrize("single_draw", [False, True])
def test_detects_a_divergence_reduced_by_20_percent(inject_fault, single_draw):
    inject_fault(
        proportions,
        "compute_radius",
        lambda original, divergence_value, *others: original(0.8 * divergence_value, *others),
    )
    with expect_coverage_failure():
        exact.test_memorising_posterior_is_covered(single_draw)


def test_detects_a_missing_union_over_cells(inject_fault):
    inject_fault(CountAnalyzer, "get_member_count", lambda *_: 1)
    with expect_coverage_failure():
        exact.test_each_claim_covers("held out")


def test_detects_a_missing_union_over_claims(inject_fault):
    def give_each_claim_all_delta(original, spec, *arguments):
        shares = original(spec, *arguments).items()
        return {name: share._replace(delta=spec.delta) for name, share in shares}

    inject_fault(held_out.HeldOutAnalyzer, "allocate_delta", give_each_claim_all_delta)
    with expect_coverage_failure():
        exact.test_whole_certificate_covers_later_costs("three classes")


def test_detects_a_missing_union_over_groups(inject_fault):
    inject_fault(EvidenceAnalyzer, "split_among_groups", lambda *_: (1.0, 1.0))
    with expect_coverage_failure():
        exact.test_inferred_groups_are_covered()


def test_detects_a_missing_union_over_candidates(inject_fault):
    def ignore_candidates(original, spec, *arguments):
        return original(replace(spec, candidates=1), *arguments)

    inject_fault(held_out.HeldOutAnalyzer, "allocate_delta", ignore_candidates)
    with expect_coverage_failure():
        exact.test_candidates_cover_model_selection()


def test_detects_ignored_monte_carlo_error(inject_fault):
    inject_fault(
        proportions,
        "bound_sample_ratios",
        lambda original, h, t, n, *a, **k: original(h * 1e6, t * 1e6, n * 1e6, *a, **k),
    )
    with expect_coverage_failure():
        exact.test_each_claim_covers("Monte Carlo")


def test_detects_a_split_that_uses_the_midpoint(inject_fault):
    def use_midpoint(original, self, loss, region, anchor=None, theta=0.0):
        anchor = anchor and anchor._replace(upper=(anchor.lower + anchor.upper) / 2)
        return original(self, loss, region, anchor, theta)

    inject_fault(confidence_set.ConfidenceSet, "_bound_split", use_midpoint)
    with expect_coverage_failure():
        consequences.test_later_costs_follow_from_any_split("good", "held out")


def test_detects_kappa_with_exact_margins(inject_fault):
    inject_fault(
        agreement, "_bound_disagreement", lambda original, *arguments: original(*arguments)[1:2] * 3
    )
    with expect_coverage_failure():
        consequences.test_agreement_follows_from_the_error_and_the_margins("good", "kappa")


@pytest.mark.parametrize(
    ("function", "metric"),
    [
        ("bound_binary_kappa", "kappa"),
        ("bound_kappa_from_jaccard", "kappa"),
        ("bound_binary_mcc", "mcc"),
    ],
)
def test_detects_a_narrowed_binary_form(inject_fault, function, metric):
    def narrow(original, *arguments):
        lower, _, upper = original(*arguments)
        return Interval.of(lower, None, (lower + upper) / 2, "narrowed")

    inject_fault(agreement, function, narrow)
    with expect_coverage_failure():
        consequences.test_binary_agreement_follows_from_every_ratio("strong", metric)


def test_detects_a_gate_that_exceeds_delta(inject_fault):
    inject_fault(
        bounding.OneSidedTests, "bound", lambda original, *a: original(*a[:-1], 1.1 * a[-1])
    )
    with expect_coverage_failure():
        gate.test_held_out_proportion_spends_all_of_delta_and_no_more()


def test_detects_a_missing_union_over_failures(inject_fault):
    inject_fault(checking, "_decide_finding", lambda original, *a: original(*a[:-1], a[-2]))
    with expect_coverage_failure():
        gate.test_false_failure_rate_is_at_most_delta()
