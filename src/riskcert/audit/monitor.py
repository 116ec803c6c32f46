"""A monitor's state file: every e-value and alarm follows from the recorded batches."""

import math
from collections.abc import Iterator
from fractions import Fraction

import numpy as np
from flint import arb, ctx

from riskcert.assumptions import format_assumption
from riskcert.audit import exact
from riskcert.audit.base import InconsistentCertificateError, require
from riskcert.audit.betting import replay_monitor
from riskcert.audit.kinds.paired import PairedChecker
from riskcert.audit.samples import evaluate_metric
from riskcert.certificate.schema import GroupRecord
from riskcert.certificate.schema.comparison import ComparisonRecord
from riskcert.certificate.schema.means import ValuesRecord
from riskcert.certificate.schema.monitor import (
    DetectorRecord,
    MonitorFile,
    list_required_assumptions,
    read_monitor_file,
)
from riskcert.certificate.schema.verdict import RequirementRecord
from riskcert.output import PathLike

Sentences = tuple[str, ...]

_LOG_TOLERANCE = 1e-6


def check_monitor_file(path: PathLike) -> tuple[Sentences, Sentences, Sentences]:
    """What failed, what passed, and what was not checked."""
    file = read_monitor_file(path)
    has_repeats = len({batch.id for batch in file.batches}) < len(file.batches)
    with ctx.workprec(exact.PRECISION):
        steps = {
            "No batch ID is recorded twice.": ["A batch ID is recorded twice."] * has_repeats,
            "The assumptions match the source.": [
                f"assumptions omits {assumption.key!r}."
                for assumption in list_required_assumptions(file.source)
                if assumption not in file.assumptions
            ],
            "Each e-value and alarm follows from the recorded batches.": [
                failure
                for index in range(len(file.detectors))
                for failure in _check_detector(file, index)
            ],
        }
    trusted = (
        *map(format_assumption, file.assumptions),
        "The recorded values are those of the batches, for the requirements listed.",
    )
    failures = tuple(failure for own in steps.values() for failure in own)
    return failures, tuple(step for step, own in steps.items() if not own), trusted


def _check_detector(file: MonitorFile, index: int) -> Iterator[str]:
    try:
        _validate_inputs(file, index)
    except InconsistentCertificateError as error:
        yield f"detectors[{index}]: {error}"
        return
    detector, path = file.detectors[index], f"detectors[{index}]"
    observations = [batch.observations[index] for batch in file.batches]
    log_threshold = (len(file.detectors) / arb(file.delta)).log()
    alarm_batch = detector.alarm_batch or math.inf
    wealth: list[arb] = []
    history = replay_monitor((own.rows for own in observations), arb(detector.limit))
    for number, (observation, wealth) in enumerate(zip(observations, history, strict=True), 1):
        log_e_value = (exact.sum_balls(wealth) / len(wealth)).log()
        if not _is_close(observation.log_e_value, log_e_value):
            yield f"batches[{number - 1}] states an e-value that its rows do not give, for {path}."
            return
        if number == alarm_batch and not log_e_value >= log_threshold:
            yield f"{path}.alarm_batch is {number}, where the e-value is below the threshold."
        if number < alarm_batch and not log_e_value < log_threshold + _LOG_TOLERANCE:
            yield f"{path} omits the alarm at batch {number}."
            return
    if not all(map(_is_close, detector.log_wealth, (own.log() for own in wealth))):
        yield f"{path}.log_wealth does not follow from the batches."


def _validate_inputs(file: MonitorFile, index: int) -> None:
    detector = file.detectors[index]
    expected = _derive_range(file, detector.requirement)
    require((detector.low, detector.high) == expected, f"The terms give the range {expected}.")
    require(_has_valid_limit(detector), f"Its requirement does not give limit={detector.limit!r}.")
    for batch in file.batches:
        rows = batch.observations[index].rows
        is_valid = all(a <= d for a, d, _ in rows) and sum(row[2] for row in rows) <= batch.size
        require(is_valid, f"The rows of the batch {batch.id!r} exceed their range or its size.")


def _derive_range(file: MonitorFile, requirement: RequirementRecord) -> tuple[float, float]:
    require(not requirement.gap, "A gap is not a mean or a ratio.")
    outcomes, metric = file.terms.outcomes, requirement.metric
    if isinstance(outcomes, ValuesRecord):
        require(metric == "mean", f"{metric} is not a mean or a ratio.")
        return outcomes.lower, outcomes.upper
    if isinstance(outcomes, ComparisonRecord):
        checker = PairedChecker("", GroupRecord(claims={}, witnesses={}), file.terms, file.source)
        limit = checker.limits.get(metric.removesuffix("_difference"), math.nan)
        return -limit, limit
    return evaluate_metric(file.terms, metric, requirement.arguments, np.zeros(0, np.int64))[2:]


def _has_valid_limit(detector: DetectorRecord) -> bool:
    """A lower limit is a weaker null hypothesis, so rounding down is sound."""
    low, high, requirement = Fraction(detector.low), Fraction(detector.high), detector.requirement
    if low >= high:
        return False
    position = (Fraction(requirement.threshold) - low) / (high - low)
    limit = position if requirement.comparison.startswith(">") else 1 - position
    return 0 <= limit - Fraction(detector.limit) <= 1e-12


def _is_close(stated: float, derived: arb) -> bool:
    return bool(abs(derived - stated) <= _LOG_TOLERANCE * (1 + abs(stated)))
