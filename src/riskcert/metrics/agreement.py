"""Cohen's kappa and Matthews' correlation."""

from typing import Any

from riskcert.bounds import agreement
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.evidence.families import ERROR, MARGINS
from riskcert.metrics.base import Metric
from riskcert.metrics.class_ratios import F1, PRECISION, RECALL
from riskcert.metrics.overall import ERROR_RATE
from riskcert.numerics.interval import Interval

Analyzer = CountAnalyzer[Any]

_ERROR_CELLS = [1, 2]  # of a matrix of two classes


class _Kappa(Metric):
    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        return _clip_estimate(_bound_kappa(analyzer))

    def is_claimed(self, analyzer: Analyzer) -> bool:
        return analyzer.has_intervals(MARGINS)


class _Mcc(_Kappa):
    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        error, margins = ERROR_RATE.get_interval(analyzer), analyzer.get_intervals(MARGINS)
        mcc = agreement.bound_mcc(error, margins, KAPPA.get_interval(analyzer))
        if analyzer.spec.space.shape != (2, 2):
            return mcc
        ratios = map(analyzer.get_intervals, (RECALL.family, PRECISION.family))
        return _clip_estimate(mcc.intersect(agreement.bound_binary_mcc(*ratios)))


def _clip_estimate(interval: Interval) -> Interval:
    """With a very rare class, the estimate's rounding error can exceed the interval's width."""
    lower, estimate, upper = interval
    estimate = None if estimate is None else min(max(estimate, lower), upper)
    return Interval.of(lower, estimate, upper, *interval.claims)


def _bound_kappa(analyzer: Analyzer) -> Interval:
    margins = analyzer.get_intervals(MARGINS)
    kappa = agreement.bound_kappa(ERROR_RATE.get_interval(analyzer), margins)
    if analyzer.spec.space.shape != (2, 2):
        return kappa
    for axis, metric in enumerate((RECALL, PRECISION)):
        ratios = analyzer.get_intervals(metric.family)
        kappa = kappa.intersect(agreement.bound_binary_kappa(ratios, margins.select(axis)))
    if analyzer.cells is None:
        return kappa
    jaccard, errors = analyzer.get_intervals(F1.family), analyzer.cells.select(_ERROR_CELLS)
    return kappa.intersect(agreement.bound_kappa_from_jaccard(jaccard, errors))


_CORRELATION: dict[str, Any] = {
    "kinds": ("classes",),
    "claims": (ERROR, MARGINS),
    "companions": ("recall", "precision"),
    "value_range": (-1.0, 1.0),
    "needs_all_labels": True,
}

KAPPA = _Kappa(name="kappa", title="Cohen's kappa", **_CORRELATION)

METRICS = (KAPPA, _Mcc(name="mcc", title="MCC", **_CORRELATION))
