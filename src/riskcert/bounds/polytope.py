"""Exact limits over a polytope of distributions on a few cells, from its vertices."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Self

Vector = tuple[Fraction, ...]
Weights = Sequence[int | Fraction]
Range = tuple[float, float]


def compute_dot(first: Weights, second: Weights) -> int | Fraction:
    total: int | Fraction = sum(map(operator.mul, first, second))
    return total


def round_fraction(value: Fraction, direction: float) -> float:
    """The nearest float to `value` on the side of `direction`, which is -inf or inf."""
    nearest = float(value)
    is_outward = nearest >= value if direction > 0 else nearest <= value
    return nearest if is_outward else math.nextafter(nearest, direction)


@dataclass(frozen=True)
class Polytope:
    """The convex hull of `vertices`. Each is proportional to a distribution."""

    vertices: Sequence[Weights]

    @classmethod
    def from_rates(cls, false_positive: Range, true_positive: Range, prevalence: Range) -> Self:
        """The cells (TN, FP, FN, TP) are linear in each rate, so the corners span them."""
        ends = (
            map(float.as_integer_ratio, own) for own in (false_positive, true_positive, prevalence)
        )
        # The rates are a / b and c / d, and the prevalence is e / f. Integers are the fastest.
        return cls(
            [
                ((f - e) * (b - a) * d, (f - e) * a * d, e * (d - c) * b, e * c * b)
                for (a, b), (c, d), (e, f) in product(*ends)
            ]
        )

    @classmethod
    def from_losses(cls, cell_count: int, losses: Iterable[Vector]) -> Self:
        """The distributions under which the mean of each loss is at most 0."""
        cells = range(cell_count)
        # Each vertex with the constraints that it meets with equality. The first are p[i] >= 0.
        active = {tuple(Fraction(i == j) for i in cells): set(cells) - {j} for j in cells}
        for constraint, loss in enumerate(losses, cell_count):
            means = {vertex: compute_dot(vertex, loss) for vertex in active}
            kept = {
                v: active[v] | ({constraint} if not m else set())
                for v, m in means.items()
                if m <= 0
            }
            for inside, outside in product(kept, active.keys() - kept.keys()):
                shared = active[inside] & active[outside]
                if means[inside] and len(shared) >= cell_count - 2:  # true of every edge
                    step = Fraction(means[inside], means[inside] - means[outside])
                    crossing = tuple(
                        a + step * (b - a) for a, b in zip(inside, outside, strict=True)
                    )
                    kept.setdefault(crossing, set()).update(shared, [constraint])
            active = kept
        return cls(list(active))

    def bound_ratio(self, numerator: Weights, denominator: Weights) -> tuple[float, float]:
        """Limits on a ratio with 0 <= numerator <= denominator, wherever it is defined."""
        ratios = [
            Fraction(compute_dot(vertex, numerator), trials)
            for vertex in self.vertices
            if (trials := compute_dot(vertex, denominator))
        ]
        lower, upper = min(ratios, default=Fraction(0)), max(ratios, default=Fraction(1))
        return round_fraction(lower, -math.inf), round_fraction(upper, math.inf)

    def maximize_loss(self, loss: Vector) -> float:
        means = (Fraction(compute_dot(vertex, loss), sum(vertex)) for vertex in self.vertices)
        return round_fraction(max(means), math.inf)
