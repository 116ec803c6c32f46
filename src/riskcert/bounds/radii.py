"""How far, in kl, the true distribution can be from the sample's. Every radius is rounded up."""

import math
from typing import NamedTuple

from riskcert.numerics.arrays import Array
from riskcert.numerics.constant import find_best_lam, log_xi
from riskcert.numerics.rounding import EPS

SAMPLING_SHARE = 1 / 8
"""The part of a claim's delta that pays for Monte Carlo, where there is any."""

LAM_SHARES = {1.0: 1 / 2} | dict.fromkeys((0.85, 0.7, 0.5, 0.35, 0.2, 0.1, 0.04, 0.015), 1 / 16)
"""A posterior's best lam depends on its KL, and so on the data: these share its ball's delta."""

_UNBOUNDED_RADIUS = 1e300  # finite, so that a file can hold it


class Radius(NamedTuple):
    value: float
    lam: float = 1.0


def compute_radius(divergence: Array, log_constant: Array, size: Array, delta: float) -> Array:
    """(divergence + log_constant + ln(1/delta)) / size, and at least 0. It takes tensors too."""
    fixed = log_constant + (-math.log(delta) if delta else _UNBOUNDED_RADIUS)
    nats = divergence + fixed + 16 * EPS * (abs(divergence) + fixed + 1)
    return (nats + abs(nats)) / (2 * size)


def compute_chernoff_radius(size: Array, delta: float) -> Array:
    """For one side of a fixed model's mean loss (Chernoff; Ming, Shen and Wang, Theorem 1)."""
    return compute_radius(0.0, 0.0, size, delta)


def compute_loss_radius(divergence: Array, m: int, delta: float) -> Array:
    """For both sides of one loss that a posterior declared in advance, whatever its types."""
    return compute_radius(divergence, log_xi(m, 2), m, delta)


def compute_held_out_radius(m: int, type_count: int, delta: float) -> Radius:
    """The ball of a fixed model. Its lam does not depend on the data, so tuning it is free."""
    lam = find_best_lam(m, type_count, -math.log(delta))
    return Radius(compute_radius(0.0, log_xi(m, type_count, lam), lam * m, delta), lam)


def compute_posterior_radius(divergence: float, m: int, type_count: int, delta: float) -> Radius:
    """The ball of a posterior or of one draw from it, at the best lam of the grid."""
    return min(
        Radius(compute_radius(divergence, log_xi(m, type_count, lam), lam * m, delta * share), lam)
        for lam, share in LAM_SHARES.items()
    )
