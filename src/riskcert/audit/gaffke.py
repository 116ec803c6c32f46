"""Gaffke's bound, confirmed in ball arithmetic from its stored witness.

A bound t holds if p = P(top G_0 + sum_j w_j G_j >= 0) <= delta, where w_j = a_j - t d_j was
observed n_j times, G_j ~ Gamma(n_j), G_0 ~ Gamma(1), and top is the largest possible weight.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from flint import acb, acb_poly, arb, arb_poly, ctx

from riskcert.audit.exact import Floats, is_binomial_tail_within
from riskcert.certificate.schema.witness import GaffkeBound, HistogramRecord, Side

MAX_TERM_COUNT = 4096

_MAX_DEGREE = 32  # evaluating a polynomial in complex balls loses about a bit per degree
_PRECISION = 128


def confirm_mean(
    values: Any,
    counts: Any,
    value_range: tuple[float, float],
    delta: arb | float,
    side: Side,
    bound: GaffkeBound,
) -> bool:
    """Whether `bound` is a valid bound on the mean. `values[j]` was observed `counts[j]` times."""
    values, (lower, upper) = np.asarray(values, np.float64), value_range
    if not ((lower <= values) & (values <= upper)).all():
        return False
    sign, top = (1.0, upper) if side == "upper" else (-1.0, -lower)
    values = sign * values
    if bound.grid:
        with np.errstate(all="ignore"):
            rounded = np.ceil(values / bound.grid) * bound.grid
        values = np.fmin(np.fmax(rounded, values), top)  # never below a value, whatever the grid
    return _confirm_threshold(values, np.ones_like(values), counts, top, sign, delta, bound)


def confirm_ratio(
    numerators: Any,
    denominators: Any,
    counts: Any,
    delta: arb | float,
    side: Side,
    bound: GaffkeBound,
) -> bool:
    """Whether `bound` is a valid bound on E[a] / E[d], where 0 <= a <= d <= 1."""
    a, d = np.asarray(numerators, np.float64), np.asarray(denominators, np.float64)
    if not ((a >= 0) & (a <= d) & (d <= 1)).all():
        return False
    sign, top = (1.0, 1.0) if side == "upper" else (-1.0, 0.0)
    return _confirm_threshold(sign * a, d, counts, top, sign, delta, bound)


def confirm_histogram(
    record: HistogramRecord,
    value_range: tuple[float, float],
    delta: arb | float,
    side: Side,
    bound: GaffkeBound,
) -> bool:
    """Whether `bound` holds for every sample in the bins: a mean for one column, else a ratio."""
    lower, upper = record.lower, record.upper or record.lower
    outer, inner = (upper, lower) if side == "upper" else (lower, upper)
    if len(outer) == 1:
        return confirm_mean(outer[0], record.counts, value_range, delta, side, bound)
    denominators = np.maximum(inner[1], outer[0])  # no pair has a > d
    return confirm_ratio(outer[0], denominators, record.counts, delta, side, bound)


def confirm_tail(
    weights: Sequence[arb], counts: Sequence[int], top: arb, delta: arb | float, bound: GaffkeBound
) -> bool:
    """Whether p <= delta, by the method that `bound` names. `weights` leaves out G_0's, `top`."""
    if not (top > 0 and min(counts, default=0) > 0 and 0 <= bound.tilt <= 1):
        return False
    with ctx.workprec(_PRECISION):
        if bound.tilt == 0:
            return _confirm_binomial_tail(weights, counts, top, arb(delta))
        scale = bound.tilt / top
        scaled = [weight * scale for weight in weights]
        if not all(weight < 1 for weight in scaled):
            return False
        if bound.term_count == 0:
            # p = E min(1, exp(Y / top)) <= E exp(tilt Y / top), for Y the sum without G_0.
            return bool(_compute_mgf(scaled, counts, [acb(1)])[0].real <= delta)
        return bool(_bound_by_trapezoid([*scaled, arb(bound.tilt)], [*counts, 1], bound) <= delta)


def _confirm_threshold(
    a: Floats,
    d: Floats,
    counts: Any,
    top: float,
    sign: float,
    delta: arb | float,
    bound: GaffkeBound,
) -> bool:
    threshold = sign * bound.value
    if not math.isfinite(threshold):
        return False
    if threshold >= top:
        return True
    counts = np.ones(a.shape) if counts is None else np.asarray(counts, np.float64)
    if not ((counts >= 0) & (counts < 2**53) & (counts % 1 == 0)).all():
        return False
    is_used = (counts > 0) & (d > 0)
    pairs, indices = np.unique((a + 1j * d)[is_used], return_inverse=True)
    totals = np.bincount(indices, counts[is_used]).astype(np.int64).tolist()
    with ctx.workprec(_PRECISION):
        t = arb(threshold)
        weights = [pair.real - t * pair.imag for pair in pairs.tolist()]
        return confirm_tail(weights, totals, top - t, delta, bound)


def _confirm_binomial_tail(
    weights: Sequence[arb], counts: Sequence[int], top: arb, delta: arb
) -> bool:
    """Raise each weight to one of two values, which makes p a binomial tail."""
    negative = [(w, n) for w, n in zip(weights, counts, strict=True) if w < 0]
    if not negative:
        return False
    largest = max(weight.upper() for weight, _ in negative)
    positive = max(top.upper(), *(weight.upper() for weight in weights))
    width = positive - largest
    negative_count = sum(count for _, count in negative)
    return is_binomial_tail_within(
        negative_count, sum(counts), positive / width, -largest / width, delta
    )


def _bound_by_trapezoid(weights: Sequence[arb], counts: Sequence[int], bound: GaffkeBound) -> arb:
    """By Poisson summation, p <= (h / 2 pi) times the sum of M(z) / z over all z = 1 + i k h.

    ln |M(z) / z| is concave in ln k. So beyond the last term K it falls at least as fast as
    k^-order, where the last two terms give the order, and the rest is at most an integral.
    """
    last_index, step = bound.term_count, arb(bound.step)
    if not (2 <= last_index <= MAX_TERM_COUNT and step > 0):
        return arb.nan()
    points = [acb(1, index * step) for index in range(last_index + 1)]
    terms = [m / z for m, z in zip(_compute_mgf(weights, counts, points), points, strict=True)]
    order = (abs(terms[-2]) / abs(terms[-1])).log() / (arb(last_index) / (last_index - 1)).log()
    if not order > 1:
        return arb.nan()
    remainder = last_index * abs(terms[-1]) / (order - 1)
    total: arb = sum(terms[1:], terms[0] / 2).real + remainder
    return total * step / arb.pi()


def _compute_mgf(weights: Sequence[arb], counts: Sequence[int], points: list[acb]) -> list[acb]:
    """M(z) = prod_j (1 - z w_j)^(-n_j) at each point.

    Weights with equal counts are the roots of one polynomial in 1 / z, which Arb evaluates
    without a Python loop over the weights.
    """
    weights_by_count = defaultdict(list)
    for weight, count in zip(weights, counts, strict=True):
        weights_by_count[count].append(weight)
    reciprocals = [1 / z for z in points]
    logs = [sum(counts) * z.log() for z in points]  # counts are whole, so any branch will do
    for count, roots in weights_by_count.items():
        for start in range(0, len(roots), _MAX_DEGREE):
            polynomial = acb_poly(arb_poly.from_roots(roots[start : start + _MAX_DEGREE]))
            factors = polynomial.evaluate(reciprocals, algorithm="iter")
            logs = [log + count * x.log() for log, x in zip(logs, factors, strict=True)]
    return [(-log).exp() for log in logs]
