"""Single numbers about a whole classifier."""

from typing import Any

from riskcert.bounds.ratios import average_intervals
from riskcert.certificate.schema.records import Focus
from riskcert.evidence.analyzer import Allocation, Sample
from riskcert.evidence.count_analyzer import CountAnalyzer
from riskcert.evidence.families import ERROR, MEAN_RECALL, RECALL
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics import class_ratios
from riskcert.metrics.base import Metric
from riskcert.numerics.interval import Interval, Side

Analyzer = CountAnalyzer[Any]

_CLASSES = ("classes",)


class _Error(Metric):
    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        if analyzer.error_bounds is None:
            return analyzer.get_intervals(ERROR).get_interval(0)
        return analyzer.get_loss_interval(analyzer.zero_one_loss, analyzer.error_bounds)

    def is_claimed(self, analyzer: Analyzer) -> bool:
        return analyzer.has_intervals(ERROR) or bool(
            analyzer.bounds_any_loss and analyzer.error_bounds
        )

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        return analyzer.sample_ratio(ERROR, 0)


class _Accuracy(_Error):
    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        return super().compute_interval(analyzer).complement()

    def get_sample(self, analyzer: Analyzer, *arguments: Any) -> Sample:
        errors = super().get_sample(analyzer)
        # The errors rounded down are the right predictions rounded up, and the reverse.
        (a, d), (low_a, low_d) = errors[:2], errors.lower_pairs or errors[:2]
        return errors._replace(numerators=low_d - low_a, denominators=low_d, lower_pairs=(d - a, d))

    def select_focus(
        self, spec: CertificateSpec, allocation: Allocation, side: Side
    ) -> Focus | None:
        return super().select_focus(spec, allocation, "upper" if side == "lower" else "lower")


class _BalancedAccuracy(Metric):
    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        mean = average_intervals(class_ratios.RECALL.get_intervals(analyzer))
        claim = analyzer.get_claim(MEAN_RECALL.name)
        if claim is None:
            return mean
        name = f"{MEAN_RECALL.name} ({claim.theorem})"
        return mean.intersect(Interval.of(claim.lower, None, claim.upper, name))


class _MacroF1(Metric):
    def compute_interval(self, analyzer: Analyzer, *arguments: Any) -> Interval:
        return average_intervals(class_ratios.F1.get_intervals(analyzer))


_PROPORTION: dict[str, Any] = {
    "kinds": _CLASSES,
    "claims": (ERROR,),
    "is_monotone": True,
    "trials": "examples",
}
_CLASS_MEAN: dict[str, Any] = {"kinds": _CLASSES, "is_monotone": True, "needs_all_labels": True}

ERROR_RATE = _Error(name="error", title="Error", is_loss=True, **_PROPORTION)
ACCURACY = _Accuracy(name="accuracy", title="Accuracy", **_PROPORTION)

METRICS = (
    ERROR_RATE,
    ACCURACY,
    _BalancedAccuracy(
        name="balanced_accuracy",
        title="Balanced accuracy",
        claims=(MEAN_RECALL, RECALL),
        **_CLASS_MEAN,
    ),
    _MacroF1(name="macro_f1", title="Macro-F1", claims=(class_ratios.F1.family,), **_CLASS_MEAN),
)
