"""Betting e-values for a ratio E[a] / E[d], with 0 <= a <= d <= 1. A mean has d = 1.

If the ratio is at least `limit`, then for every bet in [0, 1) the factor

    1 + bet (limit d - a) / (1 - limit)  =  (1 - bet d) + bet (d - a) / (1 - limit)

is positive and has mean at most 1. Products of factors are then supermartingales, and by Ville's
inequality a fixed mixture of them ever reaches 1 / delta with probability at most delta. The
factors grow with `limit`, so the rejected limits form an interval: a confidence sequence.
"""

import math
from typing import NamedTuple

import numpy as np

from riskcert.errors import NumericalError
from riskcert.numerics.arrays import Floats
from riskcert.numerics.rounding import EPS, round_up

# The gate's mixture: bets in units of 1/4096, and weights in units of 1/256. The small bets serve
# large samples with narrow margins. Saved verdicts are checked against these numbers.
_GATE_MIXTURE = {
    4: 1, 16: 2, 48: 2, 128: 5, 320: 10, 704: 24, 1280: 48, 2048: 60, 2816: 60, 3456: 36, 4064: 8
}  # fmt: skip
GATE_BETS = np.array(list(_GATE_MIXTURE)) / 4096
GATE_WEIGHTS = np.array(list(_GATE_MIXTURE.values())) / 256

_MONITOR_BET_COUNT = 16
_BISECTION_STEPS = 44


class RatioSample(NamedTuple):
    """The pair (`numerators[i]`, `denominators[i]`) was observed `counts[i]` times."""

    numerators: Floats
    denominators: Floats
    counts: Floats


def compute_log_factors(sample: RatioSample, limit: float, bets: Floats) -> Floats:
    """Lower bounds on the log factors: one row for each pair and one column for each bet."""
    numerators, denominators = sample.numerators[:, None], sample.denominators[:, None]
    is_ordered = (numerators >= 0) & (numerators <= denominators) & (denominators <= 1)
    if not (is_ordered.all() and 0 <= limit < 1):
        raise NumericalError(f"A bet needs 0 <= a <= d <= 1 and 0 <= limit < 1, got {limit=}.")
    gains, losses = limit * denominators / (1 - limit), numerators / (1 - limit)
    # The margin covers the rounding of both quotients, their difference and the product.
    payoffs = np.maximum(gains - losses - 4 * EPS * (gains + losses), -1.0)
    returns = bets * payoffs
    log_factors: Floats = np.log1p(returns - EPS * np.abs(returns))
    return log_factors - 4 * EPS * np.abs(log_factors)


def compute_log_products(sample: RatioSample, limit: float, bets: Floats) -> Floats:
    """For each bet, a lower bound on the log of the product of the sample's factors."""
    log_factors = compute_log_factors(sample, limit, bets)
    error = (len(log_factors) + 2) * EPS * (sample.counts @ np.abs(log_factors))
    return sample.counts @ log_factors - error


def mix_log_values(log_values: Floats, weights: Floats | float) -> Floats:
    """A lower bound on ln sum(weights exp(log_values)) over the last axis."""
    peak = log_values.max(axis=-1)
    log_sum = np.log((weights * np.exp(log_values - peak[..., None])).sum(axis=-1))
    # exp magnifies the rounding of its argument, which is above -746 unless the term is 0.
    mixed: Floats = peak + log_sum - EPS * (2 * np.abs(peak) + 1024)
    return mixed


def compute_log_threshold(delta: float) -> float:
    """An upper bound on ln(1 / delta), the log e-value at which a test rejects."""
    return round_up(-math.log(delta))


def compute_log_e_value(sample: RatioSample, limit: float) -> float:
    """A lower bound on the gate's log e-value against "the ratio is at least `limit`"."""
    return float(mix_log_values(compute_log_products(sample, limit, GATE_BETS), GATE_WEIGHTS))


def bound_ratio_sequentially(sample: RatioSample, delta: float) -> float:
    """An upper bound on the ratio that holds at every size of one growing i.i.d. sample."""
    log_threshold = compute_log_threshold(delta)
    lower, upper = 0.0, 1.0
    for _ in range(_BISECTION_STEPS):
        middle = (lower + upper) / 2
        if compute_log_e_value(sample, middle) >= log_threshold:
            upper = middle
        else:
            lower = middle
    return upper


def build_monitor_bets(limit: float) -> Floats:
    """The monitor's bets against "the ratio is at least `limit`", which it weighs equally.

    The best bet on a proportion that falls from `limit` to p is 1 - p / limit, so the grid is
    geometric, from a change of a tenth in the rarer outcome up to a near-total one.
    """
    return np.geomspace(0.1 * min(1.0, (1 - limit) / limit), 0.9, _MONITOR_BET_COUNT)


def update_log_wealth(log_wealth: Floats | None, log_products: Floats, batch_number: int) -> Floats:
    """A lower bound on ln W_k, where W_k = (W_{k-1} + 1 / (k (k + 1))) x the batch's product.

    Each batch k starts a test with the stake 1 / (k (k + 1)). The stakes sum to 1, so W_k plus the
    stakes not yet used is a supermartingale that starts at 1. `log_wealth` is None for W_0 = 0.
    """
    log_stake = -round_up(math.log(batch_number * (batch_number + 1)))
    log_capital = log_stake if log_wealth is None else np.logaddexp(log_wealth, log_stake)
    error = 4 * EPS * (np.abs(log_capital) + np.abs(log_products) + abs(log_stake))
    updated: Floats = log_capital + log_products - error
    return updated
