"""Theorem 3 of Adams et al., for any jointly convex d. Theorem 1 is its case of two types.

With probability 1 - delta, for every posterior, its frequencies u and its probabilities p:

    d(u, p) <= (kl + ln(I_d(m, beta) / delta)) / beta
    I_d(m, beta) = sup over r of E exp(beta d(k / m, r)),  k multinomial with m draws from r
"""

import math
from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from riskcert.bounds.arguments import validate_arguments, validate_grid
from riskcert.errors import InputError, NumericalError, format_value
from riskcert.numerics.arrays import Array, Floats, as_float64, get_namespace, to_numpy
from riskcert.numerics.checks import validate_integer, validate_real
from riskcert.numerics.rounding import round_up


class Divergence(ABC):
    """A jointly convex d(q, p), with the constant and the inverse that Theorem 3 needs."""

    def log_moment(self, m: int, n_types: int, beta: float) -> float:
        """ln I_d(m, beta), never below the true value."""
        beta = validate_grid(validate_real(beta, "beta"), "beta").item()
        m, n_types = validate_integer(m, "m"), validate_integer(n_types, "n_types", least=2)
        return _validate_finite(self._bound_log_moment(m, n_types, beta))

    def inverse(self, u: Any, c: float, loss: Any) -> float:
        """The largest mean loss of any distribution `p` with `d(u, p) <= c`, rounded up."""
        u, loss = _normalize_counts(u), to_numpy(loss, "loss")
        if loss.shape != u.shape or not (abs(loss) <= 1e150).all():
            raise InputError(f"loss needs one finite number for each of the {len(u)} error types.")
        if validate_real(c, "c") < 0:
            raise InputError(f"The radius c must not be negative, but c={c}.")
        bound = _validate_finite(self._maximize_loss(u, float(c), loss))
        return float(np.clip(bound, loss.min(), loss.max()))

    def get_default_betas(self, m: int) -> Floats:
        return np.array([float(m)])

    @abstractmethod
    def _bound_log_moment(self, m: int, n_types: int, beta: float) -> float: ...

    @abstractmethod
    def _maximize_loss(self, u: Floats, c: float, loss: Floats) -> float: ...


def radius(
    d: Divergence, kl: Any, m: int, n_types: int, delta: Any = 0.05, beta: Any = None
) -> Array:
    """The right-hand side of Theorem 3, rounded up. It is differentiable in a tensor `kl`.

    `beta` must be chosen before the examples are seen. Given a grid of values, they share delta
    and the best one is used. The default suits `d`.
    """
    if not isinstance(d, Divergence):
        raise InputError(
            "d must be KL(), TotalVariation(), Hellinger(), Catoni(C) or Convex(function) from "
            f"riskcert.bounds, not {format_value(d)}."
        )
    m = validate_integer(m, "m")
    _, kl, _, confidence_nats = validate_arguments(0.0, kl, m, delta)
    grid = d.get_default_betas(m) if beta is None else validate_grid(beta, "beta")
    # A larger constant is still valid, and with no negative term nothing below can cancel.
    constants = [
        max(0.0, d.log_moment(m, n_types, grid_beta)) + math.log(len(grid)) for grid_beta in grid
    ]
    nats, constant, betas = as_float64(kl=kl + confidence_nats, constant=constants, beta=grid)
    return round_up(get_namespace(nats).min((nats[..., None] + constant) / betas, axis=-1), 8)


def general(
    d: Divergence, u: Any, loss: Any, kl: float, m: int, delta: float = 0.05, beta: Any = None
) -> float:
    """Theorem 3's upper bound on the mean of `loss`, from the counts or frequencies `u`.

    `u` is the posterior's exact mean on the `m` examples, not a Monte Carlo estimate of it.
    """
    n_types, total = len(_normalize_counts(u)), float(to_numpy(u, "u").sum())
    if abs(total - 1) > 0.01 and not math.isclose(total, validate_integer(m, "m"), rel_tol=1e-5):
        raise InputError(
            f"u sums to {total:,.7g}, but counts must sum to m = {int(m):,} and frequencies to 1. "
            "For a Monte Carlo tally, use riskcert.certify_counts with kl=, m= and draws=."
        )
    c = radius(d, kl, m, n_types, delta, beta)
    if c.ndim:
        raise InputError("kl and delta must be single numbers here. Only radius takes arrays.")
    return d.inverse(u, c.item(), loss)


def _normalize_counts(u: Any) -> Floats:
    counts = to_numpy(u, "u")
    if counts.ndim != 1 or not (((counts >= 0) & (counts < 1e150)).all() and counts.any()):
        raise InputError(
            "u must be a list with one count or frequency per error type: finite, not negative "
            "and not all zero."
        )
    return counts / math.fsum(counts)


def _validate_finite(value: float) -> float:
    if not math.isfinite(value):
        raise NumericalError("A term of Theorem 3 overflowed.")
    return float(value)
