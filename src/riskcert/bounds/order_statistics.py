"""A simultaneous confidence band for a distribution function, from its order statistics.

Among n i.i.d. scores, the probability of a score at or above the r-th largest is at least U(r), the
r-th smallest of n uniforms, and that of a score strictly above it is at most U(r). This holds with
ties too. So limits on the U(r) that hold together give limits at every threshold.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from riskcert.certificate.schema.scores import BAND_LIMIT_SCALE, BandRecord
from riskcert.numerics.arrays import Floats, Integers
from riskcert.numerics.proportion import clopper_pearson
from riskcert.numerics.rounding import round_down

MAX_RANK_COUNT = 512

MAX_EXACT_SIZE = 20_000
"""Above this sample size the ranks are nearly a standard error apart, and share delta equally."""

MIN_EXACT_DELTA = 2.0**-17
"""The recursions compute one minus a probability, so a smaller delta is shared equally too."""

RECURSION_MARGIN = 1e-8
"""Above the relative error of a recursion: at most 1,025 sums of under 2,000 positive products."""

_MAX_ITERATIONS = 8
_TOLERANCE = 0.02
_DELTA_MARGIN = 1e-5  # covers the rounding of delta, and of a boundary's target


class OrderBand(NamedTuple):
    """`lower[i] <= U(ranks[i]) <= upper[i]` for every i, in a sample of `size`.

    Each limit alone fails with probability at most `local_level`.
    """

    size: int
    ranks: Integers
    lower: Floats
    local_level: float

    @property
    def upper(self) -> Floats:
        """The ranks are symmetric, and U(r) is distributed as 1 - U(size + 1 - r)."""
        return 1 - self.lower[::-1]

    def encode(self) -> BandRecord:
        return BandRecord(
            self.local_level, (self.lower * BAND_LIMIT_SCALE).astype(np.int64).tolist()
        )

    def get_limits(self, min_count: int, max_count: int) -> tuple[float, float]:
        """Limits on P(score >= t), if `min_count` to `max_count` sample scores are at least t."""
        reached, passed = self.ranks.searchsorted([min_count, max_count], "right")
        lower = float(self.lower[reached - 1]) if reached else 0.0
        return lower, 1 - float(self.lower[-1 - passed]) if passed < len(self.ranks) else 1.0


def select_ranks(size: int) -> Integers:
    """Up to `MAX_RANK_COUNT` symmetric ranks, about equally many standard errors apart."""
    if size <= MAX_RANK_COUNT:
        return np.arange(1, size + 1)
    # Integer arithmetic, so that every platform selects the same ranks.
    count, spare = MAX_RANK_COUNT - 1, size - MAX_RANK_COUNT
    half = [1 + i + spare * i * i * (3 * count - 2 * i) // count**3 for i in range(count // 2 + 1)]
    return np.array([*half, *(size + 1 - rank for rank in reversed(half))])


@lru_cache(maxsize=256)
def compute_order_band(size: int, delta: float) -> OrderBand:
    """The band with equal local levels that fails with probability at most `delta`."""
    ranks = select_ranks(size)
    if not size:
        return OrderBand(size, ranks, np.zeros(0), 0.0)

    def build_band(level: float) -> OrderBand:
        limits = np.floor(clopper_pearson(ranks, size, level)[0] * BAND_LIMIT_SCALE)
        return OrderBand(size, ranks, limits / BAND_LIMIT_SCALE, level)  # so 1 - limit is exact

    level = round_down(delta / (2 * len(ranks)))
    if size <= MAX_EXACT_SIZE and delta >= MIN_EXACT_DELTA:
        level = find_local_level(
            lambda x: compute_crossing_probability(build_band(x)), level, delta
        )
    return build_band(level)


def find_local_level(
    compute_failure: Callable[[float], float], union_level: float, delta: float
) -> float:
    """A level with `compute_failure(level) <= delta`, or `union_level`, which is known to be valid.

    The failure probability is close to a power of the level, so the search is in logarithms.
    """
    best_level, level = union_level, min(delta / 2, 4 * union_level)
    for _ in range(_MAX_ITERATIONS):
        failure = compute_failure(level)
        if failure <= delta * (1 - _DELTA_MARGIN):
            best_level = max(best_level, level)
            if failure >= delta * (1 - _TOLERANCE) or level >= delta:
                break
        level = min(delta, level * (delta * (1 - _TOLERANCE / 2) / failure) ** 1.1)
    return best_level


def compute_crossing_probability(band: OrderBand) -> float:
    """An upper bound, sharp to `RECURSION_MARGIN`, on the probability that `band` fails.

    Uniforms are a Poisson process given its total. The recursion carries the distribution of its
    count from limit to limit, and drops the counts that leave the band.
    """
    size, ranks, upper = band.size, band.ranks, band.upper
    points = np.unique(np.concatenate([band.lower, upper, [0.0, 1.0]]))
    min_counts = np.append(0, ranks)[np.searchsorted(upper, points[1:], "right")]
    max_counts = np.append(ranks - 1, size)[np.searchsorted(band.lower, points[1:], "left")]
    means = size * np.diff(points)
    # Truncating the kernels only drops paths that stay inside, which overstates the result.
    increments = np.arange(1, int(means.max() + 8 * math.sqrt(means.max())) + 16)
    kernels = np.cumprod(np.column_stack([np.exp(-means), means[:, None] / increments]), axis=1)
    state, offset = np.ones(1), 0
    for kernel, low, high in zip(kernels, min_counts.tolist(), max_counts.tolist(), strict=True):
        state, offset = np.convolve(state, kernel)[low - offset : high - offset + 1], low
        if not len(state):
            return 1.0
    log_total = size * math.log(size) - size - math.lgamma(size + 1)
    inside = float(state[size - offset :].sum()) / math.exp(log_total)
    return 1 - inside + RECURSION_MARGIN
