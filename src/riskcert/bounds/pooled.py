"""A weighted mean of each true class's mean loss, given how many examples each class has."""

from typing import NamedTuple, Self

from riskcert.bounds.radii import compute_chernoff_radius
from riskcert.numerics.arrays import Floats
from riskcert.numerics.interval import Tails
from riskcert.numerics.proportion import kl_lower, kl_upper
from riskcert.numerics.rounding import EPS, round_up


class ClassLosses(NamedTuple):
    """For each class: its size, its loss's range, and its total distance from each end."""

    sizes: Floats
    min_loss: Floats
    max_loss: Floats
    above_min: Floats
    below_max: Floats

    @classmethod
    def from_matrix(cls, counts: Floats, loss: Floats) -> Self:
        low, high = loss.min(1), loss.max(1)
        above, below = counts * (loss - low[:, None]), counts * (high[:, None] - loss)
        return cls(counts.sum(1), low, high, above.sum(1), below.sum(1))


def bound_pooled_mean(losses: ClassLosses, weights: Floats, tails: Tails) -> tuple[float, float]:
    """Chernoff's bound, with the sample size of the class that is scarcest for its weight."""
    sizes, min_loss, max_loss, above_min, below_max = losses
    spans = weights * (max_loss - min_loss)
    varies = spans > 0
    operation_count = 4 * (len(sizes) + 4)
    lower, upper = 0.0, 1.0
    if varies.any() and sizes[varies].all():
        example_weights = weights[varies] / sizes[varies]
        hits, misses = example_weights @ above_min[varies], example_weights @ below_max[varies]
        size = spans.sum() * (sizes[varies] / spans[varies]).min()
        radii = [round_up(compute_chernoff_radius(size, tail), operation_count) for tail in tails]
        more, fewer = 1 + operation_count * EPS, 1 - operation_count * EPS
        lower = float(kl_lower(hits * fewer, misses * more, radii[0]))
        upper = float(kl_upper(hits * more, misses * fewer, radii[1]))
    base, span = float(weights @ min_loss), float(spans.sum())
    slack = operation_count * EPS * float(weights @ (abs(min_loss) + abs(max_loss)))
    return base + span * lower - slack, base + span * upper + slack
