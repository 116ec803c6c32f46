"""The positive class, and the metrics of each class."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.metrics.base import IndexedMetric
from riskcert.numerics.arrays import Integers
from riskcert.numerics.interval import Interval, IntervalArray
from riskcert.report.charts import build_interval_chart
from riskcert.report.document import Cell, ReportOptions, Section, Table
from riskcert.report.measures import find_positive_index, list_class_metrics, list_positive_measures
from riskcert.report.text import FormattedInterval, format_count

_DEFINITIONS = {
    "Sensitivity": "Sensitivity (recall): the share of positives that are found.",
    "Specificity": "Specificity: the share of negatives that are predicted negative.",
    "PPV": "PPV (precision): the share of positive predictions that are right.",
    "NPV": "NPV: the share of negative predictions that are right.",
}


def build_positive_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    index = find_positive_index(statement)
    if index is not None and (measures := list_positive_measures(statement, index)):
        title = f"Positive class: {escape_control_characters(statement.labels[index])}"
        note = " ".join(_DEFINITIONS[measure.name] for measure in measures)
        table = Table.from_measures(title, measures, note)
        yield Section(table, build_interval_chart(table), headlines=measures)


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    metrics = list_class_metrics(statement, with_optional=options.full)
    is_binary_test = len(statement.labels) == 2 and find_positive_index(statement) is not None
    if is_binary_test:  # The negative class's "specificity" would be the test's sensitivity.
        metrics = [metric for metric in metrics if metric.name not in ("specificity", "npv")]
    if metrics:
        table = _build_table(statement, metrics, options)
        yield Section(
            table,
            None if is_binary_test else build_interval_chart(table),
            build_full_table=lambda: _build_table(statement, metrics, replace(options, full=True)),
        )


def _build_table(
    statement: Statement, metrics: list[IndexedMetric], options: ReportOptions
) -> Table:
    """The positive class and then the worst come first. A summary row covers those left out."""
    analyzer, positive_index = statement.analyzer, find_positive_index(statement)
    columns = [metric.get_intervals(analyzer) for metric in metrics]
    lower, estimate = columns[0].lower, columns[0].estimate
    is_negative = np.arange(len(lower)) != positive_index
    # A class with no examples is the least certain, but the others say more about the model.
    shown, hidden = options.split_rows(
        np.lexsort((estimate, lower, np.isnan(estimate), is_negative))
    )
    rows: list[list[Cell]] = [
        [
            escape_control_characters(statement.labels[index]),
            format_count(analyzer.class_sizes[index]),
            *(FormattedInterval.from_interval(column.get_interval(index)) for column in columns),
        ]
        for index in shown
    ]
    if len(hidden):
        envelopes = (_format_envelope(column, hidden) for column in columns)
        rows.append([f"each of {len(hidden):,} more", "", *envelopes])
    key = metrics[0].title if metrics[0].title.isupper() else metrics[0].title.lower()
    return Table(
        "By class" + f", lowest certified {key} first" * (positive_index is None),
        ["Class", analyzer.count_noun, *(metric.title for metric in metrics)],
        rows,
        " ".join(metric.description for metric in metrics),
        hidden_row_count=len(hidden),
        has_summary_row=len(hidden) > 0,
    )


def _format_envelope(intervals: IntervalArray, indices: Integers) -> FormattedInterval:
    lower, upper = intervals.lower[indices].min(), intervals.upper[indices].max()
    envelope = Interval.of(lower, None, upper, intervals.claim)
    return FormattedInterval.from_interval(envelope)._replace(estimate="")
