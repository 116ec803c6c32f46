"""Limits on the mean of a statistic that a binomial dominates in the convex order.

That covers the mean of n independent variables in [0, 1], and so any average of such means. AUC is
one, with n the size of the smaller class (Hoeffding, 1963, section 5).
"""

import math

import numpy as np
from scipy import special

from riskcert.errors import NumericalError
from riskcert.numerics.rounding import EPS, round_down

_BISECTION_STEPS = 60


def bound_dominated_mean(estimate: float, size: int, tail: float) -> tuple[float, int]:
    """A lower limit on the mean that fails with probability at most `tail`, and its witness h.

    With B ~ Binomial(size, p) and x = size * estimate, a statistic with mean p reaches `estimate`
    with probability at most E max(B - h, 0) / (x - h), for every h < x (Bentkus, 2004). No
    exponential moment does better, so the limit is never below the kl inverse's.
    """
    total = round_down(size * estimate)
    if not total > 0:
        return 0.0, 0
    # The best h is a quantile of B at the limit, a fraction of a standard deviation below x.
    deviation = math.sqrt(total * max(1 - estimate, 0.0))
    gaps = np.unique(np.append(np.arange(3), np.rint(deviation * np.geomspace(0.02, 2, 40))))
    hinges = np.unique(np.maximum(math.ceil(total) - 1 - gaps, 0))
    safe, unsafe = np.zeros(len(hinges)), np.full(len(hinges), min(estimate, 1.0))
    # Well above the relative error of SciPy's tails, as in `clopper_pearson`.
    margin = 1e-9 + 16 * EPS * size
    for _ in range(_BISECTION_STEPS):
        mean = (safe + unsafe) / 2
        shifted = size * mean * _compute_upper_tail(hinges, size - 1, mean)
        excess = shifted * (1 + margin) - hinges * _compute_upper_tail(hinges + 1, size, mean)
        if np.isnan(excess).any():
            raise NumericalError(f"The binomial tail failed at {estimate=} and {size=}.")
        passes = excess <= round_down(tail * (total - hinges))
        safe, unsafe = np.where(passes, mean, safe), np.where(passes, unsafe, mean)
    best = int(safe.argmax())
    return float(safe[best]), int(hinges[best])


def _compute_upper_tail(count: np.ndarray, size: int, mean: np.ndarray) -> np.ndarray:
    """P(Binomial(size, mean) >= count), for count <= size."""
    return np.where(count > 0, special.betainc(np.maximum(count, 1), size - count + 1, mean), 1.0)
