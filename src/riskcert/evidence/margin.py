"""A deterministic model's margins on its own training examples."""

from dataclasses import dataclass
from typing import Any, ClassVar

from riskcert.bounds.margins import bound_error, compute_overhead
from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema.kinds import Outcomes
from riskcert.certificate.schema.margin import (
    MarginClaimRecord,
    MarginOutcomesRecord,
    TrainingMargins,
)
from riskcert.error_types.labels import LabelIndex
from riskcert.error_types.space import OutcomeSpace
from riskcert.errors import InputError
from riskcert.evidence.analyzer import ClaimDefinition, Evidence, EvidenceAnalyzer
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import NO_CLAIM, Interval
from riskcert.numerics.rounding import format_upper


class MarginOutcomes(OutcomeSpace):
    kind: ClassVar[str] = "margin"

    def __init__(self, record: MarginOutcomesRecord) -> None:
        self._record, self.inferred = record, record.inferred
        self.index, self.shape = LabelIndex(record.labels), record.get_shape()

    def encode(self) -> MarginOutcomesRecord:
        return self._record

    def build_loss(self, costs: Any) -> Floats:
        raise InputError("A margin certificate bounds the error, and no costs.")


@dataclass(frozen=True, eq=False)
class MarginEvidence(Evidence):
    source: TrainingMargins


@dataclass(frozen=True)
class MarginClaim:
    upper: float
    theorem: str = "PAC-Bayes margin bound"

    def encode(self, delta: float) -> MarginClaimRecord:
        return MarginClaimRecord(delta, self.upper)


class _MarginError(ClaimDefinition):
    def build(self, analyzer: "MarginAnalyzer", delta: float) -> MarginClaim:
        source = analyzer.evidence.source
        m, is_truncated = source.m, source.is_truncated
        nats = source.kl + compute_overhead(m, source.pair_count, delta, is_truncated=is_truncated)
        upper = bound_error(source.margin_loss, source.detection_probability, nats, m)
        return MarginClaim(float(upper))


MARGIN_ERROR = _MarginError("error", 1.0, "the error, from above")


class MarginAnalyzer(EvidenceAnalyzer[MarginEvidence]):
    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> MarginEvidence:
        return MarginEvidence(source, source.m)

    @classmethod
    def decode_evidence(
        cls, spec: CertificateSpec, source: Any, record: GroupRecord
    ) -> MarginEvidence:
        return MarginEvidence(source, source.m)

    @classmethod
    def decode_space(cls, record: Outcomes) -> MarginOutcomes:
        if not isinstance(record, MarginOutcomesRecord):
            raise InputError("Its source needs outcomes of the kind margin.")
        return MarginOutcomes(record)

    def encode_evidence(self) -> dict[str, Any]:
        return {}

    def describe_evidence(self) -> str:
        source, chance_error = self.evidence.source, 1 - 1 / len(self.spec.space.index)
        description = (
            f"The model was certified from its margins on its {source.m:,} training examples, of "
            f"norm at most {source.norm:g}. At margin gamma = {source.gamma:.3g} and noise sigma = "
            f"{source.sigma:.3g}, the best of {source.pair_count:,} pairs, the margin loss is "
            f"{format_upper(source.margin_loss)} and KL is {format_upper(source.kl)} nats."
        )
        if self.get_error().upper < chance_error:
            return description
        return (
            f"{description} The bound is vacuous: guessing has an error of {chance_error:.3g}. "
            "riskcert.bounds.margin names the cause."
        )

    def get_error(self) -> Interval:
        claim, estimate = self.get_claim(MARGIN_ERROR.name), self.evidence.source.training_error
        return Interval.of(0.0, estimate, claim.upper, NO_CLAIM, f"error ({claim.theorem})")
