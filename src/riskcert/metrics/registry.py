"""Every metric, in the order in which results and reports list them."""

from functools import cache

from riskcert.metrics import (
    agreement,
    bands,
    class_ratios,
    costs,
    differences,
    margin,
    overall,
    proxy,
    rates,
    scores,
    values,
)
from riskcert.metrics.base import Metric

METRICS: tuple[Metric, ...] = (
    *overall.METRICS,
    *agreement.METRICS,
    *costs.METRICS,
    *class_ratios.METRICS,
    *rates.METRICS,
    *bands.METRICS,
    *values.METRICS,
    *margin.METRICS,
    *differences.METRICS,
    *proxy.METRICS,
    *scores.METRICS,
)

_ALIASES = {alias: metric.name for metric in METRICS for alias in metric.aliases}


def normalize_metric_name(name: str) -> str:
    name = str(name).lower().replace("-", "_")
    return _ALIASES.get(name, name)


@cache
def get_metrics(kind: str | None) -> dict[str, Metric]:
    """The metrics of one kind of outcome space or source, by name."""
    return {metric.name: metric for metric in METRICS if kind in metric.kinds}
