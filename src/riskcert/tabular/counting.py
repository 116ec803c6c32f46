"""Counting a table model's predictions, with the functions that `riskcert.certify` uses."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.error_types import Bands
from riskcert.numerics.arrays import Integers
from riskcert.tables import Tally, count_pairs, count_types
from riskcert.tables.column import Column
from riskcert.tabular.config import TrainingData


def count_outcomes(
    data: TrainingData,
    rows: Integers,
    predictions: NDArray[Any],
    bands: Bands | None,
    labels_inferred: bool,
) -> Tally:
    """The outcomes of `predictions`, which has one entry for each of `rows`."""
    targets = data.decode_targets(rows)
    groups, units = (_select_rows(column, rows) for column in (data.groups, data.units))
    if bands is not None:
        return count_types(
            bands.assign(targets, predictions), len(bands), groups=groups, units=units
        )
    tally = count_pairs(targets, predictions, data.labels, groups=groups, units=units)
    return replace(tally, labels_inferred=labels_inferred)


def _select_rows(column: Column | None, rows: Integers) -> Column | None:
    if column is None:
        return None
    present, codes = np.unique(column.codes[rows], return_inverse=True)
    return replace(column, values=[column.values[code] for code in present], codes=codes)
