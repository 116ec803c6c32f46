"""Gaffke's bound and its sample, as stored. The checker imports this, so it has no arithmetic."""

import operator
from itertools import pairwise
from typing import Annotated, Literal

import msgspec

Side = Literal["lower", "upper"]


class GaffkeBound(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """A one-sided bound `value`, and the parameters that confirm it without a solver.

    Weights are scaled so that the largest possible one is 1. The tail probability at `value` is
    bounded by a binomial tail if `tilt` is 0, by Chernoff's bound at `tilt` if `term_count` is 0,
    and otherwise by `term_count` terms of the trapezoid rule at `tilt * (1 + 1j * k * step)`.
    A nonzero `grid` is a power of two: the observations were rounded outward to its multiples.
    """

    value: float
    tilt: float = 0.0
    step: float = 0.0
    term_count: int = 0
    grid: float = 0.0


class HistogramRecord(msgspec.Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """Bin i holds `counts[i]` observations, whose coordinate c is in `[lower[c][i], upper[c][i]]`.

    The coordinates are a value, or a numerator and a denominator. Without `upper` the observations
    equal `lower`. `members` is sorted, and says which of several histograms each bin belongs to.
    """

    counts: list[Annotated[int, msgspec.Meta(ge=1, le=10**12)]]
    lower: Annotated[list[list[float]], msgspec.Meta(min_length=1, max_length=2)]
    upper: list[list[float]] | None = None
    members: list[Annotated[int, msgspec.Meta(ge=0, le=2**40)]] | None = None

    def __post_init__(self) -> None:
        upper = self.lower if self.upper is None else self.upper
        members = self.counts if self.members is None else self.members
        lengths = {len(self.counts), len(members), *map(len, self.lower), *map(len, upper)}
        if len(lengths) > 1 or len(upper) != len(self.lower):
            raise ValueError("The arrays of a histogram differ in length")
        columns = zip(self.lower, upper, strict=True)
        if not all(all(map(operator.le, lows, highs)) for lows, highs in columns):
            raise ValueError("A bin of a histogram has lower > upper")
        if any(first > second for first, second in pairwise(self.members or [])):
            raise ValueError("The members of a histogram are not sorted")
