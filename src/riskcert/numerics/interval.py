"""The answer to every query."""

from typing import Any, NamedTuple, Self

import numpy as np

from riskcert.certificate.schema.witness import Side as Side
from riskcert.errors import NumericalError
from riskcert.numerics.arrays import Floats
from riskcert.numerics.rounding import EPS, format_lower, format_upper

NO_CLAIM = "the metric's own range"


class _Ends(NamedTuple):
    lower: float
    estimate: float | None
    upper: float


class Interval(_Ends):
    """`lower <= truth <= upper`, with the value seen in the sample where there is one.

    `claims` names what produced the lower and the upper end.
    """

    claims: tuple[str, str] = (NO_CLAIM, NO_CLAIM)

    @classmethod
    def of(cls, lower: Any, estimate: Any, upper: Any, *claims: str) -> Self:
        """From NumPy scalars, with NaN for no estimate, and one claim for both ends or one each."""
        if not lower <= upper:
            raise NumericalError(f"An interval came out as [{lower}, {upper}].")
        known = estimate is not None and estimate == estimate
        interval = cls(float(lower) + 0.0, float(estimate) if known else None, float(upper) + 0.0)
        interval.claims = (claims[0], claims[-1])
        return interval

    def __str__(self) -> str:
        return f"[{format_lower(self.lower)}, {format_upper(self.upper)}]"

    def intersect(self, other: "Interval") -> "Interval":
        """The better of each end, for two intervals on the same number."""
        lower = self if self.lower >= other.lower else other
        upper = self if self.upper <= other.upper else other
        return self.of(lower.lower, self.estimate, upper.upper, lower.claims[0], upper.claims[1])

    def complement(self) -> "Interval":
        """One minus a proportion."""
        lower, upper = max(0.0, 1 - self.upper - EPS), min(1.0, 1 - self.lower + EPS)
        estimate = None if self.estimate is None else 1 - self.estimate
        return self.of(lower, estimate, upper, *reversed(self.claims))

    def subtract(self, other: "Interval") -> "Interval":
        """The difference between two numbers."""
        slack = 2 * EPS * max(map(abs, (self.lower, self.upper, other.lower, other.upper)))
        estimate = None
        if self.estimate is not None and other.estimate is not None:
            estimate = self.estimate - other.estimate
        lower, upper = self.lower - other.upper - slack, self.upper - other.lower + slack
        return self.of(lower, estimate, upper, *self.claims)


class IntervalArray(NamedTuple):
    """Intervals in bulk, all from one `claim`. An estimate is NaN where there is none."""

    lower: Floats
    estimate: Floats
    upper: Floats
    claim: str

    def get_interval(self, *index: int) -> Interval:
        return Interval.of(self.lower[index], self.estimate[index], self.upper[index], self.claim)

    def select(self, indices: Any) -> "IntervalArray":
        lower, estimate, upper, claim = self
        return IntervalArray(lower[indices], estimate[indices], upper[indices], claim)


class Tails(NamedTuple):
    """The probability that the lower end, and that the upper end, may be wrong.

    A tail of 0 asks for the trivial end. A theorem that bounds both ends at once takes `total`.
    """

    lower: float
    upper: float

    @property
    def total(self) -> float:
        return self.lower + self.upper


def join_claims(*claims: str) -> str:
    """The name of a bound that rests on all of `claims`, each mentioned once."""
    return " with ".join(dict.fromkeys(name for own in claims for name in own.split(" with ")))


def divide_or_default(hits: Floats, trials: Floats, default: float = np.nan) -> Floats:
    """hits / trials, or `default` where there are no trials."""
    result: Floats = np.divide(hits, trials, out=np.full(np.shape(hits), default), where=trials > 0)
    return result
