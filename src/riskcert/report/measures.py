"""Selecting the metrics that a report shows. One on which no delta was spent is left out.

The selection never depends on the counts, so all groups of a certificate give the same lists.
"""

from collections.abc import Iterator

import numpy as np

from riskcert.certificate.statement import Statement
from riskcert.error_types.labels import normalize_label
from riskcert.errors import escape_control_characters
from riskcert.evidence.spec import DEFAULT_COSTS
from riskcert.metrics.base import IndexedMetric, Metric
from riskcert.metrics.costs import RISK
from riskcert.metrics.registry import normalize_metric_name
from riskcert.numerics.sparse import SparseCounts
from riskcert.report.document import LaterCosts, Measure

_POSITIVE_TITLES = {
    "recall": "Sensitivity",
    "specificity": "Specificity",
    "precision": "PPV",
    "npv": "NPV",
}
_CONVENTIONAL_PAIRS = ((0, 1), (-1, 1), ("no", "yes"), ("negative", "positive"), ("neg", "pos"))


def get_claimed_metric(statement: Statement, name: str) -> Metric | None:
    metric = statement.metrics.get(name)
    return metric if metric is not None and metric.is_claimed(statement.analyzer) else None


def get_confusion_counts(statement: Statement) -> SparseCounts | None:
    """The confusion matrix, if the evidence has one."""
    has_matrix = statement.kind == "classes" and statement.analyzer.supports_metric("recall")
    return getattr(statement.analyzer, "counts", None) if has_matrix else None


def find_positive_index(statement: Statement) -> int | None:
    """The positive class: as recorded, or else the second of a conventional pair such as 0, 1."""
    if get_confusion_counts(statement) is None:
        return None
    provenance = statement.provenance
    for positive in (provenance.positive, (provenance.selection or {}).get("positive")):
        if positive is not None:
            return statement.spec.space.index.find(positive)
    if len(statement.labels) == 2:
        labels = list(map(normalize_label, statement.labels))
        for negative, positive in _CONVENTIONAL_PAIRS:
            if set(labels) == {negative, positive}:
                return labels.index(normalize_label(positive))
    return None


def list_overall_measures(
    statement: Statement, later_costs: LaterCosts, excluded: tuple[str, ...] = ()
) -> list[Measure]:
    """Every metric without arguments, and the costs. Losses come first among classes' metrics."""
    measures = [
        Measure(metric.title, statement.get_interval(name), metric.is_loss)
        for name, metric in statement.metrics.items()
        if name not in excluded
        and not metric.list_parameters(statement.spec)
        and metric.is_claimed(statement.analyzer)
    ]
    index = next((index for index, own in enumerate(measures) if not own.is_loss), len(measures))
    measures[index:index] = [
        *_list_declared_cost_measures(statement),
        *list_later_cost_measures(statement, later_costs),
    ]
    return measures


def list_later_cost_measures(statement: Statement, later_costs: LaterCosts) -> Iterator[Measure]:
    for name, costs in (later_costs or {}).items():
        title = f"{RISK.title} ({escape_control_characters(name)})"
        yield Measure(title, statement.get_interval(RISK.name, costs), True)


def list_positive_measures(statement: Statement, positive_index: int) -> list[Measure]:
    """Sensitivity, specificity, PPV and NPV."""
    return [
        Measure(title, statement.get_interval(name, statement.labels[positive_index]), False)
        for name, title in _POSITIVE_TITLES.items()
        if get_claimed_metric(statement, name)
    ]


def list_class_metrics(statement: Statement, with_optional: bool = False) -> list[IndexedMetric]:
    """The metrics that have a value for each class. An optional one needs `only` to name it."""
    if get_confusion_counts(statement) is None:
        return []
    spec = statement.spec
    requested = set(map(normalize_metric_name, spec.only or ()))
    return [
        metric
        for name, metric in statement.metrics.items()
        if isinstance(metric, IndexedMetric)
        and metric.get_index(spec) is spec.space.index
        and (
            with_optional
            or name in requested
            or not all(claim.is_optional for claim in metric.list_claims(spec))
        )
        and metric.is_claimed(statement.analyzer)
    ]


def select_evenly(count: int, max_count: int | None) -> list[int]:
    """At most `max_count` of the indices below `count`, evenly spaced from first to last."""
    return [round(index) for index in np.linspace(0, count - 1, min(count, max_count or count))]


def _list_declared_cost_measures(statement: Statement) -> Iterator[Measure]:
    for name in statement.spec.costs if get_claimed_metric(statement, RISK.name) else ():
        suffix = "" if name == DEFAULT_COSTS else f" ({escape_control_characters(name)})"
        yield Measure(RISK.title + suffix, statement.get_interval(RISK.name, name), True)
