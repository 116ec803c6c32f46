"""A monitor's state, and its update by one batch in time that does not depend on the history."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from msgspec.structs import replace

from riskcert.bounds import betting
from riskcert.certificate.schema import monitor as records
from riskcert.certificate.schema.counts import ClassesRecord
from riskcert.certificate.schema.monitor import BET_COUNT, DetectorRecord, MonitorFile
from riskcert.certificate.statement import Statement
from riskcert.error_types.labels import Label, LabelIndex, normalize_label
from riskcert.errors import InputError, format_value
from riskcert.evidence.analyzer import Sample
from riskcert.gate import sequential
from riskcert.gate.requirement import Requirement
from riskcert.numerics.interval import Side
from riskcert.numerics.rounding import round_down


def create_state(
    requirements: Sequence[Requirement],
    first_batch: Statement,
    delta: float,
    groups: Iterable[object] | None,
    options: Mapping[str, Any],
) -> MonitorFile:
    """A state with no batch yet. `first_batch` fixes the classes, the costs and the ranges."""
    for requirement in requirements:
        if requirement.gap:
            raise InputError(
                f"{format_value(str(requirement))} is not one mean or ratio, so it cannot be "
                "monitored. Monitor each group, as in 'error@* <= 0.1'."
            )
    resolved, declared = sequential.resolve_fixed_requirements(requirements, first_batch, groups)
    source = first_batch.evidence.source
    return MonitorFile(
        format="riskcert monitor",
        version=records.VERSION,
        delta=delta,
        requirements=list(map(str, requirements)),
        groups=declared,
        terms=replace(first_batch.spec.encode(), delta=delta, only=None),
        source=source,
        options=dict(options),
        assumptions=[*records.list_required_assumptions(source)],
        detectors=[_create_detector(own, first_batch) for own in dict.fromkeys(resolved)],
        batches=[],
    )


def record_batch(state: MonitorFile, batch: Statement, batch_id: str) -> None:
    """Update `state` in place, or raise and leave it as it was."""
    _validate_terms(state, batch)
    number, log_threshold = len(state.batches) + 1, compute_alarm_threshold(state)
    group_names = {normalize_label(name): name for name in batch.groups}
    updates = []
    for detector in state.detectors:
        requirement = Requirement.decode(detector.requirement)
        group = requirement.group and group_names.get(
            normalize_label(requirement.group), requirement.group
        )
        sample = sequential.get_sample(batch, requirement, group)
        updates.append(_update_detector(detector, sample, number, log_threshold))
    if _can_extend_labels(state):
        labels = get_fixed_labels(state) or []
        known = set(map(normalize_label, labels))
        labels.extend(own for own in batch.labels if normalize_label(own) not in known)
    state.detectors[:] = [detector for detector, _ in updates]
    state.batches.append(records.BatchRecord(batch_id, batch.m, [own for _, own in updates]))
    state.assumptions.extend(
        own for own in dict.fromkeys(batch.provenance.assumptions) if own not in state.assumptions
    )


def compute_alarm_threshold(state: MonitorFile) -> float:
    """The log e-value at which a requirement alarms. The requirements share delta."""
    return betting.compute_log_threshold(round_down(state.delta / len(state.detectors)))


def get_fixed_labels(state: MonitorFile) -> list[Label] | None:
    """The classes that every batch must have, or None if no requirement depends on them."""
    outcomes = state.terms.outcomes
    if not isinstance(outcomes, ClassesRecord):
        return None
    names_a_class = any(detector.requirement.arguments for detector in state.detectors)
    return outcomes.labels if names_a_class or state.terms.costs or not outcomes.inferred else None


def _can_extend_labels(state: MonitorFile) -> bool:
    """One class against the rest is the same metric however many other classes there are."""
    outcomes = state.terms.outcomes
    is_inferred = isinstance(outcomes, ClassesRecord) and outcomes.inferred and not outcomes.names
    return is_inferred and not state.terms.costs


def _get_failure_side(comparison: str) -> Side:
    """The end of the metric's interval that would show that the requirement fails."""
    return "upper" if comparison.startswith(">") else "lower"


def _create_detector(requirement: Requirement, batch: Statement) -> DetectorRecord:
    sample = sequential.get_sample(batch, requirement, requirement.group)
    limit = sequential.orient_limit(sample, requirement, _get_failure_side(requirement.comparison))
    if not (0 < limit < 1 and sample.low < sample.high):
        raise InputError(
            f"{format_value(str(requirement))} cannot change: {requirement.metric} lies from "
            f"{sample.low:g} to {sample.high:g}. Give a threshold inside that range."
        )
    zeros, starts = [0.0] * BET_COUNT, [1] * BET_COUNT
    return DetectorRecord(
        requirement.encode(), sample.low, sample.high, limit, zeros, zeros, starts
    )


def _update_detector(
    detector: DetectorRecord, sample: Sample, number: int, log_threshold: float
) -> tuple[DetectorRecord, records.ObservationRecord]:
    oriented = sequential.orient_sample(sample, _get_failure_side(detector.requirement.comparison))
    bets = betting.build_monitor_bets(detector.limit)
    log_products = betting.compute_log_products(oriented, detector.limit, bets)
    previous = np.array(detector.log_wealth) if number > 1 else None
    log_wealth = betting.update_log_wealth(previous, log_products, number)
    log_e_value = float(betting.mix_log_values(log_wealth, 1 / BET_COUNT))

    # Page's CUSUM for each bet gives the maximum-likelihood start of the change.
    starts = np.where(np.array(detector.log_peaks) > 0, detector.peak_starts, number)
    log_peaks = np.maximum(detector.log_peaks, 0) + log_products
    updated = replace(
        detector,
        log_wealth=log_wealth.tolist(),
        log_peaks=log_peaks.tolist(),
        peak_starts=starts.tolist(),
    )
    if detector.alarm_batch is None and log_e_value >= log_threshold:
        updated = replace(updated, alarm_batch=number, change_batch=int(starts[log_peaks.argmax()]))
    rows = [(a, d, int(count)) for a, d, count in np.transpose(oriented).tolist()]
    return updated, records.ObservationRecord(rows, sequential.estimate_metric(sample), log_e_value)


def _validate_terms(state: MonitorFile, batch: Statement) -> None:
    if batch.spec.available_delta < batch.delta:
        raise InputError(
            "This certificate's model was chosen on its examples (candidates or a tuned rule). A "
            "monitor needs batches that played no part in choosing the model."
        )
    fixed, terms = state.terms, batch.spec.encode()
    outcomes = terms.outcomes
    if isinstance(outcomes, ClassesRecord) and isinstance(fixed.outcomes, ClassesRecord):
        labels, given = get_fixed_labels(state) or [], outcomes.labels
        is_superset = set(map(normalize_label, labels)) <= set(map(normalize_label, given))
        is_equal = list(map(str, labels)) == list(map(str, given))
        if not labels or is_equal or (is_superset and _can_extend_labels(state)):
            outcomes = replace(
                outcomes, labels=fixed.outcomes.labels, inferred=fixed.outcomes.inferred
            )
    has_groups = any(detector.requirement.group for detector in state.detectors)
    differences = {
        "classes, bands or range of values": outcomes != fixed.outcomes,
        "costs": terms.costs != fixed.costs,
        "units or sampling design": batch.evidence.source != state.source,
        "groups (--by or groups=)": has_groups and not batch.groups,
    }
    for name, differs in differences.items():
        if differs:
            raise InputError(
                f"This batch differs from the monitor's first in its {name}. Those are fixed when "
                "the monitor is created: give the same, or start a new monitor."
            )
    if state.groups:
        index = LabelIndex(state.groups, "declared group")
        for name in batch.groups:
            index.find(name)
