"""The divergence terms of a certificate, in float64 and rounded up.

Weights are standardized by the prior's mean and scale. The prior is then N(0, 1) and the posterior
N(shift, exp(log_scale)^2), independently for each coordinate.
"""

import math
from collections.abc import Collection, Iterable

import numpy as np

from riskcert.errors import NumericalError
from riskcert.numerics.arrays import Floats
from riskcert.numerics.rounding import EPS, round_up

MAX_GRID_STEP = 28
"""A learnt prior scale is its base scale times 2^(j/2), for an integer j with |j| <= 28.

The range must reach from a layer's initial weights to those that unit-norm inputs need.
"""

_CENTER_DELTA_FRACTION = 7 / 8  # a learnt prior rarely leaves j = 0, which then costs 0.13 nats
_SUM_BLOCK_SIZE = 1024
_MAX_ORTHOGONALITY_ERROR = 0.25


def compute_grid_penalty(steps: Collection[int]) -> float:
    """-ln of the fraction of delta at the grid point with these independently learnt `steps`."""
    if not any(steps):
        return round_up(-math.log(_CENTER_DELTA_FRACTION))
    point_nats = len(steps) * math.log(2 * MAX_GRID_STEP + 1)
    return round_up(point_nats - math.log(1 - _CENTER_DELTA_FRACTION))


def compute_kl(tensors: Iterable[tuple[Floats, Floats]]) -> float:
    """KL(Q||P), from each tensor's (shift, log_scale)."""
    sums: list[float] = []
    for shift, log_scale in tensors:
        variance_excess = np.broadcast_to(np.expm1(2 * log_scale), shift.shape)
        terms = (shift**2 / 2, variance_excess / 2, -np.broadcast_to(log_scale, shift.shape))
        sums += map(_sum_upward, terms)
    return max(0.0, round_up(math.fsum(sums)))


def compute_log_ratio(tensors: Iterable[tuple[Floats, Floats, Floats]]) -> float:
    """ln dQ/dP at a draw, from each tensor's (shift, log_scale, draw)."""
    sums: list[float] = []
    for shift, log_scale, draw in tensors:
        noise = (draw - shift) * np.exp(-log_scale)
        terms = (draw**2 / 2, -(noise**2) / 2, -np.broadcast_to(log_scale, shift.shape))
        sums += map(_sum_upward, terms)
    return round_up(math.fsum(sums))


def bound_orthogonality_error(axes: Floats) -> float:
    """An upper bound on the spectral norm of `axes.T @ axes - I`."""
    dimension = len(axes)
    residual = float(np.linalg.norm(axes.T @ axes - np.eye(dimension)))
    if not residual < _MAX_ORTHOGONALITY_ERROR:
        raise NumericalError("The posterior's axes are not orthogonal. Set them again.")
    return 2 * residual + 4 * dimension**2 * EPS


def compute_axes_correction(orthogonality_error: float, second_moments: Floats) -> float:
    """What axes A that are orthogonal only up to rounding can add to either divergence.

    The weights are Z A^T. With error e <= 1/2, their squared norm is at most (1 + e) |Z|^2, and
    -ln |det A| is at most e per coordinate. `second_moments` is Z^2, or its expectation.
    """
    return round_up(orthogonality_error * (_sum_upward(second_moments) + second_moments.size))


def _sum_upward(terms: Floats) -> float:
    """Blockwise summation keeps the error bound independent of the number of terms."""
    flat = terms.ravel()
    if not np.isfinite(flat).all():
        raise NumericalError("The posterior holds NaN or infinity. Lower the learning rate.")
    blocks = np.add.reduceat(flat, np.arange(0, flat.size, _SUM_BLOCK_SIZE))
    return math.fsum(blocks) + (_SUM_BLOCK_SIZE + 16) * EPS * float(np.abs(flat).sum())
