"""The gate that is valid at every look at one growing sample, and its expected sample size."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from riskcert.bounds import betting
from riskcert.bounds.betting import RatioSample
from riskcert.bounds.gaps import bound_gaps
from riskcert.certificate.statement import Statement
from riskcert.error_types.labels import LabelIndex, validate_labels
from riskcert.errors import InputError, format_value, format_values
from riskcert.evidence.analyzer import Sample
from riskcert.gate.requirement import Requirement, resolve_requirements
from riskcert.gate.verdict import Finding
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval, Side
from riskcert.numerics.rounding import EPS, round_down

MAX_SAMPLE_SIZE = 10**9

_THEOREM = "betting confidence sequence"
_RATIO_MARGIN = 2.0**-44  # covers the rounding in a `Sample`'s numerators and denominators
_RUN_COUNT = 2_000
_MAX_SIMULATED_REQUIREMENTS = 32
_LOOK_GROWTH = 0.01
_MAX_SIMULATED_ROWS = 32


def resolve_fixed_requirements(
    requirements: Sequence[Requirement], statement: Statement, groups: Iterable[object] | None
) -> tuple[list[Requirement], tuple[str, ...]]:
    """Requirements whose meaning cannot change as examples arrive, and the declared groups.

    A wildcard over what has been seen so far would pass before a bad class or group appeared.
    """
    declared = () if groups is None else _declare_groups(groups, statement)
    for requirement in requirements:
        text = format_value(str(requirement))
        if not declared and (requirement.gap or (requirement.group or "").strip() == "*"):
            raise InputError(
                f"{text} is about every group, including any that has not appeared yet. Declare "
                "every group with --groups or groups=."
            )
        arguments = (part.strip() for own in requirement.arguments for part in own.split(","))
        if statement.spec.space.inferred and "*" in arguments:
            raise InputError(
                f"{text} is about every class, including any that has not appeared yet. Declare "
                "every class with --labels or labels=."
            )
        if requirement.gap and len(declared) < 2:
            raise InputError(f"{text} needs at least two groups, not {format_values(declared)}.")
    return resolve_requirements(requirements, statement, declared or None), declared


def _declare_groups(groups: Iterable[object], statement: Statement) -> tuple[str, ...]:
    """The declared names, each spelled as the statement spells it if it has appeared."""
    if not statement.groups:
        raise InputError("Declared groups need each example's group. Give --by, or groups=.")
    index = LabelIndex(validate_labels(groups), "declared group")
    seen = {index.find(name): name for name in statement.groups}
    return tuple(seen.get(position, str(name)) for position, name in enumerate(index.labels))


def get_sample(statement: Statement, requirement: Requirement, group: str | None) -> Sample:
    """The observations of a requirement's metric. A group that has not appeared has none."""
    part = statement if group is None else statement.groups.get(group, statement)
    sample = part.get_metric(requirement.metric).get_sample(part.analyzer, *requirement.arguments)
    if group is None or group in statement.groups:
        return sample
    return sample._replace(counts=np.zeros(len(sample.counts)))


def orient_sample(sample: Sample, side: Side) -> RatioSample:
    """The ratio whose upper bound gives that `side` of the metric, without its empty rows."""
    numerators, denominators = sample.numerators, sample.denominators
    if side == "lower":
        numerators, denominators = sample.lower_pairs or (numerators, denominators)
        numerators = denominators - numerators
    is_used = (sample.counts > 0) & (denominators > 0)
    counts = np.asarray(sample.counts, np.float64)
    return RatioSample(numerators[is_used], denominators[is_used], counts[is_used])


def orient_limit(sample: Sample, requirement: Requirement, side: Side) -> float:
    """The requirement's threshold on the scale of `orient_sample`, rounded down."""
    low, high = Fraction(sample.low), Fraction(sample.high)
    limit = (Fraction(requirement.threshold) - low) / ((high - low) or 1)
    oriented = limit if side == "upper" else 1 - limit
    return float(min(max(oriented, Fraction(-1)), Fraction(2))) - _RATIO_MARGIN


def estimate_metric(sample: Sample) -> float | None:
    pairs = sample[:2], sample.lower_pairs or sample[:2]
    sums = [(float(sample.counts @ a), float(sample.counts @ d)) for a, d in pairs]
    if not all(size for _, size in sums):
        return None
    return sample.low + (sample.high - sample.low) * sum(hits / size for hits, size in sums) / 2


@dataclass(frozen=True, eq=False)
class SequentialTests:
    """Bounds that hold at every sample size at once. `groups` are the declared ones."""

    statement: Statement
    groups: tuple[str, ...] = ()

    def bound(
        self, requirement: Requirement, side: Side, delta: float, scale: float = 1.0
    ) -> Interval:
        """An interval whose end on `side` is ever wrong with probability at most `delta`.

        `scale` multiplies the counts, to project the bound onto a larger sample.
        """
        if not requirement.gap:
            sample = get_sample(self.statement, requirement, requirement.group)
            return self._bound_sample(sample, (side,), delta, scale)
        # An upper limit on the gap needs only the truly highest and lowest groups' limits to hold.
        share = delta / 2 / (1 if side == "upper" else len(self.groups))
        samples = (get_sample(self.statement, requirement, name) for name in self.groups)
        intervals = [self._bound_sample(own, ("lower", "upper"), share, scale) for own in samples]
        gap = bound_gaps(*np.array(intervals, float).T[:, :, None])
        return (gap._replace(lower=np.zeros(1)) if side == "upper" else gap).get_interval(0)

    def continue_finding(self, finding: Finding) -> Finding:
        """Where a fixed gate has not enough data, this one continues."""
        if finding.outcome != "not enough data":
            return finding
        remaining_count = self._estimate_remaining_count(finding.requirement)
        return replace(finding, outcome="continue", remaining_count=remaining_count)

    def _estimate_remaining_count(self, requirement: Requirement) -> int | None:
        """The further observations that certify it, if they repeat those so far. None: never."""
        side, statement = requirement.side, self.statement
        if requirement.gap:

            def passes(scale: float) -> bool:
                interval = self.bound(requirement, side, statement.delta, scale)
                return requirement.is_met_by(getattr(interval, side))

        else:
            sample = get_sample(statement, requirement, requirement.group)
            limit = orient_limit(sample, requirement, side)
            if not 0 < limit < 1:
                return None
            oriented = orient_sample(sample, side)
            log_products = betting.compute_log_products(oriented, limit, betting.GATE_BETS)
            threshold = betting.compute_log_threshold(statement.spec.available_delta)

            def passes(scale: float) -> bool:
                log_e_value = betting.mix_log_values(scale * log_products, betting.GATE_WEIGHTS)
                return bool(log_e_value >= threshold)

        return _find_remaining_count(passes, statement.m)

    def _bound_sample(
        self, sample: Sample, sides: Sequence[Side], delta: float, scale: float
    ) -> Interval:
        spec, (low, high) = self.statement.spec, (sample.low, sample.high)
        delta = round_down(delta * (spec.available_delta / spec.delta), 8)
        ends = {"lower": low, "upper": high}
        for side in sides:
            oriented = orient_sample(sample._replace(counts=scale * sample.counts), side)
            ratio = betting.bound_ratio_sequentially(oriented, delta) + _RATIO_MARGIN
            distance = (high - low) * ratio + 4 * EPS * (abs(low) + abs(high))
            ends[side] = min(low + distance, high) if side == "upper" else max(high - distance, low)
        return Interval.of(ends["lower"], estimate_metric(sample), ends["upper"], _THEOREM)


def _find_remaining_count(passes: Callable[[float], bool], size: int) -> int | None:
    """Bisects on the logarithm of the final sample size, to 1% of what remains."""
    low, high = size, max(size, MAX_SAMPLE_SIZE)
    if not passes(high / size):
        return None
    while high - low > max(1, (high - size) // 100):
        middle = max(math.isqrt(low * high), low + 1)
        low, high = (low, middle) if passes(middle / size) else (middle, high)
    return high - size


def simulate_proportion_size(limit: float, expected: float, delta: float) -> int | None:
    """The gate's expected number of trials, for a true rate of `expected` below `limit`."""
    sample = RatioSample(np.array([1.0, 0.0]), np.ones(2), np.array([expected, 1 - expected]))
    return _simulate_size([_tabulate_outcomes(sample, limit, 1.0)], delta)


def simulate_pilot_size(
    requirements: Iterable[Requirement], pilot: Statement, delta: float
) -> int | None:
    """The gate's expected sample size, with the pilot as the truth. None: it does not apply.

    Each requirement's observations are drawn separately, which ignores their correlation. Only
    the requirements whose evidence grows slowest are simulated, since the others rarely pass last.
    """
    tables = []
    for requirement in requirements:
        try:
            sample = get_sample(pilot, requirement, None)
        except InputError:
            return None
        limit = orient_limit(sample, requirement, requirement.side)
        if limit <= 0:
            return None
        if limit < 1:
            tables.append(
                _tabulate_outcomes(orient_sample(sample, requirement.side), limit, pilot.m)
            )
    tables.sort(key=lambda table: (table[0] @ table[1]).max())
    return _simulate_size(tables[:_MAX_SIMULATED_REQUIREMENTS], delta)


def _tabulate_outcomes(sample: RatioSample, limit: float, size: float) -> tuple[Floats, Floats]:
    """Each outcome's probability and log factors. The last outcome does not bear on the metric."""
    log_factors = betting.compute_log_factors(sample, limit, betting.GATE_BETS)
    counts = sample.counts
    if (
        len(counts) > _MAX_SIMULATED_ROWS
    ):  # neighbouring rows merge, and keep their mean log factors
        order = np.argsort(log_factors[:, 0])
        starts = np.linspace(0, len(order), _MAX_SIMULATED_ROWS, endpoint=False).astype(int)
        sums = np.add.reduceat((counts[:, None] * log_factors)[order], starts)
        counts = np.add.reduceat(counts[order], starts)
        log_factors = sums / counts[:, None]
    probabilities = np.append(counts, max(size - counts.sum(), 0))
    return probabilities / probabilities.sum(), np.pad(log_factors, ((0, 1), (0, 0)))


def _simulate_size(tables: Sequence[tuple[Floats, Floats]], delta: float) -> int | None:
    """The mean stopping size, from looks at geometric intervals. A run stops mid-interval."""
    if not tables:
        return 1
    generator, threshold = np.random.default_rng(0), betting.compute_log_threshold(delta)
    run_count = _RUN_COUNT // len(tables)
    log_products = np.zeros((run_count, len(tables), len(betting.GATE_BETS)))
    size, total_size, growth = 0, 0.0, _LOOK_GROWTH * math.sqrt(len(tables))
    while len(log_products):
        if size >= 100 * MAX_SAMPLE_SIZE:
            return None
        step = max(1, int(growth * size))
        size, total_size = size + step, total_size + (step + 1) / 2 * len(log_products)
        for index, (probabilities, log_factors) in enumerate(tables):
            counts = generator.multinomial(step, probabilities, len(log_products))
            log_products[:, index] += counts @ log_factors
        log_e_values = betting.mix_log_values(log_products, betting.GATE_WEIGHTS)
        log_products = log_products[log_e_values.min(axis=1) < threshold]
        total_size += (step - 1) / 2 * len(log_products)
    return math.ceil(total_size / run_count)
