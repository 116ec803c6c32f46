"""A fixed model, with a proxy's label on every example and reference labels on a random subset."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, cast

import numpy as np

from riskcert.bounds import gaffke
from riskcert.bounds.betting import RatioSample
from riskcert.bounds.proxy import ProxyBound, ProxySample, bound_ratio_with_proxy, estimate_ratio
from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema import proxy as records
from riskcert.certificate.schema.counts import ClassesRecord
from riskcert.certificate.schema.kinds import Outcomes
from riskcert.certificate.schema.witness import GaffkeBound
from riskcert.error_types import OutcomeSpace, decode_space
from riskcert.error_types.values import Values
from riskcert.errors import InputError
from riskcert.evidence.analyzer import ClaimDefinition, Evidence, EvidenceAnalyzer
from riskcert.evidence.spec import CertificateSpec
from riskcert.evidence.values import ValueAnalyzer
from riskcert.numerics.arrays import Floats
from riskcert.numerics.checks import validate_integer
from riskcert.numerics.interval import NO_CLAIM, IntervalArray, Tails
from riskcert.numerics.rounding import EPS

_THEOREM = "Gaffke, with a proxy"
_UNIT_AVERAGE_ERROR = 2.0**-29  # relative to the range's ends, for up to 2^23 terms


@dataclass(frozen=True, eq=False)
class ProxyEvidence(Evidence):
    """The rows of a `ProxyCounts` record, as arrays."""

    labelled: Floats
    unlabelled: Floats

    @property
    def reference_count(self) -> int:
        return int(self.labelled[:, 2].sum())


class Ratios(NamedTuple):
    """Each member is low + (high - low) E[a] / E[d]. `evaluate(outcomes, member)` gives (a, d)."""

    evaluate: Callable[[Floats, int], tuple[Floats, Floats]]
    member_count: int = 1
    low: float = 0.0
    high: float = 1.0


@dataclass(frozen=True, eq=False)
class ProxyClaim:
    intervals: IntervalArray
    bounds: Sequence[tuple[ProxyBound, ProxyBound]]
    equivalent_labels: int | None
    theorem: str = _THEOREM

    def encode(self, delta: float) -> records.ProxyRecord:
        witnesses = [
            (records.ProxyWitness(*lower[1:]), records.ProxyWitness(*upper[1:]))
            for lower, upper in self.bounds
        ]
        return records.ProxyRecord(delta, witnesses, self.equivalent_labels)


@dataclass(frozen=True, eq=False)
class ProxyClaimDefinition(ClaimDefinition):
    ratios: Ratios

    def build(self, analyzer: Any, delta: float) -> Any:
        return analyzer.bound_ratios(self, analyzer.split_delta(delta, self.ratios.member_count))


class ProxyAnalyzer(EvidenceAnalyzer[ProxyEvidence]):
    supports_groups = True

    @classmethod
    def build_evidence(cls, spec: CertificateSpec, source: Any, statistics: Any) -> ProxyEvidence:
        labelled = np.array(statistics.labelled, np.float64).reshape(-1, 3)
        unlabelled = np.array(statistics.unlabelled, np.float64).reshape(-1, 2)
        outcomes, space = np.append(labelled[:, :2], unlabelled[:, 0]), spec.space
        if isinstance(space, Values):
            is_valid = (space.lower <= outcomes) & (outcomes <= space.upper)
        else:
            is_valid = (outcomes >= 0) & (outcomes < math.prod(space.shape)) & (outcomes % 1 == 0)
        if not is_valid.all():
            raise InputError("An outcome is outside the classes or the range of values.")
        size = validate_integer(labelled[:, 2].sum() + unlabelled[:, 1].sum(), "The row count")
        return ProxyEvidence(source, size, labelled, unlabelled)

    @classmethod
    def decode_evidence(
        cls, spec: CertificateSpec, source: Any, record: GroupRecord
    ) -> ProxyEvidence:
        if not isinstance(record.statistics, records.ProxyCounts):
            raise InputError("It has no counts of proxy labels.")
        return cls.build_evidence(spec, source, record.statistics)

    @classmethod
    def decode_space(cls, record: Outcomes) -> OutcomeSpace:
        is_classes = isinstance(record, ClassesRecord)
        return decode_space(record) if is_classes else ValueAnalyzer.decode_space(record)

    @classmethod
    def select_claims(
        cls, spec: CertificateSpec, definitions: Sequence[ClaimDefinition]
    ) -> Sequence[ClaimDefinition] | None:
        is_own = [isinstance(definition, ProxyClaimDefinition) for definition in definitions]
        return definitions if is_own and all(is_own) else None

    def encode_evidence(self) -> dict[str, Any]:
        labelled = [(x, proxy, int(count)) for x, proxy, count in self.evidence.labelled.tolist()]
        unlabelled = [(proxy, int(count)) for proxy, count in self.evidence.unlabelled.tolist()]
        return {"statistics": records.ProxyCounts(labelled, unlabelled)}

    def describe_evidence(self) -> str:
        evidence, equivalent = self.evidence, self.get_equivalent_labels()
        sentence = (
            f"A proxy labelled all {evidence.m:,} held-out {evidence.source.observations}, and "
            f"{evidence.reference_count:,} of them also have reference labels. The numbers are "
            "about the reference labels."
        )
        if equivalent is None:
            return sentence
        return (
            f"{sentence} With the proxy they were worth about {equivalent:,} labelled "
            f"{evidence.source.observations} ({equivalent / evidence.reference_count:.1f}x)."
        )

    def serialize(self) -> dict[str, Any]:
        counts = self.evidence.reference_count, self.get_equivalent_labels()
        return {"proxy": dict(zip(("reference_labels", "equivalent_labels"), counts, strict=True))}

    def get_equivalent_labels(self) -> int | None:
        """That of the first claim about one number: the mean, the error or a cost."""
        counts = (self.get_claim(name).equivalent_labels for name in sorted(self.allocation))
        return next((count for count in counts if count is not None), None)

    def get_intervals(self, definition: ProxyClaimDefinition) -> IntervalArray:
        """The intervals of its members, or their whole range if no delta was spent on it."""
        claim = self.get_claim(definition.name)
        if claim is not None:
            return cast(ProxyClaim, claim).intervals
        return self.bound_ratios(definition, Tails(0.0, 0.0)).intervals._replace(claim=NO_CLAIM)

    def bound_ratios(self, definition: ProxyClaimDefinition, tails: Tails) -> ProxyClaim:
        _, member_count, low, high = ratios = definition.ratios
        samples = [self._sample_member(ratios, member) for member in range(member_count)]
        bounds = [_bound_both_sides(sample, tails) for sample in samples]
        lower, upper = np.array([[end.value for end in ends] for ends in bounds]).T
        estimate = np.array(list(map(estimate_ratio, samples)), np.float64)
        equivalent_labels = None
        if member_count == 1 and all(tails):
            equivalent_labels = _count_equivalent_labels(samples[0], upper[0] - lower[0], tails)

        has_units = isinstance(self.evidence.source, records.UnitsWithProxy)
        error = (16 * EPS + 2 * _UNIT_AVERAGE_ERROR * has_units) * (abs(low) + abs(high))
        # Each end may rest on another bound, so they could cross if the estimate did not part them.
        ends = np.fmin(lower, estimate), estimate, np.fmax(upper, estimate)
        scaled = (low + (high - low) * end + k * error for k, end in enumerate(ends, -1))
        lower, estimate, upper = (end.clip(low, high) for end in scaled)
        intervals = IntervalArray(lower, estimate, upper, f"{definition.name} ({_THEOREM})")
        return ProxyClaim(intervals, bounds, equivalent_labels)

    def _sample_member(self, ratios: Ratios, member: int) -> ProxySample:
        labelled, unlabelled = self.evidence.labelled.T, self.evidence.unlabelled.T
        columns = (*ratios.evaluate(labelled[0], member), *ratios.evaluate(labelled[1], member))
        a, d, proxy_a, proxy_d, counts = _merge_rows(columns, labelled[2])
        rest = _merge_rows(ratios.evaluate(unlabelled[0], member), unlabelled[1])
        return ProxySample(
            RatioSample(a, d, counts), RatioSample(proxy_a, proxy_d, counts), RatioSample(*rest)
        )


def _merge_rows(columns: Sequence[Floats], counts: Floats) -> list[Floats]:
    """The columns of the distinct rows, and then their total counts."""
    order = np.lexsort(columns)
    rows = np.array(columns)[:, order]
    starts = np.flatnonzero(np.diff(rows, prepend=-1).any(axis=0))
    return [*rows[:, starts], np.add.reduceat(counts[order], starts)]


def _bound_both_sides(sample: ProxySample, tails: Tails) -> tuple[ProxyBound, ProxyBound]:
    lower, upper = (ProxyBound(end, GaffkeBound(end)) for end in (0.0, 1.0))
    return (
        bound_ratio_with_proxy(sample, tails.lower, "lower") if tails.lower else lower,
        bound_ratio_with_proxy(sample, tails.upper, "upper") if tails.upper else upper,
    )


def _count_equivalent_labels(sample: ProxySample, width: float, tails: Tails) -> int | None:
    """Fits the width without a proxy as a power of the label count, from 1 and 4 times as many."""
    numerators, denominators, counts = sample.reference
    widths = [
        gaffke.bound_ratio(numerators, denominators, scale * counts, tails.upper, "upper").value
        - gaffke.bound_ratio(numerators, denominators, scale * counts, tails.lower, "lower").value
        for scale in (1, 4)
    ]
    if not (width > 0 and 0 < widths[1] < widths[0]):
        return None
    exponent = min(math.log(4) / math.log(widths[0] / widths[1]), 2.0)
    return round(float(counts.sum()) * math.pow(widths[0] / width, exponent))
