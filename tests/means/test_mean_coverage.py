"""The exact probability that a bound on a mean, ratio or quantile fails, over every sample.

Each test has a sabotage test: a planted fault that makes it fail.
"""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest
from scipy import stats

import riskcert as rc
from riskcert.bounds import gaffke
from riskcert.evidence import gaffke_claims, values
from riskcert.numerics import histogram
from riskcert.tables import tally

DELTA = 0.3

# Each type of unit, as its rows of (true, predicted).
UNIT_TYPES = [
    [(1, 1)],
    [(1, 0), (1, 0), (1, 0), (1, 0)],
    [(1, 1), (1, 0), (0, 1)],
    [(0, 0), (0, 0)],
]


def enumerate_samples(size, type_count):
    """Each sample as its observations' types, some true distributions, and their likelihoods."""
    samples = np.array(list(combinations_with_replacement(range(type_count), size)))
    counts = np.array([np.bincount(sample, minlength=type_count) for sample in samples])
    rng = np.random.default_rng(0)
    truths = rng.gamma(rng.choice([0.1, 0.5, 3], (3000, 1)), size=(3000, type_count)) + 1e-9
    truths /= truths.sum(1, keepdims=True)
    coefficients = stats.multinomial.pmf(counts, size, np.ones(type_count) / type_count)
    likelihoods = coefficients * np.exp(np.log(truths * type_count) @ counts.T)
    np.testing.assert_allclose(likelihoods.sum(1), 1)
    return samples, truths, likelihoods


def find_misses(truth, intervals):
    """For each true distribution and sample: whether the lower end fails, and the upper."""
    lower, upper = np.array([interval[::2] for interval in intervals]).T
    return np.array([truth[:, None] < lower - 1e-12, truth[:, None] > upper + 1e-12])


def compute_max_failure(misses, likelihoods):
    return (misses * likelihoods).sum(-1).max(-1)


@pytest.mark.parametrize(
    ("support", "size"),
    [([0, 0.3, 1], 9), ([0, 0.5, 0.9, 1], 5), ([-1, 0, 1], 12), ([0, 0.02, 1], 2)],
    ids=["partial credit", "four values", "paired differences", "two examples"],
)
def test_each_end_of_mean_keeps_to_half_of_delta(support, size):
    samples, truths, likelihoods = enumerate_samples(size, len(support))
    intervals = [
        rc.certify_mean(np.take(support, sample), support[0], 1, delta=DELTA, only=["mean"]).mean()
        for sample in samples
    ]
    failures = compute_max_failure(find_misses(truths @ support, intervals), likelihoods)
    assert (failures <= DELTA / 2).all()
    assert (failures > 0.9 * DELTA / 2).all()


def test_declared_cost_keeps_to_its_shares_of_delta():
    costs, (samples, truths, likelihoods) = [0, 1, 5], enumerate_samples(9, 3)
    intervals = [
        rc.certify_counts(
            np.bincount(x, minlength=3), costs=costs, only=["risk"], delta=DELTA
        ).risk()
        for x in samples
    ]
    failures = compute_max_failure(find_misses(truths @ costs, intervals), likelihoods)
    assert (failures <= [DELTA / 8, DELTA * 7 / 8]).all()


def certify_unit_sample(sample, **terms):
    rows = [(*row, unit) for unit, index in enumerate(sample) for row in UNIT_TYPES[index]]
    true, predicted, units = np.array(rows).T
    return rc.certify(true, predicted, [0, 1], units=units, delta=DELTA, **terms)


def compute_unit_truths(truths):
    points = [np.mean([np.eye(4)[2 * y + p] for y, p in rows], axis=0) for rows in UNIT_TYPES]
    tn, fp, fn, tp = (truths @ points).T
    return {
        ("recall", 1): tp / (tp + fn),
        ("recall", 0): tn / (tn + fp),
        ("precision", 1): tp / (tp + fp),
        ("f1", 1): 2 * tp / (2 * tp + fp + fn),
        ("balanced_accuracy",): (tp / (tp + fn) + tn / (tn + fp)) / 2,
        ("cell", 1, 0): fn,
        ("error",): fn + fp,
        ("risk",): fp + 5 * fn,
    }


def test_each_end_of_ratio_on_units_keeps_to_its_share():
    samples, truths, likelihoods = enumerate_samples(5, len(UNIT_TYPES))
    intervals = [certify_unit_sample(sample, only=["recall"]).recall(1) for sample in samples]
    misses = find_misses(compute_unit_truths(truths)["recall", 1], intervals)
    assert (compute_max_failure(misses, likelihoods) <= DELTA / 4).all()


def test_whole_unit_certificate_keeps_to_delta():
    samples, truths, likelihoods = enumerate_samples(3, len(UNIT_TYPES))
    certificates = [certify_unit_sample(sample, costs=[[0, 1], [5, 0]]) for sample in samples]
    misses = [
        find_misses(truth, [certificate.get_interval(*query) for certificate in certificates])
        for query, truth in compute_unit_truths(truths).items()
    ]
    assert compute_max_failure(np.any(misses, axis=(0, 1)), likelihoods) <= DELTA


def test_each_end_of_soft_precision_keeps_to_its_share():
    true, positive = np.array([1, 1, 0]), np.array([0.9, 0.2, 0.7])
    samples, truths, likelihoods = enumerate_samples(7, 3)
    terms = {"labels": [0, 1], "soft": True, "only": ["precision"], "delta": DELTA}
    intervals = [
        rc.certify(true[x], np.c_[1 - positive[x], positive[x]], **terms).precision(1)
        for x in samples
    ]
    misses = find_misses(truths @ (true * positive) / (truths @ positive), intervals)
    assert (compute_max_failure(misses, likelihoods) <= DELTA / 4).all()


@pytest.mark.parametrize("level", [0.25, 0.5, 0.62])
def test_each_end_of_tied_quantile_keeps_to_its_share(level):
    samples, truths, likelihoods = enumerate_samples(18, 3)
    intervals = [
        rc.certify_mean(sample, 0, 2, only=["quantile"], delta=0.5).quantile(level)
        for sample in samples
    ]
    misses = find_misses((truths.cumsum(1) < level).sum(1), intervals)
    assert (compute_max_failure(misses, likelihoods) <= 0.5 / 50).all()


SHARP_TESTS = {
    "mean": lambda: test_each_end_of_mean_keeps_to_half_of_delta([-1, 0, 1], 12),
    "cost": test_declared_cost_keeps_to_its_shares_of_delta,
    "units": test_each_end_of_ratio_on_units_keeps_to_its_share,
    "soft": test_each_end_of_soft_precision_keeps_to_its_share,
}


@pytest.mark.parametrize("name", SHARP_TESTS)
def test_sabotage_spending_too_much_delta(name, monkeypatch):
    def bound_histogram(bins, value_range, delta, side):
        return gaffke.bound_histogram(
            bins, value_range, delta * (3 if name == "soft" else 1.3), side
        )

    monkeypatch.setattr(gaffke_claims, "bound_histogram", bound_histogram)
    monkeypatch.setattr(gaffke_claims, "_get_claim_cache", lambda _: {})
    with pytest.raises(AssertionError, match="<="):
        SHARP_TESTS[name]()


def test_sabotage_taking_the_range_from_the_sample(monkeypatch):
    def bound_histogram(bins, _, delta, side):
        return gaffke.bound_histogram(bins, (bins.lower.min(), bins.upper.max()), delta, side)

    monkeypatch.setattr(gaffke_claims, "bound_histogram", bound_histogram)
    with pytest.raises(AssertionError, match="<="):
        SHARP_TESTS["mean"]()


def test_sabotage_rounding_values_inward(monkeypatch):
    def build(builder):
        bins = builder._histograms
        return replace(bins, lower=np.floor(bins.upper), upper=np.floor(bins.upper))

    monkeypatch.setattr(histogram.HistogramBuilder, "build", build)
    with pytest.raises(AssertionError, match="<="):
        test_each_end_of_mean_keeps_to_half_of_delta([0, 0.3, 1], 9)


def test_sabotage_treating_rows_as_units(monkeypatch):
    monkeypatch.setattr(tally, "encode_units", lambda units: np.arange(len(units)))
    with pytest.raises(AssertionError, match="<="):
        test_whole_unit_certificate_keeps_to_delta()


@pytest.mark.parametrize("shifts_upper", [False, True])
def test_sabotage_quantile_rank_off_by_one(shifts_upper, monkeypatch):
    select_ranks = values.select_quantile_ranks

    def shift_ranks(*arguments, is_upper):
        shift = (is_upper == shifts_upper) * (-1 if is_upper else 1)
        return tuple(rank + shift for rank in select_ranks(*arguments, is_upper=is_upper))

    monkeypatch.setattr(values, "select_quantile_ranks", shift_ranks)
    with pytest.raises(AssertionError, match="<="):
        test_each_end_of_tied_quantile_keeps_to_its_share(0.5)
