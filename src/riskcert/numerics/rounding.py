"""Outward rounding, of arithmetic and of printed numbers."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal
from typing import TypeVar

import numpy as np

from riskcert.numerics.arrays import Floats

EPS = 2.0**-52
"""Twice the largest relative error of one float64 operation."""

Real = TypeVar("Real", float, Floats)


def round_up(value: Real, operations: int = 4) -> Real:
    """At least the true result of a few operations, none of which cancelled, that gave `value`."""
    return value + abs(value) * ((operations + 1) * EPS)


def round_down(value: Real, operations: int = 4) -> Real:
    """The mirror image of `round_up`."""
    return value - abs(value) * ((operations + 1) * EPS)


def format_upper(value: float, digits: int = 3) -> str:
    """`value` to a few significant digits, never smaller: 0.0095114 prints as 0.00952."""
    return _format_rounded(value, digits, ROUND_CEILING)


def format_lower(value: float, digits: int = 3) -> str:
    """`value` to a few significant digits, never larger."""
    return _format_rounded(value, digits, ROUND_FLOOR)


def _format_rounded(value: float, digits: int, rounding: str) -> str:
    if np.isinf(value):
        return str(value)
    exact = Decimal(value + 0.0)
    whole_digits = exact.adjusted() + 1 if exact.adjusted() < 9 else 0
    rounded = Context(max(digits, whole_digits), rounding).plus(exact)
    return f"{rounded:f}" if -6 <= rounded.adjusted() <= 9 else f"{rounded:e}"
