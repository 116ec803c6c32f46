"""Upper bounds on p = P(G_0 + sum_j w_j G_j >= 0), for G_0 ~ Gamma(1), G_j ~ Gamma(n_j), w_j <= 1.

With M the moment generating function of the sum and 0 < s < 1, Poisson summation shows that the
trapezoid rule for the inversion integral errs upward, at every step h:

    p <= M(s) (h / 2 pi) sum over all integers k of f(k h)
    f(v) = M(s + i s v) / (M(s) (1 + i v)) = prod_j (1 - i v u_j)^(-n_j)

Here u_j = s w_j / (1 - s w_j), and the product has a factor for G_0 and one with u = -1 for 1 + iv.
Soundness rests on `bound_log_tail` and `bound_log_tail_by_chernoff`. The rest chooses s, h and the
number of terms, which decides only how tight they are.
"""

import math
from typing import NamedTuple

import numpy as np

from riskcert.numerics.arrays import Floats
from riskcert.numerics.rounding import EPS

# (relative error in p, max term count). The first that is attainable applies. Few observations
# above the bound make f decay slowly, and the term count sets the checker's running time.
_TOLERANCES = ((1e-9, 64), (1e-6, 128), (1e-4, 256), (1e-3, 1024))
_PROBE_FREQUENCIES = 2.0 ** np.arange(0, 11, 0.5)  # in reciprocal standard deviations
_BLOCK_SIZE = 1 << 16
_MAX_ITERATIONS = 100


class Quadrature(NamedTuple):
    tilt: float
    step: float
    term_count: int
    tolerance: float


class _TiltedSum(NamedTuple):
    """The factors of f, and ln M(s) with the sum of its terms' magnitudes."""

    scales: Floats
    counts: Floats
    log_mgf: float
    log_mgf_magnitude: float

    @property
    def variance(self) -> float:
        return float(self.counts @ self.scales**2)


def find_saddle_point(weights: Floats, counts: Floats) -> float:
    """The s that roughly minimises M(s) / s, by Newton's method inside a bracket."""
    mean, variance = 1 + float(counts @ weights), 1 + float(counts @ weights**2)
    root = math.hypot(mean, 2 * math.sqrt(variance))
    low, high = 1 / (2 + float(counts @ weights.clip(min=0))), 1 - 1e-9
    tilt = 2 / (root + mean) if mean > 0 else (root - mean) / (2 * variance)
    tilt = min(max(tilt, low), 0.75)
    for _ in range(_MAX_ITERATIONS):
        scaled = tilt * weights
        scales, top_scale = scaled / (1 - scaled), tilt / (1 - tilt)
        slope = float(counts @ scales) + top_scale - 1
        curvature = float(counts @ scales**2) + top_scale**2 + 1
        if slope**2 < 1e-3 * curvature or high - low < 1e-9 * high:
            break
        low, high = (low, tilt) if slope > 0 else (tilt, high)
        tilt *= 1 - slope / curvature
        if not low < tilt < high:
            tilt = (low + high) / 2
    return tilt


def estimate_log_tail(weights: Floats, counts: Floats, tilt: float) -> float:
    """The saddlepoint approximation to ln p. It is not a bound."""
    tilted = _tilt_sum(weights, counts, tilt)
    return tilted.log_mgf - math.log(2 * math.pi * tilted.variance) / 2


def choose_quadrature(weights: Floats, counts: Floats, tilt: float) -> Quadrature:
    """A step that keeps aliasing, and a term count that keeps truncation, within a tolerance."""
    tilted = _tilt_sum(weights, counts, tilt)
    deviation = math.sqrt(tilted.variance)
    log_relative_tail = -math.log(math.sqrt(2 * math.pi) * deviation)  # ln(p / M(s))
    # Chernoff's bound at s (1 + shift) limits the aliases from the right tail.
    shift = min(0.9 / tilted.scales.max(), 6 / deviation)
    log_growth = -tilted.counts @ np.log1p(-shift * tilted.scales)

    frequencies = _PROBE_FREQUENCIES / deviation
    log_moduli = _compute_log_terms(tilted, frequencies, with_phase=False)[0]
    orders = -np.diff(log_moduli) / math.log(frequencies[1] / frequencies[0])
    log_remainders = log_moduli[1:] + np.log(frequencies[1:] / (orders - 1).clip(min=1e-9))

    for tolerance, max_term_count in _TOLERANCES:
        log_error = math.log(tolerance) + log_relative_tail
        period = max(-log_error - tilted.log_mgf, (log_growth - log_error) / shift)
        step = 2 * math.pi / period
        sufficient = frequencies[1:][log_remainders <= log_error + math.log(math.pi)]
        term_count = math.ceil((sufficient[0] if len(sufficient) else frequencies[-1]) / step)
        if term_count <= max_term_count and len(sufficient):
            break
    return Quadrature(tilt, float(step), min(max(term_count, 4), max_term_count), tolerance)


def bound_log_tail(weights: Floats, counts: Floats, quadrature: Quadrature) -> float:
    """An upper bound on ln p, from the trapezoid rule. `tilt * weights` is taken as exact."""
    tilt, step, term_count, _ = quadrature
    tilted = _tilt_sum(weights, counts, tilt)
    frequencies = step * np.arange(1, term_count + 1, dtype=np.float64)
    log_moduli, phases = _compute_log_terms(tilted, frequencies, with_phase=True)
    moduli = np.exp(log_moduli)

    # Each logarithm is a sum of len(scales) terms, and |arctan x| <= |x|.
    unit_error = (len(tilted.scales) + 16) * EPS
    log_errors = unit_error * (frequencies * (tilted.counts @ abs(tilted.scales)) - log_moduli)
    rounding_error = moduli @ (2 * log_errors + (term_count + 16) * EPS)

    # ln |f| is concave in ln v, so past the last term |f| falls at least as fast as v^-order.
    log_decay = log_moduli[-2] - log_moduli[-1] + 2 * unit_error * log_moduli[-1]
    order = log_decay / math.log1p(1 / (term_count - 1))
    if not (order > 1.01 and log_errors[-1] < 1):
        return 0.0
    remainder = 1.001 * term_count * math.exp(log_moduli[-1] * (1 - unit_error)) / (order - 1)

    total = 0.5 + moduli @ np.cos(phases) + rounding_error + remainder
    log_mgf = tilted.log_mgf + unit_error * tilted.log_mgf_magnitude
    return float(log_mgf + math.log(total * step / math.pi)) + 1e-12


def bound_log_tail_by_chernoff(weights: Floats, counts: Floats) -> float:
    """An upper bound on ln p, from p = E min(1, exp(Y)) <= E exp(Y), with Y = sum_j w_j G_j.

    It is exact if no weight is positive, and nearly so where G_0 dominates and f decays slowest.
    """
    if weights.max() >= 1:
        return 0.0
    logs = np.log1p(-weights)
    return float((len(weights) + 16) * EPS * (counts @ abs(logs)) - counts @ logs)


def _tilt_sum(weights: Floats, counts: Floats, tilt: float) -> _TiltedSum:
    scaled, counts = np.concatenate((tilt * weights, (tilt, 0.0))), np.concatenate((counts, (1, 1)))
    scales, logs = scaled / (1 - scaled), np.log1p(-scaled)
    scales[-1] = -1.0
    return _TiltedSum(scales, counts, float(-counts @ logs), float(counts @ abs(logs)))


def _compute_log_terms(
    tilted: _TiltedSum, frequencies: Floats, *, with_phase: bool
) -> tuple[Floats, Floats]:
    """ln |f| and arg f at each frequency."""
    log_moduli, phases = np.zeros((2, len(frequencies)))
    width = max(1, _BLOCK_SIZE // len(frequencies))
    for start in range(0, len(tilted.scales), width):
        products = frequencies[:, None] * tilted.scales[start : start + width]
        counts = tilted.counts[start : start + width]
        log_moduli -= np.log1p(products**2) @ counts / 2
        if with_phase:
            phases += np.arctan(products) @ counts
    return log_moduli, phases
