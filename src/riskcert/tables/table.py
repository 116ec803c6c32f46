"""The reader of tables in files."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from riskcert.errors import InputError, format_value
from riskcert.numerics.arrays import Floats, Integers
from riskcert.output import PathLike
from riskcert.tables.cells import CellReader
from riskcert.tables.column import Column
from riskcert.tables.database import Database, InvalidCellError
from riskcert.tables.dataset import Aggregate, Dataset, LazyRows, Projection, Query
from riskcert.tables.header import ExpectedColumns
from riskcert.tables.paths import check_distinct_files, find_sources
from riskcert.tables.scan import Scan, open_part
from riskcert.tables.sources import Source, TemporaryWorkspace

T = TypeVar("T")


def open_table(
    path: PathLike, expected_names: Sequence[str] = (), *, is_format_1: bool = False
) -> "Table":
    """A file, glob pattern or directory, or "-" for standard input.

    The header is the row that holds `expected_names`. Rows with no value at all are skipped.
    """
    table = Table(path, [[name] for name in expected_names], is_format_1=is_format_1)
    try:
        _ = table.columns  # Refuses a file that is not a table.
    except BaseException:
        table.close()
        raise
    return table


class Table(Dataset):
    """Files read through DuckDB. Closing the table removes its temporary files.

    With `is_format_1`, the files are read as they were for a certificate in format 1, so that
    its counts can be reproduced.
    """

    in_file = True

    def __init__(
        self, path: PathLike, expected_columns: ExpectedColumns, *, is_format_1: bool = False
    ) -> None:
        self.name = "standard input" if os.fspath(path) == "-" else os.fspath(path)
        self.is_format_1 = is_format_1
        self._path, self._expected_columns = path, expected_columns
        self._workspace = TemporaryWorkspace()
        self._database = Database(self.name, self._workspace, uses_utc=not is_format_1)
        self._loaded_indices: set[int] = set()
        self._skips_empty_rows = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        try:
            self._database.connection.close()
        finally:
            self._workspace.close()

    def __len__(self) -> int:
        if not self._loaded_indices:
            self._load_indices(range(len(self.columns)))
        return int(self._database.fetch_value("SELECT count(*) FROM loaded"))

    @cached_property
    def sources(self) -> list[Source]:
        return find_sources(self._path, self._workspace)

    @property
    def columns(self) -> tuple[str, ...]:
        return self._scan.columns

    @property
    def decimal_mark(self) -> str | None:
        """None if the files do not determine it."""
        return self._scan.decimal_mark

    def is_float32(self, name: str) -> bool:
        return self._scan.get_type(self._find_index(name)) == "FLOAT"

    def format_row_location(self, row_index: int) -> str:
        """The location of example `row_index`, such as "row 7 of test.csv"."""
        return self._scan.format_row_location(row_index)

    def find_first_row(self, numbers: Mapping[str, str], query: Query) -> tuple[str, list[float]]:
        import narwhals as nw

        def select_first_row(rows: LazyRows) -> LazyRows:
            numbered = rows.to_native().project("*, row_number() OVER () - 1 AS row_index")
            return query(nw.from_native(numbered)).head(1)

        self._skips_empty_rows = True
        values = self.aggregate(numbers=numbers, query=select_first_row).values
        location = self.format_row_location(int(values["row_index"][0]))
        return location, [float(values[alias][0]) for alias in numbers]

    @contextmanager
    def stage(self, projection: Projection, query: Query) -> Iterator[Callable[[Query], Aggregate]]:
        import narwhals as nw

        def build_rows() -> LazyRows:
            return query(self._project_rows(projection, guarded_keys=set(projection.keys)))

        def fetch_selected(select: Query) -> Aggregate:
            staged = self._database.connection.sql("FROM staged")
            self._store_rows("result", lambda: select(nw.from_native(staged)))
            return self._fetch_result(projection)

        self._retry_on_invalid_cell(projection, lambda: self._store_rows("staged", build_rows))
        yield fetch_selected
        self._database.fetch_rows("DROP TABLE staged")

    def load_columns(self, names: Sequence[str]) -> None:
        """Reads these columns in one pass. Otherwise, the first `read_*` call reads all columns."""
        self._load_indices([self._find_index(name) for name in names])

    def read_text(self, name: str) -> NDArray[np.object_]:
        """Each row's text, stripped of surrounding whitespace, with None for a missing value."""
        values, codes = self._factorize_loaded(self._load_column(name))
        return np.array([*map(str.strip, values), None], dtype=object)[codes]

    def read_numbers(self, name: str) -> Floats:
        """Each row's number, with NaN for a missing value. Other text is refused with its row."""
        numbers = self.read_plain_numbers(name)
        if numbers is not None:
            return numbers
        index = self._find_index(name)
        self._cells.resolve_number_format(index, "loaded")
        return self._database.fetch_array(f"SELECT {self._cells.cast_number(index)} FROM loaded")

    def read_plain_numbers(self, name: str) -> Floats | None:
        """The column if it holds only empty cells and numbers with ungrouped digits, or None."""
        index = self._load_column(name)
        numbers = self._database.fetch_array(
            f"SELECT {self._cells.cast_plain_number(index)} FROM loaded"
        )
        return None if np.ma.is_masked(numbers) or np.isinf(numbers).any() else np.asarray(numbers)

    def read_column(self, name: str) -> Column:
        """A column of classes, groups or units. A missing value is refused with its row."""
        index = self._load_column(name)
        return self._build_column(index, *self._factorize_loaded(index))

    def run_query(self, query: str, columns: Mapping[str, str]) -> dict[str, NDArray[Any]]:
        """Runs SQL in which `rows` holds `columns`, by alias. No cell is validated."""
        indices = self._find_aliases(columns)
        cells = ", ".join(f'{self._cells.cast_key(i)} AS "{alias}"' for alias, i in indices.items())

        def fetch_result() -> dict[str, NDArray[Any]]:
            rows = f"SELECT {cells} FROM ({self._scan.select_rows(indices.values())})"
            return self._database.fetch_arrays(f"WITH rows AS ({rows}) FROM ({query})")

        return self._scan.retry_with_normalized_csv(
            lambda: self._database.run_in_bounded_memory(fetch_result)
        )

    @cached_property
    def _scan(self) -> Scan:
        return self._open_scan(self.name, self.sources)

    @cached_property
    def _cells(self) -> CellReader:
        return CellReader(self._scan, self._database)

    def _open_scan(self, name: str, sources: list[Source]) -> Scan:
        if not self.is_format_1:
            check_distinct_files(sources)
        arguments = self._expected_columns, self._database, self._workspace, self.is_format_1
        with self._database.translate_errors():
            parts = [part for source in sources if (part := open_part(source, *arguments))]
        if not parts:
            raise InputError(f"{name} is empty. It needs a header and a row for each example.")
        return Scan(parts, self._database, self.is_format_1)

    def _load_column(self, name: str) -> int:
        index = self._find_index(name)
        if index not in self._loaded_indices:
            self._load_indices(range(len(self.columns)))
        return index

    def _load_indices(self, indices: Sequence[int]) -> None:
        self._scan.retry_with_normalized_csv(
            lambda: self._database.fetch_rows(
                f"CREATE OR REPLACE TEMP TABLE loaded AS {self._scan.select_rows(indices, True)}"
            )
        )
        self._cells.check_header_is_not_repeated(indices, "loaded")
        self._loaded_indices = set(indices)

    def _aggregate(self, projection: Projection, query: Query, max_rows: int | None) -> Aggregate:
        def build_result() -> LazyRows:
            # A missing key shows in the result. Only a key that is not there needs a guard.
            result = query(self._project_rows(projection, guarded_keys=set()))
            if dropped_keys := set(projection.keys) - set(result.collect_schema().names()):
                result = query(self._project_rows(projection, dropped_keys))
            return result if max_rows is None else result.head(max_rows + 1)

        def fetch_aggregate() -> Aggregate:
            row_count = self._store_rows("result", build_result)
            self._check_result_size(row_count, max_rows, projection)
            if not row_count:
                self._check_not_empty()
            return self._fetch_result(projection)

        return self._retry_on_invalid_cell(projection, fetch_aggregate)

    def _retry_on_invalid_cell(self, projection: Projection, run_query: Callable[[], T]) -> T:
        """Runs a query as for clean files, then without empty rows, then with a slower parser."""
        keys, numbers = self._find_aliases(projection.keys), self._find_aliases(projection.numbers)
        self._skips_empty_rows |= {*keys, *numbers} <= set(projection.nullable)
        with suppress(InvalidCellError):
            return run_query()
        if not self._skips_empty_rows:
            self._skips_empty_rows = True
            with suppress(InvalidCellError):
                return run_query()
        self._scan.retry_with_normalized_csv(
            lambda: self._cells.diagnose_columns(keys, numbers, projection.nullable)
        )
        return run_query()

    def _store_rows(self, table: str, build_rows: Callable[[], LazyRows]) -> int:
        """Materializes the rows as `table`, and returns their number."""

        def create_table() -> None:
            self._database.fetch_rows(f"DROP TABLE IF EXISTS {table}")
            relation = build_rows().to_native()
            with self._database.translate_errors():
                relation.to_table(table)

        self._scan.retry_with_normalized_csv(
            lambda: self._database.run_in_bounded_memory(create_table)
        )
        return int(self._database.fetch_value(f"SELECT count(*) FROM {table}"))

    def _fetch_result(self, projection: Projection) -> Aggregate:
        """The table `result`, or `InvalidCellError` if one of its keys is missing."""
        relation = self._database.connection.table("result")
        indices = self._find_aliases(projection.keys)
        sql_types = dict(zip(relation.columns, map(str, relation.types), strict=True))
        others = ", ".join(f'"{name}"' for name in sql_types if name not in indices)
        arrays = self._database.fetch_arrays(f"SELECT {others} FROM result") if others else {}
        keys, holds_name = {}, False
        for alias, index in indices.items():
            if alias not in sql_types:
                continue
            texts, codes = self._cells.factorize_column(
                index, "result", f'"{alias}"', sql_types[alias]
            )
            holds_name |= self.columns[index] in map(str.strip, texts)
            if (codes < 0).any():
                if alias not in projection.nullable:
                    raise InvalidCellError
                texts, codes = [*texts, None], np.where(codes < 0, len(texts), codes)
            keys[alias] = self._build_column(index, texts, codes)
        if holds_name and not projection.numbers:  # A repeated header has no valid number.
            self._cells.check_header_is_not_repeated(list(indices.values()))
        return Aggregate(keys, {name: _fill_nulls(array) for name, array in arrays.items()})

    def _project_rows(self, projection: Projection, guarded_keys: set[str]) -> LazyRows:
        import narwhals as nw

        keys, numbers = self._find_aliases(projection.keys), self._find_aliases(projection.numbers)
        rows = self._cells.select_validated_rows(
            keys, numbers, projection, guarded_keys, self._skips_empty_rows
        )
        with self._database.translate_errors():
            return nw.from_native(self._database.connection.sql(rows))

    def _find_aliases(self, columns: Mapping[str, str]) -> dict[str, int]:
        return {alias: self._find_index(name) for alias, name in columns.items()}

    def _factorize_loaded(self, index: int) -> tuple[list[Any], Integers]:
        return self._cells.factorize_column(
            index, "loaded", f"c{index}", self._scan.get_type(index)
        )

    def _check_not_empty(self) -> None:
        if not self._database.fetch_rows(f"FROM ({self._scan.select_rows([0], True)}) LIMIT 1"):
            raise InputError(f"{self.name} has a header but no rows. Give a row for each example.")

    def _build_column(self, index: int, values: list[Any], codes: Integers) -> Column:
        if (codes < 0).any():
            self._cells.check_no_missing_key(index)
        self._cells.check_no_containers(index, list(filter(None, values)))
        return Column(f"Column {format_value(self.columns[index])}", values, codes, in_file=True)


def _fill_nulls(array: NDArray[Any]) -> NDArray[Any]:
    is_masked_float = np.ma.isMaskedArray(array) and array.dtype.kind == "f"
    return np.ma.filled(array, np.nan) if is_masked_float else array
