"""How many examples a gate needs."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riskcert.certificate.statement import Statement
from riskcert.errors import InputError, format_value
from riskcert.evidence.analyzer import Evidence
from riskcert.gate.bounding import MAX_TEST_DELTA, OneSidedTests
from riskcert.gate.requirement import Requirement, parse_requirements, resolve_requirements
from riskcert.gate.sequential import simulate_pilot_size, simulate_proportion_size
from riskcert.metrics.base import IndexedMetric
from riskcert.metrics.registry import METRICS
from riskcert.numerics.checks import validate_certificate_delta, validate_integer, validate_real

MAX_SAMPLE_SIZE = 10**9

_MAX_SIMULATIONS, _SIMULATION_BATCH_SIZE = 1_000, 20
_SIMULATED_SIZE_TOLERANCE = 0.03


@dataclass(frozen=True)
class Plan:
    """With `size` of what `counted` describes, the gate passes with probability `chance`.

    `mistakes` is how many of them may go against the requirement. A simulated plan has none.
    `sequential_size` is the mean size at which a sequential gate passes, if one applies.
    """

    size: int
    counted: str
    chance: float
    mistakes: int | None = None
    sequential_size: int | None = None


def plan(
    requirements: str | Iterable[str],
    expect: float | Statement,
    chance: float = 0.8,
    delta: float = 0.05,
    *,
    candidates: int = 1,
    on_progress: Callable[[int], None] | None = None,
) -> Plan:
    """How large a test set must be to pass `check(..., afresh=True)` with probability `chance`.

    Args:
        requirements: Those that the gate will test.
        expect: The true value that you expect of one proportion, and the answer is exact. Or the
            certificate of a pilot, whose evidence is taken as the truth, and the answer for any
            requirements together comes from a seeded simulation.
        chance: The power: how likely the gate should be to pass.
        delta: The gate's delta.
        candidates: How many models will be tried on the test set.
        on_progress: Called with each sample size before it is simulated.
    """
    parsed, chance = parse_requirements(requirements), validate_real(chance, "chance")
    delta = min(validate_certificate_delta(delta), MAX_TEST_DELTA)
    delta /= validate_integer(candidates, "candidates")
    if not 0 < chance < 1:
        raise InputError(f"chance must be between 0 and 1, such as 0.8, not {chance}.")
    if any(requirement.is_about_groups for requirement in parsed):
        raise InputError("Plan for one group at a time, without @group or gap().")
    if isinstance(expect, Statement):
        resolved = resolve_requirements(parsed, expect)
        return _simulate_plan(resolved, expect, chance, delta, on_progress or (lambda _: None))
    first = parsed[0]
    trials = next((m.trials for m in METRICS if m.name == first.metric and m.trials), None)
    if len(parsed) > 1 or trials is None or "*" in first.arguments:
        raise InputError(
            "One expected value plans for one requirement on one proportion. For more, give a "
            "pilot: predictions, or a matrix of the counts that you expect."
        )
    return _compute_exact_plan(first, trials, validate_real(expect, "expect"), chance, delta)


def _compute_exact_plan(
    requirement: Requirement, trials: str, expected: float, chance: float, delta: float
) -> Plan:
    """The power drops with each example until one more error is allowed.

    So this finds the first number of allowed errors from which even the local minima suffice.
    """
    from scipy import stats

    limit = float(requirement.threshold)
    if not 0 <= expected <= 1:
        raise InputError(f"The expected {requirement.metric} must be from 0 to 1, not {expected}.")
    if not 0 < limit < 1:
        raise InputError("Plan for a threshold above 0 and below 1.")
    _validate_expectation(requirement, expected)
    subject = f"{format_value(str(requirement))} at expect={expected}"
    if requirement.metric == "f1":
        limit, expected = limit / (2 - limit), expected / (2 - expected)
    if requirement.side == "lower":
        limit, expected = 1 - limit, 1 - expected

    def compute_size(error_count: Any) -> Any:
        # Slightly under delta, because the gate rounds outward.
        return stats.nbinom.isf(delta * (1 - 2e-5), error_count + 1, limit) + error_count + 1

    def has_power(error_count: Any) -> Any:
        return stats.binom.cdf(error_count, compute_size(error_count + 1) - 1, expected) >= chance

    if limit * MAX_SAMPLE_SIZE < -math.log(delta):
        raise _build_size_error(subject)
    guess = _find_minimum(lambda n: has_power(n - 1), math.ceil(MAX_SAMPLE_SIZE * limit), subject)
    window = min(10_000, math.ceil(10 * limit / (limit - expected)))
    nearby = np.arange(max(guess - 1 - window, 0), guess + window)
    error_count = int(nearby[~has_power(nearby)].max(initial=nearby[0] - 1)) + 1
    size = int(compute_size(error_count))
    power = float(stats.binom.cdf(error_count, size, expected))
    return Plan(size, trials, power, error_count, simulate_proportion_size(limit, expected, delta))


def _simulate_plan(
    requirements: list[Requirement],
    pilot: Statement,
    chance: float,
    delta: float,
    on_progress: Callable[[int], None],
) -> Plan:
    simulate_evidence = pilot.analyzer.simulate_evidence
    source = simulate_evidence(1, np.random.default_rng(0)).source
    for requirement in requirements:
        interval = pilot.get_interval(requirement.metric, *requirement.arguments)
        _validate_expectation(requirement, interval.estimate)
    conditions = _build_conditions(
        requirements, replace(pilot, spec=pilot.spec.drop_model_selection()), delta
    )
    # With many requirements the power rises steeply with the size, so fewer runs locate it.
    max_runs = _MAX_SIMULATIONS if len(requirements) <= 100 else _MAX_SIMULATIONS * 2 // 5
    powers = {}

    def passes_gate(size: int, generator: np.random.Generator) -> bool:
        evidence = simulate_evidence(size, generator)
        return all(condition(evidence) for condition in conditions)

    def has_power(size: int) -> bool:
        on_progress(size)
        generator, pass_count = np.random.default_rng(size), 0
        for run_count in range(_SIMULATION_BATCH_SIZE, max_runs + 1, _SIMULATION_BATCH_SIZE):
            pass_count += sum(passes_gate(size, generator) for _ in range(_SIMULATION_BATCH_SIZE))
            if abs(pass_count - chance * run_count) > 3 * math.sqrt(
                run_count * chance * (1 - chance)
            ):
                break
        powers[size] = pass_count / run_count
        return powers[size] >= chance

    size = _find_minimum(has_power, MAX_SAMPLE_SIZE, "This pilot", _SIMULATED_SIZE_TOLERANCE)
    sequential_size = simulate_pilot_size(requirements, pilot, delta)
    return Plan(size, source.observations, powers[size], None, sequential_size)


def _build_conditions(
    requirements: list[Requirement], statement: Statement, delta: float
) -> list[Callable[[Evidence], bool]]:
    """Whether new evidence passes each requirement. Those on one family are tested in bulk."""
    batches: dict[Requirement, list[Requirement]] = defaultdict(list)
    for requirement in requirements:
        is_indexed = isinstance(statement.get_metric(requirement.metric), IndexedMetric)
        key = replace(requirement, arguments=()) if is_indexed else requirement
        batches[key].append(requirement)

    def build_condition(batch: list[Requirement]) -> Callable[[Evidence], bool]:
        first, metric = batch[0], statement.get_metric(batch[0].metric)
        test = OneSidedTests(statement).get_test(first, None, first.side, delta)
        indices = []
        if isinstance(metric, IndexedMetric):
            index = metric.get_index(statement.spec)
            indices = [index.find(*requirement.arguments) for requirement in batch]

        def is_met(evidence: Evidence) -> bool:
            analyzer = replace(test, evidence=evidence).analyzer
            if isinstance(metric, IndexedMetric):
                ends = getattr(metric.get_intervals(analyzer), first.side)[indices]
                return first.is_met_by(ends.min() if first.side == "lower" else ends.max())
            interval = metric.compute_interval(analyzer, *first.arguments)
            return first.is_met_by(getattr(interval, first.side))

        return is_met

    return list(map(build_condition, batches.values()))


def _find_minimum(
    predicate: Callable[[int], Any], max_value: int, subject: str, tolerance: float = 0.0
) -> int:
    """The smallest positive integer from which `predicate` holds, by doubling and bisection."""
    low, high = 0, 1
    while not predicate(high):
        if high >= max_value:
            raise _build_size_error(subject)
        low, high = high, min(2 * high, max_value)
    while high - low > max(1, tolerance * high):
        middle = (low + high) // 2
        low, high = (low, middle) if predicate(middle) else (middle, high)
    return high


def _validate_expectation(requirement: Requirement, expected: float | None) -> None:
    text = format_value(str(requirement))
    if expected is None:
        if requirement.metric not in ("quantile", "mean_error"):  # bands give these no estimate
            raise InputError(f"The pilot has no examples that bear on {text}.")
    elif expected == float(requirement.threshold) or not requirement.is_met_by(expected):
        raise InputError(
            f"A model at {expected:.6g} does not beat {text}, so no number of examples would "
            "certify it."
        )


def _build_size_error(subject: str) -> InputError:
    return InputError(
        f"{subject} needs more than the limit of {MAX_SAMPLE_SIZE:,} examples. Relax it."
    )
