"""Per-type limits and a closed-form constant for the kl ball of Corollary 7 (Adams et al.)."""

import math
from typing import Any

import numpy as np
from scipy import special

from riskcert.bounds.arguments import clamp_array
from riskcert.errors import InputError
from riskcert.numerics.arrays import Array, as_float64, detach_array, get_namespace
from riskcert.numerics.checks import validate_integer
from riskcert.numerics.inverse import kl_inverse
from riskcert.numerics.rounding import EPS

_MAX_TYPE_COUNT = 10**7


def per_type(u: Any, c: Any) -> tuple[Array, Array]:
    """Lower and upper limits on each type's probability, given `kl(u||p) <= c` (Proposition 9).

    `u` holds counts or frequencies along its last axis, and its leading axes broadcast with `c`.
    The limits hold together, and each is reached somewhere in the ball.
    """
    u, c = as_float64(u=u, c=c)
    if u.ndim == 0:
        raise InputError("u needs one entry per error type, such as [0.9, 0.1].")
    xp = get_namespace(u)
    total = u.sum(-1)[..., None]
    error = (u.shape[-1] + 2) * EPS * detach_array(total)  # of the subtraction below
    max_complement, min_complement = (
        xp.stack([u, clamp_array(total - u + e, low=0.0)], axis=-1) for e in (error, -error)
    )
    lower = 0.0 - kl_inverse(max_complement, c[..., None], (-1.0, 0.0))
    return lower, kl_inverse(min_complement, c[..., None], (1.0, 0.0))


def log_xi_stirling(m: int, n_types: int) -> float:
    """The closed-form constant of equation (4), corrected. It is never below `log_xi`.

        ln( sqrt(pi) e^(1/12m) (m/2)^((M-1)/2) sum_{z<M} C(M,z) (2/m)^(z/2) / Gamma((M-z)/2) )

    The paper prints (pi m)^(-z/2) for (2/m)^(z/2), which is too small to be a bound.
    """
    n_types = validate_integer(n_types, "n_types", most=_MAX_TYPE_COUNT)
    m = validate_integer(m, "m")
    if m < n_types:
        raise InputError(
            f"Equation (4) needs m >= n_types, but m={m} and n_types={n_types}. "
            "riskcert.log_xi has no such condition."
        )
    observed_counts = np.arange(1.0, n_types + 1)  # M - z
    log_factorial = math.lgamma(n_types + 1)
    terms = (
        (
            log_factorial
            - special.gammaln(observed_counts + 1)
            - special.gammaln(n_types - observed_counts + 1)
        )
        + (observed_counts - 1) / 2 * math.log(m / 2)
        - special.gammaln(observed_counts / 2)
    )
    error = 8 * EPS * (3 * log_factorial + n_types * (math.log(m) + 2))
    return float(special.logsumexp(terms)) + math.log(math.pi) / 2 + 1 / (12 * m) + error
