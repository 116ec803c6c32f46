"""Evidence and claims that share one delta, and the queries that they answer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from riskcert.assumptions import Assumption, format_assumption
from riskcert.bounds.gaps import bound_gap
from riskcert.certificate.allocation import (
    build_allocation,
    list_supported_metrics,
)
from riskcert.certificate.schema import Provenance, wording
from riskcert.certificate.schema.records import Focus
from riskcert.certificate.schema.verdict import Mode
from riskcert.error_types.labels import Label, LabelIndex
from riskcert.errors import InputError, format_value
from riskcert.evidence.analyzer import Allocation, Claim, Evidence
from riskcert.evidence.registry import get_analyzer_type
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import Metric
from riskcert.metrics.registry import get_metrics, normalize_metric_name
from riskcert.numerics.interval import Interval, Side


@dataclass(frozen=True, eq=False, repr=False)
class Statement:
    """With probability 1 - delta, every interval that this object ever gives is right.

    `groups` holds a statement for each group of the examples, all under the same delta.
    """

    spec: CertificateSpec
    evidence: Evidence
    allocation: Allocation
    provenance: Provenance = field(default_factory=Provenance)
    groups: Mapping[str, Self] = field(default_factory=dict)
    focus: Focus | None = None

    @classmethod
    def from_evidence(
        cls,
        spec: CertificateSpec,
        evidence: Evidence,
        provenance: Provenance,
        group_evidence: Mapping[str, Evidence],
    ) -> Self:
        source = evidence.source
        if not group_evidence:
            return cls(spec, evidence, build_allocation(spec, source), provenance)
        analyzer_type = get_analyzer_type(source)
        if not analyzer_type.supports_groups:
            raise InputError("Groups need a held-out test set.")
        overall_fraction, group_fraction = analyzer_type.split_among_groups(len(group_evidence))
        group_spec = spec.restrict_to_group()
        allocation = build_allocation(group_spec, source, group_fraction)
        groups = {name: cls(group_spec, own, allocation) for name, own in group_evidence.items()}
        allocation = build_allocation(spec, source, overall_fraction)
        return cls(spec, evidence, allocation, provenance, groups)

    @property
    def kind(self) -> str:
        """The kind of outcome, such as "classes" or "bands"."""
        return self.spec.space.kind

    @property
    def m(self) -> int:
        """The number of independent observations behind the guarantee."""
        return self.evidence.m

    @property
    def delta(self) -> float:
        return self.spec.delta

    @property
    def labels(self) -> tuple[Label, ...]:
        """The names along each axis of the counts."""
        return self.spec.space.index.labels

    @property
    def shares(self) -> dict[str, float]:
        """Each claim's part of delta."""
        return {name: share.delta for name, share in self.allocation.items()}

    @property
    def claims(self) -> dict[str, Claim]:
        return {name: self.analyzer.get_claim(name) for name in self.allocation}

    @cached_property
    def analyzer(self) -> Any:
        analyzer_type = get_analyzer_type(self.evidence.source)
        return analyzer_type(self.spec, self.evidence, self.allocation, self.focus)

    @property
    def guarantee(self) -> str:
        """The statement in one plain sentence."""
        return wording.format_guarantee(self.delta, self.m, self.evidence.source)

    @property
    def assumptions(self) -> tuple[str, ...]:
        """What must be true for the guarantee to hold, in plain sentences."""
        return tuple(map(format_assumption, self.list_assumptions()))

    def list_assumptions(self, mode: Mode = "certificate") -> list[Assumption | str]:
        """The same as a file stores them, for this statement or for a verdict on its evidence."""
        spec = self.spec
        assumptions = wording.list_assumptions(
            spec.space.encode(),
            self.evidence.source,
            candidate_count=spec.candidates,
            by_class=spec.by_class,
            has_frequencies=spec.frequencies is not None,
            has_groups=bool(self.groups),
            has_declarations=bool(spec.costs or spec.only),
            has_equal_classes=self.analyzer.has_equal_classes,
            mode=mode,
        )
        return [*assumptions, *self.provenance.assumptions]

    @cached_property
    def metrics(self) -> Mapping[str, Metric]:
        """The metrics that it answers, by name."""
        supported = list_supported_metrics(self.spec, self.evidence.source)
        return {
            metric.name: metric
            for metric in supported
            if metric.is_defined(self.spec) and self.analyzer.supports_metric(metric.name)
        }

    def get_metric(self, name: str) -> Metric:
        """A metric's definition, or an `InputError` if this statement does not answer it."""
        name = normalize_metric_name(name)
        if name in self.metrics:
            return self.metrics[name]
        reason = ""
        if self.spec.by_class and name in get_metrics(self.kind):
            reason = " Kappa and MCC are not certified for a test set drawn class by class."
            if self.spec.frequencies is None:
                reason = (
                    " That depends on how common each class is, which a test set drawn class by "
                    "class does not show. Give the real class frequencies."
                )
        raise InputError(
            f"This certificate has no {format_value(name)}.{reason} "
            f"It answers {', '.join(self.metrics)}."
        )

    def get_interval(self, metric: str, *arguments: Any) -> Interval:
        """Any metric by its name, such as `get_interval("recall", "cat")`."""
        definition = self.get_metric(metric)
        max_count = len(definition.list_parameters(self.spec))
        if len(arguments) > max_count:
            raise InputError(f"{metric} takes {max_count} arguments, not {len(arguments)}.")
        if len(arguments) < max_count - definition.optional_argument_count:
            raise InputError(f"Say which {metric}: give its name after {format_value(metric)}.")
        return definition.compute_interval(self.analyzer, *arguments)

    def group(self, name: Label) -> Self:
        """The certificate of one group."""
        if not self.groups:
            raise InputError("This certificate has no groups. Certify with groups= or --by.")
        if isinstance(name, str) and name in self.groups:
            return self.groups[name]
        return list(self.groups.values())[LabelIndex(self.groups, "group").find(name)]

    def gap(self, metric: str, *arguments: Any, between: Any = None) -> Interval:
        """The largest difference in a metric between any two groups.

        With `between=(a, b)` it is instead the signed difference, group a's minus group b's.
        """
        if between is not None:
            if np.shape(between) != (2,):
                raise InputError(f"between must be a pair of groups, not {format_value(between)}.")
            first, second = (self.group(name).get_interval(metric, *arguments) for name in between)
            return first.subtract(second)
        if len(self.groups) < 2:
            raise InputError("A gap needs at least two groups. Certify with groups= or --by.")
        return bound_gap([group.get_interval(metric, *arguments) for group in self.groups.values()])

    def annotate(
        self,
        *,
        positive: Label | None = None,
        model_name: str | None = None,
        model_version: str | None = None,
        intended_use: str | None = None,
    ) -> Self:
        """A copy that records these facts for its reports and its file. No number changes."""
        texts = {
            "model_name": model_name,
            "model_version": model_version,
            "intended_use": intended_use,
        }
        facts: dict[str, Any] = {key: str(text) for key, text in texts.items() if text is not None}
        if positive is not None:
            if "recall" not in self.metrics and "auc" not in self.metrics:
                raise InputError("positive names a class, and this certificate has no classes.")
            facts["positive"] = self.labels[self.spec.space.index.find(positive)]
        return replace(self, provenance=msgspec.structs.replace(self.provenance, **facts))

    def focus_on(
        self, metric: Metric, costs: Sequence[str], delta: float, side: Side | None
    ) -> Self:
        """A separate statement from the same evidence, with all of `delta` on one metric.

        Given a `side`, only that end of the metric, at one choice of arguments, is guaranteed.
        """
        if not self.analyzer.supports_focus:
            raise InputError(
                "This evidence cannot be tested afresh. Use the certificate's intervals."
            )
        losses = {name: self.spec.costs[name] for name in costs}
        spec = replace(self.spec, delta=delta, only=(metric.name, *metric.companions), costs=losses)
        allocation = build_allocation(spec, self.evidence.source)
        focus = side and metric.select_focus(spec, allocation, side)
        return replace(self, spec=spec, allocation=allocation, groups={}, focus=focus)

    def __getstate__(self) -> dict[str, Any]:
        """Claim definitions are compared by identity, so a copy holds only their names."""
        return {own.name: getattr(self, own.name) for own in fields(self)} | {
            "allocation": self.shares
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        definitions = build_allocation(state["spec"], state["evidence"].source)
        shares = state["allocation"].items()
        allocation = {name: definitions[name]._replace(delta=delta) for name, delta in shares}
        vars(self).update(state, allocation=allocation)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {len(self.labels)} labels, m={self.m}, delta={self.delta}>"
