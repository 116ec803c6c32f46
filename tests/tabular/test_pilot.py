import numpy as np
import pytest

from riskcert.sampling.seeds import SeedStream
from riskcert.sampling.split import UnitPermutation
from riskcert.tabular.cells import Cells, Frame
from riskcert.tabular.config import TrainingConfig, TrainingData
from riskcert.tabular.pilot import select_prior_fraction
from riskcert.tabular.prior import Prior


@pytest.mark.parametrize(("is_noise", "low", "high"), [(True, 0.3, 0.4), (False, 0.6, 0.8)])
def test_pilot_grows_only_while_more_rows_help(is_noise, low, high):
    random = np.random.default_rng(0)
    x = random.random((2, 2_000))
    checkerboard = (x * 7).astype(int).sum(axis=0) % 2
    frame = Frame({"a": Cells.from_numbers(x[0]), "b": Cells.from_numbers(x[1])}, 2_000)
    targets = random.permutation(checkerboard) if is_noise else checkerboard
    data = TrainingData(inputs=frame, targets=targets, labels=(0, 1))
    permutation, requested = UnitPermutation.draw(2_000, None, SeedStream(0)), []

    def select_prior(fraction):
        requested.append(fraction)
        return Prior.select(data, TrainingConfig(), permutation, fraction, 0)

    fraction = select_prior_fraction(select_prior, 2_000, lambda share: None)
    assert low <= fraction <= high
    assert max(requested) <= fraction  # no row that a decision saw is left to certify


def test_splits_are_nested_uniform_and_keep_units_whole():
    units = np.repeat(np.arange(10), np.arange(1, 11))
    prior_counts = np.zeros(10)
    for seed in range(600):
        permutation = UnitPermutation.draw(len(units), units, SeedStream(seed))
        small, large = permutation.split_at(0.3), permutation.split_at(0.6)
        assert set(small.prior) < set(large.prior)
        assert set(units[small.prior]).isdisjoint(units[small.certifying])
        assert len(small.prior) + len(small.certifying) == len(units)
        prior_counts[np.unique(units[small.prior])] += 1
    assert abs(prior_counts / 600 - 0.3).max() < 0.06
