"""The constant that a kl ball pays for its error types (Adams et al., Corollary 7).

    G(m, M, lam) = sum_{j=0..m}  m! / (m^j (m-j)!) * C(j+M-2, j) * lam^j

bounds E exp(lam m kl(u||p)) for every p (Guo and Richardson, 2021). At lam = 1 it equals the sum
over all compositions of m in the paper's equation (3).
"""

import math
from functools import lru_cache

import numpy as np

from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats
from riskcert.numerics.checks import validate_integer, validate_real
from riskcert.numerics.rounding import EPS

_NEGLIGIBLE = -30.0  # ln of a term, relative to the largest
_GOLDEN = (math.sqrt(5) - 1) / 2


def log_xi(m: int, n_types: int, lam: float = 1.0) -> float:
    """ln G(m, n_types, lam), never below the true value.

    With `lam=1` this is the exact constant of equation (3), for `m` examples and `n_types` error
    types. A smaller `lam` gives a smaller constant, but divides the radius by `lam`.
    """
    lam = validate_real(lam, "lam")
    if not 0 < lam <= 1:
        raise InputError(f"lam must be above 0 and at most 1, not {lam}.")
    return _compute_log_xi(validate_integer(m, "m"), validate_integer(n_types, "n_types"), lam)


@lru_cache(maxsize=1024)
def find_best_lam(m: int, n_types: int, nats: float) -> float:
    """The lam that makes (ln G + nats) / lam smallest. Any lam is valid."""

    def compute_lam(log_odds: float) -> float:
        return 1 / (1 + math.exp(-log_odds))

    def compute_nats(lam: float) -> float:
        return (_compute_log_xi(m, n_types, lam) + nats) / lam

    low, high = -20.0, 10.0
    while high - low > 0.02:
        left, right = high - _GOLDEN * (high - low), low + _GOLDEN * (high - low)
        low, high = (
            (low, right)
            if compute_nats(compute_lam(left)) < compute_nats(compute_lam(right))
            else (left, high)
        )
    lam = compute_lam(high)
    return lam if lam < 0.999 or compute_nats(lam) < compute_nats(1.0) else 1.0


@lru_cache(maxsize=4096)
def _compute_log_xi(m: int, n_types: int, lam: float) -> float:
    """The terms are log-concave: sum those around the mode and bound each tail geometrically."""
    if n_types == 1:
        return 0.0
    # Consecutive terms are equal where lam (m - j) (j + M - 1) = m (j + 1).
    b, c = m + lam * (n_types - 1 - m), m * (lam * (n_types - 1) - 1)
    mode = min(m, math.ceil(2 * c / (b + math.sqrt(b * b + 4 * lam * c)))) if c > 0 else 0
    above, error_above = _sum_side(m, n_types, lam, mode, direction=1)
    below, error_below = _sum_side(m, n_types, lam, mode, direction=-1)
    peak, error_peak = _compute_log_term(m, n_types, lam, mode)
    return peak + math.log1p(above + below) + (error_peak + error_above + error_below)


def _sum_side(m: int, n_types: int, lam: float, mode: int, direction: int) -> tuple[float, float]:
    """The terms on one side of the mode, summed relative to it, and that sum's relative error."""
    available = m - mode if direction > 0 else mode
    if not available:
        return 0.0, 0.0
    width = 256
    while True:
        width = min(width, available)
        offsets = np.arange(width, dtype=np.float64)
        j = mode + offsets if direction > 0 else mode - 1 - offsets
        steps: Floats = direction * (
            np.log((m - j) / m * (j + n_types - 1) / (j + 1)) + math.log(lam)
        )
        logs = np.cumsum(steps)
        if width == available or (logs[-1] < _NEGLIGIBLE and steps[-1] < 0):
            break
        width *= 4
    tail = 0.0 if width == available else 2 * math.exp(logs[-1]) / -math.expm1(steps[-1])
    # Terms below exp(-100) may be off by more than this, but together they weigh under one ulp.
    error = EPS * width * (120 + 4 * abs(math.log(lam)))
    return float(np.exp(logs).sum()) + tail, error


def _compute_log_term(m: int, n_types: int, lam: float, j: int) -> tuple[float, float]:
    """ln of term j, and its error. Stirling's form avoids subtracting huge log-factorials."""
    if j == 0:
        return 0.0, 0.0
    extra = n_types - 2  # positive, since two types have their mode at zero
    parts = [
        (m - j) * math.log1p(j / (m - j)) if j < m else 0.0,
        -j,
        j * math.log1p(extra / j),
        extra * math.log1p(j / extra),
        j * math.log(lam),
        _compute_stirling_excess(m) - _compute_stirling_excess(m - j),
        _compute_stirling_excess(j + extra)
        - _compute_stirling_excess(j)
        - _compute_stirling_excess(extra),
    ]
    return math.fsum(parts), 6 * EPS * sum(map(abs, parts)) + 1e-11


def _compute_stirling_excess(n: int) -> float:
    """ln n! - (n ln n - n), to within 1e-12."""
    if n < 100:
        return math.log(math.factorial(n) / n**n) + n
    return math.log(2 * math.pi * n) / 2 + 1 / (12 * n) - 1 / (360 * n**3)
