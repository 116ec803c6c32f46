"""The exact failure probability of comparisons, over every possible small sample."""

from itertools import product

import numpy as np
import pytest
from scipy import stats

import riskcert as rc
from riskcert.evidence.paired import PairedAnalyzer
from riskcert.tables import paired

DELTA = 0.2


def enumerate_samples(size, kind_count):
    """Every count vector, random distributions, and each vector's probability under each."""
    heads = (n for n in product(range(size + 1), repeat=kind_count - 1) if sum(n) <= size)
    counts = np.array([(*head, size - sum(head)) for head in heads])
    rng = np.random.default_rng(0)
    p = np.vstack([rng.dirichlet(np.full(kind_count, a), 150) for a in (0.3, 1, 8)]) + 1e-9
    p /= p.sum(1, keepdims=True)
    return counts, p, stats.multinomial.pmf(counts[None], size, p[:, None])


def compute_failure_probabilities(probabilities, truths, intervals):
    """The worst case of each end. `truths` has a column, and `intervals` a row, per difference."""
    lower, _, upper = np.array(intervals, float).transpose(2, 0, 1)
    truths = truths.reshape(len(truths), 1, -1)
    is_too_high, is_too_low = (lower > truths).any(-1), (upper < truths).any(-1)
    misses = is_too_high, is_too_low, is_too_high | is_too_low
    return [(probabilities * is_missed).sum(1).max() for is_missed in misses]


def test_each_end_of_a_difference_in_values_keeps_to_half_of_delta():
    kinds = np.array([[1, 0], [0.2, 0.9], [0.6, 0.5]])
    counts, p, probabilities = enumerate_samples(12, 3)
    intervals = [[rc.compare_means(*kinds.repeat(n, 0).T, delta=DELTA).interval] for n in counts]
    lower, upper, _ = compute_failure_probabilities(probabilities, p @ kinds @ [1, -1], intervals)
    assert DELTA / 6 < max(lower, upper) <= DELTA / 2


def test_each_end_of_a_difference_in_recall_keeps_to_half_of_delta():
    kinds = np.array([[1, 1, 0], [1, 0, 1], [1, 1, 1], [0, 1, 0]])
    counts, p, probabilities = enumerate_samples(8, 4)
    intervals = [
        [rc.compare(*kinds.repeat(n, 0).T, [0, 1], None, DELTA, only=["recall[1]"]).interval]
        for n in counts
    ]
    truths = (p[:, 0] - p[:, 1]) / p[:, :3].sum(1)
    lower, upper, _ = compute_failure_probabilities(probabilities, truths, intervals)
    assert DELTA / 6 < max(lower, upper) <= DELTA / 2


def compute_unit_failure_probability():
    """Units of different sizes, whose rows are far from independent."""
    kinds = [np.array(rows) for rows in ([[0, 1, 0]] * 5, [[0, 0, 1]], [[0, 0, 1], [0, 0, 0]])]
    counts, p, probabilities = enumerate_samples(10, 3)
    intervals = []
    for n in counts:
        units = [kinds[kind] for kind in np.arange(3).repeat(n)]
        ids = np.arange(len(units)).repeat(list(map(len, units)))
        intervals.append([rc.compare(*np.vstack(units).T, [0, 1], None, DELTA, units=ids).interval])
    return max(compute_failure_probabilities(probabilities, p @ [1, -1, -0.5], intervals)[:2])


def test_difference_on_units_keeps_to_half_of_delta():
    assert DELTA / 6 < compute_unit_failure_probability() <= DELTA / 2


def test_unit_coverage_detects_rows_counted_as_independent(monkeypatch):
    monkeypatch.setattr(paired, "encode_units", lambda units: np.arange(len(units)))
    assert compute_unit_failure_probability() > DELTA


def compute_joint_failure_probability():
    """Three models, of which exactly one is wrong on each example."""
    counts, p, probabilities = enumerate_samples(14, 3)
    pairs = [(0, 1), (0, 2), (1, 2)]
    intervals = []
    for n in counts:
        predictions = dict(enumerate(np.eye(3, dtype=int).repeat(n, 0).T))
        result = rc.compare([0] * 14, predictions, labels=[0, 1], delta=DELTA)
        intervals.append([result.get_interval("error_difference", *pair) for pair in pairs])
    truths = np.column_stack([p[:, first] - p[:, second] for first, second in pairs])
    return compute_failure_probabilities(probabilities, truths, intervals)[2]


def test_several_models_share_one_delta():
    assert DELTA / 4 < compute_joint_failure_probability() <= DELTA


def test_joint_coverage_detects_a_missing_union_bound(monkeypatch):
    split_delta = PairedAnalyzer.split_delta
    monkeypatch.setattr(PairedAnalyzer, "split_delta", lambda self, d, _: split_delta(self, d))
    assert compute_joint_failure_probability() > DELTA


@pytest.mark.parametrize(("models", "sign"), [("first,second", 1), ("second,first", -1)])
def test_non_inferiority_gate_passes_an_inferior_model_at_most_delta(models, sign):
    kinds, size, margin = np.array([[0, 1, 0], [0, 0, 1]]), 40, 0.1
    passes = [
        bool(
            rc.check(
                rc.compare(*kinds.repeat([n, size - n], 0).T, [0, 1], None, DELTA),
                f"error_difference[{models}] <= {margin}",
                afresh=True,
            )
        )
        for n in range(size + 1)
    ]
    boundary = (1 + sign * margin) / 2
    assert DELTA / 2 < stats.binom.pmf(np.arange(size + 1), size, boundary) @ passes <= DELTA
