"""The differences between compared models, overall and within each group."""

from collections.abc import Iterator, Sequence

import numpy as np

from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.evidence.paired import PairedAnalyzer
from riskcert.metrics.differences import METRICS, Difference
from riskcert.report.charts import build_interval_chart
from riskcert.report.document import Cell, Measure, ReportOptions, Section, Table
from riskcert.report.text import FormattedInterval

_MAX_HEADLINES = 3


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    metrics = [metric for metric in METRICS if metric.name in statement.metrics]
    for metric in metrics:
        measures = _list_measures(statement.analyzer, metric)
        is_loss = measures[0].is_loss
        note = f"{'Below' if is_loss else 'Above'} 0, the first model is better. "
        note += _format_superiorities(statement.analyzer, metric, options)
        table = _build_table(metric.title, [], [([], own) for own in measures], note, options)
        headlines = [own._replace(name=f"{metric.title}: {own.name}") for own in measures]
        is_short = len(measures) <= _MAX_HEADLINES
        yield Section(table, build_interval_chart(table), headlines=headlines * is_short)
    for metric in metrics if statement.groups else ():
        rows = [
            ([escape_control_characters(name), f"{group.m:,}"], measure)
            for name, group in statement.groups.items()
            for measure in _list_measures(group.analyzer, metric)
        ]
        headers = ["Group", statement.evidence.source.observations.capitalize()]
        table = _build_table(f"{metric.title} by group", headers, rows, "", options)
        yield Section(table, build_interval_chart(table))


def _list_measures(analyzer: PairedAnalyzer, metric: Difference) -> list[Measure]:
    name, models = metric.compared_metric, analyzer.space.record.models
    return [
        Measure(
            escape_control_characters(
                f"{models[member.first]} - {models[member.second]}{_format_class(member.label)}"
            ),
            analyzer.get_difference(name, member),
            analyzer.space.is_loss(name),
        )
        for member in analyzer.member_indices[name]
    ]


def _build_table(
    title: str,
    group_headers: Sequence[str],
    entries: Sequence[tuple[Sequence[str], Measure]],
    note: str,
    options: ReportOptions,
) -> Table:
    """An entry is a group's name and size, if any, and a difference. The clearest are shown."""
    distances = [max(own.interval.lower, -own.interval.upper) for _, own in entries]
    shown, hidden = options.split_rows(np.argsort(np.negative(distances), kind="stable"))
    rows: list[list[Cell]] = [
        [*group[:1], own.name, *group[1:], FormattedInterval.from_interval(own.interval)]
        for group, own in (entries[index] for index in sorted(shown))
    ]
    headers = [*group_headers[:1], "Models", *group_headers[1:], ""]
    return Table(title, headers, rows, note, 1 + bool(group_headers), len(hidden))


def _format_superiorities(
    analyzer: PairedAnalyzer, metric: Difference, options: ReportOptions
) -> str:
    worse_models: dict[tuple[str, str], list[str]] = {}
    for better, worse, name, label in analyzer.list_superiorities():
        if name == metric.compared_metric:
            worse_models.setdefault((better, _format_class(label)), []).append(worse)
    sentences = [
        f"{better} is better than {', '.join(worse)}{suffix}."
        for (better, suffix), worse in worse_models.items()
    ]
    shown, hidden = options.split_rows(np.arange(len(sentences)))
    sentences = sentences[: len(shown)] + [f"{len(hidden):,} more are shown."] * bool(len(hidden))
    subject = "Neither" if len(analyzer.space.models) == 2 else "No model"
    return escape_control_characters(" ".join(sentences) or f"{subject} is shown to be better.")


def _format_class(label: object) -> str:
    return "" if label is None else f" on {label}"
