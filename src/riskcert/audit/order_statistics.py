"""The theorems on scores, in ball arithmetic.

A band or a boundary must have one local level throughout, so that it cannot be shaped after the
data. Its joint probability then follows from a recursion on polynomials.
"""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from fractions import Fraction
from functools import lru_cache, partial

from flint import arb, arb_poly, ctx

from riskcert.audit.exact import is_binomial_tail_within
from riskcert.certificate.schema.scores import BAND_LIMIT_SCALE, BandRecord

_RANK_COUNT = 512
_MAX_RECURSION_SIZE = 20_000
_MAX_RECURSION_MISSES = 2048
_MIN_RECURSION_DELTA = 2.0**-17
_RECURSION_PRECISION = 64
_MAX_TERM_COUNT = 2**22


def list_ranks(size: int) -> list[int]:
    """The ranks that a band covers. They follow a cubic, so they are densest in the tails."""
    if size <= _RANK_COUNT:
        return list(range(1, size + 1))
    fractions = [Fraction(index, _RANK_COUNT - 1) for index in range(_RANK_COUNT // 2)]
    skipped = [math.floor((size - _RANK_COUNT) * (3 * x**2 - 2 * x**3)) for x in fractions]
    first_half = [rank + count for rank, count in enumerate(skipped, 1)]
    return first_half + [size + 1 - rank for rank in reversed(first_half)]


class ConfirmedBand:
    """Limits on the probability of a score at or above a threshold."""

    def __init__(self, ranks: list[int], lower: Sequence[float]) -> None:
        self._ranks, self._lower = ranks, [0.0, *lower]

    def get_limits(self, min_count: int, max_count: int) -> tuple[float, float]:
        """For a threshold that `min_count` to `max_count` of the sample's scores reach."""
        unreached = len(self._ranks) - bisect_right(self._ranks, max_count)
        reached = bisect_right(self._ranks, min_count)
        return self._lower[reached], 1 - self._lower[unreached]  # exact on their grid


def confirm_band(size: int, band: BandRecord, delta: arb) -> ConfirmedBand | None:
    """The two-sided band, if it fails with probability at most `delta`."""
    ranks, lower = list_ranks(size), tuple(limit / BAND_LIMIT_SCALE for limit in band.lower)
    if len(lower) != len(ranks) or not _has_local_level(size, lower, band.local_level):
        return None
    is_valid = arb(band.local_level) * (2 * len(ranks)) <= delta or (
        size <= _MAX_RECURSION_SIZE and _compute_band_coverage(size, lower) >= 1 - delta
    )
    return ConfirmedBand(ranks, lower) if is_valid else None


@lru_cache(maxsize=64)
def _has_local_level(size: int, lower: tuple[float, ...], level: float) -> bool:
    """Whether each limit fails with probability at most `level`, and is about as high as can be."""
    slightly_less = arb(level) * (1 - 1e-4 - 2.0**-44 * size)
    for rank, limit in zip(list_ranks(size), map(arb, lower), strict=True):
        if not (limit == 0 or is_binomial_tail_within(rank, size, limit, 1 - limit, arb(level))):
            return False
        higher = limit + 2 / BAND_LIMIT_SCALE
        if is_binomial_tail_within(rank, size, higher, 1 - higher, slightly_less):
            return False
    return 0 <= level < 0.5 and list(lower) == sorted(lower)


@lru_cache(maxsize=64)
def _compute_band_coverage(size: int, lower: tuple[float, ...]) -> arb:
    """A lower bound on the probability that `size` uniforms stay inside the band.

    An interval of width w holds k of them with weight (size w)^k / k!, and the total weight of all
    multinomial outcomes is size^size / size!.
    """
    ranks, upper = list_ranks(size), [1 - limit for limit in reversed(lower)]
    weights, offset, previous = arb_poly([1]), 0, 0.0
    with ctx.workprec(_RECURSION_PRECISION):
        for point in sorted({*lower, *upper, 1.0}):
            mean = size * (arb(point) - previous)
            ratios = (mean / count for count in range(1, _get_term_count(float(mean))))
            weights *= _build_series(arb(1), ratios)
            min_count = [0, *ranks][bisect_right(upper, point)]
            max_count = [*ranks, size + 1][bisect_left(lower, point)] - 1
            weights = weights.truncate(max(max_count + 1 - offset, 0))
            weights, offset, previous = weights.right_shift(min_count - offset), min_count, point
    coverage: arb = weights[size - offset] * arb.fac_ui(size) / arb(size) ** size
    return coverage


def confirm_precision(
    hits: int, misses: int, size: int, target: Fraction, level: float, delta: arb
) -> bool:
    """Whether the counts cross a boundary that trials at `target` cross with at most `delta`.

    `level` is the local level of the checkpoints that the recursion covers. The others share a
    fixed part of `delta`, so counts that pass one of them need only its own binomial tail.
    """
    success = arb(target.numerator) / target.denominator
    checkpoints, max_misses = [0], math.floor(size * (1 - target))
    while checkpoints[-1] < max_misses:
        checkpoints.append(max(checkpoints[-1] + 1, checkpoints[-1] * 65 // 64))
    has_recursion = delta >= _MIN_RECURSION_DELTA
    split = bisect_right(checkpoints, _MAX_RECURSION_MISSES) if has_recursion else 0
    joint, separate = checkpoints[:split], checkpoints[split:]
    separate_delta = delta if not joint else delta / 8 if separate else arb(0)
    allowed = next((count for count in separate if count >= misses), None)
    if allowed is not None and is_binomial_tail_within(
        hits, hits + allowed, success, 1 - success, separate_delta / len(separate)
    ):
        return True
    if not 0 < level <= 0.5:
        return False
    boundary = _build_boundary(joint, size, success, level)
    if not any(hits >= required and misses <= count for required, count in boundary):
        return False
    return bool(_compute_survival(boundary, success) >= 1 - (delta - separate_delta))


def _build_boundary(
    checkpoints: list[int], size: int, success: arb, level: float
) -> list[tuple[int, int]]:
    """The pairs (fewest hits, misses) that `size` rows can reach. The margin is in the format."""

    def is_enough(hits: int, misses: int) -> bool:
        limit = arb(level) / (1 + 1e-7 + 2.0**-48 * (hits + misses))
        return is_binomial_tail_within(hits, hits + misses, success, 1 - success, limit)

    boundary, hits = [], 1
    for misses in checkpoints:
        stop, span = size - misses + 1, 1
        while hits + span < stop and not is_enough(hits + span, misses):
            hits, span = hits + span, 2 * span
        candidates = range(hits, min(hits + span, stop))
        hits += bisect_left(candidates, True, key=partial(is_enough, misses=misses))
        if hits >= stop:
            break
        boundary.append((hits, misses))
    return boundary


def _compute_survival(boundary: list[tuple[int, int]], success: arb) -> arb:
    """A lower bound on the probability that no checkpoint passes. The power counts the misses."""
    weights, offset, previous = arb_poly([1]), 0, 0
    odds, rate = (1 - success) / success, float(1 - success)
    for trials, misses in sorted((hits + misses, misses) for hits, misses in boundary):
        step = trials - previous
        first = success**step
        with ctx.workprec(_RECURSION_PRECISION):
            counts = range(1, min(step + 1, _get_term_count(step * rate)))
            weights *= _build_series(first, (odds * (step + 1 - k) / k for k in counts))
        weights = weights.truncate(max(_get_term_count(trials * rate) - offset, 0))
        shift = max(misses + 1 - offset, 0)
        weights, offset, previous = weights.right_shift(shift), offset + shift, trials
    return sum(weights.coeffs(), arb(0))


def confirm_dominated_mean(limit: float, total: arb, size: int, hinge: int, tail: arb) -> bool:
    """Whether E max(B - hinge, 0) <= tail (total - hinge), for B ~ Binomial(size, limit).

    `limit` is then a lower limit on the mean of a statistic that was observed at total / size.
    """
    if limit <= 0:
        return True
    if not (limit < 1 and 0 <= hinge < total and hinge < size):
        return False
    allowed, success = tail * (total - hinge), arb(limit)
    odds, count = success / (1 - success), hinge + 1
    term = arb.bin_uiui(size, count) * success**count * (1 - success) ** (size - count)
    excess = arb(0)
    for distance in range(1, _MAX_TERM_COUNT):
        excess += distance * term
        ratio = odds * (size - count) / (count + 1)
        # Later ratios are smaller, so the remaining terms are at most a geometric series.
        decay = ratio * (distance + 1) / distance
        if decay < 1 and excess + distance * term * decay / (1 - decay) <= allowed:
            return True
        if count == size or not excess <= allowed:
            break
        term, count = term * ratio, count + 1
    return False


def _build_series(first: arb, ratios: Iterable[arb]) -> arb_poly:
    terms = [first]
    for ratio in ratios:
        terms.append(terms[-1] * ratio)
    return arb_poly(terms)


def _get_term_count(mean: float) -> int:
    """Enough terms for a Poisson or binomial count. Omitting the rest only lowers the result."""
    return int(mean + 8 * math.sqrt(mean)) + 17
