"""Named error types, and bands of regression error with their exceedances and quantiles."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from riskcert.certificate.schema.counts import format_edge
from riskcert.certificate.statement import Statement
from riskcert.error_types import Bands
from riskcert.errors import escape_control_characters
from riskcert.evidence.families import RATES
from riskcert.metrics.bands import EXCEEDANCE, QUANTILE_LEVELS
from riskcert.metrics.rates import RATE
from riskcert.numerics.rounding import format_upper
from riskcert.report.charts import build_interval_chart
from riskcert.report.document import Cell, Measure, ReportOptions, Section, Table
from riskcert.report.measures import get_claimed_metric, select_evenly
from riskcert.report.text import FormattedInterval, format_count


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    for metric, build_table in ((RATE, _build_rate_table), (EXCEEDANCE, _build_exceedance_table)):
        if get_claimed_metric(statement, metric.name):
            table = build_table(statement, options)
            build_full_table = partial(build_table, statement, replace(options, full=True))
            yield Section(table, build_interval_chart(table), build_full_table=build_full_table)
    if statement.kind == "bands" and get_claimed_metric(statement, "quantile"):
        yield _build_quantile_section(statement)


def _build_rate_table(statement: Statement, options: ReportOptions) -> Table:
    """The types in their own order. If there are too many, the most frequent."""
    analyzer, names = statement.analyzer, statement.spec.space.names
    counts, intervals = analyzer.count_family(RATES).hits, RATE.get_intervals(analyzer)
    shown, hidden = options.split_rows(np.argsort(-counts, kind="stable"))
    rows: list[list[Cell]] = [
        [
            escape_control_characters(names[index]),
            format_count(counts[index]),
            FormattedInterval.from_interval(intervals.get_interval(index)),
        ]
        for index in sorted(shown)
    ]
    title, noun, note = "Probability of each type", "Type", ""
    if statement.kind == "bands":
        title, noun = f"Probability of each band of {_get_bands(statement).measure} error", "Band"
    if len(hidden):
        upper = format_upper(intervals.upper[hidden].max())
        note = f"None of the other {len(hidden):,} is above {upper}."
    return Table(title, [noun, analyzer.count_noun, ""], rows, note, hidden_row_count=len(hidden))


def _build_exceedance_table(statement: Statement, options: ReportOptions) -> Table:
    bands, intervals = _get_bands(statement), EXCEEDANCE.get_intervals(statement.analyzer)
    rows: list[list[Cell]] = [
        [
            f"over {format_edge(bands.edges[index])}",
            FormattedInterval.from_interval(intervals.get_interval(index)),
        ]
        for index in select_evenly(len(bands.edges), options.max_rows)
    ]
    headers, hidden_count = (
        [f"{bands.measure.capitalize()} error", ""],
        len(bands.edges) - len(rows),
    )
    return Table("Probability of exceeding each edge", headers, rows, hidden_row_count=hidden_count)


def _build_quantile_section(statement: Statement) -> Section:
    rows: list[list[Cell]] = []
    headlines = []
    for level in QUANTILE_LEVELS:
        interval = statement.get_interval("quantile", level)
        # The ends are the user's own band edges, so there is nothing to round.
        ends = (interval.lower, interval.upper)
        lower, upper = (format_edge(end) if math.isfinite(end) else "no limit" for end in ends)
        rows.append([f"{level:.0%}", FormattedInterval(interval, "", lower, upper)])
        headlines.append(Measure(f"{level:.0%} error quantile", interval, True))
    title = f"Quantiles of the {_get_bands(statement).measure} error"
    note = "The 90% quantile is the value that 90% of errors do not exceed."
    return Section(Table(title, ["Quantile", ""], rows, note), headlines=headlines)


def _get_bands(statement: Statement) -> Bands:
    return cast(Bands, statement.spec.space)
