"""Checks on the scalar arguments that many functions share."""

import math
from typing import Any

from riskcert.certificate.schema.layout import MIN_DELTA
from riskcert.certificate.schema.records import MAX_EXAMPLES
from riskcert.errors import InputError, format_value

MAX_CERTIFICATE_DELTA = 0.5

__all__ = [
    "MAX_EXAMPLES",
    "validate_certificate_delta",
    "validate_delta",
    "validate_integer",
    "validate_real",
]


def validate_real(value: Any, name: str) -> float:
    try:
        number = math.nan if isinstance(value, str | bytes | bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {format_value(value)}.")
    return number


def validate_integer(value: Any, name: str, least: int = 1, most: int = MAX_EXAMPLES) -> int:
    number = validate_real(value, name)
    if not (number.is_integer() and least <= number <= most):
        raise InputError(
            f"{name} must be a whole number from {least} to {most:,}, not {format_value(value)}."
        )
    return int(number)


def validate_delta(value: Any) -> float:
    delta = validate_real(value, "delta")
    if not MIN_DELTA <= delta < 1:
        raise InputError(
            f"delta is the probability that the guarantee fails, so it must be below 1 and "
            f"at least {MIN_DELTA}, not {format_value(value)}. For 95% confidence use 0.05."
        )
    return delta


def validate_certificate_delta(value: Any) -> float:
    """The delta of a new certificate or gate. A large one is a confidence typed by mistake."""
    delta = validate_delta(value)
    if delta > MAX_CERTIFICATE_DELTA:
        raise InputError(
            f"delta={delta} would let the guarantee fail more often than not. It is the "
            "probability of failure, not the confidence: for 95% confidence use 0.05."
        )
    return delta
