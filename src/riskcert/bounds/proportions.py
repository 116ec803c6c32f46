"""Limits on proportions and ratios from kl radii. Every `trials` must be positive."""

import numpy as np

from riskcert.bounds.radii import compute_chernoff_radius, compute_radius
from riskcert.numerics.arrays import Floats
from riskcert.numerics.constant import log_xi
from riskcert.numerics.interval import Tails
from riskcert.numerics.proportion import kl_lower, kl_upper
from riskcert.numerics.rounding import round_down, round_up

_MIN_TRIAL_SHARE = 1e-200


def bound_fixed_ratios(hits: Floats, trials: Floats, tails: Tails) -> tuple[Floats, Floats]:
    """A fixed model's ratios, whose hits and trials may be sums of probabilities.

    Fractional trials cannot be conditioned on. But at the true ratio r, each example's
    1 + hit / r - trial is an e-value, and the best bet on them wins at least exp(trials kl).
    """
    lower, upper = np.zeros(len(hits)), np.ones(len(hits))
    if tails.lower:
        lower = kl_lower(hits, trials - hits, compute_chernoff_radius(trials, tails.lower))
    if tails.upper:
        upper = kl_upper(hits, trials - hits, compute_chernoff_radius(trials, tails.upper))
    return lower, upper


def bound_drawn_ratios(
    hits: Floats, trials: Floats, log_ratio: float, delta: float
) -> tuple[Floats, Floats]:
    """One drawn model's ratios. Given its number of trials, a fixed model's hits are binomial."""
    constants = np.array([log_xi(trial_count, 2) for trial_count in trials])
    return _invert_kl(hits, trials, compute_radius(log_ratio, constants, trials, delta))


def compute_ratio_radius(divergence: float, m: int, delta: float, *, is_ratio: bool) -> float:
    """A ratio needs the ball on hit, miss and neither. A plain proportion needs two types."""
    return float(compute_radius(divergence, log_xi(m, 2 + is_ratio), m, delta))


def bound_posterior_ratios(
    hits: Floats, trials: Floats, total: float, radius: float
) -> tuple[Floats, Floats]:
    """Inside the ball, kl(u||p) >= (u's share of trials) kl(u's ratio||p's ratio)."""
    return _invert_kl(hits, trials, round_up(radius * total / trials))


def bound_sample_ratios(
    hits: Floats, trials: Floats, draw_count: float, delta: float, *, is_ratio: bool
) -> tuple[Floats, Floats, Floats]:
    """From Monte Carlo draws to the sample: each ratio's limits, and its least share of trials."""
    low, high = bound_fixed_ratios(hits, trials, Tails(delta / 3, delta / 3))
    if not is_ratio:
        return low, high, np.ones(len(hits))
    radius = compute_chernoff_radius(draw_count, delta / 3)
    return low, high, kl_lower(trials, draw_count - trials, radius)


def widen_sample_ratios(
    low: Floats, high: Floats, trial_share: Floats, radius: float
) -> tuple[Floats, Floats]:
    """`bound_posterior_ratios` at the worst sample that `bound_sample_ratios` allows."""
    radii = round_up(radius / np.maximum(trial_share, _MIN_TRIAL_SHARE))
    radii[trial_share < _MIN_TRIAL_SHARE] = np.inf
    lower, upper = kl_lower(low, 1 - low, radii), kl_upper(high, 1 - high, radii)
    return round_down(lower), np.minimum(round_up(upper), 1)


def _invert_kl(hits: Floats, trials: Floats, radii: Floats) -> tuple[Floats, Floats]:
    return kl_lower(hits, trials - hits, radii), kl_upper(hits, trials - hits, radii)
