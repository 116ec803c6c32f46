"""A deterministic model's margins on its own training examples."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from flint import arb

from riskcert.audit import exact
from riskcert.audit.base import EvidenceChecker, InconsistentCertificateError, require
from riskcert.audit.results import SupportedInterval
from riskcert.certificate import schema
from riskcert.certificate.schema.margin import MarginClaimRecord, MarginOutcomesRecord
from riskcert.output import PathLike


class MarginChecker(EvidenceChecker):
    @property
    def m(self) -> int:
        is_margin = isinstance(self.terms.outcomes, MarginOutcomesRecord)
        require(is_margin and not self.terms.costs, "terms do not suit the source.")
        return int(self.source.m)

    @property
    def claim(self) -> MarginClaimRecord:
        claim = self.record.claims.get("error")
        if not isinstance(claim, MarginClaimRecord):
            raise InconsistentCertificateError(f"{self.path}.claims.error is not a margin bound.")
        return claim

    def list_weights(self) -> Mapping[str, Fraction]:
        return {"error": Fraction(1)}

    def check_claims(self) -> Iterator[str]:
        """The copies' true loss is at least the error times the detection probability."""
        source, claim = self.source, self.claim
        divergence = source.kl + arb(1 + source.is_truncated).log()
        delta = arb(claim.delta) / source.pair_count
        radius = (divergence + exact.compute_log_g(self.m, 2) - delta.log()) / self.m
        loss, loss_limit = arb(source.margin_loss), arb(claim.upper) * source.detection_probability
        holds = loss_limit >= loss and exact.is_kl_at_least(loss, 1 - loss, loss_limit, radius)
        if claim.upper < 1 and not holds:
            yield (
                f"{self.path}.claims.error.upper is {claim.upper!r}, which is tighter than its "
                "evidence supports."
            )

    def derive_results(self) -> dict[str, Any]:
        upper, estimate = self.claim.upper, self.source.training_error
        return {
            "error": SupportedInterval(0.0, estimate, upper),
            "accuracy": SupportedInterval(exact.round_ball_down(1 - arb(upper)), 1 - estimate, 1.0),
        }

    def list_trusted(self, file: schema.CertificateFile, model: PathLike | None) -> list[str]:
        return [
            "The margin loss, the detection probability, KL, m and is_truncated in source are "
            "those of the model, and pair_count counts every pair in the grids. "
            "riskcert.bounds.margin computes them again from the model and its training examples."
        ]
