"""One model's error, cost, recall or mean value minus another's."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from riskcert.bounds.gaps import bound_gap
from riskcert.error_types.comparison import Comparison, Member
from riskcert.error_types.labels import Label, LabelIndex
from riskcert.errors import InputError, format_values
from riskcert.evidence.analyzer import ClaimDefinition, Sample
from riskcert.evidence.paired import Differences, PairedAnalyzer
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import Metric, Results, serialize_interval
from riskcert.numerics.interval import Interval


@dataclass(frozen=True, eq=False, kw_only=True)
class Difference(Metric):
    """Its arguments are the class, for recall, and two models. With two, those are optional."""

    compared_metric: str
    kinds: tuple[str, ...] = ("comparison",)
    value_range: tuple[float, float] = (-1.0, 1.0)
    is_monotone: bool = True
    is_single_member: bool = True
    optional_argument_count: int = 2

    def is_defined(self, spec: CertificateSpec) -> bool:
        return self.compared_metric in cast(Comparison, spec.space).record.metrics

    def list_claims(self, spec: CertificateSpec) -> Sequence[ClaimDefinition]:
        claim = Differences(self.compared_metric, 1.0, f"each {self.title.lower()}")
        return [claim] if self.is_defined(spec) else []

    def list_parameters(self, spec: CertificateSpec) -> Sequence[LabelIndex | None]:
        space = cast(Comparison, spec.space)
        label_parameters = [space.recall_labels] if self.compared_metric == "recall" else []
        return [*label_parameters, space.models, space.models]

    def is_claimed(self, analyzer: PairedAnalyzer) -> bool:
        return self.compared_metric in analyzer.allocation

    def compute_interval(self, analyzer: PairedAnalyzer, *arguments: Any) -> Interval:
        return analyzer.get_difference(self.compared_metric, self._parse(analyzer, arguments))

    def get_sample(self, analyzer: PairedAnalyzer, *arguments: Any) -> Sample:
        return analyzer.sample_difference(self.compared_metric, self._parse(analyzer, arguments))

    def serialize(self, analyzer: PairedAnalyzer) -> Results:
        return self._nest(analyzer, lambda key: analyzer.get_difference(self.compared_metric, key))

    def serialize_gaps(self, analyzers: Sequence[PairedAnalyzer]) -> Results:
        def get_gap(member: Member) -> Interval:
            return bound_gap(
                [own.get_difference(self.compared_metric, member) for own in analyzers]
            )

        return self._nest(analyzers[0], get_gap)

    def _nest(
        self, analyzer: PairedAnalyzer, get_interval: Callable[[Member], Interval]
    ) -> Results:
        """By class, for recall, then by the first model, then by the second."""
        results: Results = {}
        models = analyzer.space.record.models
        for member in analyzer.member_indices[self.compared_metric]:
            table = results if member.label is None else results.setdefault(str(member.label), {})
            row = table.setdefault(models[member.first], {})
            row[models[member.second]] = serialize_interval(get_interval(member))
        return {self.name: results}

    def _parse(self, analyzer: PairedAnalyzer, arguments: Sequence[Any]) -> Member:
        space = analyzer.space
        label: Label | None = None
        if self.compared_metric == "recall":
            name, *arguments = arguments
            label = space.record.recall_labels[space.recall_labels.find(name)]
        indices = [space.models.find(name) for name in arguments]
        if len(indices) < 2 and len(space.models) > 2:
            raise InputError(
                f"{self.name} needs two of the models {format_values(space.models.labels)}, as in "
                f"{self.name}[{'LABEL,' * (label is not None)}FIRST,SECOND]."
            )
        first = indices[0] if indices else 0
        return Member(label, first, indices[1] if len(indices) > 1 else 1 - first)


_UNBOUNDED = (-math.inf, math.inf)

METRICS = (
    Difference(
        name="risk_difference",
        title="Difference in cost",
        aliases=("cost_difference",),
        compared_metric="risk",
        is_loss=True,
        value_range=_UNBOUNDED,
    ),
    Difference(
        name="error_difference", title="Difference in error", compared_metric="error", is_loss=True
    ),
    Difference(name="recall_difference", title="Difference in recall", compared_metric="recall"),
    Difference(
        name="mean_difference",
        title="Difference in mean value",
        compared_metric="mean",
        value_range=_UNBOUNDED,
    ),
)
