"""A test of precision that is valid at every threshold at once, though precision is not monotone.

It certifies some threshold that violates the requirement with probability at most delta, so the
threshold may be chosen on the same rows. Scores may be tied.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from riskcert.bounds.order_statistics import MIN_EXACT_DELTA, RECURSION_MARGIN, find_local_level
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.rounding import round_down

MAX_EXACT_MISSES = 2048
"""Checkpoints above this many misses share `_UNION_SHARE` of delta equally."""

_UNION_SHARE = 1 / 8
_CHECKPOINT_SPACING = 64  # each checkpoint is 1/64 above the previous one, and at least 1


class PrecisionBoundary(NamedTuple):
    """Counts pass if they have at least `hits[i]` hits and at most `misses[i]` misses, for some i.

    `local_level` is about the probability that one checkpoint passes at the target precision.
    """

    misses: Integers
    hits: Integers
    local_level: float

    def is_crossed(self, hits: Integers, misses: Integers) -> np.ndarray:
        required = np.append(np.minimum.accumulate(self.hits[::-1])[::-1], np.inf)
        return np.asarray(hits >= required[np.searchsorted(self.misses, misses)])


@lru_cache(maxsize=256)
def compute_precision_boundary(
    size: int, exact_target: Fraction, delta: float
) -> PrecisionBoundary:
    """A boundary that Bernoulli(`exact_target`) trials ever cross with probability at most `delta`.

    It tests `precision > target` at every threshold, for `size` i.i.d. rows. Let a threshold select
    the top mass a of the positives and the top mass b of the negatives. If it violates the
    requirement, then a <= b target / (1 - target), so raising a to that value only adds hits. As b
    grows along that ray, the rows arrive as independent Bernoulli(`target`) trials, until the
    positives run out and only misses follow. So a violating threshold passes only if they cross.
    """
    # The margins cover this rounding.
    target = float(exact_target)
    misses = _list_checkpoints(math.floor(size * (1 - exact_target)))
    is_exact = (misses <= MAX_EXACT_MISSES) & (delta >= MIN_EXACT_DELTA)
    exact, rest = misses[is_exact], misses[~is_exact]
    rest_share = 1.0 if not len(exact) else _UNION_SHARE if len(rest) else 0.0
    level = round_down(delta * rest_share / max(len(rest), 1))
    boundary = _build_boundary(rest, size, target, level)
    if not len(exact):
        return boundary

    def compute_failure(level: float) -> float:
        return compute_boundary_crossing(_build_boundary(exact, size, target, level), target)

    exact_delta = round_down(delta * (1 - rest_share))
    level = find_local_level(compute_failure, round_down(exact_delta / len(exact)), exact_delta)
    first = _build_boundary(exact, size, target, level)
    return PrecisionBoundary(
        np.append(first.misses, boundary.misses), np.append(first.hits, boundary.hits), level
    )


def compute_boundary_crossing(boundary: PrecisionBoundary, target: float) -> float:
    """An upper bound, sharp to `RECURSION_MARGIN`, on the probability of crossing `boundary`.

    Checkpoint i passes if and only if the first hits[i] + misses[i] trials have at most misses[i]
    misses. The recursion carries the distribution of the misses on the paths that have not passed.
    """
    state, offset, previous_trials = np.ones(1), 0, 0
    checkpoints = zip(
        (boundary.hits + boundary.misses).tolist(), boundary.misses.tolist(), strict=True
    )
    for trials, misses in sorted(checkpoints):
        state = np.convolve(state, _compute_miss_kernel(trials - previous_trials, target))
        # Truncation only drops paths that have not passed, which overstates the result.
        start = max(misses + 1 - offset, 0)
        state, offset = state[start : _get_tail_end(trials * (1 - target)) - offset], offset + start
        previous_trials = trials
        if not len(state):
            return 1.0
    return 1 - float(state.sum()) + RECURSION_MARGIN


def _list_checkpoints(max_misses: int) -> Integers:
    misses = [0]
    while misses[-1] < max_misses:
        misses.append(misses[-1] + max(1, misses[-1] // _CHECKPOINT_SPACING))
    return np.array(misses)


def _build_boundary(misses: Integers, size: int, target: float, level: float) -> PrecisionBoundary:
    """The fewest hits at which each checkpoint passes with probability at most `level`."""

    def is_enough(hits: Integers) -> np.ndarray:
        # The margin is well above the relative error of SciPy's tail, as in `clopper_pearson`.
        tail = special.betainc(np.maximum(hits, 1), misses + 1, target)
        return np.asarray((hits > 0) & (tail * (1 + 1e-7 + 2.0**-48 * (hits + misses)) <= level))

    hits = _find_first(is_enough, np.full(len(misses), size + 1))
    is_reachable = hits + misses <= size
    return PrecisionBoundary(misses[is_reachable], hits[is_reachable], level)


def _find_first(predicate: Callable[[Integers], np.ndarray], stop: Integers) -> Integers:
    """For each element, the least integer below `stop` that satisfies `predicate`, or `stop`."""
    low, high = np.zeros_like(stop), stop
    while (is_open := low < high).any():
        middle = np.minimum((low + high) // 2, stop - 1)
        holds = predicate(middle)
        low, high = (
            np.where(is_open & ~holds, middle + 1, low),
            np.where(is_open & holds, middle, high),
        )
    return high


def _compute_miss_kernel(trials: int, target: float) -> Floats:
    """The distribution of the misses in `trials` trials, without its negligible upper tail."""
    counts = np.arange(min(trials, _get_tail_end(trials * (1 - target))))
    ratios = (trials - counts) / (counts + 1) * ((1 - target) / target)
    return np.cumprod(np.append(target**trials, ratios))


def _get_tail_end(mean: float) -> int:
    return int(mean + 8 * math.sqrt(mean)) + 16
