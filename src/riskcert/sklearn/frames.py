"""Arrays and dataframes as tables of cells."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
from scipy import sparse
from sklearn.utils import _safe_indexing, check_array

from riskcert.assumptions import Assumption
from riskcert.numerics.arrays import Integers
from riskcert.sampling.dependence import check_training_data
from riskcert.sampling.dependence_frames import extract_index_columns
from riskcert.tabular.cells import Cells, Frame
from riskcert.tabular.config import TrainingData
from riskcert.tabular.independence import check_independence


@dataclass(frozen=True)
class RawRows:
    """X as the caller gave it, for a preprocessor or an estimator. Indexing selects rows."""

    values: Any

    def __len__(self) -> int:
        return int(self.values.shape[0] if hasattr(self.values, "shape") else len(self.values))

    def __getitem__(self, rows: Integers) -> "RawRows":
        if is_dataframe(self.values):
            return RawRows(nw.from_native(self.values, eager_only=True)[rows].to_native())
        return RawRows(_safe_indexing(self.values, rows))  # public, despite its name


def is_dataframe(x: Any) -> bool:
    return isinstance(nw.from_native(x, pass_through=True), nw.DataFrame)


def convert_to_frame(x: Any, names: Any = None) -> Frame:
    """Columns are taken in order, as scikit-learn takes them, and called `names` or x0, x1, ..."""
    if is_dataframe(x) and all(x.shape):
        table = nw.from_native(x, eager_only=True)
        columns, length = [_convert_series(series) for series in table.iter_columns()], len(table)
    else:
        array = check_array(x, dtype=None, ensure_all_finite=False)
        columns, length = [_convert_array(column) for column in array.T], len(array)
    names = [f"x{index}" for index in range(len(columns))] if names is None else names
    return Frame(dict(zip(names, columns, strict=True)), length)


def check_rows(
    x: Any, names: Any, data: TrainingData, assume_independent: bool
) -> tuple[Assumption, ...]:
    """Refuse dependent rows in X, in whatever container it is. A pandas index is checked too."""
    if isinstance(data.inputs, RawRows) and not is_dataframe(x):
        return check_training_data(
            {} if assume_independent else _list_raw_columns(data.inputs.values),
            data.decode_targets(slice(None)),
            is_classification=bool(data.labels),
            units=data.unit_codes,
            assume_independent=assume_independent,
        )
    frame = data.inputs if isinstance(data.inputs, Frame) else convert_to_frame(x, names)
    levels = {} if assume_independent else extract_index_columns(x)
    levels = {name: values for name, values in levels.items() if name not in frame.columns}

    def read_raw_column(name: str) -> Any:
        if name in levels:
            return levels[name]
        return np.array(nw.from_native(x, eager_only=True)[name].to_list(), dtype=object)

    index_cells = {name: _convert_array(values) for name, values in levels.items()}
    return check_independence(
        Frame({**frame.columns, **index_cells}, len(frame)),
        read_raw_column,
        data,
        ignored=levels,
        reads_raw_columns=isinstance(data.inputs, RawRows),
        assume_independent=assume_independent,
        command_line=False,
    )


def _list_raw_columns(x: Any) -> Any:
    """A numeric array as it is; for any other container, columns whose equality is the rows'."""
    if sparse.issparse(x):
        # Fixed random projections of column blocks: equal rows give equal sums.
        x = sparse.csr_array(x)  # type: ignore[call-overload]
        width = x.shape[1]
        factors = np.random.default_rng(0).random(width)
        return (
            x @ sparse.csr_array((factors, (np.arange(width), np.arange(width) % 32)))
        ).toarray()
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        return x
    rows = [row.tolist() if isinstance(row, np.ndarray) else row for row in x]
    if all(isinstance(row, list | tuple) and len(row) == len(rows[0]) for row in rows):
        columns = zip(*rows, strict=True)
    else:
        columns = zip(*([row] for row in rows), strict=True)
    return {f"x{i}": np.array([*map(repr, cells)], dtype=object) for i, cells in enumerate(columns)}


def _convert_series(series: nw.Series[Any]) -> Cells:
    if series.dtype.is_numeric():
        return Cells.from_numbers(series.cast(nw.Float64).to_numpy())
    is_coded = series.dtype in (nw.Categorical, nw.Enum)
    return replace(Cells.from_text(series.to_list()), categorical=is_coded)


def _convert_array(values: Any) -> Cells:
    is_numeric = values.dtype.kind in "biuf"
    return Cells.from_numbers(values) if is_numeric else Cells.from_text(values, ".")
