"""The error and the accuracy that a margin certificate bounds."""

from typing import Any

from riskcert.evidence.margin import MARGIN_ERROR, MarginAnalyzer
from riskcert.metrics.base import Metric
from riskcert.numerics.interval import Interval


class _Error(Metric):
    def compute_interval(self, analyzer: MarginAnalyzer, *arguments: Any) -> Interval:
        return analyzer.get_error()


class _Accuracy(Metric):
    def compute_interval(self, analyzer: MarginAnalyzer, *arguments: Any) -> Interval:
        return analyzer.get_error().complement()


METRICS = (
    _Error(name="error", title="Error", kinds=("margin",), claims=(MARGIN_ERROR,), is_loss=True),
    _Accuracy(name="accuracy", title="Accuracy", kinds=("margin",), claims=(MARGIN_ERROR,)),
)
