"""A monitor's status as text and as data, and its history as a page."""

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from riskcert.assumptions import format_assumption
from riskcert.certificate.schema.monitor import MonitorFile
from riskcert.errors import escape_control_characters
from riskcert.gate.monitoring import compute_alarm_threshold
from riskcert.report.charts import BLUE, INK, ORANGE, TEXT_STYLE, style_axes, truncate_text
from riskcert.report.document import Chart, Outcome, Report, Section, Table
from riskcert.report.text import NO_ESTIMATE

if TYPE_CHECKING:
    from matplotlib.figure import FigureBase

_MAX_CHART_COUNT = 8
_MAX_HISTORY_ROWS = 20


def build_status(state: MonitorFile) -> dict[str, Any]:
    """The status after the latest batch. E-values overflow, so their logarithms are given."""
    return {
        "alarm": any(detector.alarm_batch for detector in state.detectors),
        "delta": state.delta,
        "batches": len(state.batches),
        "m": sum(batch.size for batch in state.batches),
        "log_threshold": compute_alarm_threshold(state),
        "requirements": [
            {
                "requirement": str(detector.requirement),
                "alarm": detector.alarm_batch is not None,
                "alarm_batch": _get_batch_id(state, detector.alarm_batch),
                "change_batch": _get_batch_id(state, detector.change_batch),
                "estimate": latest.estimate,
                "log_e_value": latest.log_e_value,
            }
            for detector, latest in zip(
                state.detectors, state.batches[-1].observations, strict=True
            )
        ],
        "assumptions": list(map(format_assumption, state.assumptions)),
    }


def format_status(state: MonitorFile) -> str:
    lines = []
    for index, row in enumerate(_build_status_table(state).rows):
        requirement, status, estimate, e_value, alarm, change = row
        lines.append(f"{status:<10}{requirement}  (latest batch {estimate}, e-value {e_value})")
        if alarm:
            lines.append(f"{'':<10}Raised at {alarm}. The change probably began at {change}.")
        observed = (
            number
            for number in range(len(state.batches), 0, -1)
            if state.batches[number - 1].observations[index].rows
        )
        if (last_number := next(observed, None)) != len(state.batches):
            period = f"since {_format_batch(state, last_number)}" if last_number else "so far"
            lines.append(f"{'':<10}No example of this class or group {period}.")
    return "\n".join([*lines, _format_summary(state), _format_threshold(state)])


def render_page(state: MonitorFile) -> str:
    """The requirements that alarmed come first, and then those closest to an alarm."""
    from riskcert.report.html import render_report

    latest = state.batches[-1].observations
    order = sorted(
        range(len(latest)),
        key=lambda index: (not state.detectors[index].alarm_batch, -latest[index].log_e_value),
    )
    has_alarm = any(detector.alarm_batch for detector in state.detectors)
    report = Report(
        title="Production monitor",
        guarantee=(
            "If every batch meets every requirement, the probability of ever raising an alarm is "
            f"at most {state.delta}. The absence of an alarm does not certify a requirement."
        ),
        evidence=f"An e-value is the evidence against a requirement. {_format_threshold(state)}",
        assumptions=[
            escape_control_characters(format_assumption(own)) for own in state.assumptions
        ],
        outcome=Outcome(_format_summary(state), not has_alarm, _build_status_table(state)),
        sections=[_build_history_section(state, index) for index in order[:_MAX_CHART_COUNT]],
    )
    return render_report(report)


def _get_batch_id(state: MonitorFile, number: int | None) -> str | None:
    return None if number is None else state.batches[number - 1].id


def _format_batch(state: MonitorFile, number: int | None) -> str:
    if number is None:
        return ""
    batch_id = escape_control_characters(_get_batch_id(state, number))
    return f"batch {number}" + f" ({batch_id})" * (batch_id != f"#{number}")


def _format_summary(state: MonitorFile) -> str:
    size = sum(batch.size for batch in state.batches)
    batch_count = len(state.batches)
    scope = (
        f"{batch_count:,} batch{'es' * (batch_count > 1)} ({size:,} {state.source.observations})"
    )
    alarm_count = sum(detector.alarm_batch is not None for detector in state.detectors)
    if not alarm_count:
        return f"OK: no alarm after {scope}."
    return f"ALARM: {alarm_count:,} of {len(state.detectors):,} requirements failed within {scope}."


def _format_threshold(state: MonitorFile) -> str:
    return f"An alarm needs an e-value of {len(state.detectors) / state.delta:,.6g}."


def _format_estimate(estimate: float | None) -> str:
    return NO_ESTIMATE if estimate is None else f"{estimate:.4g}"


def _format_e_value(log_e_value: float) -> str:
    if abs(log_e_value) < 700:
        return f"{math.exp(log_e_value):.3g}"
    return f"1e{math.floor(log_e_value / math.log(10)):+d}"


def _build_status_table(state: MonitorFile) -> Table:
    rows = [
        [
            escape_control_characters(detector.requirement),
            "ALARM" if detector.alarm_batch else "no alarm",
            _format_estimate(latest.estimate),
            _format_e_value(latest.log_e_value),
            _format_batch(state, detector.alarm_batch),
            _format_batch(state, detector.change_batch),
        ]
        for detector, latest in zip(state.detectors, state.batches[-1].observations, strict=True)
    ]
    headers = ["Requirement", "Status", "Latest batch", "E-value", "Alarm", "Probable start"]
    note = "The probable start of a change is a maximum-likelihood estimate, with no guarantee."
    return Table("Requirements", headers, rows, note, name_count=2)


def _build_history_section(state: MonitorFile, index: int) -> Section:
    detector, first = state.detectors[index], max(len(state.batches) - _MAX_HISTORY_ROWS, 0)
    rows = [
        [
            _format_batch(state, number),
            f"{batch.size:,}",
            _format_estimate(batch.observations[index].estimate),
            _format_e_value(batch.observations[index].log_e_value),
        ]
        for number, batch in enumerate(state.batches[first:], first + 1)
    ]
    notes = [f"The table lists the latest {len(rows)} batches."] * (first > 0)
    if detector.change_batch:
        notes.insert(
            0, f"The change probably began at {_format_batch(state, detector.change_batch)}."
        )
    title = escape_control_characters(detector.requirement)
    headers = ["Batch", state.source.observations.capitalize(), "Estimate", "E-value"]
    description = "Each batch's estimate beside the limit, and the e-value beside its threshold."
    chart = Chart(description, 3.6, partial(_draw_history, state, index))
    return Section(Table(title, headers, rows, " ".join(notes)), chart)


def _draw_history(state: MonitorFile, index: int, canvas: "FigureBase") -> None:
    detector, numbers = state.detectors[index], np.arange(len(state.batches)) + 1
    observations = (batch.observations[index] for batch in state.batches)
    estimates, logs = np.array([(own.estimate, own.log_e_value) for own in observations], float).T
    threshold = compute_alarm_threshold(state) / math.log(10)
    panels = canvas.subplots(2, sharex=True)
    curves = (
        (
            truncate_text(detector.requirement.metric),
            estimates,
            float(detector.requirement.threshold),
        ),
        ("log10 e-value", logs / math.log(10), threshold),
    )
    for axes, (name, values, limit) in zip(panels, curves, strict=True):
        axes.plot(
            numbers, values, "o-", color=BLUE, linewidth=1, markersize=3 * (len(values) < 200)
        )
        axes.axhline(limit, color=INK, linestyle="--", linewidth=1, label="Limit")
        if detector.alarm_batch and detector.change_batch:
            axes.axvline(detector.change_batch, color=ORANGE, linestyle=":", label="Probable start")
            axes.axvline(detector.alarm_batch, color=ORANGE, label="Alarm")
        axes.set_ylabel(name, **TEXT_STYLE)
        style_axes(axes, "y")
    panels[0].legend(frameon=False, fontsize=9, loc="upper left", bbox_to_anchor=(1, 1))
    panels[1].set_xlabel("Batch", **TEXT_STYLE)
    panels[1].locator_params("x", integer=True, min_n_ticks=1)
