"""Reports as HTML that needs no network and no script."""

import base64
import io
import math
import warnings
from functools import cache
from typing import Any

import jinja2

from riskcert.certificate.statement import Statement
from riskcert.gate.verdict import Verdict
from riskcert.report.charts import WIDTH_INCHES
from riskcert.report.content import build_report, build_verdict_report
from riskcert.report.document import Chart, LaterCosts, Matrix, Report, ReportOptions, Table
from riskcert.report.text import FormattedInterval

_MAX_HEADLINE_COUNT = 4
_MAX_INTERVAL_COLUMNS = 4
# Text stays text, so the browser finds a font for any script. The salt makes the page repeatable.
_SVG_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "riskcert",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
}


def page(certificate: Statement, *, later_costs: LaterCosts = None) -> str:
    """One self-contained page. `later_costs` are priced beside the declared ones, by name."""
    return render_report(build_report(certificate, ReportOptions("page", later_costs)))


def render_fragment(certificate: Statement) -> str:
    """The page for a notebook, with scoped styles and without the long lists."""
    return render_report(build_report(certificate, ReportOptions("notebook")), is_page=False)


def render_verdict(verdict: Verdict) -> str:
    """One self-contained page with the requirements, their outcomes and the assumptions."""
    return render_report(build_verdict_report(verdict, ReportOptions("page")))


def render_report(report: Report, *, is_page: bool = True) -> str:
    """A self-contained page or, without `is_page`, a fragment."""
    headlines = [
        (name, FormattedInterval.from_interval(interval), is_loss)
        for section in report.sections
        for name, interval, is_loss in section.headlines
        if math.isfinite(interval.upper if is_loss else interval.lower)
    ]
    template = _load_templates().get_template("page.html" if is_page else "report.html")
    return template.render(
        report=report, headlines=headlines[:_MAX_HEADLINE_COUNT], is_page=is_page
    )


def _split_table(table: Table) -> list[Table]:
    """A wide table as several that fit a printed page. Counts stay with the first."""
    start = next(iter(table.interval_columns), table.name_count) + _MAX_INTERVAL_COLUMNS
    starts = [table.name_count, *range(start, len(table.headers), _MAX_INTERVAL_COLUMNS)]
    ends = [*starts[1:], len(table.headers)]
    return [table.select_columns(range(*limits)) for limits in zip(starts, ends, strict=True)]


def _render_image(chart: Chart) -> str:
    """A chart as a data URL. An image's styles cannot leak into the page, nor its text run."""
    from matplotlib import style
    from matplotlib.figure import Figure

    buffer = io.BytesIO()
    with style.context(["default", _SVG_STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = Figure(figsize=(WIDTH_INCHES, chart.height), layout="constrained")
        chart.draw(figure)
        figure.savefig(buffer, format="svg", metadata={"Date": None, "Creator": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _is_matrix(value: Any) -> bool:
    return isinstance(value, Matrix)


@cache
def _load_templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("riskcert.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"split_table": _split_table, "render_image": _render_image}
    templates.tests["matrix"] = _is_matrix
    return templates
