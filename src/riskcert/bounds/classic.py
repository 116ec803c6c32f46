"""Upper bounds on the true risk of a loss in [0, 1], each valid with probability 1 - delta.

`risk` is the mean loss on the `m` examples and `kl` is KL(Q||P) in nats. The arguments broadcast,
and a tensor among them gives a differentiable float64 tensor. Results are rounded up and capped
at 1. "Liao" is Notes on PAC Bayes (2020).
"""

import math
from typing import Any

import numpy as np

from riskcert.bounds.arguments import clamp_array, validate_arguments, validate_grid
from riskcert.numerics.arrays import Array, as_float64, get_namespace, to_numpy
from riskcert.numerics.inverse import kl_inverse
from riskcert.numerics.rounding import round_up

_MAX_OPERATION_COUNT = 16  # more than any formula here has, and none of them cancels
_CATONI_GRID_SIZE = 16


def maurer(risk: Any, kl: Any, m: Any, delta: Any = 0.05) -> Array:
    """The kl bound with Maurer's constant (Adams et al., Corollary 2). The recommended default.

    kl(risk||true) <= (kl + ln(2 sqrt(m) / delta)) / m
    """
    risk, kl, m, confidence_nats = validate_arguments(risk, kl, m, delta)
    return _invert_kl(risk, (kl + get_namespace(m).log(4 * m) / 2 + confidence_nats) / m)


def seeger(risk: Any, kl: Any, m: Any, delta: Any = 0.05) -> Array:
    """The kl bound with a union bound over the m + 1 possible counts (Liao, Theorem 2.4).

    kl(risk||true) <= (kl + ln((m + 1) / delta)) / m
    """
    risk, kl, m, confidence_nats = validate_arguments(risk, kl, m, delta)
    return _invert_kl(risk, (kl + get_namespace(m).log(m + 1) + confidence_nats) / m)


def langford_seeger(risk: Any, kl: Any, m: Any, delta: Any = 0.05) -> Array:
    """The kl bound that follows from Chernoff's two tails (Liao, Theorem 2.3). Needs m >= 2.

    kl(risk||true) <= (kl + ln(2 m / delta)) / (m - 1)
    """
    return _invert_kl(*_compute_tail_radius(risk, kl, m, delta, tail_count=2))


def langford_seeger_one_sided(risk: Any, kl: Any, m: Any, delta: Any = 0.05) -> Array:
    """`langford_seeger` without the tail that an upper bound does not use. Needs m >= 2.

    true <= risk,  or  kl(risk||true) <= (kl + ln(m / delta)) / (m - 1)
    """
    return _invert_kl(*_compute_tail_radius(risk, kl, m, delta, tail_count=1))


def mcallester(risk: Any, kl: Any, m: Any, delta: Any = 0.05) -> Array:
    """`langford_seeger` relaxed by Pinsker's inequality (Liao, Theorem 2.5). Needs m >= 2.

    true <= risk + sqrt(c / 2),  c = (kl + ln(2 m / delta)) / (m - 1)
    """
    return _apply_pinsker(*_compute_tail_radius(risk, kl, m, delta, tail_count=2))


def mcallester_fast(risk: Any, kl: Any, m: Any, delta: Any = 0.05) -> Array:
    """`langford_seeger` relaxed so that it suits a small risk (Liao, Theorem 2.6). Needs m >= 2.

    true <= risk + sqrt(2 risk c) + 2 c,  c = (kl + ln(2 m / delta)) / (m - 1)
    """
    risk, radius = _compute_tail_radius(risk, kl, m, delta, tail_count=2)
    xp = get_namespace(risk)
    # The root's slope at zero is infinite, so it is left out of the gradient there.
    root = xp.where(risk > 0, xp.sqrt(xp.where(risk > 0, risk, 1.0)), 0.0)
    return _round_up_and_cap(risk + root * xp.sqrt(2 * radius) + 2 * radius)


def catoni(risk: Any, kl: Any, m: Any, delta: Any = 0.05, C: Any = None) -> Array:
    """Catoni's bound, which trades the risk against kl at a rate `C` that is fixed in advance.

    true <= (1 - exp(-C risk - (kl + ln(n / delta)) / m)) / (1 - exp(-C))

    Given a grid of n values of `C`, they share delta and the best one is used. The default is 16
    values in geometric steps from 4 / sqrt(m) to 8.
    """
    risk, kl, m, confidence_nats = validate_arguments(risk, kl, m, delta)
    if C is None:
        grid = np.geomspace(4 / np.sqrt(to_numpy(m, "m")), 8.0, _CATONI_GRID_SIZE, axis=-1)
    else:
        grid = validate_grid(C, "C")
    radius = (kl + math.log(grid.shape[-1]) + confidence_nats) / m
    risk, rates = as_float64(risk=risk, C=grid)
    return get_namespace(risk).min(
        invert_catoni(risk[..., None], radius[..., None], rates), axis=-1
    )


def invert_catoni(risk: Array, radius: Array, rate: Array) -> Array:
    """The largest p with -ln(1 - (1 - exp(-rate)) p) - rate * risk <= radius."""
    xp = get_namespace(risk)
    return _round_up_and_cap(xp.expm1(-(rate * risk + radius)) / xp.expm1(-rate))


def chernoff(risk: Any, m: Any, delta: Any = 0.05) -> Array:
    """For a model that was fixed before the examples were seen (Liao, Lemma 1.4).

    true <= risk,  or  kl(risk||true) <= ln(1 / delta) / m
    """
    risk, _, m, confidence_nats = validate_arguments(risk, 0.0, m, delta)
    return _invert_kl(risk, confidence_nats / m)


def hoeffding(risk: Any, m: Any, delta: Any = 0.05) -> Array:
    """`chernoff` relaxed by Pinsker's inequality, so also for a fixed model (Liao, Lemma 1.4).

    true <= risk + sqrt(ln(1 / delta) / (2 m))
    """
    risk, _, m, confidence_nats = validate_arguments(risk, 0.0, m, delta)
    return _apply_pinsker(risk, confidence_nats / m)


def _compute_tail_radius(
    risk: Any, kl: Any, m: Any, delta: Any, tail_count: int
) -> tuple[Array, Array]:
    """The validated risk, and the radius of Theorem 2.3."""
    risk, kl, m, confidence_nats = validate_arguments(risk, kl, m, delta, min_m=2)
    return risk, (kl + get_namespace(m).log(tail_count * m) + confidence_nats) / (m - 1)


def _invert_kl(risk: Array, radius: Array) -> Array:
    u = get_namespace(risk).stack([1 - risk, risk], axis=-1)
    return kl_inverse(u, round_up(radius, _MAX_OPERATION_COUNT), (0.0, 1.0))


def _apply_pinsker(risk: Array, radius: Array) -> Array:
    return _round_up_and_cap(risk + get_namespace(risk).sqrt(radius / 2))


def _round_up_and_cap(bound: Array) -> Array:
    return clamp_array(round_up(bound, _MAX_OPERATION_COUNT), high=1.0)
