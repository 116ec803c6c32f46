"""Identifiers and dates in other forms: a pandas index, and dates that are stored as numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riskcert.numerics.arrays import Floats
from riskcert.sampling.dependence_columns import classify_column_name, split_words

_DATE_WORDS = frozenset({"date", "datetime", "timestamp"})
_DATE_OR_DURATION_WORDS = _DATE_WORDS | {"time", "ts", "epoch", "at", "day", "utc", "unix"}
_MIN_ABSOLUTE_DATE = 19_000_101  # as YYYYMMDD; Unix times are larger still


def extract_index_columns(frame: Any) -> dict[str, NDArray[Any]]:
    """The levels of a pandas index by name, with dates as `datetime64`. Other inputs have none."""
    index = getattr(frame, "index", None)
    if index is None or not hasattr(index, "get_level_values"):
        return {}
    columns = {}
    for position, name in enumerate(index.names):
        level = index.get_level_values(position)
        if name is not None or level.dtype.kind not in "iu":  # not the default row numbers
            level = level.to_timestamp() if hasattr(level, "to_timestamp") else level
            level = level.tz_localize(None) if hasattr(level, "tz") else level
            columns[f"index level {position}" if name is None else str(name)] = level.to_numpy()
    return columns


def append_identifier_levels(frame: Any) -> Any:
    """`frame`, with a column for each pandas index level that is named as an identifier or fold."""
    if not hasattr(frame, "assign"):
        return frame
    levels = {
        name: values
        for name, values in extract_index_columns(frame).items()
        if classify_column_name(name) and name not in frame.columns
    }
    return frame.assign(**levels) if levels else frame


def find_numeric_dates(columns: Mapping[str, NDArray[Any]]) -> dict[str, Floats]:
    """The numeric columns that are named as dates, such as Unix times in `timestamp`."""
    dates = {}
    for name, values in columns.items():
        words = split_words(name)
        if values.dtype.kind in "iuf" and _DATE_OR_DURATION_WORDS.intersection(words):
            numbers = values.astype(np.float64)
            if words[-1] in _DATE_WORDS or 2 * np.sum(numbers >= _MIN_ABSOLUTE_DATE) > len(numbers):
                dates[name] = numbers
    return dates
