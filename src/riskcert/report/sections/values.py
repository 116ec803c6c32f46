"""The quantiles of a bounded value."""

from collections.abc import Iterator

from riskcert.certificate.schema.means import LISTED_QUANTILE_LEVELS
from riskcert.certificate.statement import Statement
from riskcert.report.charts import build_interval_chart
from riskcert.report.document import Cell, ReportOptions, Section, Table
from riskcert.report.measures import get_claimed_metric
from riskcert.report.text import FormattedInterval


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    if statement.kind != "values" or not get_claimed_metric(statement, "quantile"):
        return
    if statement.analyzer.is_binary:  # The mean then says all that the quantiles do.
        return
    rows: list[list[Cell]] = [
        [f"{level:.0%}", FormattedInterval.from_interval(statement.get_interval("quantile", level))]
        for level in LISTED_QUANTILE_LEVELS
    ]
    noun = statement.evidence.source.observations
    note = f"The 90% quantile is the least value that 90% of {noun} do not exceed."
    table = Table("Quantiles", ["Quantile", ""], rows, note)
    yield Section(table, build_interval_chart(table))
