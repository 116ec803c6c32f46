import numpy as np
import pytest
from scipy import stats

import riskcert as rc


@pytest.fixture(scope="module")
def cert():
    rng = np.random.default_rng(0)
    true = rng.normal(size=5000)
    bands = rc.Bands(np.arange(1, 16) / 5)
    return rc.certify(true, true + rng.normal(size=5000), types=bands)


def holds(interval, truth):
    return interval.lower <= truth <= interval.upper


def test_band_intervals_contain_the_true_values(cert):
    assert holds(cert.exceedance(1), 2 * stats.norm.sf(1))
    assert holds(cert.rate("up to 0.2"), 1 - 2 * stats.norm.sf(0.2))
    assert holds(cert.mean_error(cap=10), np.sqrt(2 / np.pi))


def test_quantiles_lie_between_edges(cert):
    assert holds(cert.quantile(0.9), stats.norm.isf(0.05))
    assert cert.quantile(0.9).upper <= 1.8
    assert cert.quantile(0.9999).upper == np.inf
    assert cert.quantile(0.01).lower == 0


def test_there_is_no_error_and_no_threshold_between_edges(cert):
    with pytest.raises(rc.InputError, match="rate"):
        cert.error()
    with pytest.raises(rc.InputError, match="band edge"):
        cert.exceedance(1.1)


@pytest.mark.parametrize(
    ("bands", "true", "predicted", "expected"),
    [
        (rc.Bands([0.1, 1]), [1.0, 5, 0, 0], [1.1, 4, 1.001, 0], [0, 1, 2, 0]),
        (rc.Bands([-1, 0, 1], "signed"), [5, 5, 5, 5], [3, 5, 5.5, 7], [0, 1, 2, 3]),
        (rc.Bands([0.1], "relative"), [100, -100, 0, 0], [110, -111, 0, 1e-9], [0, 1, 0, 1]),
        (rc.Bands([1]), [1e308, 1e18], [-1e308, 1e18 + 128], [1, 1]),
    ],
)
def test_each_error_is_assigned_to_its_band(bands, true, predicted, expected):
    assert bands.assign(true, predicted).tolist() == expected


@pytest.mark.parametrize("edges", [[], [2, 1], [1, 1], [-1], [np.inf], [[1]], ["a"]])
def test_bad_edges_are_refused(edges):
    with pytest.raises(rc.InputError, match="edges"):
        rc.Bands(edges)


def test_missing_prediction_is_refused_with_its_index():
    with pytest.raises(rc.InputError, match="index 1"):
        rc.certify([1, 2], [1, np.nan], types=rc.Bands([1]))


def test_unobserved_structured_type_is_bounded():
    def tags(true, predicted):
        return "exact" if true == predicted else "missed" if true - predicted else "extra"

    types = rc.Types(["exact", "missed", "extra"], tags)
    cert = rc.certify([{1, 2}] * 100, [{1, 2}] * 90 + [{1}] * 10, types=types, costs=[0, 1, 5])
    assert cert.rate("missed").estimate == pytest.approx(0.1)
    assert cert.rate("extra").upper > 0
    assert cert.risk({"extra": 5, "missed": 1, "exact": 0}) == cert.risk()
    with pytest.raises(rc.InputError, match="no type 'extra'"):
        rc.certify([{1}], [{1, 2}], types=rc.Types(["exact", "missed"], tags))
