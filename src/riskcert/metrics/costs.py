"""The mean cost per example, for costs that were declared and for any others."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from riskcert.bounds.gaps import bound_gap
from riskcert.error_types.labels import LabelIndex
from riskcert.errors import InputError, format_value, format_values
from riskcert.evidence.analyzer import ClaimDefinition, Sample
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.evidence.families import BALL, ERROR, RATES, DeclaredLoss
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import Metric, Results, serialize_interval
from riskcert.numerics.interval import Interval

Analyzer = CountAnalyzer[Any]

COUNT_KINDS = ("classes", "bands", "types")


def find_declared_costs(spec: CertificateSpec, name: str | None = None) -> str:
    """The name of some declared costs: by default, the first."""
    if not spec.costs:
        raise InputError("No costs were declared. Give the costs to be priced.")
    if name is not None and name not in spec.costs:
        raise InputError(
            f"No costs are named {format_value(name)}. Declared: {format_values(spec.costs)}."
        )
    return name or next(iter(spec.costs))


def _list_later_cost_claims(spec: CertificateSpec) -> Sequence[ClaimDefinition]:
    return (ERROR, RATES, BALL) if spec.space.kind == "classes" else (RATES, BALL)


class Risk(Metric):
    """Its argument is the name of declared costs, or any costs."""

    def list_claims(self, spec: CertificateSpec) -> Sequence[ClaimDefinition]:
        return DeclaredLoss.list_declared(spec) or _list_later_cost_claims(spec)

    def list_parameters(self, spec: CertificateSpec) -> Sequence[LabelIndex | None]:
        return (LabelIndex(spec.costs, "declared cost"),)

    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        spec, (costs,) = analyzer.spec, arguments or (None,)
        if costs is None or isinstance(costs, str):
            name = find_declared_costs(spec, costs)
            return analyzer.get_loss_interval(spec.costs[name], analyzer.declared_bounds[name])
        return analyzer.get_loss_interval(spec.space.build_loss(costs))

    def is_claimed(self, analyzer: Analyzer) -> bool:
        return analyzer.bounds_any_loss

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        spec = analyzer.spec
        return analyzer.sample_loss(spec.costs[find_declared_costs(spec, *arguments)])

    def list_costs(self, spec: CertificateSpec, *arguments: Any) -> tuple[str, ...]:
        return (find_declared_costs(spec, *arguments),)

    def serialize(
        self, analyzer: Analyzer, later_costs: Mapping[str, Any] | None = None
    ) -> Results:
        """`risk` is the first of `risks`, in which any `later_costs` come first."""
        costs = dict(later_costs or {})
        costs |= {name: name for name in analyzer.spec.costs if name not in costs}
        risks = {
            n: serialize_interval(self.compute_interval(analyzer, c)) for n, c in costs.items()
        }
        return {"risk": next(iter(risks.values()), None), "risks": risks}

    def serialize_gaps(self, analyzers: Sequence[Analyzer]) -> Results:
        gaps = {
            name: bound_gap([self.compute_interval(analyzer, name) for analyzer in analyzers])
            for name in analyzers[0].spec.costs
        }
        return {"risks": {name: serialize_interval(gap) for name, gap in gaps.items()}}


class _LaterCosts(Risk):
    """Not a query: in `only`, it asks for the claims that cover costs chosen later."""

    def list_claims(self, spec: CertificateSpec) -> Sequence[ClaimDefinition]:
        return _list_later_cost_claims(spec)

    def is_defined(self, spec: CertificateSpec) -> bool:
        return False


RISK = Risk(
    name="risk",
    title="Cost per example",
    aliases=("cost",),
    kinds=COUNT_KINDS,
    is_loss=True,
    value_range=(-math.inf, math.inf),
    is_monotone=True,
    needs_all_labels=True,
    optional_argument_count=1,
)

METRICS = (RISK, _LaterCosts(name="later_costs", title="Later costs", kinds=COUNT_KINDS))
