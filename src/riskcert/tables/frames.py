"""Data frames as datasets: pandas, Polars, PyArrow, DuckDB, Dask and Spark, through Narwhals."""

import collections
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from riskcert.error_types.bands import Bands
from riskcert.error_types.labels import Label, validate_labels
from riskcert.errors import InputError, format_value, format_values
from riskcert.sampling.dependence_frames import append_identifier_levels
from riskcert.tables import blocks
from riskcert.tables.column import Column, MissingValueError, format_array_index, read_column
from riskcert.tables.counting import count_dataset
from riskcert.tables.dataset import Aggregate, Dataset, LazyRows, Projection, Query
from riskcert.tables.selection import Selection, check_options, resolve_columns
from riskcert.tables.tally import Tally

if TYPE_CHECKING:
    import narwhals as nw

_MIN_MATRIX_WIDTH = 3


def count_frame(
    frame: Any,
    true: str | None = None,
    pred: str | Sequence[str] | None = None,
    labels: Iterable[object] | None = None,
    *,
    by: str | Sequence[str] | None = None,
    unit: str | None = None,
    bands: Bands | None = None,
    threshold: float | None = None,
    positive: Label | None = None,
    soft: bool = False,
    assume_independent: bool = False,
    abstain: Label | None = None,
) -> Tally:
    """Counts a frame's outcomes in the frame's own engine, and fetches only the counts.

    `pred` is one column or a list of probability columns, and `by` one or several group columns.
    """
    dataset = FrameDataset(frame)

    def find_column(name: Any) -> str | None:
        if np.ndim(name):
            raise InputError("With a whole frame, give each column, and groups=, by its name.")
        return None if name is None else dataset.find_column(name)

    def find_columns(names: Any) -> tuple[str, ...]:
        return tuple(str(find_column(name)) for name in names)

    has_probabilities = np.iterable(pred) and not isinstance(pred, str)
    selection = Selection(
        true=find_column(true),
        pred=None if has_probabilities else find_column(pred),
        probabilities=find_columns(pred) if has_probabilities else None,
        labels=None if labels is None else validate_labels(labels),
        by=find_columns(by) if isinstance(by, list | tuple) else find_column(by),
        unit=find_column(unit),
        threshold=threshold,
        positive=positive,
        soft=soft,
        assume_independent=assume_independent,
        abstain=abstain,
    )
    check_options(selection, bands is not None, prefix="")
    return count_dataset(dataset, resolve_columns(dataset, selection), bands)[0]


class FrameDataset(Dataset):
    """A data frame. A column whose name is not a string goes by the name's text."""

    name = "The frame"
    in_file = False

    def __init__(self, frame: Any) -> None:
        import narwhals as nw

        frame, duplicates = _drop_duplicate_columns(append_identifier_levels(frame))
        if hasattr(frame, "unify_dictionaries"):  # PyArrow cannot group chunks whose codes differ.
            frame = frame.unify_dictionaries()
        self._frame = nw.from_native(frame, pass_through=True)
        if not isinstance(self._frame, nw.DataFrame | nw.LazyFrame):
            raise InputError(
                "Give y_true and y_pred, or else a pandas, Polars, PyArrow, DuckDB, Dask or Spark "
                f"frame, not {type(frame).__name__}. For counts or a Counter use certify_counts, "
                "and for a file the command `riskcert certify`."
            )
        schema = self._frame.collect_schema()
        self._dtypes = schema.dtypes()
        self._columns = tuple(map(str, [*schema.names(), *duplicates]))
        self._validated: set[tuple[str, bool, bool]] = set()

    @property
    def columns(self) -> tuple[str, ...]:
        return self._columns

    def is_float32(self, name: str) -> bool:
        import narwhals as nw

        return bool(self._dtypes[self._find_index(name)] == nw.Float32)

    def select_rows(self, projection: Projection) -> LazyRows:
        """The aliased columns, with no value validated."""
        import narwhals as nw

        if self._is_matrix(projection):
            names, aliases = {**projection.keys, **projection.numbers}, list(projection.numbers)
            indices = {alias: self._find_index(name) for alias, name in names.items()}
            stored = blocks.select_columns(self._frame.lazy(), indices)
            if not any(map(self.is_float32, projection.numbers.values())):
                return stored
            return blocks.map_matrix(
                stored, aliases, lambda x: dict(zip(aliases, x.T, strict=True))
            )
        keys = {alias: nw.nth(self._find_index(name)) for alias, name in projection.keys.items()}
        numbers = {
            alias: self._cast_number(name, projection.widen_float32, alias in projection.nullable)
            for alias, name in projection.numbers.items()
        }
        rows: LazyRows = self._frame.lazy().select(**keys, **numbers)
        return rows

    def _aggregate(self, projection: Projection, query: Query, max_rows: int | None) -> Aggregate:
        import narwhals as nw

        try:
            rows = self.select_rows(projection)
            lazy_result = query(rows)
            names = lazy_result.collect_schema().names()
            self._validate_cells(
                rows, projection, set(projection.keys) - {*names, *projection.nullable}
            )
            result = (lazy_result if max_rows is None else lazy_result.head(max_rows + 1)).collect()
        except nw.exceptions.ColumnNotFoundError as error:  # Spark reads a dot as a nested field.
            used = format_values([*projection.keys.values(), *projection.numbers.values()])
            raise InputError(f"The frame cannot select {used}. Use plain names.") from error
        self._check_result_size(len(result), max_rows, projection)
        if not len(result) and not len(rows.head(1).collect()):
            raise InputError("The frame has no rows. Give at least one example.")
        return Aggregate(
            {
                alias: self._read_key(result[alias], name, alias in projection.nullable)
                for alias, name in projection.keys.items()
                if alias in names
            },
            {name: _convert_series(result[name]) for name in names if name not in projection.keys},
        )

    def _is_matrix(self, projection: Projection) -> bool:
        """Whether the numbers are many, and need only a cast to float64."""
        import narwhals as nw

        exact = [nw.Float64, nw.Float32] if projection.widen_float32 else [nw.Float64]
        return (
            len(projection.numbers) >= _MIN_MATRIX_WIDTH
            and not projection.nullable
            and blocks.supports_blocks(self._frame.lazy())
            and all(self._dtypes[self._find_index(x)] in exact for x in projection.numbers.values())
        )

    def _cast_number(self, name: str, widen_float32: bool, is_nullable: bool) -> "nw.Expr":
        import narwhals as nw

        index = self._find_index(name)
        dtype, cell = self._dtypes[index], nw.nth(index)
        if not (dtype.is_numeric() or dtype == nw.Boolean):
            raise InputError(
                f"Column {format_value(name)} has dtype {dtype}, where numbers are expected. "
                "Cast it to a numeric dtype."
            )
        if dtype == nw.Float32 and not widen_float32:
            cell = cell.cast(nw.String)
        number = cell.cast(nw.Float64)
        return number.fill_nan(None) if is_nullable else number

    def _validate_cells(self, rows: LazyRows, projection: Projection, keys: set[str]) -> None:
        """Checks `keys` and the numbers in one pass. Other keys are checked in the result."""
        import narwhals as nw

        names, schema = {**projection.keys, **projection.numbers}, rows.collect_schema()
        numbers, conditions = list(projection.numbers), {}
        checks = {(names[alias], False, False) for alias in numbers}
        is_wide = len(checks - self._validated) >= _MIN_MATRIX_WIDTH
        if is_wide and blocks.are_finite(rows, numbers):  # Otherwise, a column is named below.
            self._validated |= checks
        for alias in [*keys, *numbers]:
            cell, is_nullable = nw.col(alias), alias in projection.nullable
            if (check := (names[alias], alias in keys, is_nullable)) in self._validated:
                continue
            if schema[alias].is_float():
                is_invalid = ~cell.is_finite()
            elif schema[alias] == nw.String:
                is_invalid = cell.str.strip_chars() == ""
            else:
                is_invalid = cell.is_null()
            conditions[alias, check] = (
                ~cell.is_null() & is_invalid if is_nullable else cell.is_null() | is_invalid
            )
        if not conditions:
            return
        flags = rows.select(
            **{alias: flag.cast(nw.Int64) for (alias, _), flag in conditions.items()}
        )
        counts = flags.select(nw.all().sum()).collect()
        for alias, check in conditions:
            if count := counts[alias].item():
                location = f"{int(count):,} of its rows"
                if isinstance(self._frame, nw.DataFrame):
                    location = format_array_index(int(flags.collect()[alias].to_numpy().argmax()))
                raise InputError(
                    f"Column {format_value(names[alias])} has no value in {location}: it is null, "
                    "NaN or infinite. Correct it. Dropping such rows would bias the bound."
                )
            self._validated.add(check)

    def _read_key(self, series: "nw.Series[Any]", name: str, is_nullable: bool) -> Column:
        import narwhals as nw

        title = f"Column {format_value(name)}"
        try:
            return read_column(_convert_key(series), title, is_nullable=is_nullable)
        except MissingValueError:
            if isinstance(self._frame, nw.DataFrame):  # Locates the row in the frame itself.
                read_column(_convert_key(self._frame[:, self._find_index(name)]), title)
            raise MissingValueError(title, "at least 1 of its rows") from None


def _drop_duplicate_columns(frame: Any) -> tuple[Any, list[Any]]:
    """The frame without the columns whose names repeat, which Narwhals rejects, and their names."""
    is_pandas, is_arrow = hasattr(type(frame), "iloc"), hasattr(type(frame), "column_names")
    names = list(
        frame.column_names if is_arrow else getattr(frame, "columns", ()) if is_pandas else ()
    )
    counts = collections.Counter(names)
    if len(counts) == len(names):
        return frame, []
    unique = [index for index, name in enumerate(names) if counts[name] == 1]
    duplicates = [name for name in names if counts[name] > 1]
    return frame.select(unique) if is_arrow else frame.iloc[:, unique], duplicates


def _convert_key(series: "nw.Series[Any]") -> Any:
    """Floats as an array, because a list would widen float32 values."""
    return series.to_numpy() if series.dtype.is_float() else series.to_list()


def _convert_series(series: "nw.Series[Any]") -> NDArray[Any]:
    array = series.to_numpy()
    return array.astype(np.int64) if array.dtype.kind in "iu" and array.itemsize < 8 else array
