"""A test that the labelled rows are a uniformly random subset of all rows."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray
from scipy import special

from riskcert.errors import InputError
from riskcert.numerics.arrays import Floats

FALSE_REFUSAL_RATE = 1e-4


def check_random_subset(
    is_labelled: NDArray[np.bool_],
    counts: Floats,
    categories: Mapping[str, NDArray[np.int64]],
    ordered: Mapping[str, NDArray[np.int64]],
) -> None:
    """Refuse labelled rows that clearly differ from the rest in something that every row has.

    Row i stands for `counts[i]` rows. Each value of `categories` and each threshold of `ordered`,
    which hold codes from 0 under a description, gets a binomial test with a Bonferroni correction.
    """
    in_subset = is_labelled if 2 * counts @ is_labelled <= counts.sum() else ~is_labelled
    size = int(counts @ in_subset)
    for description, codes in {**categories, **ordered}.items():
        hits, totals = (np.bincount(codes, weights) for weights in (counts * in_subset, counts))
        hits, totals = hits[totals > 0].astype(np.int64), totals[totals > 0]
        if description in ordered:
            hits, totals = hits.cumsum(), totals.cumsum()
        shares = np.minimum(totals / counts.sum(), 1.0)
        tails = np.minimum(special.bdtr(hits, size, shares), special.bdtrc(hits - 1, size, shares))
        p_value = 2 * len(tails) * (len(categories) + len(ordered)) * tails.min()
        if p_value < FALSE_REFUSAL_RATE:
            raise InputError(
                f"The rows with reference labels are not a random subset: they differ from the "
                f"rest in {description} (p < {max(p_value * 1.1, 1e-99):.1e}). Labelling only "
                "doubtful rows, or the first rows of a sorted file, biases the bound. Label a "
                "uniformly random subset of the rows."
            )
