"""Certifying a model's scores at every threshold at once."""

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np

from riskcert.api.certificates import ConfusionCertificate, build_certificate
from riskcert.certificate.schema import Provenance
from riskcert.certificate.schema.scores import Scores, ScoreStatistics
from riskcert.error_types import build_space
from riskcert.error_types.labels import Label
from riskcert.errors import InputError
from riskcert.evidence.scores import ScoreAnalyzer
from riskcert.evidence.spec import CertificateSpec
from riskcert.metrics.base import Metric
from riskcert.metrics.registry import get_metrics, normalize_metric_name
from riskcert.metrics.scores import Curves, compute_curves
from riskcert.numerics.arrays import Floats
from riskcert.numerics.checks import validate_real
from riskcert.numerics.interval import Interval
from riskcert.output import PathLike
from riskcert.tables.score_statistics import summarize_rows
from riskcert.tables.scores import ScoreRows, ScoreSelection, read_score_file, read_scores


class ScoreCertificate(ConfusionCertificate, kind="scores"):
    """Bounds that hold at every threshold at once. `apply_threshold` gives the class metrics."""

    @property
    def threshold(self) -> float | None:
        """The threshold that the class metrics and costs are about."""
        threshold: float | None = self.analyzer.evidence.source.threshold
        return threshold

    @cached_property
    def counts(self) -> Floats:
        """The confusion matrix at `threshold`, interpolated where the file has no exact count."""
        self.get_metric("recall")
        return super().counts

    def apply_threshold(self, threshold: float) -> Self:
        """The same statement, about the classifier that predicts positive for `score >= threshold`.

        Choose the threshold however you like, from these results too, and as often as you like.
        """
        evidence = self.analyzer.evidence
        source = msgspec.structs.replace(
            evidence.source, threshold=_round_threshold(threshold, evidence.source.dtype)
        )
        _reject_ambiguous_threshold(threshold, source, evidence.statistics)
        groups: Any = self.groups
        return replace(
            self,
            evidence=ScoreAnalyzer.build_evidence(self.spec, source, evidence.statistics),
            groups={name: group.apply_threshold(threshold) for name, group in groups.items()},
        )

    def auc(self) -> Interval:
        """The area under the ROC curve. A tie counts one half."""
        return self.get_interval("auc")

    def brier(self) -> Interval:
        """The mean squared error of scores that are probabilities."""
        return self.get_interval("brier")

    def compute_curves(self) -> Curves:
        """The bands on recall, specificity and precision, at up to 201 thresholds."""
        return compute_curves(self.analyzer)

    def get_metric(self, name: str) -> Metric:
        if self.threshold is None and normalize_metric_name(name) in get_metrics(self.kind):
            raise InputError(
                f"{name} needs a threshold. Call apply_threshold(t), or give --threshold T."
            )
        return super().get_metric(name)


class ThresholdCertificate(ConfusionCertificate, kind="threshold"):
    """The requirements that hold at a chosen threshold, and whatever limits they imply."""


def certify_scores(
    y_true: Any,
    y_score: Any,
    *,
    positive: Label | None = None,
    only: Iterable[str] | None = None,
    delta: float = 0.05,
    threshold: float | None = None,
    labels: Iterable[Any] | None = None,
    costs: Any = None,
    groups: Any = None,
    by_class: bool = False,
    frequencies: Any = None,
    candidates: int = 1,
) -> ScoreCertificate:
    """Certify a fixed model's scores, on independent examples of two classes that it never saw.

    Args:
        y_true: The true classes.
        y_score: Scores on any scale, higher for the positive class. If all lie in [0, 1], the
            certificate also bounds calibration and the Brier score.
        positive: The class that a high score predicts. Not needed for 0/1, -1/1 or booleans.
        only: The metrics on which to spend all of delta, such as `["auc"]` or `["roc"]`.
        delta: The probability that anything the certificate says, at any threshold, is wrong.
        threshold: An operating point, whose counts are then stored exactly. It costs no delta.
        labels: Both classes, in the order of the costs' rows.
        costs: Costs to state in the results. Any others can be priced later, as tightly.
        groups: Each example's group, such as its site.
        by_class: The test set was drawn class by class.
        frequencies: The real share of each class, for such a test set.
        candidates: How many models were tried on these examples. Thresholds do not count.
    """
    return _certify_rows(
        read_scores(y_true, y_score, labels, positive, groups),
        threshold,
        None,
        costs=costs,
        only=only,
        delta=delta,
        by_class=by_class,
        frequencies=frequencies,
        candidates=candidates,
    )


def certify_score_file(
    path: PathLike,
    *,
    score: str,
    true: str | None = None,
    positive: Label | None = None,
    threshold: float | None = None,
    labels: tuple[Label, ...] | None = None,
    by: str | tuple[str, ...] | None = None,
    unit: str | None = None,
    join: str | None = None,
    on: str | None = None,
    assume_independent: bool = False,
    costs: Any = None,
    by_class: bool = False,
    frequencies: Any = None,
    only: Iterable[str] | None = None,
    delta: float = 0.05,
    candidates: int = 1,
) -> ScoreCertificate:
    """`certify_scores` for the column `score` of a file."""
    if unit is not None:
        raise InputError(
            "Bands over every threshold need independent rows. With --unit, choose one with "
            "`riskcert threshold`, or certify one fixed in advance with --pred COL --threshold T."
        )
    selection = ScoreSelection(
        true=true,
        pred=score,
        labels=labels,
        by=by,
        exact_threshold=threshold,
        positive=positive,
        join=join,
        on=on,
        assume_independent=assume_independent,
    )
    rows, selection = read_score_file(path, selection)
    return _certify_rows(
        rows,
        threshold,
        selection,
        costs=costs,
        only=only,
        delta=delta,
        by_class=by_class,
        frequencies=frequencies,
        candidates=candidates,
    )


def build_provenance(rows: ScoreRows, selection: ScoreSelection | None) -> Provenance:
    return Provenance(
        selection=msgspec.to_builtins(selection),
        assumptions=rows.assumptions,
        positive=rows.labels[rows.positive] if rows.labels else None,
    )


def _round_threshold(threshold: Any, dtype: str) -> float:
    """NumPy and PyTorch compare scores with a threshold in the scores' own precision."""
    value = validate_real(threshold, "threshold")
    with np.errstate(over="ignore"):
        rounded = float(str(np.dtype(dtype).type(value)))
    return rounded if math.isfinite(rounded) else value


def _reject_ambiguous_threshold(
    threshold: Any, source: Scores, statistics: ScoreStatistics
) -> None:
    """Against a wider NumPy scalar, NumPy widens the scores, and PyTorch narrows the scalar.

    They disagree on the scores that equal the threshold once it is rounded down. Between two stored
    thresholds, the range of the counts covers both results.
    """
    if not isinstance(threshold, np.floating | np.ndarray):
        return
    with np.errstate(over="ignore"):
        is_rounded_down = np.dtype(source.dtype).type(source.threshold) < threshold
    has_equal_score = any(
        stored == source.threshold and reaching > exceeding
        for counts in (statistics.negative, statistics.positive)
        for stored, reaching, exceeding in zip(
            counts.thresholds, counts.reaching, counts.exceeding, strict=True
        )
    )
    if is_rounded_down and has_equal_score:
        raise InputError(
            f"threshold is the {threshold.dtype} {threshold}, and some scores are the "
            f"{source.dtype} {source.threshold}. They reach it in {source.dtype} but not in "
            f"{threshold.dtype}. Convert threshold to {source.dtype}, here and where it is applied."
        )


def _certify_rows(
    rows: ScoreRows, threshold: float | None, selection: ScoreSelection | None, **terms: Any
) -> ScoreCertificate:
    spec = CertificateSpec.declare(build_space(None, rows.labels), **terms)
    dtype: Any = rows.scores.dtype.name
    rounded = None if threshold is None else _round_threshold(threshold, dtype)
    overall, groups = summarize_rows(rows, rounded)
    is_probability = overall.probabilities is not None
    source = Scores(1 if rows.positive else 0, is_probability, rounded, spec.by_class, dtype)
    _reject_ambiguous_threshold(threshold, source, overall)
    certificate = build_certificate(
        spec, overall, source, build_provenance(rows, selection), groups
    )
    assert isinstance(certificate, ScoreCertificate)
    return certificate
