"""Choosing a threshold, or a confidence cut-off, with a guarantee on the same rows."""

import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from riskcert.api.certificates import Certificate, build_certificate
from riskcert.api.scores import build_provenance
from riskcert.certificate.schema.scores import CUTOFF_OUTCOMES, SelectedCutoff, SelectedThreshold
from riskcert.certificate.schema.wording import format_confidence
from riskcert.error_types import Types, build_space
from riskcert.error_types.labels import Label
from riskcert.errors import InputError, escape_control_characters, format_value
from riskcert.evidence.spec import CertificateSpec
from riskcert.evidence.thresholds import Selected
from riskcert.gate.thresholds import choose_threshold
from riskcert.gate.verdict import Finding, format_conditions
from riskcert.numerics.rounding import format_lower
from riskcert.tables.scores import ScoreRows, ScoreSelection, read_confidences, read_scores

_RETRY_ADVICE = (
    "Relaxing a requirement and trying again on these rows is not valid. Use new rows, or fix "
    "every attempt in advance and count them in candidates."
)
_SUMMARY_METRICS = ("recall", "specificity", "precision", "npv")


@dataclass(frozen=True, eq=False)
class ThresholdSelection:
    """True if a threshold is certified: with probability 1 - delta, every requirement holds there.

    Attributes:
        threshold: A score of at least this predicts positive, or is answered. None if no threshold
            is certified.
        certificate: The statement, to query, report, save and verify. None without a threshold.
        findings: Each requirement at `closest_threshold`. After a failure they are no guarantee:
            they say about which levels these rows would have certified.
        closest_threshold: `threshold`, or else the one that came closest.
    """

    threshold: float | None
    certificate: Certificate | None = field(repr=False)
    findings: tuple[Finding, ...] = field(repr=False)
    closest_threshold: float
    delta: float

    def __bool__(self) -> bool:
        return self.threshold is not None

    def to_dict(self) -> dict[str, Any]:
        """The certificate's results and the findings, as `--json` prints them."""
        results = {"delta": self.delta} if self.certificate is None else self.certificate.to_dict()
        return results | {
            "passed": bool(self),
            "threshold": self.threshold,
            "closest_threshold": self.closest_threshold,
            "requirements": [finding.to_dict() for finding in self.findings],
        }

    def __str__(self) -> str:
        confidence = f"with {format_confidence(self.delta)} confidence"
        if self.certificate is not None:
            summary = (
                f"PASS: at threshold {self.threshold!r}, every requirement holds {confidence}."
            )
            return "\n".join([*map(str, self.findings), summary, "", *self._format_details()])
        lines = [f"FAIL: no threshold is certified {confidence}."]
        lines.append(f"The closest is {self.closest_threshold!r}:")
        for finding in self.findings:
            seen = "nothing seen" if finding.estimate is None else f"seen {finding.estimate:.4g}"
            reach = "met" if finding.outcome == "certified" else f"{finding.format_bound()} here"
            lines.append(f"  {escape_control_characters(finding.requirement)}: {reach} ({seen})")
        return "\n".join([*lines, "", textwrap.fill(_RETRY_ADVICE, 80)])

    def _format_details(self) -> list[str]:
        """What else the sample shows at the threshold, and the assumptions."""
        assert self.certificate is not None
        certificate, positive = self.certificate, self.certificate.provenance.positive
        if positive is None:
            answered = certificate.get_interval("answered")
            share = format_lower(answered.lower)
            summary = f"The share answered is at least {share} (seen {answered.estimate:.4g})."
        else:
            names = [name for name in _SUMMARY_METRICS if name in certificate.metrics]
            estimates = {name: certificate.get_interval(name, positive).estimate for name in names}
            seen = ", ".join(
                f"{name} {value:.4g}" for name, value in estimates.items() if value is not None
            )
            summary = f"Seen for class {format_value(positive)}: {seen}."
        return [
            textwrap.fill(summary, 80),
            *format_conditions(certificate, certificate.assumptions),
        ]


def select_threshold(
    y_true: Any,
    y_score: Any,
    requirements: str | Iterable[str],
    *,
    positive: Label | None = None,
    delta: float = 0.05,
    maximize: str | None = None,
    minimize: str | None = None,
    labels: Iterable[Any] | None = None,
    costs: Any = None,
    groups: Any = None,
    units: Any = None,
    by_class: bool = False,
    candidates: int = 1,
) -> ThresholdSelection:
    """The best threshold at which `requirements` are certified. The same rows choose and certify.

    Args:
        y_true: The true classes, of which there are two.
        y_score: Scores on any scale, higher for the positive class.
        requirements: Such as `"recall >= 0.9"` or `["precision@* >= 0.8", "cost <= 0.2"]`, on
            recall, specificity, precision, npv, f1, selection_rate, error, accuracy or cost. Fix
            them before seeing the results. A metric without a class is about the positive one.
        positive: The class that a high score predicts. Not needed for 0/1, -1/1 or booleans.
        delta: The probability of returning a threshold at which any requirement fails.
        maximize: The metric that picks among the thresholds that pass. By default the cost is
            minimised if `costs` are given, and otherwise what the requirements trade away is
            maximised.
        minimize: The same, for the cost or the error.
        labels: Both classes, in the order of the costs' rows.
        costs: The costs behind `cost`, or several by name.
        groups: Each example's group, for requirements such as `recall@* >= 0.9`.
        units: Each row's patient or customer. Every unit weighs the same.
        by_class: The test set was drawn class by class, so only recall and specificity are valid.
        candidates: How many models or sets of requirements were tried on these examples.
    """
    rows = read_scores(y_true, y_score, labels, positive, groups, units)
    terms = {"costs": costs, "delta": delta, "by_class": by_class, "candidates": candidates}
    return select_from_rows(rows, None, requirements, maximize, minimize, **terms)


def select_cutoff(
    y_true: Any,
    y_pred: Any,
    requirements: str | Iterable[str],
    *,
    confidence: Any = None,
    delta: float = 0.05,
    labels: Iterable[Any] | None = None,
    groups: Any = None,
    units: Any = None,
    candidates: int = 1,
) -> ThresholdSelection:
    """The lowest confidence at which a model may answer, for any number of classes.

    The certificate also bounds `answered`, the share of cases that reach the cut-off.

    Args:
        y_true: The true classes.
        y_pred: The predicted classes, or one column of probabilities for each class.
        requirements: Such as `"error <= 0.02"`, on error or accuracy among the answered cases, or
            on answered.
        confidence: Each prediction's confidence, on any scale. By default, its largest probability.

    The other arguments are those of `select_threshold`.
    """
    rows = read_confidences(y_true, y_pred, confidence, labels, groups, units)
    return select_from_rows(
        rows, None, requirements, None, None, delta=delta, candidates=candidates
    )


def select_from_rows(
    rows: ScoreRows,
    selection: ScoreSelection | None,
    requirements: str | Iterable[str],
    maximize: str | None,
    minimize: str | None,
    **terms: Any,
) -> ThresholdSelection:
    """`terms` are the arguments of `CertificateSpec.declare`. Rows without labels get a cut-off."""
    design = 0.0, (), rows.units is not None, len(rows.group_names)
    source: Selected
    if rows.labels:
        spec = CertificateSpec.declare(build_space(None, rows.labels), **terms)
        source = SelectedThreshold(*design, 1 if rows.positive else 0, spec.by_class)
    else:
        if terms.get("costs") or terms.get("by_class"):
            raise InputError("A confidence cut-off takes neither costs nor --by-class.")
        spec = CertificateSpec.declare(Types(CUTOFF_OUTCOMES), **terms)
        source = SelectedCutoff(*design)
    if spec.by_class and source.has_units:
        raise InputError("by_class needs a held-out test set with one row per example.")
    source, findings = choose_threshold(spec, source, rows, requirements, maximize, minimize)
    threshold = source.threshold
    if any(finding.outcome != "certified" for finding in findings):
        return ThresholdSelection(None, None, findings, threshold, spec.delta)
    groups = {name: part.count_patterns(threshold, name) for name, part in rows.split_groups()}
    provenance = build_provenance(rows, selection)
    certificate = build_certificate(
        spec, rows.count_patterns(threshold), source, provenance, groups
    )
    # The claims are lazy. Building them tests the very threshold that is returned.
    parts: list[Any] = [certificate, *certificate.groups.values()]
    for part in parts:
        _ = part.claims
    return ThresholdSelection(threshold, certificate, findings, threshold, spec.delta)
