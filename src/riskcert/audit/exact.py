"""The few functions that the theorems need, in Arb's ball arithmetic.

A ball is sure to hold the true value, and a comparison of balls is true only if it is true of
every pair of points. So each test below is written such that doubt, or NaN, is a failure.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from flint import acb, arb
from numpy.typing import NDArray

PRECISION = 256

Floats = NDArray[np.float64]

_DEEPEST = 2**20
_NEGLIGIBLE = 50  # nats below the peak


def round_ball_up(x: arb) -> float:
    """A float that is no lower than any point of `x`, and as low as can be."""
    near = float(x.upper()) if x.is_finite() else math.inf
    return near if near == math.inf or x <= near else math.nextafter(near, math.inf)


def round_ball_down(x: arb) -> float:
    return 0.0 - round_ball_up(-x)


def sum_balls(terms: Iterable[Any]) -> arb:
    return sum(terms, arb(0))


def list_distinct_rows(*columns: NDArray[Any]) -> Iterator[tuple[Any, ...]]:
    """Each distinct row of the columns, in order, followed by how often it occurs."""
    rows = np.array([column.ravel() for column in columns])
    rows = rows[:, np.lexsort(rows[::-1])]
    starts = np.flatnonzero(np.append(True, (rows[:, 1:] != rows[:, :-1]).any(0)))
    times = np.diff(starts, append=rows.shape[1])
    return zip(*rows[:, starts].tolist(), times.tolist(), strict=True)


def is_kl_at_least(hits: arb, misses: arb, p: arb, radius: arb) -> bool:
    """Whether kl(q||p) >= radius, for q = hits / (hits + misses)."""
    n = hits + misses
    pairs = (hits, p), (misses, 1 - p)
    return radius <= 0 or radius <= sum_balls(
        k / n * (k / n / r).log() for k, r in pairs if not k.is_zero()
    )


def is_binomial_tail_within(k: int, n: int, p: arb, q: arb, limit: arb) -> bool:
    """Whether k or more hits in n trials have probability at most `limit`, which is below 1/2.

    Let b(i) be the chance of i hits, and T(j) the sum over i >= k of b(i) (i-k)!/(i-k-j)!, so that
    T(0) is the tail. Summing (i+1) q b(i+1) = (n-i) p b(i) by parts gives, for r(j) = T(j)/T(j-1),

        T(0) = k q b(k) / (k - np + r(1))      r(j) = p j (n-k-j+1) / (k - np + j (1+p) + r(j+1))

    No r is negative, so cutting this short at an even depth overstates the tail, and at an odd
    depth understates it. The depth needed does not grow with n, unless the tail is close to 1/2.
    """
    excess, step = k - n * p, 1 + p
    if not (excess > 0 and q > 0):  # the median is then at least k
        return False
    log_choices = arb(n + 1).lgamma() - arb(k + 1).lgamma() - arb(n - k + 1).lgamma()
    first = k * q * (log_choices + k * p.log() + (n - k) * q.log()).exp()

    def cut_at(depth: int) -> arb:
        ratio = arb(0)
        for j in range(min(depth, n - k), 0, -1):
            ratio = p * (j * (n - k - j + 1)) / (excess + j * step + ratio)
        return first / (excess + ratio)

    depth = 16
    while not cut_at(depth) <= limit:
        if depth >= min(n - k, _DEEPEST) or cut_at(depth + 1) > limit:
            return False
        depth *= 2
    return True


@lru_cache(maxsize=4096)
def compute_log_g(m: int, n_types: int, lam: float = 1.0) -> arb:
    """A ball whose upper end is above ln G(m, n_types, lam), by under 1e-17.

    G bounds the mean of exp(lam m kl(sample||truth)). By the binomial theorem its sum equals the
    integral over t > 0 of f(t) / a!, where f(t) = t^a (1 + lam t / m)^m exp(-t), a = n_types - 2.
    """
    if n_types == 1:
        return arb(0)
    a, s = n_types - 2, arb(lam) / m

    def log_f(t: Any) -> Any:
        return m * (s * t).log1p() - t + (a * t.log() if a else 0)

    b = 1 - arb(lam) - a * s
    peak = (2 * a / (b + (b * b + 4 * a * s).sqrt())).mid() if a else arb(0)
    height = log_f(peak)

    def scaled_f(t: acb, _: bool) -> acb:
        # Taylor's form, because on a wide ball the large terms of log_f would not cancel.
        c = t.mid()
        slope = lam / (1 + s * c) - 1 + (a / c if a else 0)
        bend = -lam * s / (1 + s * t) ** 2 - (a / t**2 if a else 0)
        value: acb = (log_f(c) - height + (slope + bend * (t - c) / 2) * (t - c)).exp()
        return value

    area = arb(0)
    for side in (1, -1) if a else (1,):
        step = arb(1)
        while True:
            end = (peak + step if side > 0 else peak * peak / (peak + step)).mid()
            fall = height - log_f(end)
            if fall > _NEGLIGIBLE:
                break
            step *= 2
        area += side * acb.integral(scaled_f, peak, end, rel_tol=1e-20, abs_tol=1e-20).real
        area += (-fall).exp() * abs(end - peak) / fall  # log_f is concave, so it goes on falling
    log_area: arb = height + area.log() - arb(a + 1).lgamma()
    return log_area


def compute_ball_radius(m: int, n_types: int, lam: float, divergence: float, delta: arb) -> arb:
    """PAC-Bayes: with probability 1 - delta, kl(sample||truth) is at most this."""
    return (divergence + compute_log_g(m, n_types, lam) - delta.log()) / (lam * arb(m))


def maximize_over_ball(
    losses: Sequence[tuple[arb, float]], top: arb, radii: Sequence[float], nus: Sequence[float]
) -> arb:
    """An upper bound on a mean loss over a kl ball, from (loss, count) pairs and the top loss.

    If kl(u||p) <= c and nu > top, Jensen's inequality gives l.p <= nu - exp(u.ln(nu - l) - c).
    With a second radius, u is only known to be that near the counts. The exponent is a mean over u,
    so the same inequality bounds it, with the second nu.
    """
    lift = nus[0] - top
    if not lift > 0:
        return top
    logs = [(-((top - loss) / lift).log1p(), count) for loss, count in losses if count]
    if len(radii) > 1:
        mean = maximize_over_ball(logs, arb(0), radii[1:], nus[1:])
    else:
        mean = sum_balls(log * count for log, count in logs) / sum_balls(count for _, count in logs)
    bound = top - lift * (-mean - radii[0]).expm1()
    return bound if bound < top else top


def check_kl_limits(
    hits: arb, misses: arb, limits: Sequence[arb | float], radii: Sequence[arb]
) -> tuple[bool, bool]:
    """Whether every p outside each limit has kl(hits / trials||p) of at least that end's radius."""
    lower, upper, n = arb(limits[0]), arb(limits[1]), hits + misses
    return (
        lower <= 0 or (lower <= hits / n and is_kl_at_least(hits, misses, lower, radii[0])),
        upper >= 1 or (upper >= hits / n and is_kl_at_least(hits, misses, upper, radii[1])),
    )
