"""The intervals of a sequential verdict, derived from the evidence alone."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from flint import arb

from riskcert.audit import betting
from riskcert.audit.base import EvidenceChecker, get_available_delta, require
from riskcert.audit.exact import Floats, round_ball_down, round_ball_up
from riskcert.audit.results import SupportedInterval, derive_gaps
from riskcert.certificate.schema.verdict import RequirementRecord
from riskcert.certificate.schema.witness import Side

_SIDES: tuple[Side, Side] = ("lower", "upper")
_INPUT_ERROR = 2.0**-49  # of a ratio, from rounding each numerator and denominator


def derive_sequential_interval(
    requirement: RequirementRecord,
    side: Side,
    delta: float,
    overall: EvidenceChecker,
    groups: Mapping[str, EvidenceChecker],
    declared_groups: Sequence[str],
) -> SupportedInterval:
    """An interval whose end on `side` is ever wrong with probability at most `delta`."""
    names = set(declared_groups or groups)
    require(names >= groups.keys(), "verdict.groups omits a group of the evidence.")
    available = get_available_delta(overall.terms)
    level = arb(delta) / overall.terms.delta * available.numerator / available.denominator

    def derive_group(name: str | None, sides: Sequence[Side], level: arb) -> SupportedInterval:
        require(name is None or name in names, f"The verdict's group {name!r} is unknown.")
        checker = overall if name is None else groups.get(name, overall)
        return _derive_interval(checker, requirement, sides, level, name in (None, *groups))

    if not requirement.gap:
        return derive_group(requirement.group, (side,), level)
    require(len(set(declared_groups)) > 1, f"{requirement} needs two declared groups.")
    # An upper limit needs only the limits of the truly highest and lowest groups to hold.
    level = level / 2 / (1 if side == "upper" else len(names))
    gap: SupportedInterval = derive_gaps([derive_group(name, _SIDES, level) for name in names])
    return gap


def _derive_interval(
    checker: EvidenceChecker,
    requirement: RequirementRecord,
    sides: Sequence[Side],
    delta: arb,
    is_observed: bool,
) -> SupportedInterval:
    ends, estimates = [], []
    for side in _SIDES:
        a, d, counts, low, high = checker.derive_sample(
            requirement.metric, requirement.arguments, side
        )
        counts = counts * is_observed
        size = float(counts @ d)
        estimates.append(low + (high - low) * float(counts @ a) / size if size else math.nan)
        ratio = 1.0
        if side in sides:
            ratio = _find_bound(a if side == "upper" else d - a, d, counts, delta) + _INPUT_ERROR
        distance = (arb(high) - low) * ratio
        is_upper = side == "upper"
        ends.append(
            min(round_ball_up(low + distance), high)
            if is_upper
            else max(round_ball_down(high - distance), low)
        )
    return SupportedInterval(ends[0], sum(estimates) / 2, ends[1], 1e-9 * (abs(low) + abs(high)))


def _find_bound(a: Floats, d: Floats, counts: Floats, delta: arb) -> float:
    """The least bound on E[a] / E[d] that ball arithmetic confirms, from a floating-point guess."""
    require(((a >= 0) & (a <= d) & (d <= 1)).all(), "An observation is outside its range.")
    pairs, indices = np.unique(a + 1j * d, return_inverse=True)
    a, d, counts = pairs.real, pairs.imag, np.bincount(indices, counts).astype(np.float64)
    rows = list(zip(a.tolist(), d.tolist(), counts.tolist(), strict=True))
    guess, margin = betting.guess_sequential_bound(a, d, counts, float(delta)), 2.0**-48
    while not betting.confirm_sequential_bound(rows, arb(guess + margin), delta):
        margin *= 4
    return guess + margin
