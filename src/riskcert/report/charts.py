"""What the charts share. They draw on a figure that is passed in, and import no Matplotlib."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from riskcert.report.document import Chart, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

WIDTH_INCHES = 9.0
BLUE, ORANGE, INK, GREY = "#2563a8", "#c25a10", "#1c2430", "#d5dae1"
TEXT_STYLE: dict[str, Any] = {"parse_math": False, "usetex": False, "fontsize": 9}
"""Keyword arguments for any text, so that a label is read as neither mathtext nor TeX."""

_MAX_ROWS = 40
_MAX_PANELS = 4


def build_interval_chart(table: Table) -> Chart:
    """A panel for each of the first interval columns, with a bar and a dot for each row."""
    rows = table.rows[: len(table.rows) - table.has_summary_row][:_MAX_ROWS]
    names = [table.get_row_name(row) for row in rows]
    description = "The next table as bars between the limits, with a dot at each estimate."
    return Chart(description, 0.75 + 0.22 * len(names), partial(_draw_intervals, table, names))


def style_axes(axes: "Axes", grid_axis: Any) -> None:
    """The report's style, with grid lines along `grid_axis`: "x", "y" or "both"."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.grid(axis=grid_axis, color=GREY, linewidth=0.6)
    axes.set_axisbelow(True)
    axes.tick_params(length=0, labelsize=9)
    axes.ticklabel_format(axis=grid_axis, useOffset=False)


def truncate_text(text: str, max_length: int = 24) -> str:
    """Both ends are kept, because long names often differ only at one of them."""
    half = max_length // 2
    return text if len(text) <= max_length else f"{text[:half]}…{text[1 - half :]}"


def _draw_intervals(table: Table, names: Sequence[str], canvas: "FigureBase") -> None:
    columns, positions = table.interval_columns[:_MAX_PANELS], np.arange(len(names))
    grid = canvas.add_gridspec(1, len(columns), wspace=0.06)
    (panels,) = grid.subplots(sharey=True, squeeze=False)
    for axes, column in zip(panels, columns, strict=True):
        numbers = table.get_intervals(column)[: len(names)]
        lower, estimate, upper = np.array([number.interval for number in numbers], dtype=float).T
        axes.hlines(positions, lower, upper, color=BLUE, alpha=0.5, linewidth=6)
        axes.plot(estimate, positions, "o", color=INK, markersize=3.5)
        axes.set_title(truncate_text(table.headers[column]), **TEXT_STYLE)
        axes.locator_params("x", nbins=3 if len(columns) > 2 else 6, steps=[1, 2, 2.5, 4, 5, 10])
        style_axes(axes, "x")
    panels[0].set_yticks(positions, map(truncate_text, names), **TEXT_STYLE)
    panels[0].set_ylim(len(names) - 0.4, -0.6)
