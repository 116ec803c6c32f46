"""Validation of the arguments that the named bounds share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Array, Floats, as_float64, get_namespace, to_numpy
from riskcert.numerics.checks import validate_delta, validate_integer

# A risk or KL that float32 arithmetic left this far outside its range is clamped to it.
_RANGE_TOLERANCE = 1e-6
_MAX_KL = 1e100  # every bound is trivial long before this
_MAX_GRID_SIZE = 1000


def validate_arguments(risk: Any, kl: Any, m: Any, delta: Any, min_m: int = 1) -> list[Array]:
    """risk, kl, m and ln(1/delta) in float64: tensors if any argument is one, or else arrays."""
    risk, kl, m, confidence_nats = as_float64(
        risk=risk,
        kl=kl,
        m=_validate_elements(m, lambda value: validate_integer(value, "m", least=min_m)),
        delta=-np.log(_validate_elements(delta, validate_delta)),
    )
    try:
        np.broadcast_shapes(risk.shape, kl.shape, m.shape, confidence_nats.shape)
    except ValueError as error:
        raise InputError(f"The shapes of risk, kl, m and delta do not match: {error}") from error
    if ((risk < -_RANGE_TOLERANCE) | (risk > 1 + _RANGE_TOLERANCE)).any():
        raise InputError(
            "risk must be between 0 and 1. Write 5% as 0.05, and divide a loss by its largest "
            "possible value."
        )
    if (kl < -_RANGE_TOLERANCE).any():
        raise InputError("kl is the divergence KL(Q||P) in nats, so it must not be negative.")
    return [clamp_array(risk, 0.0, 1.0), clamp_array(kl, 0.0, _MAX_KL), m, confidence_nats]


def validate_grid(values: Any, name: str) -> Floats:
    """One positive number or several, as a sorted array without duplicates."""
    grid = np.unique(to_numpy(values, name))
    if not (0 < grid.size <= _MAX_GRID_SIZE and grid[0] >= 1e-30 and grid[-1] <= 1e30):
        raise InputError(
            f"{name} must be a positive number (from 1e-30 to 1e30) or a list of at most "
            f"{_MAX_GRID_SIZE:,} of them, not {format_value(values)}."
        )
    return grid


def clamp_array(value: Array, low: float = -math.inf, high: float = math.inf) -> Array:
    """`value` clamped to [low, high]. A value exactly at either end keeps its gradient."""
    xp = get_namespace(value)
    return xp.where(value < low, low, xp.where(value > high, high, value))[()]


def _validate_elements(values: Any, validate: Callable[[Any], float]) -> Floats:
    entries = np.array(values.tolist() if hasattr(values, "tolist") else values, dtype=object)
    return np.reshape([float(validate(entry)) for entry in entries.flat], entries.shape)
