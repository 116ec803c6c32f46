"""The metrics that describe the whole model."""

from collections.abc import Iterator

from riskcert.certificate.statement import Statement
from riskcert.report.document import ReportOptions, Section, Table
from riskcert.report.measures import list_overall_measures


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    if measures := list_overall_measures(statement, options.later_costs):
        titles = {measure.name for measure in measures}
        metrics = statement.metrics.values()
        note = " ".join(
            own.description for own in metrics if own.title in titles and own.description
        )
        yield Section(Table.from_measures("Overall", measures, note), headlines=measures)
