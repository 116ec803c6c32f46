"""Bands of regression error (Adams et al., Section 2)."""

from typing import Any, Literal, get_args

import numpy as np

from riskcert.certificate.schema.counts import MAX_EDGES, BandsRecord
from riskcert.error_types.custom import NamedOutcomes
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, Integers, to_numpy
from riskcert.numerics.rounding import EPS

Measure = Literal["absolute", "signed", "relative"]


class Bands(NamedOutcomes):
    """Cuts the error of a regression at `edges`. An error on an edge is in the band below it.

    `measure` is "absolute" for |predicted - true|, "signed" for predicted - true, or "relative"
    for |predicted - true| / |true|. The last band has no upper end.
    """

    kind = "bands"

    def __init__(self, edges: Any, measure: Measure = "absolute") -> None:
        if measure not in get_args(Measure):
            raise InputError(
                f"measure must be one of {get_args(Measure)}, not {format_value(measure)}."
            )
        cuts = np.atleast_1d(to_numpy(edges, "edges"))
        self.measure = measure
        self.floor = -np.inf if measure == "signed" else 0.0
        if cuts.ndim > 1 or not 1 <= len(cuts) <= MAX_EDGES:
            raise InputError(f"Give between 1 and {MAX_EDGES:,} band edges, such as [1, 5, 10].")
        if not (np.isfinite(cuts).all() and (cuts[1:] > cuts[:-1]).all() and cuts[0] >= self.floor):
            raise InputError(
                "Band edges must be finite and increasing, and not negative unless the measure is "
                f"signed, but they are {format_value(cuts.tolist())}."
            )
        self.edges: tuple[float, ...] = tuple((cuts + 0.0).tolist())
        super().__init__(self.encode().get_labels(), "band")

    def __repr__(self) -> str:
        return f"Bands({list(self.edges)}, {self.measure!r})"

    def encode(self) -> BandsRecord:
        return BandsRecord(list(self.edges), self.measure)

    def compute_errors(self, true: Any, predicted: Any, xp: Any = np) -> Any:
        """The errors that the edges cut. `xp` has the functions for arrays or query expressions."""
        error = predicted - true if self.measure == "signed" else xp.abs(predicted - true)
        # 1.1 - 1.0 is a little over 0.1 in binary, but it belongs on that edge.
        tolerance = 4 * EPS * xp.maximum(xp.abs(true), xp.abs(predicted))
        error = error - xp.minimum(tolerance, 1e-9 * xp.abs(error))
        if self.measure == "relative":
            return xp.where(predicted == true, 0.0, error / xp.abs(true))
        return error

    def assign(self, true: Any, predicted: Any) -> Integers:
        """The index of each example's band."""
        true, predicted = (
            _validate_column(true, "true value"),
            _validate_column(predicted, "prediction"),
        )
        if len(true) != len(predicted):
            raise InputError(f"There are {len(true)} true values but {len(predicted)} predictions.")
        with np.errstate(all="ignore"):
            error = self.compute_errors(true, predicted)
        return np.asarray(np.searchsorted(self.edges, error), dtype=np.int64)


def _validate_column(values: Any, noun: str) -> Floats:
    column = to_numpy(values, f"Each {noun}")
    if column.ndim == 0 or column.size != len(column):
        raise InputError(
            f"Bands need one {noun} per example, not shape {column.shape}. "
            "For several outputs use riskcert.Types."
        )
    invalid_indices = np.flatnonzero(~np.isfinite(column))
    if len(invalid_indices):
        raise InputError(
            f"The {noun} at index {invalid_indices[0]} is missing or infinite. Fix it: "
            "dropping rows would bias the bound."
        )
    return column.reshape(-1)
