"""Identifying units: the patients, customers or prompts whose rows are not independent."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.error_types.labels import normalize_label
from riskcert.numerics.arrays import Integers
from riskcert.tables.column import read_column


def encode_units(units: Any) -> Integers:
    """Each row's unit, as a code from 0 to the number of units minus 1."""
    # Unlike labels, two spellings of a unit are safe to merge, and unsafe to keep apart.
    column = read_column(units, "units")
    if not all(isinstance(unit, int) for unit in column.values):
        column = column.map_values(_normalize_unit)
    return column.codes


def select_one_row_per_unit(units: Any) -> Integers:
    """The sorted indices of one row of each unit: the row whose index has the least hash.

    Training on a PAC-Bayes bound uses this, and so did every format 1 certificate with units.
    """
    codes = encode_units(units)
    priority = _splitmix64(np.arange(len(codes), dtype=np.uint64))
    min_priority = np.full(codes.max(initial=0) + 1, np.iinfo(np.uint64).max, np.uint64)
    np.minimum.at(min_priority, codes, priority)
    return np.flatnonzero(priority == min_priority[codes])


def _normalize_unit(unit: Any) -> Any:
    if isinstance(unit, str) and unit.isascii():
        # Shortcuts that equal `normalize_label`, and are several times faster.
        if unit.isdigit() and len(unit) < 100:
            return int(unit)
        if len(unit) > 5 and unit[0].isalpha() and unit.replace("-", "_").isidentifier():
            return unit.lower()
    return normalize_label(unit) if isinstance(unit, str | float) else unit


def _splitmix64(rows: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Output number `row` of SplitMix64 from seed 0: a bijection, so there are no ties."""
    mixed = (rows + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(factor)
    return mixed
