"""Betting e-values in ball arithmetic, for the sequential gate and the monitor.

A sample is rows of (a, d, count) with 0 <= a <= d <= 1. The null hypothesis is E[a] >= limit E[d].
"""

from collections.abc import Iterable, Sequence

import numpy as np
from flint import arb

from riskcert.audit.exact import Floats, sum_balls

Rows = Sequence[tuple[arb | float, arb | float, int | float]]

_GATE_BETS = (4, 16, 48, 128, 320, 704, 1280, 2048, 2816, 3456, 4064)  # in units of 1/4096
_GATE_WEIGHTS = (1, 2, 2, 5, 10, 24, 48, 60, 60, 36, 8)
_MONITOR_BET_COUNT = 16


def compute_product(rows: Rows, limit: arb, bet: arb) -> arb:
    """The wealth from staking the share `bet` against the null hypothesis on every example."""
    log_factors = (
        count * (bet * (limit * denominator - numerator) / (1 - limit)).log1p()
        for numerator, denominator, count in rows
    )
    return sum_balls(log_factors).exp()


def confirm_sequential_bound(rows: Rows, bound: arb, delta: arb) -> bool:
    """Whether the gate's e-value rejects every ratio of `bound` or more at level `delta`."""
    if bound >= 1:
        return True
    e_value = sum_balls(
        weight * compute_product(rows, bound, arb(bet) / 4096)
        for bet, weight in zip(_GATE_BETS, _GATE_WEIGHTS, strict=True)
    )
    return bool(bound >= 0 and e_value * delta >= sum(_GATE_WEIGHTS))


def guess_sequential_bound(a: Floats, d: Floats, counts: Floats, delta: float) -> float:
    """Where the gate's e-value reaches 1 / `delta`, in floating point. It proves nothing."""
    bets, log_weights = np.divide(_GATE_BETS, 4096), np.log(np.divide(_GATE_WEIGHTS, 256))
    bound = 1.0
    for exponent in range(1, 53):
        trial = bound - 2.0**-exponent
        log_products = counts @ np.log1p(np.outer((trial * d - a) / (1 - trial), bets))
        if np.logaddexp.reduce(log_products + log_weights) >= -np.log(delta):
            bound = trial
    return bound


def replay_monitor(batches: Iterable[Rows], limit: arb) -> Iterable[list[arb]]:
    """The monitor's wealth for each of its bets, after each batch."""
    smallest = ((1 - limit) / limit).min(arb(1)) / 10
    growth = (arb(9) / 10 / smallest).root(_MONITOR_BET_COUNT - 1)
    bets = [smallest * growth**index for index in range(_MONITOR_BET_COUNT)]
    wealth = [arb(0)] * len(bets)
    for number, rows in enumerate(batches, 1):
        stake = arb(1) / (number * (number + 1))
        wealth = [
            (previous + stake) * compute_product(rows, limit, bet)
            for previous, bet in zip(wealth, bets, strict=True)
        ]
        yield wealth
