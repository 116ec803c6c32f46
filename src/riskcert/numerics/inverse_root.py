"""Finding the best dual variable of the kl inverse. It affects tightness, never soundness.

See `riskcert.numerics.inverse` for `gaps` and `offset`.
"""

import math

import numpy as np

from riskcert.numerics.arrays import Array, Floats, get_namespace
from riskcert.numerics.rounding import EPS

# Clipping ln(offset) at either end costs under 1e-17 of the range of the losses.
MIN_LOG_OFFSET, MAX_LOG_OFFSET = -40.0, 40.0
MAX_ITERATIONS = 80


def find_scalar_root(u: Floats, gaps: Floats, c: float) -> float:
    """`find_roots` for one problem, with its control flow in Python floats, which is far faster."""
    mean = float(u.dot(gaps))
    deviations = gaps - mean
    guess = math.sqrt(float((u * deviations).dot(deviations)) / (2 * c)) if c else math.inf
    if guess == math.inf:
        return MAX_LOG_OFFSET
    t = math.log(max(guess * guess / (guess + mean), 1e-300)) if guess else MIN_LOG_OFFSET
    t, low, high = _clip_scalar(t), MIN_LOG_OFFSET - 1, MAX_LOG_OFFSET + 1

    for _ in range(MAX_ITERATIONS):
        ratios = gaps * math.exp(-t)
        weights = np.reciprocal(ratios + 1.0)
        mean_weight, mean_log = float(u.dot(weights)), float(u.dot(np.log1p(ratios)))
        if mean_weight < 0.5:
            phi = math.log(mean_weight) + mean_log
        else:
            phi = math.log1p(-float(u.dot(weights * ratios))) + mean_log
        low, high = (t, high) if phi > c else (low, t)
        if abs(phi - c) <= 8 * EPS * mean_log or high <= MIN_LOG_OFFSET or low >= MAX_LOG_OFFSET:
            break
        weights -= mean_weight
        slope = float(u.dot(weights * weights)) / mean_weight
        step = (math.log(phi) - math.log(c)) * phi / slope if phi > 0 and slope else math.nan
        is_bracketed = step == step and low < _clip_scalar(t + step) < high
        t = _clip_scalar(t + step if is_bracketed else (low + high) / 2)
        if (is_bracketed and abs(step) < 1e-5) or high - low < 1e-9:
            break
    return t


def _clip_scalar(t: float) -> float:
    return min(max(t, MIN_LOG_OFFSET), MAX_LOG_OFFSET)


def find_roots(u: Array, gaps: Array, c: Array) -> Array:
    """Solve Proposition 11's phi = c for t = ln(offset), by Newton on ln(phi) inside a bracket."""
    xp = get_namespace(u)
    u, gaps = xp.asarray(u.T, copy=True), gaps.T
    if xp is np and len(u) < len(c):  # sums over a few types are fastest with the batch innermost
        u, gaps = np.ascontiguousarray(u), np.ascontiguousarray(gaps)

    mean = (u * gaps).sum(0)
    guess = xp.sqrt((u * (gaps - mean) ** 2).sum(0) / (2 * c))
    t = xp.log(guess * guess / (guess + mean))  # guess - mean for a small c, but always positive
    t = _clip_log_offset(xp.where(t == t, t, xp.where(c > 0, MIN_LOG_OFFSET, MAX_LOG_OFFSET)))
    low, high = xp.full_like(c, MIN_LOG_OFFSET - 1), xp.full_like(c, MAX_LOG_OFFSET + 1)
    roots, unsolved = xp.asarray(t, copy=True), xp.arange(len(c), device=c.device)

    for _ in range(MAX_ITERATIONS):
        phi, slope, noise = _evaluate_phi(u, gaps, t)
        is_below_root = phi > c
        low, high = xp.where(is_below_root, t, low), xp.where(is_below_root, high, t)
        step = xp.log(phi / c) * phi / slope
        newton = _clip_log_offset(t + step)
        is_bracketed = (low < newton) & (newton < high)
        is_stationary = (abs(phi - c) <= noise) | (high <= MIN_LOG_OFFSET) | (low >= MAX_LOG_OFFSET)
        t = xp.where(
            is_stationary, t, xp.where(is_bracketed, newton, _clip_log_offset((low + high) / 2))
        )
        roots[unsolved] = t
        is_active = ~(is_stationary | (is_bracketed & (abs(step) < 1e-5)) | (high - low < 1e-9))
        if not is_active.any():
            break
        if 2 * is_active.sum() < len(c):
            u, gaps = u[:, is_active], gaps[:, is_active]
            c, t, low, high, unsolved = (a[is_active] for a in (c, t, low, high, unsolved))
    return roots


def _clip_log_offset(t: Array) -> Array:
    return t.clip(MIN_LOG_OFFSET, MAX_LOG_OFFSET)


def _evaluate_phi(u: Array, gaps: Array, t: Array) -> tuple[Array, Array, Array]:
    """phi at ln(offset) = t, minus its derivative, and its rounding error. Axis 0 is the type."""
    xp = get_namespace(u)
    ratios = gaps * xp.exp(-t)
    weights = 1 / (1 + ratios)
    weighted = u * weights
    mean_weight, mean_complement = weighted.sum(0), (weighted * ratios).sum(0)
    mean_log = (u * xp.log1p(ratios)).sum(0)
    phi = xp.where(mean_weight < 0.5, xp.log(mean_weight), xp.log1p(-mean_complement)) + mean_log
    return phi, (u * (weights - mean_weight) ** 2).sum(0) / mean_weight, 8 * EPS * mean_log
