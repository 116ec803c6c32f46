"""Choosing the split by growing a pilot.

The pilot is a prefix of one fixed permutation. Each decision uses that prefix alone, and the prefix
only grows. Its final size is therefore a stopping time, and the remaining units are still
independent draws that no choice has seen.
"""

import math
from collections.abc import Callable

import numpy as np

from riskcert.tabular.blending import probe_objective, select_objective
from riskcert.tabular.config import DEFAULT_PRIOR_FRACTION
from riskcert.tabular.features import Features
from riskcert.tabular.prior import Prior

_PILOT_FRACTIONS = (0.3, 0.5)
_FRACTIONS = tuple(percent / 100 for percent in range(30, 85, 5))
_MIN_UNITS = 300  # below this, a pilot's learning curve is noise
_CURVE_SHARE = 1 / 3
_TYPICAL_EXPONENT = 0.1
_TYPICAL_EXPONENT_WEIGHT = 200  # in units of the pilot
_EXPONENT_DECAY = 0.8  # learning curves flatten


def select_prior_fraction(
    select_prior: Callable[[float], Prior], unit_count: int, advance: Callable[[float], None]
) -> float:
    """The prior's share of the units with the lowest predicted bound."""
    if unit_count < _MIN_UNITS:
        return DEFAULT_PRIOR_FRACTION
    for fraction, next_fraction in zip(_PILOT_FRACTIONS, (*_PILOT_FRACTIONS[1:], 1), strict=True):
        best_fraction = _predict_best_fraction(select_prior(fraction), fraction)
        advance(1 / len(_PILOT_FRACTIONS))
        if best_fraction <= next_fraction:
            break
    return best_fraction


def _predict_best_fraction(pilot: Prior, pilot_fraction: float) -> float:
    """Extrapolates the pilot's cross-validated cost as a power of the training size."""
    inputs = Features.fit(pilot.inputs)(pilot.inputs)
    objective, blend = select_objective(pilot, inputs)
    reduced = probe_objective(pilot, inputs, objective, _CURVE_SHARE)
    loss_ratio = (reduced.smooth_loss + 1e-6) / (blend.smooth_loss + 1e-6)
    measured = _EXPONENT_DECAY * np.clip(math.log(loss_ratio, 1 / _CURVE_SHARE), 0, 1)
    exponent = np.average(
        [measured, _TYPICAL_EXPONENT], weights=[pilot.unit_count, _TYPICAL_EXPONENT_WEIGHT]
    )

    def predict_bound(fraction: float) -> float:
        factor = (fraction / pilot_fraction) ** -exponent
        certifying_count = (1 - fraction) * pilot.total_unit_count
        mean, variance = factor * blend.mean, factor * blend.variance
        return pilot.bound_estimate.evaluate(mean, variance, certifying_count)

    return min((each for each in _FRACTIONS if each >= pilot_fraction), key=predict_bound)
