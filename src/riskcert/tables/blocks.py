"""Operations on many numeric columns at once.

pandas, PyArrow and Dask take seconds or minutes to build an expression over a thousand columns, so
for them the columns become one NumPy matrix.
"""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from riskcert.numerics.arrays import Floats
from riskcert.tables.dataset import LazyRows

if TYPE_CHECKING:
    import narwhals as nw

MatrixFunction = Callable[[Floats], Mapping[str, Any]]


def supports_blocks(rows: LazyRows) -> bool:
    engine = rows.implementation
    return engine.is_pandas() or engine.is_pyarrow() or engine.is_dask()


def reduce_pairwise(combine: Callable[[Any, Any], Any], terms: "Sequence[nw.Expr]") -> "nw.Expr":
    """A balanced tree: a chain of thousands of terms would exceed the engines' recursion limits."""
    middle = len(terms) // 2
    halves = (reduce_pairwise(combine, half) for half in (terms[:middle], terms[middle:]))
    return combine(*halves) if middle else terms[0]


def are_finite(rows: LazyRows, names: Sequence[str]) -> bool:
    """Whether each row's sum is finite, which it is not if a term is null, NaN or infinite."""
    import narwhals as nw

    if supports_blocks(rows):
        rows = map_matrix(rows, names, lambda matrix: {"total": matrix.sum(axis=1)})
    else:
        rows = rows.select(total=reduce_pairwise(operator.add, list(map(nw.col, names))))
    total = nw.col("total")
    return bool(rows.select((~total.is_null() & total.is_finite()).all()).collect().item())


def select_columns(rows: LazyRows, indices: Mapping[str, int]) -> LazyRows:
    """The columns at `indices`, by alias."""
    import narwhals as nw

    native, positions = rows.to_native(), list(indices.values())
    if rows.implementation.is_pyarrow():
        native = native.select(positions).rename_columns(list(indices))
    else:
        native = _map_partitions(
            rows, lambda own: own.iloc[:, positions].set_axis([*indices], axis=1)
        )
    selected: LazyRows = nw.from_native(native).lazy()
    return selected


def map_matrix(rows: LazyRows, names: Sequence[str], function: MatrixFunction) -> LazyRows:
    """Replaces the columns `names` with those that `function` makes from their float64 matrix."""
    import narwhals as nw

    def map_partition(native: Any) -> Any:
        frame = nw.maybe_reset_index(nw.from_native(native, eager_only=True))
        selected, is_pandas = frame.select(names), frame.implementation.is_pandas()
        if is_pandas:
            matrix = selected.to_native().to_numpy(np.float64, na_value=np.nan)
        else:
            matrix = np.array([column.to_numpy() for column in selected.to_native()], np.float64).T
        with np.errstate(all="ignore"):  # Invalid values are reported separately.
            columns = function(matrix)
        new = type(native)(columns) if is_pandas else native.from_pydict(columns)
        return nw.concat([frame.drop(names), nw.from_native(new)], how="horizontal").to_native()

    mapped: LazyRows = nw.from_native(_map_partitions(rows, map_partition)).lazy()
    return mapped


def _map_partitions(rows: LazyRows, function: Callable[[Any], Any]) -> Any:
    native = rows.to_native()
    if rows.implementation.is_dask():
        return native.map_partitions(function, clear_divisions=True)
    return function(native)
