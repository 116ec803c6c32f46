"""A DuckDB connection that reads only local files, and raises riskcert's errors."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from riskcert.tables.sources import TemporaryWorkspace, build_read_error

T = TypeVar("T")

_GUARD_MESSAGE = "riskcert: invalid cell"
_BASE_MEMORY_MB = 500
_THREAD_MEMORY_MB = 64

RAISE_INVALID_CELL = f"error('{_GUARD_MESSAGE}')"
"""SQL that stops a query with `InvalidCellError`, so that validation needs no scan of its own."""


_DATABASES: "WeakSet[Database]" = WeakSet()


def interrupt_queries() -> None:
    """Stops running queries. After a signal, DuckDB would wait for its worker threads to finish."""
    for database in list(_DATABASES):
        with suppress(Exception):  # It may be closed.
            database.connection.interrupt()


class InvalidCellError(Exception):
    """A query met a cell that is missing, or that needs a slower parser."""


class Database:
    """`name` is the input that error messages blame. Timestamps are in UTC if `uses_utc`."""

    def __init__(self, name: str, workspace: TemporaryWorkspace, uses_utc: bool) -> None:
        import duckdb

        self._name = name
        self.connection = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "temp_directory": str(workspace.create_path()),
                "max_expression_depth": 100_000,
            }
        )
        _DATABASES.add(self)
        self.fetch_rows("SET enable_progress_bar = false; SET python_enable_replacements = false")
        if uses_utc:
            self.fetch_rows("SET TimeZone = 'UTC'; SET Calendar = 'gregorian'")

    def fetch_rows(self, query: str) -> list[tuple[Any, ...]]:
        with self.translate_errors():
            return self.connection.execute(query).fetchall()

    def fetch_value(self, query: str) -> Any:
        """The first value of the first row, or None if there is no row."""
        return next((row[0] for row in self.fetch_rows(query)), None)

    def fetch_arrays(self, query: str) -> dict[str, NDArray[Any]]:
        """Each column of the result. One that holds NULL is a masked array."""
        with self.translate_errors():
            arrays = self.connection.execute(query).fetchnumpy()
        return {name: np.asanyarray(array) for name, array in arrays.items()}

    def fetch_array(self, query: str) -> NDArray[Any]:
        (array,) = self.fetch_arrays(query).values()
        return array

    def run_in_bounded_memory(self, run_query: Callable[[], T]) -> T:
        """Calls `run_query` under a memory limit, so that a large aggregation spills to disk."""
        thread_count, default_limit = self.fetch_rows(
            "SELECT current_setting('threads'), current_setting('memory_limit')"
        )[0]
        megabytes = _BASE_MEMORY_MB + _THREAD_MEMORY_MB * thread_count
        try:
            self.fetch_rows(f"SET memory_limit = '{megabytes}MB'")
            return run_query()
        except MemoryError:
            pass  # Some state cannot spill, such as the buffers of thousands of columns.
        finally:
            self.fetch_rows(f"SET memory_limit = '{default_limit}'")
        return run_query()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        import duckdb

        try:
            yield
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(f"DuckDB ran out of memory while reading {self._name}.") from error
        except (duckdb.Error, OSError, UnicodeError, RuntimeError) as error:
            # DuckDB replaces whatever a signal handler raises with one of these.
            if isinstance(error, duckdb.InterruptException) or str(error) == "Query interrupted":
                raise KeyboardInterrupt from None
            if _GUARD_MESSAGE in str(error).partition("\n")[0]:
                raise InvalidCellError from None
            raise build_read_error(self._name, error) from error
