"""A fixed model's scores: claims that hold at every threshold at once."""

import math
from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from riskcert.bounds import gaffke
from riskcert.bounds.auc import bound_auc, bound_auc_from_placements
from riskcert.bounds.order_statistics import compute_order_band
from riskcert.bounds.polytope import Polytope, Range
from riskcert.certificate.schema import ClaimRecord, GroupRecord
from riskcert.certificate.schema import scores as records
from riskcert.certificate.schema.witness import GaffkeBound
from riskcert.errors import InputError
from riskcert.evidence.analyzer import ClaimDefinition
from riskcert.evidence.counts import CountEvidence
from riskcert.evidence.families import MARGINS, MEAN_RECALL, RECALL
from riskcert.evidence.polytope import PolytopeAnalyzer, Region, order_cells
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import NO_CLAIM, divide_or_default
from riskcert.numerics.proportion import clopper_pearson
from riskcert.numerics.sparse import SparseCounts


class RecordedClaim(NamedTuple):
    """A claim whose stored form holds all of its numbers."""

    theorem: str
    record: Any

    def encode(self, delta: float) -> ClaimRecord:
        record: ClaimRecord = self.record
        return record


@dataclass(frozen=True, eq=False)
class ScoreClaim(ClaimDefinition):
    """`bound` maps the analyzer and a delta to the claim's record."""

    theorem: str
    bound: Callable[[Any, float], ClaimRecord]

    def build(self, analyzer: Any, delta: float) -> RecordedClaim:
        return RecordedClaim(self.theorem, self.bound(analyzer, delta))

    def get_record(self, analyzer: Any) -> Any:
        """None if it has no share of delta."""
        claim = analyzer.get_claim(self.name)
        return claim and claim.record

    @property
    def title(self) -> str:
        return f"{self.name} ({self.theorem})"


class CountRange(NamedTuple):
    """From `minimum` to `maximum` scores reach a threshold. `estimate` interpolates."""

    minimum: int
    estimate: int
    maximum: int


def count_reaching(counts: records.ScoreCounts, threshold: float) -> CountRange:
    index = bisect_left(counts.thresholds, threshold)
    if index == len(counts.thresholds):
        return CountRange(0, 0, counts.exceeding[-1] if index else 0)
    minimum, high = counts.reaching[index], counts.thresholds[index]
    if index == 0 or high == threshold:
        return CountRange(minimum, minimum, minimum)
    maximum, low = counts.exceeding[index - 1], counts.thresholds[index - 1]
    position = (Fraction(high) - Fraction(threshold)) / (Fraction(high) - Fraction(low))
    return CountRange(minimum, minimum + round((maximum - minimum) * position), maximum)


@dataclass(frozen=True, eq=False)
class ScoreEvidence(CountEvidence):
    """`counts` are those at the source's threshold, as far as `statistics` determine them."""

    source: records.Scores
    statistics: records.ScoreStatistics

    @property
    def classes(self) -> tuple[records.ScoreCounts, records.ScoreCounts]:
        return self.statistics.negative, self.statistics.positive


class ScoreAnalyzer(PolytopeAnalyzer[ScoreEvidence]):
    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> ScoreEvidence:
        if spec.space.shape != (2, 2) or not isinstance(statistics, records.ScoreStatistics):
            raise InputError("Scores need two classes and their score statistics.")
        if source.is_probability != (statistics.probabilities is not None):
            raise InputError("source.is_probability does not match the statistics.")
        threshold = math.inf if source.threshold is None else source.threshold
        cells = []
        for counts in (statistics.negative, statistics.positive):
            reaching = count_reaching(counts, threshold).estimate
            cells += [counts.size - reaching, reaching]
        matrix = order_cells(np.array(cells, float), source.positive).reshape(2, 2)
        return ScoreEvidence(source, sum(cells), SparseCounts.from_dense(matrix), statistics)

    @classmethod
    def decode_evidence(
        cls, spec: CertificateSpec, source: Any, record: GroupRecord
    ) -> ScoreEvidence:
        return cls.build_evidence(spec, source, record.statistics)

    def encode_evidence(self) -> dict[str, Any]:
        return {"statistics": self.evidence.statistics}

    def describe_evidence(self) -> str:
        design = ", drawn class by class" * self.spec.by_class
        return f"The model scored {self.evidence.m:,} held-out examples{design}."

    @classmethod
    def select_claims(
        cls, spec: CertificateSpec, definitions: Sequence[ClaimDefinition]
    ) -> Sequence[ClaimDefinition] | None:
        if all(isinstance(definition, ScoreClaim) for definition in definitions):
            return definitions if not spec.by_class or {*definitions} <= {ROC, AUC} else None
        if {definition.get_equivalent(spec) for definition in definitions} <= {RECALL, MEAN_RECALL}:
            return [ROC]
        if not spec.by_class:
            return [ROC, PREVALENCE]
        return None if spec.frequencies is None or MARGINS in definitions else [ROC]

    @property
    def supports_focus(self) -> bool:  # type: ignore[override]
        """A gate gives each test all of delta, which needs a threshold fixed in advance."""
        return self.evidence.source.threshold is None

    def supports_metric(self, name: str) -> bool:
        if name in (BRIER.name, CALIBRATION.name):
            return self.evidence.source.is_probability
        return name in (AUC.name, PREVALENCE.name) or self.evidence.source.threshold is not None

    def serialize(self) -> dict[str, Any]:
        source = self.evidence.source
        return {
            "positive": self.spec.space.index.labels[source.positive],
            "threshold": source.threshold,
        }

    @cached_property
    def region(self) -> Region:
        threshold = self.evidence.source.threshold
        return self.compute_region(math.inf if threshold is None else threshold)

    def compute_region(self, threshold: float) -> Region:
        """The cells at any threshold, which may have been chosen after seeing the data."""
        prevalence, class_shares = self.prevalence
        rates, estimate = [], []
        for counts, share in zip(self.evidence.classes, class_shares, strict=True):
            reaching = count_reaching(counts, threshold)
            rates.append(self._bound_rate(counts.size, reaching))
            rate = reaching.estimate / counts.size if counts.size else math.nan
            estimate += [share * (1 - rate), share * rate] if share else [0.0, 0.0]
        titles = [claim.title for claim in (ROC, PREVALENCE) if claim.name in self.allocation]
        polytope = Polytope.from_rates(rates[0], rates[1], prevalence)
        return Region(polytope, np.array(estimate), " with ".join(titles) or NO_CLAIM)

    def count_calibration_bins(self) -> tuple[Floats, Floats]:
        """The positives and the examples in each bin."""
        edges = np.arange(records.CALIBRATION_BIN_COUNT) / records.CALIBRATION_BIN_COUNT
        bin_counts = []
        for counts in self.evidence.classes:
            ranges = [count_reaching(counts, edge) for edge in edges.tolist()]
            if any(reaching.minimum != reaching.maximum for reaching in ranges):
                raise InputError("The score counts lack the edge of a calibration bin.")
            bin_counts.append(-np.diff([reaching.minimum for reaching in ranges], append=0.0))
        return bin_counts[1], bin_counts[0] + bin_counts[1]

    def compute_mean_scores(self) -> Floats:
        """The mean score in each calibration bin."""
        assert self.evidence.statistics.probabilities is not None
        sums = np.array(self.evidence.statistics.probabilities.bin_score_sums)
        return divide_or_default(sums, self.count_calibration_bins()[1])

    @cached_property
    def prevalence(self) -> tuple[Range, tuple[float, float]]:
        """Limits on the positive class's share, and the estimates of both classes' shares."""
        if self.spec.frequencies is not None:
            share = float(self.spec.frequencies[self.positive])
            return (share, share), (1 - share, share)
        negative, positive = (counts.size / self.evidence.m for counts in self.evidence.classes)
        record = PREVALENCE.get_record(self) or records.BinomialRecord(0.5, [0.0], [1.0])
        return (record.lower[0], record.upper[0]), (negative, positive)

    def _bound_rate(self, size: int, reaching: CountRange) -> Range:
        if ROC.name not in self.allocation:
            return 0.0, 1.0
        band = compute_order_band(size, self.allocation[ROC.name].delta / 2)
        return band.get_limits(reaching.minimum, reaching.maximum)


def _bound_roc(analyzer: ScoreAnalyzer, delta: float) -> records.RocRecord:
    negative, positive = (compute_order_band(c.size, delta / 2) for c in analyzer.evidence.classes)
    return records.RocRecord(delta, (negative.encode(), positive.encode()))


def _bound_binomials(
    analyzer: ScoreAnalyzer, delta: float, hits: Any, trials: Any
) -> records.BinomialRecord:
    lower, upper = clopper_pearson(hits, trials, analyzer.split_delta(delta, len(hits)))
    return records.BinomialRecord(delta, lower.tolist(), upper.tolist())


def _bound_prevalence(analyzer: ScoreAnalyzer, delta: float) -> records.BinomialRecord:
    evidence = analyzer.evidence
    return _bound_binomials(analyzer, delta, [evidence.statistics.positive.size], [evidence.m])


def _bound_calibration(analyzer: ScoreAnalyzer, delta: float) -> records.BinomialRecord:
    if not analyzer.evidence.source.is_probability:
        return records.BinomialRecord(delta, [], [])
    return _bound_binomials(analyzer, delta, *analyzer.count_calibration_bins())


def _bound_auc(analyzer: ScoreAnalyzer, delta: float) -> records.AucRecord:
    statistics, tails = analyzer.evidence.statistics, analyzer.split_delta(delta)
    small, large = sorted(counts.size for counts in analyzer.evidence.classes)
    if statistics.placements is None or not small:
        lower = bound_auc(statistics.half_wins, small, large, tails.lower)
        upper = bound_auc(2 * small * large - statistics.half_wins, small, large, tails.upper)
    else:
        placements = np.array(statistics.placements)
        lower = bound_auc_from_placements(placements, large, tails.lower)
        upper = bound_auc_from_placements(placements[::-1], large, tails.upper)
    return records.AucRecord(delta, (lower, upper))


def _bound_brier(analyzer: ScoreAnalyzer, delta: float) -> records.BrierRecord:
    probabilities, tails = analyzer.evidence.statistics.probabilities, analyzer.split_delta(delta)
    edges = (np.arange(records.HISTOGRAM_BIN_COUNT + 1) / records.HISTOGRAM_BIN_COUNT) ** 2
    lower, upper = GaffkeBound(0.0), GaffkeBound(1.0)
    if probabilities is not None and tails.lower:
        lower = gaffke.bound_mean(edges[:-1], probabilities.errors, (0, 1), tails.lower, "lower")
    if probabilities is not None and tails.upper:
        upper = gaffke.bound_mean(edges[1:], probabilities.errors, (0, 1), tails.upper, "upper")
    return records.BrierRecord(delta, (lower, upper))


# The shares of calibration and of the Brier score are unused if the scores are not probabilities:
# whether they are is only seen in the data.
ROC = ScoreClaim("roc", 6.0, "both classes, at every threshold", "order-statistic band", _bound_roc)
PREVALENCE = ScoreClaim("prevalence", 1.0, "the prevalence", "Clopper-Pearson", _bound_prevalence)
AUC = ScoreClaim("auc", 2.0, "AUC", "Hoeffding-Bentkus", _bound_auc)
CALIBRATION = ScoreClaim(
    "calibration", 0.5, "each bin of scores", "Clopper-Pearson", _bound_calibration
)
BRIER = ScoreClaim("brier", 0.5, "the Brier score", "Gaffke", _bound_brier)
