"""The intervals that claims support, and their comparison with those that a file states."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from flint import arb

from riskcert.audit.exact import Floats, round_ball_down, round_ball_up
from riskcert.errors import format_value

_FIELDS = {"lower", "estimate", "upper"}
_NUMBER_TYPES = {int, float, type(None)}


class SupportedInterval(NamedTuple):
    """The tightest ends that may be stated.

    An estimate guarantees nothing, so the stated one may differ from `estimate` by rounding: by
    1e-11 of its size, plus `tolerance`. NaN means that there is none.
    """

    lower: float
    estimate: float
    upper: float
    tolerance: float = 1e-300

    @classmethod
    def from_ball(cls, lower: float, estimate: arb | None, upper: float) -> Self:
        if estimate is None:
            return cls(lower, math.nan, upper)
        return cls(lower, float(estimate.mid()), upper, float(estimate.rad()) + 1e-300)


def list_intervals(lower: Floats, estimate: Floats, upper: Floats) -> list[SupportedInterval]:
    return list(map(SupportedInterval, *(end.ravel().tolist() for end in (lower, estimate, upper))))


def name_intervals(
    names: Iterable[Any], intervals: Iterable[SupportedInterval]
) -> dict[str, SupportedInterval]:
    return dict(zip(map(str, names), intervals, strict=True))


def derive_gaps(groups: Sequence[Any]) -> Any:
    """The highest group's value minus the lowest group's, for each result that they have."""
    first = groups[0]
    if isinstance(first, SupportedInterval):
        return _derive_gap(groups)
    names = [name for name, value in first.items() if isinstance(value, dict | SupportedInterval)]
    return {name: derive_gaps([group[name] for group in groups]) for name in names}


def _derive_gap(intervals: Sequence[SupportedInterval]) -> SupportedInterval:
    lowers, estimates, uppers, tolerances = zip(*intervals, strict=True)
    lows, highs = (sorted(zip(ends, range(len(ends)), strict=True)) for ends in (lowers, uppers))
    upper = max(
        round_ball_up(arb(high) - low) for high, i in highs[-2:] for low, j in lows[:2] if i != j
    )
    lower = max(round_ball_down(arb(lows[-1][0]) - highs[0][0]), 0.0)
    if any(map(math.isnan, estimates)):
        return SupportedInterval(lower, math.nan, upper)
    tolerance = 2 * max(tolerances) + 2e-11 * max(map(abs, estimates))
    return SupportedInterval(lower, max(estimates) - min(estimates), upper, tolerance)


def compare_results(path: str, stated: Any, derived: Any) -> Iterator[str]:
    """A failure for each result that is missing, unknown, or tighter than `derived`."""
    if isinstance(derived, SupportedInterval):
        yield from _compare_interval(path, stated, derived)
    elif isinstance(derived, dict) and isinstance(stated, dict):
        yield from (f"{path}.{key} rests on no claim." for key in stated if key not in derived)
        for key, value in derived.items():
            if key not in stated:
                yield f"{path}.{key} is missing."
            elif not (type(value) is SupportedInterval and _is_plainly_valid(stated[key], value)):
                yield from compare_results(f"{path}.{key}", stated[key], value)
    elif stated != derived:
        expected = "a table of results" if isinstance(derived, dict) else format_value(derived)
        yield f"{path} is {format_value(stated)}, but the evidence gives {expected}."


def _is_plainly_valid(stated: Any, derived: SupportedInterval) -> bool:
    """The common case, without building a path. A large file has a million intervals."""
    try:
        lower, estimate, upper = stated["lower"], stated["estimate"], stated["upper"]
    except (TypeError, KeyError):
        return False
    return (
        len(stated) == 3
        and type(lower) is type(upper) is float
        and lower <= derived.lower
        and upper >= derived.upper
        and (estimate is None or type(estimate) is float)
        and matches_estimate(estimate, derived)
    )


def matches_estimate(stated: float | None, derived: SupportedInterval) -> bool:
    if stated is None:
        return math.isnan(derived.estimate)
    tolerance = 1e-11 * abs(derived.estimate) + derived.tolerance
    return derived.estimate - tolerance <= stated <= derived.estimate + tolerance


def _compare_interval(path: str, stated: Any, derived: SupportedInterval) -> Iterator[str]:
    is_interval = isinstance(stated, dict) and stated.keys() == _FIELDS
    if not (is_interval and _NUMBER_TYPES.issuperset(map(type, stated.values()))):
        yield f"{path} is {format_value(stated)}, not a lower end, an estimate and an upper end."
        return
    for end, sign, limit in (("lower", -1, derived.lower), ("upper", 1, derived.upper)):
        if stated[end] is not None and not sign * stated[end] >= sign * limit:  # null is unbounded
            value = format_value(stated[end])
            yield f"{path}.{end} is {value}, but the claims support only {limit!r}."
    if not matches_estimate(stated["estimate"], derived):
        expected = "none" if math.isnan(derived.estimate) else f"{derived.estimate:.10g}"
        value = format_value(stated["estimate"])
        yield f"{path}.estimate is {value}, but the counts give {expected}."
