"""The largest difference between groups, from intervals that hold together."""

from collections.abc import Sequence

import numpy as np

from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Interval, IntervalArray
from riskcert.numerics.rounding import round_down, round_up

GAP_CLAIM = "the groups' intervals"


def bound_gap(intervals: Sequence[Interval]) -> Interval:
    """Limits on the highest group's value minus the lowest group's."""
    return bound_gaps(*np.array(intervals, dtype=np.float64).T[..., None]).get_interval(0)


def bound_gaps(lower: Floats, estimate: Floats, upper: Floats) -> IntervalArray:
    """The same for each column of arrays that have a row for each of two or more groups."""
    (lowest, next_lowest), (next_highest, highest) = np.sort(lower, 0)[:2], np.sort(upper, 0)[-2:]
    # A group is not compared with itself.
    largest = np.where(
        lower.argmin(0) == upper.argmax(0),
        np.maximum(highest - next_lowest, next_highest - lowest),
        highest - lowest,
    )
    # The difference between 1 and 0 is exact, and the gap in a proportion should not pass 1.
    is_exact = (largest == 1) & (lowest == 0) & (highest == 1)
    smallest = round_down(np.maximum(lower.max(0) - upper.min(0), 0.0))
    largest = np.where(is_exact, largest, round_up(largest))
    return IntervalArray(smallest, np.ptp(estimate, axis=0), largest, GAP_CLAIM)
