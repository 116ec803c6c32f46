"""The costs behind a page, and how the certified cost responds to one of them."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from riskcert.certificate.schema.counts import format_edge
from riskcert.certificate.schema.layout import MAX_COST
from riskcert.certificate.statement import Statement
from riskcert.errors import escape_control_characters
from riskcert.evidence.spec import DEFAULT_COSTS
from riskcert.metrics.costs import RISK
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval
from riskcert.report.charts import BLUE, INK, ORANGE, TEXT_STYLE, style_axes, truncate_text
from riskcert.report.document import Cell, Chart, LaterCosts, ReportOptions, Section, Table
from riskcert.report.measures import get_claimed_metric
from riskcert.report.text import FormattedInterval

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

_MAX_LISTED_COST_COUNT = 20
# Multiples of the current cost, by the maximum number of outcomes. Each optimizes over them all.
_SWEEP_FACTORS = {100_000: (0, 0.5, 1.5, 2, 3, 4), 1_000_000: (0, 5, 20)}


class Sweep(NamedTuple):
    """The certified cost per example at each of `costs` for one outcome, with the rest fixed."""

    outcome: str
    fixed_costs_text: str
    current_cost: float
    costs: list[float]
    risks: list[Interval]


def build_sections(statement: Statement, options: ReportOptions) -> Iterator[Section]:
    if options.is_terminal or RISK.name not in statement.metrics:
        return
    losses = build_losses(statement, options.later_costs)
    if losses and (table := _build_cost_table(statement, losses)).rows:
        yield Section(table)
    if sweep := compute_sweep(statement, losses):
        description = (
            "The next table as lines: the limits on the cost per example against one cost."
        )
        yield Section(
            _build_sweep_table(sweep), Chart(description, 3.0, partial(_draw_sweep, sweep))
        )


def build_losses(statement: Statement, later_costs: LaterCosts) -> dict[str, Floats]:
    """The declared costs and then the later ones, each as one loss per outcome."""
    losses = dict(statement.spec.costs)
    for name, costs in (later_costs or {}).items():
        if costs is not None and not isinstance(costs, str):
            loss = statement.spec.space.build_loss(costs)
            losses[f"{name} (later)" if name in losses else name] = loss
    return losses


def compute_sweep(statement: Statement, losses: dict[str, Floats]) -> Sweep | None:
    """Vary the costliest mistake, or the most frequent of several. By default each costs 1."""
    counts = getattr(statement.analyzer, "counts", None)
    if counts is None or not get_claimed_metric(statement, RISK.name):
        return None
    factors = next((own for size, own in _SWEEP_FACTORS.items() if counts.size <= size), None)
    if factors is None or not (losses or statement.kind == "classes"):
        return None
    if losses:
        name, loss = next(iter(losses.items()))
        fixed_costs_text = f"the others stay as in {escape_control_characters(name)}"
        if name == DEFAULT_COSTS and name in statement.spec.costs:
            fixed_costs_text = "the others stay as declared"
    else:
        loss, fixed_costs_text = statement.analyzer.zero_one_loss, "every other mistake costs 1"
    min_cost, max_cost = float(loss.min()), float(loss.max())
    if min_cost == max_cost:
        return None
    index = int(np.where(loss == max_cost, counts.to_dense(), -1).argmax())
    outcome, is_varied = _select_varied_outcomes(statement, loss, index)
    rounded = (float(f"{min_cost + factor * (max_cost - min_cost):.6g}") for factor in factors)
    costs = sorted({max_cost, *(min(cost, MAX_COST) for cost in rounded)})
    risks = [statement.get_interval(RISK.name, np.where(is_varied, cost, loss)) for cost in costs]
    return Sweep(outcome, fixed_costs_text, max_cost, costs, risks)


def _build_cost_table(statement: Statement, losses: dict[str, Floats]) -> Table:
    """The outcomes with a nonzero cost, highest first, with a column for each set of costs."""
    indices = np.flatnonzero(np.any([loss != 0 for loss in losses.values()], axis=0))
    first_loss = next(iter(losses.values()))
    shown = indices[np.argsort(-first_loss.flat[indices], kind="stable")[:_MAX_LISTED_COST_COUNT]]
    rows = [
        _list_outcome_names(statement, index)
        + [format_edge(float(loss.flat[index])) for loss in losses.values()]
        for index in shown
    ]
    axes = ["True", "Predicted"] if first_loss.ndim == 2 else ["Type"]
    names = (
        "Cost" if name == DEFAULT_COSTS else escape_control_characters(name) for name in losses
    )
    note = "Everything else costs 0." * (len(indices) < first_loss.size)
    if len(shown) < len(indices):
        note = f"These are the {len(shown)} highest of {len(indices):,} costs."
    return Table("Costs", [*axes, *names], rows, note, name_count=len(axes))


def _build_sweep_table(sweep: Sweep) -> Table:
    rows: list[list[Cell]] = [
        [
            format_edge(cost) + " (now)" * (cost == sweep.current_cost),
            FormattedInterval.from_interval(risk),
        ]
        for cost, risk in zip(sweep.costs, sweep.risks, strict=True)
    ]
    note = (
        f"The cost of {sweep.outcome} changes and {sweep.fixed_costs_text}. The guarantee covers "
        "every choice of costs, so they can be chosen after reading this."
    )
    return Table("Cost per example as one cost changes", ["That cost", ""], rows, note)


def _draw_sweep(sweep: Sweep, canvas: "FigureBase") -> None:
    axes = canvas.subplots()
    lower, estimate, upper = np.array(sweep.risks, dtype=float).T
    # The true risk is linear in one cost, so a straight line between two limits is a limit too.
    axes.plot(sweep.costs, upper, "o-", color=BLUE, markersize=4, label="At most")
    axes.plot(sweep.costs, estimate, "--", color=INK, linewidth=1, label="Estimate")
    axes.plot(sweep.costs, lower, color=BLUE, linewidth=1, alpha=0.6, label="At least")
    axes.fill_between(sweep.costs, lower, upper, color=BLUE, alpha=0.12, linewidth=0)
    axes.axvline(sweep.current_cost, color=ORANGE, linestyle=":", linewidth=1.2, label="Now")
    axes.set_xlabel(truncate_text(f"Cost of {sweep.outcome}", 96), **TEXT_STYLE)
    axes.set_ylabel(RISK.title, **TEXT_STYLE)
    axes.legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    style_axes(axes, "y")


def _select_varied_outcomes(statement: Statement, loss: Floats, index: int) -> tuple[str, Any]:
    """The name and the mask of what varies. A named type with one cost varies as a whole."""
    space = statement.spec.space
    if space.partition is not None:
        type_index = space.partition.flat[index]
        is_same_type = space.partition == type_index
        if np.ptp(loss[is_same_type]) == 0:
            return f"“{escape_control_characters(space.names[type_index])}”", is_same_type
    name = " predicted as ".join(f"“{name}”" for name in _list_outcome_names(statement, index))
    return name, np.arange(loss.size).reshape(loss.shape) == index


def _list_outcome_names(statement: Statement, index: int) -> list[str]:
    coordinates = np.unravel_index(index, statement.spec.space.shape)
    return [escape_control_characters(statement.labels[own]) for own in coordinates]
