"""Distribution-free limits on quantiles, from order statistics.

For the quantile Q = inf {x : F(x) >= q} of any distribution, ties included, the s-th smallest of n
observations is below Q with probability at most P(Binomial(n, q) >= s), and the r-th smallest is
above Q with probability at most P(Binomial(n, q) < r).
"""

from functools import lru_cache

import numpy as np
from scipy import special

from riskcert.numerics.rounding import EPS


@lru_cache(maxsize=1024)
def select_quantile_ranks(
    size: int, levels: tuple[float, ...], tail: float, *, is_upper: bool
) -> tuple[int, ...]:
    """For each level, the innermost rank whose limit fails with probability at most `tail`.

    Rank 0 and rank `size + 1` stand for the ends of the range, which never fail.
    """
    limit = tail * (1 - 1e-7 - 16 * EPS * size)  # well above the relative error of SciPy's tails
    compute_tail = special.betainc if is_upper else special.betaincc
    safe, unsafe = (np.full(len(levels), end * (size + 1)) for end in (is_upper, not is_upper))
    while tail and (is_open := abs(safe - unsafe) > 1).any():
        ranks = ((safe + unsafe) // 2).clip(1, size)
        is_safe = compute_tail(ranks, size - ranks + 1, levels) <= limit
        safe = np.where(is_open & is_safe, ranks, safe)
        unsafe = np.where(is_open & ~is_safe, ranks, unsafe)
    return tuple(safe.tolist())
