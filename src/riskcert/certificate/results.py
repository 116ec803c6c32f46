"""The numbers that a certificate states, as plain data: what `--json` prints and the file holds."""

from collections.abc import Mapping
from typing import Any

from riskcert.certificate.schema.layout import COMMON_RESULTS
from riskcert.certificate.statement import Statement
from riskcert.metrics.base import Results
from riskcert.metrics.costs import RISK


def build_results(statement: Statement, later_costs: Mapping[str, Any] | None = None) -> Results:
    """`later_costs` are priced beside the declared ones, by name."""
    if later_costs:
        statement.get_metric(RISK.name)
    results = {"kind": statement.kind, "delta": statement.delta, "labels": list(statement.labels)}
    results |= _build_group_results(statement, later_costs)
    groups = list(statement.groups.values())
    if groups:
        results["groups"] = {
            name: _build_group_results(group, later_costs)
            for name, group in statement.groups.items()
        }
    if len(groups) > 1:
        analyzers = [group.analyzer for group in groups]
        gaps: Results = {"risks": {}}
        for metric in groups[0].metrics.values():
            gaps |= metric.serialize_gaps(analyzers)
        results["gaps"] = gaps
    return results


def _build_group_results(statement: Statement, later_costs: Mapping[str, Any] | None) -> Results:
    results: Results = {"m": statement.m, "risks": {}, **dict.fromkeys(COMMON_RESULTS)}
    for metric in statement.metrics.values():
        analyzer = statement.analyzer
        results |= (
            RISK.serialize(analyzer, later_costs) if metric is RISK else metric.serialize(analyzer)
        )
    return results | dict(statement.analyzer.serialize())
