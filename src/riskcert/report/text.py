"""Certified numbers as text, rounded outward."""

import math
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple, Self

from riskcert.numerics.interval import Interval
from riskcert.numerics.rounding import format_lower, format_upper

NO_ESTIMATE = "-"

_MAX_DIGITS = 13
_FIXED_POINT_EXPONENTS = range(-6, 10)


def format_interval(interval: Interval) -> str:
    """`[lower, upper]`, rounded outward, with enough digits to show how wide it is."""
    return FormattedInterval.from_interval(interval).limits


def format_count(count: float) -> str:
    """Soft and posterior counts have fractions."""
    return f"{count:,.0f}" if abs(count - round(count)) < 1e-6 else f"{count:,.1f}"


class FormattedInterval(NamedTuple):
    """An interval, and its three numbers as every report shows them."""

    interval: Interval
    estimate: str
    lower: str
    upper: str

    @classmethod
    def from_interval(cls, interval: Interval) -> Self:
        return cls(interval, *_format_numbers(*interval))

    @property
    def limits(self) -> str:
        return f"[{self.lower}, {self.upper}]"


@lru_cache(maxsize=4096)  # Among thousands of classes, many have the same counts.
def _format_numbers(lower: float, estimate: float | None, upper: float) -> tuple[str, str, str]:
    """All three have the same decimals, and the larger end has at least three digits."""
    magnitude = max((abs(end) for end in (lower, upper) if math.isfinite(end)), default=0.0)
    last_exponent = _get_exponent(magnitude) - 2 if magnitude != 1 else -3
    if magnitude * 10.0 ** (2 - _MAX_DIGITS) < upper - lower < math.inf:
        last_exponent = min(last_exponent, _get_exponent(upper - lower) - 1)
    is_fixed_point = _get_exponent(magnitude) in _FIXED_POINT_EXPONENTS
    if is_fixed_point:
        last_exponent = min(last_exponent, 0)

    def pad_decimals(number: str) -> str:
        if not (is_fixed_point and math.isfinite(float(number))):
            return number
        return f"{Decimal(number):z.{-last_exponent}f}"

    estimate_text = NO_ESTIMATE
    if estimate is not None:
        estimate_text = (
            f"{estimate:z.{-last_exponent}f}"
            if is_fixed_point
            else f"{estimate:.{_count_digits(magnitude, last_exponent)}g}"
        )
    return (
        estimate_text,
        pad_decimals(_format_floor(lower, last_exponent)),
        pad_decimals(_format_ceiling(upper, last_exponent)),
    )


def _format_floor(value: float, last_exponent: int) -> str:
    if _count_digits(value, last_exponent) > 0:
        return format_lower(value, _count_digits(value, last_exponent))
    return "0" if value >= 0 else f"-1e{last_exponent}"


def _format_ceiling(value: float, last_exponent: int) -> str:
    if _count_digits(value, last_exponent) > 0:
        return format_upper(value, _count_digits(value, last_exponent))
    return "0" if value <= 0 else f"1e{last_exponent}"


def _count_digits(value: float, last_exponent: int) -> int:
    """How many significant digits of `value` lie at or above 10**last_exponent."""
    return _get_exponent(value) - last_exponent + 1 if math.isfinite(value) else 1


def _get_exponent(value: float) -> int:
    return Decimal(value).adjusted()
