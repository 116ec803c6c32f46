"""Each class's recall and precision, from proxy labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.report.charts import build_interval_chart
from riskcert.report.document import Cell, ReportOptions, Section, Table
from riskcert.report.measures import get_claimed_metric
from riskcert.report.text import FormattedInterval


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    if statement.evidence.source.kind != "proxy":
        return
    claimed = (get_claimed_metric(statement, name) for name in ("recall", "precision"))
    metrics: list[Any] = list(filter(None, claimed))
    if not metrics:
        return
    columns = [metric.get_intervals(statement.analyzer) for metric in metrics]
    shown, hidden = options.split_rows(
        np.lexsort((columns[0].lower, np.isnan(columns[0].estimate)))
    )
    rows: list[list[Cell]] = [
        [
            escape_control_characters(statement.labels[index]),
            *(FormattedInterval.from_interval(column.get_interval(index)) for column in columns),
        ]
        for index in shown
    ]
    table = Table(
        f"By class, lowest certified {metrics[0].name} first",
        ["Class", *(metric.title for metric in metrics)],
        rows,
        " ".join(metric.description for metric in metrics),
        hidden_row_count=len(hidden),
    )
    yield Section(table, build_interval_chart(table))
