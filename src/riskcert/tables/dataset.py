"""The interface that files and data frames share: named columns, aggregated in their engine."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

from numpy.typing import NDArray

from riskcert.errors import InputError, format_value, format_values
from riskcert.tables.column import Column
from riskcert.tables.header import normalize_column_name

if TYPE_CHECKING:
    import narwhals as nw

MAX_DISTINCT_ROWS = 5_000_000

LazyRows: TypeAlias = "nw.LazyFrame[Any]"
Query = Callable[[LazyRows], LazyRows]


def count_distinct_rows(rows: LazyRows) -> LazyRows:
    """The distinct rows, with the number of occurrences of each in column `n`."""
    import narwhals as nw

    return rows.group_by(rows.collect_schema().names()).agg(nw.len().alias("n"))


@dataclass(frozen=True)
class Projection:
    """The input columns of a query, by alias. See `Dataset.aggregate`."""

    keys: Mapping[str, str] = field(default_factory=dict)
    numbers: Mapping[str, str] = field(default_factory=dict)
    nullable: Collection[str] = ()
    widen_float32: bool = False


@dataclass(frozen=True)
class Aggregate:
    """A query's result, by column name. The order of its rows is unspecified."""

    keys: dict[str, Column]
    values: dict[str, NDArray[Any]]


class Dataset(ABC):
    """A table in files or in a data frame."""

    name: str
    """The dataset's name in messages."""
    in_file: bool
    """Whether a remedy is a command-line option, and not a Python argument."""
    is_format_1 = False
    """Whether the counts of a certificate in format 1 are being reproduced."""

    @property
    @abstractmethod
    def columns(self) -> tuple[str, ...]:
        """The column names, duplicates included. A nested field is named `parent.child`."""

    def find_column(self, name: str) -> str:
        """The one column that `name` matches: exactly or, failing that, in any case and spacing."""
        return self.columns[self._find_index(name)]

    def find_columns(self, name: str) -> list[str]:
        """Every column that `name` matches. There is at least one."""
        return [self.columns[index] for index in self._find_indices(name)]

    def aggregate(
        self,
        *,
        keys: Mapping[str, str] | None = None,
        numbers: Mapping[str, str] | None = None,
        query: Query = count_distinct_rows,
        nullable: Collection[str] = (),
        max_rows: int | None = MAX_DISTINCT_ROWS,
        widen_float32: bool = False,
    ) -> Aggregate:
        """Runs `query` in the dataset's engine, and fetches only its result.

        A missing, infinite or unparsable value raises `InputError`, and so does an empty dataset.

        Args:
            keys: Categorical columns, by the alias that `query` uses. They keep their stored
                values. Those that are in the result come back as `Column`s.
            numbers: Columns that `query` receives as Float64, by alias.
            query: A function from one Narwhals lazy frame to another.
            nullable: The aliases that may have missing values. Such a number is null in `query`
                and NaN in the result; such a key is None in the result.
            max_rows: The limit on the size of the result.
            widen_float32: Give a float32 its binary value. By default it has the value of its
                shortest decimal form, so that 0.7 equals 0.7, which is slower to compute.
        """
        projection = Projection(keys or {}, numbers or {}, nullable, widen_float32)
        return self._aggregate(projection, query, max_rows)

    @contextmanager
    def stage(self, projection: Projection, query: Query) -> Iterator[Callable[[Query], Aggregate]]:
        """Yields a function that runs a further query on the result of `query`.

        That result is computed only once if the engine can keep it.
        """
        yield lambda select: self._aggregate(projection, lambda rows: select(query(rows)), None)

    @abstractmethod
    def is_float32(self, name: str) -> bool:
        """Whether the column is stored in single precision."""

    def find_first_row(self, numbers: Mapping[str, str], query: Query) -> tuple[str, list[float]]:
        """The location and `numbers` of the first row that `query`, a filter, keeps."""
        values = self.aggregate(numbers=numbers, query=lambda rows: query(rows).head(1)).values
        return "a row", [float(values[alias][0]) for alias in numbers]

    @abstractmethod
    def _aggregate(self, projection: Projection, query: Query, max_rows: int | None) -> Aggregate:
        pass

    def _check_result_size(self, row_count: int, max_rows: int | None, used: Projection) -> None:
        if max_rows is not None and row_count > max_rows:
            names = format_values([*used.keys.values(), *used.numbers.values()])
            raise InputError(
                f"The columns {names} have more than {max_rows:,} different combinations. "
                "Is one an ID or a measurement? Choose the columns of classes."
            )

    def _find_index(self, name: str) -> int:
        indices = self._find_indices(name)
        if len(indices) > 1:
            raise InputError(
                f"{self.name} has {len(indices)} columns {format_value(name)}. Rename one."
            )
        return indices[0]

    def _find_indices(self, name: str) -> list[int]:
        similar = self._indices_by_name.get(normalize_column_name(str(name)), [])
        if not similar:
            raise InputError(
                f"{self.name} has no column {format_value(name)}. "
                f"Its columns are {format_values(self.columns)}."
            )
        for spelling in (str(name), str(name).strip()):
            if exact := [index for index in similar if self.columns[index] == spelling]:
                return exact
        return similar

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.columns):
            indices.setdefault(normalize_column_name(name), []).append(index)
        return indices
