"""A report's charts as one Matplotlib figure, which is not registered with pyplot."""

import io
import textwrap

from matplotlib.figure import Figure

from riskcert.certificate.statement import Statement
from riskcert.report.charts import TEXT_STYLE, WIDTH_INCHES, build_interval_chart
from riskcert.report.content import build_report
from riskcert.report.document import ReportOptions, Table


class _NotebookFigure(Figure):
    """A notebook displays a plain Figure only once pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def build_figure(certificate: Statement) -> Figure:
    """Every chart of the report, stacked vertically. Without any, one of the first table."""
    sections = build_report(certificate, ReportOptions("notebook")).sections
    charts = [(section.table.title, section.chart) for section in sections if section.chart]
    if not charts and isinstance(table := sections[0].table, Table):
        charts = [(table.title, build_interval_chart(table))]
    heights = [chart.height + 0.4 for _, chart in charts]
    figure = _NotebookFigure(figsize=(WIDTH_INCHES, sum(heights) + 0.5), layout="constrained")
    figure.suptitle(textwrap.fill(certificate.guarantee, 130), **TEXT_STYLE)
    subfigures = figure.subfigures(len(charts), squeeze=False, height_ratios=heights)
    for subfigure, (title, chart) in zip(subfigures.flat, charts, strict=True):
        subfigure.suptitle(title, **TEXT_STYLE | {"fontsize": 11, "fontweight": "bold"})
        chart.draw(subfigure)
    return figure
