"""What a metric defines. Results, gates, plans and reports iterate over these objects."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from riskcert.bounds.gaps import bound_gap, bound_gaps
from riskcert.certificate.schema.records import Focus
from riskcert.error_types.labels import Label, LabelIndex
from riskcert.errors import InputError
from riskcert.evidence.analyzer import Allocation, ClaimDefinition, Sample
from riskcert.evidence.spec import CertificateSpec
from riskcert.numerics.interval import NO_CLAIM, Interval, IntervalArray, Side

Results = dict[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class Metric(ABC):
    """A number about the model. `kinds` are the outcome spaces on which it is defined.

    `is_monotone` says that each end rests on the same end of the claims alone, so that a gate
    need not pay for the other. `is_single_member` says that it is one member of one family, so
    that a gate need not pay for the other members: setting that wrongly is unsound.
    """

    name: str
    title: str
    kinds: tuple[str, ...]
    description: str = ""
    aliases: tuple[str, ...] = ()
    claims: tuple[ClaimDefinition, ...] = ()
    companions: tuple[str, ...] = ()
    """Metrics whose claims tighten it. Asking for it in `only` adds them."""
    is_loss: bool = False
    value_range: tuple[float, float] = (0.0, 1.0)
    is_monotone: bool = False
    is_single_member: bool = False
    needs_all_labels: bool = False
    """Whether a class that is missing from the labels would change its meaning."""
    optional_argument_count: int = 0
    trials: str | None = None
    """For a binomial proportion, what its trials are. A plan for it is then exact."""

    @abstractmethod
    def compute_interval(self, analyzer: Any, *arguments: Any) -> Interval: ...

    def get_interval(self, analyzer: Any) -> Interval:
        """`compute_interval` of a metric with no argument, at most once for each analyzer."""
        if self not in analyzer.cache:
            analyzer.cache[self] = self.compute_interval(analyzer)
        interval: Interval = analyzer.cache[self]
        return interval

    def list_claims(self, spec: CertificateSpec) -> Sequence[ClaimDefinition]:
        """The claims that it rests on. An analyzer may substitute others."""
        return self.claims

    def list_parameters(self, spec: CertificateSpec) -> Sequence[LabelIndex | None]:
        """For each argument, the names that it accepts, or None if it is a number."""
        return ()

    def is_defined(self, spec: CertificateSpec) -> bool:
        return True

    def is_claimed(self, analyzer: Any) -> bool:
        """Whether delta was spent on it, so that a report should show it."""
        return set(self.compute_interval(analyzer).claims) != {NO_CLAIM}

    def get_sample(self, analyzer: Any, *arguments: Any) -> Sample:
        """Its observations, if it is one mean or one ratio."""
        raise InputError(f"{self.name} is not a single mean or ratio, so it cannot be used here.")

    def list_costs(self, spec: CertificateSpec, *arguments: Any) -> tuple[str, ...]:
        """The names of the declared costs that a test with these arguments needs."""
        return ()

    def is_verifiable(self, spec: CertificateSpec) -> bool:
        """Whether a file holds what the checker needs to confirm it, at any arguments."""
        return True

    def select_focus(
        self, spec: CertificateSpec, allocation: Allocation, side: Side
    ) -> Focus | None:
        """How a test of one `side` may narrow `allocation`, which is for this metric alone."""
        own_claims = {definition.get_equivalent(spec) for definition in self.list_claims(spec)}
        own_names = {definition.name for definition in own_claims}
        if not self.is_monotone or not own_names.issuperset(allocation):
            return None
        return Focus(side, self.is_single_member)

    def serialize(self, analyzer: Any) -> Results:
        """Its entries in a certificate's results."""
        return {self.name: serialize_interval(self.get_interval(analyzer))}

    def serialize_gaps(self, analyzers: Sequence[Any]) -> Results:
        """Its entries in the gaps between the groups that `analyzers` describe."""
        gap = bound_gap([self.get_interval(analyzer) for analyzer in analyzers])
        return {self.name: serialize_interval(gap)}


@dataclass(frozen=True, eq=False, kw_only=True)
class IndexedMetric(Metric):
    """A metric with one value for each class, type or edge."""

    result_key: str = ""

    @abstractmethod
    def get_index(self, spec: CertificateSpec) -> LabelIndex: ...

    @abstractmethod
    def compute_intervals(self, analyzer: Any) -> IntervalArray:
        """Every member's interval, in the order of the index."""

    def compute_interval(self, analyzer: Any, *arguments: Any) -> Interval:
        index = self.get_index(analyzer.spec).find(*arguments)
        return self.get_intervals(analyzer).get_interval(index)

    def get_intervals(self, analyzer: Any) -> IntervalArray:
        """`compute_intervals`, at most once for each analyzer."""
        if self not in analyzer.cache:
            analyzer.cache[self] = self.compute_intervals(analyzer)
        intervals: IntervalArray = analyzer.cache[self]
        return intervals

    def list_parameters(self, spec: CertificateSpec) -> Sequence[LabelIndex | None]:
        return (self.get_index(spec),)

    def is_claimed(self, analyzer: Any) -> bool:
        return self.get_intervals(analyzer).claim != NO_CLAIM

    def serialize(self, analyzer: Any) -> Results:
        return self._serialize_members(analyzer.spec, self.get_intervals(analyzer))

    def serialize_gaps(self, analyzers: Sequence[Any]) -> Results:
        stacked = np.array([self.get_intervals(analyzer)[:3] for analyzer in analyzers])
        return self._serialize_members(analyzers[0].spec, bound_gaps(*stacked.swapaxes(0, 1)))

    def _serialize_members(self, spec: CertificateSpec, intervals: IntervalArray) -> Results:
        names = self.get_index(spec).labels
        return {self.result_key or self.name: serialize_intervals(names, intervals)}


def serialize_number(value: float | None) -> float | None:
    """JSON has no infinity, so an unbounded end is null, like a missing estimate."""
    return value if value is not None and math.isfinite(value) else None


def serialize_interval(interval: Interval) -> dict[str, float | None]:
    return {name: serialize_number(value) for name, value in interval._asdict().items()}


def serialize_intervals(names: Iterable[Label], intervals: IntervalArray) -> Results:
    """Intervals with finite ends, by name."""
    return dict(zip(map(str, names), list_serialized_intervals(intervals), strict=True))


def list_serialized_intervals(intervals: IntervalArray) -> list[Results]:
    rows = zip(*(values.tolist() for values in intervals[:3]), strict=True)
    return [
        {"lower": lower, "estimate": value if value == value else None, "upper": upper}
        for lower, value, upper in rows
    ]
