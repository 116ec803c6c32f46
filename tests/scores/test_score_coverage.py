"""Simulated coverage where it is hardest, and sabotage that each simulation must detect.

A population has a few score values, or very many, so every true metric is an exact sum. A large
delta makes a small excess visible in few trials.
"""

from typing import NamedTuple

import numpy as np
import pytest
from scipy import stats

import riskcert as rc
from riskcert.bounds import auc, order_statistics, precision, thresholds
from riskcert.evidence import scores as score_evidence
from riskcert.evidence import thresholds as threshold_evidence

DELTA = 0.2
TRIAL_COUNT = 100


class Population(NamedTuple):
    """Score i is uniform on `range(len(rates))`, and positive with probability `rates[i]`."""

    rates: np.ndarray

    def draw_sample(self, size, generator):
        scores = generator.integers(len(self.rates), size=size)
        return (generator.random(size) < self.rates[scores]).astype(int), scores

    def compute_metrics(self, threshold):
        is_selected = np.arange(len(self.rates)) >= threshold
        tp, fn, fp, tn = (
            rates[own].sum() / len(rates)
            for rates in (self.rates, 1 - self.rates)
            for own in (is_selected, ~is_selected)
        )
        with np.errstate(invalid="ignore"):
            ratios = {"precision": tp / (tp + fp), "npv": tn / (tn + fn)}
        rates = {"recall": tp / (tp + fn), "specificity": tn / (tn + fp), "accuracy": tp + tn}
        return ratios | rates | {"answered": tp + fp}

    def compute_auc(self):
        negatives = 1 - self.rates
        below = negatives.cumsum() - negatives / 2
        return self.rates @ below / (self.rates.sum() * negatives.sum())


TIED = Population(np.array([0.1, 0.6, 0.3, 0.9, 0.7]))
SMOOTH = Population(np.linspace(0.05, 0.95, 10_000))
# From the top, precision swings between 0.8 and just below 0.7, forty times.
OSCILLATING = Population(np.tile([0.599, 0.8], 40))


def assert_coverage(has_failed):
    """`has_failed(generator)` runs one trial."""
    generator = np.random.default_rng(0)
    failure_count = sum(bool(has_failed(generator)) for _ in range(TRIAL_COUNT))
    assert failure_count <= stats.binom.isf(0.005, TRIAL_COUNT, DELTA)


def check_selection(population, levels, size=300, copy_count=1, has_units=False, **options):
    requirements = [f"{name} >= {level}" for name, level in levels.items()]
    units = np.repeat(np.arange(size), copy_count) if has_units else None

    def has_failed(generator):
        true, scores = (own.repeat(copy_count) for own in population.draw_sample(size, generator))
        selection = rc.select_threshold(
            true, scores, requirements, delta=DELTA, units=units, **options
        )
        truth = selection and population.compute_metrics(selection.threshold)
        return truth and any(truth[name] < level for name, level in levels.items())

    assert_coverage(has_failed)


def check_flat_precision():
    """Every threshold just misses the level, which is the worst case of the boundary."""
    check_selection(Population(np.full(10_000, 0.6999)), {"precision": 0.7})


def check_flat_accuracy():
    check_selection(Population(np.full(10_000, 0.5)), {"accuracy": 0.5001}, size=100)


def check_copies(has_units=True):
    check_selection(SMOOTH, {"recall": 0.7}, size=60, copy_count=30, has_units=has_units)


def check_bands(population, thresholds, size):
    truths = [population.compute_metrics(threshold) for threshold in thresholds]

    def has_failed(generator):
        sample = population.draw_sample(size, generator)
        analyzer = rc.certify_scores(*sample, delta=DELTA, only=["precision"]).analyzer
        for threshold, truth in zip(thresholds, truths, strict=True):
            names = [name for name in ("recall", "specificity", "precision") if truth[name] >= 0]
            weights = np.array([threshold_evidence.CLASS_RATIOS[name] for name in names])
            lower, _, upper, _ = analyzer.compute_region(threshold).bound_ratios(
                *weights.swapaxes(0, 1)
            )
            values = np.array([truth[name] for name in names])
            if ((values < lower - 1e-12) | (upper + 1e-12 < values)).any():
                return True
        return False

    assert_coverage(has_failed)


def check_tied_bands():
    check_bands(TIED, np.arange(0, 5, 0.5).tolist(), 100)


def check_smooth_bands():
    check_bands(SMOOTH, list(range(400, 10_000, 800)), 60)


def check_auc(population, size):
    def has_failed(generator):
        sample = population.draw_sample(size, generator)
        lower, _, upper = rc.certify_scores(*sample, delta=DELTA, only=["auc"]).auc()
        return not lower <= population.compute_auc() <= upper

    assert_coverage(has_failed)


def check_rare_auc():
    """The positives are at both extremes, where the placements vary most."""
    check_auc(Population(np.array([0.1, *[0.0] * 8, 0.2])), 1500)


@pytest.mark.parametrize(
    "check",
    [
        check_flat_precision,
        check_flat_accuracy,
        check_copies,
        check_tied_bands,
        check_smooth_bands,
        check_rare_auc,
    ],
)
def test_coverage(check):
    check()


@pytest.mark.parametrize(
    ("population", "levels", "options"),
    [
        (OSCILLATING, {"precision": 0.7}, {}),
        (OSCILLATING, {"npv": 0.3006}, {}),
        (TIED, {"specificity": 0.84}, {}),
        (TIED, {"recall": 0.62, "specificity": 0.55}, {"maximize": "f1"}),
    ],
)
def test_selection_covers_with_ties_and_precision_that_is_not_monotone(population, levels, options):
    check_selection(population, levels, **options)


def test_cutoff_covers_its_error_and_its_share_answered():
    def has_failed(generator):
        is_right, confidence = SMOOTH.draw_sample(300, generator)
        selection = rc.select_cutoff(
            is_right, [1] * 300, "error <= 0.3", confidence=confidence, delta=DELTA, labels=[0, 1]
        )
        truth = selection and SMOOTH.compute_metrics(selection.threshold)
        return truth and (
            truth["precision"] < 0.7
            or truth["answered"] < selection.certificate.get_interval("answered").lower
        )

    assert_coverage(has_failed)


@pytest.fixture
def sabotage(monkeypatch):
    """Replaces an attribute, and keeps the faulty results out of the caches."""

    def clear_caches():
        order_statistics.compute_order_band.cache_clear()
        precision.compute_precision_boundary.cache_clear()

    clear_caches()
    yield monkeypatch.setattr
    clear_caches()


def count_only_exceeding(counts, threshold, original=score_evidence.count_reaching):
    return original(replace_reaching(counts), threshold)


def replace_reaching(counts):
    return type(counts)(counts.thresholds, counts.exceeding, counts.exceeding)


def skip_correction(compute_failure, union_level, delta):
    return delta / 2


@pytest.mark.parametrize(
    ("owner", "name", "fault", "check"),
    [
        (precision, "find_local_level", skip_correction, check_flat_precision),
        (order_statistics, "find_local_level", skip_correction, check_smooth_bands),
        (score_evidence, "count_reaching", count_only_exceeding, check_tied_bands),
        (thresholds.ThresholdTest, "local_level", 2 * DELTA, check_flat_accuracy),
        (
            auc.gaffke,
            "bound_mean",
            lambda x, n, *_: auc.gaffke.GaffkeBound(np.average(x, weights=n)),
            check_rare_auc,
        ),
    ],
)
def test_coverage_detects_sabotage(sabotage, owner, name, fault, check):
    sabotage(owner, name, fault)
    with pytest.raises(AssertionError, match="assert"):
        check()


def test_coverage_detects_ignored_units():
    with pytest.raises(AssertionError, match="assert"):
        check_copies(has_units=False)
