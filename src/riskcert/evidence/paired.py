"""Differences between fixed models on the same examples or units.

A difference in error, cost or value is the mean of a bounded per-example difference. A difference
in recall is E[a] / E[d] with |a| <= d, so Gaffke's bound applies to the ratio of (a + d) / 2 to d.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np

from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema.comparison import ComparisonRecord
from riskcert.certificate.schema.kinds import Outcomes
from riskcert.certificate.schema.means import GaffkeFamilyRecord, HistogramsRecord
from riskcert.error_types.comparison import Comparison, Member
from riskcert.error_types.labels import Label
from riskcert.errors import InputError, format_values
from riskcert.evidence.analyzer import ClaimDefinition, Evidence, EvidenceAnalyzer, Sample
from riskcert.evidence.gaffke_claims import THEOREM, GaffkeClaim, build_sample, decode_histograms
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.checks import validate_integer
from riskcert.numerics.histogram import Histograms
from riskcert.numerics.interval import Interval, Side, Tails
from riskcert.numerics.rounding import EPS


class Superiority(NamedTuple):
    """Model `better` is shown to beat model `worse` in `metric`: for recall, on class `label`."""

    better: str
    worse: str
    metric: str
    label: Label | None


@dataclass(frozen=True, eq=False)
class PairedEvidence(Evidence):
    histograms: Mapping[str, Histograms]


@dataclass(frozen=True, eq=False)
class DifferenceClaim:
    """Limits on each member of `histograms`, computed on first use."""

    histograms: Histograms
    value_range: tuple[float, float]
    tails: Tails
    theorem: str = THEOREM
    _members: dict[tuple[int, Side | None], GaffkeClaim] = field(default_factory=dict)

    def get_member(self, index: int, side: Side | None = None) -> GaffkeClaim:
        """Given a `side`, the other end is not computed."""
        if (index, side) not in self._members:
            tails = Tails(
                self.tails.lower * (side != "upper"), self.tails.upper * (side != "lower")
            )
            histogram = self.histograms.select(index)
            self._members[index, side] = GaffkeClaim.compute(histogram, self.value_range, tails)
        return self._members[index, side]

    def encode(self, delta: float) -> GaffkeFamilyRecord:
        indices = range(self.histograms.members[-1] + 1)
        return GaffkeFamilyRecord(delta, [self.get_member(index).bounds for index in indices])


@dataclass(frozen=True, eq=False)
class Differences(ClaimDefinition):
    """Every pair's difference in one metric, which is this claim's name."""

    def build(self, analyzer: "PairedAnalyzer", delta: float) -> DifferenceClaim:
        tails = analyzer.split_delta(delta, len(analyzer.member_indices[self.name]))
        if analyzer.focus:  # a test reads one end of one pair, but may name the pair in reverse
            tails = Tails(tails.total, tails.total)
        value_range = analyzer.space.get_observation_range(self.name)
        return DifferenceClaim(analyzer.evidence.histograms[self.name], value_range, tails)


class PairedAnalyzer(EvidenceAnalyzer[PairedEvidence]):
    supports_groups = True

    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> PairedEvidence:
        space, sizes = cast(Comparison, spec.space), set()
        if list(statistics) != space.record.metrics or spec.costs:
            raise InputError("A comparison needs one histogram for each of its metrics.")
        for metric, histograms in statistics.items():
            member_count = len(space.list_members(metric))
            column_count = 2 if metric == "recall" else 1
            if (
                histograms.lower.shape[1] != column_count
                or (histograms.members >= member_count).any()
            ):
                raise InputError(f"The histogram of {metric} does not fit the compared models.")
            sizes.update(np.bincount(histograms.members, histograms.counts, member_count).tolist())
        if len(sizes) > 1:
            raise InputError("Every difference needs the same number of observations.")
        return PairedEvidence(source, validate_integer(sizes.pop(), "The sample size"), statistics)

    @classmethod
    def decode_evidence(
        cls, spec: CertificateSpec, source: Any, record: GroupRecord
    ) -> PairedEvidence:
        histograms = decode_histograms(record)
        order = cast(Comparison, spec.space).record.metrics
        if histograms.keys() == set(order):  # tools that store JSON may reorder its keys
            histograms = {metric: histograms[metric] for metric in order}
        return cls.build_evidence(spec, source, histograms)

    @classmethod
    def decode_space(cls, record: Outcomes) -> Comparison:
        if not isinstance(record, ComparisonRecord):
            raise InputError("Its source needs outcomes that are a comparison.")
        return Comparison(record)

    def encode_evidence(self) -> dict[str, Any]:
        histograms = {name: own.encode() for name, own in self.evidence.histograms.items()}
        return {"statistics": HistogramsRecord(histograms)}

    def describe_evidence(self) -> str:
        return (
            f"The models {format_values(self.space.models.labels)} were evaluated on the same "
            f"{self.evidence.m:,} held-out {self.evidence.source.observations}."
        )

    def simulate_evidence(self, size: int, generator: np.random.Generator) -> PairedEvidence:
        """The evidence has no joint distribution, so each difference is drawn independently."""
        histograms = self.evidence.histograms.items()
        simulated = {metric: own.resample(size, generator) for metric, own in histograms}
        return PairedEvidence(self.evidence.source, size, simulated)

    @property
    def space(self) -> Comparison:
        return cast(Comparison, self.spec.space)

    @cached_property
    def member_indices(self) -> dict[str, dict[Member, int]]:
        return {
            metric: {member: index for index, member in enumerate(self.space.list_members(metric))}
            for metric in self.space.record.metrics
        }

    def get_difference(self, metric: str, member: Member) -> Interval:
        """`member.first`'s metric minus `member.second`'s."""
        name = f"{metric} ({THEOREM})"
        if member.first == member.second:
            return Interval.of(0.0, 0.0, 0.0, name)
        index, limit = self._find_member(metric, member), self.space.max_differences[metric]
        side = self.focus and self.focus.side
        if side and member.first > member.second:
            side = "lower" if side == "upper" else "upper"
        bounds = self.get_claim(metric).get_member(index, side)
        means = self.evidence.histograms[metric].select(index).compute_means()
        ends = np.array([bounds.lower, means[0], bounds.upper])
        if metric == "recall":
            ends[1] = means[0] / means[1] if means[1] else np.nan
            ends = 2 * ends - 1
        # Each example's difference was rounded to the nearest float.
        ends = (ends + np.array([-2, 0, 2]) * EPS * limit).clip(-limit, limit)
        lower, estimate, upper = ends if member.first < member.second else -ends[::-1]
        return Interval.of(lower, estimate + 0.0, upper, name)

    def list_superiorities(self) -> Iterator[Superiority]:
        """One for each difference whose interval excludes 0."""
        models = self.space.record.models
        for metric, members in self.member_indices.items():
            for member in members:
                lower, _, upper = self.get_difference(metric, member)
                if upper < 0 or lower > 0:
                    first, second = models[member.first], models[member.second]
                    is_first_better = (upper < 0) == self.space.is_loss(metric)
                    pair = (first, second) if is_first_better else (second, first)
                    yield Superiority(*pair, metric, member.label)

    def sample_difference(self, metric: str, member: Member) -> Sample:
        if member.first == member.second:
            raise InputError("Name two different models.")
        histogram = self.evidence.histograms[metric].select(self._find_member(metric, member))
        limit = self.space.max_differences[metric]
        sample = build_sample(histogram, *self.space.get_observation_range(metric))
        pairs = [sample[:2], sample.lower_pairs or sample[:2]]
        if member.first > member.second:
            pairs = [(d - a, d) for a, d in reversed(pairs)]
        return Sample(*pairs[0], sample.counts, -limit, limit, lower_pairs=pairs[1])

    def _find_member(self, metric: str, member: Member) -> int:
        return self.member_indices[metric][Member(member.label, *sorted(member[1:]))]
