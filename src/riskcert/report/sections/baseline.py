"""The best constant predictor, which a useful model must beat."""

from collections.abc import Iterator

import numpy as np

from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.evidence.families import BALL, MARGINS, RATES
from riskcert.evidence.spec import DEFAULT_COSTS
from riskcert.metrics.costs import RISK
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval
from riskcert.numerics.rounding import EPS
from riskcert.report.document import Cell, ReportOptions, Section, Table
from riskcert.report.measures import find_positive_index, get_claimed_metric, get_confusion_counts
from riskcert.report.sections.costs import build_losses
from riskcert.report.text import FormattedInterval

_MAX_PRICED_CLASS_COUNT = 100
_NOTE = (
    "The baseline ignores its input and always predicts the class that does best on the sample. "
    "Where the model minus the baseline is at most a negative number, the model is better."
)


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    if get_confusion_counts(statement) is None or len(statement.labels) < 2:
        return
    if options.is_terminal and not options.full and find_positive_index(statement) is None:
        return
    rows: list[list[Cell]] = []
    for title, index, baseline, difference in _compare_with_constants(statement, options):
        label = escape_control_characters(statement.labels[index])
        rows.append([title, label, *map(FormattedInterval.from_interval, (baseline, difference))])
    if rows:
        headers = ["", "Predicts", "Baseline", "Model minus baseline"]
        yield Section(Table("Best constant predictor", headers, rows, _NOTE, name_count=2))


def _compare_with_constants(
    statement: Statement, options: ReportOptions
) -> Iterator[tuple[str, int, Interval, Interval]]:
    """For each loss: its title, the best class, that class's loss, and the model's minus that."""
    analyzer = statement.analyzer
    covers_any_loss = analyzer.cells or {RATES.name, BALL.name} & set(statement.allocation)
    is_small = len(statement.labels) <= _MAX_PRICED_CLASS_COUNT
    if is_small and covers_any_loss and get_claimed_metric(statement, RISK.name):
        yield "Error", *_compare_loss(statement, analyzer.zero_one_loss)
        for name, loss in build_losses(statement, options.later_costs).items():
            suffix = "" if name == DEFAULT_COSTS else f" ({escape_control_characters(name)})"
            yield f"Cost{suffix}", *_compare_loss(statement, loss)
    elif MARGINS.name in statement.allocation and get_claimed_metric(statement, "error"):
        class_shares = analyzer.get_intervals(MARGINS).select(0)
        index = int(class_shares.estimate.argmax())
        baseline = class_shares.get_interval(index).complement()
        yield "Error", index, baseline, statement.get_interval("error").subtract(baseline)


def _compare_loss(statement: Statement, loss: Floats) -> tuple[int, Interval, Interval]:
    """A constant predictor's loss is a cost matrix too, so the guarantee on any costs covers it."""
    analyzer = statement.analyzer
    constant_losses = [np.broadcast_to(column[:, None], loss.shape) for column in loss.T]
    index = int(np.argmin(list(map(analyzer.estimate_loss, constant_losses))))
    baseline = analyzer.get_loss_interval(constant_losses[index].copy())
    difference = analyzer.get_loss_interval(loss - constant_losses[index])
    slack = 4 * EPS * float(abs(loss).max())  # The subtraction of the two losses is rounded.
    lower, estimate, upper = difference
    return index, baseline, Interval.of(lower - slack, estimate, upper + slack, *difference.claims)
