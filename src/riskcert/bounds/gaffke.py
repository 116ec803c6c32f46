"""Gaffke's bound on the mean of independent, identically distributed, bounded values.

Values are at most b, both fixed in advance, and x_j was observed n_j times. With independent
G_j ~ Gamma(n_j) and G_0 ~ Gamma(1),

    p(t) = P( sum_j (x_j - t) G_j + (b - t) G_0 >= 0 )

is a p-value for "the mean is at least t" (conjectured by Gaffke, 2005; proved in a 2026 preprint by
Vlassis and Thomas). p falls with t, so any t with p(t) <= delta is an upper bound. A ratio
E[a] / E[d] is at least t when E[a - t d] >= 0, which gives the weights a_j - t d_j.

It applies to a fixed model only: never to a posterior, or to a loss chosen after the data.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from riskcert.certificate.schema.witness import GaffkeBound, Side
from riskcert.errors import InputError, NumericalError
from riskcert.numerics import gamma_tail
from riskcert.numerics.arrays import Floats, to_numpy
from riskcert.numerics.histogram import Histograms
from riskcert.numerics.proportion import clopper_pearson
from riskcert.numerics.rounding import EPS

MAX_DISTINCT_VALUES = 1 << 16
"""`bound_mean` rounds a sample with more distinct values outward, to a grid of about this size."""

_MAX_MAGNITUDE = 1e150
_MIN_WEIGHT = -1e140  # raising a weight is sound, and its square stays finite
_MAX_LOGIT = 600.0
_MAX_ITERATIONS = 100
_LOG_MARGIN = 1e-9  # leaves room for the checker's own rounding of delta


def bound_mean(
    values: Any, counts: Any, value_range: tuple[float, float], delta: float, side: Side = "upper"
) -> GaffkeBound:
    """A bound on the mean that is wrong with probability at most `delta`.

    `values[j]` was observed `counts[j]` times, or once if `counts` is None. Every possible value
    lies in `value_range`, which is fixed before the data.
    """
    values = to_numpy(values, "values")
    lower, upper = map(float, value_range)
    if not -_MAX_MAGNITUDE <= lower <= upper <= _MAX_MAGNITUDE:
        raise InputError(f"value_range={value_range} must be ordered and within ±{_MAX_MAGNITUDE}.")
    if not ((lower <= values) & (values <= upper)).all():
        raise InputError(f"values must lie in value_range={value_range}, and must not be NaN.")
    sign, top = (1.0, upper) if side == "upper" else (-1.0, -lower)
    values, counts = _merge_duplicates(sign * values, _validate_counts(counts, values))

    grid = 0.0
    if len(values) > MAX_DISTINCT_VALUES:
        grid = 2.0 ** math.ceil(math.log2((values[-1] - values[0]) / MAX_DISTINCT_VALUES))
        values, counts = _merge_duplicates(np.minimum(np.ceil(values / grid) * grid, top), counts)

    search_range = (values[0] if len(values) else top, top)
    bound = solve_threshold(values, np.ones_like(values), counts, top, search_range, delta)
    return replace(bound, value=sign * bound.value + 0.0, grid=grid)


def bound_ratio(
    numerators: Any, denominators: Any, counts: Any, delta: float, side: Side = "upper"
) -> GaffkeBound:
    """A bound on E[a] / E[d], for 0 <= a <= d <= 1, that is wrong with probability at most `delta`.

    The pair `(numerators[j], denominators[j])` was observed `counts[j]` times, or once if `counts`
    is None.
    """
    a, d = to_numpy(numerators, "numerators"), to_numpy(denominators, "denominators")
    if a.shape != d.shape or not ((a >= 0) & (a <= d) & (d <= 1)).all():
        raise InputError("Every pair must satisfy 0 <= numerator <= denominator <= 1.")
    pairs, counts = _merge_duplicates(a + 1j * d, _validate_counts(counts, a) * (d > 0))
    sign, top = (1.0, 1.0) if side == "upper" else (-1.0, 0.0)
    bound = solve_threshold(sign * pairs.real, pairs.imag, counts, top, (top - 1, top), delta)
    return replace(bound, value=sign * bound.value + 0.0)


def bound_histogram(
    histogram: Histograms, value_range: tuple[float, float], delta: float, side: Side
) -> GaffkeBound:
    """`bound_mean` for one column or `bound_ratio` for two, at the worst corner of each bin."""
    lower, upper = histogram.lower, histogram.upper
    values = upper[:, 0] if side == "upper" else lower[:, 0]
    if lower.shape[1] == 1:
        return bound_mean(values, histogram.counts, value_range, delta, side)
    # Raising d to a is sound: a true pair has a <= d, so its a - t d is at most a (1 - t).
    denominators = np.maximum(lower[:, 1] if side == "upper" else upper[:, 1], values)
    return bound_ratio(values, denominators, histogram.counts, delta, side)


def solve_threshold(
    numerators: Floats,
    denominators: Floats,
    counts: Floats,
    top: float,
    search_range: tuple[float, float],
    delta: float,
) -> GaffkeBound:
    """The least t in `search_range` with p(t) <= delta, rounded up; if none, the range's upper end.

    The weights are `numerators - t * denominators`, and `top - t` for G_0. The caller guarantees
    that throughout `search_range` no possible observation has a weight above `top - t`, that
    `denominators` lie in [0, 1], and that `counts` are positive whole numbers.
    """
    if not 0 < delta < 1:
        raise InputError(f"delta must be strictly between 0 and 1, not {delta}.")
    low, high = map(float, search_range)
    is_below_top = numerators < top * denominators
    if low >= high or not is_below_top.any():
        return GaffkeBound(high)
    if (denominators == 1).all() and np.ptp(numerators[is_below_top]) == 0:
        value = _bound_two_values(numerators.min(), top, counts, is_below_top, delta)
        return GaffkeBound(min(max(value, low), high))
    return _Search(numerators, denominators, counts, top, low, high).find_bound(min(delta, 0.5))


def _validate_counts(counts: Any, values: Floats) -> Floats:
    array = np.ones(values.shape) if counts is None else to_numpy(counts, "counts")
    if values.ndim != 1 or array.shape != values.shape:
        raise InputError(
            f"The observations and counts must be vectors of one length, not of shapes "
            f"{values.shape} and {array.shape}."
        )
    if not ((array >= 0) & (array < 2**53) & (array == np.floor(array))).all():
        raise InputError("counts must be whole numbers from 0 to 2^53.")
    return array


def _merge_duplicates(points: Any, counts: Floats) -> tuple[Any, Floats]:
    """The sorted distinct `points` that have a positive count, and their total counts."""
    is_observed = counts > 0
    distinct, indices = np.unique(points[is_observed], return_inverse=True)
    return distinct, np.bincount(indices, counts[is_observed]).astype(np.float64)


def _bound_two_values(
    bottom: float, top: float, counts: Floats, is_below_top: Any, delta: float
) -> float:
    """With two values, p(t) is a binomial tail."""
    hits, trials = counts[~is_below_top].sum(), counts.sum()
    if top == 0:  # keeps the relative precision of a small lower bound
        share = float(clopper_pearson(trials - hits, trials, delta)[0])
        value, error = bottom * share, abs(bottom) * share
    else:
        share = float(clopper_pearson(hits, trials, delta)[1])
        value, error = bottom + (top - bottom) * share, abs(bottom) + (top - bottom) * share
    is_exact = (bottom, top) in ((0, 1), (-1, 0))
    return float(value if is_exact else value + 4 * EPS * error)


@dataclass(frozen=True)
class _Search:
    """The search for t. It runs on the logit of t's position between `low` and `high`."""

    numerators: Floats
    denominators: Floats
    counts: Floats
    top: float
    low: float
    high: float

    def find_bound(self, delta: float) -> GaffkeBound:
        log_delta = math.log(delta)

        def estimate_excess(logit: float) -> tuple[float, float]:
            weights = self.compute_weights(self.get_threshold(logit))
            tilt = gamma_tail.find_saddle_point(weights, self.counts)
            log_tail = gamma_tail.estimate_log_tail(weights, self.counts, tilt)
            return log_tail - log_delta, self.estimate_slope(logit, weights, tilt)

        logit = _find_root(estimate_excess, self.guess_logit(log_delta), 0.1)
        return self.refine_bound(logit, log_delta)

    def refine_bound(self, start: float, log_delta: float) -> GaffkeBound:
        """The least bound that is confirmed on the way from the approximate root `start`."""
        threshold = self.get_threshold(start)
        weights = self.compute_weights(threshold)
        tilt = gamma_tail.find_saddle_point(weights, self.counts)
        quadrature = gamma_tail.choose_quadrature(weights, self.counts, tilt)
        slope = self.estimate_slope(start, weights, tilt)
        resolution = math.ulp(threshold) / self.get_threshold_slope(start) + math.ulp(start)
        tolerance = max(_LOG_MARGIN, quadrature.tolerance / 100, 4 * abs(slope) * resolution)
        confirmed = [GaffkeBound(self.high)]

        def compute_excess(logit: float) -> tuple[float, float]:
            threshold = self.get_threshold(logit)
            weights = self.compute_weights(threshold)
            log_tail = gamma_tail.bound_log_tail_by_chernoff(weights, self.counts)
            bound = GaffkeBound(threshold, tilt=1.0)
            if weights.max() > 0:
                series = gamma_tail.bound_log_tail(weights, self.counts, quadrature)
                if series < log_tail:
                    log_tail, bound = series, GaffkeBound(threshold, *quadrature[:3])
            if math.isnan(log_tail):
                raise NumericalError("The tail probability of Gaffke's bound is NaN.")
            if log_tail <= log_delta - _LOG_MARGIN:
                confirmed.append(bound)
            return log_tail - (log_delta - _LOG_MARGIN - tolerance), slope

        _find_root(compute_excess, start, tolerance)
        return min(confirmed, key=lambda bound: bound.value)

    def get_threshold(self, logit: float) -> float:
        distance = (self.high - self.low) / (1 + math.exp(abs(logit)))
        threshold = self.low + distance if logit < 0 else self.high - distance
        return min(threshold, math.nextafter(self.high, -math.inf))

    def get_threshold_slope(self, logit: float) -> float:
        return max((self.high - self.low) / (2 + 2 * math.cosh(logit)), math.ulp(0.0))

    def compute_weights(self, threshold: float) -> Floats:
        """The weights over the top weight, rounded up by enough for one more multiplication."""
        products = threshold * self.denominators
        differences = self.numerators - products + EPS * abs(products)
        scale = self.top - threshold
        weights = np.maximum(differences, _MIN_WEIGHT * scale) / scale
        return np.minimum(weights + 8 * EPS * abs(weights), 1.0)

    def estimate_slope(self, logit: float, weights: Floats, tilt: float) -> float:
        """The derivative of ln M(tilt) in the logit, which is close to that of ln p."""
        by_threshold = self.counts @ ((weights - self.denominators) / (1 - tilt * weights))
        scale = self.top - self.get_threshold(logit)
        return float(tilt * by_threshold * (self.get_threshold_slope(logit) / scale))

    def guess_logit(self, log_delta: float) -> float:
        """A Bernstein-type approximation to the bound."""
        size, width = float(self.counts @ self.denominators) + 1, self.high - self.low
        offsets = (self.numerators - self.low * self.denominators) / width
        mean = min(max(float(self.counts @ offsets / size), 0.0), 1 - 1e-12)
        deviation = math.sqrt(self.counts @ (offsets - mean * self.denominators) ** 2)
        exponent = (math.sqrt(-log_delta) * deviation / (1 - mean) - log_delta / 2) / size
        return min(math.log((mean - math.expm1(-exponent)) / (1 - mean)) + exponent, _MAX_LOGIT)


def _find_root(
    evaluate: Callable[[float], tuple[float, float]], start: float, tolerance: float
) -> float:
    """Where a decreasing function is within `tolerance` of 0, by secants inside a bracket.

    `evaluate` gives the function's value, and a slope to use where no secant is available.
    """
    low, high, point = -_MAX_LOGIT, _MAX_LOGIT, start
    previous: tuple[float, float] | None = None
    has_tried_end = False
    for _ in range(_MAX_ITERATIONS):
        value, slope = evaluate(point)
        low, high = (point, high) if value > 0 else (low, point)
        if abs(value) <= tolerance or high - low <= 1e-15 * max(1.0, abs(point)):
            break
        if previous is not None and (value - previous[1]) * (point - previous[0]) < 0:
            slope = (value - previous[1]) / (point - previous[0])
        previous = point, value
        max_step = max(2.0, abs(point))
        step = min(abs(value / slope), max_step) if slope < 0 else max_step
        point += math.copysign(step, value)
        if point >= high == _MAX_LOGIT and not has_tried_end:  # Often no bound is in the range.
            point, has_tried_end = high, True
        elif not low < point < high:
            point = (low + high) / 2
    return point
