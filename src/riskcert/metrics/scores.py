"""Metrics of scores that need no threshold, and those of abstention."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.bounds.polytope import round_fraction
from riskcert.certificate.schema.scores import CALIBRATION_BIN_COUNT, CALIBRATION_BINS
from riskcert.error_types.labels import LabelIndex
from riskcert.evidence import scores
from riskcert.evidence.abstention import ANSWERED, get_answers
from riskcert.evidence.analyzer import ClaimDefinition
from riskcert.evidence.scores import ScoreAnalyzer
from riskcert.evidence.spec import CertificateSpec
from riskcert.evidence.thresholds import (
    CLASS_RATIOS,
    CUTOFF_RATIOS,
    REQUIREMENTS,
    ThresholdAnalyzer,
)
from riskcert.metrics.base import IndexedMetric, Metric
from riskcert.numerics.interval import NO_CLAIM, Interval, IntervalArray, divide_or_default

_SCORES = ("scores",)
_CURVE_POINT_COUNT = 201


class Curves(NamedTuple):
    """The positive class's metrics at each of the increasing `thresholds`, all in one statement.

    `thresholds` have the dtype of the scores, so each equals the scores that it was taken from.
    `precision` is None if the class frequencies are unknown.
    """

    thresholds: NDArray[np.floating[Any]]
    recall: IntervalArray
    specificity: IntervalArray
    precision: IntervalArray | None


def compute_curves(analyzer: ScoreAnalyzer) -> Curves:
    """At evenly spaced ones of the stored thresholds, which are densest in each class's tails."""
    if Curves not in analyzer.cache:
        stored = sorted({t for counts in analyzer.evidence.classes for t in counts.thresholds})
        steps = range(_CURVE_POINT_COUNT)
        thresholds = sorted({stored[i * (len(stored) - 1) // steps[-1]] for i in steps})
        weights = np.array([CLASS_RATIOS[name] for name in Curves._fields[1:]], float)
        points = [
            analyzer.compute_region(t).bound_ratios(*weights.swapaxes(0, 1)) for t in thresholds
        ]
        ends = np.array([point[:3] for point in points]).T
        recall, specificity, precision = (IntervalArray(*own, points[0].claim) for own in ends)  # type: ignore[call-arg]
        analyzer.cache[Curves] = Curves(
            np.array(thresholds, analyzer.evidence.source.dtype),
            recall,
            specificity,
            precision if analyzer.bounds_any_loss else None,
        )
    curves: Curves = analyzer.cache[Curves]
    return curves


class _Auc(Metric):
    def compute_interval(self, analyzer: ScoreAnalyzer, *arguments: Any) -> Interval:
        pair_count = math.prod(counts.size for counts in analyzer.evidence.classes)
        estimate = analyzer.evidence.statistics.half_wins / (2 * pair_count) if pair_count else None
        record = scores.AUC.get_record(analyzer)
        if record is None:
            return Interval.of(0.0, estimate, 1.0, NO_CLAIM)
        lower, complement = (limit.value for limit in record.limits)
        upper = round_fraction(1 - Fraction(complement), math.inf)
        return Interval.of(lower, estimate, upper, scores.AUC.title)


class _Brier(Metric):
    def compute_interval(self, analyzer: ScoreAnalyzer, *arguments: Any) -> Interval:
        probabilities, record = (
            analyzer.evidence.statistics.probabilities,
            scores.BRIER.get_record(analyzer),
        )
        estimate = probabilities and probabilities.squared_error_sum / analyzer.evidence.m
        if record is None:
            return Interval.of(0.0, estimate, 1.0, NO_CLAIM)
        lower, upper = record.bounds
        return Interval.of(lower.value, estimate, upper.value, scores.BRIER.title)


class _Prevalence(Metric):
    def compute_interval(self, analyzer: ScoreAnalyzer, *arguments: Any) -> Interval:
        evidence, record = analyzer.evidence, scores.PREVALENCE.get_record(analyzer)
        estimate = evidence.statistics.positive.size / evidence.m
        if record is None:
            return Interval.of(0.0, estimate, 1.0, NO_CLAIM)
        return Interval.of(record.lower[0], estimate, record.upper[0], scores.PREVALENCE.title)


class _Calibration(IndexedMetric):
    def get_index(self, spec: CertificateSpec) -> LabelIndex:
        return LabelIndex(CALIBRATION_BINS, "bin")

    def compute_intervals(self, analyzer: ScoreAnalyzer) -> IntervalArray:
        estimate = divide_or_default(*analyzer.count_calibration_bins())
        record = scores.CALIBRATION.get_record(analyzer)
        if record is None:
            zeros = np.zeros(CALIBRATION_BIN_COUNT)
            return IntervalArray(zeros, estimate, zeros + 1, NO_CLAIM)
        lower, upper = np.array([record.lower, record.upper])
        return IntervalArray(lower, estimate, upper, scores.CALIBRATION.title)


class _Roc(_Auc):
    """Not a query: in `only`, it asks for the bands of both classes."""

    def is_defined(self, spec: CertificateSpec) -> bool:
        return False


@dataclass(frozen=True, eq=False, kw_only=True)
class _CutoffRatio(Metric):
    kinds: tuple[str, ...] = ("cutoff",)
    claims: tuple[ClaimDefinition, ...] = (REQUIREMENTS,)

    def compute_interval(self, analyzer: ThresholdAnalyzer, *arguments: Any) -> Interval:
        return analyzer.region.bound_ratio(*CUTOFF_RATIOS[self.name])


class _Answered(Metric):
    def compute_interval(self, analyzer: Any, *arguments: Any) -> Interval:
        estimate, claim = get_answers(analyzer).compute_means()[0], analyzer.get_claim(self.name)
        if claim is None:
            return Interval.of(0.0, estimate, 1.0, NO_CLAIM)
        return Interval.of(claim.lower, estimate, claim.upper, f"{self.name} ({claim.theorem})")


CALIBRATION = _Calibration(
    name="calibration",
    title="Calibration",
    description="Calibration: the share of positives among the scores in a bin.",
    kinds=_SCORES,
    claims=(scores.CALIBRATION,),
)

METRICS = (
    _Auc(
        name="auc",
        title="AUC",
        description="AUC: the probability that a positive outscores a negative. A tie counts half.",
        kinds=_SCORES,
        claims=(scores.AUC,),
        is_monotone=True,
    ),
    _Brier(
        name="brier",
        title="Brier score",
        description="Brier score: the mean squared error of the probabilities.",
        kinds=_SCORES,
        claims=(scores.BRIER,),
        is_loss=True,
        is_monotone=True,
    ),
    _Prevalence(
        name="prevalence",
        title="Prevalence",
        description="Prevalence: the share of the positive class.",
        kinds=_SCORES,
        claims=(scores.PREVALENCE,),
    ),
    CALIBRATION,
    _Roc(name="roc", title="ROC band", kinds=_SCORES, claims=(scores.ROC,)),
    _CutoffRatio(name="error", title="Error among answers", is_loss=True),
    _CutoffRatio(name="accuracy", title="Accuracy among answers"),
    _CutoffRatio(name="answered", title="Share answered"),
    _Answered(
        name="answered",
        title="Share answered",
        kinds=("abstaining",),
        claims=(ANSWERED,),
        is_monotone=True,
    ),
)
