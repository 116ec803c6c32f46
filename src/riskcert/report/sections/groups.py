"""Each group's main metrics, and the gaps between the groups."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from riskcert.bounds.gaps import bound_gap
from riskcert.certificate.schema.counts import format_edge
from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.metrics.bands import EXCEEDANCE
from riskcert.metrics.costs import RISK
from riskcert.metrics.rates import RATE
from riskcert.report import measures
from riskcert.report.charts import build_interval_chart
from riskcert.report.document import Cell, Measure, ReportOptions, Section, Table
from riskcert.report.text import FormattedInterval

_SECONDARY_METRICS = ("accuracy", "macro_f1", "kappa", "mcc")


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    """The groups with the least favourable limits come first."""
    names, groups = list(statement.groups), list(statement.groups.values())
    positive_index = measures.find_positive_index(statement)
    measures_by_group = (_list_measures(group, positive_index, options) for group in groups)
    columns = list(zip(*measures_by_group, strict=True))
    if not columns:
        return
    scores = [-interval.upper if is_loss else interval.lower for _, interval, is_loss in columns[0]]
    row_options = replace(options, full=options.full or options.medium == "page")
    shown, hidden = row_options.split_rows(np.argsort(scores, kind="stable"))
    rows: list[list[Cell]] = [
        [
            escape_control_characters(names[index]),
            f"{groups[index].m:,}",
            *(FormattedInterval.from_interval(column[index].interval) for column in columns),
        ]
        for index in shown
    ]
    note = f"Of {len(names):,} groups, these have the least favourable limits. " * bool(len(hidden))
    if len(names) > 1:
        gaps = (bound_gap([measure.interval for measure in column]) for column in columns)
        rows.append(["Largest gap", "", *map(FormattedInterval.from_interval, gaps)])
        note += (
            "A gap is the highest group's value minus the lowest's. Where it may be 0, the groups "
            "are not shown to differ."
        )
    noun = statement.evidence.source.observations.capitalize()
    headers = ["Group", noun, *(column[0].name for column in columns)]
    table = Table("By group", headers, rows, note, 1, len(hidden), has_summary_row=len(names) > 1)
    yield Section(table, build_interval_chart(table))


def _list_measures(group: Statement, positive: int | None, options: ReportOptions) -> list[Measure]:
    max_count = None if options.full else 4 if options.is_terminal else 6
    later_costs = options.later_costs if RISK.name in group.metrics else None
    overall = measures.list_overall_measures(group, later_costs, _SECONDARY_METRICS)
    if positive is not None and (selected := measures.list_positive_measures(group, positive)):
        return [*selected, *overall]
    selected = [*overall, *_list_member_measures(group, max_count)]
    return selected or measures.list_overall_measures(group, None)


def _list_member_measures(group: Statement, max_count: int | None) -> Iterator[Measure]:
    """The first metric of each class, and the exceedances or else the rates of the types."""
    if max_count is None or len(group.labels) <= max_count:
        for metric in measures.list_class_metrics(group)[:1]:
            for label in group.labels:
                title = f"{metric.title} of {escape_control_characters(label)}"
                yield Measure(title, group.get_interval(metric.name, label), False)
    if measures.get_claimed_metric(group, EXCEEDANCE.name):
        edges = EXCEEDANCE.get_index(group.spec).labels
        for index in measures.select_evenly(len(edges), max_count):
            interval = EXCEEDANCE.get_intervals(group.analyzer).get_interval(index)
            yield Measure(f"Error over {format_edge(float(edges[index]))}", interval, True)
    elif measures.get_claimed_metric(group, RATE.name):
        for name in group.spec.space.names[:max_count]:
            title = f"Rate of {escape_control_characters(name)}"
            yield Measure(title, group.get_interval(RATE.name, name), True)
