"""Groups, units, class-by-class sampling, soft outputs and paired models."""

import numpy as np
import pytest

import riskcert as rc

SCREENING = [[950, 50], [20, 180]]


def test_groups_share_one_delta_and_bound_their_gap():
    true = np.tile([0, 1], 1000)
    site = np.repeat(["north", "south"], 1000)
    predicted = np.where((site == "south") & (np.arange(2000) % 5 == 0), 1 - true, true)
    cert = rc.certify(true, predicted, groups=site)
    parts = [cert, *cert.groups.values()]
    assert 0.0499 < sum(sum(part.shares.values()) for part in parts) <= 0.05
    north, south = (cert.group(name).error() for name in ("north", "South"))
    assert cert.gap("error") == pytest.approx((south.lower - north.upper, 0.2, south.upper))
    assert cert.gap("error", between=("north", "south")).upper < 0
    assert cert.to_dict()["gaps"]["recall"]["0"]["estimate"] == pytest.approx(0.2)


def test_gap_needs_groups():
    with pytest.raises(rc.InputError, match="two groups"):
        rc.certify([0, 1], [0, 1]).gap("error")


def test_units_count_once():
    cert = rc.certify([0, 1] * 50, [0, 1] * 50, units=np.arange(100) // 10)
    assert cert.m == 10
    assert any("unit" in sentence for sentence in cert.assumptions)


def test_class_by_class_without_frequencies_keeps_only_recall():
    cert = rc.certify_counts(SCREENING, by_class=True)
    assert cert.specificity(1) == cert.recall(0)
    assert cert.balanced_accuracy().estimate == pytest.approx(0.925)
    assert cert.to_dict()["precision"] is cert.to_dict()["error"] is None
    refused = [cert.error, cert.macro_f1, lambda: cert.precision(0), lambda: cert.cell(0, 1)]
    for query in refused:
        with pytest.raises(rc.InputError, match="class frequencies"):
            query()


def test_frequencies_give_the_precision_of_bayes_rule():
    cert = rc.certify_counts(SCREENING, ["well", "ill"], frequencies={"ill": 0.01, "well": 0.99})

    def compute_bayes_precision(sensitivity, specificity):
        return 0.01 * sensitivity / (0.01 * sensitivity + 0.99 * (1 - specificity))

    expected = map(compute_bayes_precision, cert.recall("ill"), cert.recall("well"))
    assert cert.precision("ill") == pytest.approx(tuple(expected))
    risk = cert.risk([[0, 1], [100, 0]])
    assert risk.estimate == pytest.approx(0.99 * 0.05 + 0.1 * 100 * 0.01)
    worst = 0.99 * (1 - cert.recall("well").lower) + 1 - cert.recall("ill").lower
    assert risk.upper == pytest.approx(worst)


@pytest.mark.parametrize("frequencies", [[0.5, 0.6], [1.5, -0.5], [1.0], {"0": 1.0}])
def test_bad_frequencies_are_refused(frequencies):
    with pytest.raises(rc.InputError, match="frequencies"):
        rc.certify_counts(SCREENING, frequencies=frequencies)


def test_soft_outputs_certify_the_mass_and_never_use_clopper_pearson():
    true, probabilities = [0, 1] * 100, [[0.9, 0.1], [0.3, 0.7]] * 100
    soft = rc.certify(true, probabilities, labels=[0, 1], soft=True)
    assert soft.error().estimate == pytest.approx(0.2)
    assert "Gaffke" in soft.error().claims[1]
    assert rc.certify(true, probabilities, labels=[0, 1]).error().estimate == 0


def test_pairing_finds_a_difference_that_two_certificates_miss():
    true = np.tile([0, 1], 1000)
    first, second = (np.where(np.arange(2000) < n, 1 - true, true) for n in (400, 440))
    assert rc.certify(true, first).error().upper > rc.certify(true, second).error().lower
    lower, estimate, upper = rc.compare(true, first, second)
    assert lower < estimate == pytest.approx(-0.02)
    assert upper < 0
    assert rc.compare(true, second, first) == pytest.approx((-upper, -estimate, -lower))


def test_models_that_always_agreed_may_still_differ():
    lower, _, upper = rc.compare(["a"] * 100, ["a"] * 100, ["a"] * 100)
    assert -lower == upper == pytest.approx(1 - 0.025 ** (1 / 100))
    costly = rc.compare([0] * 100, [0] * 100, [0] * 100, [0, 1], costs=[[0, 1], [7, 0]])
    assert costly.upper == pytest.approx(7 * upper)


def test_rounding_in_soft_counts_never_adds_examples():
    counts = np.array([[900.25, 99.75], [10.5, 989.5]])
    exact, inflated = (rc.certify_counts(counts * scale, soft=True) for scale in (1, 1 + 9e-6))
    assert (inflated.counts.sum(1) <= 1000).all()
    assert inflated.recall(0).lower <= exact.recall(0).lower
