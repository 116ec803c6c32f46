"""The choices of d in Theorem 3 whose constants have a closed form."""

import math
from typing import Any

import numpy as np

from riskcert.bounds.arguments import validate_grid
from riskcert.bounds.classic import invert_catoni
from riskcert.bounds.theorem3 import Divergence
from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats, to_numpy
from riskcert.numerics.checks import validate_real
from riskcert.numerics.constant import log_xi
from riskcert.numerics.inverse import kl_inverse
from riskcert.numerics.rounding import EPS, round_up


class KL(Divergence):
    """d = kl(q||p). The default, beta = m, is equation (3); a smaller beta suits many types."""

    def _bound_log_moment(self, m: int, n_types: int, beta: float) -> float:
        if beta > m:
            raise InputError(f"With d = kl, I_d is infinite unless beta is at most m = {m:,}.")
        return log_xi(m, n_types, min(1.0, round_up(beta / m)))

    def _maximize_loss(self, u: Floats, c: float, loss: Floats) -> float:
        return float(kl_inverse(u, c, loss)) + _compute_rounding_margin(loss)


class TotalVariation(Divergence):
    """d = sum_j |q_j - p_j| / 2, the largest difference in the probability of a set of types.

    The best beta grows with kl, so the default is a grid: 12 steps from sqrt(32 m) to 6 m.
    """

    def get_default_betas(self, m: int) -> Floats:
        return np.geomspace(math.sqrt(32 * m), 6 * m, 12)

    def _bound_log_moment(self, m: int, n_types: int, beta: float) -> float:
        # Hoeffding's lemma for each proper subset of the types, or McDiarmid's about the mean of d.
        log_subset_count = n_types * math.log(2) + math.log1p(-(2.0 ** (1 - n_types)))
        mean = beta * math.sqrt((n_types - 1) / m) / 2
        return min(beta, round_up(min(log_subset_count, mean) + beta**2 / (8 * m), 16))

    def _maximize_loss(self, u: Floats, c: float, loss: Floats) -> float:
        """Move mass c from the lowest losses to the highest. Any `level` gives a bound."""
        c = min(c, 1.0)
        level = np.quantile(loss, c, weights=u, method="inverted_cdf")
        added_loss = c * float(loss.max() - level)
        return math.fsum(u * np.maximum(loss, level)) + added_loss + _compute_rounding_margin(loss)


class Hellinger(Divergence):
    """d = 1 - sum_j sqrt(q_j p_j), the squared Hellinger distance. The default is beta = 2 m."""

    def get_default_betas(self, m: int) -> Floats:
        return np.array([2.0 * m])

    def _bound_log_moment(self, m: int, n_types: int, beta: float) -> float:
        """From kl >= -2 ln(1 - d), which leaves beta d - m kl at most `excess`."""
        lam = round_up(beta / (2 * m))
        if lam <= 1:
            return min(beta, log_xi(m, n_types, lam))
        excess = 2 * m * (lam - 1 - math.log(lam) + 4 * EPS * lam * (lam - 1))
        return min(beta, round_up(log_xi(m, n_types) + excess))

    def _maximize_loss(self, u: Floats, c: float, loss: Floats) -> float:
        """By Cauchy-Schwarz, every nu > max l gives l.p <= nu - (1 - c)^2 / sum u / (nu - l)."""
        from scipy.optimize import minimize_scalar  # slow to import, and needed only here

        max_loss, loss_range = float(loss.max()), float(np.ptp(loss))
        if c >= 1 or loss_range < 1e-150:
            return max_loss
        gaps = (max_loss - loss) / loss_range

        def evaluate_dual(log_shift: float) -> float:
            """The bound, less max l, in a form that does not cancel when nu is large."""
            shift = math.exp(log_shift)
            weights = u / (shift + gaps)
            positive_term, negative_term = c * (2 - c), math.fsum(weights * gaps)
            return (
                positive_term - negative_term + 16 * EPS * (positive_term + negative_term)
            ) / math.fsum(weights)

        solution = minimize_scalar(
            evaluate_dual, bounds=(-40, 40), method="bounded", options={"xatol": 1e-7}
        )
        return max_loss + loss_range * float(solution.fun) + _compute_rounding_margin(loss)


class Catoni(Divergence):
    """d = -ln(1 - (1 - exp(-C)) l.p) - C l.q, for a `loss` l in [0, 1] that is fixed in advance.

    It bounds that loss alone. The default, beta = m, gives `riskcert.bounds.catoni`.
    """

    def __init__(self, C: float, loss: Any = (0.0, 1.0)) -> None:
        self.C = validate_grid(validate_real(C, "C"), "C").item()
        self.loss = to_numpy(loss, "loss").copy()
        if self.loss.ndim != 1 or not ((self.loss >= 0) & (self.loss <= 1)).all():
            raise InputError("Catoni: loss must hold one value between 0 and 1 per error type.")

    def _bound_log_moment(self, m: int, n_types: int, beta: float) -> float:
        """With lam = beta / m, I_d^(1/m) is at most the maximum of (rho x - rho + 1) / x^lam.

        Here x = 1 - (1 - exp(-C)) l.p and rho = (1 - exp(-lam C)) / (1 - exp(-C)).
        """
        if n_types != len(self.loss):
            raise InputError(f"Catoni: loss needs a value for each of the {n_types:,} error types.")
        if beta <= m:
            return 0.0
        lam_excess = (beta - m) / m  # lam - 1
        ratio = math.expm1(-lam_excess * self.C) / math.expm1(-self.C)  # (rho - 1) exp(C)
        terms = [
            lam_excess * self.C,
            -lam_excess * math.log(ratio / lam_excess),
            -(1 + lam_excess) * math.log1p(lam_excess),
            (1 + lam_excess) * math.log1p(ratio * math.exp(-self.C)),
        ]
        return m * (math.fsum(terms) + 16 * EPS * (lam_excess + sum(map(abs, terms))))

    def _maximize_loss(self, u: Floats, c: float, loss: Floats) -> float:
        if not np.array_equal(loss, self.loss):
            raise InputError("Catoni(C, loss) bounds only its own loss. For any loss, use KL().")
        risk = np.float64(round_up(math.fsum(u * loss)))
        return float(invert_catoni(risk, c, self.C))


def _compute_rounding_margin(loss: Floats) -> float:
    """Covers the rounding of u, and a few operations on numbers no larger than the losses."""
    return 16 * EPS * float(abs(loss).max())
