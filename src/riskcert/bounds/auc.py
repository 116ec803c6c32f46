"""Lower limits on AUC, with ties counted as one half, given the sizes of the two classes."""

import numpy as np

from riskcert.bounds import gaffke
from riskcert.bounds.convex_order import bound_dominated_mean
from riskcert.certificate.schema.scores import AucLimit
from riskcert.numerics.arrays import Integers
from riskcert.numerics.rounding import round_down


def bound_auc(half_wins: int, small_size: int, large_size: int, tail: float) -> AucLimit:
    """The sample's AUC is an average of means of `small_size` independent pairs."""
    if not (small_size and tail):
        return AucLimit(0.0)
    estimate = round_down(half_wins / (2 * small_size * large_size))
    return AucLimit(*bound_dominated_mean(estimate, small_size, tail))


def bound_auc_from_placements(placements: Integers, large_size: int, tail: float) -> AucLimit:
    """Two steps, at `tail / 2` each. `placements` counts them in equal bins of [0, 1].

    Given the large class, the placements of the small one are i.i.d. Their mean is itself a mean
    over the large class of i.i.d. values in [0, 1], whose expectation is the AUC.
    """
    if not tail:
        return AucLimit(0.0)
    lower_edges = np.arange(len(placements)) / len(placements)
    mean = gaffke.bound_mean(lower_edges, placements, (0, 1), tail / 2, "lower")
    return AucLimit(*bound_dominated_mean(mean.value, large_size, tail / 2), mean)
