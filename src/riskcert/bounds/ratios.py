"""Limits on one class's ratios that follow from limits on other proportions."""

from collections.abc import Callable

import numpy as np

from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval, IntervalArray, divide_or_default, join_claims
from riskcert.numerics.rounding import EPS, round_down, round_up
from riskcert.numerics.sparse import Quadrants

HitsAndMisses = Callable[[Quadrants], tuple[Floats, Floats]]
"""The ratio hits / (hits + misses), where each is a sum of quadrants."""


def bound_ratio_from_cells(
    ratio: HitsAndMisses, cells: IntervalArray, class_shares: Floats | None = None
) -> IntervalArray:
    """A ratio at the worst corners of the cells' intervals. Known class shares narrow them."""
    low, high = map(Quadrants.from_probabilities, (cells.lower, cells.upper))
    if class_shares is None:
        negatives = 1 - high.tp - high.fn, 1 - low.tp - low.fn
    else:
        negatives = 1 - class_shares, 1 - class_shares
        fn = class_shares - high.tp, class_shares - low.tp
        slack = 2 * EPS * class_shares
        low, high = low._replace(fn=np.maximum(fn[0] - slack, 0)), high._replace(fn=fn[1] + slack)
    operation_count = 2 * len(cells.lower) + 8
    slack = operation_count * EPS * (1 + high.fn + high.fp)
    low = low._replace(tn=np.maximum(negatives[0] - high.fp - slack, 0))
    high = high._replace(tn=negatives[1] - low.fp + slack)

    (min_hits, min_misses), (max_hits, max_misses) = ratio(low), ratio(high)
    lower = round_down(divide_or_default(min_hits, min_hits + max_misses, 0.0), operation_count)
    upper = round_up(divide_or_default(max_hits, max_hits + min_misses, 1.0), operation_count)
    hits, misses = ratio(Quadrants.from_probabilities(cells.estimate))
    estimate = divide_or_default(hits, hits + misses)
    return IntervalArray(lower, estimate, np.minimum(upper, 1), cells.claim)


def bound_npv_from_margins(
    recall: IntervalArray, margins: IntervalArray, estimate: Floats
) -> IntervalArray:
    """NPV = 1 - r (1 - recall) / (1 - c), for a class's true share r and predicted share c."""
    (min_true, min_predicted), (max_true, max_predicted) = margins.lower, margins.upper
    most_missed = divide_or_default(max_true * (1 - recall.lower), 1 - max_predicted, 1.0)
    least_missed = divide_or_default(min_true * (1 - recall.upper), 1 - min_predicted, 0.0)
    lower, upper = 1 - round_up(most_missed) - EPS, 1 - round_down(least_missed) + EPS
    claim = join_claims(recall.claim, margins.claim)
    return IntervalArray(lower.clip(0, 1), estimate, upper.clip(0, 1), claim)


def bound_f1_from_jaccard(jaccard: IntervalArray) -> IntervalArray:
    lower, estimate, upper = (2 * j / (1 + j) for j in jaccard[:3])
    return IntervalArray(round_down(lower), estimate, np.minimum(round_up(upper), 1), jaccard.claim)


def bound_f1_from_parts(
    recall: IntervalArray, precision: IntervalArray, estimate: Floats
) -> IntervalArray:
    """F1 is the harmonic mean of recall and precision, and increases with both."""
    lower, upper = (
        divide_or_default(2 * r * p, r + p, 0.0)
        for r, p in ((recall.lower, precision.lower), (recall.upper, precision.upper))
    )
    claim = join_claims(recall.claim, precision.claim)
    return IntervalArray(round_down(lower), estimate, np.minimum(round_up(upper), 1), claim)


def average_intervals(intervals: IntervalArray) -> Interval:
    """The mean of proportions."""
    lower, estimate, upper = (float(values.sum()) / len(values) for values in intervals[:3])
    operation_count = len(intervals.lower) + 2
    lower, upper = round_down(lower, operation_count), min(round_up(upper, operation_count), 1)
    return Interval.of(lower, estimate, upper, intervals.claim)
