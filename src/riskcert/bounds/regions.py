"""Sets that contain the true distribution, and the largest mean loss in each.

`maximize_loss` returns the value of a dual at some nu, so it is an upper bound whatever nu is.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from riskcert.bounds.radii import Radius
from riskcert.numerics.arrays import Floats
from riskcert.numerics.inverse import WitnessedBound, solve_inverse, solve_nested_inverse
from riskcert.numerics.rounding import EPS

Merge = Callable[[Floats], Floats]
"""Maps a value for each type to its sums over fewer types."""


@dataclass(frozen=True, eq=False)
class Simplex:
    """Every distribution."""

    name: ClassVar[str] = "simplex"

    def merge_types(self, merge: Merge) -> Self:
        return self

    def maximize_loss(self, loss: Floats) -> WitnessedBound:
        return WitnessedBound(loss.max(-1), loss.max(-1))


@dataclass(frozen=True, eq=False)
class Ball:
    """Distributions within `radius` of the sample's, which is within `sampling` of the counts."""

    name: ClassVar[str] = "ball"
    counts: Floats
    radius: Radius
    sampling: Radius | None = None

    def merge_types(self, merge: Merge) -> Self:
        return replace(self, counts=merge(self.counts))

    def maximize_loss(self, loss: Floats) -> WitnessedBound:
        # Of the unobserved types, only the costliest can matter.
        observed = np.flatnonzero(self.counts)
        counts = np.append(self.counts[observed], 0.0)
        loss = np.concatenate([loss[..., observed], loss.max(-1, keepdims=True)], axis=-1)
        if self.sampling is None:
            return solve_inverse(counts, self.radius.value, loss)
        return solve_nested_inverse(counts, self.sampling.value, self.radius.value, loss)


@dataclass(frozen=True, eq=False)
class Box:
    """Distributions with each type's probability between its limits."""

    name: ClassVar[str] = "box"
    lower: Floats
    upper: Floats

    def merge_types(self, merge: Merge) -> Self:
        return replace(self, lower=merge(self.lower), upper=merge(self.upper))

    def maximize_loss(self, loss: Floats) -> WitnessedBound:
        # Spare probability goes to the costliest types first; nu is the loss where it runs out.
        order = np.argsort(-loss, axis=-1)
        capacity = np.take_along_axis(
            np.broadcast_to(self.upper - self.lower, loss.shape), order, -1
        )
        filled_count = (capacity.cumsum(-1) < 1 - self.lower.sum(-1, keepdims=True)).sum(
            -1, keepdims=True
        )
        last = np.take_along_axis(order, np.minimum(filled_count, loss.shape[-1] - 1), -1)
        nu = np.take_along_axis(loss, last, -1)

        excess = loss - nu
        terms = excess * np.where(excess > 0, self.upper, self.lower)
        nu = nu[..., 0]
        error = EPS * ((loss.shape[-1] + 4) * abs(terms).sum(-1) + 2 * abs(nu))
        return WitnessedBound(nu + terms.sum(-1) + error, nu)


Region = Simplex | Ball | Box
