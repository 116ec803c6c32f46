"""A test set drawn class by class, in which only what is conditional on the class is binomial."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
from flint import arb

from riskcert.audit import exact
from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.claims import Checks, Family
from riskcert.audit.exact import Floats, sum_balls
from riskcert.audit.kinds.held_out import ClassLoss, HeldOutChecker
from riskcert.audit.losses import Residual
from riskcert.certificate.schema import ClaimRecord
from riskcert.certificate.schema import counts as records

_CLASS_CONDITIONAL = {"recall", "balanced"}


class StratifiedChecker(HeldOutChecker):
    @cached_property
    def frequencies(self) -> Floats | None:
        is_plain = len(self.shape) == 2 and not self.type_names
        require(is_plain, "A class-by-class source needs classes, and no named types.")
        shares = self.terms.frequencies
        if shares is None:
            require(not self.terms.costs, "Costs need terms.frequencies.")
            return None
        is_valid = 0 <= min(shares) <= max(shares) <= 1 and math.fsum([*shares, -1]) == 0
        require(is_valid, "terms.frequencies do not add up to exactly 1.")
        return np.array(shares)

    def list_metric_claims(self) -> dict[str, list[str]]:
        selected = {}
        for metric, claims in super().list_metric_claims().items():
            if set(claims) <= _CLASS_CONDITIONAL:
                selected[metric] = claims
            elif self.frequencies is None:
                if metric == "specificity" and self.shape == (2, 2):
                    selected[metric] = ["recall"]
            elif "margins" not in claims:
                is_pooled = claims in (["error"], ["risk"])
                selected[metric] = [*(claims if is_pooled else ["rates"]), "recall"]
        return selected

    def list_redirects(self) -> dict[str, str]:
        return {"rates": "recall"} if self.shape == (2, 2) else {}

    @cached_property
    def families(self) -> dict[str, Family]:
        tp, fn = self.quadrants[:2]
        rows = {} if self.frequencies is None else {"rates": (self.counts, (tp + fn)[:, None])}
        return {"recall": (tp, tp + fn), **rows}

    def check_claim(self, name: str, claim: ClaimRecord, path: str) -> Checks:
        if name not in self.loss_names:
            return super().check_claim(name, claim, path)
        if not isinstance(claim, records.PooledRecord):
            raise InconsistentCertificateError(
                f"{path} is not a claim that this evidence can make."
            )
        return self.check_pooled(self._list_class_losses(self.get_loss(name)), claim)

    def _list_class_losses(self, loss: Floats) -> Iterator[ClassLoss]:
        for weight, counts, losses in zip(
            self.terms.frequencies or (), self.counts, loss, strict=True
        ):
            least, largest = arb(losses.min()), arb(losses.max())
            pairs = list(zip(counts[counts > 0].tolist(), losses[counts > 0].tolist(), strict=True))
            above_least = sum_balls(count * (value - least) for count, value in pairs)
            below_largest = sum_balls(count * (largest - value) for count, value in pairs)
            yield arb(weight), float(counts.sum()), least, largest, above_least, below_largest

    @cached_property
    def row_limits(self) -> tuple[Floats, Floats]:
        """Each prediction's probability given the true class. The errors add up to 1 - recall."""
        lower, upper = self.get_family_limits("rates")
        for k, (least, largest) in enumerate(zip(*self.get_family_limits("recall"), strict=True)):
            upper[k] = np.minimum(upper[k], exact.round_ball_up(1 - arb(least)))
            if len(lower) == 2:
                lower[k] = np.maximum(lower[k], exact.round_ball_down(1 - arb(largest)))
            lower[k, k], upper[k, k] = least, largest
        return lower, upper

    @property
    def has_cell_limits(self) -> bool:
        return self.frequencies is not None

    def get_cell_limits(self, counts: Floats, indices: np.ndarray) -> tuple[Floats, Floats, Floats]:
        assert self.frequencies is not None
        weights, (lower, upper) = self.frequencies[:, None], self.row_limits
        lower = np.nextafter(weights * lower, 0)
        upper = np.minimum(np.nextafter(weights * upper, 1), weights)
        return lower.ravel()[indices], self.probabilities.ravel()[indices], upper.ravel()[indices]

    def get_unobserved_limit(self) -> float:
        indices = np.flatnonzero(self.counts == 0)
        return float(self.get_cell_limits(self.counts, indices)[2].max())

    @cached_property
    def probabilities(self) -> Floats:
        assert self.frequencies is not None
        weights = self.frequencies[:, None]
        return np.where(weights > 0, weights * self.counts / self.counts.sum(1, keepdims=True), 0.0)

    def maximize_residual(self, residual: Residual, witness: records.DualWitness, path: str) -> arb:
        if witness.region == "simplex":
            return super().maximize_residual(residual, witness, path)
        is_rows = witness.region == "rows" and len(witness.nu) == self.shape[0]
        require(is_rows, f"{path} names a region that the claims do not give.")
        lower, upper = self.row_limits
        rows = enumerate(zip(self.terms.frequencies or (), witness.nu, strict=True))
        return sum_balls(
            residual.select_row(k).maximize_over_box(nu, lower[k], upper[k]) * weight
            for k, (weight, nu) in rows
        )
