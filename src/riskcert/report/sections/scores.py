"""The operating point, the ROC and precision-recall bands, and the reliability diagram."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from riskcert.certificate.schema.scores import CALIBRATION_BINS
from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.evidence.scores import ROC, count_reaching
from riskcert.metrics.scores import CALIBRATION, Curves, compute_curves
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import IntervalArray, divide_or_default
from riskcert.report.charts import BLUE, GREY, INK, ORANGE, TEXT_STYLE, style_axes
from riskcert.report.document import Cell, Chart, ReportOptions, Section, Table
from riskcert.report.measures import get_claimed_metric
from riskcert.report.text import NO_ESTIMATE, FormattedInterval

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_LISTED_RECALLS = (0.99, 0.95, 0.9, 0.8, 0.7, 0.5, 0.25)
_TITLES = {"recall": "Sensitivity", "specificity": "Specificity", "precision": "PPV"}
_BAND_STYLE: dict[str, Any] = {
    "color": BLUE,
    "alpha": 0.2,
    "linewidth": 0,
    "label": "Certified band",
}


def build_operating_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    source: Any = statement.evidence.source
    if source.kind not in ("scores", "threshold", "cutoff") or source.threshold is None:
        return
    rows: list[list[Cell]] = [["Answer if", f"confidence >= {source.threshold!r}"]]
    if source.kind != "cutoff":
        positive = escape_control_characters(statement.labels[source.positive])
        rows = [[f"Predict {positive} if", f"score >= {source.threshold!r}"]]
    if source.kind == "scores":
        note = "The guarantee covers every threshold, so this one may be changed after reading."
        ranges = (
            count_reaching(own, source.threshold) for own in statement.analyzer.evidence.classes
        )
        if any(own.minimum < own.maximum for own in ranges):
            note += (
                " Counts and estimates are interpolated between the stored thresholds. The limits "
                "allow for that. For exact counts, certify with this threshold."
            )
    else:
        rows += [["Certified", escape_control_characters(own)] for own in source.requirements]
        note = (
            "The guarantee is about this threshold alone. Delta was spent on the requirements, so "
            "any other number is limited only as far as they imply."
        )
    yield Section(Table("Operating point", ["Rule", "Condition"], rows, note))


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    if ROC.name in statement.allocation:
        curves = compute_curves(statement.analyzer)
        description = "The ROC and precision-recall curves of the sample, inside their bands."
        chart = Chart(description, 4.0, partial(_draw_curves, statement, curves))
        has_threshold = statement.analyzer.evidence.source.threshold is not None
        yield Section(
            _build_curve_table(curves), chart, in_terminal=options.full or not has_threshold
        )
    if get_claimed_metric(statement, CALIBRATION.name):
        rates, means = (
            CALIBRATION.get_intervals(statement.analyzer),
            statement.analyzer.compute_mean_scores(),
        )
        description = "The next table as bars, beside the diagonal of perfect calibration."
        chart = Chart(description, 3.4, partial(_draw_reliability, means, rates))
        sizes = statement.analyzer.count_calibration_bins()[1]
        yield Section(
            _build_reliability_table(sizes, means, rates), chart, in_terminal=options.full
        )


def _build_curve_table(curves: Curves) -> Table:
    """The highest of the curves' thresholds at which the sample reaches each of a few recalls."""
    counts = ((curves.recall.estimate >= recall).sum() for recall in _LISTED_RECALLS)
    indices = sorted({max(int(count) - 1, 0) for count in counts})
    columns = {title: own for name, title in _TITLES.items() if (own := getattr(curves, name))}
    rows: list[list[Cell]] = [
        [
            repr(float(str(curves.thresholds[index]))),
            *(FormattedInterval.from_interval(own.get_interval(index)) for own in columns.values()),
        ]
        for index in indices
    ]
    note = (
        "A score of at least the threshold predicts the positive class. The limits hold at every "
        "threshold at once, so it may be chosen after reading this."
    )
    return Table("ROC and precision-recall", ["Threshold", *columns], rows, note)


def _build_reliability_table(sizes: Floats, means: Floats, rates: IntervalArray) -> Table:
    rows: list[list[Cell]] = [
        [
            name,
            f"{sizes[index]:,.0f}",
            f"{means[index]:.3f}" if sizes[index] else NO_ESTIMATE,
            FormattedInterval.from_interval(rates.get_interval(index)),
        ]
        for index, name in enumerate(CALIBRATION_BINS)
    ]
    note = (
        "In a calibrated model, the share of positives in a bin equals its mean score. The mean "
        "scores are those of the sample."
    )
    return Table("Calibration", ["Scores", "Examples", "Mean score", "Share positive"], rows, note)


def _draw_curves(statement: Statement, curves: Curves, canvas: "FigureBase") -> None:
    _, recall, specificity, precision = curves
    (panels,) = canvas.subplots(1, 1 if precision is None else 2, squeeze=False)
    # Both rates fall with the threshold, so each corner of a limit holds until the next corner.
    lower_x, upper_x = 1 - specificity.lower, 1 - specificity.upper
    grid = np.unique(np.concatenate([lower_x, upper_x, [0.0, 1.0]]))
    floor = np.where(lower_x <= grid[:, None], recall.lower, 0.0).max(axis=1)
    ceiling = np.where(upper_x > grid[:, None], recall.upper, 1.0).min(axis=1)
    panels[0].fill_between(grid, floor, ceiling, step="post", **_BAND_STYLE)
    panels[0].plot([0, 1], [0, 1], color=GREY, linewidth=1, label="Chance")
    points = np.append(1 - specificity.estimate, 0.0), np.append(recall.estimate, 0.0)
    _draw_curve(panels[0], *points, "1 - specificity", "Sensitivity")
    if precision is not None:
        grid = np.linspace(0.002, 1, 500)
        max_rate = np.where(recall.lower > grid[:, None], lower_x, 1.0).min(axis=1)
        min_rate = np.where(recall.upper < grid[:, None], upper_x, 0.0).max(axis=1)
        corners = zip(statement.analyzer.prevalence[0], (max_rate, min_rate), strict=True)
        limits = (
            divide_or_default(p * grid, p * grid + (1 - p) * rate, 0.0) for p, rate in corners
        )
        panels[1].fill_between(grid, *limits, **_BAND_STYLE)
        _draw_curve(panels[1], recall.estimate, precision.estimate, "Sensitivity", "PPV")
    source = statement.analyzer.evidence.source
    if source.threshold is not None:
        names = list(_TITLES)[: len(panels) + 1]
        found, rejected, *others = (
            statement.get_interval(n, statement.labels[source.positive]) for n in names
        )
        for axes, ends in zip(
            panels, [(rejected.complement(), found), *((found, y) for y in others)], strict=True
        ):
            _draw_operating_point(axes, *np.array(ends, dtype=float))
    panels[0].legend(frameon=False, fontsize=9, loc="lower right")


def _draw_curve(axes: "Axes", x: Floats, y: Floats, x_label: str, y_label: str) -> None:
    axes.plot(x, y, color=INK, linewidth=1.2, label="Sample")
    _label_unit_square(axes, x_label, y_label)


def _draw_operating_point(axes: "Axes", x: Floats, y: Floats) -> None:
    """`x` and `y` are a lower limit, an estimate and an upper limit."""
    axes.plot(x[[0, 2, 2, 0, 0]], y[[0, 0, 2, 2, 0]], color=ORANGE, linewidth=1)
    axes.plot(x[1], y[1], "o", color=ORANGE, markersize=4, label="Operating point and its limits")


def _draw_reliability(means: Floats, rates: IntervalArray, canvas: "FigureBase") -> None:
    axes = canvas.subplots()
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=1, label="Perfect calibration")
    axes.vlines(means, rates.lower, rates.upper, color=BLUE, alpha=0.5, linewidth=6, label="Limits")
    axes.plot(means, rates.estimate, "o", color=INK, markersize=3.5, label="Sample")
    _label_unit_square(axes, "Mean score in the bin", "Share positive")
    axes.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))


def _label_unit_square(axes: "Axes", x_label: str, y_label: str) -> None:
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), aspect="equal")
    axes.set_xlabel(x_label, **TEXT_STYLE)
    axes.set_ylabel(y_label, **TEXT_STYLE)
    style_axes(axes, "both")
