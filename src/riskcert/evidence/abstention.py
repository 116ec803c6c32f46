"""A model that may abstain. Given which rows it answers, they are a sample of its answers."""

from typing import Any

import numpy as np

from riskcert.certificate.schema import GroupRecord, HeldOut
from riskcert.certificate.schema.means import HistogramsRecord
from riskcert.errors import InputError
from riskcert.evidence.analyzer import ClaimDefinition, Evidence
from riskcert.evidence.averages import AverageEvidence, UnitAnalyzer
from riskcert.evidence.counts import CountEvidence
from riskcert.evidence.gaffke_claims import GaffkeClaim, decode_histograms
from riskcert.evidence.held_out import HeldOutAnalyzer
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.histogram import Histograms


class _Answered(ClaimDefinition):
    def build(self, analyzer: Any, delta: float) -> GaffkeClaim:
        return GaffkeClaim.compute(get_answers(analyzer), (0.0, 1.0), analyzer.split_delta(delta))


ANSWERED = _Answered("answered", 1.5, "the share answered")


def get_answers(analyzer: Any) -> Histograms:
    """The share answered of each example or unit, abstentions included."""
    answers: Histograms | None = analyzer.evidence.histograms.get(ANSWERED.name)
    if answers is None or answers.lower.shape[1] != 1 or answers.counts.sum() < analyzer.evidence.m:
        raise InputError("The certificate's histogram of answers is missing or damaged.")
    return answers


class _Abstaining(HeldOutAnalyzer):
    def describe_evidence(self) -> str:
        source: Any = self.evidence.source
        return (
            f"The model was tested on {get_answers(self).counts.sum():,} held-out "
            f"{source.observations.removeprefix('answered ')}, and answered {self.evidence.m:,}."
        )

    def simulate_evidence(self, size: int, generator: np.random.Generator) -> Evidence:
        raise InputError("For a pilot, give only the answered rows, and no abstain label.")


class AbstainingAnalyzer(_Abstaining):
    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> AverageEvidence:
        counts, histograms = statistics
        counted = CountEvidence.validate(source, counts, spec.space.shape)
        return AverageEvidence(source, counted.m, counted.counts, histograms, {})

    @classmethod
    def decode_evidence(
        cls, spec: CertificateSpec, source: Any, record: GroupRecord
    ) -> AverageEvidence:
        counts = HeldOutAnalyzer.decode_evidence(spec, HeldOut(), record).counts
        return cls.build_evidence(spec, source, (counts, decode_histograms(record)))

    def encode_evidence(self) -> dict[str, Any]:
        statistics = HistogramsRecord({ANSWERED.name: get_answers(self).encode()})
        return super().encode_evidence() | {"statistics": statistics}


class AbstainingUnitAnalyzer(_Abstaining, UnitAnalyzer):
    """Each unit's answered rows are averaged, over the units that have any."""
