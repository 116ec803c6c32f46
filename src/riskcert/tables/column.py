"""One column in any container, reduced to its distinct values and a code for each row."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any, Self

import numpy as np
from array_api_compat import is_torch_array
from numpy.typing import NDArray

from riskcert.error_types.labels import to_python_scalar
from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Integers

_MAX_LOOKUP_SIZE = 1 << 20

RowLocator = Callable[[int], str]
"""Formats the location of a row index, for a message."""


def format_array_index(row_index: int) -> str:
    return f"row {row_index} (counting from 0)"


@dataclass(frozen=True)
class Column:
    """Row `i` holds `values[codes[i]]`. Every value occurs. Only a nullable column holds None."""

    name: str
    """The column's name in messages: `y_true`, or `Column 'label'`."""
    values: list[Any]
    codes: Integers
    in_file: bool = False
    """Whether a remedy is a command-line option, and not a Python argument."""

    def __len__(self) -> int:
        return len(self.codes)

    def format_option(self, name: str) -> str:
        return f"--{name}" if self.in_file else f"{name}="

    def map_values(self, function: Callable[[Any], Any]) -> Self:
        """The column with `function` applied to each value. Values that become equal are merged."""
        values, merged = _factorize_objects([function(value) for value in self.values])
        codes = self.codes if len(values) == len(self.values) else merged[self.codes]
        return replace(self, values=values, codes=codes)


class MissingValueError(InputError):
    """A row without a value."""

    def __init__(self, name: str, location: str, hint: str = "") -> None:
        super().__init__(name, location, hint)

    def __str__(self) -> str:
        name, location, hint = self.args
        return (
            f"{name} has no value in {location}: it is empty or NaN. Fill it in. "
            f"Dropping such rows would bias the bound.{hint}"
        )


@contextmanager
def suggest_proxy(reference_name: str, in_file: bool) -> Iterator[None]:
    """Mentions proxy labels if a value is missing in the column called `reference_name`."""
    try:
        yield
    except MissingValueError as error:
        if error.args[0] != reference_name:
            raise
        hint = (
            " If a judge labeled every row, and only a random subset has reference labels, give "
            + ("--proxy COL." if in_file else "proxy= to certify_mean.")
        )
        raise MissingValueError(reference_name, error.args[1], hint) from None


def read_column(
    data: Any, name: str, locate: RowLocator = format_array_index, *, is_nullable: bool = False
) -> Column:
    """`data` as a `Column`. A missing value is refused with its row or, if `is_nullable`, None."""
    if isinstance(data, Column):
        return data
    try:
        column = Column(name, *_factorize_container(data, name)).map_values(_normalize_scalar)
    except TypeError as error:
        raise InputError(f"{name} must hold one value in each row, not lists.") from error
    if not is_nullable and None in column.values:
        first_missing = int(np.argmax(column.codes == column.values.index(None)))
        raise MissingValueError(name, locate(first_missing))
    return column


def as_array(data: Any, name: str) -> NDArray[Any]:
    """The values as a NumPy array, with no value changed by a cast."""
    if is_torch_array(data):
        data = data.detach().cpu()
        return np.asarray(data.float() if data.is_floating_point() and data.itemsize < 4 else data)
    if isinstance(data, str | bytes | Mapping | set | frozenset) or not np.iterable(data):
        raise InputError(f"{name} must be a list, array or column, not {format_value(data)}.")
    if isinstance(data, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(data), np.array(None), data.data)
    if getattr(data, "null_count", 0) and hasattr(data, "to_pylist"):
        data = data.to_pylist()  # PyArrow's own conversion can replace a null with a category.
    try:
        # NumPy would turn the NaN in ["cat", nan] into the text "nan".
        return np.asarray(data) if hasattr(data, "__array__") else np.array([*data], dtype=object)
    except (ValueError, RuntimeError) as error:
        raise InputError(f"{name} must hold one value in each row. Join its batches.") from error


def as_vector(data: Any, name: str) -> NDArray[Any]:
    array = as_array(data, name)
    if array.ndim == 1 or (array.ndim == 2 and array.shape[1] == 1):
        return array.reshape(-1)
    raise InputError(
        f"{name} must hold one value in each row, but its shape is {array.shape}. "
        "For probabilities or one-hot rows, give the class of each row (argmax)."
    )


def check_lengths(lengths: Mapping[str, int]) -> None:
    if len(set(lengths.values())) > 1:
        sizes = ", ".join(f"{name} has {length:,}" for name, length in lengths.items())
        raise InputError(f"Give one value for each row: {sizes}.")
    if not any(lengths.values()):
        raise InputError(f"There are no rows in {' or '.join(lengths)}. Give at least one example.")


def find_integer_range(array: NDArray[Any]) -> tuple[NDArray[Any], int, int] | None:
    """The array as integers, with their minimum and span, if a lookup table can hold them."""
    if array.dtype.kind not in "biuf" or not array.size:
        return None
    low, high = float(array.min()), float(array.max())
    if not (high - low < _MAX_LOOKUP_SIZE and abs(low) < 2**52):
        return None
    integers = array.astype(np.int64) if array.dtype.kind == "f" else array
    if integers is not array and not np.array_equal(integers, array):
        return None
    return integers, int(low), int(high - low) + 1


def widen_floats(array: NDArray[Any]) -> NDArray[np.float64]:
    """The float64 values of the shortest decimal forms, so that a float32 0.1 equals 0.1."""
    return (array if array.itemsize == 8 else array.astype(str)).astype(np.float64, copy=False)


def _factorize_container(data: Any, name: str) -> tuple[list[Any], Integers]:
    if hasattr(data, "factorize") and not isinstance(getattr(data, "dtype", None), np.dtype):
        # pandas' text, categorical and nullable columns, without a Python object for each row.
        codes, uniques = data.factorize(use_na_sentinel=False)
        distinct = np.asarray(uniques)
        values = list(distinct if distinct.dtype == np.float32 else uniques.astype(object))
        return values, codes.astype(np.int64, copy=False)
    array = as_vector(data, name)
    if array.dtype.kind in "OUST":
        return _factorize_objects(array.tolist())
    integer_range = find_integer_range(array)
    if integer_range is not None:
        integers, low, span = integer_range
        offsets = np.subtract(integers, low, dtype=np.int64)
        is_present = np.bincount(offsets, minlength=span) > 0
        present = (np.flatnonzero(is_present) + low).astype(array.dtype)
        return present.tolist(), offsets if is_present.all() else (is_present.cumsum() - 1)[offsets]
    uniques, codes = np.unique(array, return_inverse=True)
    if array.dtype.kind == "f":
        uniques = widen_floats(uniques)
    elif array.dtype.kind in "Mm":
        uniques = np.where(np.isnat(uniques), "", uniques.astype(str))
    return uniques.tolist(), codes


def _factorize_objects(items: list[Any]) -> tuple[list[Any], Integers]:
    indices = {value: index for index, value in enumerate(dict.fromkeys(items))}
    return list(indices), np.fromiter(map(indices.__getitem__, items), np.int64, len(items))


def _normalize_scalar(value: Any) -> Any:
    """A Python value, with whole numbers as integers and every missing value as None."""
    if getattr(value, "shape", None) in ((), (1,)):
        value = to_python_scalar(value)
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    if isinstance(value, str):
        return value if value.strip() else None
    if isinstance(value, float | Decimal):
        if math.isnan(value):
            return None
        return int(value) if math.isfinite(value) and value == int(value) else float(value)
    return None if type(value).__name__ in ("NAType", "NaTType") else value
