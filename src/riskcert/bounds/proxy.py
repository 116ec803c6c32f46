"""A bound on a ratio E[a] / E[d] from a few reference labels and a proxy's labels on every row.

The proxy's labels give each row its own pair (a', d'), and all pairs satisfy 0 <= a <= d <= 1. Let
r and r' be the true ratios. For a fixed coefficient c, the residual

    (a - r d) - c (a' - r' d')

has mean 0 whatever the proxy's accuracy, and a small variance if the proxy is accurate. Gaffke's
bound gives a p-value p for it on the labelled rows, and an independent p-value p' for r' on the
unlabelled rows. Step j bounds r' at level beta_j, and then r at level alpha_j with that bound in
place of r', which only raises the residuals. If r exceeds every step's bound, then for every j
either p' < beta_j or p < alpha_j, which has probability at most

    beta_1 + sum_j (beta_{j+1} - beta_j) alpha_j        with 1 after the last beta

So the two sampling errors combine almost as a root sum of squares, where a union bound adds them.
"""

import math
from typing import NamedTuple

import numpy as np

from riskcert.bounds import gaffke
from riskcert.bounds.betting import RatioSample
from riskcert.certificate.schema.witness import GaffkeBound, Side
from riskcert.numerics.rounding import EPS

MIN_UNLABELLED_RATIO = 2
"""With fewer unlabelled rows than this for each labelled one, the proxy is not used."""

# Saved certificates are checked against these numbers.
_REFERENCE_SHARE = 1 / 4  # of delta, for the bound that ignores the proxy
_MAX_COEFFICIENT = 3 / 4
_FIRST_STEP_SHARE = 1 / 32
_NOMINAL_FIRST_LEVEL = 1 / 800
_LATER_PROXY_LEVELS = (1 / 50, 1 / 10, 3 / 10, 1 / 2)
_LEVEL_EXPONENT = 5 / 2
_LEVEL_MARGIN = 1 - 1e-9


class ProxySample(NamedTuple):
    """`reference` and `proxy` describe the labelled rows, and have the same counts."""

    reference: RatioSample
    proxy: RatioSample
    unlabelled: RatioSample


class ProxyBound(NamedTuple):
    """`value` is the better of the `reference` bound and the worst of the steps' bounds.

    Each step is its bound on the proxy's ratio, and then on the reference's. There are none if the
    reference labels alone give the better bound.
    """

    value: float
    reference: GaffkeBound
    steps: tuple[tuple[GaffkeBound, GaffkeBound], ...] = ()


def bound_ratio_with_proxy(sample: ProxySample, delta: float, side: Side) -> ProxyBound:
    """A bound on the reference ratio that is wrong with probability at most `delta`."""
    delta = min(delta, 0.5)
    labelled_count, unlabelled_count = sample.reference.counts.sum(), sample.unlabelled.counts.sum()
    if not labelled_count or unlabelled_count < MIN_UNLABELLED_RATIO * labelled_count:
        reference = gaffke.bound_ratio(*sample.reference, delta, side)
        return ProxyBound(reference.value, reference)

    sign = 1.0 if side == "upper" else -1.0
    reference = gaffke.bound_ratio(*sample.reference, _REFERENCE_SHARE * delta, side)
    coefficient = _MAX_COEFFICIENT * unlabelled_count / (labelled_count + unlabelled_count)
    levels = allocate_levels((1 - _REFERENCE_SHARE) * delta, labelled_count, unlabelled_count)
    steps = []
    for proxy_level, residual_level in levels:
        proxy_bound = gaffke.bound_ratio(*sample.unlabelled, proxy_level, side)
        bound = _bound_residual(sample, coefficient, proxy_bound.value, residual_level, sign)
        if sign * bound.value >= sign * reference.value:
            return ProxyBound(reference.value, reference)
        steps.append((proxy_bound, bound))
    value = sign * max(sign * bound.value for _, bound in steps)
    return ProxyBound(value + 0.0, reference, tuple(steps))


def allocate_levels(
    delta: float, labelled_count: float, unlabelled_count: float
) -> list[tuple[float, float]]:
    """Each step's (beta, alpha), from the sample sizes alone.

    alpha falls as a power of beta, at about the rate that makes the steps' bounds equal.
    """
    first_level = _FIRST_STEP_SHARE * delta
    proxy_levels = np.array([first_level, *_LATER_PROXY_LEVELS])
    unlabelled_share = unlabelled_count / (labelled_count + unlabelled_count)
    exponent = _LEVEL_EXPONENT * math.sqrt(labelled_count / unlabelled_count) * unlabelled_share**3
    # The first beta counts as a fixed number here, so that a tiny delta does not favour its step.
    shape = np.array([_NOMINAL_FIRST_LEVEL, *_LATER_PROXY_LEVELS]) ** -exponent
    mass = np.diff(proxy_levels, append=1.0) @ shape
    residual_levels = np.minimum((delta - first_level) * shape / mass, 0.5)
    pairs = np.column_stack([proxy_levels, residual_levels]) * _LEVEL_MARGIN
    return [(proxy_level, residual_level) for proxy_level, residual_level in pairs.tolist()]


def estimate_ratio(sample: ProxySample) -> float | None:
    """The prediction-powered estimate, with the coefficient that minimises its variance."""
    reference, proxy, unlabelled = sample
    counts = reference.counts
    size = counts @ reference.denominators
    if not size:
        return None
    ratio = counts @ reference.numerators / size
    proxy_size = unlabelled.counts @ unlabelled.denominators
    if not proxy_size:
        return float(ratio)
    proxy_ratio = unlabelled.counts @ unlabelled.numerators / proxy_size
    controls = proxy.numerators - proxy_ratio * proxy.denominators
    covariance = counts @ (controls * (reference.numerators - ratio * reference.denominators))
    # The constant keeps the quotient stable where the proxy is constant.
    slope = covariance / (counts @ controls**2 + 1e-3)
    unlabelled_share = unlabelled.counts.sum() / (unlabelled.counts.sum() + counts.sum())
    correction = np.clip(slope, 0, 1) * unlabelled_share * (counts @ controls) / size
    return float(np.clip(ratio - correction, 0, 1))


def _bound_residual(
    sample: ProxySample, coefficient: float, proxy_ratio: float, delta: float, sign: float
) -> GaffkeBound:
    """The reference ratio at which the residuals' p-value falls to `delta`.

    For a lower bound, `sign` is -1 and everything is negated.
    """
    reference, proxy, _ = sample
    controls = proxy.numerators - proxy_ratio * proxy.denominators
    numerators = sign * (reference.numerators - coefficient * controls) + 16 * EPS
    is_used = (reference.counts > 0) & (reference.denominators + proxy.denominators > 0)
    high = max(sign, 0.0)
    top = high + coefficient * (proxy_ratio if sign > 0 else 1 - proxy_ratio) + 32 * EPS
    bound = gaffke.solve_threshold(
        numerators[is_used],
        reference.denominators[is_used],
        reference.counts[is_used],
        top,
        (high - 1, high),
        delta,
    )
    return GaffkeBound(sign * bound.value + 0.0, bound.tilt, bound.step, bound.term_count)
