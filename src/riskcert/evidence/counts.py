"""Evidence that is counted by outcome, and its validation."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from riskcert.certificate.schema import Source
from riskcert.errors import InputError
from riskcert.evidence.analyzer import Evidence
from riskcert.numerics.arrays import to_numpy
from riskcert.numerics.checks import MAX_EXAMPLES, validate_integer
from riskcert.numerics.sparse import SparseCounts


@dataclass(frozen=True, eq=False)
class CountEvidence(Evidence):
    """Counts by outcome. Any sum of them is exact in float64."""

    counts: SparseCounts

    @classmethod
    def validate(
        cls,
        source: Source,
        counts: Any,
        shape: tuple[int, ...],
        *,
        soft: bool = False,
        whole_rows: bool = True,
        expected_total: int | None = None,
    ) -> Self:
        """Counts are integers, unless they are `soft` or a posterior's, with `expected_total`."""
        if not isinstance(counts, SparseCounts):
            counts = SparseCounts.from_dense(to_numpy(counts, "The counts"))
        if counts.shape != shape:
            raise InputError(f"The counts must have shape {shape}, not {counts.shape}.")
        values = counts.values.astype(np.float64)
        if not ((values >= 0) & (values <= MAX_EXAMPLES)).all():
            raise InputError(f"Every count must be a number from 0 to {MAX_EXAMPLES:,}.")
        if not values.any():
            raise InputError("There are no examples to certify.")
        total = float(values.sum())
        size = expected_total or round(total)
        if soft or expected_total:
            if abs(total - size) > min(0.25, 1e-5 * size):
                raise InputError(
                    f"The counts add up to {total:.10g}, not {size:,}. They must add up to the "
                    "number of examples m or, for a Monte Carlo tally, to draws."
                )
            # The spacing of float64 just above the total: no more than rounding already lost.
            spacing = 2.0 ** (math.frexp(size + 1)[1] - 53)
            values = np.rint(values / spacing) * spacing
        elif (values != np.rint(values)).any():
            raise InputError(
                "Counts must be whole numbers: weights and percentages break the guarantee. "
                "For a model's probabilities pass soft=True, and for a posterior kl=."
            )
        size = validate_integer(size, "The sum of the counts")
        counts = replace(counts, values=values)
        counts = _trim_rows(counts) if soft and whole_rows else counts
        is_nonzero = counts.values > 0
        return cls(
            source, size, SparseCounts(shape, counts.indices[is_nonzero], counts.values[is_nonzero])
        )


def _trim_rows(counts: SparseCounts) -> SparseCounts:
    """Rounding may leave a row with more mass than it has examples, which would narrow a bound."""
    rows = counts.indices // counts.shape[-1]
    sizes = counts.sum_by(rows, counts.size // counts.shape[-1])
    if (abs(sizes - np.rint(sizes)) > 1e-5 * sizes).any():
        raise InputError(
            "Each row of soft counts must add up to its class's number of examples: only the "
            "predictions are soft, and weights break the guarantee."
        )
    order = np.lexsort((-counts.values, rows))
    observed_rows, starts = np.unique(rows[order], return_index=True)
    values = counts.values.copy()
    values[order[starts]] -= np.maximum(sizes - np.rint(sizes), 0)[observed_rows]
    return replace(counts, values=values)
