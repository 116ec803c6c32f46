"""A fixed model's bounded values, one for each independent example or unit."""

import math
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from riskcert.bounds.quantiles import select_quantile_ranks
from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema import means as records
from riskcert.certificate.schema.counts import format_edge
from riskcert.certificate.schema.kinds import Outcomes
from riskcert.certificate.schema.means import QUANTILE_LEVELS
from riskcert.error_types.values import Values
from riskcert.errors import InputError, format_value
from riskcert.evidence.analyzer import ClaimDefinition, Evidence, EvidenceAnalyzer, Sample
from riskcert.evidence.gaffke_claims import GaffkeClaim, build_sample, decode_histograms
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.arrays import Floats
from riskcert.numerics.checks import validate_integer
from riskcert.numerics.histogram import Histograms
from riskcert.numerics.interval import NO_CLAIM, Interval

HISTOGRAM_NAME = "values"


@dataclass(frozen=True, eq=False)
class ValueEvidence(Evidence):
    histogram: Histograms


@dataclass(frozen=True, eq=False)
class QuantileClaim:
    """The ranks of the order statistics that enclose each of `QUANTILE_LEVELS`."""

    lower_ranks: tuple[int, ...]
    upper_ranks: tuple[int, ...]
    theorem: str = "order statistics"

    def encode(self, delta: float) -> records.QuantilesRecord:
        return records.QuantilesRecord(delta, list(self.lower_ranks), list(self.upper_ranks))


class _Mean(ClaimDefinition):
    def build(self, analyzer: Any, delta: float) -> Any:
        return analyzer.bound_mean(delta)


class _Quantiles(ClaimDefinition):
    def build(self, analyzer: Any, delta: float) -> Any:
        return analyzer.bound_quantiles(delta)


# The quantiles split their share 50 ways, so a small one widens them little. It widens the mean's
# interval by 0.7%.
MEAN = _Mean("mean", 31.0, "the mean")
QUANTILES = _Quantiles("quantiles", 1.0, "the quantiles")


class ValueAnalyzer(EvidenceAnalyzer[ValueEvidence]):
    supports_groups = True

    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> ValueEvidence:
        histogram: Histograms = statistics
        lower, upper = cast(Values, spec.space).value_range
        if histogram.lower.shape[1] != 1 or histogram.members.any() or spec.costs:
            raise InputError("Values need one histogram of one column, and no costs.")
        if not ((histogram.lower >= lower) & (histogram.upper <= upper)).all():
            raise InputError(f"Every value must lie in the range [{lower}, {upper}].")
        size = validate_integer(sum(histogram.counts.tolist()), "The number of values")
        return ValueEvidence(source, size, histogram)

    @classmethod
    def decode_evidence(
        cls, spec: CertificateSpec, source: Any, record: GroupRecord
    ) -> ValueEvidence:
        histograms = decode_histograms(record)
        if list(histograms) != [HISTOGRAM_NAME]:
            raise InputError(f"It needs exactly one histogram, named {HISTOGRAM_NAME!r}.")
        return cls.build_evidence(spec, source, histograms[HISTOGRAM_NAME])

    @classmethod
    def decode_space(cls, record: Outcomes) -> Values:
        if not isinstance(record, records.ValuesRecord):
            raise InputError("Its source needs outcomes that are values.")
        return Values(record.lower, record.upper, record.name)

    def encode_evidence(self) -> dict[str, Any]:
        histograms = {HISTOGRAM_NAME: self.evidence.histogram.encode()}
        return {"statistics": records.HistogramsRecord(histograms)}

    def describe_evidence(self) -> str:
        space, noun = cast(Values, self.spec.space), self.evidence.source.observations
        subject = "a value" if space.name is None else format_value(space.name)
        return (
            f"The model was scored on {self.evidence.m:,} held-out {noun} by {subject}, which runs "
            f"from {format_edge(space.lower)} to {format_edge(space.upper)}."
        )

    @property
    def value_range(self) -> tuple[float, float]:
        return cast(Values, self.spec.space).value_range

    @property
    def is_binary(self) -> bool:
        """Whether every observation is at an end of the range."""
        histogram = self.evidence.histogram
        return bool(np.isin([histogram.lower, histogram.upper], self.value_range).all())

    def bound_mean(self, delta: float) -> GaffkeClaim:
        return GaffkeClaim.compute(
            self.evidence.histogram, self.value_range, self.split_delta(delta)
        )

    def bound_quantiles(self, delta: float) -> QuantileClaim:
        size, tails = self.evidence.m, self.split_delta(delta, len(QUANTILE_LEVELS))
        return QuantileClaim(
            select_quantile_ranks(size, QUANTILE_LEVELS, tails.lower, is_upper=False),
            select_quantile_ranks(size, QUANTILE_LEVELS, tails.upper, is_upper=True),
        )

    def get_mean_interval(self) -> Interval:
        estimate, claim = self.evidence.histogram.compute_means()[0], self.get_claim(MEAN.name)
        if claim is None:
            return Interval.of(self.value_range[0], estimate, self.value_range[1], NO_CLAIM)
        return Interval.of(claim.lower, estimate, claim.upper, f"{MEAN.name} ({claim.theorem})")

    def get_quantile_interval(self, level: float) -> Interval:
        """A level between two of `QUANTILE_LEVELS` takes the outer limit of each."""
        histogram, size = self.evidence.histogram, self.evidence.m
        lower_rank, upper_rank, name = 0, size + 1, NO_CLAIM
        if claim := self.get_claim(QUANTILES.name):
            lower_rank = (0, *claim.lower_ranks)[bisect_right(QUANTILE_LEVELS, level)]
            upper_rank = (*claim.upper_ranks, size + 1)[bisect_left(QUANTILE_LEVELS, level)]
            name = f"{QUANTILES.name} ({claim.theorem})"
        centers = (histogram.lower + histogram.upper) / 2
        return Interval.of(
            self._find_order_statistic(histogram.lower, lower_rank),
            self._find_order_statistic(centers, math.ceil(level * size)),
            self._find_order_statistic(histogram.upper, upper_rank),
            name,
        )

    def simulate_evidence(self, size: int, generator: np.random.Generator) -> ValueEvidence:
        histogram = self.evidence.histogram.resample(size, generator)
        return ValueEvidence(self.evidence.source, size, histogram)

    def sample_mean(self) -> Sample:
        return build_sample(self.evidence.histogram, *self.value_range)

    def _find_order_statistic(self, values: Floats, rank: int) -> float:
        if not 1 <= rank <= self.evidence.m:
            return self.value_range[rank > 0]
        order = np.argsort(values[:, 0], kind="stable")
        index = np.searchsorted(self.evidence.histogram.counts[order].cumsum(), rank)
        return float(values[order[index], 0])
