"""Intervals for a proportion: exact binomial ones, and those from a kl radius."""

from functools import lru_cache
from itertools import repeat
from typing import Any

import numpy as np
from scipy import special

from riskcert.errors import NumericalError
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Tails
from riskcert.numerics.inverse import kl_inverse
from riskcert.numerics.rounding import EPS

_MAX_CACHED_LIMITS = 2**16


def clopper_pearson(hits: Any, trials: Any, tail: float | Tails) -> tuple[Floats, Floats]:
    """Lower and upper limits, each wrong with probability at most `tail`. No trials give [0, 1]."""
    tails = tail if isinstance(tail, Tails) else Tails(tail, tail)
    hits, trials = np.broadcast_arrays(np.asarray(hits, float), np.asarray(trials, float))
    # Groups and simulations repeat the same counts at the same tails, so limits are cached.
    cache, keys = _get_limit_cache(tails), (hits + 1j * trials).ravel()
    limits = np.fromiter(map(cache.get, keys.tolist(), repeat(np.nan)), np.complex128, len(keys))
    is_new = np.isnan(limits)
    if is_new.any():
        new = keys[is_new]
        lower, upper = _compute_limits(new.real, new.imag - new.real, tails)
        limits[is_new] = lower + 1j * upper
        if len(cache) + len(new) <= _MAX_CACHED_LIMITS:
            cache.update(zip(new.tolist(), limits[is_new].tolist(), strict=True))
    return limits.real.reshape(hits.shape), limits.imag.reshape(hits.shape)


@lru_cache(maxsize=32)
def _get_limit_cache(tails: Tails) -> dict[complex, complex]:
    """Maps hits + i trials to lower + i upper."""
    return {}


def _compute_limits(hits: Floats, misses: Floats, tails: Tails) -> tuple[Floats, Floats]:
    lower, upper = np.zeros(hits.shape), np.ones(hits.shape)
    mask = (hits > 0) & (tails.lower > 0)
    lower[mask] = _compute_beta_quantile(hits[mask], misses[mask] + 1, tails.lower, upper=False)
    mask = (misses > 0) & (tails.upper > 0)
    upper[mask] = _compute_beta_quantile(hits[mask] + 1, misses[mask], tails.upper, upper=True)
    return lower, upper


def _compute_beta_quantile(a: Floats, b: Floats, tail: float, *, upper: bool) -> Floats:
    """A point with at most `tail` of the Beta(a, b) distribution beyond it, checked forwards."""
    # Well above the relative error of SciPy's tails, which in some versions grows with the trials.
    margin = 1e-7 + 16 * EPS * (a + b)
    target, limit = tail * (1 - 2 * margin), tail * (1 - margin)
    inverse = special.betainccinv(a, b, target) if upper else special.betaincinv(a, b, target)
    quantile = np.asarray(inverse, float)
    tail_mass = _compute_tail(a, b, quantile, upper)
    # SciPy's inverse gives up far out in a tail, and can be far off when a or b is exactly 1000.
    missed = ~((tail * (1 - 4 * margin) <= tail_mass) & (tail_mass <= limit))
    if missed.any():
        quantile[missed] = _bisect_quantile(a[missed], b[missed], limit[missed], upper)
    return quantile


def _bisect_quantile(a: Floats, b: Floats, tail: Floats, upper: bool) -> Floats:
    """The innermost safe float. Floats in [0, 1] are in the same order as their bit patterns."""
    safe, unsafe = (np.full(a.shape, float(end)).view(np.int64) for end in (upper, not upper))
    while (abs(safe - unsafe) > 1).any():
        middle = (safe + unsafe) // 2
        tail_mass = _compute_tail(a, b, middle.view(np.float64), upper)
        if np.isnan(tail_mass).any():
            raise NumericalError("A Clopper-Pearson limit could not be confirmed.")
        passes = tail_mass <= tail
        safe, unsafe = np.where(passes, middle, safe), np.where(passes, unsafe, middle)
    return safe.view(np.float64)


def _compute_tail(a: Floats, b: Floats, point: Floats, upper: bool) -> Floats:
    return np.asarray(special.betaincc(a, b, point) if upper else special.betainc(a, b, point))


def kl_lower(hits: Any, misses: Any, radius: Any) -> Floats:
    """The smallest p with kl(q||p) <= radius, where q = hits / (hits + misses)."""
    lower: Floats = 0.0 - kl_inverse(_stack_counts(hits, misses), radius, (-1.0, 0.0))
    return lower


def kl_upper(hits: Any, misses: Any, radius: Any) -> Floats:
    """The largest p with kl(q||p) <= radius, where q = hits / (hits + misses)."""
    upper: Floats = kl_inverse(_stack_counts(hits, misses), radius, (1.0, 0.0))
    return upper


def _stack_counts(hits: Any, misses: Any) -> Floats:
    return np.stack(np.broadcast_arrays(hits, misses), axis=-1)
