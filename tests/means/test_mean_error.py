"""The capped mean error that the exceedances of bands imply."""

import numpy as np
import pytest
from scipy import optimize

import riskcert as rc


def solve_extreme_mean(certificate, band_values, sign):
    """The largest `sign` * mean over the band probabilities that every exceedance allows."""
    edges = certificate.bands.edges
    lower, _, upper = np.array([certificate.exceedance(edge) for edge in edges]).T
    is_above = np.triu(np.ones((len(edges), len(edges) + 1)), 1)
    solution = optimize.linprog(
        -sign * band_values,
        A_ub=np.vstack([is_above, -is_above]),
        b_ub=np.append(upper, -lower),
        A_eq=np.ones((1, len(band_values))),
        b_eq=[1],
    )
    return band_values @ solution.x


@pytest.mark.parametrize("cap", [0.3, 1.25, 10])
@pytest.mark.parametrize("measure", ["absolute", "signed"])
def test_mean_error_is_the_extreme_mean_that_the_exceedances_allow(measure, cap):
    edges = np.arange(-4 if measure == "signed" else 1, 5) / 2
    errors = np.random.default_rng(0).normal(0.3, 1, 300)
    certificate = rc.certify(
        np.zeros(300), errors, types=rc.Bands(edges, measure), only=["exceedance"]
    )
    ends = np.clip([-np.inf if measure == "signed" else 0, *edges, np.inf], -cap, cap)
    lower, _, upper = certificate.mean_error(cap)
    assert 0 <= solve_extreme_mean(certificate, ends[:-1], -1) - lower < 1e-7
    assert 0 <= upper - solve_extreme_mean(certificate, ends[1:], 1) + 1e-15 < 1e-7
