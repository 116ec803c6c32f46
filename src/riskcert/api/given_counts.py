"""Reading the counts, and the description of their source, that `certify_counts` is given."""

from typing import Any

import numpy as np

from riskcert import tables
from riskcert.assumptions import Assumption
from riskcert.certificate.schema import FromPosterior, HeldOut, SingleDraw, Source
from riskcert.error_types import Bands, Types
from riskcert.error_types.costs import get_axis_names
from riskcert.error_types.labels import LabelIndex, sort_labels, validate_labels
from riskcert.errors import InputError
from riskcert.numerics.arrays import to_numpy
from riskcert.numerics.checks import validate_real
from riskcert.numerics.sparse import SparseCounts
from riskcert.tables import Tally
from riskcert.tables.matrix import is_total

MIN_LOG_RATIO = -30
"""A draw from the posterior falls below this with probability at most exp(-30)."""
_ORIENTATION = (Assumption("true-classes-in-rows"),)


def convert_to_tally(matrix: Any, labels: Any, types: Any) -> Tally:
    if hasattr(matrix, "tally"):
        if labels is not None:
            raise InputError("Give the labels to the Counter, not here.")
        tally: Tally = matrix.tally()
        return tally
    counts = to_numpy(matrix, "The counts")
    if counts.ndim == 1 or isinstance(types, Bands | Types):
        return Tally((), SparseCounts.from_dense(counts))
    names = get_axis_names(matrix)
    if names is not None and counts.shape == tuple(map(len, names)):
        return _convert_crosstab(counts, *names, labels)
    if counts.ndim != 2 or len(counts) != len(counts.T):
        raise InputError(f"The counts must be a square matrix, not of shape {counts.shape}.")
    labels = validate_labels(range(len(counts)) if labels is None else labels)
    return Tally(labels, SparseCounts.from_dense(counts), assumptions=_ORIENTATION)


def _convert_crosstab(counts: Any, rows: list[Any], columns: list[Any], labels: Any) -> Tally:
    """A cross-tabulation lacks a row or a column for each class that never occurred there."""
    rows, columns = list(validate_labels(rows)), list(validate_labels(columns))
    if is_total(str(rows[-1]), counts) or is_total(str(columns[-1]), counts.T):
        raise InputError("The last row or column holds totals. Leave them out: margins=False.")
    all_labels = labels
    if labels is None:
        axes = {
            "The rows": rows + rows[:1] * len(columns),
            "The columns": columns[:1] * len(rows) + columns,
        }
        all_labels = rows if rows == columns else sort_labels(tables.encode_labels(axes)[0])
    index = LabelIndex(validate_labels(all_labels))
    square = np.zeros((len(index), len(index)))
    np.add.at(square, np.ix_(*([index.find(n) for n in axis] for axis in (rows, columns))), counts)
    return Tally(
        index.labels,
        SparseCounts.from_dense(square),
        labels_inferred=labels is None,
        assumptions=_ORIENTATION,
    )


def build_source(
    tally: Tally, kl: float | None, m: int | None, draws: int | None, log_ratio: Any, soft: bool
) -> Source:
    if kl is None:
        if m is not None or draws is not None:
            raise InputError("m and draws describe a posterior's counts, so they need kl.")
        return HeldOut(soft) if log_ratio is None else SingleDraw(_clip_log_ratio(log_ratio), soft)
    if log_ratio is not None:
        raise InputError("Give kl for the randomised predictor or log_ratio for a draw, not both.")
    if m is None and draws is not None:
        raise InputError("A Monte Carlo tally needs m, the number of examples, as well as draws.")
    if m is None:
        total = float(np.nan_to_num(tally.sparse_counts.values).sum())
        m = max(1, round(min(total, 1e18)))
    return FromPosterior(kl, m, draws, soft)


def _clip_log_ratio(log_ratio: Any) -> float:
    """A negative value would tighten the bound on the caller's word alone, so it counts as 0."""
    value = validate_real(log_ratio, "log_ratio")
    if value < MIN_LOG_RATIO:
        raise InputError(
            f"log_ratio={value:g} is below {MIN_LOG_RATIO}, which a draw from the posterior almost "
            "never is. Check its sign: it is ln Q(h) - ln P(h), posterior over prior."
        )
    return max(value, 0.0)
