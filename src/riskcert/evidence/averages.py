"""A fixed model on independent points of the simplex: unit averages, or soft predictions.

Means and ratios take Gaffke's bound on their histograms. The ball holds for the sum of the points
as it does for counts (Adams et al., Lemma 5).
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from riskcert.bounds.proportions import bound_fixed_ratios
from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema.arrays import decode_sparse_array
from riskcert.certificate.schema.means import HistogramsRecord
from riskcert.errors import InputError
from riskcert.evidence.analyzer import ClaimDefinition, Evidence, Sample
from riskcert.evidence.claims import MeanClaim, ProportionClaim, RatioClaim
from riskcert.evidence.counts import CountEvidence
from riskcert.evidence.families import MEAN_RECALL, RATES, RECALL, RatioFamily, has_unnamed_cells
from riskcert.evidence.gaffke_claims import (
    GaffkeClaim,
    GaffkeFamilyClaim,
    build_sample,
    decode_histograms,
)
from riskcert.evidence.held_out import SOFT_COUNTS_NOTE, HeldOutAnalyzer
from riskcert.evidence.spec import CertificateSpec, get_risk_claim_name
from riskcert.evidence.stratified import StratifiedAnalyzer
from riskcert.numerics.arrays import Floats
from riskcert.numerics.histogram import Histograms
from riskcert.numerics.interval import Tails
from riskcert.numerics.sparse import SparseCounts
from riskcert.tables.unit_statistics import UnitStatistics

_MAX_EXACT_BIN_WIDTH = 1e-14  # a fraction's outward rounding


@dataclass(frozen=True, eq=False)
class AverageEvidence(CountEvidence):
    """`losses` holds the declared costs, by the name of their claim and histogram.

    A plan's simulated evidence has a `generator`: each claim resamples its histograms to size m.
    """

    histograms: dict[str, Histograms]
    losses: dict[str, Floats]
    generator: np.random.Generator | None = None


class SoftAnalyzer(HeldOutAnalyzer):
    """Each point is one example's probabilities, so it lies in the row of one true class."""

    has_whole_rows = True
    evidence: AverageEvidence

    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> AverageEvidence:
        counts, histograms = statistics
        summed = CountEvidence.validate(
            source, counts, spec.space.shape, soft=True, whole_rows=cls.has_whole_rows
        )
        losses = {get_risk_claim_name(name): loss for name, loss in spec.costs.items()}
        return AverageEvidence(source, summed.m, summed.counts, histograms, losses)

    @classmethod
    def decode_evidence(
        cls, spec: CertificateSpec, source: Any, record: GroupRecord
    ) -> AverageEvidence:
        if record.counts is None:
            raise InputError("It has no counts.")
        shape = spec.space.shape
        counts = SparseCounts(shape, *decode_sparse_array(record.counts, shape))
        return cls.build_evidence(spec, source, UnitStatistics(counts, decode_histograms(record)))

    def encode_evidence(self) -> dict[str, Any]:
        histograms = {name: own.encode() for name, own in self.evidence.histograms.items()}
        return super().encode_evidence() | {"statistics": HistogramsRecord(histograms)}

    @property
    def is_soft(self) -> bool:
        return True

    def bound_ratios(self, family: RatioFamily, tails: Tails) -> RatioClaim:
        counts = self.count_family(family)
        histograms = self._get_histograms(family.name, counts.hits.size)
        fallback = np.zeros(counts.hits.shape), np.ones(counts.hits.shape)
        # A simulation's sums are the pilot's.
        if not self.evidence.generator and histograms.max_bin_width > _MAX_EXACT_BIN_WIDTH:
            bound = partial(bound_fixed_ratios, tails=tails)
            on_sums = ProportionClaim.tabulate("", counts, self.counts.total, bound)
            fallback = on_sums.lower, on_sums.upper
        return GaffkeFamilyClaim.compute(histograms, tails, fallback)

    def bound_mean(self, loss: Floats, tails: Tails) -> MeanClaim:
        value_range = float(loss.min()), float(loss.max())
        return GaffkeClaim.compute(self._get_loss_histogram(loss), value_range, tails)

    def sample_ratio(self, family: RatioFamily, index: int) -> Sample:
        histograms = self._get_histograms(family.name, self.count_family(family).hits.size)
        return build_sample(histograms.select(index))

    def sample_loss(self, loss: Floats) -> Sample:
        (cells,) = np.nonzero(loss.ravel())
        if len(cells) == loss.max() == 1 and has_unnamed_cells(self.spec.space):
            return self.sample_ratio(RATES, int(self.counts.find_positions(cells)[0]))
        return build_sample(self._get_loss_histogram(loss), float(loss.min()), float(loss.max()))

    def simulate_evidence(self, size: int, generator: np.random.Generator) -> Evidence:
        if self.spec.by_class:
            return super().simulate_evidence(size, generator)
        counts = replace(self.counts, values=self.counts.values * (size / self.evidence.m))
        return replace(self.evidence, m=size, counts=counts, generator=generator)

    def _get_loss_histogram(self, loss: Floats) -> Histograms:
        for name, declared in self.evidence.losses.items():
            if np.array_equal(declared, loss):
                return self._get_histograms(name, 1)
        raise InputError(
            "This needs each observation's cost, which was stored only for the declared costs. "
            "Certify the rows again with these costs."
        )

    def _get_histograms(self, name: str, member_count: int) -> Histograms:
        histograms = self.evidence.histograms.get(name)
        if histograms is not None and histograms.members.max(initial=0) < member_count:
            if generator := self.evidence.generator:
                return histograms.resample(self.evidence.m, generator)
            sizes = np.bincount(histograms.members, histograms.counts, member_count)
            if (sizes == self.evidence.m).all():
                return histograms
        raise InputError(f"The certificate's histogram {name!r} is missing or damaged.")


class UnitAnalyzer(SoftAnalyzer):
    """Each point is the average of one unit's rows, which may have several true classes."""

    has_whole_rows = False

    @classmethod
    def redirect_claim(cls, spec: CertificateSpec, definition: ClaimDefinition) -> ClaimDefinition:
        # The pooled claim conditions on each observation's true class.
        is_pooled = definition is MEAN_RECALL and not cls.has_whole_rows
        return RECALL if is_pooled else super().redirect_claim(spec, definition)

    def describe_evidence(self) -> str:
        source: Any = self.evidence.source
        design = ", drawn class by class" * self.spec.by_class
        return (
            f"The model was tested on {self.evidence.m:,} held-out units{design}. Each unit's rows "
            f"were averaged, so the counts are fractions of units.{SOFT_COUNTS_NOTE * source.soft}"
        )


class StratifiedUnitAnalyzer(StratifiedAnalyzer, UnitAnalyzer):
    """Recall takes Gaffke's bound. The other claims need only the sums within each class."""

    has_whole_rows = True

    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> AverageEvidence:
        recall = statistics.histograms.get(RECALL.name)
        if recall is None or (np.append(recall.lower[:, -1], recall.upper[:, -1]) % 1).any():
            raise InputError(
                "by_class needs every row of a unit to have the same true class, but some unit "
                "has several. If the units were drawn regardless of class, drop by_class and "
                "frequencies. Otherwise certify only the row by which each unit was selected."
            )
        return super().build_evidence(spec, source, statistics)

    def bound_ratios(self, family: RatioFamily, tails: Tails) -> RatioClaim:
        analyzer = UnitAnalyzer if family is RECALL else HeldOutAnalyzer
        return analyzer.bound_ratios(self, family, tails)
